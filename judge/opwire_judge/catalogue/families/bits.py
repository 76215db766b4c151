"""Bitwise logic and shifts. A shift is a product with a power of two, or a floored quotient."""

from collections.abc import Callable

import numpy as np

from opwire_kernels.dtypes import BOOL, INTEGERS, Array

from ..precision import Precision
from ..records import Estimate, Reference
from ..samples import elementwise as samples
from .common import elementwise


def _logic(name: str, function: Callable[[Array, Array], Array]) -> Reference:
    return elementwise(
        name, (*INTEGERS, BOOL), lambda _, a, b: Estimate(function(a, b)), None, samples.binary
    )


def _powers(count: Array) -> tuple[Array, Array]:
    """`2**count`, wrapped, and where the count is out of range, which C leaves undefined."""
    outside = (count < 0) | (count >= 8 * count.itemsize)
    table = np.array([2**bits for bits in range(64)], np.uint64).astype(count.dtype)
    return table[np.where(outside, 0, count)], outside


def _shift_left(_: Precision, a: Array, b: Array) -> Estimate:
    power, outside = _powers(b)
    return Estimate(np.where(outside, 0, a * power), places_only=outside)


def _shift_right(_: Precision, a: Array, b: Array) -> Estimate:
    power, outside = _powers(b)
    only_sign = outside | (power < 0)
    sign = np.where(a < 0, -1, 0).astype(a.dtype)
    return Estimate(np.where(only_sign, sign, a // power), places_only=outside)


REFERENCES = (
    _logic("bitwise_and", lambda a, b: a & b),
    _logic("bitwise_or", lambda a, b: a | b),
    _logic("bitwise_xor", lambda a, b: (a | b) & ~(a & b)),
    elementwise("bitwise_not", (*INTEGERS, BOOL), lambda _, x: Estimate(~x), None, samples.unary),
    elementwise("shift_left", INTEGERS, _shift_left, None, samples.shift),
    elementwise("shift_right", INTEGERS, _shift_right, None, samples.shift),
)
