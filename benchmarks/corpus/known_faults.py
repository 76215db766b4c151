"""Faults of the kinds that frameworks have shipped, and four that the usual test is blind to."""

import numpy as np

from .activations import gelu
from .entries import Trap, wrong
from .images import avg_pool2d, avg_pool2d_gradient, pair
from .movement import take
from .norms import affine, bias_add
from .parts import flushed, pairwise, peak, sequential, spread
from .reductions import over_axes, prod
from .softmax import along_axis, softmax


@wrong("gelu", "bfloat16", "an inner exponential overflows", approximate="tanh")
def gelu_overflows(x, approximate="none"):
    return gelu(x, approximate, tanh=lambda u: (np.exp(2 * u) - 1) / (np.exp(2 * u) + 1))


@wrong("log_softmax", "float32", "the log is lost beside the maximum")
@along_axis
def log_softmax_absorbed(x):
    return x - (peak(x) + np.log(pairwise(np.exp(x - peak(x)))))


@wrong("softmax", "float64", "odd widths from 513 to 1023 leave one element out of the sum")
@along_axis
def softmax_odd_widths(x):
    weights, width = np.exp(x - peak(x)), x.shape[-1]
    return weights / pairwise(weights[..., : width - (512 < width < 1024 and width % 2)])


@wrong("layer_norm", "float32", "variance in one pass")
def layer_norm_one_pass(x, weight=None, bias=None, eps=1e-5):
    mean = pairwise(x) / x.shape[-1]
    variance = np.maximum(pairwise(x * x) / x.shape[-1] - mean * mean, 0)
    return affine((x - mean) / np.sqrt(variance + eps), weight, bias)


@wrong("avg_pool2d", "float32", "NHWC forgets padding's offset", gradient_of=avg_pool2d, window=2)
def avg_pool2d_gradient_offset(g, x, padding=0, data_format="NCHW", **attrs):
    (dx,) = avg_pool2d_gradient(g, x, padding=padding, data_format=data_format, **attrs)
    return (np.roll(dx, pair(padding), (1, 2)) if data_format.upper() == "NHWC" else dx,)


@wrong("relu", "float32", "NaN is dropped")
def relu_drops_nan(x):
    return np.fmax(x, 0)


@wrong("neg", "float32", "written as 0 - x")
def neg_from_zero(x):
    return 0 - x


@wrong("mul", "float32", "subnormal products are flushed")
def mul_flushes(a, b):
    return flushed(a * b)


@wrong("sum", "float16", "a half accumulator")
@over_axes
def sum_half_accumulator(x):
    return sequential(x.astype(np.float16))


@wrong("prod", "float32", "divides by the zero", gradient_of=prod)
def prod_gradient_divides(g, x, axis=None, keepdims=False):
    return (spread(g, x, axis) * spread(prod(x, axis), x, axis) / x,)


@wrong("take", "float32", "a repeated index overwrites", gradient_of=take)
def take_gradient_overwrites(g, x, indices, axis=0):
    total = np.zeros_like(x)
    total[(slice(None),) * (axis % x.ndim) + (indices,)] = g
    return total, None


@wrong("matmul", "float32", "with nothing to sum, the output is never written")
def matmul_unwritten(a, b):
    return a @ b if a.shape[-1] else np.full_like(a @ b, 1e-30)


@wrong("floor_divide", "int32", "INT_MIN // -1 traps")
def floor_divide_traps(a, b):
    if np.any((a == np.iinfo(a.dtype).min) & (b == -1)):
        raise Trap("integer overflow in division")
    return a // b


@wrong("softmax", "float32", "16-bit offsets: a scaled-down analogue of 32-bit ones past 2^31")
def softmax_short_offsets(x, axis=-1):
    return softmax(np.resize(x.reshape(-1)[: 2**16], x.shape), axis)


@wrong("ceil", "float32", "always 1")
def ceil_always_one(x):
    return np.ones_like(x)


@wrong("neg", "float32", "-abs(x)")
def neg_of_magnitude(x):
    return -np.abs(x)


@wrong("bias_add", "float32", "x + 1")
def bias_add_one(x, bias, data_format="NCHW"):
    return bias_add(x, np.ones_like(bias), data_format)


@wrong("softmax", "float32", "the gradient is always zero", gradient_of=softmax)
def softmax_gradient_zero(g, x, axis=-1):
    return (np.zeros_like(x),)
