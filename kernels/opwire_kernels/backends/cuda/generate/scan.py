"""Running sums and products. A block scans one stretch; their totals are scanned in turn."""

from ....compiler.plan import Call
from ....dtypes import BOOL, FLOATS, DType
from ....primitives.base import Reduction
from ....primitives.reductions import SUM
from ....program import Shape
from ..device import WARP_SIZE, Dim3
from . import geometry
from .geometry import BLOCK, ceil_div, power_of_two
from .indexing import begin
from .work import Launch, Memory, Pointer
from .writer import C_TYPES, literal

_ITEMS = 8
_MOST_DEPTH = 64
"""CUDA's limit on blockDim.z."""


def scan(call: Call, memory: Memory) -> list[Launch]:
    start, dtype = memory.operand(call.inputs[0])
    return _scan(start, Pointer(call.output), call.shape, dtype, call.params["reduction"], memory)


def _scan(
    start: Pointer, out: Pointer, shape: Shape, dtype: DType, reduction: Reduction, memory: Memory
) -> list[Launch]:
    outer, length, inner = shape
    stretches = ceil_div(length, _block(shape)[1] * _ITEMS)
    if stretches == 1:
        return [_launch(start, start, out, shape, dtype, reduction, totals_only=False)]
    coarse = (outer, stretches, inner)
    totals, carries = Pointer(memory.scratch(coarse, dtype)), Pointer(memory.scratch(coarse, dtype))
    return [
        _launch(start, start, totals, shape, dtype, reduction, totals_only=True),
        *_scan(totals, carries, coarse, dtype, reduction, memory),
        _launch(start, carries, out, shape, dtype, reduction, totals_only=False),
    ]


def _block(shape: Shape) -> Dim3:
    """Threads along the inner axis, the scanned one and the outer one."""
    outer, length, inner = shape
    lanes = min(
        BLOCK // min(WARP_SIZE, power_of_two(inner)), power_of_two(ceil_div(length, _ITEMS))
    )
    across = min(BLOCK // lanes, power_of_two(inner))
    return across, lanes, min(BLOCK // lanes // across, power_of_two(outer), _MOST_DEPTH)


def _launch(
    start: Pointer,
    carries: Pointer,
    out: Pointer,
    shape: Shape,
    dtype: DType,
    reduction: Reduction,
    totals_only: bool,
) -> Launch:
    outer, length, inner = shape
    across, lanes, depth = block = _block(shape)
    tiles = ceil_div(outer, depth), ceil_div(length, lanes * _ITEMS), ceil_div(inner, across)
    writer = begin("scan", shape)
    writer.reads("in", start, dtype)
    writer.reads("carries", carries, dtype)
    writer.writes("out", out, dtype)
    writer.table("tiles", geometry.space(tiles, 3, writer.index))
    writer.counts(outer=outer, length=length, inner=inner, stretches=tiles[1])
    writer.scalar("totals_only", totals_only, BOOL)
    # Only -0.0 leaves every float as it is: 0.0 + -0.0 is 0.0.
    identity = -0.0 if reduction is SUM and dtype in FLOATS else reduction.identity(dtype)
    writer.text(f"""
        using T = {C_TYPES[dtype]};
        constexpr int items = {_ITEMS};
        const T identity = {literal(identity, dtype)};
        const auto combine = [](T a, T b) {{ return {reduction.combine.cuda.format("a", "b")}; }};
        __shared__ T running[{BLOCK}];
    """)
    writer.text(_TEXT)
    return writer.launch((tiles[0] * tiles[1] * tiles[2], 1, 1), block)


_TEXT = """
    const auto tile = ow::locate(tiles, I(blockIdx.x));
    const I row = tile.at[0] * I(blockDim.z) + I(threadIdx.z), stretch = tile.at[1];
    const I column = tile.at[2] * I(blockDim.x) + I(threadIdx.x);
    const I first = (stretch * I(blockDim.y) + I(threadIdx.y)) * items;
    const bool active = row < outer && column < inner;
    const I count = active ? length - first : 0;
    const I start = count > 0 ? (row * length + first) * inner + column : 0;
    T values[items];
    OW_EACH(item, items) values[item] = item < count ? in[start + item * inner] : identity;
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

    const I coarse = (row * stretches + stretch) * inner + column;
    if (totals_only) {
      if (threadIdx.y == blockDim.y - 1) out[coarse] = through_mine;
      return;
    }
    T before = threadIdx.y ? running[mine - blockDim.x] : identity;
    if (stretch) before = combine(carries[coarse - inner], before);
    OW_EACH(item, items) if (item < count) {
      out[start + item * inner] = combine(before, values[item]);
    }
"""
