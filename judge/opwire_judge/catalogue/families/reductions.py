"""Sums, products, extrema and truth along axes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from opwire_kernels.dtypes import BOOL, FLOATS, INT64, NUMBERS, Array

from ..inexact import Axes, Inexact
from ..precision import Precision, accumulating_unit
from ..records import Estimate, Reference
from ..samples.reductions import (
    AxisSamples,
    for_extrema,
    for_products,
    for_spreads,
    for_sums,
    for_truth,
    running_sums,
)
from .common import axes_of, later_attributes
from .exponentials import SOFTMAX_ROWS, exponentials, peak_of


def reduced(result: Inexact, axes: tuple[int, ...], keepdims: bool) -> Inexact:
    return result if keepdims else result.moved(lambda each: np.squeeze(each, axes))


def upstream(precision: Precision, g: Array, x: Array, axes: tuple[int, ...]) -> Inexact:
    """A reduction's upstream gradient, with the reduced axes put back."""
    kept = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return Inexact(precision, g.reshape(kept))


def _spread(result: Inexact, x: Array) -> list[Estimate]:
    return [result.moved(lambda each: np.broadcast_to(each, x.shape)).estimate()]


def _count(x: Array, axes: tuple[int, ...]) -> float:
    return float(np.prod([x.shape[axis] for axis in axes]))


def _sum(precision: Precision, x: Array, *, axis: Any = None, keepdims: bool = False) -> Estimate:
    axes = axes_of(x, axis)
    if not precision.is_float:
        return Estimate(np.sum(x, axes, INT64, keepdims=keepdims), dtype=INT64)
    return reduced(Inexact(precision, x).sum(axes), axes, keepdims).estimate()


def _sum_gradient(precision: Precision, g: Array, x: Array, *, axis: Any, **_: Any) -> Any:
    return _spread(upstream(precision, g, x, axes_of(x, axis)), x)


def _mean(precision: Precision, x: Array, *, axis: Any = None, keepdims: bool = False) -> Estimate:
    axes = axes_of(x, axis)
    y = reduced(Inexact(precision, x).average(axes), axes, keepdims)
    return y.estimate(leeway=precision.stored(y.value))


def _mean_gradient(precision: Precision, g: Array, x: Array, *, axis: Any, **_: Any) -> Any:
    axes = axes_of(x, axis)
    return _spread(upstream(precision, g, x, axes) / _count(x, axes), x)


def variance(
    precision: Precision,
    x: Array,
    *,
    axis: Any = None,
    keepdims: bool = False,
    correction: float = 0,
) -> Estimate:
    """The mean's error enters at first order, as it does in Welford's method."""
    axes, values = axes_of(x, axis), Inexact(precision, x)
    centred = values - values.centre(axes)
    freedom = _count(x, axes) - correction
    y = reduced((centred * centred).sum(axes) / max(freedom, 0.0), axes, keepdims)
    return y.estimate(leeway=precision.stored(y.value), places_only=freedom < 0)


def variance_gradient(
    precision: Precision, g: Array, x: Array, *, axis: Any, correction: float, **_: Any
) -> list[Estimate]:
    axes, values = axes_of(x, axis), Inexact(precision, x)
    scale = upstream(precision, g, x, axes) * 2.0 / max(_count(x, axes) - correction, 0.0)
    centred = values - values.centre(axes)
    # Differentiating the formula as written subtracts the mean of the result, which is about 0.
    result = scale * centred
    return [result.loosened(result.mean(axes).error).estimate()]


def _product(precision: Precision, x: Array, axes: tuple[int, ...], value: Array) -> Inexact:
    """`value`, a product of elements of `x` along `axes`, multiplied in any order."""
    sizes = np.where(np.isfinite(x) & (x != 0), np.abs(x), 1.0)
    roundings = np.sum(sizes != 1, axes, keepdims=True) + 1
    growth = np.expm1(roundings * accumulating_unit(precision.working, roundings))
    error = np.abs(value) * np.maximum(growth, precision.step / 2)
    return Inexact(precision, value, error).void(_out_of_range(precision, x, axes))


