"""Ops that move elements. Each gradient sends every upstream element back where it came from."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from opwire_kernels.dtypes import ALL, INT64, Array
from opwire_kernels.program import Shape

from ..inexact import Inexact
from ..precision import Precision
from ..records import Estimate, Reference
from ..samples import shapes as samples
from ..samples.draw import Draw, Sample
from .common import moved, require, scalar


def moving(
    name: str,
    forward: Callable[..., Estimate],
    family: Callable[[Draw], Iterator[Sample]],
    data: slice = slice(None),
    **fields: Any,
) -> Reference:
    def gradient(precision: Precision, g: Array, *inputs: Array, **attrs: Any) -> list[Any]:
        # Elements are numbered from 1, so that padding, given the value 0, belongs to none.
        tensors, indices = inputs[data], inputs[len(inputs[data]) :]
        ends = np.cumsum([1, *(each.size for each in tensors)])
        numbers = [
            np.arange(start, start + each.size).reshape(each.shape)
            for start, each in zip(ends, tensors, strict=False)
        ]
        attrs |= {"value": 0} if "value" in attrs else {}
        sources = np.ravel(forward(Precision.of(INT64), *numbers, *indices, **attrs).values)
        # Frameworks add the shares of a repeated index in place, in a half type too.
        total = Inexact(precision, np.where(sources > 0, g.ravel(), 0.0)).added(
            lambda terms: np.bincount(sources, terms, ends[-1]).astype(np.float64),
            accumulator=precision.working if indices else None,
        )
        parts = (total.moved(operator.itemgetter(each)).estimate() for each in numbers)
        return [*parts, *(None for _ in indices)]

    return Reference(name, ALL, forward, gradient, family, data=data, keeps_bits=True, **fields)


def _reshape(_: Precision, x: Array, *, shape: Any) -> Estimate:
    require(np.all(np.asarray(shape) >= -1), f"expected sizes of -1 or more, got {shape}")
    return moved(x.reshape(shape))


def _transpose(_: Precision, x: Array, *, axes: Any = None) -> Estimate:
    return moved(np.transpose(x, axes))


def _broadcast_to(_: Precision, x: Array, *, shape: Any) -> Estimate:
    return moved(np.broadcast_to(x, shape))


def _flip(_: Precision, x: Array, *, axis: Any = None) -> Estimate:
    return moved(np.flip(x, axis))


def _concat(_: Precision, *xs: Array, axis: Any = 0) -> Estimate:
    return moved(np.concatenate(xs, axis))


def _stack(_: Precision, *xs: Array, axis: Any = 0) -> Estimate:
    return moved(np.stack(xs, axis))


def _split(_: Precision, x: Array, *, sizes: Any, axis: Any = 0) -> tuple[Estimate, ...]:
    length = x.shape[axis]
    if isinstance(sizes, int):
        sizes = [sizes] * (max(length - 1, 0) // max(sizes, 1))
        sizes.append(length - sum(sizes))
    require(sum(sizes) == length and min(sizes) >= 0, f"expected sizes that add up to {length}")
    return tuple(map(moved, np.split(x, np.cumsum(sizes)[:-1], axis)))


def _split_gradient(_: Precision, g: Any, x: Array, *, sizes: Any, axis: Any) -> list[Estimate]:
    return [Estimate(np.concatenate(g, axis), exact=True)]


def _tile(_: Precision, x: Array, *, reps: Any) -> Estimate:
    return moved(np.tile(x, reps))


def _triangle(keep: Callable[..., Array]) -> Callable[..., Estimate]:
    def forward(_: Precision, x: Array, *, k: int = 0) -> Estimate:
        require(x.ndim >= 2, f"expected a rank of 2 or more, got shape {x.shape}")
        return moved(keep(x, max(-x.shape[-2], min(k, x.shape[-1]))))

    return forward


def _slice(_: Precision, x: Array, *, starts: Any, stops: Any, steps: Any = None) -> Estimate:
    cuts = zip(starts, stops, [None] * len(starts) if steps is None else steps, strict=True)
    return moved(x[tuple(slice(*cut) for cut in cuts)])


def _pad(precision: Precision, x: Array, *, widths: Any, value: Any = 0) -> Estimate:
    sides = list(zip(x.shape, widths, strict=True))
    require(all(min(pair) >= 0 for pair in widths), f"expected widths of 0 or more, got {widths}")
    shape = [before + size + after for size, (before, after) in sides]
    y = np.full(shape, scalar(precision, value), x.dtype)
    y[tuple(slice(before, before + size) for size, (before, _) in sides)] = x
    return moved(y)


def _take(_: Precision, x: Array, indices: Array, *, axis: Any = 0) -> Estimate:
    require(indices.dtype.kind == "i", f"expected integer indices, got {indices.dtype}")
    return moved(np.take(x, indices, axis))


def _take_limits(x: Shape, _: Shape, *, axis: int) -> dict[int, int]:
    return {1: x[axis] if x else 1}


REFERENCES = (
    moving("reshape", _reshape, samples.reshape),
    moving("transpose", _transpose, samples.transpose),
    moving("broadcast_to", _broadcast_to, samples.broadcast_to),
    moving("flip", _flip, samples.flip),
    moving("concat", _concat, samples.concat, variadic=True),
    moving("stack", _stack, samples.stack, variadic=True),
    Reference(
        "split",
        ALL,
        _split,
        _split_gradient,
        samples.split,
        has_several_results=True,
        keeps_bits=True,
    ),
    moving("tile", _tile, samples.tile),
    moving("tril", _triangle(np.tril), samples.triangle),
    moving("triu", _triangle(np.triu), samples.triangle),
    moving("slice", _slice, samples.slice_),
    moving("pad", _pad, samples.pad),
    moving("take", _take, samples.take, data=slice(1), index_limits=_take_limits),
)
