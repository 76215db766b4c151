"""A kernel's buffers between guard bytes, and what a launch has done to them."""

import functools
import math
import random

import numpy as np

from ....dtypes import Array, DType
from ....errors import DeviceFault
from ....jobs import Out

GUARD_BYTES = 16 << 10

# Two patterns for each element size, so that an element which really has one can be told apart.
# All are NaNs in every float type, with payloads that arithmetic does not produce.
_POISONS = {
    1: (0xA5, 0x5B),
    2: (0x7FE5, 0xFFDB),
    4: (0x7FE5A5A5, 0xFFDB5B5B),
    8: (0x7FFDA5A5A5A5A5A5, 0xFFFB5B5B5B5B5B5B),
}


@functools.cache
def _noise() -> Array:
    return np.frombuffer(random.Random(0).randbytes(4 * GUARD_BYTES), np.uint8)


def guarded_size(arg: Array | Out) -> int:
    return math.prod(arg.shape) * arg.dtype.itemsize + 2 * GUARD_BYTES


def _bits(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}")


def _first(mask: Array) -> str:
    return str([int(i) for i in np.unravel_index(int(mask.argmax()), mask.shape)])


class GuardedBuffer:
    """The buffer for one argument, inside `memory`, which has `guarded_size(arg)` bytes."""

    def __init__(self, position: int, arg: Array | Out, memory: Array) -> None:
        self.position = position
        self.arg = arg
        self.memory = memory
        self.data: Array = np.ndarray(arg.shape, arg.dtype, memory, GUARD_BYTES)
        self._bits = self.data.view(_bits(arg.dtype))
        # Different for each argument, or copying one's guard over another's would go unseen.
        noise = _noise()[position * 61 :]
        self._before, self._after = noise[:GUARD_BYTES], noise[GUARD_BYTES : 2 * GUARD_BYTES]

    def __str__(self) -> str:
        role = "output" if isinstance(self.arg, Out) else "input"
        return f"argument {self.position} ({self.arg.dtype} {role} of shape {self.arg.shape})"

    def reset(self, poison: int) -> None:
        """Readies it for a launch. `poison` is 0 or 1."""
        self.memory[:GUARD_BYTES], self.memory[-GUARD_BYTES:] = self._before, self._after
        if not isinstance(self.arg, Out):
            self.data[...] = self.arg
        elif self.arg.fill is None:
            self._bits[...] = _POISONS[self.data.itemsize][poison]
        else:
            with np.errstate(over="ignore"):
                self.data[...] = (
                    self.arg.fill if self.data.dtype.kind in "biu" else float(self.arg.fill)
                )

    def check_guards(self) -> None:
        size = self.data.itemsize
        after = np.flatnonzero(self.memory[-GUARD_BYTES:] != self._after) // size + self.data.size
        before = (np.flatnonzero(self.memory[:GUARD_BYTES] != self._before) - GUARD_BYTES) // size
        for where, indices in (("past the end", after), ("before the start", before)):
            if indices.size:
                span = " to ".join(map(str, sorted({indices[0], indices[-1]})))
                raise DeviceFault(f"wrote out of bounds, {where} of {self}, at flat index {span}")

    def check_unchanged(self) -> None:
        if isinstance(self.arg, Out):
            return
        changed = np.asarray(self._bits != self.arg.view(self._bits.dtype))
        if changed.any():
            raise DeviceFault(
                f"changed an input: {np.count_nonzero(changed)} element(s) of {self}, "
                f"first at {_first(changed)}; only an Out may be written"
            )

    def still_poisoned(self, poison: int) -> Array | None:
        """The elements that hold what `reset` left there, if there are any."""
        if not isinstance(self.arg, Out) or self.arg.fill is not None:
            return None
        mask = np.asarray(self._bits == _POISONS[self.data.itemsize][poison])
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

    def check_same(self, earlier: Array, cause: str) -> None:
        """After another run, which differed only in what `cause` makes the result depend on."""
        differs = np.asarray(self._bits != earlier.view(self._bits.dtype))
        if differs.any():
            raise DeviceFault(f"{cause}; that changes {self}, first at {_first(differs)}")
