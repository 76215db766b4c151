"""That tolerances mean what they mean in Paddle, and that right results raise no alarm."""

import numpy as np
import pytest

import opwire as ow
from opwire.testing import OpTest
from opwire.testing import convert_float_to_uint16 as bits
from opwire.testing import convert_uint16_to_float as floats
from tests.testing.paddle_cases import data
from tests.validation.helpers import tampered

CPU = ow.place("cpu")
X = data(40, 50, low=0.2, high=1.2)


def case(op, x, out=None, y=None, place=CPU, **attrs):
    test = OpTest()
    test.op_type, test.attrs, test.place = op, attrs, place
    test.inputs, test.outputs = {"X": x} | ({} if y is None else {"Y": y}), {"Out": out}
    return test


def passes(check, *arguments, **options):
    try:
        check(*arguments, **options)
    except AssertionError:
        return False
    return True


def scaling(part, factor):
    def scale(job, run):
        result = run(job)
        if tensors := getattr(result, part):
            scaled = [
                x if x is None else np.asarray(x.astype(float) * factor, x.dtype) for x in tensors
            ]
            setattr(result, part, scaled)
        return result

    return tampered(scale)


def narrowed(values, dtype):
    return CPU.cast(values, dtype)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("options", [{}, {"max_relative_error": 0.005}, {"atol": 1e-5}])
def test_a_small_gradient_with_the_wrong_sign_or_none_fails(dtype, options):
    x = narrowed(X, dtype)
    right = np.cos(x.astype(float)) / x.size
    for factor in 1, -1, 0:
        given = {"user_defined_grads": [factor * right], **options}
        assert passes(case("sin", x).check_grad, ["X"], "Out", **given) == (factor == 1)
        test = case("mean", x, place=scaling("grads", factor))
        assert passes(test.check_grad, ["X"], "Out", **options) == (factor == 1)


@pytest.mark.parametrize(
    ("op", "dtype", "asked", "within", "beyond"),
    [
        ("square", "float64", 0.005, 5e-8, 2e-7),
        ("reduce_prod", "float64", 0.005, 0.004, 0.006),
        ("square", "float32", 0.005, 0.004, 0.006),
        ("square", "float16", 1e-5, 9e-4, 1.2e-3),
        ("square", "bfloat16", 1e-5, 0.01, 0.02),
    ],
)
def test_each_dtype_has_paddles_limit_for_gradients(op, dtype, asked, within, beyond):
    x = narrowed([2.0, 2.0], dtype)
    right = np.full(2, 2.0)
    for error in within, beyond:
        options = {"user_defined_grads": [right * (1 + error)], "max_relative_error": asked}
        assert passes(case(op, x).check_grad, ["X"], "Out", **options) == (error == within)


def test_the_error_of_a_small_float32_gradient_is_absolute():
    options = {"user_defined_grads": [np.cos(X) / X.size + 5e-5], "max_relative_error": 1e-4}
    case("sin", np.float32(X)).check_grad(["X"], "Out", **options)
    assert not passes(case("sin", X).check_grad, ["X"], "Out", **options)


def test_atol_alone_brings_the_default_relative_error_of_gradients():
    for error in 0.004, 0.006:
        given = {"user_defined_grads": [np.full(2, 2 + 2 * error)], "atol": 1e-5}
        test = case("square", np.float32([2, 2]))
        assert passes(test.check_grad, ["X"], "Out", **given) == (error < 0.005)


def test_a_tolerance_chosen_for_the_mean_is_not_held_against_a_random_upstream():
    test = case("layer_norm", np.float32(X), begin_norm_axis=1)
    test.outputs = {"Y": None}
    test.check_grad(["X"], "Y", max_relative_error=1e-5)


def test_noise_in_a_gradient_of_zero_is_no_gross_error():
    noise = {"user_defined_grads": [data(40, 50) * 1e-6], "max_relative_error": 0.005}
    case("softmax", np.float32(X)).check_grad(["X"], "Out", **noise)


def test_a_tolerance_that_is_left_out_has_paddles_default():
    x = np.float32([1e-3, 1000])
    case("abs", x, x * (1 + 8e-6)).check_output_with_place(CPU, atol=0)
    assert not passes(case("abs", x, x * (1 + 2e-5)).check_output_with_place, CPU, atol=0)
    off = case("abs", x, x + np.array([8e-6, 0]))
    off.check_output(rtol=1e-6)
    assert not passes(off.check_output_with_place, CPU, rtol=1e-6)
    assert not passes(case("abs", x, x + np.array([2e-5, 0])).check_output, rtol=1e-6)
    assert not passes(case("abs", np.int64([10**7]), np.int64([10**7 + 1])).check_output, atol=0)


def test_the_default_atol_does_not_excuse_a_tiny_result():
    assert not passes(case("abs", X * 1e-7, X * 0).check_output)


