"""Chooses how each step of a plan runs."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...compiler.plan import (
    Buffer,
    LibraryCall,
    Step,
    operands_of,
)
from ...dtypes import FLOAT32, Array, is_narrow
from ...primitives.casting import cast
from .split import SplitReduction
from .tabulated import TabulatedKernel, worth_a_table
from .tiled import Runner, TiledKernel, on_one_axis, viewer
from .tiling import TILE_ELEMENTS, Tiling


def prepare_step(step: Step, buffers: Sequence[Buffer]) -> Runner:
    if isinstance(step, LibraryCall):
        return _library_call(step, buffers)
    # NumPy turns 0-d results into scalars, so a single element is run as shape (1,).
    kernel = step if step.shape else on_one_axis(step, 1)
    # A lone call has no intermediate values to keep in the cache, so a large one takes fewer tiles.
    lone = sum(bool(operands_of(each)) for each in kernel.body) == len(kernel.stores) == 1
    scale = 4 if lone and math.prod(kernel.shape) >= 32 * TILE_ELEMENTS else 1
    tiling = Tiling(kernel.shape, kernel.reduced if kernel.rereads_rows else (), scale)
    if tiling.count(kernel.reduced) > 1:
        return SplitReduction(kernel, tiling, buffers)
    if worth_a_table(kernel):
        return TabulatedKernel(kernel, tiling, buffers)
    tiled = TiledKernel(kernel, tiling, buffers)
    return tiled.in_one_tile() if tiling.extents == kernel.shape else tiled


def _library_call(call: LibraryCall, buffers: Sequence[Buffer]) -> Runner:
    viewers = [viewer(access, buffers) for access in call.inputs]
    function, converts = call.primitive.numpy, call.primitive.converts

    def run(arrays: list[Any]) -> None:
        inputs = [_widened(view(arrays)) if converts else view(arrays) for view in viewers]
        out = arrays[call.output].reshape(call.shape)
        wide = np.empty(out.shape, FLOAT32) if converts and is_narrow(out.dtype) else out
        function(*inputs, out=wide, **call.params)
        if wide is not out:
            cast(wide, out)

    return run


def _widened(x: Array) -> Array:
    """A half tensor in float32. What it repeats is converted once."""
    if not is_narrow(x.dtype):
        return x
    once = x[*(slice(None if stride else 1) for stride in x.strides)]
    return np.broadcast_to(once.astype(FLOAT32), x.shape)
