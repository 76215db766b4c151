"""Comparisons, tests, logic and selection."""

import math

from ..dtypes import ALL, BOOL, FLOATS
from ..primitives.base import Value
from ..primitives.elementwise import ABS, EQUAL, NOT_EQUAL, WHERE
from .registry import Condition, op


@op(FLOATS)
def isnan(x: Value) -> Value:
    """Whether `x` is NaN."""
    return NOT_EQUAL(x, x)


@op(FLOATS)
def isinf(x: Value) -> Value:
    """Whether `x` is infinite, of either sign."""
    return EQUAL(ABS(x), math.inf)


@op(FLOATS)
def isfinite(x: Value) -> Value:
    """Whether `x` is neither infinite nor NaN."""
    return ABS(x) < math.inf


@op(ALL)
def equal(a: Value, b: Value) -> Value:
    """`a == b`."""
    return EQUAL(a, b)


@op(ALL)
def not_equal(a: Value, b: Value) -> Value:
    """`a != b`."""
    return NOT_EQUAL(a, b)


@op(ALL)
def less(a: Value, b: Value) -> Value:
    """`a < b`."""
    return a < b


@op(ALL)
def less_equal(a: Value, b: Value) -> Value:
    """`a <= b`."""
    return a <= b


@op(ALL)
def greater(a: Value, b: Value) -> Value:
    """`a > b`."""
    return a > b


@op(ALL)
def greater_equal(a: Value, b: Value) -> Value:
    """`a >= b`."""
    return a >= b


@op(ALL)
def where(condition: Condition, a: Value, b: Value) -> Value:
    """`a` where the bool tensor `condition` holds, else `b`."""
    return WHERE(condition, a, b)


@op([BOOL])
def logical_and(a: Value, b: Value) -> Value:
    """Whether both hold."""
    return a & b


@op([BOOL])
def logical_or(a: Value, b: Value) -> Value:
    """Whether either holds."""
    return a | b


@op([BOOL])
def logical_not(x: Value) -> Value:
    """The opposite of `x`."""
    return ~x
