"""How many neighbouring elements a thread moves at once, and how many such packs at a time."""

import math
from collections.abc import Callable
from typing import NamedTuple

from ....compiler import rewrite
from ....compiler.plan import Access, Apply, Instruction, Kernel, Load
from ....dtypes import DType
from . import groups
from .geometry import VECTOR_BYTES, power_of_two
from .groups import PositionLoad

_LOADS_IN_FLIGHT = 32
"""The most registers for a thread's pending loads."""
_MOST_LOADED = 48
"""Registers for one pack of each operand, beyond which single elements are loaded."""
_MOST_UNROLLED = 4096
_FUNCTION_COST = 20
"""Both in simple instructions."""
_WORTH_A_VARIANT = 2**16
"""Smaller kernels take whole aligned packs or single elements, so that shapes share them."""
_LEAST_RAGGED = 8192


class Packing(NamedTuple):
    """Packs of `vector` elements along `axis`."""

    axis: int
    vector: int = 1
    apart: frozenset[Access] = frozenset()
    """Loads whose elements are not an aligned pack in memory, and are fetched one by one."""
    phase: Access | None = None
    """If rows start at any alignment: the access whose aligned packs the others follow."""

    def size(self, access: Access) -> int:
        """An operand that repeats along the axis is read as one element."""
        return self.vector if self.vector > 1 and access.layout.strides[self.axis] else 1

    def registers(self, instruction: Instruction) -> int:
        """What one pack of an instruction's values takes."""
        if isinstance(instruction, PositionLoad):
            return 0
        if not isinstance(instruction, Load) or instruction.access in self.apart:
            return registers(instruction.dtype) * self.vector
        return registers(instruction.dtype, self.size(instruction.access))


def registers(dtype: DType, count: int = 1) -> int:
    """The 32-bit registers that `count` packed elements take."""
    return max(1, dtype.itemsize * count // 4)


def whole_packs(
    kernel: Kernel, axis: int, considered: Callable[[Access], bool], tail: bool = False
) -> Packing:
    """The widest packs, if every operand has them aligned; otherwise single elements."""
    packing = _packed(kernel, axis, considered, _widest(kernel, axis, considered))
    fits = packing and not packing.apart and (tail or kernel.shape[axis] % packing.vector == 0)
    return packing if packing and fits else Packing(axis)


def any_packs(
    kernel: Kernel, axis: int, considered: Callable[[Access], bool], tail: bool = False
) -> Packing:
    """As `whole_packs`, but a large kernel may have narrower packs, and loads that are apart.

    Those are the windows of an image, for example: packs still spare most index arithmetic.
    """
    whole = whole_packs(kernel, axis, considered, tail)
    vector = _widest(kernel, axis, considered)
    while whole.vector == 1 and vector > 1 and math.prod(kernel.shape) >= _WORTH_A_VARIANT:
        packing = _packed(kernel, axis, considered, vector)
        if packing and (tail or kernel.shape[axis] % vector == 0):
            return packing
        vector //= 2
    return whole


def ragged_packs(kernel: Kernel) -> Packing | None:
    """For long rows that are not whole packs. The elements at a row's ends then go singly."""

    def considered(access: Access) -> bool:
        return not rewrite.is_per_row(access, kernel.reduced)

    guide, vector = groups.largest_access(kernel), _widest(kernel, -1, considered)
    if len(kernel.reduced) > 1 or kernel.shape[-1] < _LEAST_RAGGED or vector == 1:
        return None
    return _packed(kernel, -1, considered, vector, guide) if guide.layout.strides[-1] == 1 else None


def _moving(
    kernel: Kernel, axis: int, considered: Callable[[Access], bool]
) -> tuple[list[tuple[Access, DType]], list[Load]]:
    """The stores and the loads that a packing must suit."""
    stores = [x for x in groups.accesses(kernel)[: len(kernel.stores)] if considered(x[0])]
    loads = [x for x in groups.fetches(kernel) if considered(x.access)]
    return stores, [load for load in loads if load.access.layout.strides[axis]]


def _widest(kernel: Kernel, axis: int, considered: Callable[[Access], bool]) -> int:
    """The widest store of elements is one instruction. Two would each write halves of memory
    sectors, which costs bandwidth; two loads do not, as the first-level cache has the other half.
    """
    stores, loads = _moving(kernel, axis, considered)
    widths = [dtype.itemsize for _, dtype in (*stores, *loads)]
    if not widths:
        return 1
    written = [x.itemsize for access, x in stores if not rewrite.is_per_row(access, kernel.reduced)]
    return VECTOR_BYTES // max(min(widths), max(widths) // 2, *written)


def _packed(
    kernel: Kernel,
    axis: int,
    considered: Callable[[Access], bool],
    vector: int,
    phase: Access | None = None,
) -> Packing | None:
    """Packs of `vector`, if all stores are aligned and no load is spread over much memory."""

    def starts(access: Access) -> list[int]:
        _, strides, offset = access.layout
        return [offset, *strides[:axis], *strides[axis:][1:]]

    def is_aligned(access: Access, dtype: DType) -> bool:
        alignment = min(vector, VECTOR_BYTES // dtype.itemsize)
        origins = starts(phase) if phase else [0] * len(kernel.shape)
        gaps = (start - origin for start, origin in zip(starts(access), origins, strict=True))
        return access.layout.strides[axis] == 1 and not any(gap % alignment for gap in gaps)

    stores, loads = _moving(kernel, axis, considered)
    apart = [load for load in loads if not is_aligned(*load)]
    packing = Packing(axis, vector, frozenset(load.access for load in apart), phase)
    # Each of a pack's loads touches every cache line that the warp's packs span.
    spans = (abs(x.access.layout.strides[axis]) * x.dtype.itemsize * vector for x in apart)
    fits = sum(map(packing.registers, loads)) <= _MOST_LOADED and vector <= most_elements(kernel)
    suits = all(is_aligned(*store) for store in stores) and max(spans, default=0) <= VECTOR_BYTES
    return packing if fits and suits else None


def most_elements(kernel: Kernel) -> int:
    """How many copies of its body a kernel may have. Each costs compile time, and a long body is
    bound by arithmetic, which copies do not help."""
    applied = [x.primitive for x in kernel.body if isinstance(x, Apply)]
    cost = sum(1 if primitive.exact else _FUNCTION_COST for primitive in applied)
    return max(1, _MOST_UNROLLED // max(cost, 1))


def loaded_registers(kernel: Kernel, packing: Packing) -> int:
    """What one pack of each per-element operand takes."""
    pairs = zip(kernel.body, kernel.per_row, strict=True)
    return sum(packing.registers(x) for x, per_row in pairs if isinstance(x, Load) and not per_row)


def choose_items(kernel: Kernel, packing: Packing, most: int) -> int:
    """How many packs a thread loads at a time: a power of two, up to `most`."""
    in_flight = _LOADS_IN_FLIGHT // max(loaded_registers(kernel, packing), 1)
    return power_of_two(min(most, in_flight, most_elements(kernel) // packing.vector) // 2 + 1)
