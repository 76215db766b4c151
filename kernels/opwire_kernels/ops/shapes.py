"""Ops that arrange elements and compute nothing."""

import math

from ..dtypes import ALL
from ..errors import InvalidArgument, brief
from ..primitives.base import Value
from ..primitives.elementwise import WHERE
from ..primitives.library import checked_indices, gather, iota
from ..primitives.movement import flipped, joined, padded, parted, sliced
from ..program import as_shape
from ..scalars import scalar_tensor
from .attributes import (
    Axes,
    Axis,
    Bounds,
    Integer,
    Lengths,
    OptionalBounds,
    Permutation,
    Scalar,
    Sizes,
    Widths,
)
from .axes import one_axis, some_axes
from .registry import Indices, op

_MOST_PIECES = 2**14
"""Each result takes time to plan, which no limit on sizes would bound."""


@op(ALL, widen=False)
def reshape(x: Value, shape: Sizes) -> Value:
    """The same elements, in C order, under `shape`. One size may be -1.

    >>> ow.reshape([1, 2, 3, 4], (2, -1))
    """
    known = math.prod(size for size in shape if size != -1)
    sizes = shape
    if shape.count(-1) == 1 and known > 0:
        sizes = tuple(x.size // known if size == -1 else size for size in shape)
    if min(sizes, default=0) < 0 or math.prod(sizes) != x.size:
        raise InvalidArgument(
            f"expected a shape for the {x.size} elements of {x.shape}, with no negative size "
            f"but a single -1, got {shape}"
        )
    return x.reshape(sizes)


@op(ALL, widen=False)
def transpose(x: Value, axes: Permutation = None) -> Value:
    """Permutes the axes; by default, reverses them.

    >>> ow.transpose([[1, 2], [3, 4]])
    """
    if axes is not None and len(axes) != x.ndim:
        raise InvalidArgument(f"expected axes to name each axis of shape {x.shape}, got {axes}")
    return x.transpose(*(reversed(range(x.ndim)) if axes is None else some_axes(x, axes)))


@op(ALL, widen=False)
def broadcast_to(x: Value, shape: Sizes) -> Value:
    """Repeats `x` along new leading axes and axes of size 1.

    >>> ow.broadcast_to([1, 2], (2, 2))
    """
    pairs = zip(reversed(x.shape), reversed(as_shape(shape)), strict=False)
    if len(shape) < x.ndim or any(size not in (1, wanted) for size, wanted in pairs):
        raise InvalidArgument(f"expected a shape that {x.shape} broadcasts to, got {shape}")
    return x.broadcast_to(shape)


@op(ALL, widen=False)
def flip(x: Value, axis: Axes = None) -> Value:
    """Reverses the order along `axis`; by default, along every axis.

    >>> ow.flip([[1.0, 5.0], [3.0, 2.0]], axis=1)
    """
    return flipped(x, *some_axes(x, axis))


@op(ALL, widen=False)
def concat(xs: list[Value], axis: Axis = 0) -> Value:
    """Joins a list of tensors along `axis`.

    >>> ow.concat([[1, 2], [3]])
    """
    axis = one_axis(xs[0], axis)
    if len({(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in xs}) > 1:
        shapes = brief([x.shape for x in xs], 200)
        raise InvalidArgument(f"expected shapes that differ only along axis {axis}, got {shapes}")
    return joined(xs, axis)


@op(ALL, widen=False)
def stack(xs: list[Value], axis: Axis = 0) -> Value:
    """Joins a list of tensors of one shape along a new `axis`.

    >>> ow.stack([[1, 2], [3, 4]], axis=1)
    """
    shape = xs[0].shape
    if any(x.shape != shape for x in xs):
        raise InvalidArgument(f"expected equal shapes, got {brief([x.shape for x in xs], 200)}")
    if not -len(shape) - 1 <= axis <= len(shape):
        raise InvalidArgument(
            f"expected an axis from {-len(shape) - 1} to {len(shape)} for tensors of shape "
            f"{shape}, got axis {axis}"
        )
    axis %= len(shape) + 1
    return joined([x.reshape([*shape[:axis], 1, *shape[axis:]]) for x in xs], axis)


@op(ALL, widen=False)
def split(x: Value, sizes: Lengths, axis: Axis = 0) -> tuple[Value, ...]:
    """A tuple of pieces along `axis`: of these `sizes`, or of one size until the last.

    >>> ow.split([1, 2, 3, 4, 5], [2, 3])
    """
    axis = one_axis(x, axis)
    length = x.shape[axis]
    starts = range(0, length or 1, sizes or length or 1) if isinstance(sizes, int) else sizes
    if not 1 <= len(starts) <= _MOST_PIECES:
        raise InvalidArgument(
            f"expected 1 to {_MOST_PIECES} pieces of shape {x.shape}, got {len(starts)}"
        )
    lengths = [min(sizes, length - at) for at in starts] if isinstance(sizes, int) else sizes
    if sum(lengths) != length:
        raise InvalidArgument(
            f"expected sizes that add up to {length}, the size of axis {axis} of shape {x.shape}, "
            f"got {brief(sizes)}"
        )
    return tuple(parted(x, axis, lengths))


@op(ALL, widen=False)
def tile(x: Value, reps: Sizes) -> Value:
    """Repeats the whole of `x`, `reps` times along each of the last axes.

    >>> ow.tile([1, 2], (2, 2))
    """
    if min(reps, default=0) < 0:
        raise InvalidArgument(f"expected reps of 0 or more for shape {x.shape}, got {reps}")
    sizes, reps = (1,) * (len(reps) - x.ndim) + x.shape, (1,) * (x.ndim - len(reps)) + reps
    pairs = list(zip(reps, sizes, strict=True))
    shape = as_shape(map(math.prod, pairs))
    apart = x.reshape(n for size in sizes for n in (1, size))
    return apart.broadcast_to(tuple(n for pair in pairs for n in pair)).reshape(shape)


def _diagonals(x: Value, k: int) -> tuple[Value, int]:
    """Each element's column less its row, and `k` brought within what that can be."""
    if x.ndim < 2:
        raise InvalidArgument(f"expected x of rank 2 or more, got shape {x.shape}")
    rows, columns = x.shape[-2:]
    counts = iota(max(rows, columns))
    row, column = (sliced(counts, {0: slice(size)}) for size in (rows, columns))
    return column - row.reshape([rows, 1]), max(-rows, min(k, columns))


@op(ALL)
def tril(x: Value, k: Integer = 0) -> Value:
    """The matrices in the last two axes, with zeros above diagonal `k`.

    >>> ow.tril([[1, 2], [3, 4]])
    """
    diagonals, k = _diagonals(x, k)
    return WHERE(diagonals <= k, x, 0)


@op(ALL)
def triu(x: Value, k: Integer = 0) -> Value:
    """The matrices in the last two axes, with zeros below diagonal `k`.

    >>> ow.triu([[1, 2], [3, 4]], k=1)
    """
    diagonals, k = _diagonals(x, k)
    return WHERE(diagonals >= k, x, 0)


@op(ALL, widen=False)
def slice_(x: Value, starts: Bounds, stops: Bounds, steps: OptionalBounds = None) -> Value:
    """Python slicing of the leading axes, with None for an open end.

    >>> ow.slice([0, 1, 2, 3, 4], starts=[1], stops=[None], steps=[2])
    """
    steps = (None,) * len(starts) if steps is None else steps
    if not len(starts) == len(stops) == len(steps) <= x.ndim:
        raise InvalidArgument(
            f"expected starts, stops and steps of one length, at most the rank of shape {x.shape}, "
            f"got lengths {len(starts)}, {len(stops)} and {len(steps)}"
        )
    if 0 in steps:
        raise InvalidArgument(f"expected steps other than zero, got {steps}")
    return sliced(x, dict(enumerate(map(slice, starts, stops, steps))))


@op(ALL, widen=False)
def pad(x: Value, widths: Widths, value: Scalar = 0) -> Value:
    """Surrounds `x` with `value`. `widths` has one (before, after) pair per axis.

    >>> ow.pad([1, 2], [(1, 2)], value=9)
    """
    if len(widths) != x.ndim:
        raise InvalidArgument(
            f"expected one pair of widths per axis of shape {x.shape}, got {widths}"
        )
    as_shape(size + sum(width) for size, width in zip(x.shape, widths, strict=True))
    return padded(x, widths, scalar_tensor(value, x.dtype).item())


@op(ALL, widen=False)
def take(x: Value, indices: Indices, axis: Axis = 0) -> Value:
    """The entries at `indices` along `axis`. Negative indices count from the end.

    >>> ow.take([10, 20, 30], [2, 0, -1])
    """
    x = x.reshape(x.shape or [1])
    axis = one_axis(x, axis)
    picked = gather(x, checked_indices(indices, x.shape[axis], True, "take: index"), axis)
    return picked.reshape(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])
