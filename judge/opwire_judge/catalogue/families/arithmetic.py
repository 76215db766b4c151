"""Arithmetic, rounding and conversion, element by element."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from opwire_kernels.dtypes import (
    ALL,
    ALL_FLOATS,
    BOOL,
    FLOAT32,
    FLOAT64,
    FLOATS,
    NUMBERS,
    Array,
    DType,
    as_dtype,
    is_narrow,
)

from ..inexact import Inexact
from ..precision import Precision, nearest, saturated
from ..records import Estimate, Reference
from ..samples import elementwise as samples
from ..shortcuts import fast_quotient
from .common import elementwise, later_dtype, moved, scalar


def _rounded_once(function: Callable[..., Array]) -> Callable[..., Estimate]:
    """IEEE 754 arithmetic. Float64 has so many more bits that going through it does no harm."""
    return lambda _, *inputs: Estimate(function(*inputs), signed_zero=True)


def _exact(function: Callable[..., Array]) -> Callable[..., Estimate]:
    return lambda _, *inputs: moved(function(*inputs))


def _flat(g: Inexact, *inputs: Inexact) -> list[Inexact]:
    return [g.where(False, 0.0) for _ in inputs]


def _rounding(name: str, function: Callable[[Array], Array]) -> Reference:
    def forward(precision: Precision, x: Array) -> Estimate:
        return moved(function(x) if precision.is_float else x)

    return elementwise(name, NUMBERS, forward, _flat, samples.unary)


def _sign(_: Precision, x: Array) -> Estimate:
    return Estimate(np.sign(x), exact=True, places_only=np.isnan(x))


def _square_partial(g: Inexact, x: Inexact) -> Inexact:
    return (g * x * 2.0).void(np.abs(x.value) > x.precision.largest / 2)


def _clip(precision: Precision, x: Array, *, min: Any = None, max: Any = None) -> Estimate:
    y = x if min is None else np.maximum(x, scalar(precision, min))
    y = y if max is None else np.minimum(y, scalar(precision, max))
    return Estimate(y, exact=True, signed_zero_on_places=0 not in (min, max))


def _clip_partial(g: Inexact, x: Inexact, *, min: Any, max: Any) -> Inexact:
    """At a bound that the dtype cannot hold, it matters whether a kernel rounds it first."""
    bounds = [-np.inf if min is None else min, np.inf if max is None else max]
    low, high = (scalar(x.precision, each) for each in bounds)
    doubtful = (x.value == low) & (low != bounds[0]) | (x.value == high) & (high != bounds[1])
    return g.where((low <= x.value) & (x.value <= high), 0.0).void(doubtful)


def _extremum(name: str, function: np.ufunc) -> Reference:
    def forward(_: Precision, a: Array, b: Array) -> Estimate:
        opposite_zeros = (a == b) & (np.signbit(a) != np.signbit(b))
        return Estimate(function(a, b), exact=True, signed_zero_on_places=~opposite_zeros)

    def partials(g: Inexact, a: Inexact, b: Inexact) -> list[Inexact]:
        y = function(a.value, b.value)
        share = g.where(a.value != b.value, g * 0.5)
        return [share.where(each.value == y, 0.0) for each in (a, b)]

    return elementwise(name, NUMBERS, forward, partials, samples.binary)


def _div(precision: Precision, a: Array, b: Array) -> Estimate:
    y = a / b
    # The approximate quotient of an infinity and a huge divisor is NaN.
    doubtful = precision.fast_math and np.isinf(a) & (np.abs(b) * precision.normal > 1)
    return Estimate(y, fast_quotient(precision, y, b), unspecified=doubtful, signed_zero=True)


def _div_partials(g: Inexact, a: Inexact, b: Inexact) -> list[Inexact]:
    """Kernels form `g * a / b**2` in every order, so each partial product must be in range."""
    upstream, top = (np.where(each.value == 0, 1.0, each.value) for each in (g, a))
    by_divisor = (-g * (a / b / b)).void_beyond(upstream * top, top / b.value, upstream / b.value)
    # A square is not among them in a half type: in float16 it overflows from a divisor of 256.
    square = Inexact(g.precision.wide, 0.0).void_beyond(b.value**2)
    return [g * (1.0 / b), by_divisor.loosened(square.error)]


def _quotient_error(precision: Precision, quotient: Array) -> Array:
    """Python's floor division is exact while its two roundings stay under a half."""
    error = np.abs(quotient) * 2 * precision.step
    return np.where(error < 0.5, 0.0, error + 1)


