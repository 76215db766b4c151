"""The `cpu` device."""

import contextvars
import math
import platform
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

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

# Plain arithmetic on this much is over in about the time that another thread takes to wake.
_ONE_THREAD_BYTES = 2 << 20


@dataclass(frozen=True, slots=True)
class Prepared:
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
    cheap = exact and dtype.itemsize >= 4
    limit = _ONE_THREAD_BYTES // dtype.itemsize if cheap else TILE_ELEMENTS
    if math.prod(shape) > limit or last.operands != tuple(numbers):
        return None
    if loads != [as_it_is(number) for number in numbers]:
        return None

    def evaluate(inputs: Sequence[Array], allocate: Allocate = np.empty) -> list[Array]:
        out = allocate(shape, dtype)
        if len(inputs) == 1:  # Unpacking arguments costs as much as the ufunc does.
            context().run(ufunc, inputs[0] if exact else _dense(inputs[0]), out=out)
        else:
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
            "launch: expected a place on 'cuda' or 'cuda-sim', got one on 'cpu', "
            "which cannot run CUDA source"
        )
