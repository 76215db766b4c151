"""A rule that was never written is an error, and is not taken for a constant."""

import numpy as np
import pytest

import opwire as ow
from opwire_kernels.primitives.base import PRIMITIVES


def test_a_gradient_that_reaches_a_primitive_with_no_rule_raises(monkeypatch):
    monkeypatch.setattr(PRIMITIVES["sin"], "vjp", None)
    x = np.ones((3, 1, 1, 19, 1), np.float32)  # No other test has cached a plan for this shape.
    with pytest.raises(ow.OpwireError, match="sin has no gradient rule"):
        ow.place("cpu").vjp("sin", x, grad_output=x)


def test_a_step_function_has_a_gradient_of_zero():
    x = np.array([0.5, -2.25], np.float32)
    _, (dx,) = ow.place("cpu").vjp("floor", x, grad_output=x)
    assert dx.tolist() == [0, 0]
