"""Failure files: one msgpack map that holds all that is needed to run a case again."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

import opwire_kernels
from opwire_kernels.dtypes import NAMES, DType, as_dtype
from opwire_kernels.errors import InvalidArgument, OpwireError, UnknownOp

from .catalogue import Case, Expected, map_tensors
from .catalogue.records import ErrorStatistics
from .checks import CasePass, ProgramCase
from .judge import Judge, Rules, built_in_oracle
from .reports.failure import Failure
from .stored import (
    StoredProgram,
    StoredTensor,
    encoded,
    frozen_attrs,
    pack_program,
    pack_tensor,
    unpack_program,
    unpack_tensor,
)
from .text import printable
from .verdicts import Comparison

FORMAT = "opwire-failure"
VERSION = 1
FUNCTION_VERSION = 2
"""It adds the case of a PyTorch function. Other cases keep version 1, which every release reads."""

Stored = TypeVar("Stored")
Loaded = TypeVar("Loaded")

_ANSWER_ARRAYS = (
    "values",
    "budget",
    "leeway",
    "unspecified",
    "places_only",
    "signed_zero",
    "signed_zero_on_places",
)


class _SavedStatistics(msgspec.Struct):
    spread: StoredTensor
    independent: float
    slope: float
    row_slopes: StoredTensor
    row_size: float


class SavedAnswer(msgspec.Struct, omit_defaults=True):
    """An `Expected`. A user's reference is not at hand in a replay, so its answers are kept."""

    dtype: str
    exact: bool
    arrays: dict[str, StoredTensor]
    flushed: list["SavedAnswer"]
    statistics: _SavedStatistics | None = None


class _SavedCall(msgspec.Struct, tag="op", tag_field="type"):
    op: str
    inputs: tuple[StoredTensor | None, ...]
    attrs: dict[str, Any]
    grad_output: StoredTensor | tuple[StoredTensor | None, ...] | None
    answers: list[SavedAnswer | None] | None
    typical: bool = False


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
    case: _SavedCall | StoredProgram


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
    case = _pack_call(work, judge.rules) if isinstance(work, CasePass) else pack_program(work)
    return encoded(_FailureFile(**header, case=case))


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


def _pack_call(run: CasePass, rules: Rules) -> _SavedCall:
    case = run.case
    own = None if rules.oracle is built_in_oracle else rules.expected(run)
    answers = [pack_answer(each, each.flushed()) if each else None for each in own or ()]
    inputs, upstream = (
        map_tensors(pack_tensor, case.inputs),
        map_tensors(pack_tensor, run.grad_output),
    )
    return _SavedCall(case.op, inputs, dict(case.attrs), upstream, answers or None, case.typical)


def pack_answer(expected: Expected, flushed: Sequence[Expected] = ()) -> SavedAnswer:
    arrays = {name: pack_tensor(np.asarray(getattr(expected, name))) for name in _ANSWER_ARRAYS}
    statistics = None
    if usual := expected.statistics:
        spread, row_slopes = pack_tensor(usual.spread), pack_tensor(usual.row_slopes)
        statistics = _SavedStatistics(
            spread, usual.independent, usual.slope, row_slopes, usual.row_size
        )
    return SavedAnswer(
        NAMES[expected.dtype], expected.exact, arrays, list(map(pack_answer, flushed)), statistics
    )


def _unpack_file(file: _FailureFile) -> SavedFailure:
    rules, label = Rules(file.allow, file.slack), printable(file.label)
    work: CasePass | ProgramCase
    if isinstance(file.case, StoredProgram):
        work = unpack_program(file.case, label)
    else:
        call = file.case
        inputs, upstream = (
            map_tensors(unpack_tensor, call.inputs),
            map_tensors(unpack_tensor, call.grad_output),
        )
        case = Case(
            call.op, inputs, frozen_attrs(call.attrs), upstream, label, typical=call.typical
        )
        # Any case may have met a buffer's earlier contents, since allocators reuse addresses.
        work = CasePass(replace(case, reuses_buffers=True), upstream is not None)
        if call.answers is not None:
            answers = [unpack_answer(answer) if answer else None for answer in call.answers]
            rules = replace(rules, oracle=lambda *_: answers)
    return SavedFailure(
        work, as_dtype(file.dtype), rules, file.seed, printable(file.subject), file.device
    )


def unpack_answer(answer: SavedAnswer) -> Expected:
    arrays: dict[str, Any] = {name: unpack_tensor(tensor) for name, tensor in answer.arrays.items()}
    flushed = list(map(unpack_answer, answer.flushed))
    if usual := answer.statistics:
        spread, row_slopes = unpack_tensor(usual.spread), unpack_tensor(usual.row_slopes)
        arrays["statistics"] = ErrorStatistics(
            spread, usual.independent, usual.slope, row_slopes, usual.row_size
        )
    return Expected(
        dtype=as_dtype(answer.dtype), exact=answer.exact, flushed=flushed.copy, **arrays
    )
