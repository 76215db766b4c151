"""What a dtype can hold, and rounding to it in float64 arithmetic."""

import functools
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np

from opwire_kernels.dtypes import (
    ALL_FLOATS,
    FLOAT8S,
    FLOAT64,
    Array,
    DType,
    compute_dtype,
    is_narrow,
)

from ..allowances import FAST_MATH, TF32

LIBRARY_ULPS = 5
"""CUDA publishes up to 4 ulps from the rounded result, and vectorised CPU libraries up to 4."""

_EXPONENT_BITS = np.uint64(0x7FF << 52)


@dataclass(frozen=True, slots=True)
class FloatFormat:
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
def format_of(dtype: DType) -> FloatFormat:
    info: Any = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    limits = (info.smallest_subnormal, info.smallest_normal, info.max)
    return FloatFormat(info.nmant + 1, *map(float, limits))


@dataclass(frozen=True, slots=True)
class Precision:
    """The arithmetic that a sound kernel does on `dtype`. Budgets are written in these terms."""

    dtype: DType
    working: DType
    """The dtype of intermediates."""
    flush: bool = False
    """Whether the hardware takes subnormals for zero."""
    tf32: bool = False
    """Whether the float32 operands of a product may be cut to TF32."""
    fast_math: bool = False
    """Whether float32 functions and quotients may come from CUDA's fast intrinsics."""
    wide_range: bool = False
    """Whether intermediates have the range of float32, even where they are rounded to half."""

    @staticmethod
    def of(dtype: DType, flush: bool = False, allow: Collection[str] = ()) -> "Precision":
        shortcuts = (name in allow and dtype != FLOAT64 for name in (TF32, FAST_MATH))
        return Precision(dtype, compute_dtype(dtype), flush, *shortcuts)

    @property
    def wide(self) -> "Precision":
        """This precision with intermediates in at least float32, as a place has them."""
        return replace(self, working=compute_dtype(self.dtype))

    @property
    def stepwise(self) -> "Precision":
        """This precision with every step rounded to `dtype`, as when a framework composes ops."""
        return replace(self, working=self.dtype)

    @property
    def is_float(self) -> bool:
        return self.dtype in ALL_FLOATS

    @property
    def step(self) -> float:
        """The relative error charged for one arithmetic step.

        That is twice what rounding costs, so that a formula may be rearranged.
        """
        return 2 * unit(self.working)

    @property
    def function(self) -> float:
        """The relative error of a library function. Half ones are rounded from float32."""
        return self.step * (1 if is_narrow(self.working) else LIBRARY_ULPS)

    @property
    def tiny(self) -> float:
        """The absolute error of an intermediate that underflows.

        Hardware flushes in the dtype that it computes in, which is never float16.
        """
        subnormal = format_of(self.working).subnormal
        return max(subnormal, self.wide.normal) if self.flush else subnormal

    @property
    def normal(self) -> float:
        """Below this an intermediate has lost bits, and its reciprocal may have overflowed."""
        return format_of(self.working).normal

    @property
    def largest(self) -> float:
        return format_of(compute_dtype(self.dtype) if self.wide_range else self.working).largest

    def ulps(self, count: float, values: Array) -> Array:
        """`count` ulps of the working dtype, and two of float64 for the reference's own error."""
        own = 2.0 ** (format_of(self.working).digits - 52)
        # Just below a power of two, the ulps on the way up are the larger ones.
        return ulp(values * (1 + count * self.step), self.working) * (count + own)

    def last_bit(self, values: Array) -> Array | float:
        """The leeway for a function evaluated in a half type: one ulp of that type."""
        return ulp(values, self.dtype) if is_narrow(self.dtype) else 0.0

    def stored(self, *intermediates: Array) -> Array | float:
        """The leeway for intermediates that frameworks store in a half type; otherwise 0."""
        if not is_narrow(self.dtype):
            return 0.0
        form = format_of(self.dtype)
        return sum(np.abs(each) * form.unit + form.subnormal / 2 for each in intermediates)


def unit(dtype: DType) -> float:
    """The relative error of one rounding to `dtype`, and of the reference's own in float64."""
    return format_of(dtype).unit + 2.0**-53


def accumulating_unit(accumulator: DType, steps: Array) -> Array:
    """The relative error admitted for each of `steps` roundings of an accumulator.

    A half type is admitted while it can still count the steps. Beyond that it stalls, its bound
    exceeds the result, and only float32 is sound.
    """
    counts = steps < 2 ** format_of(accumulator).digits
    return np.where(counts, unit(accumulator), unit(compute_dtype(accumulator)))


def accumulating_range(accumulator: DType, steps: Array) -> Array | float:
    """Where such an accumulator overflows."""
    form, wide = format_of(accumulator), format_of(compute_dtype(accumulator))
    if form == wide:
        return form.largest
    return np.where(steps < 2**form.digits, form.largest, wide.largest)


def widen(tensor: Array) -> Array:
    """A dense copy, in float64 if `tensor` is floating point."""
    with np.errstate(invalid="ignore"):
        return np.array(tensor, FLOAT64 if tensor.dtype in ALL_FLOATS else None, order="C")


def ulp(values: Array, dtype: DType) -> Array:
    """The gap between neighbours of `dtype` at each float64 value."""
    form = format_of(dtype)
    binade = (np.asarray(values).view(np.uint64) & _EXPONENT_BITS).view(np.float64)
    return np.asarray(np.clip(binade, form.normal, form.largest) * (2 * form.unit))


def nearest(values: Array, dtype: DType) -> Array:
    """Float64 values rounded once, to nearest even, to `dtype`; still in float64.

    `astype` will not do: it reaches bfloat16 through float32, and so rounds twice. In float8,
    a finite value never overflows: it saturates.
    """
    if dtype == FLOAT64:
        return np.asarray(values)
    if dtype in FLOAT8S:
        values = np.where(np.isinf(values), values, saturated(values, dtype))
    with np.errstate(all="ignore"):
        gap = ulp(values, dtype)
        rounded = np.rint(values / gap) * gap
        return np.where(np.abs(values) >= _overflow(dtype), values * np.inf, rounded)


def saturated(values: Array, dtype: DType) -> Array:
    """`values` as a conversion to `dtype` takes them: float8 holds them within its finite range."""
    if dtype not in FLOAT8S:
        return values
    return np.asarray(np.clip(values, -format_of(dtype).largest, format_of(dtype).largest))


def narrow(values: Array, dtype: DType) -> Array:
    """Float64 values as a tensor of the floating-point `dtype`."""
    with np.errstate(all="ignore"):
        return nearest(np.asarray(values, np.float64), dtype).astype(dtype)


def flush_subnormals(values: Array, dtype: DType) -> Array:
    return np.where(np.abs(values) < format_of(dtype).normal, np.copysign(0.0, values), values)


def _overflow(dtype: DType) -> float:
    """The least magnitude that rounds to infinity."""
    form = format_of(dtype)
    return form.largest + form.largest / (2.0**form.digits - 1) / 2
