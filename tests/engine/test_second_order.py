"""Gradients of a traced `vjp`, for every op, against differences of the catalogue's gradients."""

import math

import numpy as np
import pytest

import opwire as ow
from opwire_judge import catalogue
from opwire_judge.catalogue.samples.draw import Draw
from opwire_kernels.dtypes import FLOAT64
from opwire_kernels.executor import LocalExecutor
from opwire_kernels.ops import OPS, attention, convolution
from tests.reference.smooth import smooth_calls
from tests.support import DEVICES, FULL

CPU = ow.place("cpu")
DIFFERENTIABLE = [name for name, record in catalogue.REFERENCES.items() if record.gradient]
STEP = 1e-6


def traced_gradients(op, inputs, attrs, seeds):
    """A program that gives the gradients of `op`'s inputs, and its feed."""
    tensors = {f"t{at}": x for at, x in enumerate([*inputs, *seeds])}
    feed = {name: x for name, x in tensors.items() if x is not None}

    def function(**traced):
        given = [traced.get(name) for name in tensors]
        positional, named = OPS[op].arguments(given[: len(inputs)])
        upstream = catalogue.lookup(op).upstream(given[len(inputs) :])
        _, grads = ow.vjp(op, *positional, grad_output=upstream, **named, **attrs)
        return {f"t{at}": g for at, g in enumerate(grads) if g is not None}

    return ow.trace(function, **feed), feed


def check(place, op, inputs, attrs, seeds, fuse=True):
    """Whether the call was smooth, so that there was something to check."""
    draw = Draw(FLOAT64, 2, op)
    program, feed = traced_gradients(op, inputs, attrs, seeds)
    weights = {name: draw.bell(feed[name].shape) for name in program.outputs}
    run = place.run(program, feed, fuse=fuse, grad_outputs=weights)

    def first_order(moved):
        tensors = [moved.get(f"t{at}") for at in range(len(inputs) + len(seeds))]
        upstream = catalogue.lookup(op).upstream(tensors[len(inputs) :])
        found = catalogue.expect_gradients(op, tensors[: len(inputs)], attrs, upstream)
        values = [np.where(x.unspecified, np.nan, x.values).ravel() for x in found if x]
        return np.concatenate(values)

    centre = first_order(feed)
    if not np.isfinite(centre).all():
        return False
    flat, got = (np.concatenate([x.ravel() for x in xs.values()]) for xs in (weights, run.outputs))
    np.testing.assert_allclose(got, centre, rtol=1e-9, atol=1e-9 * np.abs(centre).max(initial=1))
    for name in [name for name, x in feed.items() if x.dtype == FLOAT64]:
        direction = draw.bell(feed[name].shape)
        above, below = (
            first_order(feed | {name: np.asarray(feed[name] + side * direction)})
            for side in (STEP, -STEP)
        )
        terms = (above - below) / (2 * STEP) * flat
        error = abs(terms.sum() - np.sum(run.grads[name] * direction))
        assert error <= 1e-6 * (1 + np.abs(terms).sum()), (op, attrs, name)
    return centre.size > 0


def calls(op, most):
    """The first call with each choice of attributes and optional inputs, up to `most` of them."""
    draw, kinds = Draw(FLOAT64, 1, op), {}
    for inputs, case in smooth_calls(op):
        if inputs[0].size > 1:
            seeds = [g if g is None else draw.bell(g.shape) for g in case.grad_outputs]
            kind = str(case.attrs) if FULL else tuple(case.attrs), [x is None for x in inputs]
            kinds.setdefault(
                str((kind, len(kinds) < 2 and len(kinds))), (inputs, case.attrs, seeds)
            )
    return list(kinds.values())[-most:]


@pytest.mark.parametrize("op", DIFFERENTIABLE)
def test_every_op(op):
    chosen = enumerate(calls(op, 100 if FULL else 12))
    assert sum(check(CPU, op, *call, fuse=at != 1) for at, call in chosen)


@pytest.mark.parametrize("device", DEVICES[1:])
@pytest.mark.parametrize("op", DIFFERENTIABLE if FULL else ["take", "prod", "gelu"])
def test_on_cuda(device, op):
    assert sum(check(ow.place(device), op, *call) for call in calls(op, 1))


