"""A kernel's body as a list of NumPy calls on one tile, with scratch arrays that are reused.

Each value is computed at its natural shape: size 1 along the axes where it does not vary.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...compiler.plan import Apply, Constant, Kernel, Load, Reduce, operands_of
from ...dtypes import Array, DType
from ...layout import Layout
from ...primitives.special import copy
from ...program import Shape

Varies: TypeAlias = tuple[bool, ...]
"""For each axis, whether a value changes along it."""

# NumPy adds one by one along an outer axis. Runs of this length keep the error of a long sum low.
_RUN = 32


class _TileArray(NamedTuple):
    number: int
    dtype: DType
    varies: Varies
    dense: bool = True
    scratch: bool = False


def natural(layout: Layout) -> Layout:
    """`layout` with size 1 where it repeats one element."""
    pairs = zip(layout.shape, layout.strides, strict=True)
    return layout._replace(shape=tuple(size if stride else 1 for size, stride in pairs))


class Routine:
    """Runs `kernel` on arrays that are given in order: one per load, then one per store."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._calls: list[tuple[Callable[..., object], tuple[int, ...], int]] = []
        self.accesses = kernel.accesses
        self._extras: list[Array | _TileArray] = []
        """After the given arrays come the constants and the scratch arrays."""
        self._free: dict[tuple[DType, Varies], list[_TileArray]] = defaultdict(list)
        self._translate(len(self.accesses) - len(kernel.stores))

    @property
    def has_scratch(self) -> bool:
        return any(isinstance(extra, _TileArray) for extra in self._extras)

    def workspace(self, tile: Shape) -> list[Array]:
        """The constants, and fresh scratch arrays for tiles of this shape."""
        return [
            _aligned([n if v else 1 for n, v in zip(tile, extra.varies, strict=True)], extra.dtype)
            if isinstance(extra, _TileArray)
            else extra
            for extra in self._extras
        ]

    def run(self, arrays: list[Array]) -> None:
        """`arrays` are a tile of each access, then a workspace."""
        for function, operands, out in self._calls:
            function(*map(arrays.__getitem__, operands), out=arrays[out])

    def _translate(self, load_count: int) -> None:
        body = self._kernel.body
        targets: dict[int, list[_TileArray]] = defaultdict(list)
        for number, store in enumerate(self._kernel.stores, load_count):
            targets[store.value].append(self._given(number, body[store.value].dtype))
        last_use = {o: at for at, each in enumerate(body) for o in operands_of(each)}
        load_numbers = iter(range(load_count))
        slots: list[_TileArray] = []
        for at, each in enumerate(body):
            if isinstance(each, Load):
                slot = self._given(next(load_numbers), each.dtype)
            elif isinstance(each, Constant):
                slot = self._constant(each)
            else:
                used = operands_of(each)
                dying = {slots[operand] for operand in used if last_use[operand] == at}
                slot = self._compute(each, [slots[o] for o in used], dying, targets[at])
            slots.append(slot)
            self._calls += [(copy, (slot.number,), t.number) for t in targets[at] if t != slot]
            if at not in last_use:
                self._release([slot])

    def _compute(
        self,
        each: Apply | Reduce,
        operands: list[_TileArray],
        dying: set[_TileArray],
        targets: list[_TileArray],
    ) -> _TileArray:
        kernel = self._kernel
        varies = tuple(map(any, zip(*(operand.varies for operand in operands), strict=True)))
        function: Callable[..., object]
        if isinstance(each, Apply):
            function = each.primitive.numpy
            needed = None if each.primitive.exact else varies
        else:
            function = functools.partial(reduce, each.primitive.combine.numpy, kernel.reduced)
            needed = tuple(flag or axis in kernel.reduced for axis, flag in enumerate(varies))
            varies = tuple(flag and axis not in kernel.reduced for axis, flag in enumerate(varies))
        if needed is not None:
            # NumPy's maths functions and sums give other bits on strided or repeated input.
            gathered = [self._gathered(operand, needed) for operand in operands]
            dying = dying | (set(gathered) - set(operands))
            operands = gathered
        in_place = isinstance(function, np.ufunc)
        self._release(sorted(dying) if in_place else ())
        fitting = [target for target in targets if target.dense and target.varies == varies]
        out = fitting[0] if fitting else self._scratch(each.dtype, varies)
        self._release(() if in_place else sorted(dying))
        self._calls.append((function, tuple(operand.number for operand in operands), out.number))
        return out

    def _gathered(self, slot: _TileArray, varies: Varies) -> _TileArray:
        if slot.dense and slot.varies == varies:
            return slot
        gathered = self._scratch(slot.dtype, varies)
        self._calls.append((copy, (slot.number,), gathered.number))
        return gathered

    def _given(self, number: int, dtype: DType) -> _TileArray:
        layout = self.accesses[number].layout
        return _TileArray(number, dtype, tuple(map(bool, layout.strides)), natural(layout).is_dense)

    def _constant(self, constant: Constant) -> _TileArray:
        self._extras.append(np.array(constant.value, constant.dtype))
        number = len(self.accesses) + len(self._extras) - 1
        return _TileArray(number, constant.dtype, (False,) * len(self._kernel.shape))

    def _scratch(self, dtype: DType, varies: Varies) -> _TileArray:
        if free := self._free[dtype, varies]:
            return free.pop()
        slot = _TileArray(len(self.accesses) + len(self._extras), dtype, varies, scratch=True)
        self._extras.append(slot)
        return slot

    def _release(self, slots: Sequence[_TileArray]) -> None:
        for slot in slots:
            if slot.scratch:
                self._free[slot.dtype, slot.varies].append(slot)


def _aligned(shape: list[int], dtype: DType) -> Array:
    """An array that starts a cache line, if it is large: vector loads then never straddle two."""
    size = math.prod(shape) * dtype.itemsize
    if size < 16384:
        return np.empty(shape, dtype)
    memory = np.empty(size + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % 64)


def reduce(combine: Any, axes: tuple[int, ...], x: Array, out: Array) -> None:
    """`combine.reduce` over `axes` of dense `x`, with long outer axes taken in rounds."""
    for axis in axes if axes[-1] < x.ndim - 1 else ():
        before = (slice(None),) * axis
        while (width := x.shape[axis] // _RUN) > 1:
            whole = width * _RUN
            runs = x[*before, :whole].reshape(*x.shape[:axis], _RUN, width, *x.shape[axis + 1 :])
            x = np.concatenate([combine.reduce(runs, axis), x[*before, whole:]], axis)
    combine.reduce(x, axes, x.dtype, out, True)
