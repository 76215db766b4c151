"""Decoding many jobs or results at once where they differ only in their tensors' data.

That is what a loop of calls makes. Such entries lie at even steps in a message, so one comparison
shows that all would decode as the first did, and one strided array holds all their tensors.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Raw

from ..dtypes import BOOL, UINT8, Array
from .tensors import Buffer, address

_STRETCH = 256
# With fewer entries or larger ones, there is nothing to gain.
_FEWEST = 16
_LARGEST_BYTES = 64 << 10


def stretches(start: int, stop: int) -> Iterator[slice]:
    """The entries to try together. The first is alone, since its padding is its own."""
    if start < stop:
        yield slice(start, start + 1)
    for first in range(start + 1, stop, _STRETCH):
        yield slice(first, first + _STRETCH)


def repeated_tensors(
    message: Buffer, entries: Sequence[Raw], tensors: Sequence[Array | None]
) -> Iterator[tuple[Array, ...]] | None:
    """The tensors of each of some adjacent `entries`, given those of the first, in order.

    None unless the entries are the same in all other bytes.
    """
    size = len(entries[0])
    if len(entries) < _FEWEST or size > _LARGEST_BYTES or set(map(len, entries)) != {size}:
        return None
    origin = address(entries[0])
    start = origin - address(message)
    rows = np.ndarray((len(entries), size), UINT8, message, start)
    columns, position = [], 0
    for x in tensors:
        # Bools need their data checked, and the rows of a 1-d array are not arrays.
        if x is None or x.dtype is BOOL or not x.ndim or not x.size or size % x.itemsize:
            return None
        offset = x.ctypes.data - origin
        # One that was misaligned is a copy, and lies elsewhere.
        if not position <= offset <= size - x.nbytes or _differ(rows[:, position:offset]):
            return None
        shape, strides = (len(entries), *x.shape), (size, *x.strides)
        columns.append(np.ndarray(shape, x.dtype, message, start + offset, strides))
        position = offset + x.nbytes
    if not columns or _differ(rows[:, position:]):
        return None
    return zip(*columns, strict=True)


def _differ(rows: Array) -> bool:
    return rows.tobytes() != rows[:1].tobytes() * len(rows)
