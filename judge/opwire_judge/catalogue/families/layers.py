"""Bias, normalisation and the loss."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opwire_kernels.dtypes import FLOATS, NUMBERS, Array, DType
from opwire_kernels.program import Shape

from ..inexact import Axes, Inexact
from ..precision import Precision
from ..records import Estimate, Mask, Reference
from ..samples import channels, layers
from .common import along, channel_axis, later_attributes, require
from .exponentials import log_leeway, logarithms, saved_probabilities
from .reductions import reduced, variance, variance_gradient


def _per_channel(terms: Inexact, axis: int, accumulator: DType | None = None) -> Estimate:
    """Summed over every axis but one."""
    rank = np.ndim(terms.value)
    others = tuple(each for each in range(rank) if each != axis % rank)
    return terms.sum(others, accumulator).moved(np.ravel).estimate()


def _bias_add(_: Precision, x: Array, bias: Array, *, data_format: str = "NCHW") -> Estimate:
    return Estimate(x + along(bias, x, channel_axis(x, data_format)), signed_zero=True)


def _bias_add_gradient(
    precision: Precision, g: Array, x: Array, bias: Array, *, data_format: str
) -> list[Estimate]:
    return [Estimate(g), _per_channel(Inexact(precision, g), channel_axis(x, data_format))]


def _inverse_root(variance: Inexact, eps: float) -> Inexact:
    """An error in the mean adds to a sound variance; only an unsound one falls far short."""
    least = np.minimum(variance.value + eps, (variance.value + eps) / 2)
    root = (variance + eps).apply(lambda each: 1 / np.sqrt(np.maximum(each, least)))
    return root.void(~np.isfinite(variance.error))


def _standardized(
    precision: Precision, x: Array, eps: float, centre: bool, axes: Axes = -1
) -> tuple[Inexact, Inexact]:
    """The normalised rows, and what they were scaled by. A backward pass has saved statistics."""
    values = Inexact(precision.wide, x)
    mean = values.centre(axes) if centre else None
    deviations = values - mean if mean else values
    scale = _inverse_root((deviations * deviations).mean(axes), eps).saved(precision)
    if precision != precision.wide:
        deviations = x - mean.saved(precision) if mean else Inexact(precision, x)
    return deviations * scale, scale


def _affine(y: Inexact, axis: int, weight: Array | None, bias: Array | None) -> Estimate:
    """Frameworks may round to the half type before the weight, and again before the bias."""
    doubtful: Mask = False
    if weight is not None:
        weight = along(weight, y.value, axis)
        # An infinite weight turns the least error into NaN or the other infinity.
        y, doubtful = y * weight, np.isinf(weight)
    leeway = y.precision.stored(y.value, y.value)
    y = y if bias is None else y + along(bias, y.value, axis)
    return y.estimate(leeway=leeway, unspecified=doubtful)


def _layer_norm(
    precision: Precision,
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    eps: float = 1e-5,
) -> Estimate:
    return _affine(_standardized(precision, x, eps, centre=True)[0], -1, weight, bias)


def _rms_norm(
    precision: Precision, x: Array, weight: Array | None = None, *, eps: float = 1e-5
) -> Estimate:
    return _affine(_standardized(precision, x, eps, centre=False)[0], -1, weight, None)


def _row_gradient(
    centre: bool,
    precision: Precision,
    g: Array,
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    eps: float,
) -> list[Estimate | None]:
    normal, scale = _standardized(precision, x, eps, centre)
    # The usual expansion of this gradient cubes the scale, in float32 at least.
    cube = scale.value**3
    scale = scale.void((cube < precision.wide.normal) | (cube > precision.wide.largest))
    grad = Inexact(precision, g)
    # Models write `rms_norm`'s weight as a product in the half type. A `layer_norm` is one kernel,
    # which must not overflow here under loss scaling.
    weighted = Inexact(replace(precision, wide_range=centre), g)
    weighted = weighted if weight is None else weighted * weight
    inner = weighted - normal * (weighted * normal).mean(-1)
    if centre:
        inner = inner - weighted.mean(-1)
    # PyTorch adds up the rows' shares of the last two in the tensor's own dtype.
    return [
        (inner * scale).estimate(),
        None if weight is None else _per_channel(grad * normal, -1, precision.working),
        None if bias is None else _per_channel(grad, -1, precision.working),
    ]


def _channel_statistics(
    precision: Precision, x: Array, mean: Array, var: Array, eps: float, axis: int
) -> tuple[Inexact, Inexact]:
    """Kernels fold the mean into the bias, so `x` and the mean are each scaled and rounded."""
    mean = along(mean, x, axis)
    centred = Inexact(precision, x) - mean
    centred = centred.loosened((np.abs(x) + np.abs(mean)) * (2 * precision.wide.step))
    return centred, _inverse_root(Inexact(precision, along(var, x, axis)), eps)


def _batch_norm(
    precision: Precision,
    x: Array,
    mean: Array,
    var: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    eps: float = 1e-5,
    data_format: str = "NCHW",
) -> Estimate:
    axis = channel_axis(x, data_format)
    centred, scale = _channel_statistics(precision, x, mean, var, eps, axis)
    y = _affine(centred * scale, axis, weight, bias)
    doubtful = y.unspecified | np.isinf(along(mean, x, axis)) | np.isinf(scale.value)
    # PyTorch's CUDA kernel multiplies by the weight before the scale, and may overflow there.
    weighted = centred.value * (1.0 if weight is None else along(weight, x, axis))
    overflows = np.isfinite(weighted) & (np.abs(weighted) > precision.largest / 2)
    # Frameworks also store `var + eps` and its root in the half type.
    return replace(y, leeway=2 * y.leeway, unspecified=doubtful, places_only=overflows)


def _batch_norm_gradient(
    precision: Precision,
    g: Array,
    x: Array,
    mean: Array,
    var: Array,
    *affine: Array | None,
    eps: float,
    data_format: str,
) -> list[Estimate | None]:
    weight, bias = (*affine, None, None)[:2]
    axis, grad = channel_axis(x, data_format), Inexact(precision, g)
    centred, scale = _channel_statistics(precision, x, mean, var, eps, axis)
    by_x = (grad if weight is None else grad * along(weight, x, axis)) * scale
    by_var = (by_x * centred * (scale * scale * -0.5)).void_beyond(scale.value**3)
    # Another order scales the sum last.
    unscaled = np.abs(by_x.value * centred.value / scale.value) * x.size
    by_var = by_var.void(unscaled > precision.wide.largest)
    return [
        by_x.estimate(),
        _per_channel(-by_x, axis),
        _per_channel(by_var, axis),
        None if weight is None else _per_channel(grad * (centred * scale), axis),
        None if bias is None else _per_channel(grad, axis),
    ]


class _Pooled:
    """`x` normalised over sets that take in several axes. Its methods work in the shape of `x`."""

    def __init__(self, precision: Precision, x: Array, shape: Shape, axes: Axes, eps: float):
        self._precision, self._shape, self._apart, self._axes = precision, x.shape, shape, axes
        normal, self._scale = _standardized(precision, x.reshape(shape), eps, True, axes)
        # Kernels fold the mean into the bias, so `x` and the mean are each scaled and rounded.
        sizes = np.abs(x.reshape(shape))
        sizes = (sizes + Inexact(precision, sizes).mean(axes).value) * self._scale.value
        self._normal = normal.loosened(sizes * (2 * precision.wide.step))
        self.normal = self._normal.moved(lambda each: each.reshape(x.shape))

    def by_input(self, g: Array, weight: Array | None, axis: int) -> Inexact:
        precision, normal, axes = self._precision, self._normal, self._axes
        weighted = Inexact(replace(precision, wide_range=True), g)
        weighted = weighted if weight is None else weighted * along(weight, g, axis)
        weighted = weighted.moved(lambda each: each.reshape(self._apart))
        inner = weighted - weighted.mean(axes) - normal * (weighted * normal).mean(axes)
        cube = self._scale.value**3
        scale = self._scale.void((cube < precision.wide.normal) | (cube > precision.wide.largest))
        return (inner * scale).moved(lambda each: each.reshape(self._shape))

    def by_parameters(
        self, g: Array, axis: int, affine: Sequence[Array | None], accumulator: DType | None = None
    ) -> list[Estimate | None]:
        grad = Inexact(self._precision, g)
        pairs = zip(affine, (grad * self.normal, grad), strict=False)
        return [None if x is None else _per_channel(terms, axis, accumulator) for x, terms in pairs]


def _groups(precision: Precision, x: Array, groups: int, eps: float, axis: int) -> _Pooled:
    require(groups > 0 and x.shape[axis] % groups == 0, "the groups do not divide the channels")
    shape = (*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])
    axes = tuple(each for each in range(1, len(shape)) if each != axis)
    return _Pooled(precision, x, shape, axes, eps)


def _group_norm(
    precision: Precision,
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    groups: int = 1,
    eps: float = 1e-5,
    data_format: str = "NCHW",
) -> Estimate:
    axis = channel_axis(x, data_format)
    return _affine(_groups(precision, x, groups, eps, axis).normal, axis, weight, bias)


def _group_norm_gradient(
    precision: Precision,
    g: Array,
    x: Array,
    *affine: Any,
    groups: int,
    eps: float,
    data_format: str,
) -> list[Estimate | None]:
    axis = channel_axis(x, data_format)
    pooled = _groups(precision, x, groups, eps, axis)
    by_x = pooled.by_input(g, next(iter(affine), None), axis)
    return [by_x.estimate(), *pooled.by_parameters(g, axis, affine)]


def _batch_norm_train(
    precision: Precision,
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    eps: float = 1e-5,
    data_format: str = "NCHW",
) -> tuple[Estimate, Estimate, Estimate]:
    axis = channel_axis(x, data_format)
    axes = tuple(each for each in range(x.ndim) if each != axis)
    y = _affine(_Pooled(precision, x, x.shape, axes, eps).normal, axis, weight, bias)
    if precision != precision.stepwise:
        # PyTorch normalises by the statistics that it has stored in the half type.
        stored = _Pooled(precision.stepwise, x, x.shape, axes, eps).normal.error
        gain = 1.0 if weight is None else np.abs(along(weight, x, axis))
        y = replace(y, leeway=y.leeway + stored * gain / 2)
    # Welford's running mean turns an infinity into NaN.
    mean = reduced(Inexact(precision, x).centre(axes), axes, False)
    return y, mean.estimate(places_only=np.isinf(mean.value)), variance(precision, x, axis=axes)


def _batch_norm_train_gradient(
    precision: Precision, g: Any, x: Array, *affine: Any, eps: float, data_format: str
) -> list[Estimate | None]:
    axis = channel_axis(x, data_format)
    axes = tuple(each for each in range(x.ndim) if each != axis)
    pooled, count = _Pooled(precision, x, x.shape, axes, eps), x.size / max(x.shape[axis], 1)
    (by_var,) = variance_gradient(precision, g[2], x, axis=axes, correction=0)
    by_x = pooled.by_input(g[0], next(iter(affine), None), axis)
    # PyTorch adds up a channel's two sums in the half type.
    grad = Inexact(precision, g[0])
    for terms in (grad, grad * (x - Inexact(precision, x).mean(axes))):
        by_x = by_x.void(~np.isfinite(terms.sum(axes, precision.working).error))
    by_x = by_x + Inexact(precision, along(g[1], x, axis)) / count
    by_x = by_x + Inexact(precision, by_var.values, by_var.budget)
    return [by_x.estimate(), *pooled.by_parameters(g[0], axis, affine, precision.working)]


def _wide_parameters(x: Array, *others: Array | None, **_: Any) -> list[str]:
    is_mixed = any(each is not None and each.dtype != x.dtype for each in others)
    return ["float32 parameters"] * is_mixed


def _norm(name: str, forward: Any, gradient: Any, samples: Any, **fields: Any) -> Reference:
    samples = functools.partial(layers.with_wide_parameters, samples)
    fields |= {"data": slice(1), "features": _wide_parameters}
    return Reference(name, FLOATS, forward, gradient, samples, **fields)


def _over_rows(name: str, forward: Any, centre: bool) -> Reference:
    samples = functools.partial(layers.normalization, parameters=1 + centre)
    return _norm(name, forward, functools.partial(_row_gradient, centre), samples)


def _chosen(logits: Array, labels: Array, reduction: str, ignore_index: int | None) -> Array:
    """True at each row's label, and nowhere in a row that is ignored."""
    require(reduction in ("mean", "sum", "none"), f"no reduction {reduction!r}")
    require(logits.ndim == 2 and labels.shape == logits.shape[:1], "expected (N, C) and (N,)")
    require(labels.dtype.kind == "i", f"expected integer labels, got {labels.dtype}")
    ignored = np.isin(labels, [] if ignore_index is None else [ignore_index])
    require(np.all(ignored | (labels >= 0) & (labels < logits.shape[1])), "a label is out of range")
    return np.asarray((labels[:, None] == np.arange(logits.shape[1])) & ~ignored[:, None])


