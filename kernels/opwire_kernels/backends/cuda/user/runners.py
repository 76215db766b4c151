"""How each device compiles and runs a user's kernel."""

import json
import mmap
import os
import signal
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ....dtypes import Array
from ....errors import DeviceFault, InvalidArgument, OutOfMemory, Timeout, brief
from ....isolation import ChildDied, Sandbox, SharedMemory
from ....jobs.launches import CheckedLaunch, KernelSource
from .. import nvrtc
from ..cupy_device import CupyDevice
from ..device import Argument, LoadedKernel
from ..headers import with_headers
from ..simulator import Simulator, as_parameter, child
from ..simulator.memory import TOTAL_BYTES
from ..simulator.runtime import PossibleFaults, RunConditions
from . import signature
from .buffers import GUARD_BYTES
from .diagnostics import check_is_kernel

DEFAULT_SECONDS = 30.0
_COMPILE_SECONDS = 120.0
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
    run: Callable[[RunConditions], PossibleFaults]
    """Runs the kernel on `parts`, and leaves in them what it made of them."""


class CompiledKernel(NamedTuple):
    """A compiled kernel. Each run loads it anew, so `__device__` variables start as written."""

    parameters: list[signature.KernelParameter]
    binary: bytes
    symbol: str


def compile_for_gpu(device: CupyDevice, program: KernelSource) -> CompiledKernel:
    text = signature.instrumented(program)
    flags = program.options.flags

    def build() -> bytes:
        names = [program.name, f"&{signature.VARIABLE}"]
        compiled = nvrtc.compile_source(text, device.arch, options=flags, names=names)
        head = [compiled.names[program.name], signature.read(compiled.cubin)]
        return json.dumps(head).encode() + b"\n" + device.image(compiled)

    head, _, image = device.binary([with_headers(text), *flags], build).partition(b"\n")
    symbol, parameters = json.loads(head)
    return CompiledKernel(
        [signature.KernelParameter(*fields) for fields in parameters], image, symbol
    )


def stage_on_gpu(
    device: CupyDevice, runner: CompiledKernel, request: CheckedLaunch, sizes: list[int]
) -> StagedLaunch:
    """The buffers go up and come back whole, guards and inputs too."""
    parts = [np.empty(size, np.uint8) for size in sizes]

    def run(_: RunConditions) -> PossibleFaults:
        kernel = LoadedKernel(request.program.name, device.open(runner.binary)(runner.symbol))
        buffers = device.upload(parts)
        args: list[Argument] = [
            arg if isinstance(arg, np.generic) else buffer.at(GUARD_BYTES)
            for arg, buffer in zip(request.args, buffers, strict=True)
        ]
        device.launch(kernel, request.grid, request.block, args, request.shared_bytes)
        device.download(list(zip(buffers, parts, strict=True)))
        return PossibleFaults("", "")

    return StagedLaunch(parts, run)


def compile_for_simulator(device: Simulator, program: KernelSource) -> CompiledKernel:
    text = signature.instrumented(program)
    flags = [*device.compiler.watched, *program.options.host_flags]

    def build() -> bytes:
        exports = {child.SYMBOL: program.name}
        # With no deadline here, whoever set one further out must be able to end the compiler too.
        seconds = _deadline() and _COMPILE_SECONDS
        return device.compiler.kernels(text, exports, flags, seconds, program.source)

    binary = device.binary([with_headers(text), *flags], build)
    check_is_kernel(program)
    return CompiledKernel(signature.read(binary), binary, child.SYMBOL)


def stage_on_simulator(
    device: Simulator, runner: CompiledKernel, request: CheckedLaunch, sizes: list[int]
) -> StagedLaunch:
    """The buffers are in memory that this process shares with the child that runs the kernel."""
    offsets, end = _spread(sizes)
    memory = SharedMemory(end)
    extents = list(zip(offsets, sizes, strict=True))
    args = [
        as_parameter(arg) if isinstance(arg, np.generic) else offset + GUARD_BYTES
        for arg, offset in zip(request.args, offsets, strict=True)
    ]
    call = child.SimulatedLaunch(
        *(device.runtime_binary, runner.binary, request.grid, request.block),
        *(request.shared_bytes, args, extents),
    )
    parts = [np.frombuffer(memory.view, np.uint8, size, offset) for offset, size in extents]
    return StagedLaunch(parts, lambda conditions: _supervise(call, memory, conditions))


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
) -> PossibleFaults:
    seconds = _deadline()
    try:
        possible: PossibleFaults = _sandbox.call(
            f"{child.__name__}:run", call, memory, conditions, timeout=seconds
        )
    except TimeoutError:
        raise Timeout(
            f"still running on the simulator after {seconds:g} s; if it is slow and not endless, "
            "raise OPWIRE_KERNEL_TIMEOUT"
        ) from None
    except ChildDied as death:
        raise DeviceFault(f"crashed: its process {death}{_CRASHES.get(death.signal, '')}") from None
    return possible


def _deadline() -> float | None:
    text = os.environ.get("OPWIRE_KERNEL_TIMEOUT", "").strip() or str(DEFAULT_SECONDS)
    try:
        seconds = float(text)
    except ValueError:
        seconds = -1
    if not seconds >= 0:
        raise InvalidArgument(
            f"expected OPWIRE_KERNEL_TIMEOUT in seconds, or 0 for no limit, got {brief(text)}"
        )
    return seconds if 0 < seconds < 1e6 else None
