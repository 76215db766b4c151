"""Chooses how each step of a plan runs."""

import math
from collections.abc import Sequence
from typing import Any

from ...compiler.plan import (
    Buffer,
    Call,
    Step,
    operands_of,
)
from .split import SplitReduction
from .tabulated import Tabulated, worth_a_table
from .tiled import Runner, Tiled, on_one_axis, viewer
from .tiling import TILE_ELEMENTS, Tiling


def prepare_step(step: Step, buffers: Sequence[Buffer]) -> Runner:
    if isinstance(step, Call):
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
        return Tabulated(kernel, tiling, buffers)
    tiled = Tiled(kernel, tiling, buffers)
    return tiled.in_one_tile() if tiling.extents == kernel.shape else tiled


def _library_call(call: Call, buffers: Sequence[Buffer]) -> Runner:
    viewers = [viewer(access, buffers) for access in call.inputs]

    def run(arrays: list[Any]) -> None:
        inputs = [view(arrays) for view in viewers]
        call.primitive.numpy(*inputs, out=arrays[call.output].reshape(call.shape), **call.params)

    return run
