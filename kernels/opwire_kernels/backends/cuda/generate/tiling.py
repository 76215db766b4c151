"""How the rows of a reduction are dealt out to threads.

It depends on the plan alone, never on the device or on addresses, because it fixes the order of
additions, and so the bits of the result.
"""

import math
from typing import NamedTuple

from ....compiler import rewrite
from ....compiler.plan import Kernel, Load, Reduce
from ....grids import Dim3
from ..device import WARP_SIZE
from . import groups
from .geometry import BLOCK, MULTIPROCESSORS, USUAL_BOUNDS, LaunchBounds, ceil_div, power_of_two
from .packing import (
    Packing,
    any_packs,
    choose_items,
    loaded_registers,
    most_elements,
    ragged_packs,
    registers,
    whole_packs,
)
from .passes import plan_passes

WIDE_BLOCK = 512
"""The most threads on one row. It leaves each of them 128 registers."""

_RESIDENT_TIERS = ((4, 64), (8, 64), (16, 64))
"""Ways to hold a row in registers, tried in turn: the most packs, and registers, of a thread."""
_MOST_ACCUMULATORS = 32
_LIGHT_INSTRUCTIONS = 24
_LIGHT_REGISTERS = 32
_NEAR_WINDOWS = 4
_SHORT_COLUMN = 64


class RowTiling(NamedTuple):
    """`lanes` threads share a row, and a block has `teams` of those."""

    down_columns: bool
    """Whether neighbouring threads, and the elements of a pack, are in neighbouring rows."""
    resident: bool
    """Whether `items` packs for each lane cover the row; if not, each pass is a loop."""
    packing: Packing
    items: int
    lanes: int
    teams: int
    rows: int
    width: int
    """Like `rows`, in packs if they lie that way."""
    bounds: LaunchBounds = USUAL_BOUNDS

    @property
    def rows_per_thread(self) -> int:
        return self.packing.vector if self.down_columns else 1

    @property
    def block(self) -> Dim3:
        return (self.teams, self.lanes, 1) if self.down_columns else (self.lanes, self.teams, 1)

    @property
    def blocks(self) -> int:
        return ceil_div(self.rows, self.teams)

    @property
    def trips(self) -> int:
        """Round a pass's loop, for a block that has whole rows."""
        return ceil_div(self.width, self.lanes * self.items)


def choose_tiling(kernel: Kernel) -> RowTiling:
    """For an arranged kernel, so that its largest operand is read in whole cache lines."""
    first = kernel.reduced[0]
    rows, width = math.prod(kernel.shape[:first]), math.prod(kernel.shape[first:])
    if first and _lies_in_columns(kernel):
        return _columns(kernel, rows, width)
    packs = any_packs if len(kernel.reduced) > 1 else whole_packs
    packing = packs(kernel, -1, lambda access: not rewrite.is_per_row(access, kernel.reduced))
    several = rewrite.count_passes(kernel) > 1
    held = _held_registers(kernel, packing)
    items = _resident_items(held, packing.vector, width // packing.vector) if several else 0
    running = any(isinstance(x, Reduce) and x.leader is not None for x in kernel.body)
    resident = 0 < items * packing.vector <= most_elements(kernel) and not running
    if not resident:
        packing = (packing.vector == 1 and ragged_packs(kernel)) or packing
        items = choose_items(kernel, packing, most=4 if packing.vector > 1 else 8)
        held = loaded_registers(kernel, packing)
    light = packing.vector > 1 and _is_light(kernel, held * items)
    bounds = LaunchBounds(WIDE_BLOCK, 2 if light else 1) if several else USUAL_BOUNDS
    width //= packing.vector
    lanes = min(ceil_div(width, items), bounds.most_threads)
    lanes = power_of_two(lanes) if lanes < WARP_SIZE else ceil_div(lanes, WARP_SIZE) * WARP_SIZE
    # Shuffles need whole warps, even where there are too few rows for one.
    teams = max(1, WARP_SIZE // lanes, min(BLOCK // lanes, power_of_two(rows)))
    return RowTiling(False, resident, packing, items, lanes, teams, rows, width, bounds)


def _lies_in_columns(kernel: Kernel) -> bool:
    """Whether neighbouring threads do better in neighbouring rows."""
    guide, last_kept = groups.largest_access(kernel), kernel.reduced[0] - 1
    between, within = groups.distance(guide, last_kept), groups.distance(guide, -1)
    if len(kernel.reduced) > 1 and max(between, within) <= _NEAR_WINDOWS:
        # An image's windows are about as close either way, so the longer axis decides.
        return kernel.shape[last_kept] >= kernel.shape[-1]
    return between <= within


def _columns(kernel: Kernel, rows: int, width: int) -> RowTiling:
    packing = any_packs(kernel, kernel.reduced[0] - 1, lambda _: True)
    accumulators = sum(registers(x.dtype) for x in kernel.body if isinstance(x, Reduce))
    if packing.vector * accumulators > _MOST_ACCUMULATORS:
        packing = Packing(packing.axis)
    rows //= packing.vector
    items = choose_items(kernel, packing, most=4 if packing.vector > 1 else 8)
    lanes = min(BLOCK // min(WARP_SIZE, power_of_two(rows)), power_of_two(ceil_div(width, items)))
    if width <= _SHORT_COLUMN and rows >= 2 * MULTIPROCESSORS * BLOCK:
        lanes = 1  # The device is full as it is, and a thread that works alone needs no barrier.
    teams = min(BLOCK // lanes, power_of_two(rows))
    return RowTiling(True, False, packing, items, lanes, teams, rows, width)


def _held_registers(kernel: Kernel, packing: Packing) -> int:
    """The most that each pack of a resident row occupies at one time."""

    def size(values: set[int]) -> int:
        return sum(packing.registers(kernel.body[value]) for value in values)

    busiest, inherited = 1, set[int]()
    for step in plan_passes(kernel, resident=True):
        loads = {value for value in step.values if isinstance(kernel.body[value], Load)}
        loads.difference_update(step.deferred(kernel))
        # A pass's loads all arrive before it gives up anything that it inherited.
        busiest = max(busiest, size(inherited | loads), size(step.outliving))
        inherited = step.outliving
    return busiest


def _resident_items(held: int, vector: int, width: int) -> int:
    """The packs for each thread with which one block holds a row in registers, or 0."""
    for most_packs, most_registers in _RESIDENT_TIERS:
        items = min(most_packs if vector > 1 else 2 * most_packs, most_registers // held)
        if items * WIDE_BLOCK >= width:
            return items
    return 0


def _is_light(kernel: Kernel, held: int) -> bool:
    """Whether 64 registers will do. Then one block can load its row while another computes."""
    narrow = all(registers(instruction.dtype) == 1 for instruction in kernel.body)
    short = len(kernel.body) <= _LIGHT_INSTRUCTIONS and len(kernel.stores) == 1
    return narrow and short and held <= _LIGHT_REGISTERS
