"""The GPU benchmark and `make gpu-check`, as far as they go with no GPU."""

import os
import subprocess
import sys
import time

import pytest

import opwire as ow
from benchmarks import gpu
from benchmarks.gpu_workloads import WORKLOADS
from opwire_kernels import dtypes
from scripts import gpu_check

REHEARSAL = ["--device", "cuda-sim", "--mebibytes", "1", "--width", "256", "--rounds", "1"]


@pytest.fixture
def without_torch(monkeypatch):
    monkeypatch.setattr(gpu, "_torch", lambda on_gpu: None)
    monkeypatch.setattr(gpu, "QUEUED", 1)


@pytest.mark.sim
def test_the_benchmark_has_a_checked_row_for_each_workload(without_torch, capsys):
    gpu.main(REHEARSAL)
    output = capsys.readouterr().out
    assert "the times mean nothing" in output
    rows = [line.split(" | ") for line in output.splitlines() if line.startswith("| ")][2:]
    assert [row[0][2:] for row in rows] == [work.name for work in WORKLOADS]
    assert all(row[3:5] == ["skipped", "skipped"] for row in rows)


@pytest.mark.sim
def test_the_benchmark_refuses_a_wrong_answer(without_torch, monkeypatch):
    wrong = WORKLOADS[0]._replace(cupy=lambda arrays, x: [arrays.cos(x)])
    monkeypatch.setattr(gpu, "WORKLOADS", [wrong])
    with pytest.raises(AssertionError, match="CuPy gave a wrong answer for sin"):
        gpu.main(REHEARSAL)


def test_gpu_check_fails_with_no_gpu(tmp_path):
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, gpu_check.__file__]
    done = subprocess.run(command, cwd=tmp_path, env=hidden, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.startswith("gpu-check needs a working GPU: ")
    assert "Traceback" not in done.stderr


def test_gpu_check_gives_its_children_the_checkout_and_no_server(monkeypatch):
    monkeypatch.setenv("OPWIRE_URL", "http://127.0.0.1:1")
    script = (
        "import os, importlib.util as u;"
        "print(u.find_spec('opwire').origin, os.environ.get('OPWIRE_URL'))"
    )
    # -S leaves out site-packages, and with it any installed opwire.
    verdict = gpu_check.run(gpu_check.Check("", ["-S", "-c", script]), time.monotonic() + 60)
    assert (verdict.failure, verdict.output) == (None, f"{ow.__file__} None")


def test_gpu_check_validates_every_dtype():
    listed = [name for group in gpu_check.DTYPE_GROUPS for name in group]
    assert sorted(listed) == sorted(dtypes.NAMES.values())


def test_gpu_check_stops_a_check_at_its_deadline():
    endless = gpu_check.Check("", ["-c", "import time; time.sleep(600)"])
    assert gpu_check.run(endless, time.monotonic() + 0.2).failure == "out of time"
