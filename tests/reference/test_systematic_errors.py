"""The second test finds errors that are within every element's budget, but all on one side."""

import numpy as np
import pytest

from opwire_judge import catalogue
from opwire_judge.catalogue.precision import narrow
from opwire_judge.compare import compare
from opwire_kernels.dtypes import BFLOAT16, FLOAT16

OPS = [name for name, each in catalogue.REFERENCES.items() if each.gradient and name != "cast"]


def typical_gradients(op):
    """The position of an input and what is expected of its gradient, for each typical case."""
    for case in catalogue.cases(op, BFLOAT16):
        if case.typical:
            call = (op, case.inputs, case.attrs, case.grad_output)
            yield from enumerate(catalogue.expect_gradients(*call, typical=True))


@pytest.mark.parametrize("op", OPS)
def test_each_bfloat16_gradient_fails_when_it_is_one_percent_off(op):
    caught = {}
    for position, expected in typical_gradients(op):
        if expected is None:
            continue
        assert compare(narrow(expected.values, expected.dtype), expected, strict=False) is None
        for factor in (0.99, 1.01) if expected.values.any() and expected.dtype == BFLOAT16 else ():
            found = compare(narrow(expected.values * factor, BFLOAT16), expected, strict=False)
            caught[position, factor] = caught.get((position, factor)) or found
    assert all(caught.values()), caught


def test_one_row_that_is_off_is_named_and_slack_excuses_it():
    _, expected = next(typical_gradients("rms_norm"))
    got = expected.values.copy()
    got[1, 2] *= 1.012
    found = compare(narrow(got, BFLOAT16), expected, strict=False)
    assert (found.kind, found.index[:2]) == ("systematic", (1, 2))
    assert "a whole row is 1.2% too large" in found.message
    assert compare(narrow(got, BFLOAT16), expected, strict=False, slack=2) is None


def test_a_row_of_equal_subnormals_shares_its_rounding():
    x, g = np.ones((2, 16000), FLOAT16), np.float16([0.2017, 0.3367])
    (expected,) = catalogue.expect_gradients("mean", [x], {"axis": -1}, g, typical=True)
    assert compare(narrow(expected.values, FLOAT16), expected, strict=False) is None
