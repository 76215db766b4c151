"""The sentences and the op × dtype grid that the terminal and the page have in common."""

from opwire_kernels.dtypes import BY_NAME

from ..records import Cell, Findings, Status

PARTLY = "*"
LEGEND = f"{PARTLY} some checks were unsupported or not run"


def grid(report: Findings) -> tuple[list[str], dict[str, list[Cell | None]]]:
    """The dtypes that occur, and for each op its cell under each of them."""
    cells = {(cell.op, cell.dtype): cell for cell in report.cells}
    present = {dtype for _, dtype in cells}
    dtypes = [dtype for dtype in BY_NAME if dtype in present] + sorted(present - BY_NAME.keys())
    return dtypes, {op: [cells.get((op, dtype)) for dtype in dtypes] for op, _ in cells}


def word(cell: Cell) -> str:
    if cell.status is Status.PASSED:
        return "pass" + PARTLY * (len(cell.counts) > 1)
    return "FAIL" if cell.status is Status.FAILED else cell.status.value


def settings(report: Findings) -> str:
    parts = [f"level {report.level}", f"seed {report.seed}"]
    parts += [f"allow {each}" for each in report.allow]
    return ", ".join(parts + [f"slack {report.slack:g}"] * (report.slack != 1))


def outcome(report: Findings) -> tuple[Status, str]:
    if report.failures:
        return Status.FAILED, "FAILED"
    if report.inconclusive:
        return Status.NOT_RUN, "INCONCLUSIVE"
    return (Status.PASSED, "PASSED") if report.ok else (Status.NOT_RUN, "NO CASE RAN")


def timing_rows(report: Findings) -> list[list[str]]:
    """The timings as a table with its heading, or nothing."""
    rows = [
        [
            *(each.label, each.stage),
            *map(_duration, (each.seconds, each.spread, each.reference_seconds)),
            f"{each.speedup:.2f}×",
            f"{_three_digits(each.bytes_per_second / 1e9)} GB/s",
        ]
        for each in report.timings
    ]
    return rows and [["example", "stage", "time", "spread", "reference", "speedup", "rate"], *rows]


def _duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{_three_digits(seconds * scale)} {unit}"


def _three_digits(number: float) -> str:
    return f"{float(f'{number:.3g}'):g}"


def totals(report: Findings) -> str:
    counts = ", ".join(f"{count:,} {status}" for status, count in report.counts.items())
    gradients = sum(
        cell.gradient.counts[Status.PASSED] + cell.gradient.counts[Status.FAILED]
        for cell in report.cells
    )
    return f"{counts}; {gradients:,} gradient checks ran; {report.seconds:.1f} s"
