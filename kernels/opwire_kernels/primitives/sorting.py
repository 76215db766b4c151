"""The order of a row's elements. Ties keep their order, the zeros are equal, and NaN is largest."""

import numpy as np

from ..dtypes import FLOATS, INT64, UINT64, Array
from .base import Library, Value

_POSITION_BITS = 32


def _keys(x: Array, descending: bool) -> Array:
    """Unsigned numbers whose ascending order is the one wanted."""
    bits = x.view(f"u{x.itemsize}")
    top = bits.dtype.type(1 << (8 * x.itemsize - 1))
    if x.dtype in FLOATS:
        size = bits & ~top
        keys = np.where(bits >= top, top - size, top + size)
        keys[size > np.array(np.inf, x.dtype).view(bits.dtype)] = np.iinfo(bits.dtype).max
    else:
        keys = bits ^ top if x.dtype.kind == "i" else bits
    return np.asarray(~keys if descending else keys)


def _order(x: Array, out: Array, descending: bool) -> None:
    keys, length, count = _keys(x, descending), x.shape[1], out.shape[1]
    if x.itemsize > 4 or length > 2**_POSITION_BITS:
        out[...] = np.argsort(keys, kind="stable")[:, :count]
        return
    # With its position in its low bits no key has an equal, so NumPy's fastest sort will do.
    packed = out.view(UINT64) if count == length else np.empty(x.shape, UINT64)
    np.left_shift(keys, _POSITION_BITS, out=packed, dtype=UINT64)
    packed |= np.arange(length, dtype=np.uint32)
    if count < length:
        packed.partition(count - 1)
    first = packed[:, :count]
    first.sort()
    np.bitwise_and(first, 2**_POSITION_BITS - 1, out=out.view(UINT64))


def _ranks(order: Array, out: Array) -> None:
    out[...] = order.shape[1]
    np.put_along_axis(out, order, np.arange(order.shape[1]), 1)


ORDER = Library("order", _order)
"""Numbers or bools (rows, n) -> int64 (rows, count): where each row's first `count` are."""
RANKS = Library("ranks", _ranks)
"""An order (rows, count) -> int64 (rows, n): each element's place in it, or else `count`."""


def order_of(rows: Value, count: int, descending: bool) -> Value:
    return Value(ORDER, [rows], (rows.shape[0], count), INT64, {"descending": descending})


def ranks_in(order: Value, length: int) -> Value:
    return Value(RANKS, [order], (order.shape[0], length), INT64)
