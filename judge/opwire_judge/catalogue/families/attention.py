"""Scaled dot-product attention."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opwire_kernels.dtypes import FLOATS, Array
from opwire_kernels.program import Shape

from ..inexact import Inexact
from ..precision import Precision
from ..records import Bound, Estimate, Reference
from ..samples import masking
from .common import require
from .exponentials import peak_of, probabilities

_FAR_AHEAD = 2.0**20


@dataclass(frozen=True)
class _Scoring:
    """How scores are made from queries and keys, and which of them count."""

    mask: Array | None
    causal: bool
    scale: float
    window: int | None
    softcap: float | None

    def squashed(self, precision: Precision, q: Array, k: Array) -> Inexact:
        """The scores, or under a cap their `tanh`."""
        scores = (Inexact(precision, q) * self.scale) @ np.swapaxes(k, -1, -2)
        return scores if self.softcap is None else (scores / self.softcap).apply(np.tanh)

    def weights(self, squashed: Inexact) -> Inexact:
        scores = squashed if self.softcap is None else squashed * self.softcap
        if self.mask is not None and self.mask.dtype != bool:
            scores = scores + np.where(self.mask == -np.inf, 0.0, self.mask)
        if not self.hides:
            return probabilities(_decided(scores), -1)
        visible = self._visible(*scores.value.shape[-2:])
        blind = ~visible.any(-1, keepdims=True)
        scores = scores.where(visible, -np.inf)
        if not blind.any():
            return probabilities(_decided(scores), -1)
        return probabilities(_decided(scores.where(~blind, 0.0)), -1).where(~blind, 0.0)

    @property
    def hides(self) -> bool:
        return self.causal or self.window is not None or self.mask is not None

    def _visible(self, queries: int, keys: int) -> Array:
        behind = np.subtract.outer(np.arange(queries), np.arange(keys))
        visible = (behind >= 0) | (not self.causal)
        if self.window is not None:
            visible &= np.abs(behind) < self.window
        if self.mask is None:
            return np.asarray(visible)
        return np.asarray(
            visible & (self.mask if self.mask.dtype == bool else self.mask != -np.inf)
        )


def _group_size(q: Array, x: Array) -> int:
    """How many query heads share each head of `x`, where broadcasting does not see to that."""
    is_grouped = min(q.ndim, x.ndim) > 2 and 1 < x.shape[-3] < q.shape[-3]
    return int(q.shape[-3] // x.shape[-3]) if is_grouped else 1


def _per_query_head(q: Array, k: Array, v: Array) -> list[Array]:
    """All three, with one batch shape and as many heads as `q`."""
    each = [x if _group_size(q, x) == 1 else np.repeat(x, _group_size(q, x), -3) for x in (q, k, v)]
    batch = np.broadcast_shapes(*(x.shape[:-2] for x in each))
    return [np.broadcast_to(x, batch + x.shape[-2:]) for x in each]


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
    mask: Array | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    window: int | None = None,
    softcap: float | None = None,
) -> Estimate:
    scoring = _Scoring(mask, causal, _scale(q, scale), window, softcap)
    q, k, v = _per_query_head(q, k, v)
    weights = scoring.weights(scoring.squashed(precision, q, k))
    require(weights.value.shape[:-1] == q.shape[:-1], "the mask does not fit the scores")
    y = (weights @ v).estimate()
    # What becomes of an infinity, or a masked NaN, depends on the order of the work.
    doubtful = any(np.isinf(each).any() for each in (q, k, v))
    doubtful |= scoring.hides and any(np.isnan(each).any() for each in (k, v))
    doubtful |= mask is not None and not (np.all(mask < np.inf) and np.isfinite(q).all())
    # Flash attention rounds the weights to the half type for the second product.
    rounding = np.broadcast_to(precision.stored(weights.value, weights.value), weights.value.shape)
    return replace(y, leeway=rounding @ np.abs(v), unspecified=doubtful)


def _attention_gradient(
    precision: Precision, g: Array, q: Array, k: Array, v: Array, mask: Any = None, **attrs: Any
) -> list[Estimate | None]:
    folds = [functools.partial(_folded, x.shape, _group_size(q, x)) for x in (q, k, v)]
    scoring = _Scoring(mask, **attrs | {"scale": _scale(q, attrs["scale"])})
    q, k, v = _per_query_head(q, k, v)
    # Kernels keep the weights' gradient in float32, so a large `g` does not overflow it.
    grad = Inexact(replace(precision, wide_range=True), g)
    squashed = scoring.squashed(precision.wide, q, k)
    weights = scoring.weights(squashed).saved(precision)
    by_weight = grad @ np.swapaxes(v, -1, -2)
    # The same sum is taken over the weights or, by flash attention, over the saved output.
    centre = (by_weight * weights).sum(-1).loosened((grad * (weights @ v)).sum(-1).error)
    by_masked = weights * (by_weight - centre)
    by_score = by_masked * scoring.scale
    if scoring.softcap is not None:
        by_score = by_score * (1.0 - squashed * squashed).saved(precision)
    reach = (np.abs(by_weight.value) + np.abs(centre.value)) * abs(scoring.scale)
    terms, lost = weights.value * reach, 1 + reach
    is_additive = mask is not None and mask.dtype != bool
    return [
        _summed(by_score, k, folds[0], terms, lost),
        _summed(by_score.transposed, q, folds[1], terms.mT, lost.mT),
        _summed(weights.transposed, g, folds[2], weights.value.mT, np.ones_like(lost).mT),
        by_masked.sum_to(mask.shape).estimate() if is_additive else None,
    ]


def _folded(shape: Shape, group: int, terms: Inexact) -> Inexact:
    """The gradient of an input of `shape`, summed over all the query heads that read it."""
    if group == 1:
        return terms.sum_to(shape)
    *batch, heads, rows, columns = terms.value.shape
    apart = terms.moved(lambda each: each.reshape(*batch, heads // group, group, rows, columns))
    return apart.sum_to((*shape[:-2], 1, rows, columns)).moved(lambda each: each.reshape(shape))


def _summed(
    factors: Inexact, rows: Array, fold: Callable[[Inexact], Inexact], terms: Array, lost: Array
) -> Estimate:
    """One gradient, `fold(factors @ rows)`.

    `terms` are the factors' sizes before they cancel. `lost` is how far each factor moves with its
    weight, which PyTorch's CUDA kernels do not keep whole below float32's normal range.
    """
    precision = factors.precision
    result = fold(factors @ rows)

    def like_result(bound: Array) -> Bound:
        return fold(Inexact(precision.wide, bound)).value

    leeway = like_result(lost @ np.abs(rows)) * precision.wide.normal
    if precision == precision.wide:
        return result.estimate(leeway=leeway)
    # A factor's error runs through a whole row of the result, and averages out only over many.
    squares = np.square(terms)
    evenness = np.sqrt(np.square(squares).sum(-1)) / squares.sum(-1)
    shared = np.sqrt(squares @ np.square(rows)) * np.nan_to_num(evenness)[..., None]
    return result.estimate(leeway=leeway, shared=like_result(shared) * (2 * precision.step))


def _features(q: Array, k: Array, v: Array, mask: Array | None = None, **attrs: Any) -> set[str]:
    used = attrs.keys() & {"window", "softcap"}
    if mask is not None:
        used.add("a bool mask" if mask.dtype == bool else "an additive mask")
    return used | ({"grouped heads"} if _group_size(q, k) * _group_size(q, v) > 1 else set())


REFERENCES = (
    Reference(
        "attention",
        FLOATS,
        _attention,
        _attention_gradient,
        masking.attention,
        data=slice(3),
        named_inputs={3: "mask"},
        features=_features,
    ),
)