def _cross_entropy(
    precision: Precision,
    logits: Array,
    labels: Array,
    *,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
) -> Estimate:
    chosen = _chosen(logits, labels, reduction, ignore_index)
    kept = chosen.any(1)
    y, log_total = logarithms(precision, logits[kept], 1)
    losses = -y.moved(lambda each: each[chosen[kept]])
    leeway = precision.stored(losses.value) + log_leeway(precision, log_total.value[:, 0])
    too_large: Mask = False
    if label_smoothing:
        even = -reduced(y.average(1), (1,), False)
        losses = losses * (1 - label_smoothing) + even * label_smoothing
        # PyTorch stores the log-probabilities, their sum, and each of the two shares.
        leeway = leeway + 5 * precision.stored(losses.value)
        totals = even.value * logits.shape[1]
        too_large = np.sum(totals[np.isfinite(totals)]) > precision.stepwise.largest
    if reduction != "none":
        return _total_loss(losses, leeway, reduction, too_large)

    def in_rows(each: Any) -> Array:
        rows = np.zeros(len(labels))
        rows[kept] = each
        return rows

    return losses.moved(in_rows).estimate(leeway=in_rows(leeway), places_only=too_large)


def _total_loss(losses: Inexact, leeway: Any, reduction: str, too_large: Mask) -> Estimate:
    precision, count = losses.precision, len(losses.value)
    loss = reduced(losses.sum(0) if reduction == "sum" else losses.mean(0), (0,), False)
    # PyTorch adds the losses up in a cascade of half-precision sums.
    levels = 4 * math.log2(count + 1)
    leeway = np.sum(leeway) / (max(count, 1) if reduction == "mean" else 1)
    too_large = too_large | (np.sum(losses.value) > precision.stepwise.largest)
    return loss.estimate(
        leeway=leeway + levels * precision.stored(loss.value), places_only=too_large
    )


