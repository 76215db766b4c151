"""Scaled dot-product attention."""

from dataclasses import replace
from typing import Any

import numpy as np

from opwire_kernels.dtypes import FLOATS, Array
from opwire_kernels.program import Shape

from ..inexact import Inexact
from ..precision import Precision
from ..records import Bound, Estimate, Reference
from ..samples import products
from .exponentials import peak_of, probabilities

_FAR_AHEAD = 2.0**20


def _attention_weights(
    precision: Precision, q: Array, k: Array, causal: bool, scale: float
) -> Inexact:
    scores = (Inexact(precision, q) * scale) @ np.swapaxes(k, -1, -2)
    if causal:
        scores = scores.where(np.tri(q.shape[-2], k.shape[-2], dtype=bool), -np.inf)
    return probabilities(_decided(scores), -1)


def _decided(scores: Inexact) -> Inexact:
    """Drops the errors of a row whose best score is a power of two, far ahead of the others.

    Such a row takes one key's value however large its scores are. Other scores do not scale
    exactly, which overflows the exponential of a kernel that fuses the scale with the shift.
    """
    peak = peak_of(scores.value, -1)
    is_exact = (np.abs(peak) > _FAR_AHEAD) & (np.abs(np.frexp(peak)[0]) == 0.5)
    if not is_exact.any():
        return scores
    near = np.count_nonzero(~(scores.value + 2 * scores.error < peak - _FAR_AHEAD), -1)
    return Inexact(scores.precision, scores.value).where(is_exact & (near == 1)[..., None], scores)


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
    # Kernels keep the weights' gradient in float32, so a large `g` does not overflow it.
    scale, grad = _scale(q, scale), Inexact(replace(precision, wide_range=True), g)
    weights = _attention_weights(precision.wide, q, k, causal, scale).saved(precision)
    by_weight = grad @ np.swapaxes(v, -1, -2)
    # The same sum is taken over the weights or, by flash attention, over the saved output.
    centre = (by_weight * weights).sum(-1).loosened((grad * (weights @ v)).sum(-1).error)
    by_score = weights * (by_weight - centre) * scale
    reach = (np.abs(by_weight.value) + np.abs(centre.value)) * abs(scale)
    terms, lost = weights.value * reach, 1 + reach
    return [
        _summed(by_score, k, q.shape, terms, lost),
        _summed(by_score.transposed, q, k.shape, terms.mT, lost.mT),
        _summed(weights.transposed, g, v.shape, weights.value.mT, np.ones_like(lost).mT),
    ]


def _summed(factors: Inexact, rows: Array, shape: Shape, terms: Array, lost: Array) -> Estimate:
    """One gradient, `factors @ rows`.

    `terms` are the factors' sizes before they cancel. `lost` is how far each factor moves with its
    weight, which PyTorch's CUDA kernels do not keep whole below float32's normal range.
    """
    precision = factors.precision
    result = (factors @ rows).sum_to(shape)

    def like_result(bound: Array) -> Bound:
        return Inexact(precision.wide, bound).sum_to(shape).value

    leeway = like_result(lost @ np.abs(rows)) * precision.wide.normal
    if precision == precision.wide:
        return result.estimate(leeway=leeway)
    # A factor's error runs through a whole row of the result, and averages out only over many.
    squares = np.square(terms)
    evenness = np.sqrt(np.square(squares).sum(-1)) / squares.sum(-1)
    shared = np.sqrt(squares @ np.square(rows)) * np.nan_to_num(evenness)[..., None]
    return result.estimate(leeway=leeway, shared=like_result(shared) * (2 * precision.step))


REFERENCES = (Reference("attention", FLOATS, _attention, _attention_gradient, products.attention),)
