"""`opwire run`."""

import io
import os
import pickle
import re
import threading
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

X = np.arange(6.0).reshape(2, 3)


@pytest.mark.parametrize(
    "x",
    [X, np.asfortranarray(X), X.astype(">f4"), np.asfortranarray(X.astype(">i2")), X[0, 1], X[:0]],
)
@pytest.mark.parametrize("version", [(1, 0), (3, 0)])
def test_files_as_people_save_them(cli, x, version):
    with open("x.npy", "wb") as file:
        np.lib.format.write_array(file, np.asarray(x), version)
    assert cli("run neg x.npy -o out/y").status == 0
    y = np.load("out/y")
    assert y.dtype.name == x.dtype.name and y.shape == x.shape and np.array_equal(y, -x)


def test_bfloat16_needs_to_be_named(cli):
    np.save("x.npy", np.asfortranarray(X.astype(ml_dtypes.bfloat16)))
    for flags in ("", "--dtype float16"):
        refused = cli(f"run neg x.npy -o y.npy {flags}")
        assert refused.status == 2 and "--dtype bfloat16" in refused.err
    assert cli("run neg x.npy -o y.npy --dtype bfloat16").status == 0
    assert np.array_equal(np.load("y.npy").view(ml_dtypes.bfloat16), -X)


def test_dtype_converts_the_data_and_not_the_indices(cli):
    np.save("x.npy", X)
    np.save("at.npy", [1])
    assert cli("run take x.npy at.npy --dtype float16 -o y.npy").status == 0
    assert np.load("y.npy").dtype == np.float16 and np.load("y.npy").tolist() == [[3, 4, 5]]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("sum x.npy --attr axis=0,1 --attr keepdims=true", [[15]]),
        ("sum x.npy --attr axis=-1", [3, 12]),
        ("clip x.npy --attr min=-inf --attr max=1", [[0, 1, 1], [1, 1, 1]]),
        ("slice x.npy --attr starts=[1,null] --attr stops=(None,2)", [[3, 4]]),
        ("cast x.npy --attr dtype=bool", X != 0),
        ("gelu x.npy --attr approximate=none --dtype float16", None),
        ("concat x.npy x.npy --attr axis=1", np.hstack([X, X])),
        ("layer_norm row.npy - row.npy", [7, 7]),
    ],
)
def test_attributes_and_inputs(cli, line, expected):
    np.save("x.npy", X)
    np.save("row.npy", [7.0, 7.0])
    result = cli(f"run {line} -o y.npy")
    assert result.status == 0, result.err
    assert expected is None or np.array_equal(np.load("y.npy"), expected)


class Tripwire:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("neg missing.npy", "missing.npy: No such file"),
        ("neg objects.npy", "pickled objects"),
        ("neg pickle.npy", "not a whole .npy file"),
        ("neg short.npy", "not a whole .npy file"),
        ("neg empty.npy", "not a whole .npy file"),
        ("neg archive.npz", "archive"),
        ("neg complex.npy", "complex.npy: expected a dtype"),
        ("neg complex.npy --dtype float32", "complex.npy: expected a dtype"),
        ("neg .", "Is a directory"),
        ("negg x.npy", "did you mean 'neg'"),
        ("add x.npy", "add"),
        ("sum x.npy x.npy", "too many files"),
        ("sum x.npy --attr axis", "name=value"),
        ("sum x.npy --attr axes=0", "did you mean 'axis'"),
        ("sum x.npy --attr x=0", "sum(x; axis=None"),
        ("sum x.npy --attr axis=open('unpickled','w')", "axis"),
        ("neg x.npy --device tpu", "tpu"),
    ],
)
def test_bad_input_is_named_and_nothing_is_lost(cli, line, text):
    np.save("x.npy", X)
    np.save("objects.npy", np.array([Tripwire()]))
    np.save("complex.npy", X * 1j)
    np.savez("archive.npz", x=X)
    Path("pickle.npy").write_bytes(pickle.dumps(Tripwire()))
    Path("short.npy").write_bytes(Path("x.npy").read_bytes()[:-5])
    Path("empty.npy").touch()
    Path("y.npy").write_text("earlier")
    result = cli(f"run {line} -o y.npy")
    assert result.status == 2 and text in result.err
    assert Path("y.npy").read_text() == "earlier" and not Path("unpickled").exists()


