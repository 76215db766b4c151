"""Arithmetic, rounding and conversion."""

from ..dtypes import ALL, BY_NAME, FLOATS, NUMBERS, compute_dtype
from ..primitives import elementwise as each
from ..primitives.base import Elementwise, Value, with_gradient
from ..scalars import scalar_tensor
from .attributes import DTypeName, OptionalScalar
from .registry import op


def _rounded(x: Value, primitive: Elementwise) -> Value:
    return primitive(x) if x.dtype in FLOATS else x


@op(NUMBERS)
def neg(x: Value) -> Value:
    """`-x`. Integers wrap."""
    return -x


@op(NUMBERS)
def abs_(x: Value) -> Value:
    """Absolute value. The gradient at 0 is 0."""
    return each.ABS(x)


@op(NUMBERS)
def sign(x: Value) -> Value:
    """-1, 0 or 1 by the sign of `x`; NaN stays NaN."""
    return each.SIGN(x)


@op(NUMBERS)
def square(x: Value) -> Value:
    """`x * x`."""
    return x * x


@op(NUMBERS)
def ceil(x: Value) -> Value:
    """Rounds up to a whole number.

    >>> ow.ceil([-1.5, 0.5, 2.5])
    """
    return _rounded(x, each.CEIL)


@op(NUMBERS)
def floor(x: Value) -> Value:
    """Rounds down to a whole number.

    >>> ow.floor([-1.5, 0.5, 2.5])
    """
    return _rounded(x, each.FLOOR)


@op(NUMBERS)
def round_(x: Value) -> Value:
    """Rounds to the nearest whole number, and halves to the even one.

    >>> ow.round([-1.5, 0.5, 2.5])
    """
    return _rounded(x, each.ROUND)


@op(NUMBERS)
def trunc(x: Value) -> Value:
    """Rounds towards zero.

    >>> ow.trunc([-1.5, 0.5, 2.5])
    """
    return _rounded(x, each.TRUNC)


# Not widened by `@op`, since the bounds are rounded to the tensor's own dtype.
@op(NUMBERS, widen=False)
def clip(x: Value, min: OptionalScalar = None, max: OptionalScalar = None) -> Value:
    """Limits `x` to [min, max]; `max` wins if they cross. The gradient passes at the bounds.

    >>> ow.clip([-2, 1, 5], min=0, max=3)
    """
    y = wide = x.astype(compute_dtype(x.dtype))
    if min is not None:
        y = each.MAXIMUM(scalar_tensor(min, x.dtype).item(), y)
    if max is not None:
        y = each.MINIMUM(scalar_tensor(max, x.dtype).item(), y)
    inside = each.EQUAL(y, wide)
    if min is not None and max is not None and min > max:
        inside = inside & (wide >= scalar_tensor(min, x.dtype).item())
    return with_gradient(y, [wide], lambda g: [each.WHERE(inside, g, 0)]).astype(x.dtype)


@op(NUMBERS)
def add(a: Value, b: Value) -> Value:
    """`a + b`."""
    return a + b


@op(NUMBERS)
def sub(a: Value, b: Value) -> Value:
    """`a - b`."""
    return a - b


@op(NUMBERS)
def mul(a: Value, b: Value) -> Value:
    """`a * b`."""
    return a * b


@op(FLOATS)
def div(a: Value, b: Value) -> Value:
    """`a / b`."""
    return a / b


@op(NUMBERS)
def maximum(a: Value, b: Value) -> Value:
    """The larger of `a` and `b`, or NaN if either is. A tie shares the gradient."""
    return each.MAXIMUM(a, b)


@op(NUMBERS)
def minimum(a: Value, b: Value) -> Value:
    """The smaller of `a` and `b`, or NaN if either is. A tie shares the gradient."""
    return each.MINIMUM(a, b)


@op(NUMBERS)
def floor_divide(a: Value, b: Value) -> Value:
    """`a // b` as in Python. An integer divided by zero gives 0.

    >>> ow.floor_divide([7, -7], 2)
    """
    return each.FLOOR_DIVIDE(a, b)


@op(NUMBERS)
def remainder(a: Value, b: Value) -> Value:
    """`a % b` as in Python, with the sign of `b`. An integer modulo zero gives 0.

    >>> ow.remainder([7, -7], 3)
    """
    return each.REMAINDER(a, b)


@op(ALL, widen=False)
def cast(x: Value, dtype: DTypeName) -> Value:
    """Converts to `dtype`. Floats become integers by truncation, saturating, with NaN as 0.
    A float8 result saturates too, even from an infinity.

    >>> ow.cast([-1.9, 300.0], "int8")
    """
    return x.astype(BY_NAME[dtype])
