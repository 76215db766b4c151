"""What a sound kernel's errors are like as a whole, on a typical case in a half type.

A budget adds up the worst that each rounding can do, which comes to several percent in a bfloat16
gradient. On independent values of modest size, most roundings average out along a row instead.
"""

from typing import Any

import numpy as np

from opwire_kernels.dtypes import Array

from .precision import format_of, ulp
from .records import Bound, ErrorStatistics, Expected

_SHARED_ROUNDINGS = 2.0
"""A constant and a row's saved scale may each be rounded, which moves a whole row alike."""
_DEVIATIONS = 5.0
_ROW_SIZE = 8.0
_LEAST_NEIGHBOURS = 64


def row_sums(x: Any) -> Any:
    """Sums along the last axis of a NumPy array or a PyTorch tensor. A scalar is one row."""
    return x.reshape(-1, x.shape[-1] if x.ndim else 1).sum(-1)


def error_statistics(expected: Expected, shared: Bound) -> ErrorStatistics:
    """`shared` bounds each element's further error that need not average out along its row."""
    form = format_of(expected.dtype)
    judged = np.isfinite(expected.values) & ~(expected.unspecified | expected.places_only)

    size = np.where(judged, np.abs(expected.values), 0.0)
    shared = np.where(judged, shared, 0.0)
    # An element in which terms cancel errs as much as its neighbours do. One unit of both is the
    # root mean square of about ten roundings.
    along = -1 if size.ndim and size.shape[-1] >= _LEAST_NEIGHBOURS else None
    neighbours = np.sqrt(np.mean(size * size, along, keepdims=True))
    usual = np.hypot(size, neighbours) * form.unit + form.subnormal
    most = expected.budget + expected.leeway + ulp(size, expected.dtype) / 2
    independent = np.minimum(usual, most)
    weights = row_sums(size * size)
    variances = row_sums(np.square(size * independent)) * _DEVIATIONS**2
    variances = variances + np.square(row_sums(size * shared))

    # Below the normal range, a rounding costs more than a unit.
    underflows = row_sums(size) * form.subnormal

    def limit(variance: Array, underflow: Array, weight: Array) -> Array:
        roundings = _SHARED_ROUNDINGS * (form.unit + underflow / weight)
        return np.asarray(np.hypot(roundings, np.sqrt(variance) / weight))

    return ErrorStatistics(
        spread=np.where(judged, np.minimum(usual + shared, most), 0.0),
        independent=float(size.size),
        slope=float(limit(variances.sum(), underflows.sum(), weights.sum())),
        row_slopes=limit(variances, underflows, weights),
        row_size=_ROW_SIZE,
    )