def test_pipes_are_read_and_written(cli):
    x = np.random.default_rng(0).random((300, 200)).T
    sent, received = io.BytesIO(), []
    np.save(sent, x)
    os.mkfifo("in")
    os.mkfifo("out")
    ends = [
        threading.Thread(target=Path("in").write_bytes, args=[sent.getvalue()], daemon=True),
        threading.Thread(target=lambda: received.append(Path("out").read_bytes()), daemon=True),
    ]
    for end in ends:
        end.start()
    assert cli("run neg in -o out").status == 0
    for end in ends:
        end.join()
    assert np.array_equal(np.load(io.BytesIO(received[0])), -x)


@pytest.mark.parametrize("dtype", ["<u2", ">u2", "u4", "u8", np.longdouble])
def test_any_real_numbers_are_converted(cli, dtype):
    x = np.array([0, 3, 2 ** (8 * min(np.dtype(dtype).itemsize, 8)) - 1], dtype)
    np.save("x.npy", x)
    assert cli("run neg x.npy --dtype float32 -o y.npy").status == 0
    np.testing.assert_array_equal(np.load("y.npy"), -x.astype(np.float32), strict=True)


def test_uint16_indices_are_numbers_even_beside_bfloat16(cli):
    np.save("x.npy", X)
    np.save("at.npy", np.array([1], np.uint16))
    assert cli("run take x.npy at.npy --dtype bfloat16 -o y.npy").status == 0
    assert np.load("y.npy").view(ml_dtypes.bfloat16).tolist() == [[3, 4, 5]]


@pytest.mark.parametrize("dtype", ["<u2", ">u2"])
def test_uint16_as_bfloat16_may_be_numbers_or_bits_and_the_advice_gives_each(cli, dtype):
    np.save("x.npy", np.array([0x3F80, 0x4000], dtype))
    refused = cli("run neg x.npy --dtype bfloat16 -o y.npy")
    assert refused.status == 2
    advice = dict(re.findall(r"(?m)^  (\w+): (.*)", refused.err))
    for meaning, expected in [("numbers", [-0x3F80, -0x4000]), ("bits", [-1, -2])]:
        exec(advice[meaning], {"np": np})
        assert cli(f"run neg {meaning}.npy --dtype bfloat16 -o y.npy").status == 0
        assert np.load("y.npy").view(ml_dtypes.bfloat16).tolist() == expected


def test_replay_reads_a_pipe_too(cli):
    cli("validate neg --dtype int8 --level quick --seed 1 --candidate numpy:abs --failures .")
    saved = Path("neg-int8-forward-value.opwire").read_bytes()
    os.mkfifo("in")
    for candidate, status in [("abs", 1), ("negative", 0)]:
        threading.Thread(target=Path("in").write_bytes, args=[saved], daemon=True).start()
        assert cli(f"replay in --candidate numpy:{candidate}").status == status


def test_several_results_go_to_numbered_files(cli):
    np.save("x.npy", X)
    assert cli("run topk x.npy --attr k=1 -o y.npy").status == 0
    assert [np.load(f"y.{at}.npy").tolist() for at in range(2)] == [[[2], [5]], [[2], [2]]]


def test_a_fourth_file_is_attentions_mask_and_a_bool_one_stays_bool(cli):
    np.save("x.npy", X)
    np.save("mask.npy", [False, True])
    assert cli("run attention x.npy x.npy x.npy mask.npy --dtype float32 -o y.npy").status == 0
    assert np.load("y.npy").tolist() == [[3, 4, 5]] * 2


def test_float8_is_written_and_read_as_raw_bytes(cli):
    np.save("x.npy", X)
    assert cli("run cast x.npy --attr dtype=float8_e5m2 -o y.npy").status == 0
    assert cli("run cast y.npy --dtype float8_e5m2 --attr dtype=int8 -o z.npy").status == 0
    assert np.array_equal(np.load("z.npy"), X)
