"""Runs a kernel tile by tile, on views of the plan's buffers."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from ...compiler.plan import (
    Access,
    Buffer,
    Kernel,
    Load,
    Store,
)
from ...dtypes import Array
from ...layout import Layout
from ...program import Shape
from .routine import Routine, natural
from .threads import share
from .tiling import Tiling

Runner: TypeAlias = Callable[[list[Any]], None]

ALL = slice(None)


def viewer(access: Access, buffers: Sequence[Buffer]) -> Callable[[list[Any]], Array]:
    number, (shape, strides, offset) = access
    whole, dtype = buffers[number]
    if access.layout.is_dense and math.prod(shape) == math.prod(whole):
        if shape == whole:
            return operator.itemgetter(number)
        return lambda arrays: arrays[number].reshape(shape)
    offset, strides = offset * dtype.itemsize, tuple(step * dtype.itemsize for step in strides)
    return lambda arrays: np.ndarray(shape, dtype, arrays[number], offset, strides)


def on_one_axis(kernel: Kernel, size: int) -> Kernel:
    """An elementwise kernel over `size` adjacent elements. What was constant stays so."""

    def widened(each: Any) -> Any:
        if not isinstance(each, Load | Store):
            return each
        buffer, layout = each.access
        stride = int(any(layout.strides) or not kernel.shape)
        return each._replace(access=Access(buffer, Layout((size,), (stride,), layout.offset)))

    body, stores = tuple(map(widened, kernel.body)), tuple(map(widened, kernel.stores))
    return replace(kernel, shape=(size,), body=body, stores=stores)


class TiledKernel:
    """A kernel whose tiles are independent: elementwise, or with whole rows in each tile."""

    def __init__(self, kernel: Kernel, tiling: Tiling, buffers: Sequence[Buffer]) -> None:
        self._routine = Routine(kernel)
        self._tiling = tiling
        self._axes = range(len(kernel.shape))
        self._count = tiling.count(self._axes)
        self._viewers = [
            viewer(Access(buffer, natural(layout)), buffers)
            for buffer, layout in self._routine.accesses
        ]

    def __call__(self, arrays: list[Any]) -> None:
        views = [view(arrays) for view in self._viewers]
        share(self._count, lambda numbers: self._run_tiles(views, numbers))

    def in_one_tile(self) -> Runner:
        """The same work with no cutting and no threads."""
        routine, viewers, shape = self._routine, self._viewers, self._tiling.extents
        constants = None if routine.has_scratch else routine.workspace(shape)

        def run(arrays: list[Any]) -> None:
            workspace = routine.workspace(shape) if constants is None else constants
            routine.run([view(arrays) for view in viewers] + workspace)

        return run

    def _run_tiles(self, views: list[Array], numbers: Iterable[int]) -> None:
        tile = [ALL] * len(self._axes)
        workspaces: dict[Shape, list[Array]] = {}
        for number in numbers:
            self._tiling.place(tile, self._axes, number)
            self._run_tile(cut(views, tile), tile, workspaces)

    def _run_tile(
        self, pieces: list[Array], tile: list[slice], workspaces: dict[Shape, list[Array]]
    ) -> None:
        shape = tuple([span.stop - span.start for span in tile])
        if shape not in workspaces:
            workspaces[shape] = self._routine.workspace(shape)
        self._routine.run(pieces + workspaces[shape])


def cut(views: Iterable[Array], tile: list[slice]) -> list[Array]:
    return [
        view[*[span if size > 1 else ALL for span, size in zip(tile, view.shape, strict=True)]]
        for view in views
    ]
