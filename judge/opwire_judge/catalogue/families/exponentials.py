"""Softmax and the ops that are built on its shifted exponentials."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from opwire_kernels.dtypes import FLOATS, Array

from ..inexact import Axes, Inexact
from ..precision import Precision
from ..records import Estimate, Reference
from ..samples import layers, products
from ..samples.reductions import Along, for_exponentials
from .common import require
from .reductions import axes_of, reduced, upstream


def _exponentials(x: Inexact, peak: Array) -> tuple[Inexact, Inexact]:
    """`x - peak` and its exponential. The second step allows for `exp2` of a scaled argument."""
    precision = x.precision
    gap = x.value - peak
    error = np.where(np.isinf(gap), 0.0, x.error + np.abs(gap) * (2 * precision.step))
    weights = np.exp(gap)
    # Every library gives exp(0) exactly.
    library = np.where(x.is_exact & (gap == 0), precision.step, precision.function)
    weight_error = np.exp(gap + error) * (1 + library) - weights + 4 * precision.tiny
    return Inexact(precision, gap, error), Inexact(precision, weights, weight_error)


def _peak(x: Array, axes: Axes) -> Array:
    return np.asarray(np.max(x, axes, keepdims=True, initial=-np.inf))


def _probabilities(x: Inexact, axes: Axes) -> Inexact:
    _, weights = _exponentials(x, _peak(x.value, axes))
    return weights * (1.0 / weights.sum(axes))


def _logarithms(precision: Precision, x: Array, axes: Axes) -> tuple[Inexact, Inexact]:
    """The log-probabilities, and the log of the shifted sum that they are taken from."""
    gap, weights = _exponentials(Inexact(precision.wide, x), _peak(x, axes))
    log_total = weights.sum(axes).apply(np.log)
    return gap - log_total, log_total


def _log_leeway(precision: Precision, log_total: Array) -> Any:
    """PyTorch stores the sum, and then its logarithm, in the half type."""
    total = np.exp(log_total)
    overflow = np.where(total > precision.stepwise.largest, np.inf, 0.0)
    return precision.stored(np.ones_like(total), log_total) + overflow


def _softmax(precision: Precision, x: Array, *, axis: Any = -1) -> Estimate:
    y = _probabilities(Inexact(precision, x), axes_of(x, axis))
    return y.estimate(leeway=precision.stored(y.value, y.value))


def _softmax_gradient(precision: Precision, g: Array, x: Array, *, axis: Any) -> list[Estimate]:
    axes = axes_of(x, axis)
    y = _probabilities(Inexact(precision.wide, x), axes).saved(precision)
    weighted = y * g
    return [(weighted - y * weighted.sum(axes)).estimate()]


def _log_softmax(precision: Precision, x: Array, *, axis: Any = -1) -> Estimate:
    y, log_total = _logarithms(precision, x, axes_of(x, axis))
    return y.estimate(leeway=precision.stored(y.value) + _log_leeway(precision, log_total.value))


def _saved_probabilities(precision: Precision, x: Array, axes: Axes) -> Inexact:
    """As a backward pass has them: the exponential of the stored log-probabilities."""
    y, log_total = _logarithms(precision, x, axes)
    if precision != precision.wide:
        y = y.loosened(_log_leeway(precision, log_total.value))
    return y.saved(precision).apply(np.exp)


def _log_softmax_gradient(precision: Precision, g: Array, x: Array, *, axis: Any) -> list[Estimate]:
    axes, grad = axes_of(x, axis), Inexact(precision, g)
    return [(grad - _saved_probabilities(precision, x, axes) * grad.sum(axes)).estimate()]


def _log_total(precision: Precision, x: Array, axes: Axes) -> Inexact:
    peak = _peak(x, axes)
    peak = np.where(np.isinf(peak), 0.0, peak)
    _, weights = _exponentials(Inexact(precision, x), peak)
    return weights.sum(axes).apply(np.log) + peak


def _logsumexp(
    precision: Precision, x: Array, *, axis: Any = None, keepdims: bool = False
) -> Estimate:
    axes = axes_of(x, axis)
    y = reduced(_log_total(precision, x, axes), axes, keepdims)
    if precision == precision.stepwise:
        return y.estimate()
    # PyTorch composes this op from others, each of which rounds to the half type.
    coarse = reduced(_log_total(precision.stepwise, x, axes), axes, keepdims)
    return y.estimate(leeway=coarse.error / 2)


def _logsumexp_gradient(precision: Precision, g: Array, x: Array, *, axis: Any, **_: Any) -> Any:
    axes = axes_of(x, axis)
    y = (x - _log_total(precision, x, axes)).apply(np.exp)
    return [(upstream(precision, g, x, axes) * y).estimate()]


def _chosen(logits: Array, labels: Array, reduction: str) -> Array:
    """True at each row's label."""
    require(reduction in ("mean", "sum", "none"), f"no reduction {reduction!r}")
    require(logits.ndim == 2 and labels.shape == logits.shape[:1], "expected (N, C) and (N,)")
    require(labels.dtype.kind == "i", f"expected integer labels, got {labels.dtype}")
    require(np.all((labels >= 0) & (labels < logits.shape[1])), "a label is out of range")
    return np.asarray(labels[:, None] == np.arange(logits.shape[1]))


