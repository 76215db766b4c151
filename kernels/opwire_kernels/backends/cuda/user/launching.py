"""The steps of a launch: check, compile, match the arguments, run."""

import dataclasses
import time
import weakref
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from ....cache import BoundedCache
from ....dtypes import Array
from ....jobs import Allocate, InOut, KernelJob, Out, Result
from ....jobs.arguments import ArrayHolder
from ....jobs.launches import KernelSource
from ....layout import Layout
from ..base import BaseDevice
from ..device import CudaDevice
from . import runners
from .guarded_launch import GuardedLaunch
from .signature import check_arguments

_KINDS: dict[
    str, tuple[Callable[..., runners.CompiledKernel], Callable[..., runners.StagedLaunch]]
] = {
    "cuda": (runners.compile_for_gpu, runners.stage_on_gpu),
    "cuda-sim": (runners.compile_for_simulator, runners.stage_on_simulator),
}

_compiled: weakref.WeakKeyDictionary[CudaDevice, BoundedCache[runners.CompiledKernel]]
_compiled = weakref.WeakKeyDictionary()


def run(device: CudaDevice, job: KernelJob, allocate: Allocate) -> Result:
    started = time.perf_counter()
    job, resident = _on_host(device, job)
    request = job.checked()
    runner = _compile(device, request.program)
    check_arguments(runner.parameters, request.args)
    wanted = [arg for arg in request.args if isinstance(arg, Out | InOut)]
    outputs: list[Any] = [allocate(out.shape, out.dtype) for out in wanted]
    stage = _KINDS[device.info.kind][1](device, runner, request)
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
    buffer, layout, size = (
        borrowed[0],
        borrowed[1] or Layout.dense(array.shape),
        array.dtype.itemsize,
    )
    span = np.empty(buffer.nbytes, np.uint8)
    device.download([(buffer, span)])
    strides = [stride * size for stride in layout.strides]
    return np.ndarray(layout.shape, array.dtype, span, layout.offset * size, strides)


def _compile(device: CudaDevice, program: KernelSource) -> runners.CompiledKernel:
    recent = _compiled.setdefault(device, BoundedCache(256))
    if runner := recent.get(program):
        cast(BaseDevice, device).count_hit()
        return runner
    runner = _KINDS[device.info.kind][0](device, program)
    recent.put(program, runner)
    return runner
