"""That `OpTest` fails when it should, and what its helpers do."""

import numpy as np
import pytest

import opwire as ow
from opwire import testing
from opwire.testing import convert_float_to_uint16, convert_uint16_to_float
from tests.validation.helpers import tampered

X = np.linspace(-3, 3, 60, dtype=np.float32)
SIN = np.sin(X.astype(np.float64))


def case(op="sin", x=X, out=SIN):
    test = testing.OpTest()
    test.op_type, test.inputs, test.outputs = op, {"X": x}, {"Out": out}
    return test


@pytest.fixture
def cpu():
    return ow.place("cpu")


def test_the_default_is_a_tight_budget_and_explicit_tolerances_replace_it(cpu):
    case().check_output_with_place(cpu)
    off = case(out=SIN * (1 + 1e-5))
    with pytest.raises(
        AssertionError, match=r"sin, output 'Out', on cpu.*check the expected value"
    ):
        off.check_output_with_place(cpu)
    off.check_output_with_place(cpu, atol=2e-5)
    off.check_output_with_place(cpu, rtol=2e-5)
    with pytest.raises(AssertionError, match="tolerance of 1e-12"):
        case().check_output_with_place(cpu, 1e-12, 0)


def test_a_wider_expected_output_is_allowed_its_rounding_and_no_more(cpu):
    bits = convert_float_to_uint16(X)
    right = np.sin(convert_uint16_to_float(bits))
    for out in (right, convert_float_to_uint16(right)):
        case(x=bits, out=out).check_output_with_place(cpu)
    with pytest.raises(AssertionError):
        case(x=bits, out=right * np.float32(1.01)).check_output_with_place(cpu)
    case("exp", np.float16([12]), np.exp([12.0])).check_output_with_place(cpu)


@pytest.mark.parametrize("tolerance", [{}, {"atol": 0.5, "rtol": 0}])
@pytest.mark.parametrize(
    "test",
    [
        lambda: case(out=SIN[:, None]),
        lambda: case(out=SIN * np.nan),
        lambda: case(out=SIN * np.inf),
        lambda: case("neg", np.array([2**60]), np.array([1 - 2**60])),
    ],
)
def test_wrong_shapes_nans_infinities_and_big_integers_fail(cpu, test, tolerance):
    with pytest.raises(AssertionError):
        test().check_output_with_place(cpu, **tolerance)


def test_a_wrong_gradient_fails_even_if_it_is_right_for_a_constant_upstream():
    def zeroed(job, run):
        result = run(job)
        result.grads = result.grads and [np.zeros_like(result.grads[0])]
        return result

    for options in ({}, {"max_relative_error": 0.1}):
        with pytest.raises(AssertionError, match="gradient of 'X'"):
            case("softmax").check_grad_with_place(tampered(zeroed), ["X"], "Out", **options)


def test_max_relative_error_is_honoured_both_ways(cpu):
    options = {"user_defined_grads": [np.cos(X) * 1.01], "user_defined_grad_outputs": [X * 0 + 1]}
    case().check_grad_with_place(cpu, ["X"], "Out", max_relative_error=0.02, **options)
    for tight in (options, {"max_relative_error": 1e-12}):
        with pytest.raises(AssertionError):
            case().check_grad_with_place(cpu, ["X"], "Out", **tight)


@pytest.mark.parametrize("name", ["atol", "rtol"])
def test_a_gradient_check_honours_atol_and_rtol(cpu, name):
    options = {"user_defined_grads": [np.cos(X) * 1.01], "user_defined_grad_outputs": [X * 0 + 1]}
    case().check_grad_with_place(cpu, ["X"], "Out", **options, **{name: 0.02})
    with pytest.raises(AssertionError, match="gradient of 'X'"):
        case().check_grad_with_place(cpu, ["X"], "Out", **options, **{name: 0.001})


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_one_atol_serves_the_half_types_too(cpu, dtype):
    x = cpu.cast(X, dtype)
    right = np.exp(x.astype(np.float32))
    case("exp", x, right).check_output_with_place(cpu, atol=1e-4)
    with pytest.raises(AssertionError):
        case("exp", x, right * 1.02).check_output_with_place(cpu, atol=1e-4)


def test_checks_after_that_of_an_integer_gradient_still_run(cpu):
    class Integers(testing.OpTest):
        def runTest(self):
            self.op_type, self.inputs, self.outputs = "neg", {"X": [1]}, {"Out": [1]}
            self.check_grad_with_place(cpu, ["X"], "Out")
            self.check_output_with_place(cpu)

    result = Integers().run()
    assert not result.skipped and "output 'Out'" in result.failures[0][1]


def test_mistakes_in_a_test_name_their_cause(cpu):
    with pytest.raises(ow.InvalidArgument, match=r"input among \['X'\], got 'Y'"):
        case().check_grad_with_place(cpu, ["Y"], "Out")
    with pytest.raises(ow.InvalidArgument, match="output among"):
        case().check_grad_with_place(cpu, ["X"], "Y")
    with pytest.raises(ow.UnknownOp, match="did you mean 'elementwise_add'"):
        case("elementwise_ad").check_output_with_place(cpu)
    with pytest.raises(TypeError, match="atoll"):
        case().check_output_with_place(cpu, atoll=1)
    with pytest.raises(ow.InvalidArgument, match=r"must set self\.op_type"):
        testing.OpTest().check_grad_with_place(cpu, ["X"], "Out")


def test_conversion_to_bfloat16_bits_truncates():
    values = np.float32([[1, 1 + 2**-7 - 2**-20], [-2, np.inf]]).T
    assert convert_float_to_uint16(values).tolist() == [[0x3F80, 0xC000], [0x3F80, 0x7F80]]
    back = convert_uint16_to_float(convert_float_to_uint16(values))
    assert back.dtype == np.float32 and back.tolist() == [[1, -2], [1, np.inf]]
    low_nan = np.array(0x7F800001, np.uint32).view(np.float32)
    assert np.isnan(convert_uint16_to_float(convert_float_to_uint16(low_nan)))
    assert convert_float_to_uint16(1.0).shape == ()


def test_created_classes_are_named_typed_and_never_lost():
    class First(testing.OpTestWrapper):
        class Case(testing.OpTest):
            pass

    class Second(testing.OpTestWrapper):
        class Case(testing.OpTest):
            pass

    made = {}
    for wrapper, dtype in [(First, "bfloat16"), (First, "int8"), (Second, "int8")]:
        testing.create_test_class(made, wrapper, dtype)
    assert {name: (each.in_type, each.in_type_str) for name, each in made.items()} == {
        "Case_bfloat16": (np.uint16, "bfloat16"),
        "Case_int8": (np.int8, "int8"),
        "Second_Case_int8": (np.int8, "int8"),
    }


@pytest.mark.parametrize("keyword", ["ignore_device_version", "test_device_version"])
def test_classes_are_made_whatever_xpus_a_test_names(keyword):
    class Wrapper(testing.OpTestWrapper):
        class Case(testing.OpTest):
            pass

    testing.create_test_class(made := {}, Wrapper, "float32", **{keyword: ["XPU1"]})
    assert list(made) == ["Case_float32"]


def test_adapt_names_the_frameworks_it_knows():
    with pytest.raises(ow.InvalidArgument, match="did you mean 'torch'"):
        ow.adapt(np.sin, "pytorch")


def test_attrs_that_are_not_set_read_as_none_for_opwires_own_ops():
    test = ow.testing.OpTest()
    assert ow.testing.OpTest.attrs is None and test.attrs is None
    test.op_type = "sin"
    assert test.attrs is None
