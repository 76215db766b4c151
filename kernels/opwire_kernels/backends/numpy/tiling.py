"""Cuts a kernel's shape into tiles whose intermediate values stay in the cache."""

import math
from collections.abc import Sequence

from ...program import Shape

# 1 MiB of float32. A few such arrays stay in the cache, and each NumPy call is long beside the
# hand-over of the GIL between threads, which made tiles of a quarter this size 1.5 times slower.
TILE_ELEMENTS = 1 << 18


class Tiling:
    """Tiles that follow C order. They depend on the shape alone, so a result's bits do too."""

    def __init__(self, shape: Shape, whole: Sequence[int] = (), scale: int = 1) -> None:
        """No tile cuts the axes in `whole`. `scale` enlarges tiles."""
        extents, room = [], TILE_ELEMENTS * scale
        for axis in reversed(range(len(shape))):
            extent = shape[axis] if axis in whole else max(1, min(shape[axis], room))
            extents.append(extent)
            room = room // extent if extent == shape[axis] else 0
        self.extents = tuple(reversed(extents))
        self._counts = [-(-size // step) for size, step in zip(shape, self.extents, strict=True)]
        self._shape = shape

    def count(self, axes: Sequence[int]) -> int:
        """How many tiles there are along `axes` together."""
        return math.prod(self._counts[axis] for axis in axes)

    def place(self, tile: list[slice], axes: Sequence[int], number: int) -> None:
        """Sets `tile` to the `number`th tile along `axes`."""
        for axis in reversed(axes):
            number, position = divmod(number, self._counts[axis])
            start = position * self.extents[axis]
            tile[axis] = slice(start, min(start + self.extents[axis], self._shape[axis]))
