"""One validation of a PyTorch function, in steps, after any of which another process may go on."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from ..examples import ExampleKey
from ..messages.stream import ProgressMessage
from ..reports.failure import Failure
from ..reports.parts import ReportPart
from ..reports.records import Status
from ..scores import Scores
from ..supervision import Loss, Resumption
from ..variations import EXAMPLE, Variation, next_turn
from ..verdicts import Verdict
from .checkpoints import RunPosition, checkpoint, made_again, restored, verdict_on_loss
from .clocks import Clock
from .describe import describe
from .judging import CaseJudge, FunctionCheck, Unjudgeable
from .memory import is_out_of_memory
from .open_example import FunctionSetup, OpenExample
from .shrink import shrink
from .timed_cases import TimedCases
from .timing import StageTimer

_ENOUGH_FAILURES = 6
"""After so many in one dtype the verdict is settled, and later examples run only as they are."""
_MOST_LOST_IN_AN_EXAMPLE = 2
_MOST_LOST = 24
_MOST_HANGS = 3
_LONGEST_OUTPUT_NOTED = 400


class FunctionRun:
    """Judges each example, may time each, and then shrinks the faults."""

    def __init__(
        self,
        setup: FunctionSetup,
        name: str,
        by_dtype: Sequence[Sequence[ExampleKey]],
        level: str,
        has_interpreted: Callable[[], bool],
    ) -> None:
        self._setup, self._name, self._level = setup, name, level
        self._keys = [key for keys in by_dtype for key in keys]
        self._per_dtype = len(by_dtype[0]) if by_dtype else 0
        self._has_interpreted = has_interpreted
        self._supervisor = setup.pairings.supervisor
        self._at = RunPosition()
        self.scores = Scores[FunctionCheck](setup.comparison)

    @property
    def was_interpreted(self) -> bool:
        self._at.was_interpreted |= self._has_interpreted()
        return self._at.was_interpreted

    def resume(self, resumption: Resumption) -> None:
        """Takes over from a process that was lost, and moves on past the step that it was in."""
        self._at, self.scores = restored(resumption.state, self._setup)
        at, loss = self._at, resumption.loss
        at.lost, at.lost_here, at.hangs = at.lost + 1, at.lost_here + 1, at.hangs + loss.is_hang
        at.is_stopped = loss.is_final or at.lost >= _MOST_LOST or at.hangs >= _MOST_HANGS
        if at.shrinking is not None:
            at.unshrinkable.append(at.shrinking)
            return
        if at.is_building:
            at.is_building = False
            for sizes in (at.unbuildable, self._setup.pairings.unbuildable):
                sizes.append(dict(self._key.sizes))
        self._record_loss(loss)
        # Cases that are derived from an example which is lost would only tell the same story.
        if at.variation == EXAMPLE or at.lost_here >= _MOST_LOST_IN_AN_EXAMPLE:
            self._next_example()
        else:
            at.case += 1

    def judge_examples(self) -> None:
        while self._at.example < len(self._keys):
            key = self._keys[self._at.example]
            if self._at.is_stopped:
                self._not_run(key, "stopped", "not run, since the validation was cut short")
            else:
                self._judge_example(key)
            self._next_example()

    def time_examples(self, clock: Clock) -> None:
        """Stops at the first failure, since a wrong kernel's time means nothing."""
        while self._at.example < 2 * len(self._keys) and not self._at.is_stopped:
            if self.scores.faults or self.scores.found.doubt:
                return
            if self.was_interpreted:
                reason = "in Triton's interpreter, a kernel's time says nothing about a GPU"
                return self.note_everywhere("timing", f"not timed: {reason}")
            with self._or_not_run(self._key, EXAMPLE):
                self._time_example(clock)
            self._next_example()

    def finished(self, subject: str) -> ReportPart:
        """The findings, with each fault shrunk and described."""
        self._supervisor.show(ProgressMessage(len(self._keys), len(self._keys), ""))
        faults = enumerate(self.scores.faults)
        failures = [self._failure(number, *fault, subject) for number, fault in faults]
        return replace(self.scores.found, failures=failures)

    def note_everywhere(self, topic: str, text: str) -> None:
        for cell in self.scores.found.cells.values():
            self.scores.note(cell, topic, text)

    @property
    def _key(self) -> ExampleKey:
        return self._keys[self._at.example % len(self._keys)]

    def _next_example(self) -> None:
        at = self._at
        at.example += 1
        at.taken = at.taken + at.chosen if at.example % self._per_dtype else 0
        at.case = at.chosen = at.lost_here = 0

    def _begin(
        self, text: str, variation: str = EXAMPLE, backward: bool = False, alone: bool = False
    ) -> None:
        at, total = self._at, len(self._keys)
        at.variation, at.backward, at.was_interpreted = variation, backward, self.was_interpreted
        progress = ProgressMessage(min(at.example + at.case / (at.chosen + 1), total), total, text)
        self._supervisor.begin(progress, lambda: checkpoint(at, self.scores), alone)

    def _build(self, key: ExampleKey) -> None:
        self._at.is_building = True
        try:
            self._begin(key.label(EXAMPLE))
            self._setup.pairings.at(key.sizes)
        finally:
            self._at.is_building = False

    def _judge_example(self, key: ExampleKey) -> None:
        at, example = self._at, None
        with self._or_not_run(key, EXAMPLE):
            self._build(key)
            self._begin(key.label(EXAMPLE))
            example = OpenExample(self._setup, key)
        if example is None:
            return
        self._add_notes(example)
        chosen = next_turn(example.variations, at.taken, example.work, self._per_dtype, self._level)
        at.chosen, cell = len(chosen), self.scores.cell(self._name, example.cases.dtype)
        for variation in [Variation(EXAMPLE), *chosen][at.case :]:
            if at.case and cell.counts[Status.FAILED] >= _ENOUGH_FAILURES:
                return
            text = f"{cell.dtype}: {key.label(variation.name)}"
            self._begin(text, variation.name)
            with (
                self._or_not_run(key._replace(dtype=cell.dtype), variation.name),
                contextlib.suppress(Unjudgeable),
            ):
                self._judge_case(example.judge(variation), example, text)
            at.case += 1

    def _judge_case(self, judge: CaseJudge, example: OpenExample, text: str) -> None:
        check, verdict = judge.verdict(example.cases.candidate, False)
        self._record(check, verdict)
        if check.case.upstream and verdict.status is Status.PASSED:
            del verdict
            self._begin(text, check.case.variation, backward=True)
            self._record(*judge.verdict(example.cases.candidate, True))
        elif check.case.upstream:
            # Gradients of a wrong result would only tell the same story again.
            status = Status.NOT_RUN if verdict.mismatch else verdict.status
            self._record(replace(check, backward=True), Verdict(status))

    def _record(self, check: FunctionCheck, verdict: Verdict) -> None:
        self.scores.record(check, verdict)
        if not verdict.mismatch and (printed := verdict.output.strip()[-_LONGEST_OUTPUT_NOTED:]):
            text = f'on "{check.case.label}", the candidate printed: {printed}'
            self.scores.note(self.scores.cell(*check.cell), "output", text)

    def _time_example(self, clock: Clock) -> None:
        text = f"timing {self._key.label(EXAMPLE)}"
        self._build(self._key)
        self._begin(text)
        example = OpenExample(self._setup, self._key)
        cell = self.scores.cell(self._name, example.cases.dtype)
        try:
            cases = TimedCases(example.cases, self._setup.options.seed)
            if not cases.vary:
                text = "no input may change, so a cached answer could pass for a fast one"
                self.scores.note(cell, "timing", text)
            timer = StageTimer(self._setup, example, cases, clock)
            for backward in (False, True) if cases.example.upstream else (False,):
                self._begin(text, backward=backward, alone=True)
                check, verdict, timing = timer.timed(backward)
                self._record(check, verdict)
                if timing is None:
                    return
                self.scores.found.timings.append(timing)
        except Unjudgeable:
            reason = "the specification has no clear answer on new contents"
            self.scores.note(cell, "timing", f"not timed: {reason}; name some in `fixed`")

    def _failure(
        self, number: int, check: FunctionCheck, verdict: Verdict, subject: str
    ) -> Failure:
        at = self._at
        if not (at.is_stopped or number in at.unshrinkable):
            at.shrinking = number
            self._begin("shrinking")
            check, verdict = shrink(self._setup, check, verdict)
        return describe(check, verdict, self._setup, subject)

    def _record_loss(self, loss: Loss) -> None:
        at, label = self._at, self._key.label(self._at.variation)
        if loss.in_candidate:
            check = made_again(self._setup, self._key, at.variation, at.backward)
            context = "while it was timed, " * (at.example >= len(self._keys))
            self.scores.record(check, verdict_on_loss(loss, check).prefixed(context))
        elif loss.is_out_of_memory:
            self._not_run(self._key, "memory", f"not run, since on {label} the judge {loss.cause}")
        else:
            # Nothing shows whether an earlier call of the candidate has damaged the process.
            text = f'on "{label}", the process of the judge {loss.cause}'
            self._not_run(self._key, "lost", "")
            self.scores.found.doubt = self.scores.found.doubt or text

    @contextlib.contextmanager
    def _or_not_run(self, key: ExampleKey, variation: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            reason = ": ".join([key.label(variation), *str(error).splitlines()[:1]])
            self._not_run(key, "memory", f"not run, for want of memory: {reason}")

    def _not_run(self, key: ExampleKey, topic: str, text: str) -> None:
        known = (dtype for _, dtype in self.scores.found.cells)
        cell = self.scores.cell(self._name, key.dtype or next(known, "float32"))
        cell.forward.counts[Status.NOT_RUN] += 1
        if text:
            self.scores.note(cell, topic, text)

    def _add_notes(self, example: OpenExample) -> None:
        cell = self.scores.cell(self._name, example.cases.dtype)
        for topic, text in example.cases.notes.items():
            self.scores.note(cell, topic, text)
        for step in example.without_rule:
            text = (
                f"{step.op} at {step.line} has no rule for its rounding, so its budget is a guess"
            )
            self.scores.note(cell, step.name, text)
