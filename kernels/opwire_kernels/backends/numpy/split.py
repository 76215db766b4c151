"""Reductions whose rows do not fit one tile."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...compiler.plan import Buffer, Kernel, Reduce
from ...compiler.stages import split
from ...dtypes import Array, DType
from ...program import Shape
from .threads import share
from .tiled import ALL, TiledKernel, cut
from .tiling import Tiling

# A reduction with few rows is cut into about this many independent parts, for the threads.
_PARTS = 16


class SplitReduction(TiledKernel):
    """A kernel whose rows span tiles.

    Each part of a row is folded into a partial result, tile by tile. A second kernel combines
    the partial results in order, and does the per-row work.
    """

    def __init__(self, kernel: Kernel, tiling: Tiling, buffers: Sequence[Buffer]) -> None:
        self._reduced = kernel.reduced
        self._kept = [axis for axis in range(len(kernel.shape)) if axis not in kernel.reduced]
        self._parts = min(tiling.count(kernel.reduced), -(-_PARTS // tiling.count(self._kept)))
        self._rows = tuple(1 if a in kernel.reduced else n for a, n in enumerate(kernel.shape))
        extended = list(buffers)

        def scratch(shape: Shape, dtype: DType) -> int:
            extended.append(Buffer(shape, dtype))
            return len(extended) - 1

        first, second = split(kernel, scratch, self._parts)
        self._partials = extended[len(buffers) :]
        self._reductions = [each for each in first.body if isinstance(each, Reduce)]
        super().__init__(first, tiling, extended)
        del self._viewers[-len(self._partials) :]
        self._finish = TiledKernel(second, Tiling(second.shape, second.reduced), extended)

    def __call__(self, arrays: list[Any]) -> None:
        views = [view(arrays) for view in self._viewers]
        partials = [np.empty(*buffer) for buffer in self._partials]
        by_part = [partial.reshape(self._parts, *self._rows) for partial in partials]
        tasks = self._tiling.count(self._kept) * self._parts
        share(tasks, lambda numbers: self._run_parts(views, by_part, numbers))
        self._finish(arrays + partials)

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
                        each.primitive.combine.numpy(total, new, out=total)
