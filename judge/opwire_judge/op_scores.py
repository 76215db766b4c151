"""Runs the checks of ops in batches, and keeps their score."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from . import catalogue
from .checks import CaseCheck
from .describe import describe
from .judge import Judge
from .refusals import Refusals
from .reports.failure import Failure
from .reports.records import Status
from .reports.report import Report
from .scores import Scores
from .shrink import shrink
from .tensors import total_bytes
from .verdicts import Verdict

# Large batches mean few round trips and, on the simulator, few runs of the compiler.
_BATCH_BYTES = 16 << 20
_BATCH_CHECKS = 1000


class OpScores(Scores[CaseCheck]):
    """The scores of ops and programs. It leaves out the checks that could tell nothing."""

    def __init__(
        self, judge: Judge, seed: int, level: str, named: Collection[str] | None = ()
    ) -> None:
        super().__init__(judge.comparison, named)
        self.judge, self._seed, self._level = judge, seed, level
        self._abandoned: set[tuple[str, str]] = set()
        self._last_unsupported: catalogue.Case | None = None
        self._refusals = Refusals(judge.strict)

    def judge_all(self, checks: Iterable[CaseCheck]) -> None:
        # A candidate gains nothing from batches, and can be abandoned sooner without.
        size = _BATCH_CHECKS if self.judge.strict else 1
        for batch in _batches(filter(self._admit, checks), size):
            verdicts = self.judge.verdicts([check.run for check in batch])
            for check, verdict in zip(batch, verdicts, strict=True):
                if self._refusals.holds(check, verdict):
                    self._last_unsupported = check.run.case
                else:
                    self.record(check, verdict)
        for check, verdict in self._refusals.released():
            self.record(check, verdict)

    def _admit(self, check: CaseCheck) -> bool:
        self.cell(*check.cell)
        if check.backward and self.judge.rules.wants_gradients is False:
            return False
        if check.run.case is self._last_unsupported:
            # A vjp need not repeat the refusal of its forward function.
            self.record(check, Verdict(Status.UNSUPPORTED))
            return False
        obstacle = self.judge.obstacle(check.run)
        if check.cell in self._abandoned:
            obstacle = "not run, after a failure that every case would meet"
        if obstacle:
            self.record(check, Verdict(Status.NOT_RUN, note=obstacle))
        return not obstacle

    def record(self, check: CaseCheck, verdict: Verdict) -> None:
        super().record(check, verdict)
        if verdict.status is Status.UNSUPPORTED:
            self._last_unsupported = check.run.case
        if verdict.hopeless:
            self._abandoned.add(check.cell)

    def report(self, shrinking: bool = True) -> Report:
        def failure(check: CaseCheck, verdict: Verdict) -> Failure:
            if shrinking and check.program is None:
                run, verdict = shrink(self.judge, check.run, verdict)
                check = replace(check, run=run)
            return describe(check, verdict, self.judge, self._seed)

        subject = self.judge.subject
        return self.reported(subject.name, subject.device, self._seed, self._level, failure)


def _batches(checks: Iterable[CaseCheck], most: int) -> Iterator[list[CaseCheck]]:
    batch: list[CaseCheck] = []
    size = 0
    for check in checks:
        batch.append(check)
        size += total_bytes(check.run.tensors)
        if size >= _BATCH_BYTES or len(batch) >= most:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
