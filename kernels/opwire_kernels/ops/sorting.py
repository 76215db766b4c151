"""Sorting, and the largest or smallest few."""

import math

from ..dtypes import NUMBERS, ORDERED
from ..errors import InvalidArgument
from ..primitives.base import Value, with_gradient
from ..primitives.movement import padded
from ..primitives.sorting import order_of, ranks_in
from .attributes import Axis, Flag, Natural
from .axes import reduced_axes
from .indexing import picked_along
from .registry import op


def _first(x: Value, count: int | None, axis: int, descending: bool) -> tuple[Value, Value]:
    """The first `count` in order along `axis`, and their positions. A 0-d tensor is one row."""
    axes = reduced_axes(x, axis)
    others = [at for at in range(x.ndim) if at not in axes]
    moved = x.transpose(*others, *axes)
    rows = moved.reshape([math.prod(moved.shape[:-1]), math.prod(moved.shape[-1:])])
    length = rows.shape[1]
    count = length if count is None else count
    if not (count <= length if x.ndim else count == 1):
        raise InvalidArgument(
            f"expected k of at most {length}, the size of axis {axis} of shape {x.shape}, "
            f"got {count}"
        )
    order = order_of(rows, count, descending)

    def gradient(g: Value) -> list[Value]:
        with_zero = padded(g, [(0, 0), (0, int(count < length))], 0)
        return [picked_along(with_zero, ranks_in(order, length), 1)]

    def back(y: Value) -> Value:
        y = y.reshape([*moved.shape[:-1], count][: x.ndim])
        return y.transpose(*map([*others, *axes].index, range(x.ndim)))

    return back(with_gradient(picked_along(rows, order, 1), [rows], gradient)), back(order)


@op(ORDERED, widen=False)
def sort(x: Value, axis: Axis = -1, descending: Flag = False) -> tuple[Value, Value]:
    """The values in order along `axis`, and their positions. It is stable; NaN is largest.

    >>> ow.sort([3.0, 1.0, 2.0, 1.0])
    """
    return _first(x, None, axis, descending)


@op(NUMBERS, widen=False)
def topk(x: Value, k: Natural, axis: Axis = -1, largest: Flag = True) -> tuple[Value, Value]:
    """The `k` largest or smallest along `axis`, in `sort`'s order, and their positions.

    >>> ow.topk([3.0, 1.0, 5.0, 3.0], 2)
    """
    return _first(x, k, axis, largest)
