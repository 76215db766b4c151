"""Biases, normalisations and losses."""

from collections.abc import Callable

from ..dtypes import FLOATS, NUMBERS
from ..errors import InvalidArgument
from ..primitives.base import Value, with_gradient
from ..primitives.elementwise import EQUAL, EXP, LOG, RSQRT, WHERE
from ..primitives.library import checked_indices, iota
from . import reductions
from .activations import shifted
from .attributes import ChannelFormat, LossReduction, Real
from .registry import Indices, op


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


def _affine(
    x: Value, axis: int, weight: Value | None, bias: Value | None
) -> Callable[[Value], Value]:
    """`y * weight + bias` along an axis of `x`.

    Called before `y` is computed, it makes the sums for these two come last in the backward
    pass, where they do not cut the row kernel in two.
    """
    weight = weight and along(x, axis, "weight", weight).broadcast_to(x.shape)
    bias = bias and along(x, axis, "bias", bias).broadcast_to(x.shape)

    def apply(y: Value) -> Value:
        scaled = y * weight if weight else y
        return scaled + bias if bias else scaled

    return apply


def _normalised(x: Value, eps: float, centre: bool) -> Value:
    axes = (_last_axis(x),)

    def average(value: Value) -> Value:
        return reductions.mean(value, axes, keepdims=True)

    deviation = reductions.centred(x, axes) if centre else x
    scale = RSQRT(average(deviation * deviation) + eps)
    y = deviation * scale

    def gradient(g: Value) -> list[Value]:
        return [scale * ((g - average(g) if centre else g) - y * average(g * y))]

    return with_gradient(y, [x], gradient)


@op(NUMBERS)
def bias_add(x: Value, bias: Value, data_format: ChannelFormat = "NCHW") -> Value:
    """Adds `bias` along the channel axis: the last for `"NHWC"`, else axis 1."""
    return x + along(x, _channel_axis(x, data_format), "bias", bias)


@op(FLOATS)
def layer_norm(
    x: Value, weight: Value | None = None, bias: Value | None = None, eps: Real = 1e-5
) -> Value:
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, over the last axis."""
    return _affine(x, _last_axis(x), weight, bias)(_normalised(x, eps, centre=True))


@op(FLOATS)
def rms_norm(x: Value, weight: Value | None = None, eps: Real = 1e-5) -> Value:
    """`x / sqrt(mean(x * x) + eps) * weight`, over the last axis."""
    return _affine(x, _last_axis(x), weight, None)(_normalised(x, eps, centre=False))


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
    """`(x - mean) / sqrt(var + eps) * weight + bias` per channel: the inference form."""
    axis = _channel_axis(x, data_format)
    y = (x - along(x, axis, "mean", mean)) * RSQRT(along(x, axis, "var", var) + eps)
    return _affine(x, axis, weight, bias)(y)


@op(FLOATS)
def cross_entropy(logits: Value, labels: Indices, reduction: LossReduction = "mean") -> Value:
    """The negative log-probability of `labels` (N,) under the softmax of `logits` (N, C)."""
    if logits.ndim != 2 or labels.shape != logits.shape[:1]:
        raise InvalidArgument(
            f"expected logits (N, C) and labels (N,), got {logits.shape} and {labels.shape}"
        )
    rows, classes = logits.shape
    labels = checked_indices(labels, classes, False, "cross_entropy: label")
    chosen = EQUAL(iota(classes), labels.reshape([rows, 1]))
    z = shifted(logits, 1)
    losses = (LOG(EXP(z).sum(1)) - WHERE(chosen, z, 0).sum(1)).reshape([rows])
    if reduction == "none":
        return losses
    return reductions.mean(losses) if reduction == "mean" else reductions.sum_(losses)
