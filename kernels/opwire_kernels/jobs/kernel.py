"""The job that runs a user's CUDA kernel."""

import functools
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self, TypeAlias

import numpy as np
from msgspec import Meta

from ..dtypes import NAMES
from ..errors import InvalidArgument, brief
from .arguments import InOut, Out, View
from .base import DirectJob, Launcher, spec_of
from .forms import FEW, Form, FormReader, Name, Plain, Sizes, TensorForm, read_each
from .launches import MAX_HEADERS, CheckedLaunch, check_kernel_launch, check_kernel_source
from .results import Allocate, Result, Tensor

_Text: TypeAlias = Annotated[str, Meta(max_length=16 << 20)]


class OutForm(Form):
    """An output buffer of a kernel: poisoned, or holding `fill`."""

    dtype: Name
    shape: Sizes
    fill: bool | int | float | None = None


class ViewForm(Form):
    """A strided input. `values` broadcasts to `shape`; `strides` and `offset` count elements."""

    values: TensorForm
    shape: Sizes
    strides: Sizes
    offset: int = 0


class ArgumentForm(Form):
    """Exactly one of its keys: a buffer of one of four kinds, a value, or a null pointer."""

    input: TensorForm | None = None
    value: TensorForm | None = None
    out: OutForm | None = None
    inout: TensorForm | None = None
    view: ViewForm | None = None
    struct: bytes | None = None
    null: bool = False


class KernelJobForm(Form):
    """A launch of the kernel named `kernel` in the CUDA C++ `source`."""

    kernel: Name
    source: _Text
    grid: Sizes
    block: Sizes
    args: Annotated[list[ArgumentForm], Meta(max_length=4096)]
    shared_bytes: int = 0
    options: Annotated[tuple[Name, ...], FEW] = ()
    headers: Annotated[dict[Name, _Text], Meta(max_length=MAX_HEADERS)] | None = None
    warn: Annotated[tuple[Name, ...], FEW] = ()


@dataclass(slots=True)
class KernelJob(DirectJob):
    """A user's CUDA kernel. The result has one output for each `Out` and `InOut` of `args`."""

    source: str
    name: str
    grid: Sequence[int]
    block: Sequence[int]
    args: Sequence[Tensor | np.generic | Out | InOut | View | None]
    """Arrays are input buffers; NumPy scalars are passed by value."""
    shared_bytes: int = 0
    options: Sequence[str] = ()
    headers: Mapping[str, str] | None = None
    warn: Collection[str] = ()

    key, kind_name = "kernel", "launch"
    form = KernelJobForm
    runs_user_code = True

    @property
    def output_count(self) -> int:
        return sum(isinstance(arg, Out | InOut) for arg in self.args)

    @property
    def result_bytes(self) -> int:
        return sum(spec_of(arg).nbytes for arg in self.args if isinstance(arg, Out | InOut))

    def checked(self) -> CheckedLaunch:
        """Checks all that can be checked without compiling. Its arrays must be on the host."""
        program = check_kernel_source(self.source, self.name, self.options, self.headers)
        return check_kernel_launch(
            program, self.grid, self.block, self.args, self.shared_bytes, self.warn
        )

    def run(self, backend: Launcher, allocate: Allocate) -> Result:
        return backend.launch(self, allocate)

    def explain_refusal(self, message: str) -> str:
        if newer := re.match(r"launch: Object contains unknown field `(\w+)`", message):
            return f"launch: the server's opwire is too old for `{newer[1]}`; update it ({message})"
        return message

    def to_wire(self) -> dict[str, Any]:
        # A server of an earlier release refuses these keys, so they go only if they are used.
        newer = {"headers": dict(self.headers or {}), "warn": sorted(set(self.warn))}
        return {
            "kernel": self.name,
            "source": self.source,
            "grid": Plain(self.grid),
            "block": Plain(self.block),
            "shared_bytes": self.shared_bytes,
            "options": Plain(self.options),
            "args": [_argument_to_wire(at, arg) for at, arg in enumerate(self.args)],
            **{key: Plain(value) for key, value in newer.items() if value},
        }

    @classmethod
    def from_wire(cls, form: KernelJobForm, reader: FormReader) -> Self:
        reader.count(len(form.args) + len(form.options) + len(form.headers or ()) + len(form.warn))
        args = read_each("args", functools.partial(_argument_from_wire, reader), form.args)
        rest = form.shared_bytes, form.options, form.headers, form.warn
        return cls(form.source, form.kernel, form.grid, form.block, args, *rest)


def _argument_to_wire(position: int, arg: object) -> dict[str, Any]:
    if isinstance(arg, Out):
        return {"out": Plain({"dtype": NAMES[arg.dtype], "shape": arg.shape, "fill": arg.fill})}
    if isinstance(arg, InOut):
        return {"inout": arg.array}
    if isinstance(arg, View):
        return {"view": _view_to_wire(arg)}
    if arg is None:
        return {"null": True}
    if isinstance(arg, np.void):
        return {"struct": arg.tobytes()}
    if isinstance(arg, np.generic):
        return {"value": np.asarray(arg)}
    if isinstance(arg, np.ndarray):
        return {"input": arg}
    raise InvalidArgument(
        f"args[{position}]: expected an array, a NumPy scalar or an Out, got {brief(arg)}"
    )


def _view_to_wire(view: View) -> dict[str, Any]:
    distinct = [slice(None) if stride else slice(1) for stride in view.strides]
    values = view.array[(*distinct, ...)]
    return {"values": values, "shape": view.shape, "strides": view.strides, "offset": view.offset}


def _argument_from_wire(reader: FormReader, form: ArgumentForm) -> Tensor:
    keys = form.__struct_fields__
    if sum(getattr(form, key) not in (None, False) for key in keys) != 1:
        raise InvalidArgument(f"expected exactly one of the keys `{'`, `'.join(keys)}`")
    if form.input:
        return reader.tensor(form.input)
    if form.value:
        return reader.scalar(form.value)
    if form.out:
        return Out(form.out.shape, form.out.dtype, form.out.fill)
    if form.inout:
        return InOut(reader.tensor(form.inout))
    if view := form.view:
        return View._of(reader.tensor(view.values), view.shape, view.strides, view.offset)
    return None if form.struct is None else np.void(form.struct)
