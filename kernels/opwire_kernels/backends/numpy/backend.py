"""The `cpu` device."""

import contextvars
import math
import platform
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...compiler.plan import Access, Apply, Kernel, Load, Plan
from ...dtypes import Array
from ...errors import InvalidArgument, as_opwire_error
from ...jobs import Allocate, Device, KernelJob, Outcome, Result
from ...layout import Layout
from .. import Task
from .steps import prepare_step
from .threads import configure_numpy, thread_count
from .tiling import TILE_ELEMENTS

# Entering a copy of this context costs a tenth of what `np.errstate` does.
_CONFIGURED = contextvars.Context()
_CONFIGURED.run(configure_numpy)


class Prepared(NamedTuple):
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
    context = _CONFIGURED.copy

    def evaluate(inputs: Sequence[Array], allocate: Allocate = np.empty) -> list[Array]:
        arrays: list[Any] = [*map(_dense, inputs), *blanks]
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


def _dense(x: Array) -> Array:
    """Results must not depend on strides, and NumPy's and BLAS's do."""
    flags = x.flags
    return x if flags.c_contiguous and flags.aligned else x.copy()


def _ufunc_evaluator(plan: Plan) -> Callable[..., list[Array]] | None:
    """For a small plan that is one ufunc of its inputs as they are, as most eager calls are."""
    kernel = plan.steps[0] if len(plan.steps) == len(plan.results) == 1 else None
    if not isinstance(kernel, Kernel):
        return None
    *loads, last = kernel.body
    shape, dtype = plan.buffers[plan.results[0]]
    if not isinstance(last, Apply) or not isinstance(last.primitive.numpy, np.ufunc):
        return None
    ufunc, exact, context = last.primitive.numpy, last.primitive.exact, _CONFIGURED.copy

    def as_it_is(number: int) -> Load | None:
        source = plan.buffers[number]
        if source.shape == shape:
            return Load(Access(number, Layout.dense(kernel.shape)), source.dtype)
        repeated = Layout(kernel.shape, (0,) * len(kernel.shape))
        return Load(Access(number, repeated), source.dtype) if exact and not source.shape else None

    numbers = range(plan.input_count)
    if math.prod(shape) > TILE_ELEMENTS or last.operands != tuple(numbers):
        return None
    if loads != [as_it_is(number) for number in numbers]:
        return None

    def evaluate(inputs: Sequence[Array], allocate: Allocate = np.empty) -> list[Array]:
        out = allocate(shape, dtype)
        context().run(ufunc, *(inputs if exact else map(_dense, inputs)), out=out)
        return [out]

    return evaluate


class NumpyBackend:
    """Evaluates fused groups tile by tile, on threads."""

    def __init__(self, note: str = "") -> None:
        name = f"NumPy on {platform.machine()}, {thread_count()} threads"
        self.device = Device("cpu", name, {"numpy": np.__version__}, note)

    def prepare(self, plan: Plan) -> Prepared:
        return Prepared(_ufunc_evaluator(plan) or _evaluator(plan), len(plan.steps))

    def run(self, tasks: Sequence[Task], allocate: Allocate) -> list[Outcome]:
        outcomes: list[Outcome] = []
        for (evaluate, kernels), inputs in tasks:
            start = time.perf_counter()
            try:
                outputs = evaluate(inputs, allocate)
                outcomes.append(Result(outputs, None, kernels, time.perf_counter() - start))
            except Exception as error:
                outcomes.append(as_opwire_error(error))
        return outcomes

    def launch(self, job: KernelJob, allocate: Allocate) -> Result:
        raise InvalidArgument(
            "launch: expected a place on 'cuda' or 'cuda-sim', got one on 'cpu', "
            "which cannot run CUDA source"
        )
