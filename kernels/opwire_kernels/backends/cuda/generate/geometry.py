"""Index arithmetic: the integer type that a kernel counts in, and the tables that it reads."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ....dtypes import INT32, INT64, DType
from ....layout import Layout

BLOCK = 256
"""Threads in a block, unless a template has a reason for another number."""

VECTOR_BYTES = 16

MULTIPROCESSORS = 132
"""An H100's. Plans aim to fill that card, and never depend on the one at hand."""

_RANKS = (1, 3, 6, 12)
# Threads of the last block, and a loop's last step, count past the end before they stop.
_INT32_REACH = 2**31 - 2**26


class LaunchBounds(NamedTuple):
    """A kernel's `__launch_bounds__`, which decide how many registers it may use."""

    most_threads: int
    least_blocks: int = 1
    """On one multiprocessor. Left unsaid, ptxas spills registers to fit more in."""


USUAL_BOUNDS = LaunchBounds(BLOCK)


class IndexTable(NamedTuple):
    """A struct of the prelude that holds nothing but indices."""

    template: str
    rank: int
    values: tuple[int, ...]


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def power_of_two(count: int) -> int:
    """The least that is not below `count`."""
    return 1 << (count - 1).bit_length()


def index_dtype(layouts: Iterable[Layout]) -> DType:
    """int32, which is faster, if no position and no distance from a first element overflows it."""
    reach = 0
    for shape, strides, _ in layouts:
        span = sum(size * abs(stride) for size, stride in zip(shape, strides, strict=True))
        farthest = span - sum(map(abs, strides))
        reach = max(reach, math.prod(shape), farthest, *map(abs, strides))
    return INT32 if reach < _INT32_REACH else INT64


def padded_rank(rank: int, least: int = 1) -> int:
    """Kernels come in few ranks, so that shapes share them; spare axes have size 1."""
    return next((padded for padded in _RANKS if padded >= max(rank, least)), rank)


def space(sizes: Sequence[int], rank: int, index: DType) -> IndexTable:
    """An `ow::Space`, which divides by each size as Granlund and Montgomery do."""
    bits = 8 * index.itemsize
    values: list[int] = []
    for size in (1,) * (rank - len(sizes)) + tuple(sizes):
        shift = (size - 1).bit_length()
        multiplier = (((1 << shift) - size) << bits) // size + 1
        signed = multiplier - (multiplier >> (bits - 1) << bits)
        values += size, signed, shift
    return IndexTable("Space", rank, tuple(values))


def strides(steps: Sequence[int], rank: int) -> IndexTable:
    """An `ow::Strides`."""
    return IndexTable("Strides", rank, (0,) * (rank - len(steps)) + tuple(steps))


def sizes_in_packs(sizes: Sequence[int], vector: int) -> tuple[int, ...]:
    """`sizes`, with the last axis counted in whole packs of `vector` elements."""
    return (*sizes[:-1], sizes[-1] // vector) if sizes else ()


def steps_in_packs(steps: Sequence[int], vector: int) -> tuple[int, ...]:
    """The strides that go with `sizes_in_packs`."""
    return (*steps[:-1], steps[-1] * vector) if steps else ()
