"""A kernel's buffers between guard bytes, and what a launch has done to them."""

import functools
import math
import random
from typing import NamedTuple, TypeGuard

import numpy as np

from ....dtypes import FLOAT8S, Array, DType
from ....errors import DeviceFault
from ....jobs import InOut, Out, View
from ....jobs.arguments import VIEW_ALIGNMENT, BufferArgument, KernelArgument

GUARD_BYTES = 16 << 10

# Two patterns for each element size, so that an element which really has one can be told apart.
# From 2 bytes up they are NaNs in every float type, with payloads that arithmetic does not produce.
_POISONS = {
    1: (0xA5, 0x5B),
    2: (0x7FE5, 0xFFDB),
    4: (0x7FE5A5A5, 0xFFDB5B5B),
    8: (0x7FFDA5A5A5A5A5A5, 0xFFFB5B5B5B5B5B5B),
}
_FLOAT8_POISONS = (0xFF, 0x7F)


class Placement(NamedTuple):
    """Where an argument lies in the memory that it is given, in bytes from an aligned start."""

    start: int = 0
    """Of its lowest element."""
    end: int = 0
    pointer: int = 0
    """Its first element, which is not the lowest if a stride is negative."""

    @property
    def size(self) -> int:
        """With the guards; 0 for an argument that is no buffer."""
        return self.end and self.end + GUARD_BYTES


def is_buffer(arg: KernelArgument) -> TypeGuard[BufferArgument]:
    return arg is not None and not isinstance(arg, np.generic)


def placement(arg: KernelArgument) -> Placement:
    if not is_buffer(arg):
        return Placement()
    size, count = arg.dtype.itemsize, math.prod(arg.shape)
    if not (isinstance(arg, View) and count):
        return Placement(GUARD_BYTES, GUARD_BYTES + count * size, GUARD_BYTES)
    reaches = [(n - 1) * stride * size for n, stride in zip(arg.shape, arg.strides, strict=True)]
    below = -sum(reach for reach in reaches if reach < 0)
    start = GUARD_BYTES + (arg.offset * size - below) % VIEW_ALIGNMENT
    return Placement(start, start + sum(map(abs, reaches)) + size, start + below)


@functools.cache
def _noise() -> Array:
    return np.frombuffer(random.Random(0).randbytes(5 * GUARD_BYTES), np.uint8)


def _bits(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}")


def _first(mask: Array) -> str:
    return str([int(i) for i in np.unravel_index(int(mask.argmax()), mask.shape)])


class GuardedBuffer:
    """The buffer for one argument, inside `memory`, which has `placement(arg).size` bytes."""

    def __init__(self, position: int, arg: BufferArgument, memory: Array) -> None:
        self.position = position
        self.arg = arg
        self.is_output = isinstance(arg, Out | InOut)
        start, end, pointer = placement(arg)
        size = arg.dtype.itemsize
        strides = [step * size for step in arg.strides] if isinstance(arg, View) else None
        self.data: Array = np.ndarray(arg.shape, arg.dtype, memory, pointer, strides)
        self._bits = self.data.view(_bits(arg.dtype))
        self._span = memory[start:end].view(self._bits.dtype)
        self._poisons = _FLOAT8_POISONS if arg.dtype in FLOAT8S else _POISONS[size]
        self._guards = memory[:start], memory[end:]
        # Different for each argument, or copying one's guard over another's would go unseen.
        noise = _noise()[position * 61 :]
        self._patterns = noise[:start], noise[start : start + GUARD_BYTES]

    def __str__(self) -> str:
        role = "output" if self.is_output else "input"
        return f"argument {self.position} ({self.arg.dtype} {role} of shape {self.arg.shape})"

    def reset(self, poison: int) -> None:
        """Readies it for a launch. `poison` is 0 or 1."""
        for guard, pattern in zip(self._guards, self._patterns, strict=True):
            guard[...] = pattern
        arg = self.arg
        if isinstance(arg, View):
            # The same in every run, so that what a kernel copies from a gap counts as written.
            self._span[...] = self._poisons[0]
        if not isinstance(arg, Out):
            self.data[...] = arg if isinstance(arg, np.ndarray) else arg.array
        elif arg.fill is None:
            self._bits[...] = self._poisons[poison]
        else:
            with np.errstate(over="ignore", invalid="ignore"):
                self.data[...] = arg.fill if self.data.dtype.kind in "biu" else float(arg.fill)

    def check_guards(self) -> None:
        size, (low, high) = self.data.itemsize, self._guards
        after = np.flatnonzero(high != self._patterns[1]) // size + self._span.size
        before = (np.flatnonzero(low != self._patterns[0]) - low.size) // size
        for where, indices in (("past the end", after), ("before the start", before)):
            if indices.size:
                span = " to ".join(map(str, sorted({indices[0], indices[-1]})))
                raise DeviceFault(f"wrote out of bounds, {where} of {self}, at flat index {span}")

    def check_unchanged(self) -> None:
        """This may spoil the contents."""
        if isinstance(self.arg, Out | InOut):
            return
        given = self.arg.array if isinstance(self.arg, View) else self.arg
        changed = np.asarray(self._bits != given.view(self._bits.dtype))
        if changed.any():
            raise DeviceFault(
                f"changed an input: {np.count_nonzero(changed)} element(s) of {self}, "
                f"first at {_first(changed)}; only an Out or an InOut may be written"
            )
        if isinstance(self.arg, View):
            self._bits[...] = self._poisons[0]
            if (self._span != self._poisons[0]).any():
                raise DeviceFault(f"wrote out of bounds, between the elements of {self}")

    def still_poisoned(self, poison: int) -> Array | None:
        """The elements that hold what `reset` left there, if there are any."""
        if not isinstance(self.arg, Out) or self.arg.fill is not None:
            return None
        mask = np.asarray(self._bits == self._poisons[poison])
        return mask if mask.any() else None

    def check_written(self, first_run: Array | None) -> None:
        """After a second run, with the other poison. `first_run` is from `still_poisoned(0)`."""
        second_run = self.still_poisoned(1)
        if first_run is None or second_run is None:
            return
        unwritten = np.asarray(first_run & second_run)
        if unwritten.any():
            raise DeviceFault(
                f"output never written: {np.count_nonzero(unwritten)} of {unwritten.size} elements "
                f"of {self}, first at {_first(unwritten)}; give the Out a fill= if the kernel "
                "adds to it, or is meant to leave some of it"
            )

    def difference(self, earlier: Array) -> str:
        """Where it differs from the result of another run, if it does."""
        differs = np.asarray(self._bits != earlier.view(self._bits.dtype))
        return f"{self}, first at {_first(differs)}" if differs.any() else ""
