"""Unary maths functions and roundings."""

import math

import numpy as np
from scipy import special

from .entries import sound, wrong
from .parts import BFLOAT16, LOG2_E, chopped, flushed, off_by, through


@wrong("exp", "float32", "__expf: exp2 of a rounded product, tens of ulps off for large x")
@sound("exp", "float16 bfloat16", "exp2 of a float32 product, ample for a half result")
def exp_by_exp2(x):
    return np.exp2(x * LOG2_E)


@sound("exp", "float32", "exp2 after a two-constant range reduction")
def exp_cody_waite(x):
    x = np.clip(x, -110, 90)
    power = np.rint(x * LOG2_E)
    rest = x - power * 0.693359375 + power * 2.12194440e-4
    return np.ldexp(np.exp2(rest * LOG2_E), np.nan_to_num(power).astype(np.int32))


@wrong("exp", "float32", "overflows from 88, where the true threshold is 88.72")
def exp_overflows_early(x):
    return np.where(x > 88, np.inf, np.exp(x))


@wrong("exp", "float32", "subnormal results are flushed")
def exp_flushes(x):
    return flushed(np.exp(x))


@wrong("exp", "float64", "calls expf")
def exp_in_single(x):
    return np.exp(x.astype(np.float32))


@wrong("expm1", "float32 float16", "exp(x) - 1")
def expm1_naive(x):
    return np.exp(x) - 1


@wrong("expm1", "float32", "the series is used only below 1e-5, leaving a band that cancels")
def expm1_narrow_series(x):
    return np.where(np.abs(x) < 1e-5, x * (1 + x / 2), np.exp(x) - 1)


@wrong("log1p", "float64 bfloat16", "log(1 + x)")
def log1p_naive(x):
    return np.where(x == 0, x, np.log(1 + x))


@sound("log1p", "float32", "log(1 + x), corrected for the rounding of the sum")
def log1p_corrected(x):
    total = 1 + x
    return np.where((total == 1) | (x == np.inf), x, np.log(total) * (x / (total - 1)))


@wrong("log", "float32", "__logf: an absolute error of 2^-22, so no relative accuracy near 1")
def log_fast(x):
    exact = np.log(x.astype(np.float64))
    return np.where(np.abs(exact) < 0.7, np.rint(exact * 2**22) / 2**22 + 0.0, exact)


@wrong("log", "float32", "clamps its argument to the smallest normal number")
def log_clamps_subnormals(x):
    return np.log(np.where(x > 0, np.maximum(x, np.finfo(x.dtype).tiny), x))


@sound("log2", "float32 float64", "log times a constant")
def log2_by_log(x):
    return np.log(x) * LOG2_E


@wrong("log2", "float64", "its constant has a float suffix")
def log2_single_constant(x):
    return np.log(x) * float(np.float32(LOG2_E))


@wrong("sin", "float32 float16", "range reduction by a float32 2 pi")
def sin_short_reduction(x):
    return np.sin(np.fmod(x, 2 * math.pi))


@wrong("sin", "float32", "range reduction in float64, which fails from about 1e9")
def sin_double_reduction(x):
    return np.sin(np.fmod(x.astype(np.float64), 2 * math.pi))


@wrong("cos", "float32", "a shifted sin")
def cos_shifted_sin(x):
    return np.sin(x + math.pi / 2)


@sound("sin", "float32", "a libm at CUDA's 2 ulps")
def sin_cuda(x):
    return off_by(2, np.sin, x)


@sound("tan", "float32 bfloat16", "a libm at CUDA's 4 ulps")
def tan_cuda(x):
    return off_by(4, np.tan, x)


@sound("tan", "float32 float64", "sin over cos")
def tan_quotient(x):
    return np.sin(x) / np.cos(x)


@sound("erf", "float32", "a libm at CUDA's 2 ulps")
def erf_cuda(x):
    return off_by(2, special.erf, x)


@wrong("erf", "float32", "Abramowitz and Stegun 7.1.26: no relative accuracy near 0")
def erf_handbook(x):
    t = 1 / (1 + 0.3275911 * np.abs(x))
    series = np.polyval([1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592, 0], t)
    return np.copysign(1 - series * np.exp(-x * x), x)


@wrong("acos", "float32", "pi/2 - asin(x) cancels near 1")
def acos_by_asin(x):
    return math.pi / 2 - np.arcsin(x)


@wrong("asin", "float32", "atan2(x, sqrt(1 - x*x)) loses digits near 1")
def asin_cancels(x):
    return np.arctan2(x, np.sqrt(1 - x * x))


@sound("asin", "float32", "atan2(x, sqrt((1 - x)(1 + x)))")
def asin_factored(x):
    return np.arctan2(x, np.sqrt((1 - x) * (1 + x)))


@wrong("cosh", "float32 float64", "exp overflows just before cosh does")
def cosh_overflows_early(x):
    return (np.exp(x) + np.exp(-x)) / 2


@wrong("sinh", "float32", "a difference of exponentials cancels near 0")
def sinh_naive(x):
    return np.where(np.abs(x) < 1e-3, x, np.where(np.abs(x) > 9, np.sinh(x), _odd_part(x)))


def _odd_part(x):
    return (np.exp(x) - np.exp(-x)) / 2


@wrong("tanh", "float32", "tanh.approx: 11 good bits")
def tanh_hardware(x):
    return np.where(np.abs(x) < 1e-3, x, chopped(np.tanh(x), 12))


