"""Functions of one half tensor, by table."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...compiler.plan import (
    Buffer,
    Kernel,
    Load,
)
from ...dtypes import is_half
from .routine import Routine
from .threads import share
from .tiled import ALL, TiledKernel, cut, on_one_axis
from .tiling import Tiling

_HALF_PATTERNS = 1 << 16


def worth_a_table(kernel: Kernel) -> bool:
    """Whether `kernel` is a function of one large half tensor, and of nothing else that varies."""
    loads = [each for each in kernel.body if isinstance(each, Load)]
    varying = [load.dtype for load in loads if any(load.access.layout.strides)]
    large = math.prod(kernel.shape) >= 4 * _HALF_PATTERNS
    computes = len(kernel.body) > len(loads)
    half = len(varying) == 1 and is_half(varying[0])
    return large and computes and half and not kernel.reduced


class TabulatedKernel(TiledKernel):
    """Runs the kernel once on every bit pattern of a half type, and looks each element up.

    NumPy converts half types slowly, so this is several times faster, with the same bits.
    """

    def __init__(self, kernel: Kernel, tiling: Tiling, buffers: Sequence[Buffer]) -> None:
        super().__init__(kernel, tiling, buffers)
        self._stores = len(kernel.stores)
        self._source = next(
            at for at, each in enumerate(kernel.accesses) if any(each.layout.strides)
        )
        self._tabulate = Routine(on_one_axis(kernel, _HALF_PATTERNS))

    def __call__(self, arrays: list[Any]) -> None:
        views = [view(arrays) for view in self._viewers]
        source, targets = views[self._source], views[-self._stores :]
        patterns = np.arange(_HALF_PATTERNS, dtype=np.uint16).view(source.dtype)
        loads = [patterns if x is source else x.reshape(1) for x in views[: -self._stores]]
        tables = [np.empty(_HALF_PATTERNS, target.dtype) for target in targets]
        self._tabulate.run(loads + tables + self._tabulate.workspace((_HALF_PATTERNS,)))

        def look_up(numbers: range) -> None:
            tile = [ALL] * len(self._axes)
            # `take` would convert the keys itself, into fresh memory each time.
            scratch = np.empty(math.prod(self._tiling.extents), np.intp)
            for number in numbers:
                self._tiling.place(tile, self._axes, number)
                keys, *pieces = cut([source.view(np.uint16), *targets], tile)
                indices = scratch[: pieces[0].size].reshape(pieces[0].shape)
                np.copyto(indices, keys)
                for table, piece in zip(tables, pieces, strict=True):
                    table.take(indices, out=piece, mode="wrap")

        share(self._count, look_up)
