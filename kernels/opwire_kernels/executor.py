"""Runs jobs in this process: check, plan, cache, and hand over to a back end."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .backends import Task
from .cache import BoundedCache
from .compiler.pipeline import plan_op, plan_program
from .compiler.plan import Kernel, Plan
from .devices import open_device
from .dtypes import FLOATS, Array
from .errors import InvalidArgument, OpwireError, TooLarge, as_opwire_error
from .jobs import (
    Allocate,
    Device,
    Job,
    KernelJob,
    Limits,
    OpJob,
    Out,
    Outcome,
    ProgramJob,
    Result,
    Tensor,
    title,
)
from .ops import lookup
from .program import Spec

# In instructions, of which each takes a few hundred bytes in a plan and its prepared form.
_CACHE_CAPACITY = 100_000
_PLAN_OVERHEAD = 40


@dataclass(frozen=True, slots=True)
class _Entry:
    plan: Plan
    prepared: Any
    output_count: int
    has_gradient: Sequence[bool] | None
    """For each of the job's inputs, if gradients were asked for."""


class LocalExecutor:
    """An `Executor` for one device of this machine."""

    def __init__(self, device: str = "auto", limits: Limits | None = None) -> None:
        self._backend = open_device(device)
        self._limits = limits
        self._plans: BoundedCache[_Entry] = BoundedCache(_CACHE_CAPACITY)
        self._last: tuple[list[Hashable], Any] = [], None
        """The latest job's form and entry. Comparing a form costs a fifth of looking it up."""

    @property
    def device(self) -> Device:
        return self._backend.device

    def close(self) -> None:
        """Nothing to do: a device stays open for the life of the process."""

    def stats(self) -> dict[str, int]:
        own = {"plan_cache_hits": self._plans.hits, "plan_cache_misses": self._plans.misses}
        return own | getattr(self._backend, "stats", dict)()

    def run(self, jobs: Sequence[Job], allocate: Allocate | None = None) -> list[Outcome]:
        """One outcome per job. Host results are put in memory from `allocate`."""
        allocate = allocate or np.empty
        tasks: list[Task] = []
        with_gradients: dict[int, _Entry] = {}  # By position among the tasks.
        settled: dict[int, Outcome] = {}  # By position among the jobs: those that made no task.
        room = self._limits.response_bytes if self._limits else math.inf
        for job in jobs:
            try:
                if isinstance(job, KernelJob):
                    size = sum(_spec(arg).nbytes for arg in job.args if isinstance(arg, Out))
                    self._check_sizes(job, size, size, room)
                    settled[len(tasks) + len(settled)] = self._backend.launch(job, allocate)
                else:
                    entry, inputs = self._planned(job)
                    size = entry.plan.result_bytes
                    if size > room:
                        self._check_sizes(job, size, 0, room)
                    if entry.has_gradient is not None:
                        with_gradients[len(tasks)] = entry
                    tasks.append((entry.prepared, inputs))
                room -= size
            except Exception as error:
                settled[len(tasks) + len(settled)] = as_opwire_error(error)
        outcomes = self._backend.run(tasks, allocate) if tasks else []
        for position, entry in with_gradients.items():
            _split_gradients(outcomes[position], entry)
        if not settled:
            return outcomes
        finished = iter(outcomes)
        return [settled[at] if at in settled else next(finished) for at in range(len(jobs))]

    def evaluator(self, job: OpJob) -> Callable[[Sequence[Array]], list[Array]]:
        """On the `cpu` device: what runs jobs like this one, given the tensors present."""
        return self._planned(job)[0].prepared.evaluate  # type: ignore[no-any-return]

    def _planned(self, job: OpJob | ProgramJob) -> tuple[_Entry, Sequence[Tensor]]:
        """The job's plan, and its tensors in the plan's order."""
        form: list[Hashable]
        if isinstance(job, OpJob):
            # Attributes as text, since 0.0 == -0.0 and 1 == True.
            form, tensors = [job.op, repr(job.attrs) if job.attrs else ""], job.inputs
            if job.grad_outputs is not None:
                form.append(len(tensors))
                tensors = [*tensors, *job.grad_outputs]
        else:
            self._check_nodes(job)
            seeds = job.grad_outputs
            form = [job.fuse, job.program._structure, tuple(job.fetch), len(job.inputs)]
            form.append(None if seeds is None else tuple(seeds))
            tensors = [*job.inputs, *job.program.constants, *(seeds or {}).values()]
        for x in tensors:
            form += (None,) if x is None else (x.shape, x.dtype)
        last_form, entry = self._last
        if form == last_form:
            self._plans.hits += 1
        else:
            entry = self._cached(tuple(form), job)
            self._last = form, entry
        if len(tensors) != entry.plan.input_count:
            tensors = [x for x in tensors if x is not None]
        return entry, tensors

    def _cached(self, key: Hashable, job: OpJob | ProgramJob) -> _Entry:
        entry = self._plans.get(key)
        if entry is None:
            entry = self._compile(job)
            self._plans.put(key, entry, _weight(job, entry.plan))
        return entry

    def _compile(self, job: OpJob | ProgramJob) -> _Entry:
        plan = _plan_op_job(job) if isinstance(job, OpJob) else _plan_program_job(job)
        self._check_sizes(job, plan.result_bytes, plan.peak_bytes)
        floats = [x is not None and x.dtype in FLOATS for x in job.inputs]
        return _Entry(
            plan,
            self._backend.prepare(plan),
            1 if isinstance(job, OpJob) else len(job.fetch),
            None if job.grad_outputs is None else floats,
        )

    def _check_nodes(self, job: ProgramJob) -> None:
        count = len(job.program.nodes)
        if self._limits and count > self._limits.program_nodes:
            raise TooLarge(
                f"expected a program of at most {self._limits.program_nodes} nodes "
                f"(--max-program-nodes), got {count}"
            )

    def _check_sizes(self, job: Job, results: int, working: int, room: float = math.inf) -> None:
        """`room` is what earlier jobs have left of the response."""
        limits = self._limits
        if limits is None:
            return
        if results > min(room, limits.response_bytes):
            taken = limits.response_bytes - room
            earlier = f", after {taken} for earlier jobs" if taken > 0 else ""
            raise TooLarge(
                f"{title(job)}: expected at most {limits.response_bytes} bytes of results "
                f"(--max-response-bytes), got {results}{earlier}"
            )
        if working > limits.job_memory_bytes and self.device.kind != "cuda":
            raise TooLarge(
                f"{title(job)}: expected to need at most {limits.job_memory_bytes} bytes of "
                f"working memory (--max-job-memory-bytes), but needs {working}"
            )


