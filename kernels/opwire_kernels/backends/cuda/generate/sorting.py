"""A merge sort of rows. Blocks sort tiles in shared memory, and each pass then joins two runs.

Keys are compared together with their positions, so no two are equal and the sort is stable. Where
only a row's first few are wanted, each run keeps only that many.
"""

from typing import NamedTuple

import numpy as np

from ....compiler.plan import LibraryCall
from ....dtypes import BOOL, INT64, DType
from .geometry import BLOCK, ceil_div, power_of_two
from .indexing import begin, one_thread_each
from .work import Launch, PlanMemory, Pointer
from .writer import C_TYPES, SourceWriter

TILE = 2048
"""The elements that a block sorts, or merges."""


class Sorted(NamedTuple):
    """Runs in memory, each in ascending order of `ow::sort_key`."""

    keys: Pointer
    order: Pointer
    """Each key's position in its row, in int64."""


class RowSort(NamedTuple):
    """Finds the first `wanted` elements of each dense row."""

    start: Pointer
    dtype: DType
    rows: int
    length: int
    wanted: int
    descending: bool = False

    @property
    def key_dtype(self) -> DType:
        return np.dtype(f"u{self.dtype.itemsize}")

    def kept(self, span: int) -> int:
        """The room for a run that comes from `span` elements of a row."""
        return min(span, self.wanted)

    def stored(self, span: int) -> int:
        """The room for all such runs."""
        return self.rows * ceil_div(self.length, span) * self.kept(span)


def order(call: LibraryCall, memory: PlanMemory) -> list[Launch]:
    (source,), descending = call.inputs, call.params["descending"]
    rows, length = source.layout.shape
    job = RowSort(*memory.operand(source), rows, length, call.shape[1], descending)
    return sort_rows(job, memory, Pointer(call.output))[0]


def sort_rows(job: RowSort, memory: PlanMemory, out: Pointer) -> tuple[list[Launch], Sorted]:
    """The launches, and where they leave the result. Its positions are in `out`."""
    spans = [min(TILE, power_of_two(job.length))]
    while spans[-1] < job.length:
        spans.append(2 * spans[-1])
    # The passes take turns at two buffers.
    room, turns = (max(map(job.stored, spans)),), range(min(len(spans), 2))
    keys = [Pointer(memory.scratch(room, job.key_dtype)) for _ in turns]
    orders = [Pointer(memory.scratch(room, INT64)) for _ in range(min(len(spans) - 1, 2))]
    runs = [
        Sorted(keys[at % 2], out if span == spans[-1] else orders[at % 2])
        for at, span in enumerate(spans)
    ]
    merges = (_merge(job, *each) for each in zip(spans[:-1], runs[:-1], runs[1:], strict=True))
    return [_sort_tiles(job, spans[0], runs[0]), *merges], runs[-1]


def _begin(template: str, job: RowSort, span: int, target: Sorted) -> SourceWriter:
    """A kernel that writes the runs of `span` elements."""
    writer = begin(template, (job.rows, 4, job.length))
    writer.writes("out_keys", target.keys, job.key_dtype)
    writer.writes("out_order", target.order, INT64)
    writer.counts(length=job.length, span=span, runs=ceil_div(job.length, span))
    writer.counts(kept=job.kept(span))
    writer.text(f"""
        using Key = {C_TYPES[job.key_dtype]};
        constexpr int tile = {TILE};
        __shared__ Key keys[tile];
        __shared__ I order[tile];
    """)
    return writer


def _sort_tiles(job: RowSort, span: int, target: Sorted) -> Launch:
    writer = _begin("sort_tiles", job, span, target)
    writer.reads("in", job.start, job.dtype)
    writer.scalar("descending", job.descending, BOOL)
    runs = job.rows * ceil_div(job.length, span)
    writer.counts(all_runs=runs, shift=span.bit_length() - 1)
    writer.text(_TILE_TEXT)
    return writer.launch((ceil_div(runs * span, TILE), 1, 1), (BLOCK, 1, 1))


def _merge(job: RowSort, half: int, source: Sorted, target: Sorted) -> Launch:
    writer = _begin("merge_runs", job, 2 * half, target)
    writer.reads("in_keys", source.keys, job.key_dtype)
    writer.reads("in_order", source.order, INT64)
    tiles = ceil_div(job.kept(2 * half), TILE)
    writer.counts(in_runs=ceil_div(job.length, half), in_kept=job.kept(half), tiles=tiles)
    writer.line(f"constexpr int items = {TILE // BLOCK};")
    writer.text(_MERGE_TEXT)
    blocks = job.rows * ceil_div(job.length, 2 * half) * tiles
    return writer.launch((blocks, 1, 1), (BLOCK, 1, 1))


