"""Reductions. Each folds with an elementwise primitive, in its operand's dtype."""

import math

import numpy as np

from ..dtypes import RECORDS, DType
from . import special
from .base import Elementwise, Number, Reduction, Value
from .elementwise import ADD, AND, EQUAL, MAXIMUM, MINIMUM, MUL, OR, WHERE
from .library import scan
from .movement import flipped, shifted


def _lowest(dtype: DType) -> Number:
    return -math.inf if RECORDS[dtype].has_infinity else int(np.iinfo(dtype).min)


def _highest(dtype: DType) -> Number:
    return math.inf if RECORDS[dtype].has_infinity else int(np.iinfo(dtype).max)


def _extremum_vjp(g: Value, y: Value, x: Value, axes: tuple[int, ...]) -> tuple[Value]:
    tied = EQUAL(x, y)
    return (WHERE(tied, g / tied.astype(g.dtype).sum(*axes), 0),)


def _products_before(rows: Value) -> Value:
    return scan(shifted(rows, 1, 1, 1), 1, PROD)


def _prod_vjp(g: Value, y: Value, x: Value, axes: tuple[int, ...]) -> tuple[Value]:
    # The product of the others, from both ends: y / x would fail at a zero.
    order = [axis for axis in range(x.ndim) if axis not in axes] + list(axes)
    moved = x.transpose(*order)
    rows = moved.reshape([y.size, math.prod(x.shape[axis] for axis in axes)])
    others = _products_before(rows) * flipped(_products_before(flipped(rows, 1)), 1)
    return (g * others.reshape(moved.shape).transpose(*map(order.index, range(x.ndim))),)


SUM = Reduction("sum", ADD, lambda dtype: 0, vjp=lambda g, y, x, axes: (g.broadcast_to(x.shape),))
PROD: Reduction = Reduction("prod", MUL, lambda dtype: 1, vjp=_prod_vjp)
MAX = Reduction("max", MAXIMUM, _lowest, vjp=_extremum_vjp)
MIN = Reduction("min", MINIMUM, _highest, vjp=_extremum_vjp)
ANY = Reduction("any", OR, lambda dtype: False)
ALL = Reduction("all", AND, lambda dtype: True)

_RESCALED = Elementwise("rescaled", special.rescaled, "ow::rescaled({0}, {1}, {2})", exact=False)
EXP_SUM = Reduction("exp_sum", ADD, SUM.identity, _RESCALED, vjp=SUM.vjp)
"""The sum of `exp(x - max(x))`."""
_STILL_FIRST = Elementwise("still_first", special.still_first, "ow::still_first({0}, {1}, {2})")
FIRST = Reduction("first", MINIMUM, _highest, _STILL_FIRST)
"""The least of the positions at which `x` is its extremum or NaN; other terms are larger."""
