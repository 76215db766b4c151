"""Reductions and scans in a tree, as on a GPU. The interpreter takes elements one by one."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import ReduceOps, ScanOps

from opwire_kernels.dtypes import Array

from .arithmetic import numpy_dtype, wide
from .changes import Change
from .syntax import NotScalar, plain


def mends() -> Iterator[Change]:
    yield ReduceOps, "sum", _sum
    yield ReduceOps, "generic_reduce", _reduce
    yield ScanOps, "cumsum", _cumsum
    yield ScanOps, "generic_scan", _scan


def _sum(self: Any, x: Any) -> Any:
    """NumPy would add a half type's elements one by one, and widen an integer's."""
    values = wide(x.handle.data)
    total = np.sum(values, plain(self.axis), values.dtype, keepdims=bool(self.keep_dims))
    return self.to_tensor(total, x.dtype)


def _cumsum(self: Any, x: Any) -> Any:
    return [self.to_tensor(np.cumsum(wide(x.handle.data), self.axis), x.dtype)]


def _reduce(self: Any, given: Sequence[Any]) -> list[Any]:
    axis, rank = plain(self.axis), given[0].handle.data.ndim
    data = [x.handle.data for x in given]
    rows = [x.ravel() if axis is None else np.moveaxis(x, axis, 0) for x in data]
    while len(rows[0]) > 1:  # Every size is a power of two.
        rows = _combined(self, given, [x[::2] for x in rows], [x[1::2] for x in rows])
    kept = (tuple(range(rank)) if axis is None else axis) if self.keep_dims else ()
    return [
        self.to_tensor(np.expand_dims(row[0], kept), x.dtype)
        for row, x in zip(rows, given, strict=True)
    ]


def _scan(self: Any, given: Sequence[Any]) -> list[Any]:
    axis, gap = plain(self.axis), 1
    rows = [np.moveaxis(x.handle.data, axis, 0).copy() for x in given]
    while gap < len(rows[0]):
        later = _combined(self, given, [x[:-gap] for x in rows], [x[gap:] for x in rows])
        rows = [np.concatenate([x[:gap], y]) for x, y in zip(rows, later, strict=True)]
        gap *= 2
    return [
        self.to_tensor(np.moveaxis(row, 0, axis), x.dtype)
        for row, x in zip(rows, given, strict=True)
    ]


def _combined(self: Any, given: Sequence[Any], left: list[Array], right: list[Array]) -> Any:
    """The function is written for scalars. Most take whole blocks too, which is far faster."""
    kinds, shape, size = [x.dtype for x in given], left[0].shape, left[0].size

    def combine(operands: Sequence[Any]) -> list[Array]:
        made = self.combine_fn(*map(self.to_tensor, operands, kinds * 2))
        values = map(plain, made if isinstance(made, tuple | tl.tuple) else [made])
        return [
            np.asarray(x.handle.data if isinstance(x, tl.tensor) else x).astype(numpy_dtype(kind))
            for x, kind in zip(values, kinds, strict=True)
        ]

    padded = 1 << (size - 1).bit_length()
    flat = [np.resize(x, padded) for x in [*left, *right]]
    try:
        return [np.broadcast_to(x, padded)[:size].reshape(shape) for x in combine(flat)]
    except NotScalar:
        each = [combine([x[at] for x in flat]) for at in range(size)]
        return [np.hstack(parts).reshape(shape) for parts in zip(*each, strict=True)]
