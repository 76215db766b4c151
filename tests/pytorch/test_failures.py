"""Failures shrink, are saved, replay, and show in every report; and the command line."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import msgspec
import pytest
import torch

import opwire as ow
from tests.cli.conftest import cli  # noqa: F401 - a fixture
from tests.pytorch.helpers import judge

SAMPLE = Path(__file__).parent / "samples" / "version-2.opwire"
KERNELS = """
import torch

def scale(x, weight, factor):
    return x * weight * factor

def make(dtype, rows=3, width=40):
    return torch.randn(rows, width, dtype=dtype), torch.randn(width, dtype=dtype), 0.5

def loses_the_tail(x, weight, factor):
    return scale(x, weight, factor) * (torch.arange(len(weight)) < 32)

def frozen_rows(x, weight, factor):
    return torch.cat([scale(x[:1], weight, factor), scale(x[1:], weight.detach(), factor)])
"""
PAIR = "validate --spec k.py:scale --inputs k.py:make --seed 1 --dtype float32 --candidate k.py:"


@pytest.fixture
def run(cli):  # noqa: F811
    Path("k.py").write_text(KERNELS)
    return cli


def test_a_failure_shrinks_within_its_dims_and_shows_in_every_format(run):
    dims = {"rows": [2, 50], "width": ow.Dim(8, 2048, multiple_of=8)}
    options = {"dims": dims, "dtypes": ["float32"], "level": "quick", "grad": False}
    report = judge("k.py:scale", "k.py:loses_the_tail", "k.py:make", **options)
    (failure,) = report.failures
    assert failure.inputs["x"].shape == (2, 40) and (failure.inputs["x"] == 1).all()
    assert (failure.op, failure.got, failure.attrs) == ("scale", 0, {"factor": 0.5})
    assert json.loads(report.to_json())["failures"][0]["message"] == failure.message
    assert failure.message in ElementTree.fromstring(report.to_junit()).find(".//failure").text
    assert "the value is wrong" in report.to_html() and failure.message in str(report)


@pytest.mark.parametrize("kernel", ["loses_the_tail", "frozen_rows"])
def test_a_saved_failure_replays_with_or_without_the_specification(run, kernel):
    assert run(f"{PAIR}{kernel} --level quick --failures saved").status == 1
    file = next(Path("saved").glob("*-value.opwire"))
    for specification in ("", "--spec k.py:scale"):
        assert run(f"replay {file} --candidate k.py:{kernel} {specification}").status == 1
        assert run(f"replay {file} --candidate k.py:scale {specification}").status == 0
    without = run(f"replay {file}")
    assert without.status == 2 and "give --candidate" in without.err


def test_a_big_case_is_saved_as_its_seed_and_sizes(run):
    run(f"{PAIR}loses_the_tail --level quick --no-grad --dim width=100000 --failures saved")
    (file,) = Path("saved").iterdir()
    assert file.stat().st_size < 2000
    replay = f"replay {file} --spec k.py:scale --inputs k.py:make --candidate k.py:"
    assert [run(replay + name).status for name in ("loses_the_tail", "scale")] == [1, 0]
    without = run(f"replay {file} --candidate k.py:scale")
    assert without.status == 2 and "add the --spec and --inputs" in without.err


def test_the_sample_file_of_version_2_opens_whole(run):
    shutil.copy(SAMPLE, "sample.opwire")
    assert msgspec.msgpack.decode(SAMPLE.read_bytes())["version"] == 2
    again = run("replay sample.opwire --candidate k.py:frozen_rows")
    assert again.status == 1 and "gradient of weight: value" in again.out
    assert run("replay sample.opwire --candidate k.py:scale").status == 0


def test_a_damaged_file_is_refused(run):
    whole = msgspec.msgpack.decode(SAMPLE.read_bytes())
    whole["case"]["values"]["tensors"]["x"]["shape"] = [900, 900]
    for content in (SAMPLE.read_bytes()[:-9], msgspec.msgpack.encode(whole)):
        Path("bad.opwire").write_bytes(content)
        refused = run("replay bad.opwire --candidate k.py:scale")
        assert refused.status == 2 and "bad.opwire" in refused.err


def test_dims_are_read_as_people_type_them(run):
    done = run(f"{PAIR}loses_the_tail --level quick", "--dim", " width = 8, 32 ", "--dim=rows=1..3")
    assert done.status == 0 and "PASSED" in done.out
    refused = run(f"{PAIR}scale --dim width:8")
    assert refused.status == 2 and "expected --dim as" in refused.err


def test_a_long_run_shows_progress_on_a_terminal(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    judge(torch.neg, torch.neg, (torch.randn(4),), level="quick")
    assert "1/1" in capsys.readouterr().err
