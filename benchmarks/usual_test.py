"""The test that most kernels get: uniform inputs, an upstream gradient of ones, `allclose`."""

import numpy as np

import opwire as ow
from opwire_kernels.ops import lookup

from .corpus import Kernel

TOLERANCES = {"float16": 1e-3, "bfloat16": 1.6e-2, "float32": 1e-5, "float64": 1e-7}
"""Both relative and absolute."""

_MATRIX, _IMAGE = (32, 64), (2, 4, 8, 8)
_SHAPES = {
    "matmul": [_MATRIX, (64, 16)],
    "attention": [(2, 16, 32)] * 3,
    "layer_norm": [_MATRIX, (64,), (64,)],
    "rms_norm": [_MATRIX, (64,)],
    "batch_norm": [_IMAGE, *[(4,)] * 4],
    "bias_add": [_IMAGE, (4,)],
    "conv2d": [_IMAGE, (8, 4, 3, 3), (8,)],
    "max_pool2d": [_IMAGE],
    "avg_pool2d": [_IMAGE],
    "resize": [_IMAGE],
    "group_norm": [_IMAGE, (4,), (4,)],
}


def passes(kernel: Kernel, seed: int) -> bool:
    """Whether `kernel` is close to opwire's `cpu` place in float64."""
    inputs = _inputs(kernel, np.random.default_rng(seed))
    wide = [x.astype(np.float64) if x.dtype.name in TOLERANCES else x.copy() for x in inputs]
    if lookup(kernel.op).variadic:
        inputs, wide = [inputs], [wide]
    cpu = ow.place("cpu")
    output = kernel.forward(*inputs, **kernel.attrs)
    right = cpu.call(kernel.op, *wide, **kernel.attrs)
    # Of several results, the first holds the values.
    pairs = [(output[0], right[0]) if isinstance(right, tuple) else (output, right)]
    if kernel.vjp is not None:
        _, expected = cpu.vjp(kernel.op, *wide, grad_output=np.ones(output.shape), **kernel.attrs)
        pairs += zip(
            kernel.vjp(np.ones_like(output), *inputs, **kernel.attrs), expected, strict=True
        )
    return all(_close(got, expected) for got, expected in pairs if expected is not None)


def _inputs(kernel: Kernel, generator: np.random.Generator) -> list[np.ndarray]:
    def draw(shape, dtype=kernel.dtype):
        if dtype in TOLERANCES:
            return generator.random(shape).astype(dtype)
        low, high = (0, 2) if dtype == "bool" else (1, 100)
        return generator.integers(low, high, shape).astype(dtype)

    if kernel.op in ("take", "cross_entropy"):
        return [draw(_MATRIX), generator.permutation(32)]
    if kernel.op == "scatter_add":
        return [draw(_MATRIX), generator.integers(0, 32, _MATRIX), draw(_MATRIX)]
    if kernel.op == "where":
        return [draw(_MATRIX, "bool"), draw(_MATRIX), draw(_MATRIX)]
    op = lookup(kernel.op)
    return [draw(each) for each in _SHAPES.get(op.name, [_MATRIX] * (op.variadic + op.required))]


def _close(got: np.ndarray, expected: np.ndarray) -> bool:
    tolerance = TOLERANCES.get(got.dtype.name, 0)
    return got.shape == expected.shape and np.allclose(
        got.astype(np.float64), expected.astype(np.float64), tolerance, tolerance, equal_nan=True
    )
