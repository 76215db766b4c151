"""Pins the references to mpmath and to Python's integers, and gradients to finite differences."""

import itertools
import operator

import mpmath
import numpy as np
import pytest
from mpmath import mp, mpf

from opwire_judge import catalogue
from opwire_judge.catalogue.samples.draw import Draw
from opwire_kernels.dtypes import FLOAT64, INTEGERS
from tests.reference.smooth import smooth_calls


@pytest.fixture(autouse=True)
def many_digits():
    with mp.workdps(60):
        yield


def _tanh_gelu(x):
    return x / (1 + mp.exp(-2 * mp.sqrt(2 / mp.pi) * (x + mpf("0.044715") * x**3)))


FUNCTIONS = [
    *(
        (name, {}, getattr(mpmath, name))
        for name in ("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh")
    ),
    *(
        (name, {}, getattr(mpmath, name))
        for name in ("exp", "expm1", "log", "log1p", "sqrt", "erf", "sigmoid")
    ),
    *((name, {}, getattr(mpmath, name)) for name in ("asinh", "acosh", "atanh", "erfc")),
    ("mish", {}, lambda x: x * mp.tanh(mp.log1p(mp.exp(x)))),
    ("hardsigmoid", {}, lambda x: min(max(x + 3, mpf(0)), mpf(6)) / 6),
    ("hardswish", {}, lambda x: x * min(max(x + 3, 0), 6) / 6),
    ("log2", {}, lambda x: mp.log(x, 2)),
    ("rsqrt", {}, lambda x: 1 / mp.sqrt(x)),
    ("reciprocal", {}, lambda x: 1 / x),
    ("silu", {}, lambda x: x * mp.sigmoid(x)),
    ("softplus", {}, lambda x: mp.log1p(mp.exp(x))),
    ("gelu", {}, lambda x: x * mp.ncdf(x)),
    ("gelu", {"approximate": "tanh"}, _tanh_gelu),
    ("elu", {"alpha": 1.5}, lambda x: x if x > 0 else 1.5 * mp.expm1(x)),
    ("leaky_relu", {}, lambda x: x if x > 0 else x * 0.01),
    ("pow", {}, mpmath.power),
    ("atan2", {}, mpmath.atan2),
]


def assert_near(expected, truth, share=0.5):
    """The reference's own error takes up at most `share` of the budget."""
    pairs = zip(expected.values.ravel(), expected.budget.ravel(), np.ravel(truth), strict=True)
    judged = [each for each in pairs if isinstance(each[2], mpf) and np.isfinite(each[0])]
    assert len(judged) >= expected.values.size / 5
    for value, budget, true in judged:
        assert abs(value - true) <= share * budget + mpf(np.spacing(abs(value))) / 2


@pytest.mark.parametrize(("op", "attrs", "function"), FUNCTIONS)
def test_functions_agree_with_mpmath(op, attrs, function):
    draw = Draw(FLOAT64, 0, op)
    inputs = [
        np.concatenate([draw.scattered((100,), -30, 8), draw.uniform((100,), -4, 4)])
        for _ in range(2 if op in ("pow", "atan2") else 1)
    ]
    truth = [function(*map(mpf, point)) for point in zip(*inputs, strict=True)]
    assert_near(catalogue.expect(op, inputs, attrs), truth)


def _exp(x):
    return np.frompyfunc(mp.exp, 1, 1)(x)


def _softmax(x):
    return _exp(x) / _exp(x).sum(-1, keepdims=True)


def _log_total(x):
    return np.frompyfunc(mp.log, 1, 1)(_exp(x).sum(-1))


def _centred(x):
    return x - x.sum(-1, keepdims=True) / x.shape[-1]


def _by_root_mean_square(x):
    return x / ((x * x).sum(-1, keepdims=True) / x.shape[-1] + 1e-5) ** 0.5


def _windows(x, size, reduce):
    """With stride 2 and padding 1."""
    padded = np.pad(x[0], [(0, 0), (1, 1), (1, 1)])
    starts = [range(0, extent - size + 1, 2) for extent in padded.shape[1:]]
    return [reduce(padded[:, i : i + size, j : j + size]) for i, j in itertools.product(*starts)]


def _attention(q, k, v):
    return _softmax(np.where(np.tri(3, 5, dtype=bool), q @ k.T / 2, -mp.inf)) @ v