def _split_gradients(outcome: Outcome, entry: _Entry) -> None:
    """A back end gives gradients as further outputs."""
    if isinstance(outcome, Result):
        gradients = iter(outcome.outputs[entry.output_count :])
        outcome.grads = [next(gradients) if has else None for has in entry.has_gradient or ()]
        outcome.outputs = outcome.outputs[: entry.output_count]


def _weight(job: OpJob | ProgramJob, plan: Plan) -> int:
    instructions = sum(len(step.body) for step in plan.steps if isinstance(step, Kernel))
    # A program's key holds its text, dead nodes and all.
    text = len(job.program._structure) // 256 if isinstance(job, ProgramJob) else 0
    return _PLAN_OVERHEAD + instructions + 10 * len(plan.steps) + len(plan.buffers) + text


def _spec(tensor: Tensor) -> Spec:
    return Spec(tensor.shape, tensor.dtype)


def _check_tensor(what: str, tensor: Tensor | None, expected: Spec) -> None:
    got = None if tensor is None else _spec(tensor)
    if got != expected:
        hint = "; convert with cast" if got and got.dtype != expected.dtype else ""
        raise InvalidArgument(f"expected {what} to be {expected}, got {got}{hint}")


def _plan_op_job(job: OpJob) -> Plan:
    op = lookup(job.op)
    try:
        specs = [None if x is None else _spec(x) for x in job.inputs]
    except OpwireError as error:
        raise op.blame(error) from None
    plan = plan_op(job.op, specs, job.attrs, job.grad_outputs is not None)
    if job.grad_outputs is not None:
        try:
            if len(job.grad_outputs) != 1:
                raise InvalidArgument(f"expected 1 of grad_outputs, got {len(job.grad_outputs)}")
            output = Spec(*plan.buffers[plan.results[0]])
            _check_tensor("grad_output, like the output,", job.grad_outputs[0], output)
        except OpwireError as error:
            raise op.blame(error) from None
    return plan


def _plan_program_job(job: ProgramJob) -> Plan:
    program, seeds = job.program, job.grad_outputs
    if len(job.inputs) != len(program.inputs):
        raise InvalidArgument(f"expected {len(program.inputs)} inputs, got {len(job.inputs)}")
    for (name, spec), tensor in zip(program.inputs.items(), job.inputs, strict=True):
        _check_tensor(f"input {name!r}", tensor, spec)
    plan = plan_program(program, job.fetch, None if seeds is None else list(seeds), job.fuse)
    first_seed = len(program.inputs) + len(program.constants)
    for number, (name, tensor) in enumerate((seeds or {}).items(), first_seed):
        _check_tensor(f"grad_outputs[{name!r}]", tensor, Spec(*plan.buffers[number]))
    return plan
