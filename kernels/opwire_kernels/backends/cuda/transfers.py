"""Copies between host and device through two pinned buffers, used in turn.

While the device copies one buffer the host fills or empties the other, and many small tensors
share one copy.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from ...dtypes import Array
from ...locks import fork_safe_lock
from .device import ALIGNMENT, DeviceBuffer

STAGE_BYTES = 8 << 20
GAP_BYTES = 256
"""Left between neighbours in one allocation. The simulator keeps its guard bytes there."""

Wait = Callable[[], None]


class TransferCalls(Protocol):
    """What a device supplies for transfers."""

    def allocate_many(self, sizes: Sequence[int]) -> list[DeviceBuffer]: ...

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
class _StagingBuffer:
    memory: Array
    address: int
    wait: Wait | None = None


@dataclass(slots=True)
class _StagedDownload:
    """One filling of a stage from the device."""

    copies: list[list[int]] = field(default_factory=list)
    """Each is an offset in the stage, a device address, and the offset at which it ends."""
    pieces: list[tuple[int, Array]] = field(default_factory=list)
    """Each is an offset in the stage and the host array that is filled from there."""


def _pieces(targets: Sequence[tuple[DeviceBuffer, Array]]) -> Iterator[tuple[DeviceBuffer, Array]]:
    """`targets`, with those that one stage cannot hold cut up, and without the empty ones."""
    for buffer, array in targets:
        if array.nbytes > STAGE_BYTES:
            flat = as_bytes(array)
            for start in range(0, flat.size, STAGE_BYTES):
                yield buffer.at(start), flat[start : start + STAGE_BYTES]
        elif array.size:
            yield buffer, array


def _fetches(targets: Sequence[tuple[DeviceBuffer, Array]]) -> Iterator[_StagedDownload]:
    """Neighbours in one allocation share a copy, with the gaps between them."""
    fetch, owner, shift, end = _StagedDownload(), None, 0, 0
    for buffer, array in _pieces(targets):
        position = buffer.address + shift
        joins = buffer.owner is owner and end <= position < end + ALIGNMENT + GAP_BYTES
        if not joins:
            position = end + -end % ALIGNMENT
        if position + array.nbytes > STAGE_BYTES:
            yield fetch
            fetch, position, joins = _StagedDownload(), 0, False
        if not joins:
            owner, shift = buffer.owner, position - buffer.address
            fetch.copies.append([position, buffer.address, 0])
        end = fetch.copies[-1][2] = position + array.nbytes
        fetch.pieces.append((position, array))
    yield fetch


class Transfers:
    """One device's uploads and downloads, and their counts."""

    def __init__(self, link: TransferCalls) -> None:
        self._link = link
        self._lock = fork_safe_lock()
        self._stages: list[_StagingBuffer] = []
        self.counts = {"uploads": 0, "downloads": 0, "synchronisations": 0}

    def upload(self, arrays: Sequence[Array]) -> list[DeviceBuffer]:
        buffers: list[DeviceBuffer] = []
        with self._lock:
            group: list[Array] = []
            used = 0
            for array in arrays:
                size = footprint(array.nbytes)
                if group and used + size > STAGE_BYTES:
                    buffers += self._upload_group(group)
                    group, used = [], 0
                group.append(array)
                used += size
            return buffers + self._upload_group(group) if group else buffers

    def download(
        self, targets: Sequence[tuple[DeviceBuffer, Array]], meanwhile: Callable[[], object]
    ) -> None:
        with self._lock:
            earlier = None
            for fetch in _fetches(targets):
                stage = self._next_stage()
                for offset, address, end in fetch.copies:
                    self._link.copy(stage.address + offset, address, end - offset, to_device=False)
                self.counts["downloads"] += len(fetch.copies)
                stage.wait = self._link.mark()
                if earlier:
                    self._deliver(*earlier)
                earlier = stage, fetch
            meanwhile()
            if earlier:
                self._deliver(*earlier)

    def _upload_group(self, arrays: Sequence[Array]) -> list[DeviceBuffer]:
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

    def _send(self, stage: _StagingBuffer, address: int, nbytes: int) -> None:
        self._link.copy(address, stage.address, nbytes, to_device=True)
        stage.wait = self._link.mark()
        self.counts["uploads"] += 1

    def _deliver(self, stage: _StagingBuffer, fetch: _StagedDownload) -> None:
        self._settle(stage)
        self.counts["synchronisations"] += 1
        for offset, piece in fetch.pieces:
            piece[...] = np.ndarray(piece.shape, piece.dtype, stage.memory, offset)

    def _next_stage(self) -> _StagingBuffer:
        """The stage used longest ago, once the device has finished with it."""
        if len(self._stages) < 2:
            memory = self._link.pinned(STAGE_BYTES)
            self._stages.insert(0, _StagingBuffer(memory, memory.ctypes.data))
        self._stages.reverse()
        self._settle(self._stages[-1])
        return self._stages[-1]

    @staticmethod
    def _settle(stage: _StagingBuffer) -> None:
        wait, stage.wait = stage.wait, None
        if wait:
            wait()
