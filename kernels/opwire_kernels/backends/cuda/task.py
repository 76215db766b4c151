"""One task on its way through a device: where its tensors are, and how its work is queued."""

import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from ...compiler import plan as plans
from ...dtypes import INT64, Array, DType
from ...errors import InvalidArgument
from ...jobs import Allocate, Outcome, Result, Tensor
from ...layout import Layout
from ...primitives.library import index_error
from .device import CudaDevice, DeviceBuffer, GeneratedSource, LoadedKernel, Matrices
from .generate.geometry import VECTOR_BYTES
from .generate.work import Launch, Operand
from .schedule import Schedule, ScheduledStep, schedule


class ScheduledPlan:
    """A plan's schedule, and its variants for borrowed inputs that are not aligned."""

    def __init__(self, plan: plans.Plan) -> None:
        self.usual = schedule(plan)
        self.variant = functools.lru_cache(1)(functools.partial(schedule, plan))
        """Called with the inputs that are not aligned. The latest is kept."""


class PendingTask:
    """Holds no device memory of its own, so it can be queued again after a failure.

    A batch may have thousands of these, so each does as little as it can.
    """

    __slots__ = (
        "_borrowed",
        "_device",
        "_outputs",
        "_strided",
        "downloads",
        "nbytes",
        "schedule",
        "sources",
        "uploads",
    )

    def __init__(
        self,
        device: CudaDevice,
        prepared: ScheduledPlan,
        tensors: Sequence[Tensor],
        allocate: Allocate,
    ) -> None:
        self._device = device
        self.schedule = prepared.usual
        plan = self.schedule.plan
        self.nbytes = plan.result_bytes
        """The device memory that it holds until its batch is over."""
        self.uploads: dict[int, Array] = {}
        self.downloads: dict[int, Array] = {}
        self._borrowed: dict[int, DeviceBuffer] = {}
        self._strided: dict[int, Schedule] = {}
        """For a borrowed input that is not dense, what makes a dense copy of it."""
        unaligned = []
        for number, tensor in enumerate(tensors):
            if isinstance(tensor, np.ndarray):
                self.uploads[number] = tensor
                self.nbytes += tensor.nbytes
            elif self._borrow(number, tensor) % VECTOR_BYTES:
                unaligned.append(number)
        if unaligned:
            self.schedule = prepared.variant(frozenset(unaligned))
        self.sources = self.schedule.sources
        self._outputs: list[Array] = []
        if self._borrowed:
            for copy in self._strided.values():
                self.sources += copy.sources
        else:
            for number in plan.results:
                output = self.downloads[number] = allocate(*plan.buffers[number])
                self._outputs.append(output)
        for check in self.schedule.checks:
            self.downloads[check.buffer] = np.empty(self.schedule.nbytes[check.buffer] // 8, INT64)

    def _borrow(self, number: int, tensor: Tensor) -> int:
        """Gives the address at which kernels will read it, or 0 if they read a copy."""
        found = self._device.borrow(tensor)
        if found is None:
            raise InvalidArgument(
                f"expected a NumPy array on {self._device.info.kind}, got {type(tensor).__name__}"
            )
        self._borrowed[number], layout = found
        if layout and math.prod(layout.shape) and not layout.is_dense:
            self._strided[number] = schedule(_copy_plan(layout.collapsed(), tensor.dtype))
            return 0
        return found[0].address

    def enqueue(
        self, buffers: dict[int, DeviceBuffer], kernels: Mapping[GeneratedSource, LoadedKernel]
    ) -> Sequence[ScheduledStep]:
        """Queues what `downloads` wait for, and gives the stages that are left to queue.

        `buffers` has those of `uploads` and `downloads`. It ends up with the results too.
        """
        device, whole = self._device, self.schedule
        if not self._borrowed:
            queue(device, whole, whole.stages, buffers, kernels)
            return ()
        buffers.update(self._borrowed)
        for number, copy in self._strided.items():
            buffers[number] = device.allocate(whole.nbytes[number])
            ends = {0: self._borrowed[number], 1: buffers[number]}
            queue(device, copy, copy.stages, ends, kernels)
        for number in whole.plan.results:
            buffers[number] = device.allocate(whole.nbytes[number])
        queue(device, whole, whole.stages[: whole.checked], buffers, kernels)
        return whole.stages[whole.checked :]

    def outcome(self, buffers: Mapping[int, DeviceBuffer], seconds: float) -> Outcome:
        """Once `downloads` have arrived."""
        for check in self.schedule.checks:
            for found, index in self.downloads[check.buffer].reshape(-1, 2).tolist():
                if found:
                    return index_error(index, **check.params)
        plan, outputs = self.schedule.plan, self._outputs
        if self._borrowed:
            outputs = [self._device.export(buffers[b], *plan.buffers[b]) for b in plan.results]
        return Result(outputs, None, self.schedule.launches + len(self._strided), seconds)


def _copy_plan(layout: Layout, dtype: DType) -> plans.Plan:
    load = plans.Load(plans.Access(0, layout), dtype)
    store = plans.Store(0, plans.Access(1, Layout.dense(layout.shape)))
    kernel = plans.Kernel(layout.shape, (), (load,), (False,), (store,), ())
    buffer = plans.Buffer(layout.shape, dtype)
    nbytes = math.prod(layout.shape) * dtype.itemsize
    return plans.Plan((buffer, buffer), 1, (kernel,), ((1,),), ((),), (1,), nbytes, nbytes)


def queue(
    device: CudaDevice,
    schedule: Schedule,
    stages: Sequence[ScheduledStep],
    buffers: dict[int, DeviceBuffer],
    kernels: Mapping[GeneratedSource, LoadedKernel],
) -> None:
    """Queues some of a schedule's stages, with their memory."""
    for _, works, allocates, frees in stages:
        for number in allocates:
            buffers[number] = device.allocate(schedule.nbytes[number])
        for work in works:
            if isinstance(work, Launch):
                device.launch(kernels[work.source], work.grid, work.block, work.arguments(buffers))
            else:
                a, b = _matrices(work.a, buffers), _matrices(work.b, buffers)
                device.matmul(a, b, buffers[work.out], work.product)
        for number in frees:
            del buffers[number]


def _matrices(operand: Operand, buffers: Mapping[int, DeviceBuffer]) -> Matrices:
    return Matrices(buffers[operand.start.buffer].at(operand.start.offset), *operand[1:])
