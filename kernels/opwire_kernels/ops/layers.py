"""Biases, normalisations and losses."""

import functools
import math
import operator

from ..dtypes import FLOATS, INT64, NUMBERS
from ..errors import InvalidArgument
from ..primitives.base import Value, with_gradient
from ..primitives.elementwise import EQUAL, EXP, LOG, MAXIMUM, NOT_EQUAL, RSQRT, WHERE
from ..primitives.library import checked_indices, iota
from ..primitives.movement import AGAIN, sliced
from . import reductions
from .attributes import ChannelFormat, Count, Fraction, LossReduction, OptionalInteger, Real
from .registry import Indices, Parameter, Statistic, op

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


def _standardised(x: Value, axes: tuple[int, ...], eps: float) -> Value:
    """`x` with a mean of 0 and a variance of 1 over `axes`."""

    def average(value: Value) -> Value:
        return reductions.mean(value, axes, keepdims=True)

    scale = RSQRT(reductions.var(x, axes, keepdims=True) + eps)
    y = reductions.centred(x, axes) * scale
    return with_gradient(y, [x], lambda g: [scale * (g - average(g) - y * average(g * y))])


@op(NUMBERS)
def bias_add(x: Value, bias: Value, data_format: ChannelFormat = "NCHW") -> Value:
    """Adds `bias` along the channel axis: the last for `"NHWC"`, else axis 1.

    >>> ow.bias_add([[1, 2], [3, 4]], [10, 20])
    """
    return x + along(x, _channel_axis(x, data_format), "bias", bias)


@op(FLOATS)
def layer_norm(
    x: Value, weight: Parameter = None, bias: Parameter = None, eps: Real = 1e-5
) -> Value:
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, over the last axis."""
    return _normalised(x, weight, bias, eps, centre=True)


@op(FLOATS)
def rms_norm(x: Value, weight: Parameter = None, eps: Real = 1e-5) -> Value:
    """`x / sqrt(mean(x * x) + eps) * weight`, over the last axis."""
    return _normalised(x, weight, None, eps, centre=False)


@op(FLOATS)
def batch_norm(
    x: Value,
    mean: Statistic,
    var: Statistic,
    weight: Parameter = None,
    bias: Parameter = None,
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
def batch_norm_train(
    x: Value,
    weight: Parameter = None,
    bias: Parameter = None,
    eps: Real = 1e-5,
    data_format: ChannelFormat = "NCHW",
) -> tuple[Value, Value, Value]:
    """`batch_norm` by the batch's statistics: the result, mean and biased variance.

    >>> ow.batch_norm_train([[1.0], [5.0]], eps=0.0)
    """
    axis = _channel_axis(x, data_format)
    others = tuple(each for each in range(x.ndim) if each != axis)
    y = _affine(_standardised(x, others, eps), axis, weight, bias)
    return y, reductions.mean(x, others), reductions.var(x, others)


@op(FLOATS)
def group_norm(
    x: Value,
    weight: Parameter = None,
    bias: Parameter = None,
    groups: Count = 1,
    eps: Real = 1e-5,
    data_format: ChannelFormat = "NCHW",
) -> Value:
    """Normalises each sample's groups of channels. `weight` and `bias` are per channel.

    >>> ow.group_norm([[1.0, 3.0, 10.0, 50.0]], groups=2, eps=0.0)
    """
    axis = _channel_axis(x, data_format)
    if x.shape[axis] % groups:
        raise InvalidArgument(
            f"expected channels that divide among {groups} groups, got shape {x.shape} "
            f"({data_format})"
        )
    count, width = x.shape[0], x.shape[axis] // groups
    before, after = math.prod(x.shape[1:axis]), math.prod(x.shape[axis + 1 :])
    y = _standardised(x.reshape([count, before, groups, width * after]), (1, 3), eps)
    return _affine(y.reshape(x.shape), axis, weight, bias)


def _row_losses(logits: Value, labels: Value, smoothing: float) -> Value:
    rows, classes = logits.shape
    positions = iota(classes)
    labels = checked_indices(labels, classes, False, "cross_entropy: label", positions.dtype)
    labels = labels.reshape([rows, 1])
    top, _, total = reductions.exponentials(logits, (1,))
    gap = WHERE(EQUAL(positions, labels), logits, 0).sum(1) - top
    if smoothing:
        gap = gap * (1 - smoothing) + reductions.mean(logits - top, 1, keepdims=True) * smoothing

    def gradient(g: Value) -> list[Value]:
        spread = EXP(AGAIN(logits) - AGAIN(top)) * (g / total)
        if smoothing:
            spread, g = spread - g * (smoothing / max(classes, 1)), g * (1 - smoothing)
        return [WHERE(EQUAL(positions, AGAIN(labels)), spread - g, spread)]

    return with_gradient(LOG(total) - gap, [logits], gradient).reshape([rows])


@op(FLOATS)
def cross_entropy(
    logits: Value,
    labels: Indices,
    reduction: LossReduction = "mean",
    *,
    ignore_index: OptionalInteger = None,
    label_smoothing: Fraction = 0.0,
) -> Value:
    """The negative log-probability of `labels` (N,) under the softmax of `logits` (N, C).

    A row whose label is `ignore_index` has a loss of 0, and the mean does not count it.
    `label_smoothing` is the share of the target that is spread evenly over all classes.

    >>> ow.cross_entropy([[0.0, 0.0], [3.0, 1.0]], [1, 0])
    """
    if logits.ndim != 2 or labels.shape != logits.shape[:1]:
        raise InvalidArgument(
            f"expected logits (N, C) and labels (N,), got {logits.shape} and {labels.shape}"
        )
    if ignore_index is None:
        losses = _row_losses(logits, labels, label_smoothing)
    else:
        kept = NOT_EQUAL(labels.astype(INT64), ignore_index)
        losses = WHERE(kept, _row_losses(logits, WHERE(kept, labels, 0), label_smoothing), 0)
    if reduction != "mean":
        return losses if reduction == "none" else reductions.sum_(losses)
    if ignore_index is None:
        return reductions.mean(losses)
    # The mean of no rows is NaN, but its gradients of both orders are 0.
    count = reductions.sum_(kept).astype(logits.dtype)
    return WHERE(count > 0, reductions.sum_(losses) / MAXIMUM(count, 1), math.nan)
