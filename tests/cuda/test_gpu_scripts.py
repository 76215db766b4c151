"""The GPU benchmark and `make gpu-check`, as far as they go with no GPU."""

import os
import subprocess
import sys
import time

import numpy as np
import pytest

import opwire as ow
from benchmarks import gpu, gpu_answers, gpu_device
from benchmarks.gpu_calls import CALLS
from benchmarks.gpu_measure import EAGER, OPWIRE, Measurement, measure
from benchmarks.gpu_models import model_workloads
from benchmarks.gpu_work import Op, Tensor
from benchmarks.gpu_workloads import basic_workloads
from opwire_kernels import dtypes
from opwire_kernels.backends.cuda import nvrtc
from scripts import gpu_check

REHEARSAL = ["--device", "cuda-sim"]
SIN = Op("sin", lambda module, x: module.sin(x)).forward("sin", Tensor((8, 8), "float32"))


@pytest.fixture(autouse=True)
def without_torch(monkeypatch):
    monkeypatch.setattr(gpu_device, "_torch", lambda on_gpu: None)


@pytest.fixture
def rehearse(monkeypatch, capsys):
    """Runs the benchmark on some workloads, and gives its exit status, rows and whole output."""

    def run(*workloads):
        monkeypatch.setattr(gpu, "workloads", lambda options: workloads)
        status = gpu.main([*REHEARSAL, *(work.name for work in workloads)])
        output = capsys.readouterr().out
        return status, rows_of(output), output

    return run


def rows_of(output):
    """The first table's rows by their names, each with its cells by their headings."""
    lines = [line[2:-2].split(" | ") for line in output.splitlines() if line.startswith("| ")]
    full = [dict(zip(gpu.HEADER, line, strict=True)) for line in lines[2:] if len(line) > 2]
    return {row["work"]: row for row in full}


def raising(error):
    def run(*_):
        raise error

    return run


@pytest.mark.sim
def test_the_benchmark_has_a_checked_row_for_each_workload(capsys):
    assert gpu.main(REHEARSAL) == 0
    output = capsys.readouterr().out
    assert "the times mean nothing" in output
    rows = rows_of(output)
    assert list(rows) == [work.name for work in [*basic_workloads(2**20, 256), *model_workloads()]]
    for row in rows.values():
        assert row["answer"].startswith("agrees with ")
        assert row[f"speed against {EAGER}"] == row["speed against torch.compile"] == "skipped"
    assert all(f"| {title} | " in output for title in CALLS)


def test_the_workloads_that_claim_independent_rows_have_them():
    cpu, device = ow.place("cpu"), gpu_device.Device("cpu")
    for work in [*basic_workloads(2**10, 8), *(work.shrunk() for work in model_workloads())]:
        if work.by_rows:
            inputs = [device.make(tensor, seed) for seed, tensor in enumerate(work.inputs)]
            last = [x if t.shared else x[-1:] for x, t in zip(inputs, work.inputs, strict=True)]
            ends = [output[-1:] for output in work.opwire(cpu, *inputs)]
            samples = [gpu_answers.sampled(device, x) for x in (ends, work.opwire(cpu, *last))]
            assert gpu_answers.agree(work, *samples), work.name


@pytest.mark.sim
def test_a_wrong_answer_fails_the_benchmark_after_its_last_row(rehearse):
    status, rows, _ = rehearse(SIN._replace(name="wrong", cupy=lambda xp, x: [xp.cos(x)]), SIN)
    assert status == 1
    assert [row["answer"] for row in rows.values()] == [
        "**differs from CuPy**",
        "agrees with the cpu place",
    ]


@pytest.mark.sim
@pytest.mark.parametrize("at", [(0, 0), (-1, -1)])
@pytest.mark.parametrize("value", [2, np.nan])
def test_big_answers_are_checked_at_both_ends(rehearse, monkeypatch, at, value):
    def spoilt(place, x):
        y = place.sin(x)
        if place.device.kind != "cpu":
            y[at] = value
        return [y]

    monkeypatch.setattr(gpu_answers, "STRETCH", 4)
    status, rows, _ = rehearse(SIN._replace(opwire=spoilt, cupy=SIN.torch))
    assert (status, rows["sin"]["answer"]) == (1, "**differs from CuPy, the cpu place**")


