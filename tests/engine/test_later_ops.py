"""What conformance does not show of the later ops: their errors, their costs, and what is sent."""

import math

import numpy as np
import pytest

import opwire as ow
from opwire_kernels.backends.cuda.generate import scatter, sorting
from opwire_kernels.backends.cuda.schedule import schedule
from opwire_kernels.compiler.pipeline import plan_op, plan_program
from opwire_kernels.executor import LocalExecutor
from opwire_kernels.ops import attention
from tests.engine.conformance import assert_all_conform, made_case
from tests.support import DEVICES, FULL
from tests.validation.helpers import tampered

CPU = ow.place("cpu")
X, IMAGE, HEADS = np.ones((2, 3)), np.ones((1, 4, 5, 6)), np.ones((4, 2, 3))
INDICES = np.zeros((3, 1), np.int64)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "words"),
    [
        ("split", [X], {"sizes": [1, 2]}, r"add up to 2.*\(2, 3\)"),
        ("split", [X], {"sizes": 0}, r"add up to 2.*\(2, 3\)"),
        ("split", [np.ones(2**15)], {"sizes": 1}, r"pieces of shape \(32768,\)"),
        ("topk", [X], {"k": 4}, r"at most 3.*\(2, 3\)"),
        ("sort", [X], {"axis": 2}, r"\(2, 3\)"),
        ("stack", [[X, X.T]], {}, r"\(2, 3\), \(3, 2\)"),
        ("stack", [[X]], {"axis": 3}, r"-3 to 2.*\(2, 3\)"),
        ("tile", [X], {"reps": -1}, r"\(2, 3\)"),
        ("tril", [X[0]], {}, r"\(3,\)"),
        ("take_along_axis", [X, INDICES], {}, r"\(2, 3\) and \(3, 1\)"),
        ("take_along_axis", [X, [[3]]], {}, "-3 <= value < 3, got 3"),
        ("index_add", [X, [0], X], {}, r"\(1, 3\).*updates \(2, 3\)"),
        ("index_add", [X, [0, -1], X], {}, "0 <= value < 2, got -1"),
        ("scatter_add", [X, INDICES, X], {}, r"indices \(3, 1\) and updates \(2, 3\)"),
        ("scatter_add", [X, [[2]], X], {}, "0 <= value < 2, got 2"),
        ("linear", [X, X.T], {}, r"\(2, 3\) and \(3, 2\)"),
        ("linear", [X, X, X[0]], {}, r"\(2,\).*\(3,\)"),
        ("group_norm", [IMAGE], {"groups": 3}, r"3 groups.*\(1, 4, 5, 6\)"),
        ("batch_norm_train", [IMAGE, X[0]], {}, r"\(4,\).*\(1, 4, 5, 6\)"),
        ("layer_norm", [X, X[0].astype("float32")], {}, "float64 and float32"),
        ("conv1d", [HEADS, np.ones((1, 2, 4))], {}, r"\(4, 2, 3\) and \(1, 2, 4\)"),
        ("conv1d", [HEADS, np.ones((1, 3, 1))], {}, r"x \(4, 2, 3\).*\(1, 3, 1\)"),
        ("conv_transpose2d", [IMAGE, IMAGE], {}, r"x \(1, 4, 5, 6\)"),
        ("conv_transpose2d", [IMAGE, np.ones((4, 1, 1, 1))], {"padding": 3}, "at least 1 by 1"),
        ("conv_transpose2d", [IMAGE, np.ones((4, 1, 1, 1))], {"output_padding": 1}, "below"),
        ("adaptive_avg_pool2d", [X], {"size": 1}, r"rank 4.*\(2, 3\)"),
        ("resize", [IMAGE[:, :, :0]], {"size": 2}, r"\(1, 4, 0, 6\)"),
        ("resize", [IMAGE], {"size": 2, "mode": "bilnear"}, "did you mean 'bilinear'"),
        ("max_pool2d", [IMAGE], {"window": 9, "stride": 2, "ceil_mode": True}, "fits"),
        ("attention", [HEADS, HEADS[:3], HEADS[:3]], {}, r"divide.*\(4, 2, 3\), \(3, 2, 3\)"),
        ("attention", [HEADS] * 3, {"mask": X > 0}, r"\(4, 2, 2\), got \(2, 3\)"),
        ("attention", [HEADS] * 3, {"mask": np.ones((2, 2), int)}, "float64 and int64"),
        ("attention", [HEADS] * 3, {"window": 0}, "positive"),
        ("attention", [HEADS] * 3, {"softcap": 0}, "positive"),
        ("cross_entropy", [X, [0, -1]], {"ignore_index": -100}, "got -1"),
        ("cross_entropy", [X, [0, 1]], {"label_smoothing": 1.5}, "from 0 to 1"),
    ],
)
def test_bad_arguments_are_named(op, inputs, attrs, words):
    with pytest.raises(ow.InvalidArgument, match=f"^{op}: .*{words}"):
        getattr(CPU, op)(*inputs, **attrs)