def _out_of_range(precision: Precision, x: Array, axes: tuple[int, ...]) -> Array:
    """Whether some order of multiplication overflows or underflows."""
    sizes = np.where(np.isfinite(x) & (x != 0), np.abs(x), 1.0)
    most = np.prod(np.maximum(sizes, 1), axes, keepdims=True)
    least = np.prod(np.minimum(sizes, 1), axes, keepdims=True)
    return np.asarray((most > precision.largest) | (least < precision.normal))


def _prod(precision: Precision, x: Array, *, axis: Any = None, keepdims: bool = False) -> Estimate:
    axes = axes_of(x, axis)
    if not precision.is_float:
        return Estimate(np.prod(x, axes, INT64, keepdims=keepdims), dtype=INT64)
    value = np.prod(x, axes, keepdims=True)
    # PyTorch multiplies half types in their own precision.
    stepwise = precision.stepwise
    fine, coarse = (_product(each, x, axes, value) for each in (precision, stepwise))
    fields = (fine.value, fine.error, coarse.error * (stepwise != precision))
    masks = (_out_of_range(each, x, axes) for each in (precision, stepwise))
    y, budget, leeway, void, doubtful = (
        each if keepdims else np.squeeze(each, axes) for each in (*fields, *masks)
    )
    return Estimate(
        y, budget, leeway, unspecified=void, places_only=doubtful, signed_zero=True, shared=leeway
    )


def _prod_gradient(precision: Precision, g: Array, x: Array, *, axis: Any, **_: Any) -> Any:
    """The product of the others: of all that are not zero, unless another one is."""
    axes, zero = axes_of(x, axis), x == 0
    nonzero = np.where(zero, 1.0, x)
    others = np.prod(nonzero, axes, keepdims=True) / nonzero
    others = np.where(np.sum(zero, axes, keepdims=True) > zero, 0.0, others)
    rest = _product(precision, x, axes, others)
    # Frameworks that divide the result by each element underflow on the way.
    rest = rest.loosened(np.abs(others) * precision.step)
    result = (upstream(precision, g, x, axes) * rest).loosened(precision.tiny / np.abs(nonzero))
    # The saved product, which may be multiplied in a half type, scales a whole row.
    return [result.estimate(shared=result.error)]


def _extremum(name: str, function: Callable[..., Array]) -> Reference:
    def forward(_: Precision, x: Array, *, axis: Any = None, keepdims: bool = False) -> Estimate:
        axes, zero = axes_of(x, axis), x == 0
        signs = [np.any(zero & (np.signbit(x) == each), axes, keepdims=keepdims) for each in (0, 1)]
        y = function(x, axes, keepdims=keepdims)
        return Estimate(y, exact=True, signed_zero_on_places=signs[0] != signs[1])

    def gradient(precision: Precision, g: Array, x: Array, *, axis: Any, **_: Any) -> Any:
        axes = axes_of(x, axis)
        chosen = x == function(x, axes, keepdims=True)
        ties = np.sum(chosen, axes, np.float64, keepdims=True)
        whole = upstream(precision, g, x, axes)
        share = whole.where(ties == 1, whole / (Inexact(precision, ties) + 0.0))
        return [share.where(chosen, 0.0).estimate()]

    return Reference(name, NUMBERS, forward, gradient, AxisSamples(for_extrema, empty="nobody"))


def _position(name: str, function: Callable[..., Array]) -> Reference:
    def forward(_: Precision, x: Array, *, axis: Any = None, keepdims: bool = False) -> Estimate:
        return Estimate(function(x, axis, keepdims=keepdims), dtype=INT64)

    # Past 2^24, a position no longer fits in a float32.
    samples = AxisSamples(for_extrema, tuples=False, empty="nobody", millions=[2**24])
    return Reference(name, NUMBERS, forward, None, samples)


