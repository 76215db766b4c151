"""The report as text. It is built from spans, never from markup, so nothing in it is parsed."""

from rich.text import Text

from ..records import Cell, Findings, Status
from . import summary

_STYLES = {
    Status.PASSED: "green",
    Status.FAILED: "bold red",
    Status.UNSUPPORTED: "yellow",
    Status.NOT_RUN: "yellow",
}
_MOST_FAILURES = 20


def render(report: Findings) -> Text:
    heading = Text.assemble(
        "Validation of ", (report.subject, "bold"), "\n", summary.settings(report)
    )
    failures = [Text(str(failure)) for failure in report.failures[:_MOST_FAILURES]]
    for text in failures:
        text.stylize("red", 0, text.plain.index("\n"))
    if (hidden := len(report.failures) - _MOST_FAILURES) > 0:
        failures.append(Text(f"and {hidden} more failures, listed in the JSON and HTML reports"))
    notes = Text("\n".join(f"note: {note}" for note in report.notes))
    status, word = summary.outcome(report)
    verdict = Text.assemble((word, _STYLES[status]), f": {summary.totals(report)}")
    parts = [heading, _table(report), *failures, _timings(report), notes, verdict]
    return Text("\n\n").join(filter(None, parts))


def _table(report: Findings) -> Text:
    dtypes, cells = summary.grid(report)
    if not cells:
        return Text()
    rows = [[Text(name, "bold") for name in ("op", *dtypes)]]
    rows += [[Text(op), *map(_entry, row)] for op, row in cells.items()]
    # Many dtypes make a wide table.
    lines = _aligned(rows, "  " if len(dtypes) < 9 else " ")
    if any(summary.PARTLY in line.plain for line in lines):
        lines.append(Text(summary.LEGEND, "dim"))
    return Text("\n").join(lines)


def _timings(report: Findings) -> Text:
    rows = enumerate(summary.timing_rows(report))
    styled = [[Text(entry, "" if at else "bold") for entry in row] for at, row in rows]
    return Text("\n").join(_aligned(styled, "  "))


def _aligned(rows: list[list[Text]], gap: str) -> list[Text]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        for entry, width in zip(row[:-1], widths, strict=False):
            entry.align("left", width)
    return [Text(gap).join(row) for row in rows]


def _entry(cell: Cell | None) -> Text:
    return Text(summary.word(cell), _STYLES[cell.status]) if cell else Text("-", "dim")
