"""A part of a report, to and from msgpack. Decoding makes a server's text safe to print."""

import dataclasses
from collections import Counter
from typing import Any

import msgspec
from msgspec import Raw, Struct

from ..reports.failure import Failure, Number
from ..reports.parts import ReportPart
from ..reports.records import Cell, Status, Tally, Timing
from ..stored import StoredTensor, encoded, frozen_attrs, pack_tensor, unpack_tensor
from ..text import printable


class _TallyForm(Struct):
    counts: dict[Status, int]
    against: str
    points: bytes


class _CellForm(Struct):
    op: str
    dtype: str
    stages: dict[str, _TallyForm]


class _FailureForm(Struct):
    op: str
    dtype: str
    attrs: dict[str, Any]
    kind: str
    message: str
    stage: str
    gradient_of: str | None
    node: int | None
    case: str
    inputs: dict[str, StoredTensor]
    index: tuple[int, ...] | None
    input: dict[str, Number]
    got: Number | None
    expected: Number | None
    error: float | None
    budget: float | None
    seed: int
    device: str
    traceback: str
    output: str
    file: bytes


class _FindingsForm(Struct, omit_defaults=True):
    cells: list[_CellForm] = []
    failures: list[_FailureForm] = []
    notes: list[tuple[str, str, str, str]] = []
    timings: list[Timing] = []
    passed_in: list[str] = []
    zeros_would_fail: bool = False
    doubt: str = ""
    unjudged: str | None = None


_SAME_IN_A_FAILURE = [x for x in _FailureForm.__struct_fields__ if x not in ("inputs", "file")]


def encode_findings(part: ReportPart) -> Raw:
    form = _FindingsForm(
        cells=list(map(_cell_form, part.cells.values())),
        failures=list(map(_failure_form, part.failures)),
        notes=[(*key, text) for key, text in part.notes.items()],
        timings=part.timings,
        passed_in=sorted(part.passed_in),
        zeros_would_fail=part.zeros_would_fail,
        doubt=part.doubt,
    )
    return Raw(encoded(form))


def decode_findings(data: Raw) -> ReportPart | str:
    """The findings, or why the server has none."""
    form = msgspec.msgpack.decode(data, type=_FindingsForm)
    if form.unjudged is not None:
        return printable(form.unjudged)
    cells = map(_cell, form.cells)
    return ReportPart(
        cells={(cell.op, cell.dtype): cell for cell in cells},
        failures=list(map(_failure, form.failures)),
        notes={(op, dtype, topic): text for op, dtype, topic, text in form.notes},
        timings=[Timing(*map(_safe, dataclasses.astuple(each))) for each in form.timings],
        passed_in=set(form.passed_in),
        zeros_would_fail=form.zeros_would_fail,
        doubt=printable(form.doubt),
    )


def _cell_form(cell: Cell) -> _CellForm:
    stages = {
        stage: _TallyForm(dict(+tally.counts), tally.profile.against, tally.profile.to_bytes())
        for stage, tally in cell.stages.items()
    }
    return _CellForm(cell.op, cell.dtype, stages)


def _cell(form: _CellForm) -> Cell:
    forward, gradient = (_tally(form.stages.get(stage)) for stage in ("forward", "gradient"))
    return Cell(printable(form.op), printable(form.dtype), forward, gradient)


def _tally(form: _TallyForm | None) -> Tally:
    tally = Tally(Counter(form.counts if form else ()))
    if form:
        tally.profile.against = printable(form.against)
        tally.profile.add_bytes(form.points)
    return tally


def _failure_form(failure: Failure) -> _FailureForm:
    same = {name: getattr(failure, name) for name in _SAME_IN_A_FAILURE}
    inputs = {name: pack_tensor(x) for name, x in failure.inputs.items()}
    return _FailureForm(**same, inputs=inputs, file=failure._file)


def _failure(form: _FailureForm) -> Failure:
    same = {name: _safe(getattr(form, name)) for name in _SAME_IN_A_FAILURE}
    inputs = {name: unpack_tensor(x) for name, x in form.inputs.items()}
    same["attrs"] = frozen_attrs(form.attrs)
    return Failure(**same, inputs=inputs, _file=form.file)


def _safe(value: Any) -> Any:
    return printable(value) if isinstance(value, str) else value
