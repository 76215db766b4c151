"""Activations, and the faults of indexing and state that any elementwise kernel can have."""

import math

import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy import special

from .entries import sound, wrong
from .parts import LOG2_E, leading, through

_ROOT_TWO_OVER_PI = math.sqrt(2 / math.pi)


def _gelu_inner(x, cubic=0.044715):
    return _ROOT_TWO_OVER_PI * (x + cubic * x * x * x)


@sound("gelu", "float32 float16 float64", "the textbook formulas")
def gelu(x, approximate="none", tanh=np.tanh, cubic=0.044715):
    if approximate == "tanh":
        return 0.5 * x * (1 + tanh(_gelu_inner(x, cubic)))
    return 0.5 * x * (1 + special.erf(x * math.sqrt(0.5)))


@sound("gelu", "float32 bfloat16", "erfc, and a sigmoid for the tanh form")
def gelu_by_erfc(x, approximate="none"):
    if approximate == "tanh":
        return x / (1 + np.exp(-2 * _gelu_inner(x)))
    return 0.5 * x * special.erfc(-x * math.sqrt(0.5))


@wrong("gelu", "float32 float16", "always takes the tanh form")
def gelu_always_tanh(x, approximate="none"):
    return gelu(x, "tanh")


@wrong("gelu", "float32", "0.0447 for 0.044715", approximate="tanh")
def gelu_short_constant(x, approximate="none"):
    return gelu(x, approximate, cubic=0.0447)


@wrong("gelu", "bfloat16", "x * sigmoid(1.702 x)")
def gelu_quick(x, approximate="none"):
    return gelu(x, "tanh") if approximate == "tanh" else x * special.expit(1.702 * x)


@sound("gelu", "float32 bfloat16", "the textbook formulas", gradient_of=gelu)
def gelu_gradient(g, x, approximate="none", cubic=3 * 0.044715):
    if approximate == "tanh":
        x = np.clip(x, -20, 20)
        t = np.tanh(_gelu_inner(x))
        slope = _ROOT_TWO_OVER_PI * (1 + cubic * x * x)
        return (g * (0.5 * (1 + t) + 0.5 * x * (1 - t * t) * slope),)
    density = np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
    return (g * (0.5 * (1 + special.erf(x * math.sqrt(0.5))) + x * density),)


@wrong("gelu", "float16", "the erf form's gradient for both", gradient_of=gelu, approximate="tanh")
def gelu_gradient_of_other_form(g, x, approximate="none"):
    return gelu_gradient(g, x)


@wrong("gelu", "bfloat16", "the cube's factor 3 is lost", gradient_of=gelu, approximate="tanh")
def gelu_gradient_without_three(g, x, approximate="none"):
    return gelu_gradient(g, x, approximate, cubic=0.044715)


@sound("sigmoid", "float32 float64 bfloat16", "1 / (1 + exp(-x)), 0 where exp overflows")
def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@sound("sigmoid", "float16", "exp2 and a reciprocal")
def sigmoid_by_exp2(x):
    return 1 / (1 + np.exp2(-x * LOG2_E))


@wrong("sigmoid", "float32", "exp(x) / (1 + exp(x)) is NaN for large x")
def sigmoid_overflows(x):
    return np.exp(x) / (1 + np.exp(x))


@wrong("sigmoid", "float32", "clamps its argument to 20 either way")
def sigmoid_clamped(x):
    return sigmoid(np.clip(x, -20, 20))


@wrong("sigmoid", "float32", "(1 + tanh(x/2)) / 2 has no relative accuracy for negative x")
def sigmoid_by_tanh(x):
    return 0.5 + 0.5 * np.tanh(0.5 * x)


@sound("sigmoid", "float16", "y (1 - y) from the rounded output", gradient_of=sigmoid)
def sigmoid_gradient_from_output(g, x):
    y = through(np.float16, sigmoid(x))
    return (g * y * (1 - y),)


@sound("silu", "float32 float16", "x times a sigmoid")
def silu(x):
    return x * sigmoid(x)


@wrong("silu", "float16", "the exponential is held in half, and overflows below -11")
def silu_half_exponential(x):
    return x / (1 + through(np.float16, np.exp(-x)))


@sound("silu", "float32", "s (1 + x (1 - s))", gradient_of=silu)
def silu_gradient(g, x):
    return (g * sigmoid(x) * (1 + x * (1 - sigmoid(x))),)


@sound("softplus", "float32 float64", "x itself above 20, as in PyTorch")
def softplus(x, threshold=20):
    return np.where(x > threshold, x, np.log1p(np.exp(x)))


@sound("softplus", "float32 bfloat16", "max(x, 0) + log1p(exp(-|x|))")
def softplus_symmetric(x):
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


@wrong("softplus", "float32", "x itself above 10")
def softplus_low_threshold(x):
    return softplus(x, 10)


@wrong("softplus", "float32", "log(1 + exp(x)) is 0 below -17")
def softplus_without_log1p(x):
    return np.where(x > 20, x, np.log(1 + np.exp(x)))


@sound("elu", "float32 float16", "expm1")
def elu(x, alpha=1.0):
    return np.where(x > 0, x, alpha * np.expm1(x))


@sound("elu", "float32", "exp(x) - 1, which is the textbook's formula for this op")
def elu_textbook(x, alpha=1.0):
    return np.where(x > 0, x, np.where(x == 0, alpha * x, alpha * (np.exp(x) - 1)))


