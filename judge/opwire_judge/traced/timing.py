"""Times a candidate on one example, in turns with its specification, and judges what it gave."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..allowances import CHANGED_INPUT
from ..reports.records import Status, Timing
from ..text import assignments
from ..user_code import call_user
from ..verdicts import Verdict
from .clocks import Clock
from .envelope import OutputName
from .functions import (
    CallRecord,
    FunctionCase,
    TorchFunction,
    aliases,
    changed_inputs,
    copies,
    dirty_free_memory,
    requiring_gradients,
    written_results,
)
from .judging import FunctionCheck, Unjudgeable, outputs_of, verdict_on_error
from .memory import is_out_of_memory
from .open_example import FunctionSetup, OpenExample
from .tensors import as_real
from .timed_cases import TimedCases
from .traffic import least_bytes

# The least and the most runs, and the seconds after which the least will do.
_WARM_UP = 2, 10, 1.0
_TIMED = 6, 60, 3.0
_RUNS_OF_A_STAGE = 600
_PROBE_EVERY = 6
"""One in so many runs looks for work on other streams, and is not timed."""
_WAKING_SECONDS = 10e-6

_now = time.monotonic


class _NotPlain(Exception):
    """A result is of a subclass, which could put off its work until it is read."""


class _TimedRun(NamedTuple):
    number: int
    call: CallRecord
    seconds: float
    distance: float
    """How far its outputs lie from the specification's."""


@dataclass(slots=True)
class _Samples:
    candidate: list[float] = field(default_factory=list)
    specification: list[float] = field(default_factory=list)
    left_running: list[float] = field(default_factory=list)


class StageTimer:
    """Times the forward pass of an example, or both passes.

    Every run has contents of its own, and its results are measured against the specification's.
    The run that differs most, and the fastest, are then judged like any other case.
    """

    def __init__(
        self, setup: FunctionSetup, example: OpenExample, cases: TimedCases, clock: Clock
    ) -> None:
        self._setup, self._example, self._cases, self._clock = setup, example, cases, clock
        self._candidate = example.cases.candidate

    def timed(self, backward: bool) -> tuple[FunctionCheck, Verdict, Timing | None]:
        """Raises `Unjudgeable` if the specification has no clear answer to a timed run."""
        samples, suspects = _Samples(), dict[str, _TimedRun]()
        for number, is_warm in _schedule():
            # No contents come twice, in the two stages either.
            number += backward * _RUNS_OF_A_STAGE
            run = self._run(number, backward, samples if is_warm else _Samples())
            if isinstance(run, Verdict):
                return *self._judged(number, backward, run), None
            if run is not None:
                suspects["worst"] = max(suspects.get("worst", run), run, key=lambda x: x.distance)
                suspects["fastest"] = min(
                    suspects.get("fastest", run), run, key=lambda x: x.seconds
                )
        if len(samples.candidate) < 2 or not samples.left_running:
            raise Unjudgeable
        for run in {each.number: each for each in suspects.values()}.values():
            check, verdict = self._judged(run.number, backward, run.call)
            if verdict.status is not Status.PASSED:
                return check, verdict, None
        timing, note = self._timing(samples, backward)
        return check, replace(verdict, note=note), timing

    def _run(self, number: int, backward: bool, samples: _Samples) -> _TimedRun | Verdict | None:
        """Gives None, and does not call the candidate, if the contents are no fair test."""
        case, is_probe = self._cases.case(number), number % _PROBE_EVERY == _PROBE_EVERY - 1
        if not (reference_run := self._reference_run(case, backward)):
            return None
        right, reference = reference_run
        measure = self._clock.left_running if is_probe else self._clock.measure
        # Memory of a changing size moves the buffers that follow it.
        _spacer = (first := next(iter(case.tensors.values()))).new_empty(number % 8 << 17)
        dirty_free_memory([y.nbytes for y in outputs_of(right, case).values()], first.device)
        try:
            with self._candidate.supervisor.watching():
                call, seconds = _timed_call(self._candidate, case, backward, measure)
                call = _plain_copy(call)
        except _NotPlain as error:
            return Verdict(Status.FAILED).failed("subclass", str(error))
        except (Exception, SystemExit) as error:
            return verdict_on_error(error, case, self._setup.comparison)
        (samples.left_running if is_probe else samples.candidate).append(seconds)
        samples.specification.append(reference)
        distance = _distance(outputs_of(call, case), outputs_of(right, case))
        is_changed = call.changed and CHANGED_INPUT not in self._setup.comparison.allow
        return _TimedRun(
            number, call, math.inf if is_probe else seconds, math.inf if is_changed else distance
        )

    def _reference_run(self, case: FunctionCase, backward: bool) -> tuple[CallRecord, float] | None:
        try:
            run = _timed_call(
                self._example.cases.specification, case, backward, self._clock.measure
            )
        except Exception as error:
            if is_out_of_memory(error):
                raise
            return None
        return run if self._cases.is_as_finite(run[0].results) else None

    def _judged(
        self, number: int, backward: bool, seen: CallRecord | Verdict
    ) -> tuple[FunctionCheck, Verdict]:
        case = self._cases.case(number)
        case = case if backward else replace(case, upstream={})
        if isinstance(seen, Verdict):
            check = self._setup.judge(self._example.cases.specification, case).check(backward)
        else:
            judge = self._example.fair_judge(lambda: case)
            check = judge.check(backward)
            seen = judge.on_call(seen, check)
        # The fault may need the runs before it, so a smaller case would not show it.
        return check, replace(seen, hopeless=True, output=self._candidate.supervisor.output())

    def _timing(self, samples: _Samples, backward: bool) -> tuple[Timing, str]:
        seconds, note = max(statistics.median(samples.candidate), 1e-9), ""
        # The device cannot go on for longer than the work takes, unless the events missed some.
        if (after := statistics.median(samples.left_running)) > 1.1 * seconds + _WAKING_SECONDS:
            seconds, note = after, "the candidate leaves work on other streams; its time has that"
        low, _, high = statistics.quantiles(samples.candidate)
        case = self._cases.example
        outputs = outputs_of(self._example.cases.specification.observed(case, backward), case)
        where = [f"inputs[{case.key.number}]"] * bool(case.key.number)
        timing = Timing(
            label=", ".join(filter(None, [case.dtype, *where, assignments(case.key.sizes)])),
            stage="gradient" if backward else "forward",
            seconds=seconds,
            spread=high - low,
            reference_seconds=statistics.median(samples.specification),
            bytes_per_second=least_bytes(self._example.graph, case, outputs, backward) / seconds,
        )
        return timing, note


