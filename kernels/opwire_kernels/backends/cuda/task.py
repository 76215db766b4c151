"""One task on its way through a device: where its tensors are, and how its work is queued."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ...compiler import plan as plans
from ...dtypes import INT64, Array, DType
from ...errors import InvalidArgument
from ...jobs import Allocate, Outcome, Result, Tensor
from ...layout import Layout
from ...primitives.library import index_error
from .device import Buffer, CudaDevice, Kernel, Matrices, Source
from .generate.geometry import VECTOR_BYTES
from .generate.work import Launch, Operand, Pointer, Work
from .schedule import Schedule, schedule


class Prepared:
    """A plan's schedule, and its variants for borrowed inputs that are not aligned."""

    def __init__(self, plan: plans.Plan) -> None:
        self.usual = schedule(plan)
        self._latest = frozenset[int](), self.usual

    def schedule(self, unaligned: frozenset[int]) -> Schedule:
        if not unaligned:
            return self.usual
        latest = self._latest
        if latest[0] != unaligned:
            latest = self._latest = unaligned, schedule(self.usual.plan, unaligned)
        return latest[1]


class PendingTask:
    """Holds no device memory of its own, so it can be queued again after a failure."""

    def __init__(
        self, device: CudaDevice, prepared: Prepared, tensors: Sequence[Tensor], allocate: Allocate
    ) -> None:
        self._device = device
        self.uploads: dict[int, Array] = {}
        self._borrowed: dict[int, Buffer] = {}
        self._strided: dict[int, Schedule] = {}
        """For a borrowed input that is not dense, what makes a dense copy of it."""
        plan = prepared.usual.plan
        for number, tensor in enumerate(tensors):
            if isinstance(tensor, np.ndarray):
                self.uploads[number] = tensor
            else:
                self._borrow(number, tensor, plan.buffers[number].dtype)
        self.schedule = prepared.schedule(self._unaligned())
        self._on_device = len(self.uploads) < len(tensors)
        self._outputs = (
            [] if self._on_device else [allocate(*plan.buffers[b]) for b in plan.results]
        )
        self.downloads = dict(zip(plan.results, self._outputs, strict=False))
        for check in self.schedule.checks:
            self.downloads[check.buffer] = np.empty(self.schedule.nbytes[check.buffer] // 8, INT64)

    @property
    def nbytes(self) -> int:
        """The device memory that it holds until its batch is over."""
        return self.schedule.plan.result_bytes + sum(x.nbytes for x in self.uploads.values())

    @property
    def sources(self) -> list[Source]:
        return [x for each in (*self._strided.values(), self.schedule) for x in each.sources]

    def _borrow(self, number: int, tensor: Tensor, dtype: DType) -> None:
        found = self._device.borrow(tensor)
        if found is None:
            raise InvalidArgument(
                f"expected a NumPy array on {self._device.info.kind}, got {type(tensor).__name__}"
            )
        self._borrowed[number], layout = found
        if math.prod(layout.shape) and not layout.is_dense:
            self._strided[number] = schedule(_copy_plan(layout.collapsed(), dtype))

    def _unaligned(self) -> frozenset[int]:
        odd = {number for number, x in self._borrowed.items() if x.address % VECTOR_BYTES}
        return frozenset(odd - self._strided.keys())

    def enqueue(self, buffers: dict[int, Buffer], kernels: Mapping[Source, Kernel]) -> None:
        """`buffers` has those of `uploads` and `downloads`. It ends up with the results too."""
        device, plan = self._device, self.schedule.plan
        buffers.update(self._borrowed)
        for number, copy in self._strided.items():
            buffers[number] = device.allocate(self.schedule.nbytes[number])
            _enqueue(device, copy, {0: self._borrowed[number], 1: buffers[number]}, kernels)
        if self._on_device:
            buffers.update({b: device.allocate(self.schedule.nbytes[b]) for b in plan.results})
        _enqueue(device, self.schedule, buffers, kernels)

    def outcome(self, buffers: Mapping[int, Buffer], seconds: float) -> Outcome:
        """Once `downloads` have arrived."""
        for check in self.schedule.checks:
            for found, index in self.downloads[check.buffer].reshape(-1, 2).tolist():
                if found:
                    return index_error(index, **check.params)
        plan, outputs = self.schedule.plan, self._outputs
        if self._on_device:
            outputs = [self._device.export(buffers[b], *plan.buffers[b]) for b in plan.results]
        return Result(outputs, None, self.schedule.launches + len(self._strided), seconds)


def _copy_plan(layout: Layout, dtype: DType) -> plans.Plan:
    load = plans.Load(plans.Access(0, layout), dtype)
    store = plans.Store(0, plans.Access(1, Layout.dense(layout.shape)))
    kernel = plans.Kernel(layout.shape, (), (load,), (False,), (store,), ())
    buffer = plans.Buffer(layout.shape, dtype)
    nbytes = math.prod(layout.shape) * dtype.itemsize
    return plans.Plan((buffer, buffer), 1, (kernel,), ((1,),), ((),), (1,), nbytes, nbytes)


def _enqueue(
    device: CudaDevice,
    schedule: Schedule,
    buffers: dict[int, Buffer],
    kernels: Mapping[Source, Kernel],
) -> None:
    for stage in schedule.stages:
        for number in stage.allocates:
            buffers[number] = device.allocate(schedule.nbytes[number])
        for work in stage.work:
            _start(device, work, buffers, kernels)
        for number in stage.frees:
            del buffers[number]


def _start(
    device: CudaDevice, work: Work, buffers: Mapping[int, Buffer], kernels: Mapping[Source, Kernel]
) -> None:
    def resolve(pointer: Pointer) -> Buffer:
        buffer = buffers[pointer.buffer]
        return buffer.at(pointer.offset) if pointer.offset else buffer

    def matrices(operand: Operand) -> Matrices:
        return Matrices(resolve(operand.start), *operand[1:])

    if isinstance(work, Launch):
        args = [resolve(arg) if isinstance(arg, Pointer) else arg for arg in work.args]
        device.launch(kernels[work.source], work.grid, work.block, args)
    else:
        device.matmul(matrices(work.a), matrices(work.b), buffers[work.out], work.product)
