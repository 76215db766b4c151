"""Failure files: one msgpack map that holds all that is needed to run a case again."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

import opwire_kernels
from opwire_kernels.dtypes import NAMES, Array, DType, as_dtype
from opwire_kernels.errors import InvalidArgument, OpwireError, UnknownOp
from opwire_kernels.layout import Layout
from opwire_kernels.program import Node, Program, Spec, as_shape

from .catalogue import Case, Expected, map_tensors
from .catalogue.records import ErrorStatistics
from .checks import CasePass, ProgramCase
from .judge import Judge, Rules, built_in_oracle
from .programs.values import with_specs
from .reports.failure import Failure
from .tensors import StridedTensor
from .text import printable
from .verdicts import Comparison

FORMAT = "opwire-failure"
VERSION = 1
FUNCTION_VERSION = 2
"""It adds the case of a PyTorch function. Other cases keep version 1, which every release reads."""

Stored = TypeVar("Stored")
Loaded = TypeVar("Loaded")

_MOST_ELEMENTS = 2**31
_ANSWER_ARRAYS = (
    "values",
    "budget",
    "leeway",
    "unspecified",
    "places_only",
    "signed_zero",
    "signed_zero_on_places",
)


class _SavedTensor(msgspec.Struct):
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    data: bytes


class _SavedStatistics(msgspec.Struct):
    spread: _SavedTensor
    independent: float
    slope: float
    row_slopes: _SavedTensor
    row_size: float


class SavedAnswer(msgspec.Struct, omit_defaults=True):
    """An `Expected`. A user's reference is not at hand in a replay, so its answers are kept."""

    dtype: str
    exact: bool
    arrays: dict[str, _SavedTensor]
    flushed: list["SavedAnswer"]
    statistics: _SavedStatistics | None = None


class _SavedCall(msgspec.Struct, tag="op", tag_field="type"):
    op: str
    inputs: tuple[_SavedTensor | None, ...]
    attrs: dict[str, Any]
    grad_output: _SavedTensor | tuple[_SavedTensor | None, ...] | None
    answers: list[SavedAnswer | None] | None
    typical: bool = False


class _SavedNode(msgspec.Struct, omit_defaults=True):
    op: str
    inputs: tuple[int | None, ...]
    attrs: dict[str, Any]
    grad_outputs: tuple[int | None, ...] | None = None


class _SavedProgram(msgspec.Struct, tag="program", tag_field="type"):
    feeds: list[tuple[str, _SavedTensor]]
    constants: list[_SavedTensor]
    nodes: list[_SavedNode]
    outputs: list[tuple[str, int]]
    seed: int


class _FileHeader(msgspec.Struct):
    format: str
    version: int


class FileBase(_FileHeader):
    """What every failure file holds beside its case."""

    opwire: str
    summary: str
    label: str
    dtype: str
    seed: int
    subject: str
    device: str | None
    allow: tuple[str, ...]
    slack: float

    @staticmethod
    def fields_for(
        failure: Failure, version: int, device: str | None, comparison: Comparison
    ) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "version": version,
            "opwire": opwire_kernels.__version__,
            "summary": str(failure),
            "label": failure.case,
            "dtype": failure.dtype,
            "seed": failure.seed,
            "subject": failure.device,
            "device": device,
            "allow": comparison.allow,
            "slack": comparison.slack,
        }


class _FailureFile(FileBase):
    case: _SavedCall | _SavedProgram


@dataclass(frozen=True, slots=True)
class SavedFailure:
    """What a failure file holds, ready to be run again."""

    work: CasePass | ProgramCase
    dtype: DType
    rules: Rules
    seed: int
    subject: str
    device: str | None
    """The kind of device that failed; None for a candidate."""


def encode(failure: Failure, work: CasePass | ProgramCase, judge: Judge) -> bytes:
    device = judge.subject.device
    header = FileBase.fields_for(
        failure, VERSION, device.kind if device else None, judge.comparison
    )
    case = _pack_call(work, judge.rules) if isinstance(work, CasePass) else _pack_program(work)
    return msgspec.msgpack.encode(_FailureFile(**header, case=case), enc_hook=_plain)


def load(path: str | os.PathLike[str]) -> SavedFailure:
    version_of(path)
    return decoded(path, _FailureFile, _unpack_file)


def version_of(path: str | os.PathLike[str]) -> int:
    """Raises unless it is a failure file of a version that this release reads."""
    content = Path(path).read_bytes()
    try:
        header = msgspec.msgpack.decode(content, type=_FileHeader)
    except (ValueError, RecursionError):
        header = None
    if header is None or header.format != FORMAT:
        raise InvalidArgument(f"{path} is not an opwire failure file, or it is cut short")
    if header.version not in (VERSION, FUNCTION_VERSION):
        raise InvalidArgument(
            f"{path} has format version {header.version}, and this opwire reads versions up to "
            f"{FUNCTION_VERSION}"
        )
    return header.version


def decoded(
    path: str | os.PathLike[str], form: type[Stored], unpack: Callable[[Stored], Loaded]
) -> Loaded:
    try:
        return unpack(msgspec.msgpack.decode(Path(path).read_bytes(), type=form))
    except UnknownOp:
        raise
    except (ValueError, TypeError, OverflowError, RecursionError, OpwireError) as error:
        raise InvalidArgument(f"{path} is damaged: {error}") from None


