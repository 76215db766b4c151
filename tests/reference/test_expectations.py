"""What the judge expects of given inputs, and how a result is held against that."""

import math

import ml_dtypes
import numpy as np
import pytest

from opwire_judge import catalogue
from opwire_judge.catalogue.precision import narrow, nearest
from opwire_judge.compare import compare, error_ratios
from opwire_kernels.dtypes import BFLOAT16, FLOAT16, FLOAT32
from opwire_kernels.errors import InvalidArgument, UnsupportedDtype
from tests.reference import kernels

NAN, INF, MAX = math.nan, math.inf, float(np.finfo(np.float32).max)


def f32(*values):
    return np.array(values, np.float32)


def fault(op, inputs, got, attrs=None, strict=False, **options):
    found = compare(got, catalogue.expect(op, inputs, attrs or {}), strict=strict, **options)
    return found and found.kind


@pytest.mark.parametrize(
    ("op", "x", "got", "kind"),
    [
        ("neg", f32(1), np.array([-1.0]), "dtype"),
        ("neg", f32(1), f32(-1, -1), "shape"),
        ("relu", f32(NAN, -2), f32(0, 0), "nan"),
        ("exp", f32(88), f32(INF), "infinity"),
        ("exp", f32(89), f32(MAX), "infinity"),
        ("neg", f32(0), f32(0), "signed-zero"),
        ("square", f32(1e-20), f32(0), "flushed-subnormal"),
        ("ceil", f32(1e-40), f32(0), "flushed-subnormal"),
        ("ceil", f32(1e-40, 0.5), f32(0, 0), "value"),
        ("neg", np.array([2**62 + 1]), np.array([-(2**62)]), "value"),
        ("exp", f32(89, NAN, -INF), f32(INF, NAN, 0), None),
    ],
)
def test_faults_are_told_apart(op, x, got, kind):
    assert fault(op, [x], got) == kind


def test_a_mismatch_names_the_worst_element():
    x = f32(0.5, 1, 2, 3).reshape(2, 2)
    got = np.sin(x) + f32(0, 1e-5, 1e-3, 0).reshape(2, 2)
    expected = catalogue.expect("sin", [x], {})
    found = compare(got, expected, strict=True)
    assert (found.index, found.count, found.total) == ((1, 0), 2, 4)
    assert found.expected == math.sin(2)
    assert found.error == pytest.approx(1e-3, rel=1e-3)
    assert found.budget == pytest.approx(5.5 * 2**-24)
    assert (error_ratios(got, expected, strict=True) > 1).tolist() == [[False, True], [True, False]]


def test_a_tie_rounded_the_wrong_way_is_over_its_budget():
    expected = catalogue.expect("add", [f32(2**24), f32(1)], {})
    assert error_ratios(f32(2**24), expected, strict=True) == 1
    assert error_ratios(f32(2**24 + 2), expected, strict=True) > 1


def test_allowances_admit_their_own_fault_only():
    flush = {"allow": ["flush-subnormals"]}
    assert fault("neg", [f32(0)], f32(0), allow=["signed-zero"]) is None
    assert fault("neg", [f32(0)], f32(0), **flush) == "signed-zero"
    assert fault("mul", [f32(2e-38), f32(0.25)], f32(0), **flush) is None
    assert fault("mul", [f32(1e-40), f32(1e30)], f32(0), **flush) is None
    assert fault("log", [f32(1e-40)], f32(-INF), **flush) is None
    assert fault("mul", [f32(2e-37), f32(0.25)], f32(0), **flush) == "value"


def test_slack_multiplies_rounding_but_not_exactness():
    off = np.nextafter(f32(3), f32(4))
    assert fault("add", [f32(1), f32(2)], off) == "value"
    assert fault("add", [f32(1), f32(2)], off, slack=3) is None
    assert fault("abs", [f32(3)], off, slack=1000) == "value"


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "got"),
    [
        ("sign", [f32(NAN)], {}, f32(0)),
        ("relu", [f32(-1)], {}, f32(-0.0)),
        ("remainder", [f32(4), f32(-2)], {}, f32(0)),
        ("cast", [f32(1e10, NAN)], {"dtype": "int8"}, np.int8([0, -128])),
        ("cast", [np.array([1 + 2**-11 + 2**-40])], {"dtype": "float16"}, np.float16([1])),
        ("cast", [np.array([2**60 + 2**36 + 1])], {"dtype": "float32"}, f32(2**60)),
        ("floor_divide", [np.int8([5]), np.int8([0])], {}, np.int8([-1])),
    ],
)
def test_places_are_held_to_more_than_candidates(op, inputs, attrs, got):
    assert fault(op, inputs, got, attrs) is None
    assert fault(op, inputs, got, attrs, strict=True)


def test_truncation_is_named_though_each_element_is_within_its_leeway():
    x = np.linspace(0.01, 100, 5000).astype(BFLOAT16)
    got = kernels.shortened(np.sin(x.astype(np.float32)), 7).astype(BFLOAT16)
    assert fault("sin", [x], got) == "truncated"
    assert fault("sin", [x], got, strict=True) == "value"


