"""Each fast path of the NumPy back end gives what the plain one gives."""

import os
import subprocess
import sys

import numpy as np
import pytest
from scipy import special

import opwire as ow
from opwire_kernels.ops import OPS
from tests.engine.programs import assert_same_bits

CPU = ow.place("cpu")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_table_gives_the_bits_of_the_computation(dtype):
    patterns = np.arange(1 << 16, dtype=np.uint16).view(dtype)

    def run(x):
        program = ow.trace(lambda x: {"y": ow.gelu(x.T * 3.0), "sign": x.T > 0}, x=x)
        return CPU.run(program, {"x": x}).outputs

    small, large = run(patterns[:, None]), run(np.repeat(patterns[:, None], 5, axis=1))
    for name, row in small.items():
        np.testing.assert_array_equal(large[name].astype(float), np.repeat(row, 5, 0).astype(float))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("op", ["neg", "abs", "add", "sub", "mul", "div"])
def test_half_ufuncs_give_the_bits_of_float32_rounded_once(op, dtype):
    patterns = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    inputs = [patterns, np.random.default_rng(0).permutation(patterns)][: len(OPS[op].tensors)]
    wide = CPU.call(op, *(CPU.cast(x, "float32") for x in inputs))
    with np.errstate(invalid="ignore"):
        assert_same_bits(CPU.call(op, *inputs), CPU.cast(wide, dtype))


def test_float32_gelu_is_as_close_as_its_usual_formula_allows():
    huge = np.logspace(1, 38, 500)
    x = np.concatenate([np.linspace(-10, 10, 400_001), huge, -huge]).astype(np.float32)
    error = np.abs(CPU.gelu(x) - x * special.ndtr(x.astype(float)))
    assert (error <= 1.25 * np.finfo(np.float32).eps * np.abs(x)).all()


@pytest.mark.parametrize("shape", [(1 << 22, 2), (3, 600_001), (70, 3, 2000), (2, 70_000, 3)])
def test_sums_that_span_tiles_stay_accurate(shape):
    x = np.full(shape, 0.1, np.float32)
    for axis in (None, *range(x.ndim), (0, -1)):
        np.testing.assert_allclose(CPU.sum(x, axis), x.sum(axis, dtype=float), rtol=5e-6)


def test_the_thread_count_changes_no_bit():
    code = (
        "import hashlib, numpy as np, opwire as ow;"
        "x = np.random.default_rng(0).random((900, 700), 'f4'); cpu = ow.place('cpu');"
        "ys = cpu.sum(x), cpu.sum(x, 0), cpu.softmax(x), cpu.log1p(x);"
        "print(hashlib.sha256(b''.join(y.tobytes() for y in ys)).hexdigest())"
    )
    digests = {
        subprocess.check_output(
            [sys.executable, "-c", code], env=os.environ | {"OPWIRE_THREADS": n}
        )
        for n in "13"
    }
    assert len(digests) == 1
