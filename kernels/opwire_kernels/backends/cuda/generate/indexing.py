"""Kernels that check and follow indices."""

import math

from ....compiler.plan import LibraryCall
from ....dtypes import INT8, INT16, INT32, INT64, DType
from ....layout import Layout
from ....program import Shape
from ..device import WARP_SIZE
from . import geometry
from .geometry import BLOCK, VECTOR_BYTES, ceil_div
from .work import IndexCheck, Launch, PlanMemory, Pointer
from .writer import SourceWriter

_WORDS = {dtype.itemsize: dtype for dtype in (INT8, INT16, INT32, INT64)}
_MOST_CHECKING_BLOCKS = 1024
_GATHER_ITEMS = 4


def begin(template: str, *shapes: Shape) -> SourceWriter:
    """A kernel that can index dense tensors of these shapes."""
    return SourceWriter(template, geometry.index_dtype(map(Layout.dense, shapes)))


def one_thread_each(writer: SourceWriter, count: int, text: str) -> Launch:
    """Runs `text` for each `index` below `count`."""
    writer.counts(count=count)
    writer.line(f"const I index = I(blockIdx.x) * {BLOCK} + I(threadIdx.x);")
    writer.line("if (index >= count) return;")
    writer.text(text)
    return writer.launch((ceil_div(count, BLOCK), 1, 1), (BLOCK, 1, 1))


def iota(call: LibraryCall, memory: PlanMemory) -> list[Launch]:
    memory.counting.add(call.output)
    return []


def check_index(call: LibraryCall, memory: PlanMemory) -> list[Launch]:
    """Each block checks a stretch and reports its first bad index, for the host to raise."""
    (count,) = call.shape
    blocks = min(ceil_div(count, 4 * BLOCK), _MOST_CHECKING_BLOCKS)
    reports = memory.scratch((blocks, 2), INT64)
    memory.checks.append(IndexCheck(reports, call.params))
    size = call.params["size"]
    writer = begin("check_index", call.shape)
    writer.reads("indices", *memory.operand(call.inputs[0]))
    writer.writes("out", Pointer(call.output), memory.buffers[call.output].dtype)
    writer.writes("reports", Pointer(reports), INT64)
    writer.scalar("lowest", -size if call.params["negative"] else 0, INT64)
    writer.scalar("size", size, INT64)
    writer.counts(count=count, stretch=ceil_div(count, blocks))
    writer.text(f"""
        __shared__ ow::u64 cells[{BLOCK // WARP_SIZE}];
        const I start = I(blockIdx.x) * stretch, end = ow::minimum(start + stretch, count);
        I first_bad = count;
        for (I at = start + I(threadIdx.x); at < end; at += I(blockDim.x)) {{
          const long long index = indices[at];
          const bool bad = index < lowest || index >= size;
          if (bad) first_bad = ow::minimum(first_bad, at);
          out[at] = bad ? 0 : index < 0 ? index + size : index;
        }}
        first_bad = ow::across_x(first_bad, cells, [](I a, I b) {{ return ow::minimum(a, b); }});
        if (threadIdx.x == 0) {{
          reports[2 * blockIdx.x] = first_bad < count;
          reports[2 * blockIdx.x + 1] = first_bad < count ? indices[first_bad] : 0;
        }}
    """)
    threads = min(BLOCK, ceil_div(count, WARP_SIZE) * WARP_SIZE)
    return [writer.launch((blocks, 1, 1), (threads, 1, 1))]


def _widest_word(start: Pointer, dtype: DType, inner: int, memory: PlanMemory) -> int:
    """The most bytes that can be moved at once, whatever the rows hold."""
    if start.buffer in memory.unaligned:
        return dtype.itemsize
    return math.gcd(VECTOR_BYTES, start.offset, inner * dtype.itemsize)


def gather(call: LibraryCall, memory: PlanMemory) -> list[Launch]:
    start, dtype = memory.operand(call.inputs[0])
    outer, entries, inner = call.inputs[0].layout.shape
    (picks,) = call.inputs[1].layout.shape
    nbytes = _widest_word(start, dtype, inner, memory)
    word = _WORDS[min(nbytes, INT64.itemsize)]
    vector, packs = nbytes // word.itemsize, inner * dtype.itemsize // nbytes
    writer = begin("gather", (outer, max(entries, picks), packs, vector))
    writer.reads("in", start, word)
    writer.reads("indices", *memory.operand(call.inputs[1]))
    writer.writes("out", Pointer(call.output), word)
    writer.table("space", geometry.space((outer, picks, packs), 3, writer.index))
    writer.counts(count=outer * picks * packs, entries=entries, packs=packs)
    writer.text(f"""
        const I first = I(blockIdx.x) * {_GATHER_ITEMS * BLOCK} + I(threadIdx.x);
        decltype(ow::load<{vector}>(in)) x[{_GATHER_ITEMS}];
        OW_EACH(item, {_GATHER_ITEMS}) {{
          // Spare threads repeat the last pack, so that no branch separates the loads.
          const auto to = ow::locate(space, ow::minimum(first + item * {BLOCK}, count - 1));
          const I from = (to.at[0] * entries + I(indices[to.at[1]])) * packs + to.at[2];
          x[item] = ow::load<{vector}>(in + from * {vector});
        }}
        OW_EACH(item, {_GATHER_ITEMS}) if (first + item * {BLOCK} < count) {{
          ow::store(out + (first + item * {BLOCK}) * {vector}, x[item]);
        }}
    """)
    blocks = ceil_div(outer * picks * packs, _GATHER_ITEMS * BLOCK)
    return [writer.launch((blocks, 1, 1), (BLOCK, 1, 1))]