def _cross_entropy_gradient(
    precision: Precision,
    g: Array,
    logits: Array,
    labels: Array,
    *,
    reduction: str,
    ignore_index: int | None,
    label_smoothing: float,
) -> list[Estimate | None]:
    chosen = _chosen(logits, labels, reduction, ignore_index)
    kept, scale = chosen.any(1, keepdims=True), Inexact(precision, g.reshape(-1, 1))
    if reduction == "mean":
        scale = scale / (Inexact(precision, float(max(kept.sum(), 1))) + 0.0)
    saved, shared = saved_probabilities(precision, logits, 1)
    spread, target = saved * scale, scale.where(chosen, 0.0)
    if label_smoothing:
        even = scale * (label_smoothing / max(logits.shape[1], 1))
        target = target * (1 - label_smoothing) + even
        # Autograd takes the scale of the probabilities as the sum of the target's shares.
        spread = spread.loosened(saved.value * target.sum(1).error)
    return [(spread - target).where(kept, 0.0).estimate(shared=np.abs(spread.value) * shared), None]


REFERENCES = (
    Reference(
        "cross_entropy",
        FLOATS,
        _cross_entropy,
        _cross_entropy_gradient,
        layers.cross_entropy,
        data=slice(1),
        index_limits=lambda logits, labels, **_: {1: logits[-1]},
        features=later_attributes("ignore_index", "label_smoothing"),
    ),
    Reference("bias_add", NUMBERS, _bias_add, _bias_add_gradient, layers.bias_add, keeps_bits=True),
    _over_rows("layer_norm", _layer_norm, centre=True),
    _over_rows("rms_norm", _rms_norm, centre=False),
    _norm("batch_norm", _batch_norm, _batch_norm_gradient, layers.batch_norm),
    _norm("group_norm", _group_norm, _group_norm_gradient, channels.group_norm),
    _norm(
        "batch_norm_train",
        _batch_norm_train,
        _batch_norm_train_gradient,
        channels.batch_norm_train,
        has_several_results=True,
    ),
)
