"""A plan's steps as functions of its list of buffers."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from ...compiler.plan import (
    Access,
    Apply,
    Buffer,
    Call,
    Instruction,
    Kernel,
    Load,
    Reduce,
    Step,
    Store,
)
from ...dtypes import Array
from ...layout import Layout
from ...program import Shape
from .routine import Routine, natural
from .threads import share
from .tiling import Tiling

Runner: TypeAlias = Callable[[list[Any]], None]

# A reduction with few rows is cut into about this many independent parts, for the threads.
_PARTS = 16
_ALL = slice(None)


def prepare_step(step: Step, buffers: Sequence[Buffer]) -> Runner:
    if isinstance(step, Call):
        return _library_call(step, buffers)
    kernel = step if step.shape else _with_one_axis(step)
    tiling = Tiling(kernel.shape, kernel.reduced if kernel.rereads_rows else ())
    if tiling.count(kernel.reduced) > 1:
        return _SplitReduction(kernel, tiling, buffers)
    return _Tiled(kernel, tiling, buffers)


def _viewer(access: Access, buffers: Sequence[Buffer]) -> Callable[[list[Any]], Array]:
    number, (shape, strides, offset) = access
    whole, dtype = buffers[number]
    if access.layout.is_dense and math.prod(shape) == math.prod(whole):
        return lambda arrays: arrays[number].reshape(shape)
    offset, strides = offset * dtype.itemsize, tuple(step * dtype.itemsize for step in strides)
    return lambda arrays: np.ndarray(shape, dtype, arrays[number], offset, strides)


def _library_call(call: Call, buffers: Sequence[Buffer]) -> Runner:
    viewers = [_viewer(access, buffers) for access in call.inputs]

    def run(arrays: list[Any]) -> None:
        inputs = [view(arrays) for view in viewers]
        call.primitive.numpy(*inputs, out=arrays[call.output].reshape(call.shape), **call.params)

    return run


def _with_one_axis(kernel: Kernel) -> Kernel:
    """NumPy turns 0-d results into scalars, so a single element is run as shape (1,)."""

    def widened(each: Any) -> Any:
        if not isinstance(each, Load | Store):
            return each
        buffer, layout = each.access
        return each._replace(access=Access(buffer, Layout((1,), (1,), layout.offset)))

    body, stores = tuple(map(widened, kernel.body)), tuple(map(widened, kernel.stores))
    return replace(kernel, shape=(1,), body=body, stores=stores)


class _Tiled:
    """A kernel whose tiles are independent: elementwise, or with whole rows in each tile."""

    def __init__(self, kernel: Kernel, tiling: Tiling, buffers: Sequence[Buffer]) -> None:
        self._routine = Routine(kernel)
        self._tiling = tiling
        self._axes = range(len(kernel.shape))
        self._count = tiling.count(self._axes)
        self._viewers = [
            _viewer(Access(buffer, natural(layout)), buffers)
            for buffer, layout in self._routine.accesses
        ]

    def __call__(self, arrays: list[Any]) -> None:
        views = [view(arrays) for view in self._viewers]
        if self._count == 1:
            self._routine.run(views + self._routine.workspace(self._tiling.extents))
        else:
            share(self._count, lambda numbers: self._run_tiles(views, numbers))

    def _run_tiles(self, views: list[Array], numbers: Iterable[int]) -> None:
        tile = [_ALL] * len(self._axes)
        workspaces: dict[Shape, list[Array]] = {}
        for number in numbers:
            self._tiling.place(tile, self._axes, number)
            self._run_tile(_cut(views, tile), tile, workspaces)

    def _run_tile(
        self, pieces: list[Array], tile: list[slice], workspaces: dict[Shape, list[Array]]
    ) -> None:
        shape = tuple([span.stop - span.start for span in tile])
        if shape not in workspaces:
            workspaces[shape] = self._routine.workspace(shape)
        self._routine.run(pieces + workspaces[shape])


def _cut(views: Iterable[Array], tile: list[slice]) -> list[Array]:
    return [
        view[*[span if size > 1 else _ALL for span, size in zip(tile, view.shape, strict=True)]]
        for view in views
    ]


class _SplitReduction(_Tiled):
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
        self._finish = _Tiled(second, Tiling(self._rows), buffers)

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
        tile = [_ALL] * len(self._axes)
        workspaces: dict[Shape, list[Array]] = {}
        along = self._tiling.count(self._reduced)
        for number in numbers:
            rows, part = divmod(number, self._parts)
            self._tiling.place(tile, self._kept, rows)
            totals = _cut([partial[part] for partial in partials], tile)
            latest = [np.empty_like(total) for total in totals]
            start = along * part // self._parts
            for position in range(start, along * (part + 1) // self._parts):
                self._tiling.place(tile, self._reduced, position)
                outputs = totals if position == start else latest
                self._run_tile(_cut(views, tile) + outputs, tile, workspaces)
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
