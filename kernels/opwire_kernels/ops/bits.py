"""Ops on the bits of integers, in two's complement."""

from ..dtypes import BOOL, INTEGERS
from ..primitives import elementwise as each
from ..primitives.base import Value
from .registry import op

_WITH_BOOL = (*INTEGERS, BOOL)


@op(_WITH_BOOL)
def bitwise_and(a: Value, b: Value) -> Value:
    """`a & b`.

    >>> ow.bitwise_and([12, -1], 10)
    """
    return a & b if a.dtype == BOOL else each.BIT_AND(a, b)


@op(_WITH_BOOL)
def bitwise_or(a: Value, b: Value) -> Value:
    """`a` or `b`, bit by bit.

    >>> ow.bitwise_or([12, -1], 10)
    """
    return a | b if a.dtype == BOOL else each.BIT_OR(a, b)


@op(_WITH_BOOL)
def bitwise_xor(a: Value, b: Value) -> Value:
    """`a ^ b`.

    >>> ow.bitwise_xor([12, -1], 10)
    """
    return each.NOT_EQUAL(a, b) if a.dtype == BOOL else each.BIT_XOR(a, b)


@op(_WITH_BOOL)
def bitwise_not(x: Value) -> Value:
    """`~x`.

    >>> ow.bitwise_not([12, -1])
    """
    return ~x if x.dtype == BOOL else each.BIT_NOT(x)


@op(INTEGERS)
def shift_left(a: Value, b: Value) -> Value:
    """`a << b`. A negative count, or one of the dtype's width or more, gives 0.

    >>> ow.shift_left([1, -3], 4)
    """
    return each.SHIFT_LEFT(a, b)


@op(INTEGERS)
def shift_right(a: Value, b: Value) -> Value:
    """`a >> b`. It keeps the sign, which is all that a count out of range leaves: 0 or -1.

    >>> ow.shift_right([40, -40], 4)
    """
    return each.SHIFT_RIGHT(a, b)
