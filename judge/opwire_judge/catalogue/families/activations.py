"""Activations, softmax among them."""

import functools
import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from opwire_kernels.dtypes import BFLOAT16, FLOATS, NUMBERS, Array

from ..inexact import Inexact
from ..precision import LIBRARY_ULPS, Precision
from ..records import Estimate, Reference
from ..samples.elementwise import unary
from ..shortcuts import fast_function, fast_quotient
from .common import axes_of, elementwise, elementwise_gradient, require
from .exponentials import SOFTMAX_ROWS, log_leeway, logarithms, probabilities, saved_probabilities

_GELU_SLOPE = math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715
# PyTorch's softplus returns its argument from here on.
_SOFTPLUS_LINEAR = 20


def _relu(_: Precision, x: Array) -> Estimate:
    negative_zero = (x == 0) & np.signbit(x)
    return Estimate(np.where(x < 0, 0, x), exact=True, signed_zero_on_places=~negative_zero)


def _activation(precision: Precision, x: Array, y: Array, budget: Any, **fields: Any) -> Estimate:
    """Frameworks differ in the sign of a zero result, and some round a factor to half."""
    return Estimate(y, budget, precision.stored(y, y), signed_zero_on_places=x == 0, **fields)


def _logistic(x: Inexact) -> Inexact:
    """In `1 / (1 + exp(-x))` the exponential overflows where the result is subnormal."""
    precision = x.precision
    small = np.exp(-np.abs(x.value))
    y = np.where(x.value < 0, small, 1.0) / (1 + small)
    lost = np.where(y < precision.normal, y, 0.0) + 4 * precision.tiny
    fast = fast_function(precision, "exp", x.value, small) + fast_quotient(precision, y)
    return Inexact(precision, y, y * (precision.function + 2 * precision.step) + lost + fast)


def _sigmoid(precision: Precision, x: Array) -> Estimate:
    y = _logistic(Inexact(precision, x))
    return _activation(precision, x, y.value, y.error)


def _sigmoid_partial(g: Inexact, x: Inexact) -> Inexact:
    y = _logistic(x)
    return g * (1.0 - y) * y


def _silu(precision: Precision, x: Array) -> Estimate:
    gate = _logistic(Inexact(precision, x))
    y = x * gate.value
    budget = np.abs(np.maximum(x, -1000)) * gate.error + precision.ulps(1, y)
    return _activation(precision, x, y, budget, unspecified=x == -np.inf)


def _silu_partial(g: Inexact, x: Inexact) -> Inexact:
    # The formula has saturated beyond these bounds, so its budget must stop growing too.
    x = x.clip(-1000, 50)
    gate = _logistic(x)
    return g * gate * (1.0 + x * (1.0 - gate))


def _softplus_shortcut(x: Array) -> Array:
    return np.where(x >= _SOFTPLUS_LINEAR, np.exp(-x), 0.0)


def _softplus(precision: Precision, x: Array) -> Estimate:
    y = np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))
    budget = precision.ulps(2 * LIBRARY_ULPS, y) + _softplus_shortcut(x)
    fast = fast_function(precision, "exp", x, np.exp(-np.abs(x)))
    return _activation(precision, x, y, budget + fast)


def _softplus_partial(g: Inexact, x: Inexact) -> Inexact:
    slope = _logistic(x)
    # Taken as `exp(x - y)`, the slope inherits the rounding of that difference.
    through_output = slope.value * x.precision.step * x.clip(-1000, 50).abs().value
    return g * slope.loosened(_softplus_shortcut(x.value) + through_output)


def _mish_gate(x: Inexact) -> Inexact:
    """`tanh(softplus(x))`. Where the exponential is subnormal, kernels may lose it."""
    precision = x.precision
    soft = _softplus(precision, x.value)
    lost = np.where(soft.values < precision.normal, soft.values, 0.0)
    return Inexact(precision, soft.values, soft.budget + lost).apply(np.tanh)


def _mish(precision: Precision, x: Array) -> Estimate:
    gate = _mish_gate(Inexact(precision, np.clip(x, -1000, 50)))
    y = x * gate.value
    budget = np.abs(np.maximum(x, -1000)) * gate.error + precision.ulps(1, y)
    return _activation(precision, x, y, budget, unspecified=x == -np.inf)


