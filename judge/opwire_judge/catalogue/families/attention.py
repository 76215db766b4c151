"""Scaled dot-product attention."""

from dataclasses import replace
from typing import Any

import numpy as np

from opwire_kernels.dtypes import FLOATS, Array

from ..inexact import Inexact
from ..precision import Precision
from ..records import Estimate, Reference
from ..samples import products
from .exponentials import probabilities


def _attention_weights(
    precision: Precision, q: Array, k: Array, causal: bool, scale: float
) -> Inexact:
    scores = (Inexact(precision, q) * scale) @ np.swapaxes(k, -1, -2)
    if causal:
        scores = scores.where(np.tri(q.shape[-2], k.shape[-2], dtype=bool), -np.inf)
    return probabilities(scores, -1)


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


REFERENCES = (Reference("attention", FLOATS, _attention, _attention_gradient, products.attention),)
