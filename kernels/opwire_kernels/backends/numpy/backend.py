"""The `cpu` device."""

import contextvars
import platform
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...compiler.plan import Apply, Kernel, Load, Plan
from ...dtypes import Array
from ...errors import InvalidArgument, as_opwire_error
from ...jobs import Allocate, Device, KernelJob, Outcome, Result
from .. import Task
from .steps import prepare_step
from .threads import thread_count
from .tiling import TILE_ELEMENTS

# Overflow and NaN are results here, not warnings. Entering a copy of this context costs a tenth
# of what `np.errstate` does.
_QUIET = contextvars.Context()
_QUIET.run(np.seterr, all="ignore")


class Evaluator:
    """A plan, ready to run."""

    def __init__(self, plan: Plan) -> None:
        self.kernels = len(plan.steps)
        self._plan = plan
        self._ufunc = _lone_ufunc(plan)
        runners = [] if self._ufunc else [prepare_step(step, plan.buffers) for step in plan.steps]
        results = set(plan.results)
        scratch = [[b for b in created if b not in results] for created in plan.creates]
        self._steps = list(zip(runners, scratch, plan.frees, strict=False))
        self._result = plan.buffers[plan.results[0]] if self._ufunc else None

    def __call__(self, inputs: Sequence[Array], allocate: Allocate = np.empty) -> list[Array]:
        if self._ufunc and self._result:
            out = allocate(*self._result)
            _QUIET.copy().run(self._ufunc, *map(_dense, inputs), out=out)
            return [out]
        return _QUIET.copy().run(self._run_steps, inputs, allocate)

    def _run_steps(self, inputs: Sequence[Array], allocate: Allocate) -> list[Array]:
        buffers, results = self._plan.buffers, self._plan.results
        arrays: list[Any] = [*map(_dense, inputs), *[None] * (len(buffers) - len(inputs))]
        for buffer in results:
            arrays[buffer] = allocate(*buffers[buffer])
        for run, created, freed in self._steps:
            for buffer in created:
                arrays[buffer] = np.empty(*buffers[buffer])
            run(arrays)
            for buffer in freed:
                arrays[buffer] = None
        return [arrays[buffer] for buffer in results]


def _dense(x: Array) -> Array:
    """Results must not depend on strides, and NumPy's and BLAS's do."""
    flags = x.flags
    return x if flags.c_contiguous and flags.aligned else x.copy()


def _lone_ufunc(plan: Plan) -> Callable[..., object] | None:
    """The ufunc that is all of a small plan, as most eager calls are, taking the inputs as is."""
    if len(plan.steps) != 1 or len(plan.results) != 1 or not isinstance(plan.steps[0], Kernel):
        return None
    *loads, last = plan.steps[0].body
    result = plan.buffers[plan.results[0]]
    if not isinstance(last, Apply) or not isinstance(last.primitive.numpy, np.ufunc):
        return None
    plain = all(
        isinstance(load, Load)
        and load.access.buffer == number
        and load.access.layout.is_dense
        and plan.buffers[number].shape == result.shape
        for number, load in enumerate(loads)
    )
    small = plan.result_bytes <= TILE_ELEMENTS * result.dtype.itemsize
    in_order = last.operands == tuple(range(plan.input_count)) and len(loads) == plan.input_count
    return last.primitive.numpy if plain and small and in_order else None


class NumpyBackend:
    """Evaluates fused groups tile by tile, on threads."""

    def __init__(self, note: str = "") -> None:
        name = f"NumPy on {platform.machine()}, {thread_count()} threads"
        self.device = Device("cpu", name, {"numpy": np.__version__}, note)

    def prepare(self, plan: Plan) -> Evaluator:
        return Evaluator(plan)

    def run(self, tasks: Sequence[Task], allocate: Allocate) -> list[Outcome]:
        outcomes: list[Outcome] = []
        for evaluate, inputs in tasks:
            start = time.perf_counter()
            try:
                outputs = evaluate(inputs, allocate)
                outcomes.append(
                    Result(outputs, None, evaluate.kernels, time.perf_counter() - start)
                )
            except Exception as error:
                outcomes.append(as_opwire_error(error))
        return outcomes

    def launch(self, job: KernelJob, allocate: Allocate) -> Result:
        raise InvalidArgument(
            "launch: expected a place on 'cuda' or 'cuda-sim', got one on 'cpu', "
            "which cannot run CUDA source"
        )
