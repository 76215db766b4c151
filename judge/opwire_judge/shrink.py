"""Cuts a failing case down to a small one that fails in the same way."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from opwire_kernels.dtypes import Array
from opwire_kernels.errors import OpwireError
from opwire_kernels.executor import LocalExecutor
from opwire_kernels.jobs import OpJob
from opwire_kernels.ops import lookup
from opwire_kernels.program import Shape

from . import catalogue
from .catalogue import Case
from .checks import CasePass
from .judge import Judge
from .verdicts import Verdict

# Each trial may cost a compile or a round trip, so a stubborn case is left as it is.
_MOST_TRIALS = 100
# A fault that needs millions of elements would take a second for each of those.
_MOST_ELEMENTS_TRIED = 2**25


def shrink(judge: Judge, failing: CasePass, verdict: Verdict) -> tuple[CasePass, Verdict]:
    """Takes the first smaller case that keeps the fault, again and again."""
    checker = LocalExecutor("cpu")
    # A part of a typical case need not be typical, so a fault of the whole is left as it is.
    is_systematic = verdict.mismatch is not None and verdict.mismatch.kind == "systematic"
    trials = 0 if verdict.hopeless or is_systematic else _MOST_TRIALS
    proposals = _smaller(failing.case, verdict)
    elements = 0
    while trials and elements < _MOST_ELEMENTS_TRIED and (proposal := next(proposals, None)):
        case = _completed(proposal, checker)
        if case is None:
            continue
        trials -= 1
        elements += sum(each.size for each in case.inputs if each is not None)
        trial = CasePass(replace(case, typical=False), failing.backward)
        try:
            (outcome,) = judge.verdicts([trial])
        except OpwireError:
            # A lost server or a reference that balks must not cost us the failure in hand.
            break
        if outcome.fault == verdict.fault:
            failing, verdict = trial, outcome
            proposals = _smaller(case, verdict)
    checker.close()
    return failing, verdict


def _completed(case: Case, checker: LocalExecutor) -> Case | None:
    """`case` with upstream gradients that fit, or None if the cut made it invalid."""
    (outcome,) = checker.run([OpJob(case.op, case.inputs, case.attrs)])
    if isinstance(outcome, OpwireError):
        return None
    if case.grad_output is None:
        return case
    if len(outcome.outputs) != len(case.grad_outputs):
        return None
    grads = [
        None if upstream is None else _fitted(upstream, output.shape)
        for upstream, output in zip(case.grad_outputs, outcome.outputs, strict=True)
    ]
    return replace(case, grad_output=catalogue.lookup(case.op).upstream(grads))


def _fitted(upstream: Array, shape: Shape) -> Array:
    if upstream.shape == shape:
        return upstream
    fits = upstream.ndim == len(shape) and all(np.greater_equal(upstream.shape, shape))
    return upstream[tuple(map(slice, shape))].copy() if fits else np.resize(upstream, shape)


def _smaller(case: Case, verdict: Verdict) -> Iterator[Case]:
    """Simpler cases, the boldest first. Some are not valid calls."""
    tensors = [tensor for tensor in (*case.inputs, *case.grad_outputs) if tensor is not None]
    if not all(tensor.flags.c_contiguous and _owns_all(tensor) for tensor in tensors):
        yield case.mapped(np.ndarray.copy)
    yield from _worst_element(case, verdict)
    yield from _halves(case)
    for name in case.attrs:
        yield replace(case, attrs={key: case.attrs[key] for key in case.attrs if key != name})
    definition = lookup(case.op)
    if len(case.inputs) > max(definition.required, 1):
        yield replace(case, inputs=case.inputs[:-1])


def _owns_all(tensor: Array) -> bool:
    return not isinstance(tensor.base, np.ndarray) or tensor.base.nbytes == tensor.nbytes


def _worst_element(case: Case, verdict: Verdict) -> Iterator[Case]:
    """For an elementwise op, the one element that was furthest off."""
    index = verdict.mismatch.index if verdict.mismatch else None
    if not (index and verdict.compared and catalogue.lookup(case.op).elementwise):
        return
    wrong = verdict.compared[-1][1]
    shapes = [tensor.shape for tensor in case.inputs if tensor is not None]
    if wrong.size == 1 or wrong.shape != np.broadcast_shapes(*shapes):
        return

    yield case.mapped(lambda tensor: np.array([np.broadcast_to(tensor, wrong.shape)[index]]))


def _halves(case: Case) -> Iterator[Case]:
    """Cuts the longest axes first, each alone and then with the other axes of its size."""
    shapes = [() if tensor is None else tensor.shape for tensor in case.inputs]
    axes = {(size, axis - len(shape)) for shape in shapes for axis, size in enumerate(shape)}
    for divisor in (2, 8):
        for size, axis in sorted(axes, reverse=True):
            if size < 2:
                break
            kept = size - max(size // divisor, 1)
            if divisor > 2 and kept == size - size // 2:
                continue
            twins = sum(shape.count(size) for shape in shapes) > 1
            for part in (slice(kept), slice(size - kept, size)):
                yield _cut(case, size, part, axis)
                if twins:
                    yield _cut(case, size, part, None)


def _cut(case: Case, size: int, part: slice, only_axis: int | None) -> Case:
    """Keeps `part` of the axes that have `size`: all of them, or one counted from the right."""

    def selection(shape: Shape) -> tuple[slice, ...]:
        return tuple(
            part if length == size and only_axis in (None, axis - len(shape)) else slice(None)
            for axis, length in enumerate(shape)
        )

    def cut(tensor: Array) -> Array:
        if size not in tensor.shape:
            return tensor
        view = tensor[selection(tensor.shape)]
        return view.copy() if tensor.flags.c_contiguous and _owns_all(tensor) else view

    return case.mapped(cut)
