"""Counts the verdicts of one validation, and turns them into its report."""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import fields, replace
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from opwire_kernels.dtypes import Array
from opwire_kernels.jobs import Device
from opwire_kernels.program import Shape

from .catalogue import Expected
from .compare import error_ratios
from .reports.failure import Failure
from .reports.records import Cell, Status, Tally
from .reports.report import Report
from .text import printable
from .verdicts import Comparison, Verdict

# Plotting every element of the large results that passed would add half to the time.
_MOST_PLOTTED = 2048
_MOST_NOTES = 20
_MOST_CELLS_NAMED = 3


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
    """Keeps count, and keeps the clearest example of each fault.

    Each of the `named` dtypes must have a pass that means something, or the report is not ok.
    With None, as in a replay, any pass will do.
    """

    def __init__(self, comparison: Comparison, named: Collection[str] | None) -> None:
        self._comparison, self._named = comparison, named
        self._started = time.monotonic()
        self._cells: dict[tuple[str, str], Cell] = {}
        self._faults: dict[tuple[object, ...], tuple[Check, Verdict]] = {}
        self._notes: dict[tuple[str, str], str] = {}
        self._passed_in: set[str] = set()
        self._zeros_would_fail = False
        self._doubt = ""

    def cell(self, op: str, dtype: str) -> Cell:
        if (op, dtype) not in self._cells:
            self._cells[op, dtype] = Cell(op, dtype)
        return self._cells[op, dtype]

    def record(self, check: Check, verdict: Verdict) -> None:
        cell = self.cell(*check.cell)
        tally = cell.gradient if check.backward else cell.forward
        tally.counts[verdict.status] += 1
        self._plot(tally, check, verdict)
        if verdict.is_undecided:
            self._doubt = self._doubt or printable(verdict.note)
        elif verdict.note:
            self.note(cell, verdict.status, verdict.note)
        if verdict.status is Status.PASSED:
            self._weigh(check, verdict)
        if verdict.mismatch:
            key = (*check.cell, check.backward, verdict.mismatch.kind)
            if key not in self._faults or _rank(check, verdict) < _rank(*self._faults[key]):
                self._faults[key] = check, verdict

    def note(self, cell: Cell, topic: str, text: str) -> None:
        """A cell keeps its first note on each topic."""
        self._notes.setdefault((f"{cell.op} {cell.dtype}", topic), text)

    def _weigh(self, check: Check, verdict: Verdict) -> None:
        """Keeps track of whether the passes so far mean anything."""
        if max([0, *check.elements, *(got.size for _, got, _ in verdict.compared)]) > 1:
            self._passed_in.add(check.cell[1])
        if not self._zeros_would_fail:
            zeros = [np.zeros_like(got) for _, got, _ in verdict.compared]
            found = self._comparison.on_results(zeros, [right for *_, right in verdict.compared])
            self._zeros_would_fail = found.status is Status.FAILED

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

    def reported(
        self,
        subject: str,
        device: Device | None,
        seed: int,
        level: str,
        describe: Callable[[Check, Verdict], Failure],
    ) -> Report:
        """The report. `describe` shrinks a fault, and tells it."""
        rows = {key: row for row, key in enumerate(self._cells)}
        faults = sorted(self._faults.values(), key=lambda fault: _order(fault[0], rows))
        inconclusive = "" if faults else self._inconclusive()
        return Report(
            subject=subject,
            device=device,
            seed=seed,
            level=level,
            allow=self._comparison.allow,
            slack=self._comparison.slack,
            cells=list(self._cells.values()),
            failures=[describe(check, verdict) for check, verdict in faults],
            notes=[inconclusive] * bool(inconclusive) + self._gathered_notes(),
            seconds=time.monotonic() - self._started,
            inconclusive=inconclusive,
        )

    def _inconclusive(self) -> str:
        if self._doubt:
            return self._doubt
        if self._named is None or not any(x.counts[Status.PASSED] for x in self._cells.values()):
            return ""
        if lacking := [dtype for dtype in self._named if dtype not in self._passed_in]:
            return f"no case of more than one element passed in {', '.join(lacking)}"
        if not self._passed_in:
            return "no case of more than one element passed"
        return "" if self._zeros_would_fail else "a result of zeros would have passed every case"

    def _gathered_notes(self) -> list[str]:
        cells_by_note: dict[str, list[str]] = {}
        for (cell, _), note in self._notes.items():
            cells_by_note.setdefault(note, []).append(cell)
        notes = [
            printable(f"{note} ({_some(cells, _MOST_CELLS_NAMED)})")
            for note, cells in cells_by_note.items()
        ]
        hidden = len(notes) - _MOST_NOTES
        return notes[:_MOST_NOTES] + [f"and {hidden} more notes"] * (hidden > 0)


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


def _some(names: list[str], most: int) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
