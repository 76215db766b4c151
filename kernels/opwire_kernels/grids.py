"""The sizes of a CUDA launch, and the limits on them that all GPUs share."""

import functools
from typing import TypeAlias

from .errors import InvalidArgument

MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_BLOCK = (1024, 1024, 64)
MAX_THREADS = 1024

Dim3: TypeAlias = tuple[int, int, int]


@functools.lru_cache(1024)
def check_launch(grid: Dim3, block: Dim3) -> None:
    """Holds a launch to the limits that all CUDA GPUs share."""
    if not all(0 <= size <= most for size, most in zip(grid, MAX_GRID, strict=True)):
        raise InvalidArgument(f"expected a grid of at most {MAX_GRID} blocks, got {grid}")
    within = all(1 <= size <= most for size, most in zip(block, MAX_BLOCK, strict=True))
    if not within or block[0] * block[1] * block[2] > MAX_THREADS:
        raise InvalidArgument(
            f"expected a block of 1 to {MAX_THREADS} threads, at most {MAX_BLOCK}, got {block}"
        )
