"""Functions of floats."""

from ..dtypes import FLOATS
from ..primitives import elementwise as each
from ..primitives.base import Value
from .registry import op


@op(FLOATS)
def sin(x: Value) -> Value:
    """Sine of `x`, in radians."""
    return each.SIN(x)


@op(FLOATS)
def cos(x: Value) -> Value:
    """Cosine of `x`, in radians."""
    return each.COS(x)


@op(FLOATS)
def tan(x: Value) -> Value:
    """Tangent of `x`, in radians."""
    return each.TAN(x)


@op(FLOATS)
def asin(x: Value) -> Value:
    """Inverse sine; NaN outside [-1, 1]."""
    return each.ASIN(x)


@op(FLOATS)
def acos(x: Value) -> Value:
    """Inverse cosine; NaN outside [-1, 1]."""
    return each.ACOS(x)


@op(FLOATS)
def atan(x: Value) -> Value:
    """Inverse tangent."""
    return each.ATAN(x)


@op(FLOATS)
def sinh(x: Value) -> Value:
    """Hyperbolic sine."""
    return each.SINH(x)


@op(FLOATS)
def cosh(x: Value) -> Value:
    """Hyperbolic cosine."""
    return each.COSH(x)


@op(FLOATS)
def tanh(x: Value) -> Value:
    """Hyperbolic tangent."""
    return each.TANH(x)


@op(FLOATS)
def exp(x: Value) -> Value:
    """`e` to the power `x`."""
    return each.EXP(x)


@op(FLOATS)
def expm1(x: Value) -> Value:
    """`exp(x) - 1`, accurate near 0."""
    return each.EXPM1(x)


@op(FLOATS)
def log(x: Value) -> Value:
    """Natural logarithm.

    >>> ow.log([0.25, 1.0, 4.0])
    """
    return each.LOG(x)


@op(FLOATS)
def log1p(x: Value) -> Value:
    """`log(1 + x)`, accurate near 0."""
    return each.LOG1P(x)


@op(FLOATS)
def log2(x: Value) -> Value:
    """Logarithm to base 2.

    >>> ow.log2([0.25, 1.0, 4.0])
    """
    return each.LOG2(x)


@op(FLOATS)
def sqrt(x: Value) -> Value:
    """Square root.

    >>> ow.sqrt([0.25, 1.0, 4.0])
    """
    return each.SQRT(x)


@op(FLOATS)
def rsqrt(x: Value) -> Value:
    """`1 / sqrt(x)`.

    >>> ow.rsqrt([0.25, 1.0, 4.0])
    """
    return each.RSQRT(x)


@op(FLOATS)
def erf(x: Value) -> Value:
    """The error function."""
    return each.ERF(x)


@op(FLOATS)
def reciprocal(x: Value) -> Value:
    """`1 / x`.

    >>> ow.reciprocal([0.25, 1.0, 4.0])
    """
    return 1 / x


@op(FLOATS)
def pow_(a: Value, b: Value) -> Value:
    """`a` to the power `b`.

    >>> ow.pow([2.0, 9.0], [3.0, 0.5])
    """
    return each.POW(a, b)


@op(FLOATS)
def atan2(a: Value, b: Value) -> Value:
    """The angle of the point with ordinate `a` and abscissa `b`, in [-pi, pi]."""
    return each.ATAN2(a, b)


@op(FLOATS)
def asinh(x: Value) -> Value:
    """Inverse hyperbolic sine."""
    return each.ASINH(x)


@op(FLOATS)
def acosh(x: Value) -> Value:
    """Inverse hyperbolic cosine; NaN below 1.

    >>> ow.acosh([1.0, 2.0])
    """
    return each.ACOSH(x)


@op(FLOATS)
def atanh(x: Value) -> Value:
    """Inverse hyperbolic tangent; NaN outside [-1, 1]."""
    return each.ATANH(x)


@op(FLOATS)
def erfc(x: Value) -> Value:
    """`1 - erf(x)`, accurate for large `x`."""
    return each.ERFC(x)
