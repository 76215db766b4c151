"""`scatter_add` without atomics: sort the indices, then let each result add up its own rows."""

import math

from ....compiler.plan import LibraryCall
from ....dtypes import INT64, UINT64, compute_dtype
from . import geometry
from .geometry import VECTOR_BYTES
from .indexing import begin, one_thread_each
from .sorting import RowSort, Sorted, sort_rows
from .work import Launch, PlanMemory, Pointer
from .writer import C_TYPES, SourceWriter

_FIRST_WAYS = 256
_WAYS = 8
_MOST_RANKED = 2**17
"""Ranking takes few passes but n log^2 n steps, so more indices than this are sorted as a row."""
_LEAST_CHUNK = 256


def scatter_add(call: LibraryCall, memory: PlanMemory) -> list[Launch]:
    """A result that takes very many rows finds most of them summed already, in chunks."""
    outer, picks, inner = call.inputs[0].layout.shape
    result = memory.buffers[call.output].dtype
    dtype, packs = compute_dtype(result), inner // _vector(call, memory)
    launches, by_index = _sort(memory.operand(call.inputs[1])[0], picks, memory)
    chunk = max(_LEAST_CHUNK, math.isqrt(picks))
    chunks = picks // chunk
    sums = Pointer(memory.scratch((outer, max(chunks, 1), inner), dtype))

    if chunks:
        writer = _summing("sum_chunks", call, memory, by_index, chunk, chunks)
        writer.writes("sums", sums, dtype)
        launches.append(one_thread_each(writer, outer * chunks * packs, _CHUNK_TEXT))
    entries = call.shape[1]
    writer = _summing("sum_segments", call, memory, by_index, chunk, entries)
    writer.reads("sums", sums, dtype)
    writer.writes("out", Pointer(call.output), result)
    return [*launches, one_thread_each(writer, outer * entries * packs, _SEGMENT_TEXT)]


def _sort(indices: Pointer, picks: int, memory: PlanMemory) -> tuple[list[Launch], Sorted]:
    """A stable merge sort. Runs start at length 1, where the order is not read."""
    if picks > _MOST_RANKED:
        order = Pointer(memory.scratch((picks,), INT64))
        return sort_rows(RowSort(indices, UINT64, 1, picks, picks), memory, order)
    spare = [
        Sorted(Pointer(memory.scratch((picks,), INT64)), Pointer(memory.scratch((picks,), INT64)))
        for _ in range(2 if picks > _FIRST_WAYS else 1)
    ]
    launches: list[Launch] = []
    source, run = Sorted(indices, indices), 1
    while run < picks or not launches:
        target = spare[len(launches) % 2]
        merged = min(picks, run * (_WAYS if launches else _FIRST_WAYS))
        writer = begin("merge", (2 * picks,))
        writer.reads("keys", source.keys, INT64)
        writer.reads("order", source.order, INT64)
        writer.writes("merged_keys", target.keys, INT64)
        writer.writes("merged_order", target.order, INT64)
        writer.counts(run=run, merged=merged)
        launches.append(one_thread_each(writer, picks, _MERGE_TEXT))
        source, run = target, merged
    return launches, source


def _vector(call: LibraryCall, memory: PlanMemory) -> int:
    """How many neighbouring results a thread makes, after one search of the indices."""
    layout = call.inputs[0].layout
    widest = max(memory.buffers[x].dtype.itemsize for x in (call.inputs[0].buffer, call.output))
    return math.gcd(VECTOR_BYTES // widest, layout.shape[2], layout.offset)


def _summing(
    template: str,
    call: LibraryCall,
    memory: PlanMemory,
    by_index: Sorted,
    chunk: int,
    results: int,
) -> SourceWriter:
    outer, picks, inner = shape = call.inputs[0].layout.shape
    start, dtype = memory.operand(call.inputs[0])
    vector = _vector(call, memory)
    writer = begin(template, shape, (outer, results, inner))
    writer.reads("rows", start, dtype)
    writer.reads("keys", by_index.keys, INT64)
    writer.reads("order", by_index.order, INT64)
    writer.table("space", geometry.space((outer, results, inner // vector), 3, writer.index))
    writer.counts(picks=picks, inner=inner, chunk=chunk, chunks=picks // chunk)
    writer.text(f"""
        using T = {C_TYPES[compute_dtype(dtype)]};
        constexpr int vector = {vector};
        ow::Total<T> totals[vector];
        const auto add = [&](const auto& pack) {{
          OW_EACH(k, vector) totals[k].add(ow::cast<T>(pack[k]));
        }};
        const auto row = [&](I at) {{
          return ow::{memory.loader(start.buffer)}<vector>(rows + I(order[at]) * inner);
        }};
    """)
    return writer


_MERGE_TEXT = """
    // A key's new place is the count of keys, in the runs being merged, that go before it.
    const long long key = keys[index];
    const I start = index - index % merged, end = ow::minimum(start + merged, count);
    I place = start;
    for (I other = start; other < end; other += run) {
      const I length = ow::minimum(run, end - other);
      const bool own = other <= index && index < other + length;
      place += own ? index - other : ow::count_below(keys + other, length, key + (other < index));
    }
    merged_keys[place] = key;
    merged_order[place] = run == 1 ? index : order[index];
"""

_CHUNK_TEXT = """
    const auto to = ow::locate(space, index);
    const I start = to.at[1] * chunk;
    if (keys[start] != keys[start + chunk - 1]) return;
    rows += to.at[0] * picks * inner + to.at[2] * vector;
    for (I at = start; at < start + chunk; ++at) add(row(at));
    OW_EACH(k, vector) sums[index * vector + k] = totals[k].value();
"""

_SEGMENT_TEXT = """
    const auto to = ow::locate(space, index);
    const long long key = to.at[1];
    rows += to.at[0] * picks * inner + to.at[2] * vector;
    sums += to.at[0] * chunks * inner + to.at[2] * vector;
    for (I at = ow::count_below(keys, picks, key); at < picks && keys[at] == key;) {
      const bool summed = at % chunk == 0 && at + chunk <= picks && keys[at + chunk - 1] == key;
      if (summed) add(sums + at / chunk * inner);
      else add(row(at));
      at += summed ? chunk : 1;
    }
    ow::store_each<vector>(out + index * vector, [&](int k) { return totals[k].value(); });
"""
