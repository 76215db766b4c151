"""Counts the verdicts of one validation, and keeps its faults."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from opwire_kernels.dtypes import Array
from opwire_kernels.program import Shape

from .catalogue import Expected
from .compare import error_ratios
from .reports.parts import ReportPart
from .reports.records import Cell, Status, Tally
from .text import printable
from .verdicts import Comparison, Verdict

# Plotting every element of the large results that passed would add half to the time.
_MOST_PLOTTED = 2048
_MOST_CAUSES = 5


class Scorable(Protocol):
    """What the scores need to know of a check, whether of an op, a program or a function."""

    @property
    def cell(self) -> tuple[str, str]:
        """Its row and column in the report: what was judged, and in which dtype."""

    @property
    def backward(self) -> bool: ...

    @property
    def elements(self) -> list[int]:
        """How many each of its input tensors has."""

    @property
    def position_in_program(self) -> tuple[float, bool] | None:
        """Its node, or infinity for the whole, and whether it ran inside the program."""

    def lined_up(self, position: int, shape: Shape) -> Array | None:
        """The input from one element of which each element of this result comes, if any."""


Check = TypeVar("Check", bound=Scorable)


class Scores(Generic[Check]):
    """Keeps count, and keeps the clearest example of each fault."""

    def __init__(self, comparison: Comparison, found: ReportPart | None = None) -> None:
        self._comparison = comparison
        self.found = found or ReportPart()
        """All that has been found so far, apart from the faults."""
        self._faults: dict[tuple[object, ...], tuple[Check, Verdict]] = {}

    def cell(self, op: str, dtype: str) -> Cell:
        if (op, dtype) not in self.found.cells:
            self.found.cells[op, dtype] = Cell(op, dtype)
        return self.found.cells[op, dtype]

    def record(self, check: Check, verdict: Verdict) -> None:
        cell = self.cell(*check.cell)
        tally = cell.gradient if check.backward else cell.forward
        tally.counts[verdict.status] += 1
        self._plot(tally, check, verdict)
        if verdict.is_undecided:
            self.found.doubt = self.found.doubt or printable(verdict.note)
        elif verdict.note:
            self.note(cell, verdict.status, verdict.note)
        if verdict.status is Status.PASSED:
            self._weigh(check, verdict)
        self.keep_fault(check, verdict)

    def keep_fault(self, check: Check, verdict: Verdict) -> None:
        """Keeps the check if it is the clearest of its kind of fault, or of its cause of error."""
        if verdict.mismatch is None:
            return
        kind = (*check.cell, check.backward, verdict.mismatch.kind)
        key = (*kind, verdict.cause)
        if key in self._faults:
            is_kept = _rank(check, verdict) < _rank(*self._faults[key])
        else:
            is_kept = sum(each[:-1] == kind for each in self._faults) < _MOST_CAUSES
        if is_kept:
            self._faults[key] = check, verdict

    def note(self, cell: Cell, topic: str, text: str) -> None:
        """A cell keeps its first note on each topic."""
        self.found.notes.setdefault((cell.op, cell.dtype, str(topic)), text)

    def _weigh(self, check: Check, verdict: Verdict) -> None:
        """Keeps track of whether the passes so far mean anything."""
        if max([0, *check.elements, *(got.size for _, got, _ in verdict.compared)]) > 1:
            self.found.passed_in.add(check.cell[1])
        if not self.found.zeros_would_fail:
            zeros = [np.zeros_like(got) for _, got, _ in verdict.compared]
            found = self._comparison.on_results(zeros, [right for *_, right in verdict.compared])
            self.found.zeros_would_fail = found.status is Status.FAILED

    def _plot(self, tally: Tally, check: Check, verdict: Verdict) -> None:
        strict, slack = self._comparison.strict, self._comparison.slack
        for position, got, expected in verdict.compared:
            if (got.shape, got.dtype) != (expected.values.shape, expected.dtype) or not got.size:
                continue
            if (across := check.lined_up(position, got.shape)) is None:
                across, tally.profile.against = expected.values, "expected value"
            if got.size > _MOST_PLOTTED and not verdict.mismatch:
                # An odd step, so that it does not keep to one column of a table.
                picks = np.unravel_index(
                    np.arange(0, got.size, got.size // _MOST_PLOTTED | 1), got.shape
                )
                got, across, expected = got[picks], across[picks], _picked(expected, picks)
            ratios = error_ratios(got, expected, strict=strict, slack=slack)
            with np.errstate(invalid="ignore"):
                tally.profile.add(across.astype(np.float64).ravel(), ratios.ravel())

    @property
    def faults(self) -> list[tuple[Check, Verdict]]:
        """In the order in which the report lists them."""
        rows = {key: row for row, key in enumerate(self.found.cells)}
        return sorted(self._faults.values(), key=lambda fault: _order(fault[0], rows))


def _rank(check: Scorable, verdict: Verdict) -> tuple[Any, ...]:
    """Orders like faults by preference: an early node, a lone call, a large error, a small case."""
    fault, size = verdict.mismatch, sum(check.elements)
    narrow_miss = bool(fault and fault.error and fault.budget and fault.error < 10 * fault.budget)
    return check.position_in_program or (0, False), narrow_miss, size == 0, size


def _order(check: Scorable, rows: Mapping[tuple[str, str], int]) -> tuple[float, float]:
    """Orders failures as the table's rows or, in a program, by stage and then by node."""
    if check.position_in_program is None:
        return rows[check.cell], check.backward
    return check.backward, check.position_in_program[0]


def _picked(expected: Expected, picks: tuple[Array, ...]) -> Expected:
    parts = {each.name: getattr(expected, each.name) for each in fields(expected)}
    arrays: dict[str, Any] = {
        name: part[picks] for name, part in parts.items() if isinstance(part, np.ndarray)
    }
    return replace(expected, **arrays)
