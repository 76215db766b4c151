"""Comparisons, tests, logic and selection."""

import math

from ..dtypes import ALL, BOOL, FLOATS, ORDERED
from ..primitives.base import Value
from ..primitives.elementwise import ABS, EQUAL, NOT_EQUAL, WHERE
from .registry import Condition, op


@op(FLOATS)
def isnan(x: Value) -> Value:
    """Whether `x` is NaN.

    >>> ow.isnan([1.0, np.inf, np.nan])
    """
    return NOT_EQUAL(x, x)


@op(FLOATS)
def isinf(x: Value) -> Value:
    """Whether `x` is infinite, of either sign.

    >>> ow.isinf([1.0, np.inf, np.nan])
    """
    return EQUAL(ABS(x), math.inf)


@op(FLOATS)
def isfinite(x: Value) -> Value:
    """Whether `x` is neither infinite nor NaN.

    >>> ow.isfinite([1.0, np.inf, np.nan])
    """
    return ABS(x) < math.inf


@op(ORDERED)
def equal(a: Value, b: Value) -> Value:
    """`a == b`."""
    return EQUAL(a, b)


@op(ORDERED)
def not_equal(a: Value, b: Value) -> Value:
    """`a != b`."""
    return NOT_EQUAL(a, b)


@op(ORDERED)
def less(a: Value, b: Value) -> Value:
    """`a < b`."""
    return a < b


@op(ORDERED)
def less_equal(a: Value, b: Value) -> Value:
    """`a <= b`."""
    return a <= b


@op(ORDERED)
def greater(a: Value, b: Value) -> Value:
    """`a > b`."""
    return a > b


@op(ORDERED)
def greater_equal(a: Value, b: Value) -> Value:
    """`a >= b`."""
    return a >= b


@op(ALL)
def where(condition: Condition, a: Value, b: Value) -> Value:
    """`a` where the bool tensor `condition` holds, else `b`.

    >>> ow.where([True, False], [1, 2], [10, 20])
    """
    return WHERE(condition, a, b)


@op([BOOL])
def logical_and(a: Value, b: Value) -> Value:
    """Whether both hold.

    >>> ow.logical_and([True, True, False], [True, False, False])
    """
    return a & b


@op([BOOL])
def logical_or(a: Value, b: Value) -> Value:
    """Whether either holds.

    >>> ow.logical_or([True, True, False], [True, False, False])
    """
    return a | b


@op([BOOL])
def logical_not(x: Value) -> Value:
    """The opposite of `x`.

    >>> ow.logical_not([True, False])
    """
    return ~x
