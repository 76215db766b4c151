"""Kernels without a reduction: in packs of 16 bytes, strided, or in tiles for a transpose."""

import functools
import math
from collections.abc import Callable

from ....compiler.plan import Access, Apply, Buffer, Kernel, Load, Store
from ....dtypes import DType
from ....layout import Layout
from ....primitives.elementwise import CAST
from . import geometry, groups
from .geometry import BLOCK, ceil_div
from .packing import Packing, any_packs, choose_items
from .sweep import PackAddressing, PackWriter, along
from .work import Launch, PlanMemory
from .writer import SourceWriter

_TILE = 32
_SCALAR_ITEMS = _TILE * _TILE // BLOCK
_MOST_TILED_LOADS = 8


def elementwise(kernel: Kernel, memory: PlanMemory) -> Launch:
    """For a kernel that is arranged in the order of its first store."""
    rank = len(kernel.shape)
    packing = any_packs(kernel, -1, lambda _: True, tail=rank == 1) if rank else Packing(-1)
    if packing.vector == 1 and (across := _transposed_axis(kernel)) is not None:
        others = [axis for axis in range(rank - 1) if axis != across]
        return _tiled(groups.transposed(kernel, [*others, across, rank - 1]), memory)
    return _linear(kernel, memory, packing)


@functools.lru_cache(256)
def conversion(dtype: DType, result: DType, count: int, aligned: bool) -> Launch:
    """Casts `count` adjacent elements of buffer 0 into buffer 1."""
    layout = Layout.dense((count,))
    body = Load(Access(0, layout), dtype), Apply(CAST, (0,), result)
    kernel = Kernel(layout.shape, (), body, (False, False), (Store(1, Access(1, layout)),), ())
    buffers = [Buffer(layout.shape, dtype), Buffer(layout.shape, result)]
    return elementwise(kernel, PlanMemory(buffers, frozenset(() if aligned else (0,))))


def _transposed_axis(kernel: Kernel) -> int | None:
    """An axis, other than the last, along which a load that is worth tiling is dense."""
    if math.prod(kernel.shape) < 16 * _TILE * _TILE or kernel.shape[-1] < _TILE // 2:
        return None
    loads = [load.access.layout.strides for load in groups.fetches(kernel)]
    dense = (
        axis
        for strides in loads
        for axis, stride in enumerate(strides)
        if abs(strides[-1]) > 1 and abs(stride) == 1 and kernel.shape[axis] >= _TILE // 2
    )
    return next(dense, None) if len(loads) <= _MOST_TILED_LOADS else None


def _begin(template: str, kernel: Kernel, memory: PlanMemory) -> PackWriter:
    index = geometry.index_dtype(access.layout for access, _ in groups.accesses(kernel))
    return PackWriter(SourceWriter(template, index), kernel, memory)


def _sweep(sweeper: PackWriter, walk: PackAddressing) -> None:
    values = range(len(sweeper.kernel.body))
    sweeper.load(walk, values)
    sweeper.compute(walk, values, list(enumerate(sweeper.kernel.stores)))


def _by_strides(writer: SourceWriter, rank: int, vector: int) -> Callable[[str, Access], str]:
    def address(name: str, access: Access) -> str:
        steps = geometry.steps_in_packs(access.layout.strides, vector)
        writer.table(f"{name}_strides", geometry.strides(steps, rank))
        return f"{name} + ow::offset(at, {name}_strides)"

    return address


def _linear(kernel: Kernel, memory: PlanMemory, packing: Packing) -> Launch:
    vector = packing.vector
    sweeper = _begin("vector" if vector > 1 else "strided", kernel, memory)
    writer = sweeper.writer
    rank = geometry.padded_rank(len(kernel.shape), least=1 if vector > 1 else 3)
    sizes = geometry.sizes_in_packs(kernel.shape, vector)
    items = choose_items(kernel, packing, most=2 if vector > 1 else _SCALAR_ITEMS)
    writer.counts(count=math.prod(sizes))
    writer.line(f"const I first = I(blockIdx.x) * {items * BLOCK} + I(threadIdx.x);")
    index = f"first + item * {BLOCK}"
    if rank == 1:
        _flat(sweeper, items, packing, index)
    else:
        writer.table("space", geometry.space(sizes, rank, writer.index))
        position = f"ow::locate(space, {index})"
        address = _by_strides(writer, rank, vector)
        _sweep(sweeper, PackAddressing(items, packing, f"{index} < count", position, address))
    blocks = max(1, ceil_div(math.prod(sizes), items * BLOCK))
    return writer.launch((blocks, 1, 1), (BLOCK, 1, 1))


def _flat(sweeper: PackWriter, items: int, packing: Packing, index: str) -> None:
    """One axis, which need not be whole packs."""
    vector = packing.vector
    sweeper.writer.counts(tail=sweeper.kernel.shape[0] % vector)
    _sweep(
        sweeper,
        PackAddressing(items, packing, f"{index} < count", None, along(f"({index}) * {vector}")),
    )
    with sweeper.writer.block("if (first < tail)"):
        _sweep(
            sweeper,
            PackAddressing(1, Packing(-1), "true", None, along(f"(count * {vector} + first)")),
        )


def _tiled(kernel: Kernel, memory: PlanMemory) -> Launch:
    sweeper = _begin("tiled", kernel, memory)
    writer = sweeper.writer
    *outer, height, width = kernel.shape
    tiles = (*outer, ceil_div(height, _TILE), ceil_div(width, _TILE))
    rank = geometry.padded_rank(len(tiles), least=3)
    writer.table("tiles", geometry.space(tiles, rank, writer.index))
    writer.counts(height=height, width=width)
    writer.line("const auto first = ow::locate_in_tile(tiles, 0);")
    inside = f"first.at[{rank - 2}] < height && first.at[{rank - 1}] + 8 * item < width"
    position = "ow::locate_in_tile(tiles, item)"
    address = _by_strides(writer, rank, 1)
    _sweep(sweeper, PackAddressing(_SCALAR_ITEMS, Packing(-1), inside, position, address))
    return writer.launch((math.prod(tiles), 1, 1), (BLOCK, 1, 1))
