"""How each device compiles and runs a user's kernel."""

import contextlib
import functools
import json
import mmap
import signal
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ....dtypes import Array
from ....errors import CompileError, DeviceFault, InvalidArgument, OutOfMemory, Timeout
from ....isolation import ChildDied, Sandbox, SharedMemory
from ....jobs import InOut, Out
from ....jobs.arguments import KernelArgument
from ....jobs.launches import CheckedLaunch, KernelSource
from .. import nvrtc
from ..compile_limits import OverLimit, compile_limits, setting
from ..cupy_device import CupyDevice
from ..device import Argument, DeviceBuffer, LoadedKernel
from ..headers import with_headers
from ..simulator import Simulator, as_parameter, child, lines
from ..simulator.memory import TOTAL_BYTES
from ..simulator.runtime import RunConditions, RunFindings, WatchedBuffer
from ..source import CompileTarget, DeviceCode, gpu_target
from . import confined_nvrtc, signature
from .buffers import Placement, is_buffer, placement
from .diagnostics import explain

DEFAULT_SECONDS = 30.0
_SIMULATED_CUB = 200800
"""As in simulator/include/sim_cub_warp.h."""
_HOLE_BYTES = 64 << 20
"""Untouched address space between the simulator's buffers, so that a far access hits no other."""

_CRASHES: dict[int | None, str] = {
    signal.SIGSEGV: " (an illegal memory address, or too deep a stack)",
    signal.SIGBUS: " (an illegal memory address)",
    signal.SIGFPE: " (an integer division by zero)",
}

_sandbox = Sandbox()


class StagedLaunch(NamedTuple):
    """A launch that is ready to run, any number of times."""

    parts: list[Array]
    """Host bytes for each argument's guarded buffer; none for a scalar."""
    run: Callable[[RunConditions], RunFindings]
    """Runs the kernel on `parts`, and leaves in them what it made of them."""
    with_lines: Callable[[str], str] = str
    """Makes a message that came from `run` fit to be read."""


class CompiledKernel(NamedTuple):
    """A compiled kernel. Each run loads it anew, so `__device__` variables start as written."""

    parameters: list[signature.KernelParameter]
    binary: bytes
    symbol: str
    cooperative: bool = False
    """Whether its blocks wait for each other, and so must all run at once."""


def target_on_gpu(device: CupyDevice, program: KernelSource) -> CompileTarget:
    arch = _architecture(device, program.options.arch)
    return gpu_target(arch, *nvrtc.version_numbers(), nvrtc.cub_version())


def compile_for_gpu(device: CupyDevice, program: KernelSource, code: DeviceCode) -> CompiledKernel:
    arch = _architecture(device, program.options.arch)
    text = signature.instrumented(code.text, program.name)
    flags = [*program.options.flags, *nvrtc.FOR_USERS]

    def build() -> bytes:
        names = [program.name, f"&{signature.VARIABLE}"]
        with _explained(code, simulated=False):
            compiled = confined_nvrtc.compile_source(text, arch, flags, names, compile_limits())
        head: list[object] = [compiled.names[program.name], signature.read(compiled.cubin)]
        # Only a grid's barrier reads the registers that a cooperative launch fills.
        head.append("%envreg" in compiled.ptx)
        return json.dumps(head).encode() + b"\n" + device.image(compiled)

    parts = [with_headers(text), arch, *flags, *nvrtc.header_folders()]
    head, _, image = device.binary(parts, build).partition(b"\n")
    symbol, parameters, cooperative = json.loads(head)
    return CompiledKernel(
        [signature.KernelParameter(*fields) for fields in parameters], image, symbol, cooperative
    )


def _architecture(device: CupyDevice, asked: str) -> str:
    own = device.info.versions["arch"].removeprefix("sm_")
    if asked and not asked.rstrip("af") == own == str(device.arch):
        newer = "" if own == str(device.arch) else f", which NVRTC {nvrtc.version()} does not know"
        raise InvalidArgument(
            f"expected -arch to name this GPU's own architecture, sm_{own}{newer}, or its a or f "
            f"variant, got sm_{asked}"
        )
    return asked or str(device.arch)


@contextlib.contextmanager
def _explained(code: DeviceCode, *, simulated: bool) -> Iterator[None]:
    try:
        yield
    except OverLimit as error:
        raise CompileError(error.message) from None
    except CompileError as error:
        raise CompileError(explain(error.message, code, simulated=simulated)) from None