def _floor_divide(precision: Precision, a: Array, b: Array) -> Estimate:
    y = np.floor_divide(a, b)
    if not precision.is_float:
        return Estimate(y, places_only=b == 0)
    return Estimate(y, _quotient_error(precision, y), signed_zero_on_places=True)


def _remainder(precision: Precision, a: Array, b: Array) -> Estimate:
    y = np.remainder(a, b)
    if not precision.is_float:
        return Estimate(y, places_only=b == 0)
    return Estimate(y, signed_zero_on_places=True)


def _remainder_partials(g: Inexact, a: Inexact, b: Inexact) -> list[Inexact]:
    quotient = np.floor_divide(a.value, b.value)
    whole = Inexact(g.precision, quotient, _quotient_error(g.precision, quotient))
    return [g.void(b.value == 0), (-g * whole).void(np.abs(quotient) > g.precision.largest)]


def _cast(precision: Precision, x: Array, *, dtype: Any) -> Estimate:
    target = as_dtype(dtype)
    if target == precision.dtype:
        return moved(x)
    if target in ALL_FLOATS:
        return _to_float(x, target)
    if target == BOOL or not precision.is_float:
        return Estimate(x.astype(target), dtype=target)
    info, whole = np.iinfo(target), np.trunc(x)
    above, below = whole >= float(info.max + 1), whole < info.min
    outside = above | below | np.isnan(x)
    y = np.where(outside, 0, whole).astype(target)
    y = np.where(above, info.max, np.where(below, info.min, y))
    return Estimate(y, dtype=target, places_only=outside)


def _to_float(x: Array, target: DType) -> Estimate:
    """Frameworks reach a half type through float32, and float32 through float64."""
    y = saturated(x.astype(FLOAT64), target)
    if target == FLOAT64:
        return Estimate(y, dtype=target, signed_zero=True)
    through = nearest(y, FLOAT32) if is_narrow(target) else y
    if x.dtype in (np.int64, np.uint64):
        # Fold the bits that float64 has no room for into one, so that only `target` rounds.
        sticky = (x >> 12 << 12) | np.where(x & 4095, 2048, 0).astype(x.dtype)
        y = np.where(np.abs(y) >= 2.0**53, sticky.astype(FLOAT64), y)
    leeway = np.where(np.isfinite(through), np.abs(through - y), 0.0)
    return Estimate(y, leeway=leeway, dtype=target, signed_zero=True)


def _cast_gradient(precision: Precision, g: Array, x: Array, *, dtype: Any) -> list[Estimate]:
    estimate = _to_float(g, precision.dtype)
    return [replace(estimate, signed_zero=False, unspecified=~np.isfinite(x))]


REFERENCES = (
    elementwise("neg", NUMBERS, _exact(lambda x: -x), lambda g, x: -g, samples.unary),
    elementwise(
        "abs",
        NUMBERS,
        _exact(lambda x: abs(x)),
        lambda g, x: g.where(x.value > 0, (-g).where(x.value < 0, 0.0)),
        samples.unary,
    ),
    elementwise("sign", NUMBERS, _sign, _flat, samples.unary),
    elementwise("square", NUMBERS, _rounded_once(lambda x: x * x), _square_partial, samples.unary),
    _rounding("ceil", np.ceil),
    _rounding("floor", np.floor),
    _rounding("round", np.rint),
    _rounding("trunc", np.trunc),
    elementwise("clip", NUMBERS, _clip, _clip_partial, samples.clip),
    elementwise(
        "add", NUMBERS, _rounded_once(lambda a, b: a + b), lambda g, a, b: [g, g], samples.binary
    ),
    elementwise(
        "sub", NUMBERS, _rounded_once(lambda a, b: a - b), lambda g, a, b: [g, -g], samples.binary
    ),
    elementwise(
        "mul",
        NUMBERS,
        _rounded_once(lambda a, b: a * b),
        lambda g, a, b: [g * b, g * a],
        samples.binary,
    ),
    _extremum("maximum", np.maximum),
    _extremum("minimum", np.minimum),
    elementwise("floor_divide", NUMBERS, _floor_divide, _flat, samples.division),
    elementwise("remainder", NUMBERS, _remainder, _remainder_partials, samples.division),
    elementwise("div", FLOATS, _div, _div_partials, samples.binary),
    Reference(
        "cast",
        ALL,
        _cast,
        _cast_gradient,
        samples.cast,
        elementwise=True,
        features=lambda x, dtype: later_dtype(as_dtype(dtype)),
    ),
)