def _cross_entropy(
    precision: Precision, logits: Array, labels: Array, *, reduction: str = "mean"
) -> Estimate:
    chosen = _chosen(logits, labels, reduction)
    y, log_total = _logarithms(precision, logits, 1)
    losses = -y.moved(lambda each: each[chosen])
    leeway = precision.stored(losses.value) + _log_leeway(precision, log_total.value[:, 0])
    if reduction == "none":
        return losses.estimate(leeway=leeway)
    loss = reduced(losses.sum(0) if reduction == "sum" else losses.mean(0), (0,), False)
    # PyTorch adds the losses up in a cascade of half-precision sums.
    levels = 4 * math.log2(len(labels) + 1)
    leeway = np.sum(leeway) / (max(len(labels), 1) if reduction == "mean" else 1)
    too_large = np.sum(losses.value) > precision.stepwise.largest
    return loss.estimate(
        leeway=leeway + levels * precision.stored(loss.value), places_only=too_large
    )


def _cross_entropy_gradient(
    precision: Precision, g: Array, logits: Array, labels: Array, *, reduction: str
) -> list[Estimate | None]:
    scale = Inexact(precision, g.reshape(-1, 1))
    if reduction == "mean":
        scale = scale / (Inexact(precision, float(len(labels))) + 0.0)
    chosen = _chosen(logits, labels, reduction)
    spread = _saved_probabilities(precision, logits, 1) * scale
    return [(spread - scale.where(chosen, 0.0)).estimate(), None]


def _attention_weights(
    precision: Precision, q: Array, k: Array, causal: bool, scale: float
) -> Inexact:
    scores = (Inexact(precision, q) * scale) @ np.swapaxes(k, -1, -2)
    if causal:
        scores = scores.where(np.tri(q.shape[-2], k.shape[-2], dtype=bool), -np.inf)
    return _probabilities(scores, -1)


def _scale(q: Array, scale: float | None) -> float:
    return float(1 / np.sqrt(max(q.shape[-1], 1)) if scale is None else scale)


def _attention(
    precision: Precision,
    q: Array,
    k: Array,
    v: Array,
    *,
    causal: bool = False,
    scale: float | None = None,
) -> Estimate:
    weights = _attention_weights(precision, q, k, causal, _scale(q, scale))
    y = (weights @ v).estimate()
    # What becomes of an infinity, or a masked NaN, depends on the order of the work.
    doubtful = any(np.isinf(each).any() for each in (q, k, v))
    doubtful |= causal and any(np.isnan(each).any() for each in (k, v))
    # Flash attention rounds the weights to the half type for the second product.
    rounding = np.broadcast_to(precision.stored(weights.value, weights.value), weights.value.shape)
    return replace(y, leeway=rounding @ np.abs(v), unspecified=doubtful)


def _attention_gradient(
    precision: Precision, g: Array, q: Array, k: Array, v: Array, *, causal: bool, scale: Any
) -> list[Estimate]:
    scale, grad = _scale(q, scale), Inexact(precision, g)
    weights = _attention_weights(precision.wide, q, k, causal, scale).saved(precision)
    by_weight = grad @ np.swapaxes(v, -1, -2)
    # The same sum is taken over the weights or, by flash attention, over the saved output.
    centre = (weights * by_weight).sum(-1).loosened((grad * (weights @ v)).sum(-1).error)
    by_score = weights * (by_weight - centre) * scale
    gradients = (by_score @ k, by_score.transposed @ q, weights.transposed @ g)
    return [each.sum_to(x.shape).estimate() for each, x in zip(gradients, (q, k, v), strict=True)]


_ROWS = Along(for_exponentials, reduces=False, empty="places", longest=2**18)

REFERENCES = (
    Reference("softmax", FLOATS, _softmax, _softmax_gradient, _ROWS),
    Reference("log_softmax", FLOATS, _log_softmax, _log_softmax_gradient, _ROWS),
    Reference("logsumexp", FLOATS, _logsumexp, _logsumexp_gradient, replace(_ROWS, reduces=True)),
    Reference(
        "cross_entropy",
        FLOATS,
        _cross_entropy,
        _cross_entropy_gradient,
        layers.cross_entropy,
        data=slice(1),
    ),
    Reference("attention", FLOATS, _attention, _attention_gradient, products.attention),
)
