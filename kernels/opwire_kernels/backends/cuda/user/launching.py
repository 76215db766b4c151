"""The steps of a launch: check, compile, match the arguments, run."""

import dataclasses
import time
import weakref
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from ....cache import BoundedCache
from ....errors import CompileError
from ....jobs import Allocate, KernelJob, Out, Result
from ....jobs.launches import KernelSource
from ....layout import Layout
from ..base import BaseDevice
from ..device import CudaDevice
from . import runners
from .buffers import guarded_size
from .diagnostics import explain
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
    wanted = [arg for arg in request.args if isinstance(arg, Out)]
    outputs: list[Any] = [allocate(out.shape, out.dtype) for out in wanted]
    sizes = [0 if isinstance(arg, np.generic) else guarded_size(arg) for arg in request.args]
    stage = _KINDS[device.info.kind][1](device, runner, request, sizes)
    GuardedLaunch(request, stage).run_into(outputs)
    if resident:
        outputs = [device.export(device.upload([y])[0], y.shape, y.dtype) for y in outputs]
    return Result(outputs, kernels=int(all(request.grid)), seconds=time.perf_counter() - started)


def _on_host(device: CudaDevice, job: KernelJob) -> tuple[KernelJob, bool]:
    """The job with host copies of its CuPy arrays, which need guards too; and if it had any."""
    if not isinstance(job.args, list | tuple):
        return job, False
    args, resident = list(job.args), False
    for position, arg in enumerate(args):
        if borrowed := device.borrow(arg):
            (buffer, layout), dtype, resident = borrowed, arg.dtype, True
            layout = layout or Layout.dense(arg.shape)
            span = np.empty(buffer.nbytes, np.uint8)
            device.download([(buffer, span)])
            strides = [stride * dtype.itemsize for stride in layout.strides]
            offset = layout.offset * dtype.itemsize
            args[position] = np.ndarray(layout.shape, dtype, span, offset, strides)
    return dataclasses.replace(job, args=args), resident


def _compile(device: CudaDevice, program: KernelSource) -> runners.CompiledKernel:
    recent = _compiled.setdefault(device, BoundedCache(256))
    if runner := recent.get(program):
        cast(BaseDevice, device).count_hit()
        return runner
    try:
        runner = _KINDS[device.info.kind][0](device, program)
    except CompileError as error:
        simulated = device.info.kind == "cuda-sim"
        raise CompileError(explain(str(error), program, simulated=simulated)) from None
    recent.put(program, runner)
    return runner
