"""The steps of a launch: check, compile, match the arguments, run."""

import dataclasses
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from ....cache import BoundedCache
from ....dtypes import Array
from ....errors import CompileError, InvalidArgument
from ....jobs import Allocate, InOut, KernelJob, Out, Result
from ....jobs.arguments import ArrayHolder, KernelArgument
from ....jobs.launches import KernelSource
from ....layout import Layout
from ..base import BaseDevice
from ..device import CudaDevice
from ..source import CompileTarget, device_code
from . import runners
from .diagnostics import NO_SUCH_INSTANCE
from .guarded_launch import GuardedLaunch
from .signature import check_arguments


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

_Overloads: TypeAlias = list[tuple[str, runners.CompiledKernel | str]]
"""Where each kernel that a name may mean is defined, and its binary or why it has none."""

_compiled: weakref.WeakKeyDictionary[CudaDevice, BoundedCache[_Overloads]]
_compiled = weakref.WeakKeyDictionary()
_MOST_OVERLOADS = 16


def run(device: CudaDevice, job: KernelJob, allocate: Allocate) -> Result:
    started = time.perf_counter()
    job, resident = _on_host(device, job)
    request = job.checked()
    runner = _fitting(_compile(device, request.program), request.args)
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
    buffer, layout, size = (
        borrowed[0],
        borrowed[1] or Layout.dense(array.shape),
        array.dtype.itemsize,
    )
    span = np.empty(buffer.nbytes, np.uint8)
    device.download([(buffer, span)])
    strides = [stride * size for stride in layout.strides]
    return np.ndarray(layout.shape, array.dtype, span, layout.offset * size, strides)


def _compile(device: CudaDevice, program: KernelSource) -> _Overloads:
    recent = _compiled.setdefault(device, BoundedCache(256))
    if overloads := recent.get(program):
        cast(BaseDevice, device).count_hit()
        return overloads
    steps, overloads = _KINDS[device.info.kind], []
    target = steps.target(device, program)
    first = device_code(program, target)
    for at, place in enumerate(first.overloads[:_MOST_OVERLOADS] or [""]):
        try:
            code = device_code(program, target, at) if at else first
            overloads.append((place, steps.compile(device, program, code)))
        except CompileError as error:
            overloads.append((place, error.message))
    errors = [runner for _, runner in overloads if isinstance(runner, str)]
    if len(errors) == len(overloads):
        raise CompileError(min(errors, key=lambda message: NO_SUCH_INSTANCE in message))
    recent.put(program, overloads)
    return overloads


def _fitting(overloads: _Overloads, args: Sequence[KernelArgument]) -> runners.CompiledKernel:
    """The one kernel that takes `args`."""
    fitting, refusals = [], []
    for place, runner in overloads:
        if isinstance(runner, str):
            continue
        try:
            check_arguments(runner.parameters, args)
            fitting.append((place, runner))
        except InvalidArgument as error:
            refusals.append(f"at {place}, {error}" if len(overloads) > 1 else error.message)
    if len(fitting) > 1:
        places = " and ".join(place for place, _ in fitting)
        raise InvalidArgument(f"the arguments fit its overloads at {places}; rename the one to run")
    if not fitting:
        # One whose template parameters do not fit the name was not meant. Another may have been.
        for _, failure in overloads:
            if isinstance(failure, str) and NO_SUCH_INSTANCE not in failure:
                raise CompileError(failure)
        raise InvalidArgument("\n".join(refusals))
    return fitting[0][1]
