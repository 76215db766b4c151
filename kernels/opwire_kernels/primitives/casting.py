"""Conversions between dtypes on the host: one rounding, to nearest even, and saturation."""

import numpy as np

from ..dtypes import BFLOAT16, FLOAT32, FLOAT64, FLOATS, INT32, INT64, INTEGERS, Array, DType


def cast(x: Array, out: Array) -> None:
    """Writes `x` into `out`. Floats become integers by truncation, saturating, NaN as 0."""
    if x.dtype in FLOATS and out.dtype in INTEGERS:
        x = _saturated(x.astype(FLOAT64), out.dtype)
    elif out.dtype == BFLOAT16 and x.dtype in (FLOAT64, INT64, INT32):
        # ml_dtypes goes through float32, and would round twice.
        x = _float32_rounded_to_odd(_float64_with_sticky_bit(x) if x.dtype == INT64 else x)
    elif BFLOAT16 in (x.dtype, out.dtype):
        x = x.astype(FLOAT32, copy=False)
    np.copyto(out, x, casting="unsafe")


def _saturated(x: Array, dtype: DType) -> Array:
    limits = np.iinfo(dtype)
    # The upper bound is exclusive because float64 cannot hold the largest int64.
    above = x >= float(limits.max + 1)
    inside = np.where(above | np.isnan(x), 0, np.maximum(x, limits.min)).astype(dtype)
    return np.where(above, dtype.type(limits.max), inside)


def _float64_with_sticky_bit(x: Array) -> Array:
    """int64 as float64, with the bits that do not fit folded into the last one that does."""
    low = x & 0x7FF
    folded = np.where(low != 0, (x - low) | 0x800, x)
    return np.where((x > 2**53) | (x < -(2**53)), folded, x).astype(FLOAT64)


def _float32_rounded_to_odd(x: Array) -> Array:
    """An inexact result gets an odd last bit, so that a second, coarser rounding is correct."""
    wide = x.astype(FLOAT64, copy=False)
    nearest = wide.astype(FLOAT32)
    towards_zero = nearest.view(np.uint32) - (np.abs(nearest) > np.abs(wide))
    odd = np.asarray(towards_zero | (nearest != wide), np.uint32)
    return odd.view(FLOAT32)
