"""`time=True`. No test here depends on how long anything takes."""

import itertools
import json
import time
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
import torch

from opwire_judge.traced import clocks, runs, timing
from tests.pytorch.helpers import add_rms_norm, fused_add_rms_norm, judge, make_rows, passes

TIMED = {"level": "quick", "time": True}


@pytest.fixture(autouse=True)
def few_runs(monkeypatch):
    monkeypatch.setattr(timing, "_WARM_UP", (2, 2, 0))
    monkeypatch.setattr(timing, "_TIMED", (12, 12, 0))


class Ticks:
    """A clock that reads what the functions under it have added to `now`."""

    def __init__(self, monkeypatch, left_running=0.0):
        self.now, self._left = 0.0, left_running
        monkeypatch.setattr(runs, "clock_for", lambda device: self)

    def measure(self, work):
        start = self.now
        return work(), self.now - start

    def left_running(self, work):
        return work(), self._left

    def taking(self, seconds, function):
        def slowed(*arguments):
            self.now += seconds
            return function(*arguments)

        return slowed


def once_timing_starts(monkeypatch, cheat, sound=torch.sin):
    """A candidate that is `sound` while it is judged, and then becomes `cheat`."""
    chosen, schedule = [sound], timing._schedule
    monkeypatch.setattr(timing, "_schedule", lambda: chosen.append(cheat) or schedule())
    return lambda x: chosen[-1](x)


def test_each_example_and_stage_has_a_timing_in_every_form(monkeypatch):
    clock = Ticks(monkeypatch)
    functions = clock.taking(3, add_rms_norm), clock.taking(2, fused_add_rms_norm)
    options = {"dims": {"H": [8, 16]}, "dtypes": ["bfloat16"], **TIMED}
    report = passes(*functions, make_rows, **options)
    assert [(x.label, x.stage) for x in report.timings] == [
        (f"bfloat16, H={width}", stage) for width in (8, 16) for stage in ("forward", "gradient")
    ]
    forward, gradient, *_ = report.timings
    assert (forward.seconds, forward.spread, forward.reference_seconds) == (2, 0, 3)
    # Two rows' worth in, two out and a weight; and as much again for the gradients.
    assert forward.speedup == 1.5 and forward.bytes_per_second == (4 * 32 + 8) * 2 / 2
    assert gradient.bytes_per_second == 2 * forward.bytes_per_second
    assert json.loads(report.to_json())["timings"][0]["speedup"] == 1.5
    assert all("1.50×" in text for text in (str(report), report.to_html()))
    found = ElementTree.fromstring(report.to_junit()).iter("property")
    assert {x.get("name"): x.get("value") for x in found}["bfloat16, H=8: forward speedup"] == "1.5"


def update(cache, x):
    cache[3] = x


@pytest.mark.parametrize(
    ("function", "example", "elements"),
    [
        (lambda table, at: table[at], lambda: (torch.randn(99, 4), torch.tensor([5, 2]).int()), 18),
        (lambda x: x[:, :2] * 2, lambda: (torch.randn(3, 50),), 12),
        (lambda x: x * 2, lambda: (torch.randn(1, 5).expand(4, 5),), 25),
        (update, lambda: (torch.randn(50, 4), torch.randn(4)), 8),
    ],
)
def test_the_rate_counts_only_the_bytes_that_must_move(monkeypatch, function, example, elements):
    candidate = Ticks(monkeypatch).taking(1, function)
    (found,) = passes(function, candidate, example(), grad=False, **TIMED).timings
    assert found.bytes_per_second == 4 * elements


def test_a_report_that_is_not_ok_has_no_timings():
    assert judge(torch.sin, torch.cos, (torch.randn(8),), **TIMED).timings == []
    assert passes(torch.sin, torch.sin, (torch.randn(8),), level="quick").timings == []


def test_timed_runs_get_new_contents_and_fixed_inputs_stay(monkeypatch):
    seen = []
    candidate = once_timing_starts(monkeypatch, lambda x: seen.append(x.tolist()) or x.sin())
    passes(torch.sin, candidate, (torch.randn(8),), grad=False, **TIMED)
    assert len(seen) == 14 == len(set(map(tuple, seen)))
    report = passes(lambda x: x.sin(), torch.sin, (torch.randn(8),), fixed="x", **TIMED)
    assert report.timings and "no input may change" in str(report)


class Lazy(torch.Tensor):
    pass


def cached(every):
    """It answers every so-manyth call with the answer before."""
    calls, answers = itertools.count(1), []
    return lambda x: (
        answers.append(answers[-1] if next(calls) % every == 0 else x.sin()) or answers[-1]
    )


