"""`abs`, `clip` and `maximum` carry an error bound through, and add no rounding of their own."""

import numpy as np
import pytest

from opwire_judge.catalogue.inexact import Inexact
from opwire_judge.catalogue.precision import Precision
from opwire_kernels.dtypes import FLOAT32

PRECISION = Precision.of(FLOAT32)
FUNCTIONS = {
    "abs": (lambda a, b: abs(a), lambda a, b: np.abs(a)),
    "clip": (lambda a, b: a.clip(-1, 0.5), lambda a, b: np.clip(a, -1, 0.5)),
    "maximum": (lambda a, b: a.maximum(b), np.maximum),
    "maximum with a number": (lambda a, b: a.maximum(0.25), lambda a, b: np.maximum(a, 0.25)),
}


def inexact(values, errors):
    return Inexact(PRECISION, np.array(values, float), np.array(errors, float))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_bound_covers_all_operands_within_theirs(name):
    bounded, plain = FUNCTIONS[name]
    random = np.random.default_rng(0)
    a, b = (inexact(random.uniform(-2, 2, 500), random.uniform(0, 1, 500)) for _ in range(2))
    result = bounded(a, b)
    assert np.array_equal(result.value, plain(a.value, b.value))
    assert (result.error <= np.maximum(a.error, b.error)).all()
    steps = np.linspace(-1, 1, 9)
    moved = plain(a.value + steps[:, None, None] * a.error, b.value + steps[:, None] * b.error)
    assert (np.abs(moved - result.value) <= result.error + 1e-15).all()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_exact_operands_give_an_exact_result(name):
    exact = Inexact(PRECISION, np.array([-np.inf, -3, 0, 2, np.inf]))
    assert FUNCTIONS[name][0](exact, -exact).is_exact


@pytest.mark.parametrize("name", FUNCTIONS)
def test_what_is_unspecified_stays_so(name):
    void = inexact([-np.inf, -9, 0, 9, np.inf], [np.inf] * 5)
    assert np.isinf(FUNCTIONS[name][0](void, inexact([1] * 5, [0] * 5)).error).all()


def test_an_error_that_cannot_reach_the_result_is_dropped():
    x = inexact([-np.inf, -5, -0.25, 1, np.inf], [0.5] * 5)
    assert x.maximum(0.0).error.tolist() == [0, 0, 0.25, 0.5, 0.5]
    assert x.clip(0, 2).error.tolist() == [0, 0, 0.25, 0.5, 0]
    assert x.abs().error.tolist() == [0.5] * 5
