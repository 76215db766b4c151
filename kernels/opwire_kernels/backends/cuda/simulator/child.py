"""What runs in the supervised process that users' kernels are confined to."""

import ctypes
import struct
from typing import NamedTuple

from ....grids import Dim3
from ....isolation import SharedMemory
from . import runtime

SYMBOL = "opwire_entry"


class SimulatedLaunch(NamedTuple):
    runtime: bytes
    binary: bytes
    grid: Dim3
    block: Dim3
    shared_bytes: int
    args: list[tuple[int | None, bytes]]
    """Where a pointer points, as an offset in the shared memory, and the bytes that follow it."""
    buffers: list[runtime.WatchedBuffer]
    """One for each argument, with its start as an offset in the shared memory."""


def run(
    call: SimulatedLaunch, memory: SharedMemory, conditions: runtime.RunConditions
) -> runtime.RunFindings:
    runtime.install(call.runtime)
    base = ctypes.addressof(ctypes.c_char.from_buffer(memory.view))
    values = [rest if at is None else struct.pack("P", base + at) + rest for at, rest in call.args]
    buffers = [x._replace(start=x.start and base + x.start) for x in call.buffers]
    entry = runtime.LoadedBinary(call.binary).entry(SYMBOL)
    return entry.run(call.grid, call.block, values, call.shared_bytes, conditions, buffers)
