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
    args: list[bytes | int]
    """A value's bytes, or where a pointer points, as an offset in the shared memory."""
    buffers: list[runtime.WatchedBuffer]
    """One for each argument, with its start as an offset in the shared memory."""


def run(
    call: SimulatedLaunch, memory: SharedMemory, conditions: runtime.RunConditions
) -> runtime.RunFindings:
    runtime.install(call.runtime)
    base = ctypes.addressof(ctypes.c_char.from_buffer(memory.view))
    values = [struct.pack("P", base + arg) if isinstance(arg, int) else arg for arg in call.args]
    buffers = [x._replace(start=x.start and base + x.start) for x in call.buffers]
    entry = runtime.LoadedBinary(call.binary).entry(SYMBOL)
    return entry.run(call.grid, call.block, values, call.shared_bytes, conditions, buffers)
