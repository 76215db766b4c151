"""The `cpu` device."""

import platform
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...compiler.plan import Plan
from ...dtypes import Array
from ...errors import InvalidArgument, as_opwire_error
from ...jobs import Allocate, Device, KernelJob, Outcome, Result
from ...jobs.launches import CANNOT_LAUNCH
from .. import Task
from .direct import dense, ufunc_evaluator
from .steps import prepare_step
from .threads import CONFIGURED, thread_count


@dataclass(frozen=True, slots=True)
class PlanEvaluator:
    evaluate: Callable[..., list[Array]]
    """`evaluate(inputs, allocate=np.empty)` gives the plan's results."""
    kernels: int


def _evaluator(plan: Plan) -> Callable[..., list[Array]]:
    buffers, results = plan.buffers, plan.results
    kept = set(results)
    steps = [
        (prepare_step(step, buffers), [b for b in created if b not in kept], freed)
        for step, created, freed in zip(plan.steps, plan.creates, plan.frees, strict=True)
    ]
    blanks = [None] * (len(buffers) - plan.input_count)
    context = CONFIGURED.copy

    def evaluate(inputs: Sequence[Array], allocate: Allocate = np.empty) -> list[Array]:
        arrays: list[Any] = [*map(dense, inputs), *blanks]
        outputs = []
        for buffer in results:
            arrays[buffer] = output = allocate(*buffers[buffer])
            outputs.append(output)
        for run, created, freed in steps:
            for buffer in created:
                arrays[buffer] = np.empty(*buffers[buffer])
            context().run(run, arrays)
            for buffer in freed:
                arrays[buffer] = None
        return outputs

    return evaluate


class NumpyBackend:
    """Evaluates fused groups tile by tile, on threads."""

    def __init__(self, note: str = "") -> None:
        name = f"NumPy on {platform.machine()}, {thread_count()} threads"
        self.device = Device("cpu", name, {"numpy": np.__version__}, note)

    def prepare(self, plan: Plan) -> PlanEvaluator:
        return PlanEvaluator(ufunc_evaluator(plan) or _evaluator(plan), len(plan.steps))

    def run(self, tasks: Sequence[Task], allocate: Allocate) -> list[Outcome]:
        outcomes: list[Outcome] = []
        now = time.perf_counter()
        for prepared, inputs in tasks:
            try:
                outputs = prepared.evaluate(inputs, allocate)
            except Exception as error:
                outcomes.append(as_opwire_error(error))
                now = time.perf_counter()
            else:
                start, now = now, time.perf_counter()
                outcomes.append(Result(outputs, None, prepared.kernels, now - start))
        return outcomes

    def launch(self, job: KernelJob, allocate: Allocate) -> Result:
        raise InvalidArgument(
            f"launch: expected a place on 'cuda' or 'cuda-sim', got one on 'cpu', {CANNOT_LAUNCH}"
        )
