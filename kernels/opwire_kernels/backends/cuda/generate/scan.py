"""Running sums and products. Threads scan one stretch each; the totals are scanned in turn.

A warp walks along adjacent elements, and with rows enough its stretch is a whole row, which is
then read once. Other axes, and short rows, are scanned by blocks.
"""

import math
from typing import NamedTuple

from ....compiler.plan import LibraryCall
from ....dtypes import BOOL, FLOATS, compute_dtype
from ....grids import Dim3
from ....primitives.base import Reduction
from ....primitives.reductions import SUM
from ....program import Shape
from ..device import WARP_SIZE
from . import geometry
from .geometry import BLOCK, MULTIPROCESSORS, VECTOR_BYTES, ceil_div, power_of_two
from .indexing import begin
from .work import Launch, PlanMemory, Pointer
from .writer import C_TYPES, SourceWriter, literal

_ITEMS = 8
_MOST_DEPTH = 64
"""CUDA's limit on blockDim.z."""
_PACKS = 4
"""What each lane of a warp loads at a time."""
_LEAST_ROW = 128
_ENOUGH_WARPS = 16 * MULTIPROCESSORS


class _Scan(NamedTuple):
    """One scan along axis 1 of `shape`. Either end may be of a half type."""

    start: Pointer
    out: Pointer
    shape: Shape
    reduction: Reduction
    memory: PlanMemory

    @property
    def by_warps(self) -> bool:
        return self.shape[2] == 1 and self.shape[1] >= _LEAST_ROW

    @property
    def vector(self) -> int:
        """How many elements a warp's lane moves at once."""
        widest = max(self.memory.buffers[x.buffer].dtype.itemsize for x in (self.start, self.out))
        offset = self.start.offset // self.memory.buffers[self.start.buffer].dtype.itemsize
        return math.gcd(VECTOR_BYTES // widest, self.shape[1], offset)

    @property
    def stretch(self) -> int:
        """The elements that a warp, or a block, scans by itself."""
        outer, length, _ = self.shape
        if not self.by_warps:
            return _block(self.shape)[1] * _ITEMS
        trip = WARP_SIZE * _PACKS * self.vector
        parts = 1 if outer >= _ENOUGH_WARPS else ceil_div(4 * _ENOUGH_WARPS, outer)
        return max(ceil_div(length, parts * trip), 4) * trip


def scan(call: LibraryCall, memory: PlanMemory) -> list[Launch]:
    start, _ = memory.operand(call.inputs[0])
    return _launches(
        _Scan(start, Pointer(call.output), call.shape, call.params["reduction"], memory)
    )


def _launches(whole: _Scan) -> list[Launch]:
    (outer, length, inner), memory = whole.shape, whole.memory
    launch = _by_warps if whole.by_warps else _by_blocks
    coarse = (outer, ceil_div(length, whole.stretch), inner)
    dtype = compute_dtype(memory.buffers[whole.out.buffer].dtype)
    if coarse[1] == 1:
        return [launch(whole, _begin(whole, whole.start, totals_only=False))]
    totals, carries = Pointer(memory.scratch(coarse, dtype)), Pointer(memory.scratch(coarse, dtype))
    return [
        launch(whole, _begin(whole, totals, totals_only=True)),
        *_launches(whole._replace(start=totals, out=carries, shape=coarse)),
        launch(whole, _begin(whole, carries, totals_only=False)),
    ]


def _begin(whole: _Scan, coarse: Pointer, totals_only: bool) -> SourceWriter:
    """The kernel writes each stretch's total to `coarse`, or reads the scanned totals there."""
    reduction, (outer, length, _) = whole.reduction, whole.shape
    given, result = (whole.memory.buffers[x.buffer].dtype for x in (whole.start, whole.out))
    dtype = compute_dtype(result)
    writer = begin("row_scan" if whole.by_warps else "scan", whole.shape)
    writer.reads("in", whole.start, given)
    writer.writes("coarse", coarse, dtype)
    writer.writes("out", whole.out, result)
    writer.counts(outer=outer, length=length, stretches=ceil_div(length, whole.stretch))
    writer.scalar("totals_only", totals_only, BOOL)
    # Only -0.0 leaves every float as it is: 0.0 + -0.0 is 0.0.
    identity = -0.0 if reduction is SUM and dtype in FLOATS else reduction.identity(dtype)
    writer.text(f"""
        using T = {C_TYPES[dtype]};
        const T identity = {literal(identity, dtype)};
        const auto combine = [](T a, T b) {{ return {reduction.combine.cuda.format("a", "b")}; }};
    """)
    return writer


def _by_warps(whole: _Scan, writer: SourceWriter) -> Launch:
    outer, length, _ = whole.shape
    writer.counts(stretch=min(whole.stretch, length))
    writer.text(f"""
        constexpr int items = {_PACKS}, vector = {whole.vector};
        const auto read = [&](I at) {{
          return ow::{whole.memory.loader(whole.start.buffer)}<vector>(in + at);
        }};
    """)
    writer.text(_WARP_TEXT)
    warps = outer * ceil_div(length, whole.stretch)
    return writer.launch((ceil_div(warps, 4), 1, 1), (WARP_SIZE, 4, 1))


def _block(shape: Shape) -> Dim3:
    """Threads along the inner axis, the scanned one and the outer one."""
    outer, length, inner = shape
    lanes = min(
        BLOCK // min(WARP_SIZE, power_of_two(inner)), power_of_two(ceil_div(length, _ITEMS))
    )
    across = min(BLOCK // lanes, power_of_two(inner))
    return across, lanes, min(BLOCK // lanes // across, power_of_two(outer), _MOST_DEPTH)


def _by_blocks(whole: _Scan, writer: SourceWriter) -> Launch:
    outer, length, inner = whole.shape
    across, lanes, depth = block = _block(whole.shape)
    tiles = ceil_div(outer, depth), ceil_div(length, lanes * _ITEMS), ceil_div(inner, across)
    writer.table("tiles", geometry.space(tiles, 3, writer.index))
    writer.counts(inner=inner)
    writer.line(f"constexpr int items = {_ITEMS};", f"__shared__ T running[{BLOCK}];")
    writer.text(_BLOCK_TEXT)
    return writer.launch((math.prod(tiles), 1, 1), block)


_WARP_TEXT = """
    const I warp = I(blockIdx.x) * I(blockDim.y) + I(threadIdx.y), lane = threadIdx.x;
    if (warp >= outer * stretches) return;
    const I row = warp / stretches, skipped = (warp - row * stretches) * stretch;
    const I start = row * length + skipped, end = start + ow::minimum(stretch, length - skipped);
    T carry = identity;
    const T earlier = skipped && !totals_only ? coarse[warp - 1] : identity;
    _Pragma("unroll 1")
    for (I first = start; first < end; first += items * 32 * vector) {
      const auto at = [&](int item) { return first + (item * 32 + lane) * vector; };
      decltype(read(0)) x[items];
      // Spare lanes repeat the last pack, so that no branch separates the loads.
      OW_EACH(item, items) x[item] = read(ow::minimum(at(item), end - vector));
      OW_EACH(item, items) {
        T values[vector];
        OW_EACH(k, vector) values[k] = at(item) < end ? ow::cast<T>(x[item][k]) : identity;
        OW_EACH(k, vector - 1) values[k + 1] = combine(values[k], values[k + 1]);
        T through_mine = values[vector - 1];
        OW_EACH(level, 5) {
          const T other = __shfl_up_sync(0xffffffffu, through_mine, 1 << level);
          if (lane >= 1 << level) through_mine = combine(other, through_mine);
        }
        const T left = __shfl_up_sync(0xffffffffu, through_mine, 1);
        const T before = combine(earlier, lane ? combine(carry, left) : carry);
        carry = combine(carry, __shfl_sync(0xffffffffu, through_mine, 31));
        if (!totals_only && at(item) < end) {
          ow::store_each<vector>(out + at(item), [&](int k) { return combine(before, values[k]); });
        }
      }
    }
    if (totals_only && lane == 0) coarse[warp] = carry;
"""

_BLOCK_TEXT = """
    const auto tile = ow::locate(tiles, I(blockIdx.x));
    const I row = tile.at[0] * I(blockDim.z) + I(threadIdx.z), stretch = tile.at[1];
    const I column = tile.at[2] * I(blockDim.x) + I(threadIdx.x);
    const I first = (stretch * I(blockDim.y) + I(threadIdx.y)) * items;
    const bool active = row < outer && column < inner;
    const I count = active ? length - first : 0;
    const I start = count > 0 ? (row * length + first) * inner + column : 0;
    T values[items];
    OW_EACH(item, items) {
      values[item] = item < count ? ow::cast<T>(in[start + item * inner]) : identity;
    }
    OW_EACH(item, items - 1) values[item + 1] = combine(values[item], values[item + 1]);

    const ow::u32 mine = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    T through_mine = running[mine] = values[items - 1];
    __syncthreads();
    for (ow::u32 distance = 1; distance < blockDim.y; distance *= 2) {
      if (threadIdx.y >= distance) {
        through_mine = combine(running[mine - distance * blockDim.x], through_mine);
      }
      __syncthreads();
      running[mine] = through_mine;
      __syncthreads();
    }
    if (!active) return;

    const I total = (row * stretches + stretch) * inner + column;
    if (totals_only) {
      if (threadIdx.y == blockDim.y - 1) coarse[total] = through_mine;
      return;
    }
    T before = threadIdx.y ? running[mine - blockDim.x] : identity;
    if (stretch) before = combine(coarse[total - inner], before);
    OW_EACH(item, items) if (item < count) {
      const T y = combine(before, values[item]);
      ow::store_each<1>(out + start + item * inner, [&](int) { return y; });
    }
"""
