"""Sorting, and the first few of a sorted row."""

from typing import Any

import numpy as np

from opwire_kernels.dtypes import INT64, NUMBERS, ORDERED, Array

from ..precision import Precision
from ..records import Estimate, Mask, Reference
from ..samples import sorting as samples
from .common import require


def _order(rows: Array, descending: bool) -> Array:
    """NumPy's stable order puts NaN last. Reversing both ways keeps ties as they were."""
    if not descending:
        return np.argsort(rows, kind="stable")
    return np.asarray(rows.shape[-1] - 1 - np.argsort(rows[..., ::-1], kind="stable")[..., ::-1])


def _ties(ordered: Array) -> Array:
    """Where an element of sorted rows has an equal."""
    left, right = ordered[..., :-1], ordered[..., 1:]
    equal = (left == right) | ((left != left) & (right != right))
    ties = np.zeros(ordered.shape, bool)
    ties[..., 1:] |= equal
    ties[..., :-1] |= equal
    return ties


class _Ranking:
    """The first `count` along an axis. With `any_tie`, a candidate may order equals as it likes."""

    def __init__(self, x: Array, count: int | None, axis: int, descending: bool, any_tie: bool):
        self._rank, self._axis = x.ndim, axis
        rows = self._as_rows(x)
        require(count is None or 0 <= count <= rows.shape[-1], f"no {count} elements in a row")
        self._count, self._order = count, _order(rows, descending)
        self._ordered = np.take_along_axis(rows, self._order, -1)
        self._free = _ties(self._ordered) & any_tie

    def results(self) -> tuple[Estimate, Estimate]:
        values, order, free = (
            self._as_given(each[..., : self._count])
            for each in (self._ordered, self._order, self._free)
        )
        zeros: dict[str, Mask] = {"signed_zero": ~free, "signed_zero_on_places": True}
        return Estimate(values, exact=True, **zeros), Estimate(order, dtype=INT64, places_only=free)

    def gradient(self, g: Array) -> list[Estimate]:
        by_x, free = np.zeros(self._order.shape), np.zeros(self._order.shape, bool)
        np.put_along_axis(by_x, self._order[..., : self._count], self._as_rows(g), -1)
        # A tie that lies wholly beyond the last result leaves no choice.
        last = self._ordered[..., : self._count][..., -1:]
        reached = np.arange(by_x.shape[-1]) < self._as_rows(g).shape[-1]
        reached = reached | (self._ordered == last) if last.shape[-1] else reached
        np.put_along_axis(free, self._order, self._free & reached, -1)
        return [Estimate(self._as_given(by_x), exact=True, places_only=self._as_given(free))]

    def _as_rows(self, x: Array) -> Array:
        return np.moveaxis(np.atleast_1d(x), self._axis, -1)

    def _as_given(self, rows: Array) -> Array:
        return np.moveaxis(rows, -1, self._axis) if self._rank else rows.reshape(())


def _sort(_: Precision, x: Array, *, axis: Any = -1, descending: bool = False) -> Any:
    return _Ranking(x, None, axis, descending, any_tie=False).results()


def _sort_gradient(_: Precision, g: Any, x: Array, *, axis: Any, descending: bool) -> Any:
    return _Ranking(x, None, axis, descending, any_tie=False).gradient(g[0])


def _topk(_: Precision, x: Array, *, k: int, axis: Any = -1, largest: bool = True) -> Any:
    return _Ranking(x, k, axis, largest, any_tie=True).results()


def _topk_gradient(_: Precision, g: Any, x: Array, *, k: int, axis: Any, largest: bool) -> Any:
    return _Ranking(x, k, axis, largest, any_tie=True).gradient(g[0])


_FIELDS: dict[str, Any] = {"has_several_results": True, "keeps_bits": True}

REFERENCES = (
    Reference("sort", ORDERED, _sort, _sort_gradient, samples.sort, **_FIELDS),
    Reference("topk", NUMBERS, _topk, _topk_gradient, samples.topk, **_FIELDS),
)
