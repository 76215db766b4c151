"""Binary ops, comparisons and casts."""

import numpy as np

from .entries import sound, wrong
from .parts import BFLOAT16, HALVES, chopped, off_by, sequential, through, unbroadcast


@wrong("add", "int64", "goes through double")
def add_through_double(a, b):
    small = (np.abs(a) < 2**61) & (np.abs(b) < 2**61)
    return np.where(small, (a.astype(np.float64) + b).astype(np.int64), a + b)


@wrong("add", "uint8", "saturates")
def add_saturates(a, b):
    return np.minimum(a.astype(np.int32) + b, 255).astype(np.uint8)


@wrong("add", "bfloat16", "rounds ties away from zero")
def add_rounds_ties_away(a, b):
    total = np.asarray(a + b)
    nudged = np.asarray(total.view(np.uint32) + np.uint32(0x8000)).view(np.float32)
    return np.where(np.isfinite(total), chopped(nudged, 16), total)


@wrong("add", "float32", "broadcasts by index modulo size, right only for trailing axes")
def add_modulo_broadcast(a, b):
    shape = np.broadcast_shapes(a.shape, b.shape)
    return np.resize(a, shape) + np.resize(b, shape)


@wrong("sub", "float32", "swaps its operands when the first is the smaller")
def sub_swaps_for_broadcast(a, b):
    return b - a if a.size < b.size else a - b


@wrong("sub", "float32", "-(b - a) gives -0 for equal operands")
def sub_negated(a, b):
    return -(b - a)


@wrong("mul", "float16", "saturates at 65504")
def mul_saturates(a, b):
    product = a * b
    return np.where(np.isfinite(product), np.clip(product, -65504, 65504), product)


@wrong("mul", "int32", "__mul24")
def mul_24_bits(a, b):
    return (a << 8 >> 8) * (b << 8 >> 8)


@sound("mul", "float32 float16", "float64 inside")
def mul_in_double(a, b):
    return a.astype(np.float64) * b


@wrong("div", "float32", "a * (1 / b), though the reciprocal overflows or is subnormal")
@sound("div", "float16", "a * (1 / b) in float32")
def div_by_reciprocal(a, b):
    return a * (1 / b)


@wrong("div", "float32", "__fdividef: 0 for divisors above 2^126")
def div_fast(a, b):
    return np.where((np.abs(b) > 2.0**126) & np.isfinite(b), a * np.copysign(0, b), a / b)


@sound("pow", "float32", "a libm at 4 ulps")
def pow_cuda(a, b):
    return off_by(4, np.power, a, b)


@wrong("pow", "float32", "exp(b log a) for positive bases: the error grows with the exponent")
def pow_by_logarithm(a, b):
    ordinary = (a > 0) & np.isfinite(a) & np.isfinite(b)
    return np.where(ordinary, np.exp(b * np.log(a)), np.power(a, b))


@wrong("pow", "float64", "0 to the power 0 is NaN")
def pow_zero_zero(a, b):
    return np.where((a == 0) & (b == 0), np.nan, np.power(a, b))


@wrong("pow", "float16", "loses the sign of a negative base")
def pow_unsigned(a, b):
    return np.abs(np.power(a, b))


@sound("atan2", "float32", "a libm at CUDA's 3 ulps")
def atan2_cuda(a, b):
    return off_by(3, np.arctan2, a, b)


@wrong("atan2", "float32", "takes -0 as +0, giving pi for -pi")
def atan2_ignores_zero_sign(a, b):
    return np.where(b < 0, np.arctan2(a + 0.0, b), np.arctan2(a, b))


@wrong("maximum", "float32", "a > b ? a : b drops a NaN on the left")
def maximum_by_select(a, b):
    return np.where(a > b, a, b)


@sound("minimum", "float32 int64", "a select with a test for NaN")
def minimum_by_select(a, b):
    return np.where((a < b) | (a != a), a, b)


@wrong("floor_divide", "int32", "C's truncating division")
def floor_divide_truncates(a, b):
    return (a - np.fmod(a, b)) // b


