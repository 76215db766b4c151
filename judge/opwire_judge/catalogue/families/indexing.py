"""Reading and adding by one index for each element."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from opwire_kernels.dtypes import NUMBERS, Array, is_half
from opwire_kernels.program import Shape

from ..inexact import Inexact
from ..precision import Precision
from ..records import Estimate, Reference
from ..samples import indexing as samples
from ..samples.draw import Draw, Sample
from .common import moved, require
from .shapes import moving


def _take_along_axis(_: Precision, x: Array, indices: Array, *, axis: Any = -1) -> Estimate:
    require(indices.dtype.kind == "i", f"expected integer indices, got {indices.dtype}")
    return moved(np.take_along_axis(x, indices, axis))


def _limits(x: Shape, *_: Shape, axis: int) -> dict[int, int]:
    return {1: x[axis]}


def _by_entry(numbers: Array, indices: Array, updates: Array, axis: int) -> Array:
    require(indices.ndim <= 1, f"expected a vector of indices, got shape {indices.shape}")
    targets = np.take(numbers, indices.ravel(), axis)
    require(targets.shape == updates.shape, f"expected updates of shape {targets.shape}")
    return targets


def _by_element(numbers: Array, indices: Array, updates: Array, axis: int) -> Array:
    require(numbers.ndim == indices.ndim == updates.ndim, "expected tensors of one rank")
    require(np.all(np.less_equal(indices.shape, updates.shape)), "expected enough updates")
    coordinates: list[Array] = list(np.indices(indices.shape, sparse=True))
    coordinates[axis] = indices
    return np.asarray(numbers[tuple(coordinates)])


def _adding(
    name: str, locate: Callable[..., Array], family: Callable[[Draw], Iterator[Sample]]
) -> Reference:
    """`locate` gives, for each update that is used, the number of the element that it goes to."""

    def targets_of(x: Array, indices: Array, updates: Array, axis: int) -> Array:
        require(indices.dtype.kind == "i" and np.all(indices >= 0), "expected indices from 0 up")
        return locate(np.arange(x.size).reshape(x.shape), indices, updates, axis)

    def forward(
        precision: Precision, x: Array, indices: Array, updates: Array, *, axis: Any = 0
    ) -> Estimate:
        targets = targets_of(x, indices, updates, axis)
        used = updates[tuple(map(slice, targets.shape))]
        return _sums(precision, x, targets.ravel(), used.ravel())

    def gradient(
        _: Precision, g: Array, x: Array, indices: Array, updates: Array, *, axis: Any
    ) -> list[Estimate | None]:
        targets, by_update = targets_of(x, indices, updates, axis), np.zeros(updates.shape)
        by_update[tuple(map(slice, targets.shape))] = g.ravel()[targets]
        return [Estimate(g, exact=True), None, Estimate(by_update, exact=True)]

    data = slice(0, None, 2)
    return Reference(name, NUMBERS, forward, gradient, family, data=data, index_limits=_limits)


def _sums(precision: Precision, x: Array, targets: Array, updates: Array) -> Estimate:
    if not precision.is_float:
        flat = x.flatten()
        np.add.at(flat, targets, updates)
        return Estimate(flat.reshape(x.shape))
    places = np.concatenate([np.arange(x.size), targets])
    terms = Inexact(precision, np.concatenate([x.ravel(), updates]))

    def add(each: Array) -> Array:
        return np.bincount(places, each, x.size).astype(np.float64).reshape(x.shape)

    # Frameworks add each update in place, in a half type too.
    is_rounded = is_half(precision.dtype)
    leeway = terms.added(add, accumulator=precision.dtype).error if is_rounded else 0.0
    untouched = np.bincount(targets, minlength=x.size).reshape(x.shape) == 0
    y = terms.added(add)
    values = np.where(untouched, x, y.value)
    return Estimate(values, y.error, leeway, signed_zero_on_places=untouched)


REFERENCES = (
    moving(
        "take_along_axis", _take_along_axis, samples.take_along_axis, slice(1), index_limits=_limits
    ),
    _adding("index_add", _by_entry, samples.index_add),
    _adding("scatter_add", _by_element, samples.scatter_add),
)