@pytest.mark.parametrize("op", ["attention", "conv2d", "conv_transpose2d"])
def test_in_blocks_and_pieces(op, monkeypatch):
    monkeypatch.setattr(attention, "BLOCK_QUERIES", 3)
    monkeypatch.setattr(attention, "LEAST_SCORES", 1)
    monkeypatch.setattr(convolution, "PIECE_ELEMENTS", 200)
    place = ow.Place(LocalExecutor("cpu"))  # It has no plans from before.
    assert sum(check(place, op, *call) for call in calls(op, 3))


def second_derivative(op, x, *others, dtype="float64", **attrs):
    x = np.array(x, dtype)

    def slope(x):
        return ow.vjp(op, x, *others, grad_output=np.ones_like(y), **attrs)[1][0]

    y = CPU.call(op, x, *others, **attrs)
    run = CPU.run(ow.trace(slope, x=x), {"x": x}, grad_outputs={"out": np.ones_like(x)})
    return run.grads["x"].astype(np.float64)


@pytest.mark.parametrize(
    ("op", "x", "others", "attrs", "wanted"),
    [
        ("gelu", [0], (), {}, [math.sqrt(2 / math.pi)]),
        ("gelu", [0, 1e3], (), {"approximate": "tanh"}, [math.sqrt(2 / math.pi), 0]),
        ("sigmoid", [0, -1e3, 1e3], (), {}, [0, 0, 0]),
        ("silu", [0, -1e3, 1e3], (), {}, [0.5, 0, 0]),
        ("softplus", [0, -1e3, 1e3], (), {}, [0.25, 0, 0]),
        ("mish", [0, -1e3, 1e3], (), {}, [0.64, 0, 0]),
        ("elu", [0, 1e3], (), {}, [1, 0]),
        ("pow", [0, 0, 0, -3], ([0.0, 1.0, 2.0, 3.0],), {}, [0, 0, 2, -18]),
        ("atan2", [0, 1], ([0.0, 1.0],), {}, [0, -0.5]),
        # Each entry of the Hessian is the third factor, and there are zeros among them.
        ("prod", [0, 2, 5], (), {}, [7, 5, 2]),
        ("prod", [0, 0, 5], (), {}, [5, 5, 0]),
    ],
)
def test_at_awkward_points(op, x, others, attrs, wanted):
    np.testing.assert_allclose(second_derivative(op, x, *others, **attrs), wanted, atol=1e-15)


def test_a_power_of_zero_has_its_mixed_derivative():
    program, feed = traced_gradients("pow", [np.array(4.0), np.array(0.0)], {}, [np.array(1.0)])
    assert CPU.run(program, feed, grad_outputs={"t0": 1.0}).grads["t1"] == 0.25


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("op", ["attention", "layer_norm", "gelu"])
def test_narrower_floats_come_close_to_float64(op, dtype):
    """In bfloat16, attention on this many keys takes its weights as two terms."""
    draw = Draw(np.dtype(dtype), 0, op)
    *inputs, g = (draw.ordinary((260, 16)) for _ in range(4 if op == "attention" else 2))
    results = []
    for kind in (dtype, FLOAT64):
        program, feed = traced_gradients(op, [x.astype(kind) for x in inputs], {}, [g.astype(kind)])
        weights = {name: g[::-1].astype(kind) for name in program.outputs}
        results.append(CPU.run(program, feed, grad_outputs=weights).grads)
    for name, right in results[1].items():
        error = np.linalg.norm(results[0][name].astype(FLOAT64) - right)
        assert error < (1e-5 if dtype == "float32" else 1e-2) * np.linalg.norm(right)


def penalty(x, w):
    """Half the squared gradient of `sum(sin(x * w))` by `x`, through two ops."""
    _, (by_product,) = ow.vjp("sin", x * w, grad_output=np.ones(3))
    _, (by_x, _) = ow.vjp("mul", x, w, grad_output=by_product)
    return ow.sum(by_x * by_x) / 2


def test_one_tensor_as_both_inputs_has_a_gradient_for_each():
    def function(x):
        return dict(zip("ab", ow.vjp("sub", x, x, grad_output=1)[1], strict=True))

    outputs = CPU.run(ow.trace(function, x=ow.Spec((), "float32")), {"x": 2}).outputs
    assert outputs == {"a": 1, "b": -1}


def test_a_program_with_backward_passes_is_validated_and_says_what_is_not():
    spec = ow.Spec((3,), "float64")
    report = ow.validate(ow.trace(penalty, x=spec, w=spec), place=CPU, seed=0)
    assert report.ok, report
    assert any("second-order gradients have no reference" in note for note in report.notes)
