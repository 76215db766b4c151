"""PyTorch's CPU kernels and autograd pass the judge, but for the defects in docs/validation.md."""

import re

import numpy as np
import pytest

from opwire_judge import catalogue
from opwire_judge.catalogue.precision import Precision, format_of, widen
from opwire_judge.compare import error_ratios
from opwire_kernels.dtypes import is_narrow
from tests.peers.torch_ops import TORCH_OPS, run
from tests.reference.judge import mismatches
from tests.support import FULL

HALVES = ("float16", "bfloat16")


def _exponential_overflows(precision, attrs, x):
    return np.abs(x) > np.log(precision.largest) - 0.5


def _quotient_overflows(precision, attrs, a, b):
    return np.abs(a / b) > precision.largest / 4


def _at_a_bound(precision, attrs, x):
    return (x == attrs.get("min")) | (x == attrs.get("max"))


# Op: the dtypes, and the inputs, at which PyTorch may be wrong. Everywhere else it must pass.
DEFECTS = {
    "sinh": (None, _exponential_overflows),
    "cosh": (None, _exponential_overflows),
    "erf": (HALVES, lambda precision, attrs, x: np.abs(x) < 1e-3),
    "hardsigmoid": (("float64",), lambda precision, attrs, x: np.abs(x) < 3),
    "remainder": (None, _quotient_overflows),
    "floor_divide": (HALVES, lambda precision, attrs, a, b: np.abs(a / b) > 32),
    "clip": (None, _at_a_bound),
}


def _most_repeats(x, indices, *_):
    """A negative index may name the same entry as one that is not."""
    halves = indices[indices < 0], indices[indices >= 0]
    return sum(np.unique(each, return_counts=True)[1].max(initial=0) for each in halves)


# Op: the number of terms, given the inputs, that PyTorch may accumulate in a half type, or float8.
HALF_ACCUMULATORS = {
    "prod": lambda x: np.count_nonzero(np.abs(x) != 1),
    "take": _most_repeats,
    "index_add": _most_repeats,
    "layer_norm": lambda x, *affine: x.size // x.shape[-1] if affine else 0,
}


def _accumulator_stalls(case):
    dtype, terms = case.inputs[0].dtype, HALF_ACCUMULATORS.get(case.op)
    return is_narrow(dtype) and terms and terms(*case.inputs) >= 2 ** format_of(dtype).digits


def _is_known(case, what):
    """Whether all that is wrong with this result lies within a known defect."""
    if _accumulator_stalls(case):
        return what == "gradient" or case.op in ("prod", "index_add")
    dtype = case.inputs[0].dtype
    dtypes, region = DEFECTS.get(case.op, ((), None))
    if dtypes is not None and dtype.name not in dtypes:
        return False
    got, gradients = run(case.op, case.inputs, case.attrs, case.grad_output)
    expected = catalogue.expect(case.op, case.inputs, case.attrs)
    if what == "gradient":
        got = gradients[0]
        expected = catalogue.expect_gradients(case.op, case.inputs, case.attrs, case.grad_output)[0]
    wrong = error_ratios(got, expected, strict=False) > 1
    with np.errstate(all="ignore"):
        known = region(Precision.of(dtype), case.attrs, *map(widen, case.inputs))
    return wrong.any() and not (wrong & ~known).any()


def test_every_op_maps():
    assert set(TORCH_OPS) == set(catalogue.REFERENCES)


@pytest.mark.real_sizes
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(3 if FULL else 1))
@pytest.mark.parametrize("op", catalogue.REFERENCES)
def test_torch_passes(op, seed):
    def kernel(case):
        try:
            return run(op, case.inputs, case.attrs, case.grad_output)
        except RuntimeError as error:
            # PyTorch has few kernels for these dtypes.
            if not re.search(
                "not implemented for '(UInt[136]|Float8)|Promotion for uint16", str(error)
            ):
                raise
            return None, None

    failures = [
        (dtype.name, case.label, case.attrs, what, found.message)
        for dtype in catalogue.lookup(op).dtypes
        for case, what, found in mismatches(op, dtype, kernel, seed=seed)
        if not _is_known(case, what)
    ]
    assert failures == []
