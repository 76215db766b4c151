"""Primitives that arrange elements: views, which fold into indexing, and assemblies."""

import itertools
import math
from collections.abc import Mapping, Sequence

from ..dtypes import compute_dtype
from ..layout import Layout
from ..program import Shape
from .base import Assembly, Number, Value, View


def _broadcast(source: Layout, shape: Shape) -> Layout:
    kept = [
        0 if size == 1 else step for size, step in zip(source.shape, source.strides, strict=True)
    ]
    return Layout(shape, (0,) * (len(shape) - len(kept)) + tuple(kept), source.offset)


def _transpose(source: Layout, axes: tuple[int, ...]) -> Layout:
    shape, strides, offset = source
    return Layout(tuple(shape[a] for a in axes), tuple(strides[a] for a in axes), offset)


def _slice(source: Layout, ranges: tuple[range, ...]) -> Layout:
    pairs = list(zip(ranges, source.strides, strict=True))
    return Layout(
        tuple(map(len, ranges)),
        tuple(span.step * stride if len(span) > 1 else 0 for span, stride in pairs),
        source.offset + sum(span.start * stride for span, stride in pairs),
    )


def _windows(source: Layout, axis: int, size: int, stride: int, dilation: int) -> Layout:
    shape, strides = list(source.shape), list(source.strides)
    shape[axis] = (shape[axis] - dilation * (size - 1) - 1) // stride + 1
    strides[axis] *= stride
    return Layout((size, *shape), (source.strides[axis] * dilation, *strides), source.offset)


def _broadcast_vjp(g: Value, y: Value, x: Value, shape: Shape) -> tuple[Value]:
    aligned = (1,) * (y.ndim - x.ndim) + x.shape
    axes = [axis for axis, size in enumerate(aligned) if size != shape[axis]]
    total = g.astype(compute_dtype(g.dtype)).sum(*axes)
    return (total.reshape(x.shape).astype(g.dtype),)


def _windows_vjp(g: Value, y: Value, x: Value, **params: int) -> tuple[Value]:
    region = _windows(Layout.dense(x.shape), **params)
    span = params["dilation"] * (params["size"] - 1) + 1
    if params["stride"] >= span or y.shape[params["axis"] + 1] == 1:
        return (_embed(g, x.shape, region),)
    # Windows overlap. Each position in the window gets a plane of its own, and the planes are
    # summed, so no element is written twice and the order of addition is fixed.
    apart = region._replace(strides=(region.strides[0] + x.size, *region.strides[1:]))
    return (_embed(g, (params["size"], *x.shape), apart).sum(0).reshape(x.shape),)


RESHAPE = View(
    "reshape",
    lambda source, shape: Layout.dense(shape),
    vjp=lambda g, y, x, shape: (g.reshape(x.shape),),
)
"""Its rule holds for a dense operand; the planner deals with the others."""
BROADCAST = View("broadcast", _broadcast, vjp=_broadcast_vjp)
TRANSPOSE = View(
    "transpose",
    _transpose,
    vjp=lambda g, y, x, axes: (g.transpose(*map(axes.index, range(x.ndim))),),
)
SLICE = View(
    "slice",
    _slice,
    vjp=lambda g, y, x, ranges: (_embed(g, x.shape, _slice(Layout.dense(x.shape), ranges)),),
)
WINDOWS = View("windows", _windows, vjp=_windows_vjp)
"""Sliding windows along `axis`. The position within the window becomes a new first axis."""

ASSEMBLE = Assembly(
    "assemble", vjp=lambda g, y, *pieces, places, **_: [SLICE(g, ranges=place) for place in places]
)


def _embed(x: Value, shape: Shape, region: Layout) -> Value:
    """Zeros with `x` written into `region`. Only gradients use it, so it needs no `places`."""
    fill = None if x.size == math.prod(shape) else 0
    return Value(ASSEMBLE, [x], shape, x.dtype, {"regions": (region,), "fill": fill})


def _assemble(
    pieces: Sequence[Value], shape: Shape, places: Sequence[tuple[range, ...]], fill: Number | None
) -> Value:
    regions = tuple(_slice(Layout.dense(shape), place) for place in places)
    params = {"regions": regions, "fill": fill, "places": tuple(places)}
    return Value(ASSEMBLE, pieces, shape, pieces[0].dtype, params)


def _ranges(shape: Shape, chosen: Mapping[int, slice]) -> tuple[range, ...]:
    return tuple(range(size)[chosen.get(axis, slice(None))] for axis, size in enumerate(shape))


def sliced(x: Value, chosen: Mapping[int, slice]) -> Value:
    """`x` under a Python slice for each axis named."""
    return SLICE(x, ranges=_ranges(x.shape, chosen))


def flipped(x: Value, *axes: int) -> Value:
    return sliced(x, dict.fromkeys(axes, slice(None, None, -1)))


def padded(x: Value, widths: Sequence[tuple[int, int]], fill: Number) -> Value:
    if not any(map(any, widths)):
        return x
    pairs = list(zip(x.shape, widths, strict=True))
    shape = tuple(before + size + after for size, (before, after) in pairs)
    place = tuple(range(before, before + size) for size, (before, _) in pairs)
    return _assemble([x], shape, [place], fill)


def joined(pieces: Sequence[Value], axis: int) -> Value:
    ends = list(itertools.accumulate((piece.shape[axis] for piece in pieces), initial=0))
    shape = (*pieces[0].shape[:axis], ends[-1], *pieces[0].shape[axis + 1 :])
    places = [_ranges(shape, {axis: slice(*span)}) for span in itertools.pairwise(ends)]
    return _assemble(pieces, shape, places, None)
