"""Matrix products."""

import math

import numpy as np

from opwire_kernels.dtypes import FLOATS, Array
from opwire_kernels.program import Shape

from ..inexact import Inexact
from ..precision import Precision, unit
from ..records import Estimate, Reference
from ..samples import products
from .common import require


def _matrices(a: Array, b: Array) -> tuple[Array, Array]:
    require(a.ndim and b.ndim, "expected tensors of rank 1 or more")
    return a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b


def _matmul(precision: Precision, a: Array, b: Array) -> Estimate:
    left, right = _matrices(a, b)
    added = (-2,) * (a.ndim == 1) + (-1,) * (b.ndim == 1)
    return (Inexact(precision, left) @ right).moved(lambda y: y.squeeze(added)).estimate()


def _matmul_gradient(precision: Precision, g: Array, a: Array, b: Array) -> list[Estimate]:
    left, right = (Inexact(precision, each) for each in _matrices(a, b))
    added = (-2,) * (a.ndim == 1) + (-1,) * (b.ndim == 1)
    grad = Inexact(precision, np.expand_dims(g, added))

    def summed(gradient: Inexact, matrix: Inexact, shape: Shape) -> Estimate:
        return gradient.sum_to(matrix.value.shape).moved(lambda y: y.reshape(shape)).estimate()

    return [
        summed(grad @ right.transposed, left, a.shape),
        summed(left.transposed @ grad, right, b.shape),
    ]


def _linear(precision: Precision, x: Array, weight: Array, bias: Array | None = None) -> Estimate:
    require(weight.ndim <= 2, f"expected a weight of rank 1 or 2, got shape {weight.shape}")
    product = _matmul(precision, x, weight.T)
    if bias is None:
        return product
    require(bias.shape == weight.shape[:-1], f"expected a bias of shape {weight.shape[:-1]}")
    # The bias may be where the sum starts, or be added to a result already rounded.
    y = Inexact(precision, product.values, product.budget) + bias
    y = y.loosened(np.abs(bias) * x.shape[-1] * unit(precision.working))
    overflows = np.abs(product.values) > precision.stepwise.largest
    return y.estimate(leeway=precision.stored(product.values), places_only=overflows)


def _linear_gradient(
    precision: Precision, g: Array, x: Array, weight: Array, bias: Array | None = None
) -> list[Estimate | None]:
    matrix, count = np.atleast_2d(weight), math.prod(x.shape[:-1])
    grad, rows = Inexact(precision, g.reshape(count, len(matrix))), x.reshape(count, x.shape[-1])

    def shaped(gradient: Inexact, like: Array) -> Estimate:
        return gradient.moved(lambda each: each.reshape(like.shape)).estimate()

    by_bias = None if bias is None else shaped(grad.sum(0), bias)
    return [shaped(grad @ matrix, x), shaped(grad.transposed @ rows, weight), by_bias]


REFERENCES = (
    Reference("matmul", FLOATS, _matmul, _matmul_gradient, products.matmul),
    Reference("linear", FLOATS, _linear, _linear_gradient, products.linear),
)