@pytest.mark.parametrize(("dtype", "floor"), [("float16", 1e-3), ("bfloat16", 1e-2)])
def test_half_types_have_a_least_rtol(dtype, floor):
    x = narrowed(X, dtype)
    for factor in 1 + floor / 2, 1 + 2 * floor:
        test = case("abs", x, x.astype(np.float32), place=scaling("outputs", factor))
        assert passes(test.check_output, atol=0, rtol=0) == (factor < 1 + floor)


def test_the_least_atol_of_bfloat16_excuses_the_test_and_not_the_place():
    x = bits(X / 8)
    case("abs", x, bits(X / 8 + 0.02)).check_output(atol=1e-5)
    assert not passes(case("abs", x, bits(X / 8 + 0.05)).check_output, atol=1e-5)
    assert not passes(case("abs", x, x, place=scaling("outputs", 1.1)).check_output, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "verdict"),
    [
        ({}, True),
        ({"equal_nan": False}, False),
        ({"atol": 1e-5}, False),
        ({"atol": 1e-5, "equal_nan": True}, True),
    ],
)
def test_nan_matches_nan_as_equal_nan_says(options, verdict):
    x = np.float32([-1, 4])
    assert passes(case("sqrt", x, np.float32([np.nan, 2])).check_output, **options) == verdict
    assert not passes(case("sqrt", x, np.float32([1, 2])).check_output, **options)


@pytest.mark.parametrize("options", [{}, {"atol": 1e-3}, {"rtol": 1e-3}])
def test_float16_may_overflow_and_underflow_only_where_it_must(options):
    x = np.float16([12, 1, -16, -30])
    case("exp", x, np.exp(np.float64(x))).check_output_with_place(CPU, **options)
    assert not passes(case("exp", x[:1], np.array([60000.0])).check_output, **options)


def test_a_float16_gradient_may_overflow():
    x = np.float16([12, 1])
    given = {"user_defined_grads": [np.exp(np.float64(x)) / 2], "max_relative_error": 0.005}
    case("exp", x).check_grad(["X"], "Out", **given)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_an_answer_from_before_the_inputs_were_rounded_is_near_enough(dtype):
    x, y = data(2, 10_000, low=0.1, high=1)
    narrow = bits if dtype == "bfloat16" else np.dtype(dtype).type
    case("div", narrow(x), x / y, narrow(y)).check_output_with_place(CPU)
    pairs = np.stack([x, -y])
    case("reduce_sum", narrow(pairs), x - y).check_output_with_place(CPU)
    assert not passes(case("div", narrow(x), x / y * 1.1, narrow(y)).check_output)


@pytest.mark.parametrize("options", [{}, {"atol": 1e-3}])
def test_an_index_may_differ_only_where_rounding_to_a_half_made_a_tie(options):
    x = np.float32([[1.0001, 0, 1.0002], [3, 2, 1]])
    for narrow in bits, np.float16:
        case("arg_max", narrow(x), np.array([2, 0]), axis=1).check_output(**options)
        assert not passes(case("arg_max", narrow(x), np.array([2, 1]), axis=1).check_output)
        assert not passes(case("arg_max", narrow(x), np.array([1, 0]), axis=1).check_output)
    assert not passes(case("arg_max", x.round(), np.array([2, 0]), axis=1).check_output)
    wrong = case("arg_min", bits(x), np.array([1, 2]), place=scaling("outputs", 0), axis=1)
    assert not passes(wrong.check_output, **options)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_plain_formula_may_cancel(dtype):
    x = dtype(data(2000, low=-0.01, high=1))
    case("expm1", x, np.exp(x) - 1).check_output_with_place(CPU)
    case("logsigmoid", x, np.log(1 / (1 + np.exp(-x)))).check_output_with_place(CPU)


def test_numpy_may_round_each_partial_sum_to_float16_and_a_place_may_not():
    x = np.float16(data(1000, 4, low=0, high=1))
    for op, out, attrs in ("cumsum", x.cumsum(0), {"axis": 0}), ("reduce_sum", x.sum(0), {}):
        case(op, x, out, **attrs).check_output()
        assert not passes(case(op, x, out * 1.05, **attrs).check_output)
        assert not passes(case(op, x, out, place=scaling("outputs", 1.002), **attrs).check_output)
    assert not passes(case("cumsum", x, x.cumsum(1) * 1.01).check_output)


def test_truncated_bfloat16_is_near_the_rounded_one():
    case("cast", np.float32(X), floats(bits(X)), out_dtype=22).check_output()
    case("clip", bits(X), bits(X.clip(0.3, 0.8)), min=0.3, max=0.8).check_output()


@pytest.mark.parametrize("options", [{}, {"atol": 1e-5}])
def test_an_expectation_in_uint64_is_compared_exactly(options):
    x = np.array([2**62 + 1, 7])
    case("abs", x, np.uint64(x)).check_output(**options)
    assert not passes(case("abs", x, np.uint64(x - 1)).check_output, **options)
    assert not passes(case("neg", x, np.uint64(-x)).check_output, **options)


def test_a_check_of_ones_own_does_not_excuse_a_wrong_place():
    test = case("reduce_sum", X, place=scaling("outputs", 1.001))
    assert not passes(test.check_output_with_place_customized, list, test.place)
