"""The job that runs a user's CUDA kernel."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from msgspec import Meta

from ..dtypes import NAMES
from ..errors import InvalidArgument, brief
from .base import DirectJob, Launcher, spec_of
from .forms import FEW, Form, FormReader, Name, Plain, Sizes, TensorForm, read_each
from .launches import CheckedLaunch, Out, check_kernel_launch
from .results import Allocate, Result, Tensor


class OutForm(Form):
    """An output buffer of a kernel: poisoned, or holding `fill`."""

    dtype: Name
    shape: Sizes
    fill: bool | int | float | None = None


class ArgumentForm(Form):
    """One of: an input buffer, a 0-d tensor passed by value, an output buffer."""

    input: TensorForm | None = None
    value: TensorForm | None = None
    out: OutForm | None = None


class KernelJobForm(Form):
    """A launch of the kernel named `kernel` in the CUDA C++ `source`."""

    kernel: Name
    source: Annotated[str, Meta(max_length=16 << 20)]
    grid: Sizes
    block: Sizes
    args: Annotated[list[ArgumentForm], Meta(max_length=4096)]
    shared_bytes: int = 0
    options: Annotated[tuple[Name, ...], FEW] = ()


@dataclass(slots=True)
class KernelJob(DirectJob):
    """A user's CUDA kernel. The result has one output for each `Out` among `args`."""

    source: str
    name: str
    grid: Sequence[int]
    block: Sequence[int]
    args: Sequence[Tensor | np.generic | Out]
    """Arrays are input buffers; NumPy scalars are passed by value."""
    shared_bytes: int = 0
    options: Sequence[str] = ()

    key, kind_name = "kernel", "launch"
    form = KernelJobForm
    runs_user_code = True

    @property
    def output_count(self) -> int:
        return sum(isinstance(arg, Out) for arg in self.args)

    @property
    def result_bytes(self) -> int:
        return sum(spec_of(arg).nbytes for arg in self.args if isinstance(arg, Out))

    def checked(self) -> CheckedLaunch:
        """Checks all that can be checked without compiling. Its arrays must be on the host."""
        return check_kernel_launch(
            self.source,
            self.name,
            self.options,
            self.grid,
            self.block,
            self.args,
            self.shared_bytes,
        )

    def run(self, backend: Launcher, allocate: Allocate) -> Result:
        return backend.launch(self, allocate)

    def to_wire(self) -> dict[str, Any]:
        return {
            "kernel": self.name,
            "source": self.source,
            "grid": Plain(self.grid),
            "block": Plain(self.block),
            "shared_bytes": self.shared_bytes,
            "options": Plain(self.options),
            "args": [_argument_to_wire(at, arg) for at, arg in enumerate(self.args)],
        }

    @classmethod
    def from_wire(cls, form: KernelJobForm, reader: FormReader) -> Self:
        reader.count(len(form.args) + len(form.options))
        args = read_each("args", functools.partial(_argument_from_wire, reader), form.args)
        return cls(
            form.source, form.kernel, form.grid, form.block, args, form.shared_bytes, form.options
        )


def _argument_to_wire(position: int, arg: object) -> dict[str, Any]:
    if isinstance(arg, Out):
        return {"out": Plain({"dtype": NAMES[arg.dtype], "shape": arg.shape, "fill": arg.fill})}
    if isinstance(arg, np.generic):
        return {"value": np.asarray(arg)}
    if isinstance(arg, np.ndarray):
        return {"input": arg}
    raise InvalidArgument(
        f"args[{position}]: expected an array, a NumPy scalar or an Out, got {brief(arg)}"
    )


def _argument_from_wire(reader: FormReader, form: ArgumentForm) -> Tensor:
    match form.input, form.value, form.out:
        case TensorForm() as tensor, None, None:
            return reader.tensor(tensor)
        case None, TensorForm() as tensor, None:
            return reader.scalar(tensor)
        case None, None, OutForm() as out:
            return Out(out.shape, out.dtype, out.fill)
    raise InvalidArgument("expected exactly one of the keys `input`, `value` and `out`")
