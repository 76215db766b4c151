"""Activations. Several bring their own gradient, where the derived one would meet 0 * inf."""

import math

from ..dtypes import FLOATS, NUMBERS
from ..primitives.base import Value, with_gradient
from ..primitives.elementwise import (
    ABS,
    EXP,
    EXPM1,
    LOG,
    LOG1P,
    MAXIMUM,
    MINIMUM,
    NORMAL_CDF,
    TANH,
    WHERE,
)
from .attributes import Approximation, Axis, Real
from .axes import reduced_axes
from .reductions import exponentials
from .registry import op

_GELU_SCALE = math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715


@op(NUMBERS)
def relu(x: Value) -> Value:
    """`max(x, 0)`; NaN stays NaN. The gradient at 0 is 0."""
    return with_gradient(MAXIMUM(0, x), [x], lambda g: [WHERE(x > 0, g, 0)])


@op(FLOATS)
def leaky_relu(x: Value, negative_slope: Real = 0.01) -> Value:
    """`x` above 0, else `negative_slope * x`."""
    y = WHERE(x > 0, x, x * negative_slope)
    return with_gradient(y, [x], lambda g: [WHERE(x > 0, g, g * negative_slope)])


@op(FLOATS)
def elu(x: Value, alpha: Real = 1.0) -> Value:
    """`x` above 0, else `alpha * expm1(x)`."""
    y = WHERE(x > 0, x, alpha * EXPM1(x))
    return with_gradient(y, [x], lambda g: [WHERE(x > 0, g, g * (alpha * EXP(x)))])


@op(FLOATS)
def sigmoid(x: Value) -> Value:
    """`1 / (1 + exp(-x))`."""
    # No exponential here overflows, so the far negative tail keeps its tiny values.
    tail = EXP(-ABS(x))
    total = 1 + tail
    return with_gradient(EXP(MINIMUM(x, 0)) / total, [x], lambda g: [g * (tail / (total * total))])


@op(FLOATS)
def silu(x: Value) -> Value:
    """`x * sigmoid(x)`."""
    gate = sigmoid(x)
    return with_gradient(x * gate, [x], lambda g: [g * (gate * (1 + x * sigmoid(-x)))])


@op(FLOATS)
def softplus(x: Value) -> Value:
    """`log(1 + exp(x))`."""
    return with_gradient(MAXIMUM(x, 0) + LOG1P(EXP(-ABS(x))), [x], lambda g: [g * sigmoid(x)])


@op(FLOATS)
def mish(x: Value) -> Value:
    """`x * tanh(softplus(x))`."""
    gate = TANH(softplus(x))
    return with_gradient(
        x * gate, [x], lambda g: [g * (gate + x * (sigmoid(x) * (1 - gate * gate)))]
    )


@op(FLOATS)
def hardsigmoid(x: Value) -> Value:
    """`clip(x + 3, 0, 6) / 6`. The gradient at -3 and 3 is 0."""
    y = MINIMUM(MAXIMUM(x + 3, 0), 6) / 6
    return with_gradient(y, [x], lambda g: [WHERE(ABS(x) < 3, g / 6, 0)])


@op(FLOATS)
def hardswish(x: Value) -> Value:
    """`x * hardsigmoid(x)`. The gradient is 0 at -3, and 1 at 3."""
    slope = WHERE(x <= -3, 0, WHERE(x < 3, x / 3 + 0.5, 1))
    return with_gradient(x * hardsigmoid(x), [x], lambda g: [g * slope])


@op(FLOATS)
def gelu(x: Value, approximate: Approximation = "none") -> Value:
    """`x` times the normal distribution function of `x`, or its `"tanh"` approximation."""
    if approximate == "none":
        gate = NORMAL_CDF(x)
        slope = EXP(-0.5 * x * x) * (_GELU_SCALE / 2)
    else:
        square = x * x
        tanh = TANH(x * (_GELU_SCALE + _GELU_SCALE * _GELU_CUBIC * square))
        gate = 0.5 + 0.5 * tanh
        # The first factor is 0 long before the cap, which keeps the second finite.
        inner = _GELU_SCALE / 2 + 1.5 * _GELU_SCALE * _GELU_CUBIC * MINIMUM(square, 1e4)
        slope = (1 - tanh * tanh) * inner
    return with_gradient(x * gate, [x], lambda g: [g * (gate + x * slope)])


@op(FLOATS)
def softmax(x: Value, axis: Axis = -1) -> Value:
    """Exponentials normalised to sum to one along `axis`."""
    axes = reduced_axes(x, axis)
    _, weights, total = exponentials(x, axes)
    y = weights * (1 / total)
    return with_gradient(y, [x], lambda g: [softmax_gradient(g, y, axes)])


def softmax_gradient(g: Value, y: Value, axes: tuple[int, ...]) -> Value:
    return y * (g - (g * y).sum(*axes))


@op(FLOATS)
def log_softmax(x: Value, axis: Axis = -1) -> Value:
    """The logarithm of `softmax`, without its underflow."""
    top, _, total = exponentials(x, reduced_axes(x, axis))
    return x - top - LOG(total)
