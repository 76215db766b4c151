"""The failure file of a PyTorch function's case. Like an op's, it holds data and no code."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import torch
from torch import Tensor

from opwire_kernels.errors import brief

from ..arguments import pack_argument, unpack_argument
from ..catalogue import Expected
from ..examples import ExampleKey
from ..reports.failure import Failure
from ..saved import FUNCTION_VERSION, FileBase, SavedAnswer, decoded, pack_answer, unpack_answer
from ..stored import StoredTensor
from ..text import printable
from ..verdicts import Comparison
from .cases import CaseOptions
from .envelope import OutputName
from .functions import FunctionCase, TensorName
from .judging import FunctionCheck, OutputForm
from .open_example import FunctionSetup
from .stored_tensors import dtype_named, loaded_tensor, stored_tensor
from .tensors import dtype_name

_MOST_ELEMENTS = 2**18
"""A larger case is saved as its seed and sizes, if a function can make it again."""


class _SavedOutput(msgspec.Struct):
    name: str
    is_gradient: bool
    shape: tuple[int, ...]
    dtype: str
    answer: SavedAnswer | None


class _SavedValues(msgspec.Struct):
    arguments: dict[str, Any]
    tensors: dict[str, StoredTensor]
    written: tuple[str, ...]
    wanted: tuple[str, ...]
    upstream: dict[str, StoredTensor]
    earlier: dict[str, StoredTensor] | None
    outputs: list[_SavedOutput]


class _SavedFunctionCase(msgspec.Struct, tag="function", tag_field="type"):
    name: str
    backward: bool
    example: int
    asked_dtype: str | None
    sizes: dict[str, int]
    variation: str
    fixed: tuple[str, ...]
    layouts: bool
    grad: bool | None
    values: _SavedValues | None


class _FunctionFile(FileBase):
    case: _SavedFunctionCase


@dataclass(frozen=True, slots=True)
class SavedFunctionFailure:
    """A failure file, read."""

    subject: str
    name: str
    backward: bool
    key: ExampleKey
    variation: str
    options: CaseOptions
    comparison: Comparison
    check: FunctionCheck | None
    """None for a case that was saved as its seed and sizes."""
    answers: Mapping[OutputName, Expected] | None
    """None where only the specification can give them."""


def is_saved_whole(case: FunctionCase, setup: FunctionSetup) -> bool:
    try:
        _pack_argument(case.arguments)
    except TypeError:
        return False
    is_made = callable(setup.pairings.at(case.key.sizes).examples.given)
    return not is_made or _is_small(case)


def _is_small(case: FunctionCase) -> bool:
    return sum(x.numel() for x in case.tensors.values()) <= _MOST_ELEMENTS


def encode(failure: Failure, check: FunctionCheck, setup: FunctionSetup) -> bytes:
    case, options = check.case, setup.options
    values = None
    if is_saved_whole(case, setup):
        answers = _answers(check, setup) or [None] * len(check.forms)
        values = _SavedValues(
            arguments={name: _pack_argument(each) for name, each in case.arguments.items()},
            tensors=_pack_all(case.tensors),
            written=case.written,
            wanted=case.wanted,
            upstream=_pack_all(case.upstream if check.backward else {}),
            earlier=case.earlier and _pack_all(case.earlier),
            outputs=[
                _SavedOutput(*name, *form, answer)
                for (name, form), answer in zip(check.forms.items(), answers, strict=True)
            ],
        )
    stored = _SavedFunctionCase(
        name=check.name,
        backward=check.backward,
        example=case.key.number,
        asked_dtype=case.key.dtype,
        sizes=dict(case.key.sizes),
        variation=case.variation,
        fixed=tuple(options.fixed),
        layouts=options.layouts,
        grad=options.grad,
        values=values,
    )
    header = FileBase.fields_for(failure, FUNCTION_VERSION, None, setup.comparison)
    return msgspec.msgpack.encode(_FunctionFile(**header, case=stored))


def _answers(check: FunctionCheck, setup: FunctionSetup) -> Sequence[SavedAnswer | None]:
    """A small case takes its answers along, so that it replays without the specification."""
    specification = setup.pairings.at(check.case.key.sizes).specification
    if not (specification and check.has_fixed_answers and _is_small(check.case)):
        return ()
    return [pack_answer(each) for each in setup.judge(specification, check.case).answers(check)]


def load(path: str | os.PathLike[str], device: torch.device) -> SavedFunctionFailure:
    return decoded(path, _FunctionFile, lambda file: _unpack_file(file, device))


def _unpack_file(file: _FunctionFile, device: torch.device) -> SavedFunctionFailure:
    stored, name = file.case, printable(file.case.name)
    key = ExampleKey(stored.example, stored.asked_dtype, stored.sizes)
    check = answers = None
    if values := stored.values:
        case = FunctionCase(
            key,
            printable(stored.variation),
            printable(file.dtype),
            {name: _unpack_argument(each) for name, each in values.arguments.items()},
            _unpack_all(values.tensors, device),
            values.written,
            values.wanted,
            _unpack_all(values.upstream, device),
            _unpack_all(values.earlier or {}, device) or None,
        )
        outputs = {OutputName(each.name, each.is_gradient): each for each in values.outputs}
        forms = {
            output: OutputForm(each.shape, dtype_name(dtype_named(each.dtype)))
            for output, each in outputs.items()
        }
        check = FunctionCheck(name, case, stored.backward, forms)
        answers = {output: unpack_answer(x.answer) for output, x in outputs.items() if x.answer}
    return SavedFunctionFailure(
        subject=printable(file.subject),
        name=name,
        backward=stored.backward,
        key=key,
        variation=stored.variation,
        options=CaseOptions(file.seed, device, stored.fixed, stored.layouts, stored.grad),
        comparison=Comparison(file.allow, file.slack, strict=False),
        check=check,
        answers=answers or None,
    )


def _pack_argument(value: object) -> object:
    def other(value: object) -> dict[str, Any]:
        if isinstance(value, TensorName):
            return {"tensor": value.name}
        if isinstance(value, torch.dtype):
            return {"dtype": dtype_name(value)}
        raise TypeError(f"{brief(value)} cannot be saved")

    return pack_argument(value, other)


def _unpack_argument(value: Any) -> object:
    return unpack_argument(value, {"tensor": TensorName, "dtype": dtype_named})


def _pack_all(tensors: Mapping[str, Tensor]) -> dict[str, StoredTensor]:
    return {name: stored_tensor(x) for name, x in tensors.items()}


def _unpack_all(tensors: Mapping[str, StoredTensor], device: torch.device) -> dict[str, Tensor]:
    return {name: loaded_tensor(x, device) for name, x in tensors.items()}
