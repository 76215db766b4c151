"""Runs plans on a `CudaDevice`, a batch at a time: one upload, the launches, one download."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TypeVar

from ...compiler.plan import Plan
from ...errors import OpwireError, as_opwire_error
from ...jobs import Allocate, KernelJob, Outcome, Result
from .. import Task
from .device import CudaDevice, StickyFault
from .generate.writer import PRELUDE
from .task import PendingTask, Prepared

BATCH_BYTES = 64 << 20
"""Tasks share a batch until their inputs and results come to this much device memory."""

_Value = TypeVar("_Value")


class CudaBackend:
    """The `Backend` of a GPU, or of the simulator."""

    def __init__(self, cuda: CudaDevice) -> None:
        self.cuda = cuda
        self.device = cuda.info

    def prepare(self, plan: Plan) -> Prepared:
        return Prepared(plan)

    def run(self, tasks: Sequence[Task], allocate: Allocate) -> list[Outcome]:
        outcomes: dict[int, Outcome] = {}
        pending: dict[int, PendingTask] = {}
        for position, (prepared, tensors) in enumerate(tasks):
            task = _attempt(partial(PendingTask, self.cuda, prepared, tensors, allocate))
            if isinstance(task, OpwireError):
                outcomes[position] = task
            else:
                pending[position] = task
        for positions in _batches(pending):
            batch = [pending[position] for position in positions]
            outcomes.update(zip(positions, self._run_apart(batch), strict=True))
        return [outcomes[position] for position in range(len(tasks))]

    def launch(self, job: KernelJob, allocate: Allocate) -> Result:
        from .user import launch

        return launch(self.cuda, job, allocate)

    def stats(self) -> dict[str, int]:
        return self.cuda.stats()

    def _run_apart(self, batch: Sequence[PendingTask]) -> list[Outcome]:
        """A device's error does not say whose it is: halve the batch until that is known."""
        outcomes = _attempt(partial(self._run_together, batch))
        if not isinstance(outcomes, OpwireError):
            return outcomes
        if len(batch) == 1:
            return [outcomes]
        if isinstance(outcomes, StickyFault):
            return [StickyFault(outcomes.message) for _ in batch]
        half = len(batch) // 2
        return self._run_apart(batch[:half]) + self._run_apart(batch[half:])

    def _run_together(self, batch: Sequence[PendingTask]) -> list[Outcome]:
        cuda = self.cuda
        sources = list(dict.fromkeys(source for task in batch for source in task.sources))
        kernels = dict(zip(sources, cuda.load(sources, PRELUDE), strict=True))
        started = time.perf_counter()

        arrays = {id(array): array for task in batch for array in task.uploads.values()}
        uploaded = dict(zip(arrays, cuda.upload(list(arrays.values())), strict=True))
        wanted = [array for task in batch for array in task.downloads.values()]
        places = cuda.allocate_many([array.nbytes for array in wanted]) if wanted else []
        unclaimed = iter(places)
        memories = []
        for task in batch:
            buffers = {number: uploaded[id(array)] for number, array in task.uploads.items()}
            buffers.update({number: next(unclaimed) for number in task.downloads})
            task.enqueue(buffers, kernels)
            memories.append(buffers)
        # Results that stay on the device are not waited for, as with CuPy's own functions.
        if wanted:
            cuda.download(list(zip(places, wanted, strict=True)))

        seconds = (time.perf_counter() - started) / len(batch)
        return [
            task.outcome(buffers, seconds) for task, buffers in zip(batch, memories, strict=True)
        ]


def _attempt(action: Callable[[], _Value]) -> _Value | OpwireError:
    """The value, or a fresh error: a traceback's frames would keep device memory alive."""
    try:
        return action()
    except Exception as error:
        known = as_opwire_error(error)
        return type(known)(known.message)


def _batches(tasks: Mapping[int, PendingTask]) -> Iterator[list[int]]:
    positions: list[int] = []
    used = 0
    for position, task in tasks.items():
        if positions and used + task.nbytes > BATCH_BYTES:
            yield positions
            positions, used = [], 0
        positions.append(position)
        used += task.nbytes
    if positions:
        yield positions