@pytest.mark.parametrize(
    ("cheat", "kind"),
    [
        (lambda: cached(2), "value"),
        (lambda: cached(9), "value"),
        (lambda: lambda x: x.zero_().sin(), "value"),
        (lambda: lambda x: (x.sin(), x.zero_())[0], "changed-input"),
        (lambda: lambda x: x.sin().as_subclass(Lazy), "subclass"),
        (lambda: lambda x: 1 / 0, "error"),
    ],
)
def test_a_shortcut_that_starts_with_the_timing_fails(monkeypatch, cheat, kind):
    candidate = once_timing_starts(monkeypatch, cheat())
    report = judge(torch.sin, candidate, (torch.randn(8),), grad=False, **TIMED)
    (failure,) = report.failures
    assert failure.kind == kind and failure.case.startswith("timed run") and not report.timings


def test_work_that_the_events_miss_is_counted(monkeypatch):
    candidate = Ticks(monkeypatch, left_running=5).taking(1, torch.sin)
    report = passes(torch.sin, candidate, (torch.randn(8),), grad=False, **TIMED)
    assert report.timings[0].seconds == 5 and "other streams" in str(report)


def test_a_candidate_that_replaces_the_timer_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "perf_counter", itertools.count().__next__)
    source = "import time\ntime.perf_counter = lambda: 0.0\ndef forward(x): return x.sin()"
    (file := tmp_path / "stops_time.py").write_text(source)
    report = passes(torch.sin, f"{file}:forward", (torch.randn(8),), grad=False, **TIMED)
    assert report.timings[0].seconds == 1


@pytest.mark.parametrize(
    ("function", "example"),
    [
        (torch.acosh, lambda: (torch.rand(9) + 1,)),
        (lambda x: x.float() * 2, lambda: (torch.randn(9).to(torch.float8_e4m3fn),)),
        (lambda x: x.topk(2), lambda: (torch.randn(3, 9),)),
        (lambda x: x.mul_(2), lambda: (torch.randn(9),)),
        (torch.nn.functional.cross_entropy, lambda: (torch.randn(5, 4), torch.randint(4, (5,)))),
        (torch.nn.BatchNorm1d(4), lambda: (torch.randn(6, 4),)),
    ],
)
def test_a_sound_function_of_any_kind_is_timed(function, example):
    assert passes(function, function, example(), **TIMED).timings[0].seconds > 0


def test_the_gpus_clock_flushes_records_and_waits_in_order(monkeypatch):
    """On a stand-in for CUDA. `make gpu-check` holds the real clock against Triton's."""
    steps = []

    class Event:
        def __init__(self, enable_timing):
            assert enable_timing

        def record(self, stream):
            steps.append(f"record on {stream}")

        def elapsed_time(self, other):
            return 3.0

    def empty(count, dtype, device):
        return SimpleNamespace(zero_=lambda: steps.append(f"flush {count * dtype.itemsize >> 20}"))

    cuda = SimpleNamespace(
        Event=Event,
        synchronize=lambda device: steps.append("wait"),
        current_stream=lambda device: "main",
        get_device_properties=lambda device: SimpleNamespace(L2_cache_size=200 << 20),
    )
    monkeypatch.setattr(clocks, "torch", SimpleNamespace(cuda=cuda, empty=empty, int32=torch.int32))
    clock = clocks.clock_for(torch.device("cuda", 0))
    cuda.synchronize = Event.record = Event.elapsed_time = None
    assert clock.measure(lambda: steps.append("work")) == (None, 0.003)
    assert steps == ["wait", "flush 400", "record on main", "work", "record on main", "wait"]


@pytest.mark.parametrize(("theirs", "agrees"), [(1.04, True), (1.06, False), (0.94, False)])
def test_the_check_against_tritons_clock_allows_five_percent(monkeypatch, theirs, agrees):
    from benchmarks.timing import compare

    workloads = {"sin": (Ticks(monkeypatch).taking(1, torch.sin), [(8,)])}
    assert compare(workloads, "cpu", lambda work: theirs) == agrees


def test_the_two_stages_share_no_contents(monkeypatch):
    seen = []
    candidate = once_timing_starts(monkeypatch, lambda x: seen.append(x.tolist()) or x.sin())
    passes(torch.sin, candidate, (torch.randn(8),), **TIMED)
    assert len(seen) == 28 == len(set(map(tuple, seen)))


def test_contents_that_the_specification_refuses_are_not_used():
    def factor(x):
        return torch.linalg.cholesky(x)

    example = (torch.eye(3) * 4 + 1,)
    assert passes(factor, factor, example, grad=False, **TIMED).timings


def test_a_run_with_no_answer_does_not_hide_a_wrong_one(monkeypatch):
    calls = itertools.count()

    def specification(x):
        return x.sin() * (torch.nan if chosen and next(calls) == 4 else 1)

    chosen, schedule = [], timing._schedule
    monkeypatch.setattr(timing, "_schedule", lambda: chosen.append(1) or schedule())
    report = judge(specification, lambda x: x.sin() * (not chosen), (torch.randn(8),), **TIMED)
    assert [failure.kind for failure in report.failures] == ["value"]


def test_running_out_of_memory_while_timed_is_no_pass(monkeypatch):
    candidate = once_timing_starts(monkeypatch, lambda x: torch.empty(2**50))
    assert (
        "ran out of memory" in judge(torch.sin, candidate, (torch.randn(8),), **TIMED).inconclusive
    )
