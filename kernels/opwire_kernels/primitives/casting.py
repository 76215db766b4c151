"""Conversions between dtypes on the host: one rounding, to nearest even, and saturation."""

import ml_dtypes
import numpy as np

from ..dtypes import (
    ALL_FLOATS,
    BFLOAT16,
    FLOAT8S,
    FLOAT32,
    FLOAT64,
    INTEGERS,
    Array,
    DType,
)


def cast(x: Array, out: Array) -> None:
    """Writes `x` into `out`. Floats become integers by truncation, saturating, NaN as 0."""
    if x.dtype in ALL_FLOATS and out.dtype in INTEGERS:
        x = _saturated(x.astype(FLOAT64), out.dtype)
    elif out.dtype in FLOAT8S and x.dtype != out.dtype:
        largest = float(ml_dtypes.finfo(out.dtype).max)  # type: ignore[no-untyped-call]
        x = np.clip(_float32_to_round_again(x), -largest, largest)
    elif out.dtype == BFLOAT16 or x.dtype in (BFLOAT16, *FLOAT8S):
        x = _float32_to_round_again(x)
    np.copyto(out, x, casting="unsafe")


def _float32_to_round_again(x: Array) -> Array:
    """ml_dtypes goes through float32, and would round twice."""
    if x.dtype == FLOAT32 or x.itemsize < 4:
        return x.astype(FLOAT32, copy=False)
    is_too_wide = x.dtype in INTEGERS and x.itemsize == 8
    return _float32_rounded_to_odd(_float64_with_sticky_bit(x) if is_too_wide else x)


def _saturated(x: Array, dtype: DType) -> Array:
    limits = np.iinfo(dtype)
    # The upper bound is exclusive because float64 cannot hold the largest int64.
    above = x >= float(limits.max + 1)
    inside = np.where(above | np.isnan(x), 0, np.maximum(x, limits.min)).astype(dtype)
    return np.where(above, dtype.type(limits.max), inside)


def _float64_with_sticky_bit(x: Array) -> Array:
    """64-bit integers as float64, with the bits that do not fit folded into the last that does."""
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