def test_an_answer_that_depends_on_overflow_is_unspecified():
    assert catalogue.expect("sum", [f32(MAX, MAX, -MAX)], {}).unspecified
    assert catalogue.expect("mean", [f32(-MAX, -MAX, INF)], {}).unspecified
    assert catalogue.expect("layer_norm", [f32(1, 2, MAX)], {}).unspecified.all()
    assert not catalogue.expect("sum", [f32(1, 2, INF)], {}).unspecified


def test_exactly_summable_terms_have_no_budget():
    assert catalogue.expect("sum", [np.ones(100_000, np.float32)], {}).budget == 0
    assert catalogue.expect("sum", [np.full(100, 0.1, np.float32)], {}).budget > 0


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16, FLOAT32], ids=str)
def test_rounding_is_to_nearest_even_and_done_once(dtype):
    info = ml_dtypes.finfo(dtype)
    gap, largest, least = float(info.eps), float(info.max), float(info.smallest_subnormal)
    tie = largest + 2.0 ** (info.maxexp - 1) * gap / 2
    values = [
        1 + gap / 2,
        1 + gap / 2 + 2**-50,
        1 + 1.5 * gap,
        least / 2,
        tie,
        np.nextafter(tie, 0),
    ]
    assert nearest(np.array(values), dtype).tolist() == [1, 1 + gap, 1 + 2 * gap, 0, INF, largest]


def test_attributes_and_tensors_may_be_spelt_in_any_way():
    x = np.arange(6, dtype=">f4").reshape(2, 3)
    assert catalogue.expect("sum", [x], {"axis": [np.int64(-1)]}).values.tolist() == [3, 12]
    assert catalogue.expect("cast", [x], {"dtype": np.int8}).dtype == np.int8
    added = catalogue.expect("bias_add", [x, f32(1, 2, 3)], {"data_format": "nhwc"})
    assert added.values[0].tolist() == [1, 3, 5]


def test_only_floating_point_inputs_have_gradients():
    inputs = [f32(1, 2, 3), np.array([2, 2, 0])]
    by_x, by_indices = catalogue.expect_gradients("take", inputs, {}, f32(1, 10, 100))
    assert (by_x.values.tolist(), by_indices) == ([100, 0, 11], None)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "error"),
    [
        ("add", [f32(1, 2), f32(1, 2, 3)], {}, InvalidArgument),
        ("add", [f32(1), np.ones(1)], {}, InvalidArgument),
        ("sin", [np.int8([1])], {}, UnsupportedDtype),
        ("sum", [f32(1)], {"axis": 3}, InvalidArgument),
        ("sum", [f32(1)], {"dim": 0}, InvalidArgument),
        ("max", [f32()], {}, InvalidArgument),
        ("take", [f32(1), np.array([1])], {}, InvalidArgument),
        ("cross_entropy", [f32(1, 2)[None], np.array([-1])], {}, InvalidArgument),
    ],
)
def test_an_invalid_call_is_refused(op, inputs, attrs, error):
    with pytest.raises(error, match=f"^{op}: "):
        catalogue.expect(op, inputs, attrs)


def mish(x):
    return x * np.tanh(np.logaddexp(x, 0))


def mish_gradient(g, x):
    gate = np.tanh(np.logaddexp(x, 0))
    return g * (gate + x * kernels.sigmoid(x) * (1 - gate * gate))


def scaled_softmax(x, axis=-1):
    return 100 * kernels.softmax()(x, axis)


def borrowed_faults(op, dtype, truth, kernel, gradient=False):
    for case in catalogue.cases(op, dtype):
        tensors = [case.grad_output, *case.inputs] if gradient else case.inputs
        if case.places_only or tensors[0] is None:
            continue
        if gradient:
            (expected,) = catalogue.expect_gradients_from(
                truth, op, case.inputs, case.attrs, tensors[0]
            )
        else:
            (expected,) = catalogue.expect_from(truth, op, case.inputs, case.attrs)
        with np.errstate(all="ignore"):
            got = narrow(
                kernel(*(each.astype(np.float32) for each in tensors), **case.attrs), dtype
            )
        if found := compare(got, expected, strict=False):
            yield case.label, found.message


@pytest.mark.parametrize("dtype", [FLOAT32, BFLOAT16], ids=str)
@pytest.mark.parametrize(
    ("op", "truth", "sound", "wrong", "gradient"),
    [
        ("silu", mish, mish, lambda x: x * kernels.sigmoid(x), False),
        ("silu", mish, lambda x: x * np.tanh(np.log1p(np.exp(x))), lambda x: mish(x) * 1.02, False),
        ("silu", mish_gradient, mish_gradient, lambda g, x: g * np.tanh(np.logaddexp(x, 0)), True),
        (
            "relu",
            lambda x: x * (np.clip(x + 3, 0, 6) / 6),
            lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
            lambda x: np.maximum(x, 0),
            False,
        ),
        (
            "softmax",
            scaled_softmax,
            lambda x, axis=-1: 100 * kernels.online_softmax(x, axis),
            lambda x, axis=-1: scaled_softmax(np.clip(x, -50, 50), axis),
            False,
        ),
    ],
)
def test_a_users_reference_tells_sound_from_wrong(op, truth, sound, wrong, gradient, dtype):
    assert list(borrowed_faults(op, dtype, truth, sound, gradient)) == []
    assert next(borrowed_faults(op, dtype, truth, wrong, gradient), None)