def _schedule() -> Iterator[tuple[int, bool]]:
    """Each run's number, and whether it comes after the warm-up. A slow kernel gets fewer."""
    first = 0
    for is_warm, (least, most, seconds) in enumerate((_WARM_UP, _TIMED)):
        deadline = _now() + seconds
        for count in range(most):
            if count >= least and _now() > deadline:
                break
            yield first + count, bool(is_warm)
        first += most


def _timed_call(
    function: TorchFunction,
    case: FunctionCase,
    backward: bool,
    measure: Callable[[Callable[[], Any]], tuple[Any, float]],
) -> tuple[CallRecord, float]:
    """One call on fresh copies, of which only the function's own work is measured."""
    own, upstream = copies(case.tensors), copies(case.upstream if backward else {})
    tensors = aliases(own)
    passed = requiring_gradients(case, tensors) if backward else tensors
    wanted, seeds = [tensors[name] for name in case.wanted], list(upstream.values())

    def work(call: Callable[[], dict[str, Tensor]]) -> tuple[dict[str, Tensor], Any]:
        results = call()
        if not backward:
            return results, ()
        every = results | written_results(case, passed)
        outputs = [every[name] for name in upstream]
        return results, call_user(torch.autograd.grad, outputs, wanted, seeds, allow_unused=True)

    (results, found), seconds = function.using(case, passed, lambda x: measure(lambda: work(x)))
    gradients = dict(zip(case.wanted, found, strict=False))
    results |= written_results(case, passed)
    return CallRecord(results, gradients, changed_inputs(case, own, upstream)), seconds


def _plain_copy(call: CallRecord) -> CallRecord:
    """The candidate may write to its buffers again."""
    for y in (*call.results.values(), *call.gradients.values()):
        if y is not None and type(y) not in (Tensor, torch.nn.Parameter):
            raise _NotPlain(f"expected plain tensors from a timed run, got {type(y).__name__}")
    return call._replace(
        results={name: y.detach().clone() for name, y in call.results.items()},
        gradients={
            name: g if g is None else g.detach().clone() for name, g in call.gradients.items()
        },
    )


def _distance(got: Mapping[OutputName, Tensor], right: Mapping[OutputName, Tensor]) -> float:
    """The largest error of any output, over that output's typical size."""
    distances = [0.0]
    for name, y in right.items():
        if name not in got or (got[name].shape, got[name].dtype) != (y.shape, y.dtype):
            return math.inf
        ours, theirs = as_real(y.detach()).double(), as_real(got[name].to(y.device)).double()
        errors = (theirs - ours).abs().masked_fill((theirs == ours) | ours.isnan(), 0)
        size = float(ours.nan_to_num(0, 0, 0).abs().mean()) or 1.0
        distances += [float(errors.nan_to_num(math.inf).max()) / size] if y.numel() else []
    return max(distances)