@pytest.mark.sim
def test_an_answer_that_nothing_can_check_says_so(rehearse, monkeypatch):
    monkeypatch.setattr(gpu_answers, "STRETCH", 4)
    status, rows, _ = rehearse(SIN._replace(by_rows=False))
    assert (status, rows["sin"]["answer"]) == (0, "unchecked")


@pytest.mark.sim
def test_a_failing_peer_and_a_lack_of_memory_do_not_end_the_benchmark(rehearse):
    status, rows, output = rehearse(
        SIN._replace(name="vast", opwire=raising(ow.OutOfMemory("no room"))),
        SIN._replace(cupy=raising(TypeError("no such dtype"))),
    )
    assert status == 0
    assert rows["vast"]["opwire, ms"] == "does not fit"
    assert rows["sin"]["speed against CuPy"] == "skipped"
    assert "vast does not fit in memory: OutOfMemory: no room" in output
    assert "Skipped CuPy for sin: TypeError: no such dtype" in output


@pytest.mark.sim
def test_the_least_bytes_are_those_read_and_written():
    work = SIN._replace(inputs=(Tensor((8, 8), "float32", read=0.5),))
    assert measure(gpu_device.Device("cuda-sim"), work, 1, compiled=False).moved == 128 + 256


def test_the_mean_is_geometric_and_over_measured_work_that_is_bound_by_memory():
    measured = [
        Measurement(SIN, {OPWIRE: 1, EAGER: 8}),
        Measurement(SIN, {OPWIRE: 2, EAGER: 1}),
        Measurement(SIN),
        Measurement(SIN._replace(memory_bound=False), {OPWIRE: 100, EAGER: 1}),
    ]
    assert gpu.summary(measured).endswith("2 of the 3 workloads that are bound by memory: 2.00×.")


@pytest.mark.nvrtc
def test_the_peak_is_the_most_memory_held_at_once():
    cupy = nvrtc.import_cupy()

    def call():
        (hook,) = cupy.cuda.memory_hook.get_memory_hooks().values()
        hook.free_postprocess(mem_ptr=9, mem_size=4096)
        hook.malloc_postprocess(mem_ptr=1, mem_size=512)
        hook.malloc_postprocess(mem_ptr=2, mem_size=1024)
        hook.free_postprocess(mem_ptr=1, mem_size=512)
        hook.malloc_postprocess(mem_ptr=3, mem_size=256)

    assert gpu_device.pool_peak(cupy, call) == 1536


@pytest.mark.gpu
def test_the_peak_counts_what_opwire_allocates():
    device = gpu_device.Device("cuda")
    x = device.make(Tensor((3, 2**20), "float32"), 0)
    assert (
        x.nbytes
        <= device.cupy_peak(lambda: [device.place.sin(x).size for _ in range(3)])
        < 2 * x.nbytes
    )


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


def test_gpu_check_runs_the_huge_tensors_alone():
    assert (gpu_check.ROOT / gpu_check.HUGE_TENSORS).exists()
    together, huge, *_ = gpu_check.stages("standard")
    assert [check.arguments[-1] for check in huge.checks] == [gpu_check.HUGE_TENSORS]
    tests = [check.arguments for check in together.checks if "pytest" in check.arguments]
    assert [f"--ignore={gpu_check.HUGE_TENSORS}" in arguments for arguments in tests] == [True] * 2


def test_gpu_check_starts_a_stage_when_the_last_is_over(tmp_path):
    def check(script):
        prelude = f"import os, time; os.chdir({str(tmp_path)!r})\n"
        return gpu_check.Check("", ["-c", prelude + script])

    waits = check("while not os.path.exists('a'): time.sleep(0.01)\nos.mkdir('b')")
    planned = [
        gpu_check.Stage([waits, check("os.mkdir('a')")], 0.5),
        gpu_check.Stage([check("print(*sorted(os.listdir()))")], 1),
    ]
    verdicts = gpu_check.run_stages(planned, time.monotonic(), 120)
    assert [(each.failure, each.output) for each in verdicts] == [
        (None, ""),
        (None, ""),
        (None, "a b"),
    ]
