"""Tracing, and running programs."""

import numpy as np
import pytest

import opwire as ow

X = np.arange(1, 25, dtype="float64").reshape(2, 3, 4)
CPU = ow.place("cpu")


def traced(function):
    return CPU.run(ow.trace(function, x=X), {"x": X}).outputs["out"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (2 - x) * 3 / x + 1 / x,
        lambda x: (x // 5, x % 5, 7 // x, 7 % x, x**2, 2**x)[3] + abs(-x),
        lambda x: ((x > 3) & (x <= 20) | (x == 1)) & ~(x != x) & (5 < x) | (x >= 24),  # noqa: SIM300
        lambda x: X[0] + x,
        lambda x: X[0].T @ x @ X[0].T,
        lambda x: x.T,
        lambda x: x[1],
        lambda x: x[-1, ::-2, 1:99],
        lambda x: x[..., None, 2],
        lambda x: x[None, :, 5:1],
        lambda x: x[1, 2, 3],
        lambda x: sum(x),
    ],
)
def test_operators_mean_what_they_mean_in_numpy(function):
    np.testing.assert_array_equal(traced(function), function(X), strict=True)


def test_the_listing_shows_each_op_with_its_type():
    program = ow.trace(lambda x: {"y": ow.softmax(x * 2.0, 0)}, x=ow.Spec((2, 3), "float16"))
    assert str(program).splitlines() == [
        "program(x: float16[2, 3]):",
        "  %0: float16[2, 3] = mul(x, 2.0)",
        "  %1: float16[2, 3] = softmax(%0, axis=0)",
        "  return y=%1",
    ]
    assert "__global__" in CPU.explain(program)


def test_constants_are_copied_and_programs_of_one_form_keep_their_own():
    weights = np.ones(4)
    first = ow.trace(lambda x: x * weights, x=X)
    weights *= 2
    second = ow.trace(lambda x: x * weights, x=X)
    assert [CPU.run(p, {"x": X}).outputs["out"].sum() for p in (first, second)] == [300, 600]


def test_fetch_and_gradients(place):
    feed = {"x": X, "unused": np.ones(2), "index": np.array([1, 1])}
    program = ow.trace(lambda x, unused, index: {"a": x * x, "b": ow.take(x, index)}, **feed)
    result = place.run(program, feed, fetch=["b"], grad_outputs={"a": X, "b": np.ones_like(X)})
    assert list(result.outputs) == ["b"]
    np.testing.assert_array_equal(result.grads["x"], 2 * X * X + [[[0]], [[2]]])
    assert (result.grads["unused"].tolist(), result.grads["index"]) == ([0, 0], None)
    assert result.device.kind == place.device.kind
    assert result.kernels > 0 and result.seconds > 0
    assert place.run(program, feed).grads == {}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"feed": {}}, r"lacks \['data'\]"),
        ({"feed": {"date": X}}, "did you mean 'data'"),
        ({"feed": {"data": X[0]}}, r"input 'data' to be float64\[2, 3, 4\], got float64\[3, 4\]"),
        ({"feed": {"data": X.astype("f4")}}, "cast"),
        ({"feed": {"data": X}, "fetch": ["outs"]}, "did you mean 'out'"),
        ({"feed": {"data": X}, "grad_outputs": {"out": X[0]}}, r"grad_outputs\['out'\]"),
    ],
)
def test_bad_runs_name_the_cause(place, arguments, words):
    with pytest.raises(ow.InvalidArgument, match=words):
        place.run(ow.trace(lambda data: -data, data=X), **arguments)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x if x > 0 else -x, "no data"),
        (lambda x: np.asarray(x), "no data"),
        (lambda x: (x, x), "dict of tensors"),
        (lambda x: None, "dict of tensors"),
        (lambda x: x[2], "out of range"),
        (lambda x: x[[0, 1]], "take"),
        (lambda x: x @ x, "matmul"),
        (lambda x: ow.vjp("sin", x, grad_output=x.T), "sin: expected grad_output"),
        (lambda x: ow.vjp("sort", x, grad_output=x), "sort: grad_output: expected a tuple"),
        (lambda x: CPU.run(ow.trace(lambda y: y, y=X), {"y": x}), "grad_outputs"),
        (lambda x, y: x, "one Spec per parameter"),
    ],
)
def test_bad_traces_name_the_cause(function, words):
    with pytest.raises(ow.InvalidArgument, match=words):
        ow.trace(function, x=X)


def test_a_value_cannot_leave_its_trace():
    leaked = []
    ow.trace(lambda x: leaked.append(x) or x, x=X)
    for misuse in (lambda: ow.sin(leaked[0]), lambda: ow.trace(lambda x: x + leaked[0], x=X)):
        with pytest.raises(ow.InvalidArgument, match="another trace"):
            misuse()


def test_vjp_is_traced_and_its_gradient_is_of_second_order(place):
    def penalty(x, w):
        _, (by_product,) = ow.vjp("sin", x * w, grad_output=np.ones(3))
        _, (by_x, _) = ow.vjp("mul", x, w, grad_output=by_product)
        return ow.sum(by_x * by_x) / 2

    x, w = np.array([[0.3, -1.0, 2.0], [1.5, 0.5, -2.0]])
    program = ow.trace(penalty, x=x, w=w)
    assert "gradients(sin, %0, grad_outputs=[<constant float64[3]>])" in str(program)
    run = place.run(program, {"x": x, "w": w}, grad_outputs={"out": 1.0})
    np.testing.assert_allclose(run.grads["x"], -(w**3) * np.cos(x * w) * np.sin(x * w))


def test_bit_operators_on_integers_mean_what_they_do_in_numpy():
    def function(x):
        return (~x & 0x3C | 1 << (x & 3)) ^ (x >> 2)

    x = np.arange(-9, 9, dtype=np.int16)
    got = CPU.run(ow.trace(function, x=x), {"x": x}).outputs["out"]
    np.testing.assert_array_equal(got, function(x), strict=True)
