"""Fused agrees with unfused, and `cpu` with the CUDA source, on seeded random programs."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings

import opwire as ow
from opwire_kernels.backends.numpy import tiling
from opwire_kernels.compiler import fuse
from opwire_kernels.executor import LocalExecutor
from tests.engine import programs as random
from tests.engine.programs import assert_close, assert_same_bits, programs
from tests.support import DEVICES, FULL

FLOATS = ["float16", "bfloat16", "float32", "float64"]
EXACT = programs(FLOATS, random.EXACT_UNARY, random.EXACT_BINARY, reductions=False)
ELEMENTWISE = programs(
    FLOATS,
    random.EXACT_UNARY + random.LIBRARY_UNARY,
    random.EXACT_BINARY + random.LIBRARY_BINARY,
    reductions=False,
)
SMOOTH = programs(["float64"], random.SMOOTH_UNARY, random.SMOOTH_BINARY, reductions=True)
CPU = ow.place("cpu")


def seeded(count):
    return settings(
        max_examples=count * (10 if FULL else 1),
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def assert_same_outputs(got, expected):
    for name, value in expected.outputs.items():
        assert_same_bits(got.outputs[name], value)


@seeded(200)
@given(ELEMENTWISE)
def test_fusing_elementwise_ops_changes_no_bit(example):
    assert_same_outputs(example.run(CPU, fuse=True), example.run(CPU, fuse=False))


@seeded(200)
@given(SMOOTH)
def test_fused_reductions_and_gradients_agree_with_unfused(example):
    assert_close(example.run(CPU, True, grads=True), example.run(CPU, False, grads=True))


@seeded(100)
@given(SMOOTH)
def test_tiny_tiles_and_groups_give_the_same_results(example):
    expected = example.run(CPU, False, grads=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiling, "TILE_ELEMENTS", 7)
        patch.setattr(fuse, "MAX_INSTRUCTIONS", 24)
        patch.setattr(fuse, "MAX_LOADS", 4)
        assert_close(example.run(ow.Place(LocalExecutor("cpu")), True, grads=True), expected)


@seeded(60)
@given(SMOOTH)
def test_gradients_match_finite_differences(example):
    random = np.random.default_rng(0)
    direction = {name: random.normal(size=x.shape) for name, x in example.feed.items()}

    def loss(step):
        feed = {name: np.asarray(x + step * direction[name]) for name, x in example.feed.items()}
        outputs = CPU.run(example.program, feed).outputs
        return sum((outputs[name] * seed).sum() for name, seed in example.grad_outputs.items())

    grads = example.run(CPU, True, grads=True).grads
    slope = sum((grads[name] * direction[name]).sum() for name in grads)
    assert slope == pytest.approx((loss(1e-6) - loss(-1e-6)) / 2e-6, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("device", DEVICES[1:])
@seeded(12)
@given(EXACT)
def test_cuda_gives_the_bits_of_the_cpu_on_exact_ops(device, example):
    expected = example.run(CPU, fuse=False)
    for fused in (True, False):
        assert_same_outputs(example.run(ow.place(device), fused), expected)


@pytest.mark.parametrize("device", DEVICES[1:])
@seeded(12)
@given(SMOOTH)
def test_cuda_agrees_with_the_cpu(device, example):
    expected = example.run(CPU, False, grads=True)
    assert_close(example.run(ow.place(device), True, grads=True), expected)
