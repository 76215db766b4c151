"""Runs jobs in this process: check, plan, cache, and hand over to a back end."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .backends import Task
from .cache import BoundedCache
from .compiler.plan import Kernel, Plan
from .devices import open_device
from .dtypes import ALL_FLOATS
from .errors import TooLarge, as_opwire_error
from .jobs import Allocate, Device, DirectJob, Job, Limits, Outcome, PlannedJob, Result, Tensor

# In instructions, of which each takes a few hundred bytes in a plan and its prepared form.
_CACHE_CAPACITY = 100_000
_PLAN_OVERHEAD = 40
# Planning and compiling are work too, but kernels compile faster together.
_MOST_NEW_PLANS = 32


@dataclass(frozen=True, slots=True)
class _CachedPlan:
    plan: Plan
    prepared: Any
    work: int
    output_count: int
    has_gradient: Sequence[bool] | None
    """For each of the job's inputs, if gradients were asked for."""


class LocalExecutor:
    """An `Executor` for one device of this machine."""

    def __init__(self, device: str = "auto", limits: Limits | None = None) -> None:
        self.device_name = device
        self._backend = open_device(device)
        self._limits = limits
        self._plans: BoundedCache[_CachedPlan] = BoundedCache(_CACHE_CAPACITY)

    @property
    def device(self) -> Device:
        return self._backend.device

    def close(self) -> None:
        """Nothing to do: a device stays open for the life of the process."""

    def stats(self) -> dict[str, int]:
        own = {"plan_cache_hits": self._plans.hits, "plan_cache_misses": self._plans.misses}
        return own | getattr(self._backend, "stats", dict)()

    def run(
        self,
        jobs: Sequence[Job],
        allocate: Allocate | None = None,
        earlier_bytes: int = 0,
        most_work: float = math.inf,
    ) -> list[Outcome]:
        """Gives one outcome per job. Host results are put in memory from `allocate`.

        A server that builds a response from several calls passes the size of its results so far
        as `earlier_bytes`, which counts against the limit on a response. One that lets clients
        take turns passes `most_work`, and gets outcomes only up to the job that reaches it.
        """
        allocate = allocate or np.empty
        tasks: list[Task] = []
        with_gradients: dict[int, _CachedPlan] = {}  # By position among the tasks.
        settled: dict[int, Outcome] = {}  # By position among the jobs: those that made no task.
        work = 0
        most_misses = self._plans.misses + _MOST_NEW_PLANS if most_work < math.inf else math.inf
        for job in jobs:
            if work >= most_work or self._plans.misses >= most_misses:
                break
            try:
                if isinstance(job, PlannedJob):
                    entry, inputs = self._planned(job, earlier_bytes)
                    size, work = entry.plan.result_bytes, work + entry.work
                    if entry.has_gradient is not None:
                        with_gradients[len(tasks)] = entry
                    tasks.append((entry.prepared, inputs))
                else:
                    assert isinstance(job, DirectJob), "a job is planned, or else direct"
                    size = job.result_bytes
                    self._check_sizes(job, size, size, earlier_bytes)
                    settled[len(tasks) + len(settled)] = job.run(self._backend, allocate)
                earlier_bytes += size
            except Exception as error:
                settled[len(tasks) + len(settled)] = as_opwire_error(error)
        outcomes = self._backend.run(tasks, allocate) if tasks else []
        for position, entry in with_gradients.items():
            _split_gradients(outcomes[position], entry)
        if not settled:
            return outcomes
        finished, count = iter(outcomes), len(tasks) + len(settled)
        return [settled[at] if at in settled else next(finished) for at in range(count)]

    def _planned(self, job: PlannedJob, earlier_bytes: int) -> tuple[_CachedPlan, Sequence[Tensor]]:
        """The job's plan, and its tensors in the plan's order."""
        if self._limits:
            job.check(self._limits)
        parts, tensors = job.signature()
        for x in tensors:
            parts += (None,) if x is None else (x.shape, x.dtype)
        key = tuple(parts)
        entry = self._plans.get(key)
        plan = job.plan() if entry is None else entry.plan
        self._check_sizes(job, plan.result_bytes, plan.peak_bytes, earlier_bytes)
        if entry is None:
            entry = self._prepare(job, plan)
            self._plans.put(key, entry, _weight(entry.plan) + job.signature_weight)
        if len(tensors) != entry.plan.input_count:
            tensors = [x for x in tensors if x is not None]
        return entry, tensors

    def _prepare(self, job: PlannedJob, plan: Plan) -> _CachedPlan:
        floats = [x is not None and x.dtype in ALL_FLOATS for x in job.inputs]
        has_gradient = None if job.gradient_count is None else floats
        return _CachedPlan(
            plan, self._backend.prepare(plan), plan.work, job.output_count, has_gradient
        )

    def _check_sizes(self, job: Job, results: int, working: int, earlier_bytes: int) -> None:
        """Refuses a job by the sizes of its results and working memory, before either exists."""
        limits = self._limits
        if limits is None:
            return
        if earlier_bytes + results > limits.response_bytes:
            earlier = f", after {earlier_bytes} for earlier jobs" if earlier_bytes else ""
            raise TooLarge(
                f"{job.title}: expected at most {limits.response_bytes} bytes of results "
                f"(--max-response-bytes), got {results}{earlier}"
            )
        if working > limits.job_memory_bytes and self.device.kind != "cuda":
            raise TooLarge(
                f"{job.title}: expected to need at most {limits.job_memory_bytes} bytes of "
                f"working memory (--max-job-memory-bytes), but needs {working}"
            )


def _split_gradients(outcome: Outcome, entry: _CachedPlan) -> None:
    """A back end gives gradients as further outputs."""
    if isinstance(outcome, Result):
        gradients = iter(outcome.outputs[entry.output_count :])
        outcome.grads = [next(gradients) if has else None for has in entry.has_gradient or ()]
        outcome.outputs = outcome.outputs[: entry.output_count]


def _weight(plan: Plan) -> int:
    instructions = sum(len(step.body) for step in plan.steps if isinstance(step, Kernel))
    return _PLAN_OVERHEAD + instructions + 10 * len(plan.steps) + len(plan.buffers)
