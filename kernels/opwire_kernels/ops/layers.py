"""Biases, normalisations and losses."""

import functools
import math
import operator

from ..dtypes import FLOATS, NUMBERS
from ..errors import InvalidArgument
from ..primitives.base import Value, with_gradient
from ..primitives.elementwise import EQUAL, EXP, LOG, MAXIMUM, RSQRT, WHERE
from ..primitives.library import checked_indices, iota
from ..primitives.movement import AGAIN, sliced
from . import reductions
from .attributes import ChannelFormat, LossReduction, Real
from .registry import Indices, op

_LONG_ROW = 2**17
"""Neither registers nor a cache hold such rows, so each pass over it is another read."""


def along(x: Value, axis: int, name: str, vector: Value) -> Value:
    """`vector`, which has one element per entry of `axis`, shaped to broadcast against `x`."""
    if vector.shape != (x.shape[axis],):
        raise InvalidArgument(
            f"expected {name} of shape {(x.shape[axis],)} to match axis {axis} of {x.shape}, "
            f"got {vector.shape}"
        )
    return vector.reshape(vector.shape + (1,) * (x.ndim - 1 - axis))


def _channel_axis(x: Value, data_format: str) -> int:
    if not 2 <= x.ndim <= 5:
        raise InvalidArgument(f"expected x of rank 2 to 5, got shape {x.shape}")
    return x.ndim - 1 if data_format == "NHWC" else 1


def _last_axis(x: Value) -> int:
    if x.ndim == 0:
        raise InvalidArgument("expected x of rank 1 or more, got shape ()")
    return x.ndim - 1


def _affine(y: Value, axis: int, weight: Value | None, bias: Value | None) -> Value:
    """`y * weight + bias` along an axis."""
    y = y * along(y, axis, "weight", weight) if weight else y
    return y + along(y, axis, "bias", bias) if bias else y


def _moments(x: Value, centre: bool) -> tuple[list[Value], Value]:
    """For each row: what to subtract, in turn, to centre it, and then its mean square."""
    axis = x.ndim - 1

    def average(value: Value) -> Value:
        return reductions.mean(value, axis, keepdims=True)

    if not centre:
        return [], average(x * x)
    is_long = x.shape[axis] >= _LONG_ROW
    # A large offset leaves rounding error in the first mean, which the second removes.
    rough = average(sliced(x, {axis: slice(x.shape[axis] // 64 * 8)}) if is_long else x)
    near = x - rough
    rest = average(near)
    if not is_long:
        return [rough, rest], average((near - rest) * (near - rest))
    # The mean of an eighth of a row is within three deviations of the row's, so this cancels
    # three bits at most, and both sums take one pass.
    square = average(near * near)
    return [rough, rest], WHERE(square < math.inf, MAXIMUM(square - rest * rest, 0), square)


def _normalised(
    x: Value, weight: Value | None, bias: Value | None, eps: float, centre: bool
) -> Value:
    axis = _last_axis(x)
    offsets, square = _moments(x, centre)
    scale = RSQRT(square + eps)
    y = functools.reduce(operator.sub, offsets, x) * scale

    def gradient(g: Value) -> list[Value]:
        by_y = _affine(g, axis, weight, None)
        centred = by_y - reductions.mean(by_y, axis, keepdims=True) if centre else by_y
        found = [scale * (centred - y * reductions.mean(by_y * y, axis, keepdims=True))]
        # The sums over rows are another kernel's, which reads x and the rows' statistics.
        g = AGAIN(g)
        anew = functools.reduce(operator.sub, map(AGAIN, [x, *offsets])) * AGAIN(scale)
        terms = [term for term, given in [(g * anew, weight), (g, bias)] if given]
        return found + [term.sum(*range(axis)).reshape(x.shape[-1:]) for term in terms]

    inputs = [each for each in (x, weight, bias) if each]
    return with_gradient(_affine(y, axis, weight, bias), inputs, gradient)


@op(NUMBERS)
def bias_add(x: Value, bias: Value, data_format: ChannelFormat = "NCHW") -> Value:
    """Adds `bias` along the channel axis: the last for `"NHWC"`, else axis 1.

    >>> ow.bias_add([[1, 2], [3, 4]], [10, 20])
    """
    return x + along(x, _channel_axis(x, data_format), "bias", bias)


@op(FLOATS)
def layer_norm(
    x: Value, weight: Value | None = None, bias: Value | None = None, eps: Real = 1e-5
) -> Value:
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, over the last axis."""
    return _normalised(x, weight, bias, eps, centre=True)


@op(FLOATS)
def rms_norm(x: Value, weight: Value | None = None, eps: Real = 1e-5) -> Value:
    """`x / sqrt(mean(x * x) + eps) * weight`, over the last axis."""
    return _normalised(x, weight, None, eps, centre=False)


@op(FLOATS)
def batch_norm(
    x: Value,
    mean: Value,
    var: Value,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: Real = 1e-5,
    data_format: ChannelFormat = "NCHW",
) -> Value:
    """`(x - mean) / sqrt(var + eps) * weight + bias` per channel: the inference form.

    >>> ow.batch_norm([[3.0, 5.0]], [1.0, 2.0], [4.0, 1.0], eps=0.0)
    """
    axis = _channel_axis(x, data_format)
    y = (x - along(x, axis, "mean", mean)) * RSQRT(along(x, axis, "var", var) + eps)
    return _affine(y, axis, weight, bias)


@op(FLOATS)
def cross_entropy(logits: Value, labels: Indices, reduction: LossReduction = "mean") -> Value:
    """The negative log-probability of `labels` (N,) under the softmax of `logits` (N, C).

    >>> ow.cross_entropy([[0.0, 0.0], [3.0, 1.0]], [1, 0])
    """
    if logits.ndim != 2 or labels.shape != logits.shape[:1]:
        raise InvalidArgument(
            f"expected logits (N, C) and labels (N,), got {logits.shape} and {labels.shape}"
        )
    rows, classes = logits.shape
    positions = iota(classes)
    labels = checked_indices(labels, classes, False, "cross_entropy: label", positions.dtype)
    labels = labels.reshape([rows, 1])
    top, _, total = reductions.exponentials(logits, (1,))
    picked = WHERE(EQUAL(positions, labels), logits, 0).sum(1)

    def gradient(g: Value) -> list[Value]:
        spread = EXP(AGAIN(logits) - AGAIN(top)) * (g / total)
        return [WHERE(EQUAL(positions, AGAIN(labels)), spread - g, spread)]

    losses = with_gradient(LOG(total) - (picked - top), [logits], gradient).reshape([rows])
    if reduction == "none":
        return losses
    return reductions.mean(losses) if reduction == "mean" else reductions.sum_(losses)
