"""Kernels in which each element of the result looks up what falls on it: `pad` and `fold`."""

import math

from ....compiler.plan import LibraryCall
from ....dtypes import compute_dtype
from ....layout import Layout
from . import geometry
from .geometry import BLOCK, VECTOR_BYTES, ceil_div
from .indexing import one_thread_each
from .work import Launch, PlanMemory, Pointer
from .writer import C_TYPES, SourceWriter

_PAD_ELEMENTS = 16
"""For each thread, or four packs if those are fewer."""
_PLANES = 8
"""A thread of `fold` finds its taps once, and then adds them up for so many images or channels."""


def pad(call: LibraryCall, memory: PlanMemory) -> list[Launch]:
    (source,) = call.inputs
    start, dtype = memory.operand(source)
    axes = _merged(source.layout, call.shape, call.params["before"])
    outer, inner, steps, before = map(list, zip(*axes, strict=True))
    vector = math.gcd(VECTOR_BYTES // dtype.itemsize, outer[-1])
    items, rank = min(4, _PAD_ELEMENTS // vector), geometry.padded_rank(len(axes), least=3)
    reach = Layout(tuple(outer), tuple(steps))
    writer = SourceWriter("pad", geometry.index_dtype([reach, Layout.dense(call.shape)]))
    writer.reads("in", start, dtype)
    writer.writes("out", Pointer(call.output), dtype)
    writer.scalar("fill", call.params["fill"], dtype)
    writer.table(
        "space", geometry.space(geometry.sizes_in_packs(outer, vector), rank, writer.index)
    )
    writer.table("before", geometry.strides(before, rank))
    writer.table("sizes", geometry.strides([1] * (rank - len(axes)) + inner, rank))
    writer.table("steps", geometry.strides(steps, rank))
    count = math.prod(outer) // vector
    writer.counts(count=count)
    writer.line(f"constexpr int items = {items}, vector = {vector}, last = {rank - 1};")
    writer.line(f"{C_TYPES[dtype]} x[items][vector];")
    writer.text(_PAD_TEXT)
    return [writer.launch((ceil_div(count, items * BLOCK), 1, 1), (BLOCK, 1, 1))]


def _merged(
    source: Layout, shape: tuple[int, ...], before: tuple[int, ...]
) -> list[tuple[int, int, int, int]]:
    """For as few axes as can be: the result's size, the source's, its stride, and its start."""
    axes: list[tuple[int, int, int, int]] = []
    for outer, inner, step, start in zip(shape, source.shape, source.strides, before, strict=True):
        if axes and outer == inner and (inner == 1 or axes[-1][2] == inner * step):
            whole, part, stride, ahead = axes.pop()
            axes.append((whole * inner, part * inner, stride // inner, ahead * inner))
        else:
            axes.append((outer, inner, step, start))
    return axes


def fold(call: LibraryCall, memory: PlanMemory) -> list[Launch]:
    (source,) = call.inputs
    start, dtype = memory.operand(source)
    slides, strides = call.params["slides"], list(source.layout.strides)
    tap_strides = strides.pop(2), strides.pop(2)
    others = [axis for axis in range(3) if all(axis != slide.axis for slide in slides)]
    across = max(others, key=call.shape.__getitem__)
    sizes = [ceil_div(n, _PLANES) if axis == across else n for axis, n in enumerate(call.shape)]
    spans = [Layout.dense((x.places * x.stride + x.span + abs(x.before),)) for x in slides]
    writer = SourceWriter(
        "fold", geometry.index_dtype([source.layout, Layout.dense(call.shape), *spans])
    )
    writer.reads("in", start, dtype)
    writer.writes("out", Pointer(call.output), memory.buffers[call.output].dtype)
    writer.table("space", geometry.space(sizes, 4, writer.index))
    writer.table("in_steps", geometry.strides(strides, 4))
    writer.table("out_steps", geometry.strides(Layout.dense(call.shape).strides, 4))
    writer.table("by_stride", geometry.space([slide.stride for slide in slides], 2, writer.index))
    writer.table("tap_steps", geometry.strides(tap_strides, 2))
    for name in ("size", "dilation", "before", "places"):
        writer.table(name, geometry.strides([getattr(slide, name) for slide in slides], 2))
    writer.counts(depth=call.shape[across])
    writer.text(f"""
        using T = {C_TYPES[compute_dtype(dtype)]};
        constexpr int planes = {_PLANES}, across = {across}, first_slide = {slides[0].axis};
    """)
    return [one_thread_each(writer, math.prod(sizes), _FOLD_TEXT)]


_PAD_TEXT = """
    const I first = I(blockIdx.x) * (items * I(blockDim.x)) + I(threadIdx.x);
    const auto within = [&](I at, int axis) { return ow::Bits<I>(at) < sizes.along[axis]; };
    OW_EACH(item, items) {
      // Spare threads repeat the last pack, so that no branch separates the loads.
      auto from = ow::locate(space, ow::minimum(first + item * I(blockDim.x), count - 1));
      from.at[last] *= vector;
      OW_EACH(axis, last + 1) from.at[axis] -= before.along[axis];
      bool inside = true;
      OW_EACH(axis, last) inside &= within(from.at[axis], axis);
      const I at = ow::offset(from, steps);
      OW_EACH(k, vector) {
        x[item][k] = fill;
        if (inside & within(from.at[last] + k, last)) x[item][k] = in[at + k * steps.along[last]];
      }
    }
    OW_EACH(item, items) {
      const I pack = first + item * I(blockDim.x);
      if (pack >= count) return;
      ow::store_each<vector>(out + pack * vector, [&](int k) { return x[item][k]; });
    }
"""

_FOLD_TEXT = """
    auto to = ow::locate(space, index);
    to.at[across] *= planes;
    const I present = ow::minimum(depth - to.at[across], I(planes));
    // Calls `visit` with the offset of each tap that falls on this element along one slide.
    const auto each_tap = [&](int slide, auto visit) {
      const auto& stride = by_stride.axes[slide];
      const I place = to.at[first_slide + slide] + before.along[slide];
      const I gap = dilation.along[slide];
      if (place < 0) return;
      // With no dilation, only every stride-th tap can.
      I tap = gap == 1 ? place - ow::quotient(place, stride) * stride.size : 0;
      _Pragma("unroll 1")
      for (; tap < size.along[slide] && tap * gap <= place; tap += gap == 1 ? stride.size : 1) {
        const I start = place - tap * gap, window = ow::quotient(start, stride);
        if (window * stride.size == start && window < places.along[slide]) {
          visit(tap * tap_steps.along[slide] + window * in_steps.along[first_slide + slide]);
        }
      }
    };
    auto from = to;
    from.at[first_slide] = from.at[first_slide + 1] = 0;
    in += ow::offset(from, in_steps);
    T totals[planes] = {};
    each_tap(0, [&](I row) {
      each_tap(1, [&](I column) {
        decltype(ow::load<1>(in)) x[planes];
        OW_EACH(k, planes) {
          const I plane = ow::minimum(I(k), present - 1);
          x[k] = ow::load<1>(in + row + column + plane * in_steps.along[across]);
        }
        OW_EACH(k, planes) totals[k] += ow::cast<T>(x[k][0]);
      });
    });
    out += ow::offset(to, out_steps);
    OW_EACH(k, planes) if (k < present) {
      ow::store_each<1>(out + k * out_steps.along[across], [&](int) { return totals[k]; });
    }
"""
