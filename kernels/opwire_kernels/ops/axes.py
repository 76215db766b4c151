"""Axis arguments, checked against a tensor."""

import math
from collections.abc import Sequence

from ..errors import InvalidArgument
from ..primitives.base import Value


def one_axis(x: Value, axis: int) -> int:
    if not -x.ndim <= axis < x.ndim:
        wanted = f"an axis from {-x.ndim} to {x.ndim - 1}" if x.ndim else "no axis"
        raise InvalidArgument(f"expected {wanted} for shape {x.shape}, got axis {axis}")
    return axis % x.ndim


def some_axes(x: Value, axis: int | Sequence[int] | None) -> tuple[int, ...]:
    """Distinct axes, none negative; None means all."""
    if axis is None:
        return tuple(range(x.ndim))
    axes = tuple(one_axis(x, each) for each in ([axis] if isinstance(axis, int) else axis))
    if len(set(axes)) < len(axes):
        raise InvalidArgument(f"expected each axis of shape {x.shape} at most once, got {axis}")
    return axes


def reduced_axes(x: Value, axis: int | Sequence[int] | None) -> tuple[int, ...]:
    """As `some_axes`, but a 0-d tensor takes axis 0 or -1, as in NumPy's and PyTorch's sums."""
    return () if x.ndim == 0 and axis in (0, -1, (0,), (-1,)) else some_axes(x, axis)


def count(x: Value, axes: Sequence[int]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def dropped(y: Value, axes: Sequence[int], keepdims: bool) -> Value:
    """A reduction's result without its axes of size 1, unless they are to be kept."""
    if keepdims:
        return y
    return y.reshape(size for axis, size in enumerate(y.shape) if axis not in axes)
