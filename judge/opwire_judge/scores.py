"""Runs checks in batches, keeps their score, and turns what failed into a report."""

import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np

from opwire_kernels.dtypes import NAMES, Array, DType
from opwire_kernels.program import Shape

from . import catalogue
from .catalogue import Expected
from .checks import CaseCheck, CasePass
from .compare import error_ratios
from .describe import describe
from .judge import Judge, Verdict
from .reports.failure import Failure
from .reports.records import Cell, Status, Tally
from .reports.report import Report
from .shrink import shrink
from .tensors import total_bytes
from .text import printable

# Large batches mean few round trips and, on the simulator, few runs of the compiler.
_BATCH_BYTES = 16 << 20
_BATCH_CHECKS = 1000
# Plotting every element of the large results that passed would add half to the time.
_MOST_PLOTTED = 2048
_MOST_NOTES = 20
_MOST_CELLS_NAMED = 3


class Scores:
    """Counts the verdicts of one validation, and keeps the clearest example of each fault."""

    def __init__(self, judge: Judge, seed: int, level: str) -> None:
        self.judge, self._seed, self._level = judge, seed, level
        self._started = time.monotonic()
        self._cells: dict[tuple[str, DType], Cell] = {}
        self._faults: dict[tuple[object, ...], tuple[CaseCheck, Verdict]] = {}
        self._notes: dict[tuple[str, Status], str] = {}
        self._abandoned: set[tuple[str, DType]] = set()
        self._last_unsupported: catalogue.Case | None = None

    def cell(self, op: str, dtype: DType) -> Cell:
        if (op, dtype) not in self._cells:
            self._cells[op, dtype] = Cell(op, NAMES[dtype])
        return self._cells[op, dtype]

    def judge_all(self, checks: Iterable[CaseCheck]) -> None:
        # A candidate gains nothing from batches, and can be abandoned sooner without.
        size = _BATCH_CHECKS if self.judge.strict else 1
        for batch in _batches(filter(self._admit, checks), size):
            verdicts = self.judge.verdicts([check.run for check in batch])
            for check, verdict in zip(batch, verdicts, strict=True):
                self.record(check, verdict)

    def _admit(self, check: CaseCheck) -> bool:
        self.cell(check.run.case.op, check.dtype)
        if check.run.case is self._last_unsupported:
            # A vjp need not repeat the refusal of its forward function.
            self.record(check, Verdict(Status.UNSUPPORTED))
            return False
        obstacle = self.judge.obstacle(check.run)
        if (check.run.case.op, check.dtype) in self._abandoned:
            obstacle = "not run, after a failure that every case would meet"
        if obstacle:
            self.record(check, Verdict(Status.NOT_RUN, note=obstacle))
        return not obstacle

    def record(self, check: CaseCheck, verdict: Verdict) -> None:
        cell = self.cell(check.run.case.op, check.dtype)
        tally = cell.gradient if check.run.backward else cell.forward
        tally.counts[verdict.status] += 1
        self._plot(tally, check.run, verdict)
        if verdict.note:
            self._notes.setdefault((f"{cell.op} {cell.dtype}", verdict.status), verdict.note)
        if verdict.status is Status.UNSUPPORTED:
            self._last_unsupported = check.run.case
        if verdict.hopeless:
            self._abandoned.add((cell.op, check.dtype))
        if verdict.mismatch:
            key = (cell.op, cell.dtype, check.run.backward, verdict.mismatch.kind)
            if key not in self._faults or _rank(check, verdict) < _rank(*self._faults[key]):
                self._faults[key] = check, verdict

    def _plot(self, tally: Tally, run: CasePass, verdict: Verdict) -> None:
        for position, got, expected in verdict.compared:
            if (got.shape, got.dtype) != (expected.values.shape, expected.dtype) or not got.size:
                continue
            across = run.case.inputs[position] if run.backward else _lined_up(run, got.shape)
            if across is None:
                across, tally.profile.against = expected.values, "expected value"
            if got.size > _MOST_PLOTTED and not verdict.mismatch:
                # An odd step, so that it does not keep to one column of a table.
                picks = np.unravel_index(
                    np.arange(0, got.size, got.size // _MOST_PLOTTED | 1), got.shape
                )
                got, across, expected = got[picks], across[picks], _picked(expected, picks)
            slack = self.judge.rules.slack
            ratios = error_ratios(got, expected, strict=self.judge.strict, slack=slack)
            with np.errstate(invalid="ignore"):
                tally.profile.add(across.astype(np.float64).ravel(), ratios.ravel())

    def report(self, shrinking: bool = True) -> Report:
        rows = {key: row for row, key in enumerate(self._cells)}
        faults = sorted(self._faults.values(), key=lambda fault: _order(fault[0], rows))
        failures = [self._failure(check, verdict, shrinking) for check, verdict in faults]
        return Report(
            subject=self.judge.subject.name,
            device=self.judge.subject.device,
            seed=self._seed,
            level=self._level,
            allow=self.judge.rules.allow,
            slack=self.judge.rules.slack,
            cells=list(self._cells.values()),
            failures=failures,
            notes=self._gathered_notes(),
            seconds=time.monotonic() - self._started,
        )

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

    def _failure(self, check: CaseCheck, verdict: Verdict, shrinking: bool) -> Failure:
        if shrinking and check.program is None:
            run, verdict = shrink(self.judge, check.run, verdict)
            check = replace(check, run=run)
        return describe(check, verdict, self.judge, self._seed)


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


def _rank(check: CaseCheck, verdict: Verdict) -> tuple[int, ...]:
    """Orders like faults by preference: an early node, a lone call, a large error, a small case."""
    fault, size = verdict.mismatch, total_bytes(check.run.tensors)
    narrow_miss = bool(fault and fault.error and fault.budget and fault.error < 10 * fault.budget)
    return check.node or 0, check.program is not None, narrow_miss, size == 0, size


def _order(check: CaseCheck, rows: Mapping[tuple[str, DType], int]) -> tuple[float, float]:
    """Orders failures as the table's rows or, in a program, by stage and then by node."""
    if check.node is None and check.program is None:
        return rows[check.run.case.op, check.dtype], check.run.backward
    return check.run.backward, np.inf if check.node is None else check.node


def _lined_up(run: CasePass, shape: Shape) -> Array | None:
    """The first data input, where each output element comes from one element of it."""
    if not run.is_elementwise:
        return None
    first = run.case.inputs[catalogue.lookup(run.case.op).data][0]
    return None if first is None else np.broadcast_to(first, shape)


def _picked(expected: Expected, picks: tuple[Array, ...]) -> Expected:
    parts = {each.name: getattr(expected, each.name) for each in fields(expected)}
    arrays: dict[str, Any] = {
        name: part[picks] for name, part in parts.items() if isinstance(part, np.ndarray)
    }
    return replace(expected, **arrays)


def _some(names: list[str], most: int) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