def _mish_partial(g: Inexact, x: Inexact) -> Inexact:
    x = x.clip(-1000, 50)
    gate = _mish_gate(x)
    return g * (gate + x * _logistic(x) * (1.0 - gate * gate))


def _ramp(precision: Precision, x: Array) -> Inexact:
    """`x / 6 + 1 / 2` between 0 and 1. In that form the sum cancels, so its error is absolute."""
    sloped = (x > -3) & (x < 3)
    return Inexact(precision, np.clip(x + 3, 0, 6) / 6, np.where(sloped, 2 * precision.step, 0.0))


def _hardsigmoid(precision: Precision, x: Array) -> Estimate:
    y = _ramp(precision, x)
    leeway = precision.stored(y.value, y.value) * (np.abs(x) < 3)
    return y.estimate(leeway=leeway)


def _hardswish(precision: Precision, x: Array) -> Estimate:
    gate = _ramp(precision, x)
    y = x * gate.value
    budget = np.abs(np.clip(x, -3, 3)) * gate.error + precision.ulps(3, y) * (x > -3)
    # Libraries divide by 6 last, by when the product has overflowed.
    sixfold = np.isfinite(x) & (x > precision.largest / 6)
    return _activation(precision, x, y, budget, unspecified=x == -np.inf, places_only=sixfold)


def _hardswish_partial(g: Inexact, x: Inexact) -> Inexact:
    inside = g * (x.clip(-3, 3) / 3.0 + 0.5)
    return inside.where(x.value < 3, g).where(x.value > -3, 0.0)


def _gelu_gate(precision: Precision, x: Array, approximate: str) -> Inexact:
    """`(1 + erf) / 2` or `(1 + tanh) / 2`. The sum cancels, so its error is absolute."""
    require(approximate in ("none", "tanh"), f"no approximation {approximate!r}")
    error = precision.function / 2 + precision.step
    if approximate == "none":
        return Inexact(precision, special.ndtr(x), error)
    gate = special.expit(2 * _GELU_SLOPE * (x + _GELU_CUBIC * x * x * x))
    return Inexact(precision, gate, error + fast_function(precision, "tanh", x, 2 * gate - 1) / 2)


def _gelu(precision: Precision, x: Array, *, approximate: str = "none") -> Estimate:
    gate = _gelu_gate(precision, x, approximate)
    y = x * gate.value
    # Far out, the function is exactly -1 in every library.
    budget = np.abs(x) * np.where(x < -10, gate.value, gate.error) + precision.ulps(2, y)
    # Processors' instruction for rounding to bfloat16 flushes subnormals; oneDNN's gelu uses it.
    flushed = (np.abs(y) < precision.normal) & (precision.dtype == BFLOAT16)
    # Libraries halve `x * (1 + erf)` last, by when it has overflowed.
    doubled = (x > precision.largest / 2) & (approximate == "none")
    return _activation(
        precision, x, y, budget, unspecified=x == -np.inf, places_only=doubled | flushed
    )


def _gelu_partial(g: Inexact, x: Inexact, *, approximate: str) -> Inexact:
    x = x.clip(-40, 40)
    gate = _gelu_gate(x.precision, x.value, approximate)
    if approximate == "none":
        return g * (gate + x * (x * x * -0.5).apply(np.exp) * (_GELU_SLOPE / 2))
    bend = (gate * (1.0 - gate)).where(x.abs().value < 10, 0.0)
    return g * (gate + x * bend * ((1.0 + x * x * (3 * _GELU_CUBIC)) * (2 * _GELU_SLOPE)))


def _gelu_gradient(precision: Precision, g: Array, x: Array, *, approximate: str) -> list[Estimate]:
    """The gate cancels, so it needs float32 here as much as in the forward pass."""
    (estimate,) = elementwise_gradient(_gelu_partial, precision.wide, g, x, approximate=approximate)
    assert estimate is not None
    # The slope may be stored before the upstream gradient multiplies it.
    leeway = precision.stored(estimate.values, estimate.values) + np.abs(g) * precision.tiny
    # Frameworks multiply a zero by a power of `x`, which gives NaN once that overflows.
    return [replace(estimate, leeway=leeway, places_only=np.abs(x * x * x) > precision.largest)]


