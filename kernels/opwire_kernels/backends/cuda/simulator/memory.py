"""The simulator's device memory: poisoned when new, with guard bytes around every buffer."""

import bisect
import ctypes
import os
import random
from collections.abc import Sequence

import numpy as np

from ....errors import OutOfMemory
from ..base import offsets_of
from ..device import ALIGNMENT, DeviceBuffer
from ..transfers import GAP_BYTES

TOTAL_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

# Random, since a kernel that overruns is likely to copy or compute any constant pattern.
_GUARD = random.Random(0).randbytes(GAP_BYTES // 2)
_MARGIN = 4096
"""At both ends of an allocation, so that a modest overrun lands in memory of our own."""


class Allocation:
    """The owner of one or more neighbouring buffers."""

    def __init__(self, sizes: Sequence[int]) -> None:
        *offsets, self.nbytes = offsets_of(sizes)
        try:
            if self.nbytes > TOTAL_BYTES:
                raise MemoryError
            self._memory = np.full(self.nbytes + 2 * _MARGIN + ALIGNMENT, 0xFF, np.uint8)
        except MemoryError:
            raise OutOfMemory(f"cuda-sim cannot allocate {self.nbytes:,} bytes") from None
        first = self._memory.ctypes.data + _MARGIN
        self._starts = [first + -first % ALIGNMENT + offset for offset in offsets]
        self._sizes = list(sizes)

    def buffers(self) -> list[DeviceBuffer]:
        return [
            DeviceBuffer(*extent, self) for extent in zip(self._starts, self._sizes, strict=True)
        ]

    def extent(self, address: int) -> tuple[int, int]:
        """The start and end of the buffer that `address` points into."""
        index = max(bisect.bisect_right(self._starts, address) - 1, 0)
        return self._starts[index], self._starts[index] + self._sizes[index]


def arm(buffer: DeviceBuffer) -> None:
    """Writes the guards. This is done before each launch, as packed uploads run over them."""
    start, end = buffer.owner.extent(buffer.address)
    ctypes.memmove(start - len(_GUARD), _GUARD, len(_GUARD))
    ctypes.memmove(end, _GUARD, len(_GUARD))


def breach(buffer: DeviceBuffer) -> str | None:
    """Which guard has changed since `arm`, if any."""
    start, end = buffer.owner.extent(buffer.address)
    if ctypes.string_at(end, len(_GUARD)) != _GUARD:
        return "past the end"
    if ctypes.string_at(start - len(_GUARD), len(_GUARD)) != _GUARD:
        return "before the start"
    return None
