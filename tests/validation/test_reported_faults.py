"""The right values for inputs on which real kernels have been wrong.

The corpus's family `reported_faults` has those wrong kernels, each beside a sound twin.
"""

import numpy as np
import pytest

import opwire as ow
from tests.reference.kernels import right, right_gradient
from tests.support import DEVICES


def _attention(dtype, batch, keys, depth, value):
    q, k = np.zeros((batch, 1, 1, depth), dtype), np.zeros((batch, 1, keys, depth), dtype)
    return "attention", [q, k, np.full(k.shape, value, dtype)], np.full(q.shape, value, dtype)


def _grouped_heads():
    q, k = np.zeros((4, 1, 1), "float32"), np.zeros((2, 1, 1), "float32")
    v, wanted = (np.float32(x).reshape(-1, 1, 1) for x in ([10, 20], [10, 10, 20, 20]))
    return "attention", [q, k, v], wanted


ROWS = {
    "grouped heads": _grouped_heads(),
    "a winning -0": ("max", [np.float32([-7, -0.0, -2])], np.float32(0)),
    "a weighted sum beyond float16": _attention("float16", 1, 200, 64, 500),
    "a last tile in decoding": _attention("float32", 1, 40, 64, 1),
    "a batch beyond a grid": _attention("float32", 66000, 2, 2, 1),
    "an offset view": ("neg", [np.arange(9, dtype="float32")[1:]], -np.arange(1, 9, dtype="f4")),
}


@pytest.mark.parametrize("row", ROWS)
def test_the_reference_gives_the_right_value(row):
    op, inputs, value = ROWS[row]
    np.testing.assert_array_equal(right(op, *inputs), value, strict=True)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("row", ROWS)
def test_a_device_gives_the_right_value(row, device):
    op, inputs, value = ROWS[row]
    np.testing.assert_allclose(getattr(ow.place(device), op)(*inputs), value, 1e-6, strict=True)


@pytest.mark.parametrize("device", DEVICES)
def test_a_weight_changed_in_place_is_read_again(device):
    place, a, weight = ow.place(device), np.float32([[1, 2]]), np.float32([[1], [1]])
    assert place.matmul(a, weight) == right("matmul", a, weight) == 3
    weight *= 10
    assert place.matmul(a, weight) == right("matmul", a, weight) == 30


@pytest.mark.parametrize("device", DEVICES)
def test_an_index_taken_300_times_has_a_gradient_of_300(device):
    x, indices, ones = np.zeros(2, "float32"), np.ones(300, "int64"), np.ones(300, "float32")
    _, (dx, _) = ow.place(device).vjp("take", x, indices, grad_output=ones)
    assert dx.tolist() == right_gradient("take", ones, x, indices).tolist() == [0, 300]


@pytest.mark.parametrize("device", DEVICES)
def test_the_mean_loss_does_not_count_an_ignored_row(device):
    inputs = np.zeros((2, 4), "float32"), np.array([1, -100])
    got = ow.place(device).cross_entropy(*inputs, ignore_index=-100)
    losses = [got, right("cross_entropy", *inputs, ignore_index=-100)]
    assert losses == pytest.approx([np.log(4)] * 2)


@pytest.mark.parametrize("device", DEVICES)
def test_2000_becomes_448_in_float8(device):
    x, dtype = np.float32([2000]), "float8_e4m3fn"
    assert ow.place(device).cast(x, dtype) == right("cast", x, dtype=dtype) == 448
