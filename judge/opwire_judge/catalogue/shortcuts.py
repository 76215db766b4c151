"""What the allowances `tf32` and `fast-math` add to a budget. Without them, each of these is 0."""

import numpy as np

from opwire_kernels.dtypes import FLOAT32, Array

from ..allowances import FAST_MATH_ERRORS, TF32_GAP
from .precision import Precision, format_of, ulp
from .records import Bound

_SINGLE = format_of(FLOAT32)
_OPERAND = 3 * _SINGLE.unit
"""An intrinsic multiplies its operand by a rounded constant, and rounds the product."""
_QUOTIENT = 4 * _SINGLE.unit
"""CUDA publishes 2 ulps for its approximate division."""


def tf32_cut(precision: Precision, operand: Array, is_exact: bool) -> Array | None:
    """What each element of a product's operand may lose as TF32. One that fits loses nothing."""
    if not precision.tf32:
        return None
    gap = ulp(operand, FLOAT32) * (TF32_GAP / (2 * _SINGLE.unit))
    if is_exact:
        return np.where(np.fmod(np.abs(operand), gap) > 0, gap, 0.0)
    return np.asarray(np.maximum(gap, np.abs(operand) * TF32_GAP))


def fast_function(precision: Precision, name: str, x: Array, y: Array) -> Bound:
    """The further error of the fast intrinsic for `y = name(x)`, if the function has one."""
    if not precision.fast_math or name not in ("exp", *FAST_MATH_ERRORS):
        return 0.0
    relative, absolute = FAST_MATH_ERRORS.get(name, (0.0, 0.0))
    size, shift = np.abs(y), np.abs(x) * _OPERAND
    if name == "exp":
        moved = size * np.expm1(np.minimum(shift, 1.0)) + np.where(size < _SINGLE.normal, size, 0)
    elif name == "tan":
        # The intrinsic divides a sine by a cosine, whose error may carry it across a pole.
        shift = shift + 2 * absolute
        moved = np.where(shift * (1 + size) < 0.5, 2 * shift * (1 + size * size), np.inf)
    else:
        moved = shift if name in ("sin", "cos") else 0.0
    return np.where(np.isfinite(y), size * relative + absolute + moved, 0.0)


def fast_power(precision: Precision, a: Array, b: Array, y: Array) -> Bound:
    """The intrinsic is `exp2(b * log2(a))`, which has no answer for a negative base."""
    if not precision.fast_math:
        return 0.0
    relative, _ = FAST_MATH_ERRORS["pow"]
    exponent = np.abs(b) * (FAST_MATH_ERRORS["log2"][1] + np.abs(np.log(a)) * 2 * _OPERAND)
    error = y * (relative + np.expm1(exponent)) + np.where(y < _SINGLE.normal, y, 0.0)
    return np.where(a > 0, error, np.inf)


def fast_quotient(precision: Precision, y: Array, divisor: Array | float = 1.0) -> Bound:
    """The error of an approximate quotient or root. A divisor above 2^126 may give 0."""
    if not precision.fast_math:
        return 0.0
    share = np.where(np.abs(divisor) * _SINGLE.normal > 1, 1.0, _QUOTIENT)
    return np.where(np.isfinite(y) & (y != 0), np.abs(y) * share + _SINGLE.subnormal, 0.0)