@wrong("elu", "float32", "y + 1 for y + alpha", gradient_of=elu)
def elu_gradient_without_alpha(g, x, alpha=1.0):
    return (np.where(x > 0, g, g * (elu(x, alpha) + 1)),)


@sound("elu", "float32", "y + alpha, from the output", gradient_of=elu)
def elu_gradient_from_output(g, x, alpha=1.0):
    return (np.where(x > 0, g, g * (elu(x, alpha) + alpha)),)


@sound("leaky_relu", "float32 bfloat16", "a select")
def leaky_relu(x, negative_slope=0.01):
    return np.where(x > 0, x, x * negative_slope)


@wrong("leaky_relu", "float32", "max(x, slope x) needs a slope of at most 1")
def leaky_relu_by_maximum(x, negative_slope=0.01):
    return np.where(x == 0, x * negative_slope, np.maximum(x, x * negative_slope))


@wrong("leaky_relu", "float64", "the slope is a float parameter")
def leaky_relu_single_slope(x, negative_slope=0.01):
    return leaky_relu(x, float(np.float32(negative_slope)))


@wrong("leaky_relu", "float32", "the positive branch at 0", gradient_of=leaky_relu)
def leaky_relu_gradient_at_zero(g, x, negative_slope=0.01):
    return (np.where(x >= 0, g, g * negative_slope),)


@sound("relu", "float32 int8", "x < 0 ? 0 : x, which keeps -0")
def relu(x):
    return np.where(x < 0, 0, x)


@wrong("relu", "float32", "x * (x > 0) is NaN at -inf")
def relu_by_mask(x):
    return x * (x > 0)


@sound("clip", "float32 int32", "two selects")
def clip(x, min=None, max=None):
    x = x if min is None else np.where(x < min, x.dtype.type(min), x)
    return x if max is None else np.where(x > max, x.dtype.type(max), x)


@wrong("clip", "float32", "a bound of 0 is taken as absent", min=0.25, max=0.75)
def clip_ignores_zero_bound(x, min=None, max=None):
    return clip(x, min or None, max or None)


@wrong("clip", "float32", "an absent bound is FLT_MAX", min=0.25, max=0.75)
def clip_finite_default(x, min=None, max=None):
    largest = np.finfo(x.dtype).max
    return clip(x, -largest if min is None else min, largest if max is None else max)


@wrong("clip", "float32", "no gradient at the bounds", gradient_of=clip, min=0.25, max=0.75)
def clip_gradient_open(g, x, min=None, max=None):
    inside = (x > (-np.inf if min is None else min)) & (x < (np.inf if max is None else max))
    return (np.where(inside, g, 0),)


@wrong("relu", "float32", "float4 loads with no scalar tail")
def relu_without_tail(x):
    return leading(relu(x), x.size // 4 * 4, 0)


@wrong("relu", "float16", "the tail is lost only past the first block of 1024")
def relu_without_late_tail(x):
    return leading(relu(x), max(1024, x.size // 8 * 8), x)


@wrong("neg", "float32", "at most 256 blocks of 256 threads, and no grid-stride loop")
def neg_capped_grid(x):
    return leading(-x, 256 * 256, 0)


@wrong("neg", "float32", "at most 1024 blocks of 1024 threads, and no grid-stride loop")
def neg_capped_large_grid(x):
    return leading(-x, 1024 * 1024, 0)


@wrong("square", "int32", "skips the last element when it fills a block of 512 exactly")
def square_block_boundary(x):
    return leading(x * x, x.size - (x.size > 0 and x.size % 512 == 0), 0)


@wrong("sigmoid", "float32", "tensors of over 100,000 elements take a half-precision path")
def sigmoid_large_path(x):
    return through(np.float16, sigmoid(x)) if x.size > 100_000 else sigmoid(x)


@wrong("neg", "float32", "reads a transposed tensor in memory order", raw=True)
def neg_memory_order(x):
    return np.asarray(-x.ravel("K").reshape(x.shape))


@wrong("neg", "float32", "honours every stride but the last", raw=True)
def neg_dense_rows(x):
    if x.size > 1 and x.strides[-1] > x.itemsize and x.strides[-1] == min(x.strides):
        x = as_strided(x, strides=(*x.strides[:-1], x.itemsize))
    return np.asarray(-x)


@wrong("abs", "float32", "rounds a dense view's address down to 16 bytes", raw=True)
def abs_assumes_alignment(x):
    skipped = x.ctypes.data % 16 // x.itemsize if x.flags.c_contiguous else 0
    return np.asarray(np.abs(np.roll(x, skipped)))


@wrong("relu", "float32", "works in place", raw=True)
def relu_in_place(x):
    if x.flags.writeable:
        x[x < 0] = 0
    return relu(x)


_BUFFERS = {}


@sound("square", "float32", "writes to one static buffer, as under a CUDA graph", raw=True)
def square_reuses_output(x):
    return np.multiply(x, x, out=_BUFFERS.setdefault(x.shape, np.empty(x.shape, x.dtype)))


_SLOPES = {}


@wrong("leaky_relu", "float32", "its compile cache is keyed by shape, with the slope baked in")
def leaky_relu_stale_slope(x, negative_slope=0.01):
    return leaky_relu(x, _SLOPES.setdefault(x.shape, negative_slope))


@wrong("square", "float16", "returns float32", raw=True)
def square_stays_wide(x):
    return np.asarray(np.square(x.astype(np.float32)))


@wrong("neg", "float64", "a 0-d tensor comes back with one axis")
def neg_gains_an_axis(x):
    return -np.atleast_1d(x)
