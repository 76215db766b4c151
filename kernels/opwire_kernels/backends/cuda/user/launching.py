"""The steps of a launch: check, compile, match the arguments, run."""

import dataclasses
import functools
import time
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from ....cache import BoundedCache
from ....dtypes import Array
from ....jobs import Allocate, InOut, KernelJob, Out, Result
from ....jobs.arguments import ArrayHolder
from ....jobs.launches import KernelSource
from ....layout import Layout
from ..base import BaseDevice
from ..device import CudaDevice
from ..source import CompileTarget
from . import runners
from .guarded_launch import GuardedLaunch
from .overloads import KernelOverloads


class _DeviceSteps(NamedTuple):
    target: Callable[..., CompileTarget]
    compile: Callable[..., runners.CompiledKernel]
    stage: Callable[..., runners.StagedLaunch]


_KINDS = {
    "cuda": _DeviceSteps(runners.target_on_gpu, runners.compile_for_gpu, runners.stage_on_gpu),
    "cuda-sim": _DeviceSteps(
        runners.target_on_simulator, runners.compile_for_simulator, runners.stage_on_simulator
    ),
}

_compiled: weakref.WeakKeyDictionary[CudaDevice, BoundedCache[KernelOverloads]]
_compiled = weakref.WeakKeyDictionary()


def run(device: CudaDevice, job: KernelJob, allocate: Allocate) -> Result:
    started = time.perf_counter()
    job, resident = _on_host(device, job)
    request = job.checked()
    runner = _compile(device, request.program).taking(request.args)
    wanted = [arg for arg in request.args if isinstance(arg, Out | InOut)]
    outputs: list[Any] = [allocate(out.shape, out.dtype) for out in wanted]
    stage = _KINDS[device.info.kind].stage(device, runner, request)
    warnings = [f"kernel {job.name}: {x}" for x in GuardedLaunch(request, stage).run_into(outputs)]
    if resident:
        outputs = [device.export(device.upload([y])[0], y.shape, y.dtype) for y in outputs]
    seconds = time.perf_counter() - started
    return Result(outputs, kernels=int(all(request.grid)), seconds=seconds, warnings=warnings)


def _on_host(device: CudaDevice, job: KernelJob) -> tuple[KernelJob, bool]:
    """The job with host copies of its CuPy arrays, which need guards too; and if it had any."""
    if not isinstance(job.args, list | tuple):
        return job, False
    args: list[Any]
    args, resident = list(job.args), False
    for position, arg in enumerate(args):
        held = isinstance(arg, ArrayHolder)
        if (copy := _host_copy(device, arg.array if held else arg)) is not None:
            args[position], resident = arg._holding(copy) if held else copy, True
    return dataclasses.replace(job, args=args), resident


def _host_copy(device: CudaDevice, array: Any) -> Array | None:
    if not (borrowed := device.borrow(array)):
        return None
    (buffer, layout), size = borrowed, array.dtype.itemsize
    layout = layout or Layout.dense(array.shape)
    span = np.empty(buffer.nbytes, np.uint8)
    device.download([(buffer, span)])
    strides = [stride * size for stride in layout.strides]
    return np.ndarray(layout.shape, array.dtype, span, layout.offset * size, strides)


def _compile(device: CudaDevice, program: KernelSource) -> KernelOverloads:
    recent = _compiled.setdefault(device, BoundedCache(256))
    if overloads := recent.get(program):
        cast(BaseDevice, device).count_hit()
        return overloads
    steps = _KINDS[device.info.kind]
    compile_one = functools.partial(steps.compile, device, program)
    overloads = KernelOverloads(program, steps.target(device, program), compile_one)
    recent.put(program, overloads)
    return overloads
