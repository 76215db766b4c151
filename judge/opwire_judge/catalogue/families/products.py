"""The matrix product."""

import numpy as np

from opwire_kernels.dtypes import FLOATS, Array
from opwire_kernels.program import Shape

from ..inexact import Inexact
from ..precision import Precision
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


REFERENCES = (Reference("matmul", FLOATS, _matmul, _matmul_gradient, products.matmul),)
