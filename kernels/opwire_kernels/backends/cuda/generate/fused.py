"""The launches for one fused group: which template it takes, and in how many stages."""

import math
from dataclasses import replace

from ....compiler import rewrite, stages
from ....compiler.plan import Kernel, Load
from . import groups
from .elementwise import elementwise
from .geometry import MULTIPROCESSORS, ceil_div
from .packing import ragged_packs, whole_packs
from .reduction import reduction
from .tiling import RowTiling, choose_tiling
from .work import Launch, PlanMemory

_MOST_STORES = 64
"""With the planner's own bounds, this keeps pointers and constants within the parameter limit."""
_ENOUGH_BLOCKS = 512
"""With fewer, a large GPU cannot keep its memory busy."""
_ENOUGH_WIDE_BLOCKS = 2 * MULTIPROCESSORS
"""The same for the larger blocks of a kernel that passes over its rows several times."""
_SPLIT_BLOCKS = 4096
"""What a split aims for: enough waves of blocks that an unfilled last one costs little."""
_TRIPS_WORTH_SPLITTING = 16
_TRIPS_PER_PART = 4
_WORTH_STREAMING = 8192
"""A loop that reads such a row once beats registers, which hold few of them at a time."""
_WORTH_PEELING = 2**20
"""In elements. Below it, further launches cost more than idle multiprocessors do."""


def fused(kernel: Kernel, memory: PlanMemory) -> list[Launch]:
    body = [
        groups.PositionLoad(*x) if isinstance(x, Load) and x.access.buffer in memory.counting else x
        for x in kernel.body
    ]
    kernel = replace(kernel, body=tuple(body))
    launches = []
    for start in range(0, len(kernel.stores), _MOST_STORES):
        part = rewrite.storing(kernel, kernel.stores[start : start + _MOST_STORES])
        launches += _along_rows(part, memory) if part.reduced else _elementwise(part, memory)
    return launches


def _elementwise(kernel: Kernel, memory: PlanMemory) -> list[Launch]:
    """Long rows that are not whole packs go to the row template, which can align each."""
    kernel = groups.arranged(kernel, kernel.stores[0].access)
    if len(kernel.shape) > 1 and whole_packs(kernel, -1, lambda _: True).vector == 1:
        rows = rewrite.viewed(kernel, kernel.shape, (len(kernel.shape) - 1,), tuple)
        if ragged_packs(rows) and _can_fill_the_device(choose_tiling(rows)):
            return _along_rows(rows, memory)
    return [elementwise(kernel, memory)]


def _can_fill_the_device(tiling: RowTiling) -> bool:
    return tiling.blocks >= MULTIPROCESSORS or tiling.trips >= _TRIPS_WORTH_SPLITTING


def _along_rows(kernel: Kernel, memory: PlanMemory) -> list[Launch]:
    """One launch, unless rows are too few and too long. Then each pass is split among blocks."""
    kernel = groups.arranged(kernel, groups.largest_access(kernel))
    tiling, running = choose_tiling(kernel), stages.with_running_extrema(kernel)
    streams = rewrite.count_passes(running) == 1 and kernel.shape[-1] >= _WORTH_STREAMING
    if tiling.resident and not streams:
        return [reduction(kernel, memory, tiling)]
    kernel, tiling = running, choose_tiling(running)
    if rewrite.count_passes(kernel) > 1:
        if tiling.blocks < _ENOUGH_WIDE_BLOCKS and math.prod(kernel.shape) >= _WORTH_PEELING:
            peeled = stages.peel(kernel, memory.scratch)
            return [launch for stage in peeled for launch in _along_rows(stage, memory)]
    elif tiling.blocks < _ENOUGH_BLOCKS and tiling.trips >= _TRIPS_WORTH_SPLITTING:
        usual = min(_SPLIT_BLOCKS // tiling.blocks, tiling.trips // _TRIPS_PER_PART)
        parts = max(usual, min(ceil_div(MULTIPROCESSORS, tiling.blocks), tiling.trips))
        first, second = stages.split(kernel, memory.scratch, parts)
        launches = [reduction(first, memory, choose_tiling(first), parts)]
        if second.stores:
            second = groups.arranged(second, groups.largest_access(second))
            launches.append(reduction(second, memory, choose_tiling(second)))
        return launches
    return [reduction(kernel, memory, tiling)]