def _truth(name: str, function: Callable[..., Any]) -> Reference:
    def forward(_: Precision, x: Array, *, axis: Any = None, keepdims: bool = False) -> Estimate:
        return Estimate(function(x, axes_of(x, axis), keepdims=keepdims))

    return Reference(name, (BOOL,), forward, None, AxisSamples(for_truth))


def _running(terms: Array, axis: int, reverse: bool, exclusive: bool) -> Array:
    rows = np.moveaxis(terms, axis, -1)[..., :: -1 if reverse else 1]
    sums = np.cumsum(rows, -1)
    if exclusive:
        sums = np.concatenate([np.zeros_like(sums[..., :1]), sums[..., :-1]], -1)
    return np.moveaxis(sums[..., :: -1 if reverse else 1], -1, axis)


def _cumsum(
    precision: Precision,
    x: Array,
    *,
    axis: Any = -1,
    reverse: bool = False,
    exclusive: bool = False,
) -> Estimate:
    if axis is None or x.ndim == 0:
        x, axis = x.reshape(-1), axis or 0
    if not precision.is_float:
        return Estimate(_running(x.astype(INT64), axis, reverse, exclusive), dtype=INT64)
    return (
        Inexact(precision, x)
        .added(lambda each: _running(each, axis, reverse, exclusive), axis)
        .estimate()
    )


def _cumsum_gradient(
    precision: Precision, g: Array, x: Array, *, axis: Any, reverse: bool, exclusive: bool
) -> list[Estimate]:
    axis = axis or 0
    terms = Inexact(precision, g)
    suffixes = terms.added(lambda each: _running(each, axis, not reverse, exclusive), axis)
    # The total less a prefix is as usual a formula as a sum from the end.
    total = terms.sum(axis)
    suffixes = suffixes.loosened(2 * total.error + np.abs(total.value) * precision.step)
    return [suffixes.moved(lambda each: each.reshape(x.shape)).estimate()]


def _log_total(precision: Precision, x: Array, axes: Axes) -> Inexact:
    peak = peak_of(x, axes)
    peak = np.where(np.isinf(peak), 0.0, peak)
    _, weights = exponentials(Inexact(precision, x), peak)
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
    total = _log_total(precision, x, axes)
    result = upstream(precision, g, x, axes) * (x - total).apply(np.exp)
    # The rounding of the saved result scales a whole row.
    return [result.estimate(shared=np.abs(result.value) * total.error / 2)]


_CORRECTIONS = [{"correction": each} for each in (0, 1, 0, 1, 0, 2, 0)]


REFERENCES = (
    Reference(
        "logsumexp",
        FLOATS,
        _logsumexp,
        _logsumexp_gradient,
        replace(SOFTMAX_ROWS, reduces=True, millions=[2**22]),
    ),
    Reference("sum", NUMBERS, _sum, _sum_gradient, AxisSamples(for_sums)),
    Reference("mean", FLOATS, _mean, _mean_gradient, AxisSamples(for_sums, empty="places")),
    Reference(
        "var",
        FLOATS,
        variance,
        variance_gradient,
        AxisSamples(
            for_spreads,
            empty="places",
            longest=2**18,
            millions=[2**22, 2**21],
            variants=_CORRECTIONS,
        ),
    ),
    Reference("prod", NUMBERS, _prod, _prod_gradient, AxisSamples(for_products, millions=[2**22])),
    Reference(
        "cumsum",
        NUMBERS,
        _cumsum,
        _cumsum_gradient,
        running_sums,
        features=later_attributes("reverse", "exclusive"),
    ),
    _extremum("max", np.max),
    _extremum("min", np.min),
    _position("argmax", np.argmax),
    _position("argmin", np.argmin),
    _truth("any", np.any),
    _truth("all", np.all),
)