WINDOW = {"stride": 2, "padding": 1}
COMPOSITES = [
    ("sum", [(3, 50)], {"axis": 1}, lambda x: x.sum(1)),
    ("mean", [(3, 50)], {"axis": 1}, lambda x: x.sum(1) / 50),
    ("prod", [(3, 9)], {"axis": 1}, lambda x: x.prod(1)),
    ("cumsum", [(50,)], {}, np.cumsum),
    ("var", [(3, 9)], {"axis": 1, "correction": 1}, lambda x: (_centred(x) ** 2).sum(1) / 8),
    ("softmax", [(3, 9)], {}, _softmax),
    ("log_softmax", [(3, 9)], {}, lambda x: x - _log_total(x)[:, None]),
    ("logsumexp", [(3, 9)], {"axis": -1}, _log_total),
    (
        "layer_norm",
        [(3, 9), (9,), (9,)],
        {},
        lambda x, w, b: _by_root_mean_square(_centred(x)) * w + b,
    ),
    ("rms_norm", [(3, 9), (9,)], {}, lambda x, w: _by_root_mean_square(x) * w),
    (
        "batch_norm",
        [(3, 4), (4,), (4,)],
        {"eps": 4.0},
        lambda x, mean, var: (x - mean) / (var + 4) ** 0.5,
    ),
    ("matmul", [(3, 20), (20, 4)], {}, operator.matmul),
    ("linear", [(3, 20), (4, 20), (4,)], {}, lambda x, w, b: x @ w.T + b),
    (
        "group_norm",
        [(2, 6, 3)],
        {"groups": 2},
        lambda x: _by_root_mean_square(_centred(x.reshape(4, 9))),
    ),
    ("batch_norm_train", [(9, 3)], {}, lambda x: _by_root_mean_square(_centred(x.T)).T),
    (
        "adaptive_avg_pool2d",
        [(1, 1, 2, 5)],
        {"size": (1, 2)},
        lambda x: [x[..., :3].sum() / 6, x[..., 2:].sum() / 6],
    ),
    ("attention", [(3, 4), (5, 4), (5, 2)], {"causal": True}, _attention),
    (
        "conv2d",
        [(1, 2, 5, 6), (1, 2, 3, 3)],
        WINDOW,
        lambda x, w: _windows(x, 3, lambda part: (part * w[0]).sum()),
    ),
    (
        "avg_pool2d",
        [(1, 1, 5, 6)],
        {"window": 3, **WINDOW},
        lambda x: _windows(x, 3, lambda part: part.sum() / 9),
    ),
]


@pytest.mark.parametrize(("op", "shapes", "attrs", "formula"), COMPOSITES)
def test_composites_agree_with_mpmath(op, shapes, attrs, formula):
    draw = Draw(FLOAT64, 0, op)
    inputs = [draw.ordinary(shape) for shape in shapes]
    truth = formula(*map(np.frompyfunc(mpf, 1, 1), inputs))
    assert_near(catalogue.expect(op, inputs, attrs), truth)


def test_cross_entropy_agrees_with_mpmath():
    logits, labels = Draw(FLOAT64, 0).ordinary((3, 9)), np.array([8, 0, 4])
    exact = np.frompyfunc(mpf, 1, 1)(logits)
    truth = (_log_total(exact) - exact[range(3), labels]).sum() / 3
    assert_near(catalogue.expect("cross_entropy", [logits, labels], {}), truth)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
@pytest.mark.parametrize(
    ("op", "function"),
    [
        ("add", operator.add),
        ("sub", operator.sub),
        ("mul", operator.mul),
        ("floor_divide", lambda a, b: a // b if b else 0),
        ("remainder", lambda a, b: a % b if b else 0),
        ("bitwise_xor", operator.xor),
        ("shift_left", lambda a, b: a << (b if 0 <= b < 64 else 64)),
        ("shift_right", lambda a, b: a >> (b if 0 <= b < 64 else 64)),
    ],
)
def test_integers_wrap_like_pythons(op, function, dtype):
    a, b = (each.ravel() for each in np.meshgrid(*[Draw(dtype, 0).specials] * 2))
    low, span = int(np.iinfo(dtype).min), 256**dtype.itemsize
    truth = [
        (function(*pair) - low) % span + low for pair in zip(a.tolist(), b.tolist(), strict=True)
    ]
    assert catalogue.expect(op, [a, b], {}).values.tolist() == truth


def _floats(tensors, seeds):
    """The tensors that have an upstream gradient, end to end."""
    return np.concatenate([x.ravel() for x, g in zip(tensors, seeds, strict=True) if g is not None])


@pytest.mark.parametrize("op", [op for op, each in catalogue.REFERENCES.items() if each.gradient])
def test_gradients_agree_with_finite_differences(op):
    draw, step, checked = Draw(FLOAT64, 1, op), 1e-7, 0
    for inputs, case in smooth_calls(op):
        g = catalogue.map_tensors(lambda each: draw.ordinary(each.shape), case.grad_output)
        seeds = catalogue.per_result(g)
        for position, gradient in enumerate(catalogue.expect_gradients(op, inputs, case.attrs, g)):
            if gradient is None or gradient.unspecified.any():
                continue
            direction = draw.bell(inputs[position].shape)
            sides = []
            for side in (step, -step):
                moved = list(inputs)
                moved[position] = np.asarray(inputs[position] + side * direction)
                results = catalogue.expect_results(op, moved, case.attrs)
                sides.append(_floats([each.values for each in results], seeds))
            if np.isfinite(sides).all():
                terms = (sides[0] - sides[1]) / (2 * step) * _floats(seeds, seeds)
                error = abs(terms.sum() - np.sum(gradient.values * direction))
                assert error <= 1e-6 * (1 + np.abs(terms).sum()), (case.label, case.attrs, position)
                checked += 1
    assert checked >= 3
