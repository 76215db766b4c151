"""Symbolic values, and the kinds of primitive that make them.

A gradient rule is called as `vjp(g, y, *operands, **params)`, with `g` the gradient of the
result `y`. It returns one value or None per operand, built from ordinary primitives.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..dtypes import BOOL, DType
from ..errors import InvalidArgument
from ..layout import Layout
from ..program import Shape

Number: TypeAlias = bool | int | float
Rule: TypeAlias = Callable[..., "Sequence[Value | Part | None]"]

PRIMITIVES: dict[str, Primitive] = {}
_serials = itertools.count()
_current_op: ContextVar[str] = ContextVar("current_op", default="")


@contextmanager
def working_for(op: str) -> Iterator[None]:
    """Credits the values made inside to a public op."""
    token = _current_op.set(op)
    try:
        yield
    finally:
        _current_op.reset(token)


def _operator(name: str, reflected: bool = False) -> Callable[[Value, Value | Number], Value]:
    def method(self: Value, other: Value | Number) -> Value:
        return PRIMITIVES[name](other, self) if reflected else PRIMITIVES[name](self, other)

    return method


class Value:
    """A tensor that is yet to be computed. `==` is identity; use `EQUAL` for elements."""

    __slots__ = ("dtype", "op", "operands", "params", "primitive", "serial", "shape", "size")

    def __init__(
        self,
        primitive: Primitive,
        operands: Iterable[Value],
        shape: Shape,
        dtype: DType,
        params: Mapping[str, Any] | None = None,
    ) -> None:
        self.primitive = primitive
        self.operands = tuple(operands)
        self.shape = shape
        self.dtype = dtype
        self.params = params or {}
        self.size = math.prod(shape)
        self.op = _current_op.get()
        self.serial = next(_serials)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __neg__(self) -> Value:
        return PRIMITIVES["neg"](self)

    def __invert__(self) -> Value:
        return PRIMITIVES["not"](self)

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __lt__, __gt__ = _operator("less"), _operator("less", reflected=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", reflected=True)
    __and__, __or__ = _operator("and"), _operator("or")

    def astype(self, dtype: DType) -> Value:
        return self if dtype == self.dtype else Value(PRIMITIVES["cast"], [self], self.shape, dtype)

    def reshape(self, shape: Iterable[int]) -> Value:
        shape = tuple(shape)
        return self if shape == self.shape else PRIMITIVES["reshape"](self, shape=shape)

    def broadcast_to(self, shape: Shape) -> Value:
        return self if shape == self.shape else PRIMITIVES["broadcast"](self, shape=shape)

    def transpose(self, *axes: int) -> Value:
        return PRIMITIVES["transpose"](self, axes=axes)

    def sum(self, *axes: int) -> Value:
        """The sum over `axes`, which stay, with size 1."""
        return PRIMITIVES["sum"](self, *axes)

    def max(self, *axes: int) -> Value:
        """The maximum over `axes`, which stay, with size 1."""
        return PRIMITIVES["max"](self, *axes)


class Part(NamedTuple):
    """The gradient of one slice of a value. The parts of a value must not overlap."""

    gradient: Value
    ranges: tuple[range, ...]


def ancestry(roots: Iterable[Value], until: Collection[Value] = ()) -> list[Value]:
    """`roots` and all that they need, in the order made, which puts operands first.

    What only the values in `until` need is left out.
    """
    stack = list(set(roots).difference(until))
    seen = {*stack, *until}
    while stack:
        for operand in stack.pop().operands:
            if operand not in seen:
                seen.add(operand)
                stack.append(operand)
    return sorted(seen, key=lambda value: value.serial)


def broadcast_shapes(*shapes: Shape) -> Shape:
    """NumPy's broadcasting, without its limit on the number of elements."""
    sizes = []
    for column in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        wanted = set(column) - {1}
        if len(wanted) > 1:
            listed = " and ".join(map(str, shapes))
            raise InvalidArgument(f"expected shapes that broadcast together, got {listed}")
        sizes.append(wanted.pop() if wanted else 1)
    return tuple(reversed(sizes))


def no_gradient(g: Value, y: Value, *operands: Value, **params: Any) -> Sequence[None]:
    """The rule of a primitive whose result does not change with its operands, or only in steps."""
    return [None] * len(operands)


