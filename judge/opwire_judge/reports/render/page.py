"""The report as one HTML page, with no script and nothing to fetch."""

from collections.abc import Iterator
from html import escape
from importlib import resources

from ..records import Cell, Findings, Status, Tally
from . import plot, summary

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
# Up to this many ops, every plot is shown at once; beyond, only those of ops that failed.
_MOST_OPEN = 4


def render(report: Findings) -> str:
    status, word = summary.outcome(report)
    style = resources.files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    parts = [
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{word}: opwire validation of {escape(report.subject)}</title>",
        f"<style>{style}</style></head><body>",
        f'<h1><span class="badge {_css(status)}">{word}</span> {escape(report.subject)}</h1>',
        f"<p>{summary.totals(report)}<br>{escape(_conditions(report))}</p>",
        *_table(report),
        *_timings(report),
        *(f'<p class="note">Note: {escape(note)}</p>' for note in report.notes),
        *_failures(report),
        *_plots(report),
        "</body></html>\n",
    ]
    return "\n".join(parts)


def _css(status: Status) -> str:
    return status.value.replace(" ", "-")


def _conditions(report: Findings) -> str:
    versions = report.device.versions if report.device else {}
    return ", ".join([summary.settings(report), *map(" ".join, versions.items())])


def _table(report: Findings) -> Iterator[str]:
    dtypes, rows = summary.grid(report)
    heads = "".join(f'<th scope="col">{name}</th>' for name in ("op", *dtypes))
    yield f'<div class="scroll"><table><thead><tr>{heads}</tr></thead><tbody>'
    for op, cells in rows.items():
        yield f'<tr><th scope="row">{escape(op)}</th>{"".join(map(_entry, cells))}</tr>'
    yield "</tbody></table></div>"
    if any(summary.word(cell).endswith(summary.PARTLY) for cell in report.cells):
        yield f'<p class="note">{summary.LEGEND}</p>'


def _timings(report: Findings) -> Iterator[str]:
    if rows := summary.timing_rows(report):
        heads = "".join(f'<th scope="col">{name}</th>' for name in rows[0])
        yield f'<h2>Timings</h2><div class="scroll"><table><thead><tr>{heads}</tr></thead><tbody>'
        for row in rows[1:]:
            yield f"<tr>{''.join(f'<td>{escape(entry)}</td>' for entry in row)}</tr>"
        yield "</tbody></table></div>"


def _entry(cell: Cell | None) -> str:
    if cell is None:
        return "<td></td>"
    title = "; ".join(f"{stage}: {_counts(tally)}" for stage, tally in cell.stages.items())
    content = summary.word(cell)
    if cell.status is Status.FAILED:
        content = f'<a href="#{_anchor("failure", cell.op, cell.dtype)}">{content}</a>'
    elif any(tally.profile.points for tally in cell.stages.values()):
        content = f'<a href="#{_anchor("plot", cell.op, cell.dtype)}">{content}</a>'
    return f'<td class="{_css(cell.status)}" title="{title}">{content}</td>'


def _counts(tally: Tally) -> str:
    return ", ".join(f"{count} {status}" for status, count in tally.counts.items())


def _anchor(*parts: str) -> str:
    return escape("-".join(parts))


def _failures(report: Findings) -> Iterator[str]:
    if report.failures:
        yield "<h2>Failures</h2>"
    anchors: set[str] = set()
    for failure in report.failures:
        anchor = _anchor("failure", failure.op, failure.dtype)
        label = "" if anchor in anchors else f' id="{anchor}"'
        anchors.add(anchor)
        yield f'<section class="failure"{label}><h3>{escape(failure.title)}</h3>'
        yield f"<pre>{escape(failure.details)}</pre></section>"


def _plots(report: Findings) -> Iterator[str]:
    _, rows = summary.grid(report)
    yield "<h2>Error against input</h2>"
    yield (
        "<p>Each dot is the worst error among inputs of about that size, as a multiple of its "
        "budget. Dots above the dashed line fail.</p>"
    )
    yield plot.axes()
    for op, row in rows.items():
        cells = [cell for cell in row if cell]
        failed = any(cell.status is Status.FAILED for cell in cells)
        if figures := "".join(figure for cell in cells for figure in _figures(cell)):
            state = " open" if failed or len(rows) <= _MOST_OPEN else ""
            yield f"<details{state}><summary>{escape(op)}</summary>"
            yield f'<div class="plots">{figures}</div></details>'


def _figures(cell: Cell) -> Iterator[str]:
    label = f' id="{_anchor("plot", cell.op, cell.dtype)}"'
    for stage, tally in cell.stages.items():
        if tally.profile.points:
            caption = f"{cell.dtype}, {stage}: worst {tally.profile.worst:.3g} × budget"
            yield f"<figure{label}><figcaption>{caption}</figcaption>"
            yield f"{plot.render(tally.profile)}</figure>"
            label = ""
