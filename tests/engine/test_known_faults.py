"""Inputs on which frameworks have shipped wrong answers, with the right ones, on every device."""

import math

import numpy as np
import pytest

import opwire as ow
from tests.support import DEVICES


@pytest.fixture(params=DEVICES)
def place(request):
    return ow.place(request.param)


def array(values, dtype="float32"):
    return np.array(values, dtype)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_tanh_gelu_of_a_large_input_is_the_input(place, dtype):
    x = array([12, 60000, -12], dtype)
    y, (dx,) = place.vjp("gelu", x, approximate="tanh", grad_output=np.ones_like(x))
    assert y.tolist() == [12, x[1], 0]
    assert dx.tolist() == [1, 1, 0]


def test_log_softmax_keeps_the_logarithm_beside_a_large_maximum(place):
    assert place.log_softmax(array([2e7, 2e7])).tolist() == pytest.approx([-math.log(2)] * 2, 2e-7)


@pytest.mark.parametrize("width", [1, 31, 33, 515, 1025, 4099])
def test_softmax_at_odd_widths(place, width):
    np.testing.assert_array_equal(place.softmax(np.zeros((2, width))), 1 / width)


def test_layer_norm_with_a_large_offset(place):
    y = place.layer_norm(array([30000, 30001, 30002]))
    assert y.tolist() == pytest.approx([-1.224736, 0, 1.224736], abs=5e-7)


def test_avg_pool_gradient_with_layout_and_padding_together(place):
    dy = array([[4, 8], [12, 16]]).reshape(1, 2, 2, 1)
    attrs = {"window": 2, "stride": 2, "padding": 1, "data_format": "NHWC"}
    _, (dx,) = place.vjp("avg_pool2d", np.zeros_like(dy), grad_output=dy, **attrs)
    assert dx[0, :, :, 0].tolist() == [[1, 2], [3, 4]]


def test_relu_passes_nan_on(place):
    np.testing.assert_array_equal(place.relu(array([np.nan, -2])), [np.nan, 0])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_neg_flips_the_sign_of_zero(place, dtype):
    assert np.signbit(place.neg(array([0.0, -0.0], dtype)).astype(float)).tolist() == [True, False]


def test_subnormal_products_are_kept(place):
    y = place.mul(array([2e-38]), array([0.25]))
    assert y.item() == pytest.approx(5e-39, rel=1e-6, abs=0)


def test_half_sums_accumulate_in_float32(place):
    assert place.sum(np.ones((4096, 2), "float16"), axis=0).tolist() == [4096, 4096]


@pytest.mark.parametrize(("x", "dx"), [([4, 0, 5], [0, 20, 0]), ([0, 3, 0], [0, 0, 0])])
def test_prod_gradient_at_zeros(place, x, dx):
    assert place.vjp("prod", array(x), grad_output=1.0)[1][0].tolist() == dx


def test_take_gradient_adds_repeated_indices(place):
    _, (dx, di) = place.vjp("take", array([7, 8, 9]), [2, 2, 0], grad_output=array([1, 10, 100]))
    assert (dx.tolist(), di) == ([100, 0, 11], None)


def test_matmul_over_an_empty_axis_gives_zeros(place):
    assert place.matmul(np.ones((1, 1, 0)), np.ones((1, 0, 2))).tolist() == [[[0, 0]]]


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64"])
def test_dividing_the_lowest_integer_by_minus_one_wraps(place, dtype):
    x = array([np.iinfo(dtype).min, 6], dtype)
    assert place.floor_divide(x, -1).tolist() == [x[0], -6]
    assert place.remainder(x, -1).tolist() == [0, 0]
    assert place.floor_divide(x, 0).tolist() == [0, 0]


@pytest.mark.parametrize("count", [1, 3])
def test_a_scalar_exponent_of_one_half_is_not_a_square_root(place, count):
    assert place.pow(array([-np.inf] * count), 0.5).tolist() == [np.inf] * count


def test_casts_to_half_types_round_once(place):
    # Just above a tie, by less than float32 can hold.
    assert place.cast(np.array(1 + 2**-8 + 2**-40), "bfloat16").item() == 1 + 2**-7
    assert place.cast(np.array(1 + 2**-11 + 2**-40), "float16").item() == 1 + 2**-10
    assert place.cast(np.array(2**62 + 2**54 + 1), "bfloat16").item() == 2**62 + 2**55
