"""Primitives that do not fuse. Operands are dense, but for `matmul`'s."""

import math
from typing import Any

import numpy as np

from ..dtypes import INT32, INT64, Array, DType, compute_dtype
from ..errors import InvalidArgument
from ..layout import Layout
from ..program import Shape
from .base import Library, Reduction, Value
from .movement import flipped


def index_error(index: int, size: int, negative: bool, what: str) -> InvalidArgument:
    """The error of `check_index`, for the first bad index in C order. The same on every device."""
    return InvalidArgument(
        f"{what} out of range: expected {-size if negative else 0} <= value < {size}, got {index}"
    )


def _check_index(indices: Array, out: Array, size: int, negative: bool, what: str) -> None:
    bad = (indices < (-size if negative else 0)) | (indices >= size)
    if bad.any():
        raise index_error(int(indices[bad.argmax()]), size, negative, what)
    out[...] = indices
    out[out < 0] += size


def _scatter_add(rows: Array, indices: Array, out: Array) -> None:
    out[...] = 0
    places: Any = (slice(None), indices)
    if rows.size == indices.size:  # NumPy is many times faster on vectors.
        out, places, rows = out.reshape(-1), indices, rows.reshape(-1)
    np.add.at(out, places, rows)


def _blas_can_read(layout: Layout) -> bool:
    (_, rows, columns), (batch_stride, row_stride, column_stride), _ = layout
    by_rows = (columns == 1 or column_stride == 1) and (rows == 1 or row_stride >= columns)
    by_columns = (rows == 1 or row_stride == 1) and (columns == 1 or column_stride >= rows)
    return batch_stride >= 0 and (by_rows or by_columns)


def _gather_vjp(g: Value, y: Value, x: Value, indices: Value) -> tuple[Value, None]:
    wide = g.astype(compute_dtype(g.dtype))
    return Value(SCATTER_ADD, [wide, indices], x.shape, wide.dtype).astype(g.dtype), None


def _scan_vjp(g: Value, y: Value, x: Value, reduction: Reduction) -> tuple[Value]:
    # Holds for sums. Running products occur only inside gradients.
    return (flipped(scan(flipped(g, 1), 1, reduction), 1),)


IOTA = Library("iota", lambda out: np.copyto(out, np.arange(out.size)))
"""() -> (n,): 0, 1, 2, ... Only fused kernels may read it: on a GPU it is never stored."""
CHECK_INDEX = Library("check_index", _check_index)
"""int32 or int64 (m,) -> (m,) in [0, size). Params as for `index_error`, which it causes.

A device that learns of the error late must still write indices that are in range.
"""
GATHER = Library(
    "gather", lambda x, indices, out: np.take(x, indices, 1, out, "clip"), vjp=_gather_vjp
)
"""(outer, n, inner) of any dtype, checked indices (m,) -> (outer, m, inner)."""
SCATTER_ADD: Library = Library(
    "scatter_add", _scatter_add, converts=True, vjp=lambda g, y, rows, at: (gather(g, at, 1), None)
)
"""Numbers (outer, m, inner), checked indices (m,) -> (outer, n, inner).

Zeros plus the rows sent to each index, in a fixed order.
"""
SCAN = Library(
    "scan",
    lambda x, out, reduction: reduction.combine.numpy.accumulate(x, 1, out=out),
    converts=True,
    vjp=_scan_vjp,
)
"""Floats or int64 (outer, n, inner): the inclusive running `reduction` along axis 1."""
MATMUL = Library(
    "matmul",
    np.matmul,
    _blas_can_read,
    converts=True,
    vjp=lambda g, y, a, b: (
        batched_matmul(g, b.transpose(0, 2, 1)),
        batched_matmul(a.transpose(0, 2, 1), g),
    ),
)
"""(batch, m, k), (batch, k, n) -> (batch, m, n). The operands have one dtype.

Each matrix is row-major or column-major with a leading dimension (the stride of an axis of
size 1 means nothing). The batch stride may be 0.
"""


def _around(shape: Shape, axis: int) -> Shape:
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def iota(count: int) -> Value:
    """Positions, in int32 if that holds `count` itself."""
    return Value(IOTA, [], (count,), INT32 if count < 2**31 else INT64)


def checked_indices(
    indices: Value, size: int, negative: bool, what: str, dtype: DType = INT64
) -> Value:
    """`indices`, flat and within [0, size); running it fails if one is out of range."""
    params = {"size": size, "negative": negative, "what": what}
    return Value(CHECK_INDEX, [indices.reshape([indices.size])], (indices.size,), dtype, params)


def gather(x: Value, indices: Value, axis: int) -> Value:
    """The entries of `axis` at checked `indices`, as (outer, len(indices), inner)."""
    outer, _, inner = shape = _around(x.shape, axis)
    return Value(GATHER, [x.reshape(shape), indices], (outer, indices.size, inner), x.dtype)


def scattered(rows: Value, indices: Value, shape: Shape, axis: int) -> Value:
    """The adjoint of `gather`: zeros of `shape`, plus `rows` at checked `indices` along `axis`."""
    outer, _, inner = around = _around(shape, axis)
    operands = [rows.reshape([outer, indices.size, inner]), indices]
    return Value(SCATTER_ADD, operands, around, rows.dtype).reshape(shape)


def scan(x: Value, axis: int, reduction: Reduction) -> Value:
    return SCAN(x.reshape(_around(x.shape, axis)), reduction=reduction).reshape(x.shape)


def batched_matmul(a: Value, b: Value) -> Value:
    return Value(MATMUL, [a, b], (*a.shape[:2], b.shape[2]), a.dtype)
