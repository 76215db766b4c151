"""Tells a subject that lacks a later feature, such as an older server, from one that has a fault.

An error on a case with such a feature is held back. If the subject then answers no case with that
feature, it does not support it. If it does answer one, the error was a failure after all.
"""

from collections.abc import Iterator

from .checks import CaseCheck
from .reports.records import Status
from .verdicts import Verdict


class Refusals:
    """The errors held back so far. Of like ones it keeps the count, and the smallest case."""

    def __init__(self, is_device: bool) -> None:
        self._start = "InvalidArgument" if is_device else ""
        """A device that lacks a feature refuses the call; any other error is its own fault."""
        self._answered: set[tuple[object, ...]] = set()
        self._held: dict[tuple[object, ...], tuple[CaseCheck, Verdict, int]] = {}

    def holds(self, check: CaseCheck, verdict: Verdict) -> bool:
        """Takes note of a verdict, and says whether it is held back."""
        features, fault = check.run.case.features, verdict.mismatch
        if not features or verdict.status in (Status.UNSUPPORTED, Status.NOT_RUN):
            return False
        if not (fault and fault.kind == "error"):
            self._answered.update((check.cell, check.backward, each) for each in features)
            return False
        if verdict.hopeless or not fault.message.startswith(self._start):
            return False
        key = check.cell, check.backward, features
        kept, its_verdict, count = self._held.get(key, (check, verdict, 0))
        if 0 < sum(check.elements) < sum(kept.elements):
            kept, its_verdict = check, verdict
        self._held[key] = kept, its_verdict, count + 1
        return True

    def released(self) -> Iterator[tuple[CaseCheck, Verdict]]:
        """The final verdict for each error held back."""
        while self._held:
            check, verdict, count = self._held.pop(next(iter(self._held)))
            features = sorted(check.run.case.features)
            lacking = [x for x in features if (check.cell, check.backward, x) not in self._answered]
            if lacking and verdict.mismatch:
                reason = verdict.mismatch.message.splitlines()[0]
                note = f"unsupported: every call with {' or '.join(lacking)} raised {reason}"
                verdict = Verdict(Status.UNSUPPORTED, note=note)
            yield from [(check, verdict)] * count