def _leaky_relu(precision: Precision, x: Array, *, negative_slope: float = 0.01) -> Estimate:
    y = np.where(x > 0, x, x * negative_slope)
    budget, leeway = precision.ulps(2, y) * (x < 0), precision.stored(y) * (x < 0)
    unspecified = np.isnan(y) & np.isinf(x)
    return Estimate(y, budget, leeway, unspecified=unspecified, signed_zero_on_places=x == 0)


def _leaky_relu_partial(g: Inexact, x: Inexact, *, negative_slope: float) -> Inexact:
    return g.where(x.value > 0, g * negative_slope)


def _elu(precision: Precision, x: Array, *, alpha: float = 1.0) -> Estimate:
    y = np.where(x > 0, x, alpha * np.expm1(x))
    budget = (precision.ulps(2 * LIBRARY_ULPS, y) + abs(alpha) * precision.tiny) * (x < 0)
    # Some frameworks compute the textbook's `exp(x) - 1`.
    leeway = (abs(alpha) * precision.function + precision.stored(y, y)) * (x < 0)
    return Estimate(y, budget, leeway, signed_zero_on_places=x == 0)


def _elu_partial(g: Inexact, x: Inexact, *, alpha: float) -> Inexact:
    """`y + alpha`, as frameworks take it from the output."""
    x_below = x.clip(-np.inf, 0)
    return g.where(x.value > 0, g * (x_below.apply(np.expm1) * alpha + alpha))


def _variants(name: str, *values: Any) -> Any:
    return functools.partial(unary, variants=[{name: value} for value in values])


def _softmax(precision: Precision, x: Array, *, axis: Any = -1) -> Estimate:
    y = probabilities(Inexact(precision, x), axes_of(x, axis))
    return y.estimate(leeway=precision.stored(y.value, y.value))


def _softmax_gradient(precision: Precision, g: Array, x: Array, *, axis: Any) -> list[Estimate]:
    axes = axes_of(x, axis)
    y = probabilities(Inexact(precision.wide, x), axes).saved(precision)
    weighted = y * g
    return [(weighted - y * weighted.sum(axes)).estimate()]


def _log_softmax(precision: Precision, x: Array, *, axis: Any = -1) -> Estimate:
    y, log_total = logarithms(precision, x, axes_of(x, axis))
    return y.estimate(leeway=precision.stored(y.value) + log_leeway(precision, log_total.value))


def _log_softmax_gradient(precision: Precision, g: Array, x: Array, *, axis: Any) -> list[Estimate]:
    axes, grad = axes_of(x, axis), Inexact(precision, g)
    saved, shared = saved_probabilities(precision, x, axes)
    spread = saved * grad.sum(axes)
    return [(grad - spread).estimate(shared=np.abs(spread.value) * shared)]


REFERENCES = (
    elementwise("relu", NUMBERS, _relu, lambda g, x: g.where(x.value > 0, 0.0), unary),
    elementwise("sigmoid", FLOATS, _sigmoid, _sigmoid_partial, unary),
    elementwise("silu", FLOATS, _silu, _silu_partial, unary),
    elementwise("softplus", FLOATS, _softplus, _softplus_partial, unary),
    elementwise("mish", FLOATS, _mish, _mish_partial, unary),
    elementwise(
        "hardsigmoid",
        FLOATS,
        _hardsigmoid,
        lambda g, x: (g / 6.0).where(abs(x.value) < 3, 0.0),
        unary,
    ),
    elementwise("hardswish", FLOATS, _hardswish, _hardswish_partial, unary),
    Reference(
        "gelu", FLOATS, _gelu, _gelu_gradient, _variants("approximate", "none", "tanh"), True
    ),
    elementwise(
        "leaky_relu",
        FLOATS,
        _leaky_relu,
        _leaky_relu_partial,
        _variants("negative_slope", 0.01, 2.5, -0.5, 0.0, 0.2),
    ),
    elementwise("elu", FLOATS, _elu, _elu_partial, _variants("alpha", 1.0, 1.7, 0.5)),
    Reference("softmax", FLOATS, _softmax, _softmax_gradient, SOFTMAX_ROWS),
    Reference("log_softmax", FLOATS, _log_softmax, _log_softmax_gradient, SOFTMAX_ROWS),
)