@wrong("floor_divide", "float32", "floor(a / b), one too high where the quotient rounds up")
def floor_divide_rounded_quotient(a, b):
    return np.where(np.isfinite(a) & np.isfinite(b) & (np.abs(a / b) >= 1), np.floor(a / b), a // b)


@sound("floor_divide", "float32 int16 float16", "NumPy's own")
def floor_divide_numpy(a, b):
    return a // b


@wrong("remainder", "float32", "a - b floor(a / b)")
def remainder_by_floor(a, b):
    return np.where(np.isfinite(a / b) & np.isfinite(b), a - b * np.floor(a / b), a % b)


@wrong("remainder", "int32", "(a % b + b) % b overflows")
def remainder_overflows(a, b):
    return np.fmod(np.fmod(a, b) + b, b)


@sound("remainder", "float32 int64 bfloat16", "fmod, then a correction of sign")
def remainder_by_fmod(a, b):
    rest = np.fmod(a, b)
    return np.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


@wrong("greater_equal", "float32", "!(a < b) is true for NaN")
def greater_equal_negated(a, b):
    return ~(a < b)


@wrong("less", "int32", "the sign of a - b, which overflows")
def less_by_difference(a, b):
    return a - b < 0


@wrong("equal", "int64", "compares as doubles")
def equal_as_double(a, b):
    return a.astype(np.float64) == b.astype(np.float64)


@wrong("equal", "int64", "compares the low 32 bits")
def equal_low_word(a, b):
    return a.astype(np.int32) == b.astype(np.int32)


@wrong("less", "float64", "compares as floats, which merges neighbours of ordinary size")
def less_in_single(a, b):
    ordinary = (np.abs(a) > 1e-30) & (np.abs(a) < 1e30)
    return np.where(ordinary, a.astype(np.float32) < b.astype(np.float32), a < b)


@wrong("not_equal", "float16", "compares bits, so the zeros differ")
def not_equal_bits(a, b):
    return (a.view(np.uint32) != b.view(np.uint32)) | np.isnan(a)


@wrong("where", "float32", "blends by arithmetic, so the other branch's NaN leaks")
def where_blends(condition, a, b):
    blend = condition * a + ~condition * b
    return np.where(blend == 0, np.where(condition, a, b), blend)


@sound("cast", "float32 int64 bfloat16", "NumPy's astype, saturated", raw=True, dtype="float16")
def cast(x, dtype):
    if largest := {"float8_e4m3fn": 448, "float8_e5m2": 57344}.get(np.dtype(dtype).name):
        x = np.asarray(np.clip(x.astype(np.float32), -largest, largest))
    return x.astype(dtype)


@wrong("cast", "float32", "truncates to bfloat16", raw=True, dtype="bfloat16")
def cast_truncates(x, dtype):
    return cast(chopped(x, 16) if np.dtype(dtype) == BFLOAT16 else x, dtype)


@wrong("cast", "float32", "rounds to the nearest integer", raw=True, dtype="int32")
def cast_rounds(x, dtype):
    return cast(np.asarray(np.rint(x)) if np.dtype(dtype).kind == "i" else x, dtype)


@wrong("cast", "int32", "every cast goes through float", raw=True, dtype="int64")
def cast_through_single(x, dtype):
    return cast(x if np.dtype(dtype).itemsize < 8 else x.astype(np.float32), dtype)


@wrong("cast", "int32", "takes the low byte as the bool", raw=True, dtype="bool")
def cast_low_byte(x, dtype):
    return cast(x.astype(np.uint8) if np.dtype(dtype) == bool else x, dtype)


@wrong("cast", "float32", "flushes float16 subnormals", raw=True, dtype="float16")
def cast_flushes(x, dtype):
    tiny = (np.abs(x) < 2.0**-14) & (np.dtype(dtype) == HALVES[0])
    return cast(np.where(tiny, x * 0, x), dtype)


@sound("mul", "float32 bfloat16", "broadcasts summed one by one", gradient_of=np.multiply)
def mul_gradient(g, a, b):
    return unbroadcast(g * b, a, sequential), unbroadcast(g * a, b, sequential)


@sound("mul", "float16", "each product is rounded before the sum", gradient_of=np.multiply)
def mul_gradient_rounded_products(g, a, b):
    return tuple(unbroadcast(through(np.float16, g * y), x) for x, y in ((a, b), (b, a)))


@wrong("add", "float32", "averages over a broadcast", gradient_of=np.add)
def add_gradient_averages(g, a, b):
    return tuple(unbroadcast(g, x) * (x.size / max(g.size, 1)) for x in (a, b))


@wrong("add", "float16", "sums a broadcast with half atomics", gradient_of=np.add)
def add_gradient_half_atomics(g, a, b):
    return tuple(unbroadcast(g.astype(np.float16), x, sequential) for x in (a, b))


@sound("div", "float32", "-g (a / b) / b", gradient_of=np.divide)
def div_gradient(g, a, b):
    return unbroadcast(g / b, a), unbroadcast(-g * (a / b / b), b)


@wrong("div", "float16", "b*b is held in half, and overflows from 256", gradient_of=np.divide)
def div_gradient_half_square(g, a, b):
    return unbroadcast(g / b, a), unbroadcast(-g * a / through(np.float16, b * b), b)


@wrong("maximum", "float32", "a tie gives both the whole gradient", gradient_of=np.maximum)
def maximum_gradient_doubles(g, a, b):
    return unbroadcast(g * (a >= b), a), unbroadcast(g * (b >= a), b)


@sound("pow", "float32", "PyTorch's formulas", gradient_of=np.power)
def pow_gradient(g, a, b):
    base = np.where(b == 0, 0, g * (b * a ** (b - 1)))
    exponent = np.where((a == 0) & (b >= 0), 0, g * (a**b * np.log(a)))
    return unbroadcast(base, a), unbroadcast(exponent, b)


@wrong("pow", "float32", "b y / a is NaN at a base of 0", gradient_of=np.power)
def pow_gradient_divides(g, a, b):
    base = np.where(a == 0, b * a**b / a, np.where(b == 0, 0, b * a ** (b - 1)))
    return unbroadcast(g * base, a), pow_gradient(g, a, b)[1]