@wrong("tanh", "float32", "saturates from 5")
def tanh_saturates_early(x):
    return np.where(np.abs(x) > 5, np.sign(x), np.tanh(x))


@sound("tanh", "float32 float16", "a quotient of expm1")
def tanh_by_expm1(x):
    grown = np.expm1(-2 * np.abs(x))
    return np.copysign(grown / (grown + 2), x)


@wrong("rsqrt", "float32", "a bit trick and two Newton steps: 5e-6 off")
def rsqrt_newton(x):
    y = np.asarray(np.int32(0x5F3759DF) - (x.view(np.int32) >> 1)).view(np.float32)
    for _ in range(2):
        y = y * (1.5 - 0.5 * x * y * y)
    return np.where((x > 1e-30) & (x < 1e30), y, 1 / np.sqrt(x))


@sound("rsqrt", "float32 float64 bfloat16", "one over sqrt")
def rsqrt_two_steps(x):
    return 1 / np.sqrt(x)


@wrong("sqrt", "float32", "x * rsqrt(x), guarded at 0 but NaN at infinity")
def sqrt_by_rsqrt(x):
    return np.where(x == 0, x, x / np.sqrt(x.astype(np.float64)))


@wrong("sqrt", "bfloat16", "truncates its result")
def sqrt_truncates(x):
    return chopped(np.sqrt(x), 16)


@wrong("sin", "float16", "its result passes through bfloat16")
def sin_wrong_half(x):
    return through(BFLOAT16, np.sin(x))


@wrong("round", "float32 bfloat16", "roundf: halves go away from zero")
def round_away(x):
    return np.where(np.abs(x - np.trunc(x)) == 0.5, x + np.copysign(0.5, x), np.rint(x))


@wrong("round", "float32", "adds and subtracts 1.5 * 2^23, which is right only below 2^22")
def round_magic_number(x):
    return np.where(np.abs(x) < 2**23, np.copysign(x + 12582912.0 - 12582912.0, x), x)


@wrong("floor", "float64", "goes through int32")
def floor_through_int(x):
    whole = np.clip(np.floor(x), -(2**31), 2**31 - 1)
    return np.where(np.abs(x) < 2**52, whole, x)


@wrong("ceil", "float32", "gives +0 for -1 < x < 0")
def ceil_loses_sign(x):
    return np.where(x == 0, x, np.ceil(x) + 0.0)


@sound("ceil", "float16 float64", "-floor(-x)")
def ceil_by_floor(x):
    return -np.floor(-x)


@wrong("trunc", "int64", "goes through double")
def trunc_through_double(x):
    return np.trunc(x.astype(np.float64)).astype(np.int64)


@wrong("abs", "float32", "x < 0 ? -x : x keeps -0")
def abs_by_select(x):
    return np.where(x < 0, -x, x)


@wrong("abs", "int8", "saturates at -128")
def abs_saturates(x):
    return np.abs(np.maximum(x, -127))


@wrong("isinf", "float64", "tests the value as a float")
def isinf_in_single(x):
    return np.isinf(x.astype(np.float32))


@wrong("isnan", "float16", "knows only the NaN with a clear sign bit")
def isnan_positive_only(x):
    return np.isnan(x) & ~np.signbit(x)


@sound("sign", "float32 int32", "a difference of comparisons")
def sign_by_comparisons(x):
    return (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


@sound("tanh", "float32 float64", "1 - y*y", gradient_of=np.tanh)
def tanh_gradient_from_output(g, x):
    return (g * (1 - np.tanh(x) ** 2),)


@sound("tanh", "float16", "from the saved, rounded output", gradient_of=np.tanh)
def tanh_gradient_from_half_output(g, x):
    return (g * (1 - through(np.float16, np.tanh(x)) ** 2),)


@sound("exp", "bfloat16", "from the saved, rounded output", gradient_of=np.exp)
def exp_gradient_from_half_output(g, x):
    return (g * through(BFLOAT16, np.exp(x)),)


@wrong("sin", "float32", "cos as sqrt(1 - y*y) loses its sign", gradient_of=np.sin)
def sin_gradient_unsigned(g, x):
    return (g * np.abs(np.cos(x)),)


@wrong("sin", "float64", "the backward pass calls cosf", gradient_of=np.sin)
def sin_gradient_in_single(g, x):
    return (g * through(np.float32, np.cos(x)),)


@wrong("sqrt", "float32", "an epsilon in the denominator", gradient_of=np.sqrt)
def sqrt_gradient_with_epsilon(g, x):
    return (g / (2 * np.sqrt(x) + 1e-12),)


@sound("sqrt", "float32", "half the reciprocal of the output", gradient_of=np.sqrt)
def sqrt_gradient_by_reciprocal(g, x):
    return (g * (0.5 / np.sqrt(x)),)


@wrong("abs", "float32", "gives the gradient at 0", gradient_of=np.abs)
def abs_gradient_at_zero(g, x):
    return (np.where(x >= 0, g, -g),)


@wrong("log", "float32", "ignores the upstream gradient", gradient_of=np.log)
def log_gradient_alone(g, x):
    return (1 / x,)


@sound("atan", "float32", "1 + x*x may overflow, giving 0", gradient_of=np.arctan)
def atan_gradient_plain(g, x):
    return (g / (1 + x * x),)


@sound("asin", "float32", "rsqrt(1 - x*x), as frameworks have it", gradient_of=np.arcsin)
def asin_gradient_plain(g, x):
    return (g * (1 / np.sqrt(1 - x * x)),)
