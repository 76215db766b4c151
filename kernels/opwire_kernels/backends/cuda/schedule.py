"""A plan as a device runs it: launches, and the memory to take and give back around them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...compiler.plan import Kernel, LibraryCall, Plan, Step
from ...primitives import library, movement, sorting, windows
from ...primitives.base import Library
from .device import GeneratedSource
from .generate import images, indexing
from .generate.fused import fused
from .generate.matmul import matmul
from .generate.scan import scan
from .generate.scatter import scatter_add
from .generate.sorting import order, ranks
from .generate.work import IndexCheck, Launch, PlanMemory, Work

_LIBRARY: dict[Library, Callable[[LibraryCall, PlanMemory], Sequence[Work]]] = {
    library.IOTA: indexing.iota,
    library.CHECK_INDEX: indexing.check_index,
    library.GATHER: indexing.gather,
    library.SCATTER_ADD: scatter_add,
    library.SCAN: scan,
    library.MATMUL: matmul,
    movement.PAD: images.pad,
    sorting.ORDER: order,
    sorting.RANKS: ranks,
    windows.FOLD: images.fold,
}


class ScheduledStep(NamedTuple):
    """What one step of the plan becomes."""

    step: Step
    work: tuple[Work, ...]
    allocates: tuple[int, ...]
    frees: tuple[int, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Schedule:
    """Inputs, results and the buffers of `checks` exist before the first stage."""

    plan: Plan
    nbytes: tuple[int, ...]
    """Of each buffer: the plan's, then scratch."""
    stages: tuple[ScheduledStep, ...]
    checks: tuple[IndexCheck, ...]
    checked: int
    """How many stages it takes until every index has been checked."""
    sources: tuple[GeneratedSource, ...]
    """Distinct ones."""
    launches: int
    """Matrix products included."""


def schedule(plan: Plan, unaligned: frozenset[int] = frozenset()) -> Schedule:
    """`unaligned` inputs get the same arithmetic, in the same order, without vector loads."""
    memory = PlanMemory(list(plan.buffers), unaligned)
    results = set(plan.results)
    stages: list[ScheduledStep] = []
    checked = 0
    for step, creates, frees in zip(plan.steps, plan.creates, plan.frees, strict=True):
        buffers_before, checks_before = len(memory.buffers), len(memory.checks)
        work = tuple(_generate(step, memory))
        reports = {check.buffer for check in memory.checks[checks_before:]}
        scratch = [x for x in range(buffers_before, len(memory.buffers)) if x not in reports]
        allocates = [x for x in creates if x not in results and x not in memory.counting]
        released = [x for x in frees if x not in memory.counting]
        if work:
            stages.append(ScheduledStep(step, work, (*allocates, *scratch), (*released, *scratch)))
        checked = len(stages) if reports else checked
    everything = [work for stage in stages for work in stage.work]
    return Schedule(
        plan,
        tuple(math.prod(shape) * dtype.itemsize for shape, dtype in memory.buffers),
        tuple(stages),
        tuple(memory.checks),
        checked,
        tuple(dict.fromkeys(work.source for work in everything if isinstance(work, Launch))),
        len(everything),
    )


def _generate(step: Step, memory: PlanMemory) -> Sequence[Work]:
    if isinstance(step, Kernel):
        return fused(step, memory)
    return _LIBRARY[step.primitive](step, memory)
