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
    extents: list[tuple[int, int]]
    """For each argument, the offset and size of what may be written."""


def run(
    call: SimulatedLaunch, memory: SharedMemory, conditions: runtime.RunConditions
) -> runtime.PossibleFaults:
    runtime.install(call.runtime)
    base = ctypes.addressof(ctypes.c_char.from_buffer(memory.view))
    values = [struct.pack("P", base + arg) if isinstance(arg, int) else arg for arg in call.args]
    writable = [(base + offset, size) for offset, size in call.extents]
    entry = runtime.LoadedBinary(call.binary).entry(SYMBOL)
    return entry.run(call.grid, call.block, values, call.shared_bytes, conditions, writable)