def ranks(call: LibraryCall, memory: PlanMemory) -> list[Launch]:
    (rows, count), length = call.inputs[0].layout.shape, call.shape[1]

    def launch(template: str, threads: int, text: str) -> Launch:
        writer = begin(template, call.shape)
        writer.reads("order", *memory.operand(call.inputs[0]))
        writer.writes("out", Pointer(call.output), INT64)
        writer.counts(kept=count, length=length)
        return one_thread_each(writer, threads, text)

    placed = "out[index / kept * length + I(order[index])] = index % kept;"
    filling = [launch("unranked", rows * length, "out[index] = kept;")] if count < length else []
    return [*filling, launch("ranks", rows * count, placed)]


_TILE_TEXT = """
    // A tile holds one run of `span` elements, or several. What lies past a row's end sorts last.
    const I first_run = I(blockIdx.x) * (tile >> shift);
    const int width = int(span);
    const int used = int(ow::minimum(all_runs - first_run, I(tile >> shift))) << shift;
    for (int slot = threadIdx.x; slot < used; slot += blockDim.x) {
      const I run = first_run + (slot >> shift), row = run / runs;
      const I at = (run - row * runs) * span + (slot & (width - 1));
      Key key = Key(~Key(0));
      if (at < length) key = Key(ow::sort_key(in[row * length + at]) ^ (descending ? key : Key(0)));
      keys[slot] = key;
      order[slot] = at;
    }
    __syncthreads();
    // A bitonic network. The first step of each merge mirrors its upper half, so all runs ascend.
    for (int size = 2; size <= width; size *= 2) {
      for (int gap = size / 2; gap > 0; gap /= 2) {
        for (int pair = threadIdx.x; pair < used / 2; pair += blockDim.x) {
          const int low = 2 * pair - (pair & (gap - 1));
          const int high = low ^ (2 * gap == size ? size - 1 : gap);
          const Key a = keys[low], b = keys[high];
          const I from_a = order[low], from_b = order[high];
          if (b < a || (b == a && from_b < from_a)) {
            keys[low] = b, keys[high] = a;
            order[low] = from_b, order[high] = from_a;
          }
        }
        __syncthreads();
      }
    }
    for (int slot = threadIdx.x; slot < used; slot += blockDim.x) {
      const I place = slot & (width - 1);
      if (place >= kept) continue;
      const I to = (first_run + (slot >> shift)) * kept + place;
      out_keys[to] = keys[slot];
      out_order[to] = order[slot];
    }
"""

_MERGE_TEXT = """
    // How many of the first `count` merged keys come from `a`, which wins ties.
    const auto from_first = [](const Key* a, I size_a, const Key* b, I size_b, I count) {
      I low = ow::maximum(count - size_b, I(0)), high = ow::minimum(count, size_a);
      while (low < high) {
        const I middle = low + (high - low) / 2;
        if (a[middle] <= b[count - 1 - middle]) low = middle + 1;
        else high = middle;
      }
      return low;
    };
    const I run = I(blockIdx.x) / tiles, row = run / runs, pair = run - row * runs;
    const I rest = length - pair * span, size_a = ow::minimum(rest, in_kept);
    const I size_b = ow::minimum(ow::maximum(rest - span / 2, I(0)), in_kept);
    const I a = (row * in_runs + 2 * pair) * in_kept, b = size_b ? a + in_kept : a;
    const I start = (I(blockIdx.x) - run * tiles) * tile;
    const I count = ow::minimum(ow::minimum(size_a + size_b, kept) - start, I(tile));
    if (count <= 0) return;

    // The block finds the parts of both runs that make its tile, and loads them.
    __shared__ I ends[2];
    if (threadIdx.x < 2) {
      const I merged = start + I(threadIdx.x) * count;
      ends[threadIdx.x] = from_first(in_keys + a, size_a, in_keys + b, size_b, merged);
    }
    __syncthreads();
    const I skipped = ends[0], border = ends[1] - skipped;
    for (I slot = threadIdx.x; slot < count; slot += I(blockDim.x)) {
      const I from = slot < border ? a + skipped + slot : b + (start - skipped) + (slot - border);
      keys[slot] = in_keys[from];
      order[slot] = I(in_order[from]);
    }
    __syncthreads();

    // Each thread does the same within the tile, for a few results.
    const I mine = I(threadIdx.x) * items;
    if (mine >= count) return;
    I left = from_first(keys, border, keys + border, count - border, mine);
    I right = border + mine - left;
    OW_EACH(item, items) if (mine + item < count) {
      const bool takes_left = right >= count || (left < border && keys[left] <= keys[right]);
      const I slot = takes_left ? left++ : right++, to = run * kept + start + mine + item;
      out_keys[to] = keys[slot];
      out_order[to] = order[slot];
    }
"""
