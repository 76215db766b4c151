"""How the rows of a reduction are dealt out to threads.

It depends on the plan alone, never on the device or on addresses, because it fixes the order of
additions, and so the bits of the result.
"""

import math
from typing import NamedTuple

from ....compiler.plan import Kernel, Load, Reduce
from ..device import WARP_SIZE, Dim3
from . import groups
from .geometry import BLOCK, USUAL_BOUNDS, Bounds, ceil_div, power_of_two
from .passes import plan_passes
from .sweep import choose_items, choose_vector, most_elements, pack_size, registers

WIDE_BLOCK = 512
"""The most threads on one row. It leaves each of them 128 registers."""

_RESIDENT_TIERS = ((4, 32), (8, 64), (16, 64))
"""Ways to hold a row in registers, tried in turn: the most packs, and registers, of a thread."""
_MOST_ACCUMULATORS = 32
_LIGHT_INSTRUCTIONS = 24
_LIGHT_REGISTERS = 32


class Tiling(NamedTuple):
    """`lanes` threads share a row, and a block has `teams` of those."""

    down_columns: bool
    """Whether neighbouring threads, and the elements of a pack, are in neighbouring rows."""
    resident: bool
    """Whether `items` packs for each lane cover the row; if not, each pass is a loop."""
    vector: int
    items: int
    lanes: int
    teams: int
    rows: int
    width: int
    """Like `rows`, in packs if they lie that way."""
    bounds: Bounds = USUAL_BOUNDS

    @property
    def rows_per_thread(self) -> int:
        return self.vector if self.down_columns else 1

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


def choose_tiling(kernel: Kernel) -> Tiling:
    """For an arranged kernel, so that its largest operand is read in whole cache lines."""
    guide, first = groups.largest_access(kernel), kernel.reduced[0]
    rows, width = math.prod(kernel.shape[:first]), math.prod(kernel.shape[first:])
    if first and groups.distance(guide, first - 1) <= groups.distance(guide, -1):
        return _columns(kernel, rows, width)
    vector = choose_vector(kernel, -1, lambda access: not groups.is_per_row(access, kernel.reduced))
    width //= vector
    items = choose_items(kernel, -1, vector, most=4 if vector > 1 else 8)
    resident, bounds = False, USUAL_BOUNDS
    if groups.count_passes(kernel) > 1:
        bounds = Bounds(WIDE_BLOCK)
        held = _held_registers(kernel, vector)
        fitting = _resident_items(held, vector, width)
        if fitting and fitting * vector <= most_elements(kernel):
            resident, items = True, fitting
            bounds = Bounds(WIDE_BLOCK, 2 if vector > 1 and _is_light(kernel, held * items) else 1)
    lanes = min(ceil_div(width, items), bounds.most_threads)
    lanes = power_of_two(lanes) if lanes < WARP_SIZE else ceil_div(lanes, WARP_SIZE) * WARP_SIZE
    # Shuffles need whole warps, even where there are too few rows for one.
    teams = max(1, WARP_SIZE // lanes, min(BLOCK // lanes, power_of_two(rows)))
    return Tiling(False, resident, vector, items, lanes, teams, rows, width, bounds)


def _columns(kernel: Kernel, rows: int, width: int) -> Tiling:
    axis = kernel.reduced[0] - 1
    vector = choose_vector(kernel, axis, lambda _: True)
    accumulators = sum(registers(x.dtype) for x in kernel.body if isinstance(x, Reduce))
    if vector * accumulators > _MOST_ACCUMULATORS:
        vector = 1
    rows //= vector
    items = choose_items(kernel, axis, vector, most=4 if vector > 1 else 8)
    lanes = min(BLOCK // min(WARP_SIZE, power_of_two(rows)), power_of_two(ceil_div(width, items)))
    teams = min(BLOCK // lanes, power_of_two(rows))
    return Tiling(True, False, vector, items, lanes, teams, rows, width)


def _held_registers(kernel: Kernel, vector: int) -> int:
    """The most that each pack of a resident row occupies at one time."""

    def size(value: int) -> int:
        instruction = kernel.body[value]
        if isinstance(instruction, Load):
            return registers(instruction.dtype, pack_size(instruction.access, -1, vector))
        return registers(instruction.dtype) * vector

    busiest, inherited = 1, set[int]()
    for step in plan_passes(kernel, resident=True):
        loads = {value for value in step.values if isinstance(kernel.body[value], Load)}
        loads.difference_update(step.deferred(kernel))
        # A pass's loads all arrive before it gives up anything that it inherited.
        busiest = max(busiest, sum(map(size, inherited | loads)), sum(map(size, step.outliving)))
        inherited = step.outliving
    return busiest


def _resident_items(held: int, vector: int, width: int) -> int | None:
    """The packs for each thread with which one block holds a row in registers, if it can."""
    for most_packs, most_registers in _RESIDENT_TIERS:
        items = min(most_packs if vector > 1 else 2 * most_packs, most_registers // held)
        if items * WIDE_BLOCK >= width:
            return items
    return None


def _is_light(kernel: Kernel, held: int) -> bool:
    """Whether 64 registers will do. Then one block can load its row while another computes."""
    narrow = all(registers(instruction.dtype) == 1 for instruction in kernel.body)
    short = len(kernel.body) <= _LIGHT_INSTRUCTIONS and len(kernel.stores) == 1
    return narrow and short and held <= _LIGHT_REGISTERS
