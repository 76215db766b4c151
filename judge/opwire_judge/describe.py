"""Turns a failed check into a `Failure`."""

from dataclasses import replace

import numpy as np

from opwire_kernels.dtypes import NAMES, Array

from . import saved
from .catalogue.precision import widen
from .checks import CaseCheck
from .judge import Judge
from .reports.failure import Failure, Number
from .text import input_name, printable
from .verdicts import Verdict


def describe(check: CaseCheck, verdict: Verdict, judge: Judge, seed: int) -> Failure:
    run, mismatch, tensors = check.run, verdict.mismatch, _named_tensors(check)
    assert mismatch is not None
    gradient = verdict.position if run.backward else None
    failure = Failure(
        op=run.case.op,
        dtype=NAMES[check.dtype],
        attrs=dict(run.case.attrs),
        kind=mismatch.kind,
        message=printable(mismatch.message),
        stage="gradient" if run.backward else "forward",
        gradient_of=None if gradient is None else _name(check, gradient),
        node=check.node,
        case=printable(run.case.label),
        inputs=tensors,
        index=mismatch.index,
        input=_values_at_worst(check, verdict),
        got=mismatch.got,
        expected=mismatch.expected,
        error=mismatch.error,
        budget=mismatch.budget,
        seed=seed,
        device=judge.subject.name,
        traceback=verdict.traceback,
        _file=b"",
    )
    return replace(failure, _file=saved.encode(failure, check.program or run, judge))


def _name(check: CaseCheck, position: int) -> str:
    if check.program and check.node is None:
        return printable(list(check.program.program.inputs)[position])
    return input_name(check.run.case.op, position)


def _named_tensors(check: CaseCheck) -> dict[str, Array]:
    run = check.run
    return {
        _name(check, at) if at < len(run.case.inputs) else run.upstream_name(at): tensor
        for at, tensor in enumerate(run.tensors)
        if tensor is not None
    }


def _values_at_worst(check: CaseCheck, verdict: Verdict) -> dict[str, Number]:
    """The inputs' values at the worst element, for those that line up with the wrong result."""
    if verdict.mismatch is None or verdict.mismatch.index is None or not verdict.compared:
        return {}
    index, shape = verdict.mismatch.index, verdict.compared[-1][1].shape
    tensors = _named_tensors(check)
    shapes = [tensor.shape for tensor in tensors.values()]
    if not (check.run.is_elementwise and np.broadcast_shapes(*shapes) == shape):
        main = _name(check, (verdict.position or 0) if check.run.backward else 0)
        tensors = {main: tensors[main]} if tensors[main].shape == shape else {}
    return {
        name: widen(np.asarray(np.broadcast_to(tensor, shape)[index])).item()
        for name, tensor in tensors.items()
    }
