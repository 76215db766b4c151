"""Holds opwire's results against PyTorch's, and names the differences that are meant."""

import numpy as np
import pytest
import torch
from torch.testing._comparison import default_tolerances

import opwire as ow
from opwire_judge import catalogue
from tests.peers.torch_ops import to_numpy, to_torch

AGREES = "agrees"
AGREES_WIDE = "agrees with PyTorch in float64"
ON_PURPOSE = "differs on purpose: "


def judge(sample, job):
    """The outcome for a finished job's output and gradients. Raises if one is wrong."""
    if sample.has_stray_empty_vector:
        with pytest.raises(ow.InvalidArgument, match="concat: expected"):
            job.result()
        return f"{ON_PURPOSE}concat wants one rank"
    outcome = f"{ON_PURPOSE}a 0-d tensor becomes a vector" if sample.gains_an_axis else AGREES
    value = job.result()
    results = [value[0], *value[1]] if isinstance(value, tuple) else [value]
    for position, (result, answer) in enumerate(zip(results, sample.answers, strict=True)):
        if answer is None:
            continue
        got = to_torch(result)
        what = f"gradient {position - 1}" if position else "output"
        assert (got.dtype, got.shape) == (answer.dtype, answer.shape), (
            f"{what} is {got.dtype}{list(got.shape)}, not {answer.dtype}{list(answer.shape)}"
        )
        wrong = ~_close(got, answer)
        for name, excused in _excuses(sample, position, got):
            if not wrong.any():
                break
            if (hit := wrong & excused()).any():
                wrong &= ~hit
                outcome = max(outcome, name)
        assert not wrong.any(), _describe(sample, what, wrong, got, answer)
    return outcome


def why_accepted(sample):
    """Why opwire takes a call that PyTorch refuses, or None if it should not."""
    if any(isinstance(x, int | float) for x in sample.inputs):
        return f"{ON_PURPOSE}any operand may be a Python scalar"
    if sample.op == "clip" and sample.attrs["min"] > sample.attrs["max"]:
        return f"{ON_PURPOSE}clip takes bounds that cross"
    return None


def _close(got, answer, extra=0.0):
    """PyTorch's default tolerances for the dtype, which are none for integers."""
    if not got.is_floating_point():
        return got == answer
    relative, absolute = default_tolerances(got.dtype)
    rounded, got, answer = answer.to(got.dtype), got.double(), answer.double()
    near = (got - answer).abs() <= absolute + relative * answer.abs() + extra
    return (near & answer.isfinite()) | (got == rounded) | (got.isnan() & answer.isnan())


def _excuses(sample, position, got):
    if got.is_floating_point():
        yield AGREES_WIDE, lambda: _close_to_wide(sample, position, got)
    for name, ops, positions, where in DIFFERENCES:
        if (ops is None or sample.op in ops) and bool(position) == (positions == "gradient"):
            yield ON_PURPOSE + name, lambda where=where: where(sample, got)


def _close_to_wide(sample, position, got):
    """Sums that cancel can miss a flat tolerance however they are done, so the budget is added."""
    call = (sample.op, sample.arrays(), sample.attrs)
    if position:
        expected = catalogue.expect_gradients(*call, to_numpy(sample.grad_output))[position - 1]
    else:
        expected = catalogue.expect(*call)
    budget = torch.tensor(np.nan_to_num(expected.budget, posinf=0))
    return _close(got, sample.wide_answers[position], budget)


def _operands(sample):
    """The inputs of an elementwise op, broadcast."""
    return torch.broadcast_tensors(*(to_torch(x) for x in sample.arrays()))


def _any_in(mask, got):
    """For a gradient that sums over broadcast axes: whether any of an element's terms is marked."""
    return mask.long().sum_to_size(got.shape) > 0


def _not_finite(sample, got):
    if catalogue.lookup(sample.op).elementwise:
        return _any_in(~torch.stack([x.isfinite() for x in _operands(sample)]).all(0), got)
    return torch.tensor(not all(x.isfinite().all() for x in sample.data))


def _cast_out_of_range(sample, got):
    if got.is_floating_point() or got.dtype == torch.bool or not sample.dtype.is_floating_point:
        return torch.tensor(False)
    x, limits = sample.inputs[0].detach().double(), torch.iinfo(got.dtype)
    return (
        (x.isnan() & (got == 0))
        | ((x >= limits.max) & (got == limits.max))
        | ((x <= limits.min) & (got == limits.min))
    )


def _passed_at_bounds(sample, got):
    x, bounds = sample.inputs[0], sample.attrs
    return ((x == bounds["min"]) | (x == bounds["max"])) & (got == sample.grad_output)


DIFFERENCES = [
    ("clip passes the gradient at its bounds", ["clip"], "gradient", _passed_at_bounds),
    ("gradient at an input that is not finite", None, "gradient", _not_finite),
    ("casts saturate", ["cast"], "output", _cast_out_of_range),
    ("sign(NaN) is NaN", ["sign"], "output", lambda s, got: got.isnan() & s.inputs[0].isnan()),
]
"""Name, ops, the kind of result, and the elements that it excuses. Reasons: docs/peers.md."""


def _describe(sample, what, wrong, got, answer):
    index = tuple(wrong.nonzero()[0].tolist())
    text = f"{what}{list(index)} is {got[index].item()}, not {answer[index].item()}"
    if catalogue.lookup(sample.op).elementwise and got.shape == sample.answers[0].shape:
        text += f", from {[x[index].item() for x in _operands(sample)]}"
    return f"{text} ({int(wrong.sum())} elements differ)"
