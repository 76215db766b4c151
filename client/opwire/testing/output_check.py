"""Judges the results of a test's op."""

from collections.abc import Iterator, Sequence

import numpy as np

from opwire_judge.catalogue import Expected
from opwire_judge.catalogue.precision import widen
from opwire_judge.compare import compare
from opwire_kernels.dtypes import Array, is_half

from .closeness import Oracle, Tensors, beyond, size_of
from .op_call import OpCall
from .reference import ReferenceRun
from .tensors import as_test_tensor
from .tolerance import OutputTolerance


def output_oracles(call: OpCall) -> Iterator[Oracle]:
    run = ReferenceRun(call.program, call.feeds)
    for position in range(len(call.outputs)):

        def answer(tensors: Tensors, lenient: bool, position: int = position) -> Expected:
            feeds = [each for each in tensors if each is not None]
            is_first = tensors is call.feeds and not lenient
            return (run if is_first else ReferenceRun(call.program, feeds, lenient)).output(
                position
            )

        yield Oracle(answer, call.feeds, call.program)


def over_budget(got: Array, right: Expected) -> str | None:
    mismatch = compare(got, right, strict=True)
    return mismatch and f"against opwire's reference, {mismatch.message}"


def off_reference(got: Array, right: Expected, allowed: Array) -> str | None:
    fault = beyond(got, right.values, allowed, right.unspecified)
    return fault and f"against opwire's reference, {fault}"


def unlike(got: Array, shape: Sequence[int]) -> str | None:
    return None if got.shape == shape else f"expected shape {shape}, got {got.shape}"


@np.errstate(all="ignore")
def output_fault(
    got: Array, value: object, oracle: Oracle, tolerance: OutputTolerance, any_shape: bool
) -> str | None:
    """Why `got` is not the test's expected `value`, if it is not."""
    given = as_test_tensor(value)
    # Before Paddle had 0-d tensors, its tests wrote a scalar as shape (1,).
    if (any_shape and given.size == got.size) or (given.shape == (1,) and not got.ndim):
        given = given.reshape(got.shape)
    if fault := unlike(got, given.shape):
        return fault
    fault = _value_fault(got, given, oracle, tolerance)
    if not fault and not tolerance.admits_nan and np.isnan(widen(got)).any():
        return "it holds NaN, which matches an expected NaN only with equal_nan=True"
    return fault


def _value_fault(
    got: Array, given: Array, oracle: Oracle, tolerance: OutputTolerance
) -> str | None:
    allowed = tolerance.allowed(size_of(given), got.dtype, given.dtype)
    if not tolerance.is_explicit:
        return over_budget(got, oracle.right) or oracle.fault_of_test(got, given, allowed)
    if not any(map(is_half, [got.dtype, *oracle.dtypes])):
        return beyond(got, given, allowed)
    # Paddle applies the tolerance of a half type to the same op in float32, not to `outputs`.
    right = oracle.right
    radius = tolerance.allowed(size_of(right.values), got.dtype, right.values.dtype) + right.budget
    return off_reference(got, right, radius) or oracle.fault_of_test(got, given, allowed)
