"""Primitives that arrange elements: views, which fold into indexing, and assemblies."""

import itertools
import math
from collections.abc import Mapping, Sequence

from ..dtypes import Array, compute_dtype
from ..layout import Layout
from ..program import Shape
from .base import Assembly, Library, Number, Part, Value, View, alias, with_gradient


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


def _broadcast_vjp(g: Value, y: Value, x: Value, shape: Shape) -> tuple[Value]:
    aligned = (1,) * (y.ndim - x.ndim) + x.shape
    axes = [axis for axis, size in enumerate(aligned) if size != shape[axis]]
    total = g.astype(compute_dtype(g.dtype)).sum(*axes)
    return (total.reshape(x.shape).astype(g.dtype),)


def _inside(shape: Shape, before: Shape) -> list[slice]:
    return [slice(start, start + size) for start, size in zip(before, shape, strict=True)]


def _pad(x: Array, out: Array, before: Shape, fill: Number) -> None:
    inside = _inside(x.shape, before)
    for axis, span in enumerate(inside):
        out[*inside[:axis], : span.start] = out[*inside[:axis], span.stop :] = fill
    out[*inside] = x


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
    vjp=lambda g, y, x, ranges: (embedded([Part(g, ranges)], x.shape),),
)
AGAIN = View("again", lambda source: source, vjp=lambda g, y, x: (g,))
"""Its operand, read anew from memory. A backward pass that works from it recomputes what the
forward pass had, where it would otherwise keep that in memory."""

ASSEMBLE = Assembly(
    "assemble", vjp=lambda g, y, *pieces, places, **_: [SLICE(g, ranges=place) for place in places]
)
PAD = Library(
    "pad",
    _pad,
    lambda layout: True,
    vjp=lambda g, y, x, before, fill: (sliced(g, dict(enumerate(_inside(x.shape, before)))),),
)
"""Its operand, `before` elements into each axis of a tensor that is otherwise `fill`."""


def embedded(parts: Sequence[Part], shape: Shape) -> Value:
    """Zeros of `shape`, with each part written into its slice."""
    pieces, places = zip(*parts, strict=True)
    regions = tuple(_slice(Layout.dense(shape), place) for place in places)
    fill = None if sum(piece.size for piece in pieces) == math.prod(shape) else 0
    params = {"regions": regions, "fill": fill, "places": places}
    return Value(ASSEMBLE, pieces, shape, pieces[0].dtype, params)


def assembled(
    pieces: Sequence[Value], shape: Shape, places: Sequence[Mapping[int, slice]]
) -> Value:
    """The tensor that `pieces` make up, each at a Python slice of the axes named."""
    if len(pieces) == 1:
        return pieces[0]
    spans = tuple(_ranges(shape, place) for place in places)
    regions = tuple(_slice(Layout.dense(shape), span) for span in spans)
    params = {"regions": regions, "fill": None, "places": spans}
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
    shape = tuple(size + sum(width) for size, width in zip(x.shape, widths, strict=True))
    params = {"before": tuple(before for before, _ in widths), "fill": fill}
    return Value(PAD, [x], shape, x.dtype, params)


def shifted(x: Value, axis: int, distance: int, fill: Number) -> Value:
    """`x` moved towards the end of `axis`, with `fill` coming in at the start."""
    distance = min(distance, x.shape[axis])
    kept = sliced(x, {axis: slice(x.shape[axis] - distance)})
    return padded(kept, [(distance * (at == axis), 0) for at in range(x.ndim)], fill)


def joined(pieces: Sequence[Value], axis: int) -> Value:
    ends = list(itertools.accumulate((piece.shape[axis] for piece in pieces), initial=0))
    shape = (*pieces[0].shape[:axis], ends[-1], *pieces[0].shape[axis + 1 :])
    return assembled(pieces, shape, [{axis: slice(*span)} for span in itertools.pairwise(ends)])


def parted(x: Value, axis: int, lengths: Sequence[int]) -> list[Value]:
    """The inverse of `joined`. The pieces' gradients are put together in one step."""
    whole = alias(x)

    def piece(start: int, stop: int) -> Value:
        ranges = _ranges(x.shape, {axis: slice(start, stop)})
        return with_gradient(SLICE(x, ranges=ranges), [whole], lambda g: [Part(g, ranges)])

    ends = itertools.accumulate(lengths, initial=0)
    return list(itertools.starmap(piece, itertools.pairwise(ends)))
