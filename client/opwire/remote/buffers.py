"""Allocates memory for replies, and reuses it, since page faults are most of its cost."""

import weakref
from collections import deque

import numpy as np

from opwire_kernels.dtypes import Array
from opwire_kernels.errors import BadResponse
from opwire_kernels.wire import ALIGNMENT

_HUGE_PAGE = 2 << 20

# `malloc` keeps smaller blocks mapped, and NumPy asks for huge pages for larger ones. Those in
# between often go back to the system, and faulting them in again takes longer than the transfer.
_RECYCLED_SIZES = range(128 << 10, 2 * _HUGE_PAGE)
_spare: deque[memoryview] = deque(maxlen=4)


def allocate(size: int) -> memoryview:
    """Aligned, writable memory to which nothing else refers."""
    alignment = _HUGE_PAGE if size >= 2 * _HUGE_PAGE else ALIGNMENT
    try:
        memory = _memory(size + alignment)
    except MemoryError:
        raise BadResponse(f"there is no memory for a reply of {size} bytes") from None
    start = -memory.ctypes.data % alignment
    return memory.data[start : start + size]


def _memory(size: int) -> Array:
    if size not in _RECYCLED_SIZES:
        return np.empty(size, np.uint8)
    block = _take_spare(size) or np.empty(size, np.uint8).data
    # Every view of the reply keeps this array alive, and the block is spare only once it is gone.
    memory = np.frombuffer(block, np.uint8)
    weakref.finalize(memory, _spare.append, block).atexit = False
    return memory


def _take_spare(size: int) -> memoryview | None:
    """Takes only a block that fits closely, since results may hold it for a long time."""
    for _ in range(len(_spare)):
        try:
            block = _spare.pop()
        except IndexError:
            break
        if size <= len(block) <= size + size // 4:
            return block
        _spare.appendleft(block)
    return None
