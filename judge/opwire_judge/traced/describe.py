"""Turns a failed check of a PyTorch function into a `Failure`."""

from dataclasses import replace

from ..arguments import is_plain
from ..reports.failure import Failure
from ..text import printable
from ..verdicts import Verdict
from . import saved
from .functions import TensorName, leaves, upstream_name
from .judging import FunctionCheck
from .open_example import FunctionSetup
from .tensors import as_array


def describe(check: FunctionCheck, verdict: Verdict, setup: FunctionSetup, subject: str) -> Failure:
    case, fault = check.case, verdict.mismatch
    assert fault is not None
    output = None if verdict.position is None else list(check.forms)[verdict.position]
    upstream = {upstream_name(name): x for name, x in case.upstream.items() if check.backward}
    inputs = {printable(name): as_array(x) for name, x in (case.tensors | upstream).items()}
    gradient_of = printable(output.name) if output and output.is_gradient else None
    # Only the input of a gradient is sure to line up with it.
    there = (
        {gradient_of: inputs[gradient_of][fault.index]}
        if gradient_of and fault.index is not None
        else {}
    )
    plain = {
        name: each if is_plain(each) else repr(each)
        for name, each in case.arguments.items()
        if not any(isinstance(leaf, TensorName) for _, leaf in leaves(name, each))
    }
    failure = Failure(
        op=check.name,
        dtype=case.dtype,
        attrs=plain,
        kind=fault.kind,
        message=printable(fault.message),
        stage="gradient" if check.backward else "forward",
        gradient_of=gradient_of,
        node=None,
        case=printable(case.label),
        inputs=inputs,
        index=fault.index,
        input={name: float(value) for name, value in there.items()},
        got=fault.got,
        expected=fault.expected,
        error=fault.error,
        budget=fault.budget,
        seed=setup.options.seed,
        device=subject,
        traceback=printable(verdict.traceback),
        output=printable(verdict.output),
        _file=b"",
    )
    return replace(failure, _file=saved.encode(failure, check, setup))
