"""Adaptive pooling and resizing. Each result is a weighted sum, with a matrix for each axis."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from opwire_kernels.dtypes import FLOATS, Array

from ..inexact import Inexact
from ..precision import Precision, accumulating_unit, unit
from ..records import Estimate, Reference
from ..samples import resampling as samples
from .common import channel_axis, moved, require


class _Weights(NamedTuple):
    """Matrices (results, elements) for one axis."""

    values: Array
    slack: Array
    """How far each may move, for each rounding of a position that a kernel works out in floats."""

    @property
    def transposed(self) -> "_Weights":
        return _Weights(self.values.T, self.slack.T)


def _bins(size: int, length: int) -> _Weights:
    edges, elements = np.arange(length)[:, None] * size, np.arange(size) * length
    overlaps = (elements + length > edges) & (elements < edges + size)
    return _Weights(overlaps / overlaps.sum(1, keepdims=True), np.zeros(overlaps.shape))


def _tents(size: int, length: int) -> _Weights:
    centres = (2 * np.arange(length)[:, None] + 1) * size - length
    clipped = np.clip(centres, 0, 2 * length * (size - 1))
    distances = np.abs(clipped - 2 * length * np.arange(size))
    values = np.maximum(2 * length - distances, 0) / (2 * length)
    return _Weights(values, (distances <= 2 * length) * (centres / (2 * length) + 1.0))


def _sources(size: int, length: int) -> Array:
    """PyTorch's nearest element, which it finds in float32."""
    scale = np.float32(size) / np.float32(length)
    positions = np.floor(np.arange(length, dtype=np.float32) * scale)
    return np.asarray(np.minimum(positions, size - 1), int)


def _picks(size: int, length: int) -> _Weights:
    values = np.equal.outer(_sources(size, length), np.arange(size)).astype(np.float64)
    return _Weights(values, np.zeros(values.shape))


def _planes(x: Array, data_format: str) -> tuple[Array, Callable[[Array], Array]]:
    """`x` with its rows and columns last, and the way back."""
    require(x.ndim == 4, f"expected an image of rank 4, got shape {x.shape}")
    axis = channel_axis(x, data_format)
    return np.moveaxis(x, axis, 1), lambda y: np.moveaxis(y, 1, axis)


def _axes(weights: Callable[[int, int], _Weights], planes: Array, size: Any) -> list[_Weights]:
    lengths = np.broadcast_to(size, 2).tolist()
    require(min(*lengths, *planes.shape[2:]) > 0, "expected sizes of 1 or more")
    return list(map(weights, planes.shape[2:], lengths))


def _weighted(precision: Precision, x: Array, down: _Weights, across: _Weights) -> Inexact:
    """The sums of finite planes, in any order, with each weight rounded a few times."""
    sizes, wide = np.abs(x), precision.wide
    terms = np.outer(*(np.count_nonzero(each.values, axis=1) for each in (down, across)))
    size = down.values @ sizes @ across.values.T
    error = size * (terms * accumulating_unit(precision.working, terms) + 4 * precision.step)
    # The sum of an average may overflow before it is divided.
    y = Inexact(precision, down.values @ x @ across.values.T, error + (terms + 2) * precision.tiny)
    return y.void(size * terms > wide.largest).void(size > precision.largest)


def _drift(precision: Precision, x: Array, down: _Weights, across: _Weights) -> Array:
    """What a kernel may lose by working positions out in floats: three roundings of each."""
    sizes = np.abs(x)
    moves = down.slack @ sizes @ across.values.T + down.values @ sizes @ across.slack.T
    return np.asarray(moves * 3 * unit(precision.wide.working))


def _resampled(
    precision: Precision, x: Array, weights: Any, size: Any, data_format: str
) -> Estimate:
    planes, back = _planes(x, data_format)
    down, across = _axes(weights, planes, size)
    finite = np.where(np.isfinite(planes), planes, 0.0)
    y = _weighted(precision, finite, down, across)
    values, doubtful = y.value, np.zeros(y.value.shape, bool)
    for special in () if np.isfinite(planes).all() else (np.inf, -np.inf, np.nan):
        found = np.isnan(planes) if np.isnan(special) else planes == special
        reached = down.values @ found @ across.values.T > 0
        values = values + np.where(reached, special, 0.0)
        # A neighbour of weight 0 may be multiplied, or skipped.
        near = (down.values + down.slack) @ found @ (across.values + across.slack).T > 0
        doubtful |= near & ~(reached & np.isnan(special)) & bool(down.slack.any())
    leeway = _drift(precision, finite, down, across)
    leeway = leeway + 3 * precision.stored(down.values @ np.abs(finite) @ across.values.T)
    return Estimate(back(values), back(y.error), back(leeway), unspecified=back(doubtful))


def _by_image(
    precision: Precision, g: Array, x: Array, weights: Any, size: Any, data_format: str
) -> Estimate:
    (planes, back), (grad, _) = _planes(x, data_format), _planes(g, data_format)
    down, across = (each.transposed for each in _axes(weights, planes, size))
    by_x = _weighted(precision, grad, down, across).moved(back)
    return by_x.estimate(leeway=back(_drift(precision, grad, down, across)))


def _adaptive(precision: Precision, x: Array, *, size: Any, data_format: str = "NCHW") -> Estimate:
    return _resampled(precision, x, _bins, size, data_format)


def _adaptive_gradient(precision: Precision, g: Array, x: Array, **attrs: Any) -> list[Estimate]:
    return [_by_image(precision, g, x, _bins, **attrs)]


def _is_disputed(x: Array, size: Any, data_format: str) -> bool:
    """Whether float32 finds another nearest element than exact arithmetic does."""
    pairs = zip(_planes(x, data_format)[0].shape[2:], np.broadcast_to(size, 2), strict=True)
    return any((_sources(n, m) != np.arange(m) * n // m).any() for n, m in pairs)


def _resize(
    precision: Precision, x: Array, *, size: Any, mode: str = "nearest", data_format: str = "NCHW"
) -> Estimate:
    require(mode in ("nearest", "bilinear"), f"no mode {mode!r}")
    if mode == "bilinear":
        return _resampled(precision, x, _tents, size, data_format)
    planes, back = _planes(x, data_format)
    rows, columns = (each.values.argmax(1) for each in _axes(_picks, planes, size))
    y = moved(back(planes[:, :, rows[:, None], columns]))
    return replace(y, places_only=_is_disputed(x, size, data_format))


def _resize_gradient(
    precision: Precision, g: Array, x: Array, *, mode: str, **attrs: Any
) -> list[Estimate]:
    if mode == "bilinear":
        return [_by_image(precision, g, x, _tents, **attrs)]
    by_x = _by_image(precision, g, x, _picks, **attrs)
    return [replace(by_x, places_only=_is_disputed(x, **attrs))]


REFERENCES = (
    Reference("adaptive_avg_pool2d", FLOATS, _adaptive, _adaptive_gradient, samples.adaptive_pool),
    Reference("resize", FLOATS, _resize, _resize_gradient, samples.resize),
)
