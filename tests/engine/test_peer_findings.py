"""The right values for calls on which opwire once differed from PyTorch and NumPy."""

import numpy as np
import pytest

import opwire as ow
from tests.support import DEVICES


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("op", ["logsumexp", "sum", "mean", "max"])
def test_a_0d_tensor_takes_its_one_axis_in_a_tuple(op, device):
    for axis in ((0,), (-1,), [0]):
        y, (dx,) = ow.place(device).vjp(op, 2.5, axis, True, grad_output=3.0)
        assert (y.shape, y, dx) == ((), 2.5, 3.0)
    with pytest.raises(ow.InvalidArgument, match="expected no axis"):
        ow.place(device).call(op, 2.5, (1,))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("op", ["sum", "mean"])
@pytest.mark.parametrize("count", [1, 2, 100])
def test_negative_zeros_sum_to_positive_zero_however_many(op, count, device):
    y = ow.place(device).call(op, np.full((3, count), -0.0, np.float32), axis=1)
    assert y.tobytes() == np.zeros(3, np.float32).tobytes()
