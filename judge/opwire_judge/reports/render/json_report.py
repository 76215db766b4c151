"""The report as JSON. Keys may be added within a version, and none changes its meaning."""

import dataclasses
import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

import opwire_kernels

from ..failure import Failure
from ..records import Cell, Findings, Status, Tally

FORMAT = "opwire-report"
VERSION = 1

_FAILURE_FIELDS = (
    *("op", "dtype", "attrs", "kind", "message", "stage", "gradient_of", "node", "case"),
    *("index", "input", "got", "expected", "error", "budget", "seed", "device"),
    *("traceback", "output"),
)


def render(report: Findings) -> str:
    document = {
        "format": FORMAT,
        "version": VERSION,
        "opwire": opwire_kernels.__version__,
        "ok": report.ok,
        "inconclusive": report.inconclusive or None,
        "subject": report.subject,
        "device": report.device and dataclasses.asdict(report.device),
        "seed": report.seed,
        "level": report.level,
        "allow": report.allow,
        "slack": report.slack,
        "seconds": round(report.seconds, 3),
        "counts": report.counts,
        "results": list(map(_cell, report.cells)),
        "failures": list(map(_failure, report.failures)),
        "notes": report.notes,
        "timings": [dataclasses.asdict(x) | {"speedup": x.speedup} for x in report.timings],
    }
    return json.dumps(_plain(document), indent=2, allow_nan=False) + "\n"


def _cell(cell: Cell) -> dict[str, Any]:
    stages = {stage: _tally(tally) for stage, tally in cell.stages.items()}
    return {"op": cell.op, "dtype": cell.dtype, "status": cell.status.value, **stages}


def _tally(tally: Tally) -> dict[str, Any]:
    counts = {status.value: tally.counts[status] for status in Status}
    return {"counts": counts, "worst_error_over_budget": tally.profile.worst}


def _failure(failure: Failure) -> dict[str, Any]:
    shapes = {name: tensor.shape for name, tensor in failure.inputs.items()}
    return {name: getattr(failure, name) for name in _FAILURE_FIELDS} | {"shapes": shapes}


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so those become the strings "nan", "inf" and "-inf"."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, np.generic):
        value = value.item()
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
