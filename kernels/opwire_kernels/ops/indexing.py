"""Ops that read or add to single elements by index. Sums are made in a fixed order."""

from ..dtypes import ALL, INT64, NUMBERS
from ..errors import InvalidArgument
from ..layout import Layout
from ..primitives.base import Value
from ..primitives.library import checked_indices, gather, scattered
from ..primitives.movement import sliced
from ..program import Shape
from .attributes import Axis
from .axes import one_axis
from .reductions import positions
from .registry import Indices, op


def _flat_places(indices: Value, shape: Shape, axis: int) -> Value:
    """Where in a dense tensor of `shape` each of the checked `indices` along `axis` leads."""
    strides = Layout.dense(shape).strides
    places = indices * strides[axis]
    for other, size in enumerate(shape):
        if other != axis and size > 1:
            places = places + positions(indices, (other,)).astype(INT64) * strides[other]
    return places.reshape([places.size])


def picked_along(x: Value, indices: Value, axis: int) -> Value:
    """`take_along_axis`, for checked indices that have the result's shape."""
    places = _flat_places(indices, x.shape, axis)
    return gather(x.reshape([x.size]), places, 0).reshape(indices.shape)


def _added(x: Value, sums: Value) -> Value:
    """`x + sums`, in a form that leaves a -0.0 as it is where nothing is added."""
    return x - (0 - sums)


@op(ALL, widen=False)
def take_along_axis(x: Value, indices: Indices, axis: Axis = -1) -> Value:
    """Each row's elements at its own `indices` along `axis`. The other axes broadcast.

    Negative indices count from the end.

    >>> ow.take_along_axis([[10, 20], [30, 40]], [[1], [0]])
    """
    axis = one_axis(x, axis)
    pairs = list(enumerate(zip(x.shape, indices.shape, strict=False)))
    clash = any(at != axis and 1 not in pair and pair[0] != pair[1] for at, pair in pairs)
    if indices.ndim != x.ndim or clash:
        raise InvalidArgument(
            f"expected x and indices of one rank, whose axes other than {axis} broadcast, "
            f"got {x.shape} and {indices.shape}"
        )
    shape = tuple(own if at != axis and theirs == 1 else theirs for at, (own, theirs) in pairs)
    checked = checked_indices(indices, x.shape[axis], True, "take_along_axis: index")
    return picked_along(x, checked.reshape(indices.shape).broadcast_to(shape), axis)


@op(NUMBERS)
def index_add(x: Value, indices: Indices, updates: Value, axis: Axis = 0) -> Value:
    """`x`, with entry `i` of `updates` added to entry `indices[i]`, both along `axis`.

    >>> ow.index_add([0, 0, 0], [2, 0, 2], [1, 10, 100])
    """
    axis = one_axis(x, axis)
    wanted = (*x.shape[:axis], indices.size, *x.shape[axis + 1 :])
    if indices.ndim > 1 or updates.shape != wanted:
        raise InvalidArgument(
            f"expected a vector of indices, and updates of shape {wanted} for x {x.shape}, "
            f"got indices {indices.shape} and updates {updates.shape}"
        )
    checked = checked_indices(indices, x.shape[axis], False, "index_add: index")
    return _added(x, scattered(updates, checked, x.shape, axis))


@op(NUMBERS)
def scatter_add(x: Value, indices: Indices, updates: Value, axis: Axis = 0) -> Value:
    """`x`, with each element of `updates` added where its own index along `axis` says.

    Updates beyond the shape of `indices` are left out.

    >>> ow.scatter_add([[0, 0], [0, 0]], [[1, 0], [1, 1]], [[1, 2], [10, 20]])
    """
    axis = one_axis(x, axis)
    sizes = enumerate(zip(indices.shape, updates.shape, x.shape, strict=False))
    fits = all(n <= given and (at == axis or n <= own) for at, (n, given, own) in sizes)
    if not (x.ndim == indices.ndim == updates.ndim and fits):
        raise InvalidArgument(
            f"expected tensors of one rank, with indices no larger than updates, nor than x but "
            f"along axis {axis}, got x {x.shape}, indices {indices.shape} and updates "
            f"{updates.shape}"
        )
    checked = checked_indices(indices, x.shape[axis], False, "scatter_add: index")
    places = _flat_places(checked.reshape(indices.shape), x.shape, axis)
    used = sliced(updates, dict(enumerate(map(slice, indices.shape))))
    return _added(x, scattered(used, places, (x.size,), 0).reshape(x.shape))
