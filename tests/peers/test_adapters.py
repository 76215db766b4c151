"""`ow.adapt` on the real frameworks."""

import importlib
import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import opwire as ow

NAMESPACES = {
    "torch": "torch",
    "jax": "jax.numpy",
    "paddle": "paddle",
    "mindspore": "mindspore.ops",
}


# MindSpore and Paddle each bring a build of oneDNN, and one process cannot load both.
APART = os.environ.get("OPWIRE_TEST_MINDSPORE") == "1"


@pytest.fixture(params=["mindspore"] if APART else ["torch", "jax", "paddle"])
def framework(request):
    return request.param


@pytest.fixture
def functions(framework):
    return importlib.import_module(NAMESPACES[framework])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_real_kernel_passes_with_its_gradient(framework, functions, dtype):
    candidate = ow.adapt(functions.sin, framework)
    report = ow.validate(
        "sin", candidate=candidate, dtypes=[dtype], seed=1, allow=["flush-subnormals"]
    )
    assert report.ok and report.cells[0].gradient.status == "passed", report


def test_a_wrong_gradient_is_caught(framework, functions):
    def detached(x):
        if framework == "jax":
            return importlib.import_module("jax").lax.stop_gradient(x)
        return functions.stop_gradient(x) if framework == "mindspore" else x.detach()

    candidate = ow.adapt(lambda x: x - 2 * detached(x), framework)
    report = ow.validate("neg", candidate=candidate, dtypes=["float32"], level="quick", seed=1)
    assert "gradient" in {failure.stage for failure in report.failures}


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16, np.int64, np.uint8, np.bool_])
@pytest.mark.parametrize(
    "view", [np.s_[:], np.s_[::-1], np.s_[:, ::2], np.s_[:0], np.s_[1, 1, ...]]
)
def test_tensors_cross_unchanged(framework, dtype, view):
    x = np.arange(12).reshape(3, 4).astype(dtype)[view]
    x.flags.writeable = False
    y = ow.adapt(lambda tensor: tensor, framework)(x)
    assert (y.dtype, y.shape, y.tobytes()) == (x.dtype, x.shape, x.tobytes())


def test_bfloat16_gradients_where_the_framework_has_them(framework, functions):
    a, b, dy = (np.array(each, ml_dtypes.bfloat16) for each in ([1, 2], [3, 4], [10, 0.5]))
    multiply = ow.adapt(functions.multiply, framework)
    try:
        grads = multiply.vjp(dy, a, b)
    except NotImplementedError as error:
        assert framework == "paddle"
        pytest.skip(f"no bfloat16 kernel on the CPU: {str(error)[:60]}")
    assert [(each.dtype, each.tolist()) for each in grads] == [
        (a.dtype, [30, 2]),
        (a.dtype, [10, 1]),
    ]


def test_attributes_absent_inputs_and_integer_inputs(framework):
    def pick(x, absent, unused, at, *, scale):
        assert absent is None
        return x[at] * scale

    inputs = np.float32([1, 2, 3]), None, np.float32([5]), np.array([2, 0])
    adapted = ow.adapt(pick, framework)
    assert adapted(*inputs, scale=2).tolist() == [6, 2]
    grads = adapted.vjp(np.float32([1, 10]), *inputs, scale=2)
    assert [None if each is None else each.tolist() for each in grads] == [
        [20, 0, 2],
        None,
        [0],
        None,
    ]


def test_concat_gets_a_list(framework, functions):
    join = getattr(functions, "concat", None)
    candidate = ow.adapt(lambda xs, axis=0: join(xs, axis=axis), framework)
    report = ow.validate("concat", candidate=candidate, dtypes=["float32"], level="quick", seed=1)
    assert report.ok and report.cells[0].gradient.status == "passed", report


def test_several_results_cross_with_their_gradients(framework, functions):
    adapted = ow.adapt(lambda x: (x * x, x > 1, functions.sin(x)), framework)
    x, g = np.float32([0.5, 2]), np.float32([1, 10])
    square, large, sine = adapted(x)
    assert (square.tolist(), large.tolist()) == ([0.25, 4], [False, True])
    np.testing.assert_allclose(sine, np.sin(x), 1e-6)
    (gradient,) = adapted.vjp((g, None, -g), x)
    np.testing.assert_allclose(gradient, g * (2 * x - np.cos(x)), 1e-5)


def test_ops_take_a_frameworks_bfloat16_tensor(framework):
    x, seen = np.array([[1.5, -3], [0.25, 7]], ml_dtypes.bfloat16), []
    ow.adapt(lambda tensor: seen.append(ow.place("cpu").neg(tensor)) or tensor, framework)(x)
    assert (seen[0].dtype, seen[0].tolist()) == (x.dtype, (-x).tolist())


def test_a_missing_kernel_is_unsupported(framework, functions):
    if framework == "jax":
        pytest.skip("JAX compiles its kernels, so it lacks none")
    function = functions.special.bessel_j0 if framework == "torch" else functions.tanh
    with pytest.raises(NotImplementedError):
        ow.adapt(function, framework)(np.ones(2, ml_dtypes.bfloat16))


@pytest.mark.skipif(APART, reason="not for MindSpore")
def test_an_in_place_torch_kernel_is_seen_to_change_its_input():
    candidate = ow.adapt(lambda x: x.neg_(), "torch")
    report = ow.validate("neg", candidate=candidate, dtypes=["int32"], level="quick", seed=1)
    assert [failure.kind for failure in report.failures] == ["changed-input"]


@pytest.mark.skipif(APART, reason="this is that process")
def test_mindspore_in_a_process_of_its_own():
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", __file__]
    environment = os.environ | {"OPWIRE_TEST_MINDSPORE": "1"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