def stage_on_gpu(
    device: CupyDevice, runner: CompiledKernel, request: CheckedLaunch
) -> StagedLaunch:
    """The buffers go up and come back whole, guards and inputs too."""
    places = list(map(placement, request.args))
    parts = [np.empty(place.size, np.uint8) for place in places]

    def run(_: RunConditions) -> RunFindings:
        handle = device.open(runner.binary)(runner.symbol)
        kernel = LoadedKernel(request.program.name, handle, runner.cooperative)
        buffers = device.upload(parts)
        args = [
            _on_gpu(parameter, arg, buffer.at(place.pointer))
            for parameter, arg, buffer, place in zip(
                runner.parameters, request.args, buffers, places, strict=True
            )
        ]
        device.launch(kernel, request.grid, request.block, args, request.shared_bytes)
        device.download(list(zip(buffers, parts, strict=True)))
        return RunFindings()

    return StagedLaunch(parts, run)


def _on_gpu(
    parameter: signature.KernelParameter, arg: KernelArgument, first: DeviceBuffer
) -> Argument:
    if not is_buffer(arg):
        return _by_value(arg)
    fields = signature.accessor_fields(parameter, arg)
    return as_parameter(first) + fields if fields else first


def _by_value(arg: KernelArgument) -> Argument:
    if isinstance(arg, np.void):
        return arg.tobytes()
    return arg if isinstance(arg, np.generic) else np.uint64(0)


def target_on_simulator(device: Simulator, program: KernelSource) -> CompileTarget:
    lines = device.binary(["macros"], device.compiler.numeric_macros).decode().splitlines()
    macros = {name: value for _, name, value in map(str.split, lines)}
    return CompileTarget(macros, _SIMULATED_CUB, simulated=True)


def compile_for_simulator(
    device: Simulator, program: KernelSource, code: DeviceCode
) -> CompiledKernel:
    text = signature.instrumented(code.text, program.name)
    flags = [*device.compiler.watched, *program.options.host_flags]

    def build() -> bytes:
        exports = {child.SYMBOL: program.name}
        with _explained(code, simulated=True):
            return device.compiler.kernels(text, exports, flags, compile_limits(), program.source)

    binary = device.binary([with_headers(text), *flags], build)
    return CompiledKernel(signature.read(binary), binary, child.SYMBOL)


def stage_on_simulator(
    device: Simulator, runner: CompiledKernel, request: CheckedLaunch
) -> StagedLaunch:
    """The buffers are in memory that this process shares with the child that runs the kernel."""
    places = list(map(placement, request.args))
    offsets, end = _spread([place.size for place in places])
    memory = SharedMemory(end)
    placed = list(zip(request.args, places, offsets, strict=True))
    args: list[tuple[int | None, bytes]] = [
        (offset + place.pointer, signature.accessor_fields(parameter, arg))
        if is_buffer(arg)
        else (None, as_parameter(_by_value(arg)))
        for parameter, (arg, place, offset) in zip(runner.parameters, placed, strict=True)
    ]
    call = child.SimulatedLaunch(
        *(device.runtime_binary, runner.binary, request.grid, request.block),
        *(request.shared_bytes, args, [_watched(*each) for each in placed]),
    )
    return StagedLaunch(
        [np.frombuffer(memory.view, np.uint8, place.size, offset) for _, place, offset in placed],
        functools.partial(_supervise, call, memory),
        functools.partial(lines.with_lines, binary=runner.binary),
    )


def _watched(arg: KernelArgument, place: Placement, offset: int) -> WatchedBuffer:
    if not is_buffer(arg):
        return WatchedBuffer()
    size, written = place.end - place.start, isinstance(arg, Out | InOut)
    return WatchedBuffer(offset + place.start, size, arg.dtype.itemsize, written)


def _spread(sizes: Sequence[int]) -> tuple[list[int], int]:
    # Shared memory is only claimed when touched, and then too late to refuse.
    if sum(sizes) > TOTAL_BYTES // 2:
        raise OutOfMemory(f"cuda-sim cannot hold {sum(sizes):,} bytes of buffers")
    offsets, end = [], _HOLE_BYTES
    for size in sizes:
        offsets.append(end)
        end += size and size + -size % mmap.PAGESIZE + _HOLE_BYTES
    return offsets, end


def _supervise(
    call: child.SimulatedLaunch, memory: SharedMemory, conditions: RunConditions
) -> RunFindings:
    seconds = setting("OPWIRE_KERNEL_TIMEOUT", DEFAULT_SECONDS, "seconds")
    try:
        found: RunFindings = _sandbox.call(
            f"{child.__name__}:run", call, memory, conditions, timeout=seconds
        )
    except TimeoutError:
        raise Timeout(
            f"still running on the simulator after {seconds:g} s; if it is slow and not endless, "
            "raise OPWIRE_KERNEL_TIMEOUT"
        ) from None
    except ChildDied as death:
        raise DeviceFault(f"crashed: its process {death}{_CRASHES.get(death.signal, '')}") from None
    return found
