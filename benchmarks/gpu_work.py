"""What a workload of the GPU benchmark is, and short ways to write one."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import opwire as ow

Function = Callable[..., Sequence[Any]]

SMALL = 8
"""In a rehearsal, no axis of a model's tensor is longer than this."""


class Tensor(NamedTuple):
    """An input, of normally distributed numbers unless a field says otherwise."""

    shape: tuple[int, ...]
    dtype: str = "bfloat16"
    below: int = 0
    """It holds indices below this."""
    positive: bool = False
    shared: bool = False
    """All rows of the other inputs use the whole of it, as they do a weight."""
    read: float = 1.0
    """The share of it that the work must read."""
    small: tuple[int, ...] | None = None
    """Its shape in a rehearsal, where cutting each axis short would not give one that fits."""

    def shrunk(self) -> "Tensor":
        shape = self.small or tuple(min(size, SMALL) for size in self.shape)
        return self._replace(shape=shape, below=min(self.below, SMALL))


class Workload(NamedTuple):
    """One piece of work, as each contender's user would write it. Each gives a list."""

    name: str
    inputs: tuple[Tensor, ...]
    opwire: Function
    """Called with a place, then the inputs; the others with their module."""
    torch: Function
    cupy: Function | None = None
    autograd: bool = False
    """Whether `torch` is the forward pass alone, and the last input is its result's gradient."""
    memory_bound: bool = True
    by_rows: bool = True
    """Whether a row of each result needs only that row of the inputs that are not shared."""
    tolerance: float | None = None
    """How far answers may differ, in place of their dtype's usual figure."""

    def shrunk(self) -> "Workload":
        return self._replace(inputs=tuple(tensor.shrunk() for tensor in self.inputs))


def _listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, tuple) else [results]


class Op:
    """An op with its attributes, and PyTorch's spelling, which takes that module first."""

    def __init__(self, name: str, torch: Callable[..., Any], **attrs: Any) -> None:
        self.name, self.attrs = name, attrs
        self.torch: Function = lambda module, *tensors: _listed(torch(module, *tensors))

    def forward(self, title: str, *inputs: Tensor, **fields: Any) -> Workload:
        return Workload(title, inputs, self.call, self.torch, **fields)

    def gradient(self, title: str, *inputs: Tensor, **fields: Any) -> Workload:
        """The result and every gradient. The last of `inputs` is the result's gradient."""
        fields.setdefault("by_rows", not any(tensor.shared for tensor in inputs))
        return Workload(f"{title} +grad", inputs, self.vjp, self.torch, autograd=True, **fields)

    def call(self, place: ow.Place, *tensors: Any) -> list[Any]:
        return _listed(place.call(self.name, *tensors, **self.attrs))

    def vjp(self, place: ow.Place, *tensors: Any) -> list[Any]:
        y, gradients = place.vjp(self.name, *tensors[:-1], grad_output=tensors[-1], **self.attrs)
        return [y, *(gradient for gradient in gradients if gradient is not None)]


def program(function: Callable[[Any, Any], Any]) -> Function:
    """Runs a function of two tensors, `a` and `b`, as one program. It is traced once."""

    @functools.cache
    def traced(*specs: tuple[tuple[int, ...], Any]) -> ow.Program:
        return ow.trace(function, a=ow.Spec(*specs[0]), b=ow.Spec(*specs[1]))

    def run(place: ow.Place, a: Any, b: Any) -> list[Any]:
        whole = traced((a.shape, a.dtype), (b.shape, b.dtype))
        return [place.run(whole, {"a": a, "b": b}).outputs["out"]]

    return run