@dataclass(eq=False, repr=False)
class Primitive:
    """The base kind is a mark in the graph that computes nothing."""

    name: str
    vjp: Rule | None = field(default=None, kw_only=True)
    """None where no rule has been written: a gradient that reaches it is an error."""

    def __post_init__(self) -> None:
        PRIMITIVES[self.name] = self

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *operands: Any, **params: Any) -> Value:
        return Value(self, operands, operands[0].shape, operands[0].dtype, params)


INPUT = Primitive("input", vjp=no_gradient)
CONSTANT = Primitive("constant", vjp=no_gradient)
STOP_GRADIENT = Primitive("stop_gradient", vjp=no_gradient)
CUSTOM_GRADIENT = Primitive("custom_gradient", vjp=lambda g, y, *_, rule: (None, *rule(g)))
BARRIER: Primitive = Primitive("barrier", vjp=lambda g, y, x: (BARRIER(g),))
"""Its operand goes to memory: nothing fuses across it, forward or backward."""


def constant(value: Number, shape: Shape, dtype: DType) -> Value:
    """A tensor that holds `value`, rounded to `dtype`, everywhere."""
    with np.errstate(over="ignore"):
        return Value(CONSTANT, (), shape, dtype, {"value": dtype.type(value).item()})


def with_gradient(
    y: Value, inputs: Sequence[Value], rule: Callable[[Value], Sequence[Value | Part | None]]
) -> Value:
    """`y`, with `rule(g)` as the gradients of `inputs` in place of the derived ones.

    A second-order gradient is derived from what `rule` builds.
    """
    return CUSTOM_GRADIENT(y, *inputs, rule=rule)


def alias(x: Value) -> Value:
    """`x` as a value of its own, whose gradient is gathered apart from that of other uses."""
    return with_gradient(x, [x], lambda g: [g])


@dataclass(eq=False, repr=False)
class Elementwise(Primitive):
    """One result per element. Operands broadcast; Python numbers take the tensors' dtype."""

    numpy: Callable[..., object]
    """Called as `numpy(*operands, out=array)`."""
    cuda: str
    """A C++ expression of `{0}`, `{1}`, ... and the result type `{T}`; `ow::` is the prelude."""
    predicate: bool = False
    """Whether the result is bool."""
    exact: bool = True
    """False where the last bit is the maths library's choice. These are also the costly ones."""

    def __call__(self, *operands: Any, **params: Any) -> Value:
        tensors = [operand for operand in operands if isinstance(operand, Value)]
        shape = broadcast_shapes(*(tensor.shape for tensor in tensors))
        dtype = tensors[-1].dtype
        values = [
            x.broadcast_to(shape) if isinstance(x, Value) else constant(x, shape, dtype)
            for x in operands
        ]
        return Value(self, values, shape, BOOL if self.predicate else dtype)


@dataclass(eq=False, repr=False)
class Reduction(Primitive):
    """Folds axes with an associative primitive. The axes stay, with size 1."""

    combine: Elementwise
    identity: Callable[[DType], Number]
    rebase: Elementwise | None = None
    """For terms that are worked out against an extremum over the same axes, which must be the
    last reduction that they need. `rebase(partial, old, new)` turns a partial result against
    the extremum `old` into one against `new`, so a single pass over a row can find both."""

    def __call__(self, *operands: Any, **params: Any) -> Value:
        x, *axes = operands
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
        return Value(self, [x], shape, x.dtype, {"axes": tuple(sorted(axes))})


@dataclass(eq=False, repr=False)
class View(Primitive):
    """Reads its operand's elements in another arrangement, and moves no data."""

    layout: Callable[..., Layout]
    """Called as `layout(operand_layout, **params)`."""

    def __call__(self, *operands: Any, **params: Any) -> Value:
        (x,) = operands
        return Value(self, [x], self.layout(Layout.dense(x.shape), **params).shape, x.dtype, params)


@dataclass(eq=False, repr=False)
class Assembly(Primitive):
    """Writes its operands into regions of a new tensor.

    Params: `regions`, one layout per operand, and `fill`, for elements outside all of them
    (None where there are none).
    """


@dataclass(eq=False, repr=False)
class Library(Primitive):
    """A step of its own, with a hand-made kernel or a library call on each back end."""

    numpy: Callable[..., object]
    """Called as `numpy(*operands, out=array, **params)`."""
    accepts: Callable[[Layout], bool] = lambda layout: layout.is_dense
    """Whether an operand can be read in place; others are copied first."""
    converts: bool = False
    """Whether, working in float32, it can itself widen half operands and round its result."""
