"""Each allowance excuses what its cause can do, and no more."""

import numpy as np
import pytest

from opwire_judge import catalogue
from opwire_judge.catalogue.precision import flush_subnormals, narrow
from opwire_judge.compare import compare
from opwire_kernels.dtypes import FLOAT16
from tests.reference import kernels as k
from tests.reference.judge import backward, forward, mismatches
from tests.support import FULL
from tests.validation.helpers import check, kinds

FLUSH = ["flush-subnormals"]


def tf32(x):
    return k.shortened(x, 10)


def tf32_attention(q, keys, v, causal=False, scale=None):
    scores = tf32(q) @ tf32(keys).mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    scores = np.where(np.tri(*scores.shape[-2:], dtype=bool) | (not causal), scores, -np.inf)
    return tf32(k.softmax()(scores)) @ tf32(v)


def tf32_conv2d(x, weight, *bias, **attrs):
    return k.right("conv2d", tf32(x), tf32(weight), *bias, **attrs)


def fast_exp(x):
    return k.nudged(np.exp2, 2)(x * np.float32(np.log2(np.e)))


def fast_divide(a, b):
    return a * (np.abs(b) <= 2.0**126) / b


def fast_tanh(x):
    return np.tanh(x) * np.where(np.abs(x) < 10, 1 - 2.0**-11, 1).astype("f")


def fast_sin(x):
    turns = x * np.float32(0.5 / np.pi)
    return np.sin(turns.astype(np.float64) % 1 * 2 * np.pi).astype("f") + np.float32(2.0**-21.5)


EXCUSED = {
    "matmul": ("tf32", forward(lambda a, b: tf32(a) @ tf32(b))),
    "attention": ("tf32", forward(tf32_attention)),
    "conv2d": ("tf32", forward(tf32_conv2d)),
    "exp": ("fast-math", forward(fast_exp)),
    "sigmoid": ("fast-math", forward(lambda x: fast_divide(1, 1 + fast_exp(-x)))),
    "silu": ("fast-math", forward(lambda x: fast_divide(x, 1 + fast_exp(-x)))),
    "gelu": ("fast-math", forward(lambda x, **attrs: k.gelu(x, **attrs, tanh=fast_tanh))),
    "tanh": ("fast-math", backward(lambda g, x: g * (1 - fast_tanh(x) ** 2))),
    "sin": ("fast-math", forward(fast_sin)),
    "log": ("fast-math", forward(lambda x: np.log(x) + np.float32(2.0**-21.5) * (abs(x - 1) < 1))),
    "div": ("fast-math", forward(fast_divide)),
    "pow": ("fast-math", forward(lambda a, b: np.exp2(b * np.log2(a)))),
}
NOT_EXCUSED = {
    "operands of 8 bits": ("matmul", "tf32", lambda a, b: k.shortened(a, 7) @ k.shortened(b, 7)),
    "TF32 outside a product of matrices": ("mul", "tf32", lambda a, b: tf32(a) * tf32(b)),
    "a fast exponential": ("exp", "tf32", fast_exp),
    "TF32": ("matmul", "fast-math", lambda a, b: tf32(a) @ tf32(b)),
    "an exponential of 16 bits": ("exp", "fast-math", lambda x: k.shortened(np.exp(x), 15)),
    "a formula that cancels": ("expm1", "fast-math", lambda x: fast_exp(x) - 1),
    "the other gelu": ("gelu", "fast-math", lambda x, **_: k.gelu(x, "tanh")),
}


@pytest.mark.parametrize("op", EXCUSED)
def test_a_shortcut_passes_only_if_it_is_allowed(op):
    allowance, run = EXCUSED[op]
    assert next(mismatches(op, "float32", run, later=False), None)
    for dtype in ("float32", "float16", "bfloat16") if FULL else ("float32",):
        found = mismatches(op, dtype, run, allow=[allowance], later=False)
        assert [(dtype, case.label, fault.message) for case, _, fault in found] == []


@pytest.mark.parametrize("name", NOT_EXCUSED)
def test_an_allowance_does_not_excuse(name):
    op, allowance, kernel = NOT_EXCUSED[name]
    assert next(mismatches(op, "float32", forward(kernel), allow=[allowance]), None)


def test_float64_has_no_shortcuts():
    x = np.array([[0.1, 0.7]])
    for op, inputs in (("exp", [x]), ("matmul", [x, x.T])):
        (lenient,) = catalogue.expect_results(op, inputs, {}, ["tf32", "fast-math"])
        assert np.array_equal(lenient.budget, catalogue.expect(op, inputs, {}).budget)


@pytest.mark.parametrize("reference", [None, np.exp])
def test_validate_passes_an_allowance_on(reference):
    def kernel(x):
        return np.asarray(fast_exp(x))

    assert check("exp", kernel, reference=reference, allow=["fast-math"]).ok


def test_a_changed_input_may_be_allowed_but_the_result_must_be_right():
    def in_place(function):
        def kernel(x):
            x[...] = function(x)
            return x

        return kernel

    assert kinds(check("neg", in_place(np.negative))) == {"changed-input"}
    assert check("neg", in_place(np.negative), allow=["changed-input"]).ok
    assert not check("neg", in_place(np.abs), allow=["changed-input"]).ok


@pytest.mark.parametrize(
    ("queries", "wrong", "right"), [(1, 0.005798, 0.005858), (256, -0.0097, -4e-6)]
)
def test_flushing_does_not_explain_a_wrong_float16_gradient(queries, wrong, right):
    """Under even weights on values of 1 and -1, a key's gradient is half of the upstream one."""
    q, v = np.ones((queries, 1), FLOAT16), np.float16([[1], [-1]])
    g = np.float16(np.eye(queries, 1) * 2 * right)
    expected = catalogue.expect_gradients("attention", [q, 0 * v, v], {}, g)[1]
    assert expected.values[0, 0] == pytest.approx(right, abs=2e-6)
    got = narrow(expected.values, FLOAT16)
    got[0] = wrong
    for allow in ((), FLUSH):
        assert compare(got, expected, strict=False, allow=allow).kind == "value"


def test_flushed_results_are_no_systematic_error():
    def kernel(g, *inputs, **attrs):
        tensors = [
            each.astype(FLOAT16) if each.dtype.kind == "f" else each for each in (g, *inputs)
        ]
        exact = catalogue.expect_gradients("cross_entropy", tensors[1:], attrs, tensors[0])[0]
        return flush_subnormals(exact.values, FLOAT16)

    assert next(mismatches("cross_entropy", "float16", backward(kernel)), None)
    assert list(mismatches("cross_entropy", "float16", backward(kernel), allow=FLUSH)) == []
