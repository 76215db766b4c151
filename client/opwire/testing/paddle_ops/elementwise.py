"""Paddle's functions of two tensors, and its logic."""

import functools
from collections.abc import Callable

import numpy as np

from opwire_kernels.dtypes import ALL, BOOL, FLOAT32, FLOAT64, FLOATS, INTEGERS, NUMBERS, ORDERED
from opwire_kernels.errors import InvalidArgument

from .table import Operand, cast, define, ops, paddle_op, reshaped, widened

Binary = Callable[[Operand, Operand], Operand]


def _aligned(x: Operand, y: Operand, axis: int) -> list[Operand]:
    """The axes of the tensor of lower rank begin at `axis` of the other. -1 is NumPy's rule."""
    rank, spare = max(x.ndim, y.ndim), abs(x.ndim - y.ndim)
    if axis == -1 or not spare:
        return [x, y]
    start, low = axis if axis >= 0 else spare + axis + 1, min(x, y, key=lambda each: each.ndim)
    # Axes of size 1 may hang over the end.
    inside, outside = low.shape[: rank - start], low.shape[rank - start :]
    if not 0 <= start <= rank or set(outside) - {1}:
        raise InvalidArgument(f"cannot align shapes {x.shape} and {y.shape} at axis {axis}")
    moved = reshaped(low, inside + (1,) * (rank - start - len(inside)))
    return [moved if each is low else each for each in (x, y)]


def _promoted(x: Operand, y: Operand) -> list[Operand]:
    """Paddle takes two different floats to the wider of them, and two halves to float32."""
    if x.dtype == y.dtype or x.dtype not in FLOATS or y.dtype not in FLOATS:
        return [x, y]
    return [cast(each, FLOAT64 if FLOAT64 in (x.dtype, y.dtype) else FLOAT32) for each in (x, y)]


def _with_axis(function: Binary) -> Callable[..., Operand]:
    def definition(x: Operand, y: Operand, *, axis: int = -1) -> Operand:
        return function(*_promoted(*_aligned(x, y, axis)))

    return definition


def _divide(x: Operand, y: Operand) -> Operand:
    """Integers are divided towards zero."""
    if x.dtype in FLOATS:
        return x / y
    floor = x // y
    return floor + cast((floor < 0) & (floor * y != x), x.dtype)


def _power(x: Operand, y: Operand) -> Operand:
    if x.dtype in FLOATS:
        return x**y
    return cast(ops.round(cast(x, FLOAT64) ** cast(y, FLOAT64)), x.dtype)


def _ignoring_nan(function: Binary) -> Binary:
    def extreme(x: Operand, y: Operand) -> Operand:
        return function(ops.where(x != x, y, x), ops.where(y != y, x, y))

    return extreme


def _logical(function: Binary) -> Binary:
    return lambda x, y: function(cast(x, BOOL), cast(y, BOOL))


def _bitwise(on_integers: str, on_bools: Binary) -> Binary:
    return lambda x, y: on_bools(x, y) if x.dtype == BOOL else ops.call(on_integers, x, y)


_BITS = (*INTEGERS, BOOL)

for _name, _function, _dtypes in [
    ("elementwise_add", ops.add, NUMBERS),
    ("grad_add", ops.add, NUMBERS),
    ("elementwise_sub", ops.sub, NUMBERS),
    ("elementwise_mul", ops.mul, NUMBERS),
    ("elementwise_div", _divide, FLOATS),
    ("elementwise_floordiv", ops.floor_divide, NUMBERS),
    ("elementwise_mod", ops.remainder, NUMBERS),
    ("elementwise_pow", _power, FLOATS),
    ("elementwise_max", ops.maximum, NUMBERS),
    ("elementwise_min", ops.minimum, NUMBERS),
    ("elementwise_fmax", _ignoring_nan(ops.maximum), NUMBERS),
    ("elementwise_fmin", _ignoring_nan(ops.minimum), NUMBERS),
    ("equal", ops.equal, ORDERED),
    ("not_equal", ops.not_equal, ORDERED),
    ("less_than", ops.less, ORDERED),
    ("less_equal", ops.less_equal, ORDERED),
    ("greater_than", ops.greater, ORDERED),
    ("greater_equal", ops.greater_equal, ORDERED),
    ("logical_and", _logical(ops.logical_and), ORDERED),
    ("logical_or", _logical(ops.logical_or), ORDERED),
    ("logical_xor", _logical(ops.not_equal), ORDERED),
    ("bitwise_and", _bitwise("bitwise_and", ops.logical_and), _BITS),
    ("bitwise_or", _bitwise("bitwise_or", ops.logical_or), _BITS),
    ("bitwise_xor", _bitwise("bitwise_xor", ops.not_equal), _BITS),
]:
    define(_name, _with_axis(_function), _dtypes)


@paddle_op(dtypes=ORDERED)
def logical_not(x: Operand) -> Operand:
    return ops.logical_not(cast(x, BOOL))


@paddle_op(dtypes=_BITS)
def bitwise_not(x: Operand) -> Operand:
    return ops.logical_not(x) if x.dtype == BOOL else ops.bitwise_not(x)


@paddle_op(dtypes=INTEGERS)
def bitwise_left_shift(x: Operand, y: Operand, *, is_arithmetic: bool = True) -> Operand:
    """Zeros come in from the right in either kind of shift."""
    return ops.shift_left(x, y)


@paddle_op(dtypes=INTEGERS)
def bitwise_right_shift(x: Operand, y: Operand, *, is_arithmetic: bool = True) -> Operand:
    dtype = x.dtype if is_arithmetic else np.dtype(f"u{x.dtype.itemsize}")
    return cast(ops.shift_right(cast(x, dtype), cast(y, dtype)), x.dtype)


@paddle_op()
def atan2(x1: Operand, x2: Operand) -> Operand:
    return ops.atan2(*(x if x.dtype in FLOATS else cast(x, FLOAT64) for x in (x1, x2)))


@paddle_op(dtypes=ALL)
def where(condition: Operand, x: Operand, y: Operand) -> Operand:
    return ops.where(condition, x, y)


@paddle_op("sum", dtypes=NUMBERS)
def add_all(x: list[Operand]) -> Operand:
    return cast(functools.reduce(ops.add, widened(x)), x[0].dtype)
