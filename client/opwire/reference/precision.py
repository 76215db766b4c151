"""What a dtype can hold, and rounding to it in float64 arithmetic."""

import functools
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from opwire_kernels.dtypes import FLOAT64, FLOATS, HALVES, Array, DType, compute_dtype

_EXPONENT_BITS = np.uint64(0x7FF << 52)


@dataclass(frozen=True, slots=True)
class Format:
    """The constants of a floating-point dtype."""

    digits: int
    """Bits of the significand, the hidden one included."""
    subnormal: float
    normal: float
    largest: float

    @property
    def unit(self) -> float:
        """The largest relative error of one rounding."""
        return 2.0**-self.digits


@functools.cache
def format_of(dtype: DType) -> Format:
    info: Any = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    limits = (info.smallest_subnormal, info.smallest_normal, info.max)
    return Format(info.nmant + 1, *map(float, limits))


@dataclass(frozen=True, slots=True)
class Precision:
    """The arithmetic that a sound kernel for `dtype` does. Budgets are written in these terms."""

    dtype: DType
    unit: float = 0.0
    """One rounding of an intermediate, relative. An ulp is at most two units."""
    tiny: float = 0.0
    """The absolute error of an intermediate that underflows."""
    normal: float = 0.0
    """Below this an intermediate has lost bits, and its reciprocal may have overflowed."""
    largest: float = np.inf
    """Above this an intermediate overflows."""
    half: float = 0.0
    """One rounding of an intermediate stored in a half type; 0 for other dtypes."""
    half_tiny: float = 0.0
    """The absolute error of such an intermediate that underflows."""

    @property
    def is_float(self) -> bool:
        return self.unit > 0


@functools.cache
def precision_of(dtype: DType, flush: bool = False) -> Precision:
    """With `flush`, the precision of hardware that takes subnormals for zero."""
    if dtype not in FLOATS:
        return Precision(dtype)
    wide, stored = format_of(compute_dtype(dtype)), format_of(dtype)
    is_half = dtype in HALVES
    return Precision(
        dtype,
        unit=wide.unit,
        tiny=wide.normal if flush else wide.subnormal,
        normal=wide.normal,
        largest=wide.largest,
        half=stored.unit * is_half,
        half_tiny=(stored.normal if flush else stored.subnormal) * is_half,
    )


def widen(tensor: Array) -> Array:
    """A dense copy, in float64 if `tensor` is floating point."""
    with np.errstate(invalid="ignore"):
        return np.array(tensor, FLOAT64 if tensor.dtype in FLOATS else None, order="C")


def ulp(values: Array, dtype: DType) -> Array:
    """The gap between neighbours of `dtype` at each float64 value."""
    form = format_of(dtype)
    binade = (np.asarray(values).view(np.uint64) & _EXPONENT_BITS).view(np.float64)
    return np.asarray(np.clip(binade, form.normal, form.largest) * (2 * form.unit))


def nearest(values: Array, dtype: DType) -> Array:
    """Float64 values rounded once, to nearest even, to `dtype`; still in float64.

    `astype` will not do: it reaches bfloat16 through float32, and so rounds twice.
    """
    if dtype == FLOAT64:
        return np.asarray(values)
    with np.errstate(all="ignore"):
        gap = ulp(values, dtype)
        rounded = np.rint(values / gap) * gap
        return np.where(np.abs(values) >= _overflow(dtype), values * np.inf, rounded)


def narrow(values: Array, dtype: DType) -> Array:
    """Float64 values as a tensor of the floating-point `dtype`."""
    with np.errstate(all="ignore"):
        return nearest(np.asarray(values, np.float64), dtype).astype(dtype)


def flush_subnormals(values: Array, dtype: DType) -> Array:
    return np.where(np.abs(values) < format_of(dtype).normal, np.copysign(0.0, values), values)


def _overflow(dtype: DType) -> float:
    """The least magnitude that rounds to infinity."""
    form = format_of(dtype)
    return form.largest + form.largest / (2**form.digits - 1) / 2
