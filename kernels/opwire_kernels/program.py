"""Programs: straight-line lists of public ops over tensors of known shape."""

import math
import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, SupportsIndex, TypeAlias

from .dtypes import NAMES, Array, DType, as_dtype
from .errors import InvalidArgument, brief

MAX_RANK = 8

Shape: TypeAlias = tuple[int, ...]
Attrs: TypeAlias = Mapping[str, Any]
"""Attributes by name. Values are None, bools, numbers, strings, or sequences of those."""


def as_shape(sizes: Iterable[SupportsIndex]) -> Shape:
    """`sizes` as a tuple of at most `MAX_RANK` sizes, none negative, that NumPy can index."""
    try:
        shape = tuple(map(operator.index, sizes))
    except TypeError:
        raise InvalidArgument(f"expected a shape of integers, got {brief(sizes)}") from None
    if len(shape) > MAX_RANK:
        raise InvalidArgument(f"expected a rank of at most {MAX_RANK}, got {len(shape)}")
    if shape and min(shape) < 0:
        raise InvalidArgument(f"expected sizes of 0 or more, got shape {shape}")
    # NumPy refuses such shapes even when another size is 0.
    if math.prod(filter(None, shape)) >= 2**60:
        raise InvalidArgument(f"expected fewer than 2**60 elements, got shape {shape}")
    return shape


@dataclass(frozen=True, slots=True, init=False, repr=False)
class Spec:
    """The shape and dtype of a tensor.

    Args:
        shape: Up to eight sizes.
        dtype: A dtype, or its name.

    Example:
        >>> ow.Spec((32, 8), "float32").nbytes
        1024
    """

    shape: Shape
    dtype: DType

    def __init__(self, shape: Iterable[SupportsIndex], dtype: object) -> None:
        object.__setattr__(self, "shape", as_shape(shape))
        object.__setattr__(self, "dtype", as_dtype(dtype))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __repr__(self) -> str:
        return f"Spec({self.shape}, {NAMES[self.dtype]!r})"

    def __str__(self) -> str:
        return f"{NAMES[self.dtype]}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True, slots=True)
class Node:
    """One op of a program, or that op's backward pass."""

    op: str
    inputs: tuple[int | None, ...]
    """Numbers of earlier values; None for an absent optional input."""
    attrs: Attrs
    spec: Spec | tuple[Spec, ...] | None = field(default=None, repr=False)
    """What the op gives, known after tracing. It does not travel and is never trusted."""
    grad_outputs: tuple[int | None, ...] | None = None
    """For a backward pass, the values that are the gradients of the op's results.

    The node's own results are then the gradients of its float inputs.
    """

    @property
    def sources(self) -> tuple[int | None, ...]:
        """All the values that it reads."""
        return (*self.inputs, *(self.grad_outputs or ()))

    @property
    def specs(self) -> tuple[Spec | None, ...]:
        """One for each result."""
        return self.spec if isinstance(self.spec, tuple) else (self.spec,)


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """A traced function, made by `trace`. `print` it for a listing.

    Values are numbered in order: the inputs, then the constants, then each node's results.

    Example:
        >>> print(ow.trace(lambda x: ow.sin(x), x=ow.Spec((4,), "float32")))
        program(x: float32[4]):
          %0: float32[4] = sin(x)
          return out=%0
    """

    inputs: Mapping[str, Spec]
    constants: tuple[Array, ...]
    nodes: tuple[Node, ...]
    outputs: Mapping[str, int]

    @cached_property
    def _structure(self) -> str:
        """All that a plan depends on. Text, because 0.0 == -0.0 and 1 == True as keys."""
        constants = [(constant.shape, NAMES[constant.dtype]) for constant in self.constants]
        return repr((dict(self.inputs), constants, self.nodes, dict(self.outputs)))

    def _output_dtype(self, name: str) -> DType | None:
        values: list[Spec | Array | None] = [*self.inputs.values(), *self.constants]
        values += (spec for node in self.nodes for spec in node.specs)
        value = values[self.outputs[name]]
        return None if value is None else value.dtype

    def __repr__(self) -> str:
        return f"<Program {list(self.inputs)} -> {list(self.outputs)}, {len(self.nodes)} nodes>"

    def __str__(self) -> str:
        names = [*self.inputs, *map(_constant_text, self.constants)]
        parameters = ", ".join(f"{name}: {spec}" for name, spec in self.inputs.items())
        lines = [f"program({parameters}):"]
        for index, node in enumerate(self.nodes):
            arguments = ["None" if value is None else names[value] for value in node.inputs]
            arguments += [f"{name}={value!r}" for name, value in node.attrs.items()]
            if node.grad_outputs is not None:
                seeds = ["None" if value is None else names[value] for value in node.grad_outputs]
                arguments = [node.op, *arguments, f"grad_outputs=[{', '.join(seeds)}]"]
            results = []
            for at, spec in enumerate(node.specs):
                names.append(f"%{index}.{at}" if isinstance(node.spec, tuple) else f"%{index}")
                results.append(f"{names[-1]}: {spec}" if spec else names[-1])
            called = node.op if node.grad_outputs is None else "gradients"
            lines.append(f"  {', '.join(results)} = {called}({', '.join(arguments)})")
        returned = ", ".join(f"{name}={names[value]}" for name, value in self.outputs.items())
        return "\n".join([*lines, f"  return {returned}"])


def _constant_text(constant: Array) -> str:
    if constant.ndim == 0:
        return str(constant)
    return f"<constant {Spec(constant.shape, constant.dtype)}>"