def _plain(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    return NAMES[as_dtype(value)]


def _pack_call(run: CasePass, rules: Rules) -> _SavedCall:
    case = run.case
    own = None if rules.oracle is built_in_oracle else rules.expected(run)
    answers = [pack_answer(each, each.flushed()) if each else None for each in own or ()]
    inputs, upstream = map_tensors(_pack, case.inputs), map_tensors(_pack, run.grad_output)
    return _SavedCall(case.op, inputs, dict(case.attrs), upstream, answers or None, case.typical)


def pack_answer(expected: Expected, flushed: Sequence[Expected] = ()) -> SavedAnswer:
    arrays = {name: _pack(np.asarray(getattr(expected, name))) for name in _ANSWER_ARRAYS}
    statistics = None
    if usual := expected.statistics:
        spread, row_slopes = _pack(usual.spread), _pack(usual.row_slopes)
        statistics = _SavedStatistics(
            spread, usual.independent, usual.slope, row_slopes, usual.row_size
        )
    return SavedAnswer(
        NAMES[expected.dtype], expected.exact, arrays, list(map(pack_answer, flushed)), statistics
    )


def _pack_program(case: ProgramCase) -> _SavedProgram:
    program = case.program
    return _SavedProgram(
        feeds=list(zip(map(printable, program.inputs), map(_pack, case.feeds), strict=True)),
        constants=list(map(_pack, program.constants)),
        nodes=[
            _SavedNode(node.op, node.inputs, dict(node.attrs), node.grad_outputs)
            for node in program.nodes
        ],
        outputs=[(printable(name), value) for name, value in program.outputs.items()],
        seed=case.seed,
    )


def _pack(tensor: Array) -> _SavedTensor:
    buffer, layout = StridedTensor.of(tensor)
    size = buffer.itemsize
    data = buffer.view(f"u{size}").astype(f"<u{size}", copy=False).tobytes()
    return _SavedTensor(NAMES[tensor.dtype], *layout, data)


def _unpack(tensor: _SavedTensor) -> Array:
    dtype, shape = as_dtype(tensor.dtype), as_shape(tensor.shape)
    count = math.prod(shape)
    if count > _MOST_ELEMENTS or tensor.offset < 0:
        raise ValueError(f"a tensor has shape {shape} and offset {tensor.offset}")
    if not tensor.data and count:
        raise ValueError(f"a tensor of shape {shape} has no data")
    bits = np.frombuffer(tensor.data, f"<u{dtype.itemsize}").astype(f"u{dtype.itemsize}")
    layout = Layout(shape, tensor.strides, tensor.offset)
    return StridedTensor(bits.view(dtype).copy(), layout).view()


def _unpack_file(file: _FailureFile) -> SavedFailure:
    rules, label = Rules(file.allow, file.slack), printable(file.label)
    work: CasePass | ProgramCase
    if isinstance(file.case, _SavedProgram):
        work = _unpack_program(file.case, label)
    else:
        call = file.case
        inputs, upstream = map_tensors(_unpack, call.inputs), map_tensors(_unpack, call.grad_output)
        case = Case(call.op, inputs, _attrs(call.attrs), upstream, label, typical=call.typical)
        # Any case may have met a buffer's earlier contents, since allocators reuse addresses.
        work = CasePass(replace(case, reuses_buffers=True), upstream is not None)
        if call.answers is not None:
            answers = [unpack_answer(answer) if answer else None for answer in call.answers]
            rules = replace(rules, oracle=lambda *_: answers)
    return SavedFailure(
        work, as_dtype(file.dtype), rules, file.seed, printable(file.subject), file.device
    )


def unpack_answer(answer: SavedAnswer) -> Expected:
    arrays: dict[str, Any] = {name: _unpack(tensor) for name, tensor in answer.arrays.items()}
    flushed = list(map(unpack_answer, answer.flushed))
    if usual := answer.statistics:
        spread, row_slopes = _unpack(usual.spread), _unpack(usual.row_slopes)
        arrays["statistics"] = ErrorStatistics(
            spread, usual.independent, usual.slope, row_slopes, usual.row_size
        )
    return Expected(
        dtype=as_dtype(answer.dtype), exact=answer.exact, flushed=flushed.copy, **arrays
    )


def _unpack_program(stored: _SavedProgram, label: str) -> ProgramCase:
    feeds = {name: _unpack(tensor) for name, tensor in stored.feeds}
    inputs = {name: Spec(feed.shape, feed.dtype) for name, feed in feeds.items()}
    constants = tuple(map(_unpack, stored.constants))
    nodes = tuple(
        Node(node.op, node.inputs, _attrs(node.attrs), None, node.grad_outputs)
        for node in stored.nodes
    )
    program = with_specs(Program(inputs, constants, nodes, dict(stored.outputs)))
    return ProgramCase(program, tuple(feeds.values()), label, stored.seed)


def _attrs(attrs: Mapping[str, Any]) -> dict[str, Any]:
    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    return {name: frozen(value) for name, value in attrs.items()}
