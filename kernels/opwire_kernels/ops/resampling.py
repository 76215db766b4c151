"""Ops that bring an image to a given size. They work on its rows, and then on its columns."""

import numpy as np

from ..dtypes import FLOAT32, FLOATS, INT64
from ..errors import InvalidArgument
from ..primitives.base import Value
from ..primitives.elementwise import FLOOR_DIVIDE, MAXIMUM, MINIMUM, WHERE
from ..primitives.library import gather, iota
from ..program import as_shape
from .attributes import ImageFormat, Interpolation, Pair
from .images import image_axes, pair
from .registry import op


def _changes(x: Value, size: Pair, data_format: str) -> list[tuple[int, int]]:
    """Each axis whose length changes, with its new length. One that shrinks more comes first."""
    axes = image_axes(x, data_format)
    if any(x.shape[axis] == 0 for axis in axes):
        raise InvalidArgument(f"expected an image of at least 1 by 1, got shape {x.shape}")
    changes = [(axis, n) for axis, n in zip(axes, pair(size), strict=True) if n != x.shape[axis]]
    for axis, length in changes:
        as_shape([x.shape[axis], length])  # Positions are worked out from their product.
    return sorted(changes, key=lambda change: change[1] / x.shape[change[0]])


def _entries(x: Value, axis: int, indices: Value) -> Value:
    """As `take`, with an index past the end standing for the last entry."""
    inside = MINIMUM(indices, x.shape[axis] - 1).reshape([indices.size])
    return gather(x, inside, axis).reshape(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])


def _spread(values: Value, x: Value, axis: int) -> Value:
    """`values`, which stand in for one axis of `x`, shaped to broadcast against the others."""
    return values.reshape(values.shape + (1,) * (x.ndim - 1 - axis))


def _nearest(x: Value, axis: int, length: int) -> Value:
    # PyTorch works the position out in float32, and its rounding decides at some sizes.
    scale = float(np.float32(x.shape[axis]) / np.float32(length))
    return _entries(x, axis, (iota(length).astype(FLOAT32) * scale).astype(INT64))


def _interpolated(x: Value, axis: int, length: int) -> Value:
    # Positions count in units of 1 / (2 * length), in which they are whole numbers.
    unit = 2 * length
    centres = MAXIMUM((iota(length).astype(INT64) * 2 + 1) * x.shape[axis] - length, 0)
    below = FLOOR_DIVIDE(centres, unit)
    past = centres - below * unit
    low, high = (_spread(each.astype(x.dtype) / unit, x, axis) for each in (unit - past, past))
    return _entries(x, axis, below) * low + _entries(x, axis, below + 1) * high


def _averaged(x: Value, axis: int, length: int) -> Value:
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    shape = (*before, length, *after)
    if size % length == 0:
        bins = x.reshape([*before, length, size // length, *after])
        return bins.sum(axis + 1).reshape(shape) / (size // length)
    ends = iota(length).astype(INT64).reshape([length, 1]) * size
    start, stop = FLOOR_DIVIDE(ends, length), FLOOR_DIVIDE(ends + (size + length - 1), length)
    taps = start + iota(size // length + 2).astype(INT64)
    sums = WHERE(_spread(taps < stop, x, axis), _entries(x, axis, taps), 0).sum(axis + 1)
    return (sums / _spread((stop - start).astype(x.dtype), x, axis)).reshape(shape)


@op(FLOATS)
def adaptive_avg_pool2d(x: Value, size: Pair, data_format: ImageFormat = "NCHW") -> Value:
    """Averages over bins that cover an image, so that the result has `size`.

    Of `m` bins on `n` elements, bin `i` runs from `floor(i * n / m)` up to
    `ceil((i + 1) * n / m)`.

    >>> ow.adaptive_avg_pool2d(np.arange(5.0).reshape(1, 1, 1, 5), (1, 2))
    """
    for axis, length in _changes(x, size, data_format):
        x = _averaged(x, axis, length)
    return x


@op(FLOATS)
def resize(
    x: Value, size: Pair, mode: Interpolation = "nearest", data_format: ImageFormat = "NCHW"
) -> Value:
    """Images at another `size`, as PyTorch's `interpolate` gives them by default.

    >>> ow.resize(np.array([[[[0.0, 4.0]]]]), (1, 4), "bilinear")
    """
    for axis, length in _changes(x, size, data_format):
        x = (_nearest if mode == "nearest" else _interpolated)(x, axis, length)
    return x
