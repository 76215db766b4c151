"""Loads compiled kernels into this process, and runs them on the C++ runtime in `native/`."""

import _ctypes
import ctypes
import itertools
import tempfile
import weakref
from collections.abc import Sequence
from typing import NamedTuple

from ....errors import CompileError, DeviceFault, DeviceUnavailable, InvalidArgument
from ....grids import Dim3
from ....locks import fork_safe_lock

_Message = ctypes.c_char * 512
_ARGUMENT_ALIGNMENT = 64

# The runtime's state is global, so a process has one runtime and runs one launch at a time.
_lock = fork_safe_lock()
_runtimes: list[ctypes.CDLL] = []


class WatchedBuffer(NamedTuple):
    """`Buffer` in native/launch.h. All is 0 for an argument that is no buffer."""

    start: int = 0
    size: int = 0
    element_bytes: int = 0
    written: bool = False


class RunConditions(NamedTuple):
    """The choices that CUDA leaves open. A sound kernel's result does not depend on them."""

    reverse: bool = False
    poison: int = 0xFF
    """The byte that stands for an undefined value. This one makes a NaN in every float type."""
    flip: bool = False
    """Whether each race has its other outcome."""
    past_barriers: bool = False
    """Whether a divergent barrier lets its threads through, instead of ending the launch."""
    past_reads: bool = False
    """The same for a read far out of bounds, as long as there is memory there."""
    lockstep: bool = False
    """Whether a warp's lanes use `volatile` shared memory in step, as a GPU's mostly do."""


class RunFindings(NamedTuple):
    """What a launch did that did not end it. A message is empty where there was nothing."""

    used_atomics: bool = False
    gave_up: bool = False
    """Whether it stopped early, because in reverse a thread waited for a later one."""
    barrier: str = ""
    read: str = ""
    lost_update: str = ""
    race: str = ""
    """This is wrong only if it affects the result."""
    unset: str = ""
    """So is this."""


class _NativeLaunch(ctypes.Structure):
    """`Launch` in native/launch.h."""

    _fields_ = (
        ("entry", ctypes.c_void_p),
        ("arguments", ctypes.POINTER(ctypes.c_void_p)),
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        *((name, ctypes.c_int) for name in RunConditions._fields),
        ("buffer_count", ctypes.c_int),
        ("buffers", ctypes.POINTER(ctypes.c_size_t)),
        *((name, ctypes.c_int) for name in RunFindings._fields[:2]),
        *((name, _Message) for name in ("fault", *RunFindings._fields[2:])),
    )


def _open(binary: bytes, mode: int) -> ctypes.CDLL:
    with tempfile.NamedTemporaryFile(prefix="opwire-", suffix=".so") as file:
        file.write(binary)
        file.flush()
        return ctypes.CDLL(file.name, mode)


def install(binary: bytes) -> None:
    """Loads the runtime, once. Kernels find its `opwire_sim_` symbols by name."""
    with _lock:
        if _runtimes:
            return
        try:
            _runtimes.append(_open(binary, ctypes.RTLD_GLOBAL))
        except OSError as error:
            raise DeviceUnavailable(
                f"cuda-sim cannot load compiled code; set TMPDIR to a folder that can: {error}"
            ) from None
        _runtimes[0].opwire_sim_launch.restype = ctypes.c_bool


class LoadedBinary:
    """A compiled unit. It is unloaded when the last of its entries is dropped."""

    def __init__(self, binary: bytes) -> None:
        try:
            self._library = _open(binary, ctypes.RTLD_LOCAL)
        except OSError as error:
            raise CompileError(str(error).partition(".so: ")[2] or str(error)) from None
        weakref.finalize(self, _ctypes.dlclose, self._library._handle).atexit = False

    def entry(self, symbol: str) -> "EntryPoint":
        first_field = ctypes.POINTER(ctypes.c_uint).in_dll(self._library, symbol)
        sizes = itertools.takewhile(bool, (first_field[i] for i in itertools.count()))
        return EntryPoint(self, ctypes.addressof(first_field), list(sizes))


class EntryPoint(NamedTuple):
    """A kernel in a loaded unit."""

    library: LoadedBinary
    address: int
    sizes: list[int]
    """Of its parameters."""

    def run(
        self,
        grid: Dim3,
        block: Dim3,
        values: Sequence[bytes],
        shared_bytes: int,
        conditions: RunConditions,
        buffers: Sequence[WatchedBuffer] | None = None,
    ) -> RunFindings:
        """A watched kernel needs `buffers`, with one for each argument."""
        if (sizes := list(map(len, values))) != self.sizes:
            raise InvalidArgument(f"expected arguments of {self.sizes} bytes, got {sizes}")
        storage, pointers = _pack(values)
        launch = _NativeLaunch(self.address, pointers, grid, block, shared_bytes, *conditions, -1)
        if buffers is not None:
            launch.buffer_count = len(buffers)
            launch.buffers = (ctypes.c_size_t * (4 * len(buffers)))(*itertools.chain(*buffers))
        with _lock:
            ran = _runtimes[0].opwire_sim_launch(ctypes.byref(launch))
        del storage
        if launch.fault:
            # What a stray read gave is a likely cause.
            fault = b"; before that, ".join(filter(None, (launch.fault, launch.read)))
            raise (DeviceFault if ran else InvalidArgument)(fault.decode(errors="replace"))
        messages = (getattr(launch, name).decode() for name in RunFindings._fields[2:])
        return RunFindings(launch.used_atomics, launch.gave_up, *messages)


def _pack(values: Sequence[bytes]) -> tuple[object, "ctypes.Array[ctypes.c_void_p]"]:
    """Aligned copies of `values`, and their addresses."""
    slots = [value + bytes(-len(value) % _ARGUMENT_ALIGNMENT) for value in values]
    packed = b"".join(slots)
    storage = ctypes.create_string_buffer(len(packed) + _ARGUMENT_ALIGNMENT)
    start = ctypes.addressof(storage) + -ctypes.addressof(storage) % _ARGUMENT_ALIGNMENT
    ctypes.memmove(start, packed, len(packed))
    addresses = itertools.accumulate(map(len, slots), initial=start)
    return storage, (ctypes.c_void_p * (len(slots) + 1))(*addresses)
