"""Reductions whose rows do not fit one tile."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...compiler.plan import (
    Access,
    Apply,
    Buffer,
    Instruction,
    Kernel,
    Load,
    Reduce,
    Store,
)
from ...dtypes import Array
from ...layout import Layout
from ...program import Shape
from .threads import share
from .tiled import ALL, Tiled, cut
from .tiling import Tiling

# A reduction with few rows is cut into about this many independent parts, for the threads.
_PARTS = 16


class SplitReduction(Tiled):
    """A kernel whose rows span tiles.

    Each part of a row is folded into a partial result. The partial results are then combined in
    order, and the per-row work runs as an elementwise kernel.
    """

    def __init__(self, kernel: Kernel, tiling: Tiling, buffers: Sequence[Buffer]) -> None:
        self._reduced = kernel.reduced
        self._kept = [axis for axis in range(len(kernel.shape)) if axis not in kernel.reduced]
        self._parts = min(tiling.count(kernel.reduced), -(-_PARTS // tiling.count(self._kept)))
        self._reductions = [each for each in kernel.body if isinstance(each, Reduce)]
        self._rows = tuple(1 if a in kernel.reduced else n for a, n in enumerate(kernel.shape))
        first, second = _split(kernel, self._rows, len(buffers))
        buffers = [*buffers, *(Buffer(self._rows, each.dtype) for each in self._reductions)]
        super().__init__(first, tiling, buffers)
        del self._viewers[-len(self._reductions) :]
        self._finish = Tiled(second, Tiling(self._rows), buffers)

    def __call__(self, arrays: list[Any]) -> None:
        views = [view(arrays) for view in self._viewers]
        partials = [np.empty((self._parts, *self._rows), each.dtype) for each in self._reductions]
        tasks = self._tiling.count(self._kept) * self._parts
        share(tasks, lambda numbers: self._run_parts(views, partials, numbers))
        totals = [
            _combiner(each).reduce(partial, 0, each.dtype)
            for each, partial in zip(self._reductions, partials, strict=True)
        ]
        self._finish(arrays + totals)

    def _run_parts(self, views: list[Array], partials: list[Array], numbers: range) -> None:
        tile = [ALL] * len(self._axes)
        workspaces: dict[Shape, list[Array]] = {}
        along = self._tiling.count(self._reduced)
        for number in numbers:
            rows, part = divmod(number, self._parts)
            self._tiling.place(tile, self._kept, rows)
            totals = cut([partial[part] for partial in partials], tile)
            latest = [np.empty_like(total) for total in totals]
            start = along * part // self._parts
            for position in range(start, along * (part + 1) // self._parts):
                self._tiling.place(tile, self._reduced, position)
                outputs = totals if position == start else latest
                self._run_tile(cut(views, tile) + outputs, tile, workspaces)
                if position > start:
                    for each, total, new in zip(self._reductions, totals, latest, strict=True):
                        _combiner(each)(total, new, out=total)


def _combiner(instruction: Reduce) -> Any:
    return instruction.primitive.combine.numpy


def _split(kernel: Kernel, rows: Shape, spare_buffer: int) -> tuple[Kernel, Kernel]:
    """The work up to the reductions, which it stores last, and the work after them."""
    dense = Layout.dense(rows).strides
    strides = tuple(0 if size == 1 else step for size, step in zip(rows, dense, strict=True))

    def over_rows(access: Access) -> Access:
        return Access(access.buffer, access.layout._replace(shape=rows))

    bodies: tuple[list[Instruction], list[Instruction]] = ([], [])
    renumbered: list[int] = []
    totals: list[Store] = []
    for each, per_row in zip(kernel.body, kernel.per_row, strict=True):
        if isinstance(each, Reduce):
            total = Access(spare_buffer + len(totals), Layout(kernel.shape, strides))
            totals.append(Store(len(bodies[0]), total))
            bodies[0].append(each._replace(operand=renumbered[each.operand]))
            each = Load(total, each.dtype)
        if isinstance(each, Apply):
            each = each._replace(operands=tuple(renumbered[o] for o in each.operands))
        elif isinstance(each, Load) and per_row:
            each = each._replace(access=over_rows(each.access))
        renumbered.append(len(bodies[per_row]))
        bodies[per_row].append(each)
    stores: tuple[list[Store], list[Store]] = ([], [])
    for value, access in kernel.stores:
        per_row = kernel.per_row[value]
        stores[per_row].append(Store(renumbered[value], over_rows(access) if per_row else access))
    before = tuple(isinstance(each, Reduce) for each in bodies[0])
    return (
        replace(kernel, body=tuple(bodies[0]), per_row=before, stores=(*stores[0], *totals)),
        Kernel(rows, (), tuple(bodies[1]), (False,) * len(bodies[1]), tuple(stores[1]), kernel.ops),
    )
