"""Judges the results of a test's op."""

from collections.abc import Iterator

import numpy as np

from opwire.places import Place
from opwire_judge.catalogue.precision import widen
from opwire_kernels.dtypes import Array, is_half

from .closeness import beyond, off_reference, over_budget, size_of, unlike
from .op_call import OpCall
from .oracle import CallOracle
from .paddle_ops import PaddleOp
from .tensors import as_test_tensor
from .tolerance import OutputTolerance


def output_faults(
    call: OpCall, place: Place, tolerance: OutputTolerance, op: PaddleOp | None
) -> Iterator[tuple[str, str]]:
    """The name of each output that is wrong, and why."""
    oracle = CallOracle(call, accumulates=bool(op and op.accumulates))
    any_shape = op.any_shape if op else ()
    for at, (output, got) in enumerate(zip(call.outputs, call.results(place), strict=True)):
        given = as_test_tensor(output.value)
        # Before Paddle had 0-d tensors, its tests wrote a scalar as shape (1,).
        is_old_scalar = given.shape == (1,) and not got.ndim
        if is_old_scalar or (output.slot in any_shape and given.size == got.size):
            given = given.reshape(got.shape)
        fault = unlike(got, given.shape) or _value_fault(got, given, oracle, at, tolerance)
        if fault := fault or _nan_fault(got, tolerance):
            yield output.name, fault


@np.errstate(all="ignore")
def _value_fault(
    got: Array, given: Array, oracle: CallOracle, at: int, tolerance: OutputTolerance
) -> str | None:
    allowed = tolerance.allowed(size_of(given), got.dtype, given.dtype)
    if not tolerance.is_explicit:
        return over_budget(got, oracle.right(at)) or oracle.fault_of_test(at, got, given, allowed)
    if not any(map(is_half, [got.dtype, *oracle.dtypes])):
        return beyond(got, given, allowed)
    # Paddle applies the tolerance of a half type to the same op in float32, not to `outputs`.
    right = oracle.right(at)
    radius = tolerance.allowed(size_of(right.values), got.dtype, right.values.dtype) + right.budget
    return off_reference(got, right, radius) or oracle.fault_of_test(at, got, given, allowed)


def _nan_fault(got: Array, tolerance: OutputTolerance) -> str | None:
    if tolerance.admits_nan or not np.isnan(widen(got)).any():
        return None
    return "it holds NaN, which matches an expected NaN only with equal_nan=True"