def test_an_added_argument_is_not_sent_at_its_default():
    jobs = []
    place = tampered(lambda job, run: jobs.append(job) or run(job))
    place.attention(X, X, X, mask=None, window=None)
    place.cumsum(X, reverse=False)
    place.vjp("cross_entropy", X, [0, 1], grad_output=1.0, label_smoothing=0)
    place.avg_pool2d(IMAGE, 2)
    assert [(len(job.inputs), list(job.attrs)) for job in jobs] == [
        (3, ["causal", "scale"]),
        (1, ["axis"]),
        (2, []),
        (1, ["window", "stride", "padding", "data_format"]),
    ]
    (node,) = ow.trace(lambda x: ow.attention(x, x, x), x=X).nodes
    assert (len(node.inputs), list(node.attrs)) == (3, ["causal", "scale"])


@pytest.mark.parametrize("device", DEVICES[1:])
@pytest.mark.parametrize("dtype", ["float16", "int64"] + ["float64", "int8", "bool"] * FULL)
def test_merges_of_many_runs(device, dtype, monkeypatch):
    monkeypatch.setattr(sorting, "TILE", 256)
    random = np.random.default_rng(0)
    cases = []
    for length in (1, 255, 257, 512, 700, 1281):
        x = random.integers(-99, 99, (2, length)).astype(dtype)
        cases.append(made_case("sort", x, descending=length % 2 == 0))
        if dtype != "bool":
            cases += [made_case("topk", x, k=min(k, length)) for k in (3, 300)]
    assert_all_conform(device, cases)


@pytest.mark.parametrize("device", DEVICES)
def test_a_scatter_of_many_indices_is_right_and_repeats_its_bits(device, monkeypatch):
    monkeypatch.setattr(scatter, "_MOST_RANKED", 100)
    random = np.random.default_rng(0)
    x, updates = random.standard_normal((2, 2500, 2), np.float32)
    inputs = x[:7], random.integers(0, 7, updates.shape), updates
    assert_all_conform(device, [made_case("scatter_add", *inputs)])
    place = ow.Place(LocalExecutor(device))
    assert len({place.scatter_add(*inputs).tobytes() for _ in range(2)}) == 1


@pytest.mark.parametrize(("op", "attrs"), [("sort", {}), ("topk", {"k": 50})])
def test_a_row_of_2_to_the_26_takes_logarithmically_many_passes(op, attrs):
    planned = schedule(plan_op(op, [ow.Spec((2**26,), "float32")], attrs))
    assert planned.launches <= math.log2(2**26 / sorting.TILE) + 3
    assert max(planned.nbytes) <= 8 * 2**26


@pytest.mark.skipif(not FULL, reason="takes 2 GiB; set OPWIRE_TEST_FULL=1")
@pytest.mark.parametrize("device", DEVICES[::2])
def test_a_row_of_2_to_the_26_is_sorted(device):
    x = np.random.default_rng(0).standard_normal(2**26, np.float32)
    values, order = ow.place(device).sort(x, descending=True)
    assert (values[:-1] >= values[1:]).all() and (x[order] == values).all()
    assert (np.diff(order)[values[:-1] == values[1:]] > 0).all()
    assert (ow.place(device).topk(x, 50)[1] == order[:50]).all()


def test_the_gradient_of_a_split_is_written_once():
    plan = plan_op("split", [ow.Spec((64, 1000), "float32")], {"sizes": 1}, grad=True)
    assert plan.peak_bytes == plan.result_bytes


@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.parametrize("mask", [None, "bool", "bfloat16"])
def test_attention_with_every_argument_plans_memory_in_line_with_the_length(mask, grad):
    def peak(length):
        q, kv = (ow.Spec((1, heads, length, 16), "bfloat16") for heads in (4, 2))
        masks = [ow.Spec((length,), mask)] if mask else []
        attrs = {"softcap": 30.0} | ({} if mask else {"window": 1024})
        return plan_op("attention", [q, kv, kv, *masks], attrs, grad).peak_bytes

    assert peak(16384) < 2.1 * peak(8192)


@pytest.mark.parametrize("causal", [False, True])
def test_a_long_window_in_bfloat16_takes_its_weights_in_two_terms(causal, monkeypatch):
    monkeypatch.setattr(attention, "LEAST_SCORES", 1)
    q, k, v, g = np.random.default_rng(0).standard_normal((4, 800, 8)).astype("bfloat16")
    attrs = {"causal": causal, "window": 260, "softcap": 2.0}
    assert_all_conform("cpu", [made_case("attention", q, k, v, grad_output=g, **attrs)])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ow.mish(ow.hardswish(ow.asinh(ow.erfc(x)))),
        lambda x: ow.softmax(ow.tril(x) * 2),
        lambda x: ow.silu(ow.split(x, 32, 1)[0]) * ow.split(x, 32, 1)[1],
        lambda x: ow.cast(x * 2, "uint32") >> 3 & 15,
    ],
)
def test_later_ops_fuse_with_their_neighbours(function):
    x = np.ones((64, 64), np.float32)
    plan = plan_program(ow.trace(function, x=x), ["out"])
    assert schedule(plan).launches == 1
