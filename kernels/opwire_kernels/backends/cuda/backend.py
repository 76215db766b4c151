"""Runs plans on a `CudaDevice`, a batch at a time: one upload, the launches, one download."""

import time
from collections.abc import Sequence
from functools import partial

from ...compiler.plan import Plan
from ...dtypes import Array
from ...errors import OpwireError, as_opwire_error
from ...jobs import Allocate, KernelJob, Outcome, Result
from .. import Task
from .device import CudaDevice, GeneratedSource, StickyFault
from .generate.writer import PRELUDE
from .task import PendingTask, ScheduledPlan, queue

BATCH_BYTES = 64 << 20
"""Tasks share a batch until their inputs and results come to this much device memory."""


class CudaBackend:
    """The `Backend` of a GPU, or of the simulator."""

    def __init__(self, cuda: CudaDevice) -> None:
        self.cuda = cuda
        self.device = cuda.info

    def prepare(self, plan: Plan) -> ScheduledPlan:
        return ScheduledPlan(plan)

    def run(self, tasks: Sequence[Task], allocate: Allocate) -> list[Outcome]:
        outcomes: list[Outcome] = []
        refused: list[tuple[int, Outcome]] = []
        batch: list[PendingTask] = []
        used = 0
        for position, (prepared, tensors) in enumerate(tasks):
            try:
                task = PendingTask(self.cuda, prepared, tensors, allocate)
            except Exception as error:
                refused.append((position, _detached(error)))
                continue
            if batch and used + task.nbytes > BATCH_BYTES:
                outcomes += self._run_apart(batch)
                batch, used = [], 0
            batch.append(task)
            used += task.nbytes
        if batch:
            outcomes += self._run_apart(batch)
        for position, refusal in refused:
            outcomes.insert(position, refusal)
        return outcomes

    def launch(self, job: KernelJob, allocate: Allocate) -> Result:
        from .user import launch

        return launch(self.cuda, job, allocate)

    def stats(self) -> dict[str, int]:
        return self.cuda.stats()

    def _run_apart(self, batch: Sequence[PendingTask]) -> list[Outcome]:
        """A device's error does not say whose it is: halve the batch until that is known."""
        try:
            with self.cuda.in_use():
                return self._run_together(batch)
        except Exception as error:
            failure = _detached(error)
        if len(batch) == 1:
            return [failure]
        if isinstance(failure, StickyFault):
            return [StickyFault(failure.message) for _ in batch]
        half = len(batch) // 2
        return self._run_apart(batch[:half]) + self._run_apart(batch[half:])

    def _run_together(self, batch: Sequence[PendingTask]) -> list[Outcome]:
        cuda = self.cuda
        sources: dict[GeneratedSource, None] = {}
        arrays: dict[int, Array] = {}
        wanted: list[Array] = []
        for task in batch:
            for source in task.sources:
                sources[source] = None
            for array in task.uploads.values():
                arrays[id(array)] = array
            wanted += task.downloads.values()
        kernels = dict(zip(sources, cuda.load(list(sources), PRELUDE), strict=True))
        started = time.perf_counter()

        uploaded = dict(zip(arrays, cuda.upload([*arrays.values()]), strict=True)) if arrays else {}
        places = cuda.allocate_many([array.nbytes for array in wanted]) if wanted else []
        unclaimed = iter(places)
        memories = []
        for task in batch:
            buffers = {}
            for number, array in task.uploads.items():
                buffers[number] = uploaded[id(array)]
            for number in task.downloads:
                buffers[number] = next(unclaimed)
            memories.append(buffers)
            rest = task.enqueue(buffers, kernels)
            if rest and not (wanted and task is batch[-1]):
                queue(cuda, task.schedule, rest, buffers, kernels)
        # Results that stay on the device are not waited for, as with CuPy's own functions. The
        # last task's work after its index checks keeps the device busy while the host reads those.
        if wanted:
            meanwhile = partial(queue, cuda, task.schedule, rest, buffers, kernels)
            cuda.download(list(zip(places, wanted, strict=True)), meanwhile)

        seconds = (time.perf_counter() - started) / len(batch)
        return [
            task.outcome(buffers, seconds) for task, buffers in zip(batch, memories, strict=True)
        ]


def _detached(error: Exception) -> OpwireError:
    """A fresh error: a traceback's frames would keep device memory alive."""
    known = as_opwire_error(error)
    return type(known)(known.message)
