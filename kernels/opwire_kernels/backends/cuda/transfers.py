"""Copies between host and device through two pinned buffers, used in turn.

While the device copies one buffer the host fills or empties the other, and many small tensors
share one copy.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from ...dtypes import Array
from .device import ALIGNMENT, Buffer

STAGE_BYTES = 8 << 20
GAP_BYTES = 256
"""Left between neighbours in one allocation. The simulator keeps its guard bytes there."""

Wait = Callable[[], None]


class Link(Protocol):
    """What a device supplies for transfers."""

    def allocate_many(self, sizes: Sequence[int]) -> list[Buffer]: ...

    def pinned(self, nbytes: int) -> Array:
        """Host bytes that the device can copy without the host's help."""

    def copy(self, target: int, source: int, nbytes: int, *, to_device: bool) -> None:
        """Queues a copy between two addresses."""

    def mark(self) -> Wait:
        """A function that waits for all that has been queued up to now."""


def footprint(nbytes: int) -> int:
    """From the start of one of `allocate_many`'s buffers to the start of the next."""
    return -(-nbytes // ALIGNMENT) * ALIGNMENT + GAP_BYTES


def as_bytes(dense: Array) -> Array:
    return dense.reshape(-1).view(np.uint8)


@dataclass(slots=True)
class _Stage:
    memory: Array
    address: int
    wait: Wait | None = None


@dataclass(slots=True)
class _Fetch:
    """One filling of a stage from the device."""

    copies: list[tuple[int, int, int]] = field(default_factory=list)
    """Each is an offset in the stage, a device address and a size."""
    pieces: list[tuple[int, Array]] = field(default_factory=list)
    """Each is an offset in the stage and the host bytes that belong there."""


def _fetches(targets: Sequence[tuple[Buffer, Array]]) -> Iterator[_Fetch]:
    fetch, owner = _Fetch(), None
    for buffer, array in targets:
        flat = as_bytes(array)
        for start in range(0, flat.size, STAGE_BYTES):
            piece, address = flat[start : start + STAGE_BYTES], buffer.address + start
            offset, first, size = fetch.copies[-1] if fetch.copies else (0, 0, 0)
            joins = buffer.owner is owner and size <= address - first <= footprint(size)
            position = offset + (address - first if joins else size)
            if position + piece.size > STAGE_BYTES:
                yield fetch
                fetch, position, joins = _Fetch(), 0, False
            if joins:
                fetch.copies[-1] = (offset, first, address - first + piece.size)
            else:
                fetch.copies.append((position, address, piece.size))
            fetch.pieces.append((position, piece))
            owner = buffer.owner
    yield fetch


class Transfers:
    """One device's uploads and downloads, and their counts."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._lock = threading.Lock()
        self._stages: list[_Stage] = []
        self.counts = {"uploads": 0, "downloads": 0, "synchronisations": 0}

    def upload(self, arrays: Sequence[Array]) -> list[Buffer]:
        buffers: list[Buffer] = []
        with self._lock:
            group: list[Array] = []
            used = 0
            for array in arrays:
                if group and used + footprint(array.nbytes) > STAGE_BYTES:
                    buffers += self._upload_group(group)
                    group, used = [], 0
                group.append(array)
                used += footprint(array.nbytes)
            return buffers + self._upload_group(group) if group else buffers

    def download(self, targets: Sequence[tuple[Buffer, Array]]) -> None:
        with self._lock:
            earlier = None
            for fetch in _fetches(targets):
                stage = self._next_stage()
                for offset, address, size in fetch.copies:
                    self._link.copy(stage.address + offset, address, size, to_device=False)
                self.counts["downloads"] += len(fetch.copies)
                stage.wait = self._link.mark()
                if earlier:
                    self._deliver(*earlier)
                earlier = stage, fetch
            if earlier:
                self._deliver(*earlier)

    def _upload_group(self, arrays: Sequence[Array]) -> list[Buffer]:
        """`arrays` fit in one stage together, or are one array."""
        buffers = self._link.allocate_many([array.nbytes for array in arrays])
        first, last = buffers[0].address, buffers[-1]
        if last.nbytes > STAGE_BYTES:
            flat = as_bytes(np.ascontiguousarray(arrays[0]))
            for start in range(0, flat.size, STAGE_BYTES):
                piece, stage = flat[start : start + STAGE_BYTES], self._next_stage()
                stage.memory[: piece.size] = piece
                self._send(stage, first + start, piece.size)
        elif any(buffer.nbytes for buffer in buffers):
            stage = self._next_stage()
            for array, buffer in zip(arrays, buffers, strict=True):
                offset = buffer.address - first
                np.ndarray(array.shape, array.dtype, stage.memory, offset)[...] = array
            self._send(stage, first, last.address + last.nbytes - first)
        return buffers

    def _send(self, stage: _Stage, address: int, nbytes: int) -> None:
        self._link.copy(address, stage.address, nbytes, to_device=True)
        stage.wait = self._link.mark()
        self.counts["uploads"] += 1

    def _deliver(self, stage: _Stage, fetch: _Fetch) -> None:
        self._settle(stage)
        self.counts["synchronisations"] += 1
        for offset, piece in fetch.pieces:
            piece[:] = stage.memory[offset : offset + piece.size]

    def _next_stage(self) -> _Stage:
        """The stage used longest ago, once the device has finished with it."""
        if len(self._stages) < 2:
            memory = self._link.pinned(STAGE_BYTES)
            self._stages.insert(0, _Stage(memory, memory.ctypes.data))
        self._stages.reverse()
        self._settle(self._stages[-1])
        return self._stages[-1]

    @staticmethod
    def _settle(stage: _Stage) -> None:
        wait, stage.wait = stage.wait, None
        if wait:
            wait()
