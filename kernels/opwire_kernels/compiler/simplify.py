"""Rewrites a differentiated graph into the form that fusion expects. No rewrite changes a bit.

Afterwards there are no gradient marks, no empty operands, no repeated subexpressions, no views
that change nothing, and no views of constants or of widening casts. Half tensors are widened as
late, and rounded as early, as can be.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from ..dtypes import FLOAT32, DType, is_half
from ..layout import Layout
from ..primitives.base import (
    CONSTANT,
    CUSTOM_GRADIENT,
    INPUT,
    STOP_GRADIENT,
    Assembly,
    Elementwise,
    Library,
    Number,
    Primitive,
    Reduction,
    Value,
    ViewPrimitive,
    ancestry,
    constant,
)
from ..primitives.elementwise import CAST
from ..primitives.library import CHECK_INDEX, IOTA
from ..primitives.movement import AGAIN, BROADCAST, PAD, RESHAPE
from ..program import Shape

# An expression of inputs with at most this many cheap primitives is recomputed wherever it is
# broadcast, which costs less than a kernel of its own.
_RECOMPUTED = 6


def is_widening(value: Value) -> bool:
    """Such casts are never stored: whoever needs one loads the narrow tensor and casts again."""
    return value.primitive is CAST and value.dtype.itemsize > value.operands[0].dtype.itemsize


def simplify(results: Sequence[Value]) -> tuple[list[Value], list[Value]]:
    """The new results, and the index checks, which must run even if nothing reads them."""
    builder = _Simplifier()
    new: dict[Value, Value] = {}
    checks = []
    order = ancestry(results)
    fates = _rounded_later(order, results)
    for value in order:
        new[value] = builder.rebuild(value, [new[operand] for operand in value.operands])
        if half := fates.get(value):
            new[value] = builder.rounded(value, new[value], half)
        if new[value].primitive is CHECK_INDEX:
            checks.append(new[value])
    return [new[result] for result in results], checks


def _rounded_later(order: Sequence[Value], results: Sequence[Value]) -> dict[Value, DType | None]:
    """The half type to which all that becomes of a float32 value is rounded, or None."""
    fates: dict[Value, DType | None] = dict.fromkeys(results)
    for value in reversed(order):
        marks = value.primitive in (STOP_GRADIENT, CUSTOM_GRADIENT)
        fate = None
        if marks or isinstance(value.primitive, ViewPrimitive) or _puts_together(value.primitive):
            fate = fates.get(value)
        elif value.primitive is CAST and is_half(value.dtype):
            fate = value.dtype if value.operands[0].dtype == FLOAT32 else None
        for operand in value.operands[: 1 if marks else None]:
            fates[operand] = fate if fates.setdefault(operand, fate) == fate else None
    return fates


class _Simplifier:
    def __init__(self) -> None:
        self._made: dict[object, Value] = {}
        self._cost: dict[Value, int] = {}
        """Primitives needed to recompute a value from inputs; absent where that is not cheap."""
        self._op = ""

    def rebuild(self, old: Value, operands: list[Value]) -> Value:
        primitive, self._op = old.primitive, old.op
        if primitive is INPUT:
            self._cost[old] = 0
            return old
        if primitive in (STOP_GRADIENT, CUSTOM_GRADIENT):
            return operands[0]
        if old.size == 0:
            return self._constant(0, old.shape, old.dtype)
        if primitive is CONSTANT:
            return self._constant(old.params["value"], old.shape, old.dtype)
        if isinstance(primitive, ViewPrimitive):
            return self._view(primitive, operands[0], old.shape, old.params)
        if isinstance(primitive, Reduction) and operands[0].size == 0:
            return self._constant(primitive.identity(old.dtype), old.shape, old.dtype)
        if isinstance(primitive, Reduction) and operands[0].size == old.size:
            return operands[0]
        if not isinstance(primitive, Assembly) and any(x.size == 0 for x in operands):
            return self._constant(old.params.get("fill", 0), old.shape, old.dtype)
        if primitive is CAST and _narrow(operands[0]).dtype == old.dtype:
            return _narrow(operands[0])
        if isinstance(primitive, Library) and primitive.converts and _shared_half(operands):
            operands = [_narrow(operand) for operand in operands]
        if _puts_together(primitive) and (half := _shared_half(operands)):
            return self._moved_in(half, old, operands)
        return self._make(primitive, operands, old.shape, old.dtype, old.params)

    def rounded(self, old: Value, new: Value, half: DType) -> Value:
        """`new` rounded where it is computed, so that it is never stored in float32."""
        primitive = old.primitive
        if new.primitive is not primitive or is_widening(new):
            return new
        if isinstance(primitive, Library) and primitive.converts:
            narrow = self._make(primitive, list(new.operands), new.shape, half, new.params)
        elif isinstance(primitive, Elementwise | Reduction):
            narrow = self._cast(new, half)
        else:
            return new
        return self._cast(narrow, FLOAT32)

    def _moved_in(self, half: DType, old: Value, operands: list[Value]) -> Value:
        """Widened operands put together before they are widened, if `half` holds the filling."""
        fill = old.params["fill"]
        if fill is not None and constant(fill, (), half).params["value"] != fill:
            return self._make(old.primitive, operands, old.shape, old.dtype, old.params)
        narrow = self._make(old.primitive, [*map(_narrow, operands)], old.shape, half, old.params)
        return self._cast(narrow, FLOAT32)

    def _cast(self, x: Value, dtype: DType) -> Value:
        return self._make(CAST, [x], x.shape, dtype, {})

    def _constant(self, number: Number, shape: Shape, dtype: DType) -> Value:
        return self._make(CONSTANT, [], shape, dtype, constant(number, shape, dtype).params)

    def _view(
        self, view: ViewPrimitive, x: Value, shape: Shape, params: Mapping[str, Any]
    ) -> Value:
        if x.primitive is CONSTANT:
            return self._constant(x.params["value"], shape, x.dtype)
        if view not in (RESHAPE, AGAIN) and _only_reshapes(view, x, params):
            view, params = RESHAPE, {"shape": shape}
        if view in (RESHAPE, BROADCAST) and x.primitive is view:
            x = x.operands[0]
        if view is RESHAPE and x.shape == shape:
            return x
        cheap = view is BROADCAST and isinstance(x.primitive, Elementwise) and x in self._cost
        if cheap or is_widening(x):
            operands = [self._view(view, operand, shape, params) for operand in x.operands]
            return self._make(x.primitive, operands, shape, x.dtype, {})
        return self._make(view, [x], shape, x.dtype, params)

    def _make(
        self,
        primitive: Primitive,
        operands: list[Value],
        shape: Shape,
        dtype: DType,
        params: Mapping[str, Any],
    ) -> Value:
        # Params as text, since 0.0 == -0.0 and NaN != NaN.
        key = (primitive, *operands, shape, dtype, repr(params) if params else "")
        if key not in self._made:
            value = self._made[key] = Value(primitive, operands, shape, dtype, params)
            value.op = self._op
            self._note_cost(value)
        return self._made[key]

    def _note_cost(self, value: Value) -> None:
        primitive = value.primitive
        if not all(operand in self._cost for operand in value.operands):
            return
        cost = sum(self._cost[operand] for operand in value.operands)
        if isinstance(primitive, Elementwise) and primitive.exact and cost < _RECOMPUTED:
            self._cost[value] = cost + 1
        elif cost == 0 and (primitive in (CONSTANT, IOTA) or isinstance(primitive, ViewPrimitive)):
            self._cost[value] = 0


def _narrow(x: Value) -> Value:
    """The half tensor that `x` is a float32 copy of, or else `x`."""
    widened = x.primitive is CAST and x.dtype == FLOAT32 and is_half(x.operands[0].dtype)
    return x.operands[0] if widened else x


def _puts_together(primitive: Primitive) -> bool:
    """Whether its result is its operands' elements, and copies of the param `fill`."""
    return primitive is PAD or isinstance(primitive, Assembly)


def _shared_half(operands: Sequence[Value]) -> DType | None:
    """The half type from which all the float32 operands that have elements were widened."""
    origins = {_narrow(x).dtype for x in operands if x.dtype == FLOAT32 and x.size}
    return origins.pop() if len(origins) == 1 and FLOAT32 not in origins else None


def _only_reshapes(view: ViewPrimitive, x: Value, params: Mapping[str, Any]) -> bool:
    layout = view.layout(Layout.dense(x.shape), **params)
    return layout.collapsed() == Layout.dense(x.shape).collapsed()
