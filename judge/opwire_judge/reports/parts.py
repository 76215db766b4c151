"""The findings of one share of a validation, and the report that the shares add up to."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from ..text import printable
from .failure import Failure
from .records import Cell, Status, Timing

_MOST_NOTES = 20
_MOST_CELLS_NAMED = 3


@dataclass(slots=True)
class ReportPart:
    """Parts of one report have no cell in common, so each may come from another process."""

    cells: dict[tuple[str, str], Cell] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)
    notes: dict[tuple[str, str, str], str] = field(default_factory=dict)
    """By op, dtype and topic."""
    timings: list[Timing] = field(default_factory=list)
    passed_in: set[str] = field(default_factory=set)
    """The dtypes in which a case of more than one element passed."""
    zeros_would_fail: bool = False
    doubt: str = ""
    """Why some check could be neither passed nor failed, if one could not."""

    @staticmethod
    def joined(parts: Sequence["ReportPart"]) -> "ReportPart":
        whole = ReportPart()
        for part in parts:
            whole.cells |= part.cells
            whole.failures += part.failures
            whole.notes |= part.notes
            whole.timings += part.timings
            whole.passed_in |= part.passed_in
            whole.zeros_would_fail |= part.zeros_would_fail
            whole.doubt = whole.doubt or part.doubt
        return whole

    def inconclusive(self, named: Collection[str] | None) -> str:
        """Why the passes prove nothing, if they do not.

        Each of the `named` dtypes must have a pass that means something. With None, as in a
        replay, any pass will do.
        """
        if self.failures or self.doubt:
            return "" if self.failures else self.doubt
        if named is None or not any(x.counts[Status.PASSED] for x in self.cells.values()):
            return ""
        if lacking := [dtype for dtype in named if dtype not in self.passed_in]:
            return f"no case of more than one element passed in {', '.join(lacking)}"
        if not self.passed_in:
            return "no case of more than one element passed"
        return "" if self.zeros_would_fail else "a result of zeros would have passed every case"

    def gathered_notes(self) -> list[str]:
        """Each note once, in the order of the cells, with the cells that it is about."""
        rows = {key: row for row, key in enumerate(self.cells)}
        cells_by_note: dict[str, list[str]] = {}
        for key in sorted(self.notes, key=lambda key: rows.get(key[:2], 0)):
            cells_by_note.setdefault(self.notes[key], []).append(" ".join(key[:2]))
        notes = [
            printable(f"{note} ({_some(cells, _MOST_CELLS_NAMED)})")
            for note, cells in cells_by_note.items()
        ]
        hidden = len(notes) - _MOST_NOTES
        return notes[:_MOST_NOTES] + [f"and {hidden} more notes"] * (hidden > 0)


def _some(names: list[str], most: int) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
