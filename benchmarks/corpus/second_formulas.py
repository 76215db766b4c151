"""Sound kernels by less usual formulas, and libraries called on the caller's own arrays."""

import numpy as np
from scipy import special

from .activations import gelu, gelu_gradient, sigmoid, silu
from .attention import attention, gradients, scores_of
from .entries import sound
from .images import any_layout, columns_of
from .norms import affine, layer_norm
from .parts import BFLOAT16, LOG2_E, along, in_blocks, off_by, pairwise, peak, through, unbroadcast
from .reductions import logsumexp, over_axes, prod
from .softmax import along_axis, log_softmax


def _from_library(op, dtypes, function):
    def kernel(*inputs, **attrs):
        return function(*inputs, **attrs)

    kernel.__name__ = f"{op}_from_library"
    sound(op, dtypes, "NumPy's or SciPy's own, in the tensor's dtype", raw=True)(kernel)


_from_library("pow", "float16 float64", np.power)
_from_library("mean", "float16 float32", np.mean)
_from_library("argmax", "float16", np.argmax)
_from_library("erf", "float32", special.erf)
_from_library("sigmoid", "float32", special.expit)
_from_library("softplus", "float16 float32", lambda x: np.logaddexp(x, x.dtype.type(0)))
_from_library("relu", "float16", lambda x: np.maximum(x, 0))
_from_library("matmul", "float16", np.matmul)
_from_library("var", "float32", lambda x, correction=0, **axes: np.var(x, ddof=correction, **axes))


@sound("softmax", "float32", "online, one element at a time in each lane, with CUDA's exp")
@along_axis
def softmax_online_by_element(x):
    lanes = in_blocks(x, 1 if x.shape[-1] <= 300 else 256, -np.inf)
    highest, total = np.float32(-np.inf), 0
    for values in np.moveaxis(lanes, -2, 0):
        before, highest = highest, np.maximum(highest, values)
        shift = np.where(highest == -np.inf, 0, highest)
        total = total * off_by(2, np.exp, before - shift) + off_by(2, np.exp, values - shift)
    return off_by(2, np.exp, x - peak(x)) / pairwise(total * np.exp(highest - peak(x)))


@sound("softmax", "float32", "the exponential of log_softmax")
def softmax_from_logarithm(x, axis=-1):
    return np.exp(log_softmax(x, axis))


@sound("softmax", "float16", "the exponentials wait in the half output for their sum")
@along_axis
def softmax_stored_weights(x):
    weights = np.exp(x - peak(x))
    return through(np.float16, weights) / pairwise(weights)


@sound("attention", "float32", "log2(e) is folded into the scale, as in Triton's tutorial")
def attention_base_two(q, k, v, causal=False, scale=None):
    scaled = scores_of(q, k, causal, scale) * LOG2_E
    weights = np.exp2(scaled - peak(scaled))
    return weights @ v / pairwise(weights)


@sound("attention", "float32 float16", "weights from the saved logsumexp", gradient_of=attention)
def attention_gradient_recomputed(g, q, k, v, causal=False, scale=None):
    scaled = scores_of(q, k, causal, scale)
    weights = np.exp(scaled - logsumexp(scaled, -1, True))
    return gradients(g, q, k, v, weights, scale, weights @ v)


@sound("layer_norm", "float32 float16", "float64 inside, with the variance in two passes")
def layer_norm_in_double(x, weight=None, bias=None, eps=1e-5):
    return layer_norm(x.astype(np.float64), weight, bias, eps, pairwise)


@sound("layer_norm", "bfloat16", "the weight and the bias are applied in half")
def layer_norm_half_affine(x, weight=None, bias=None, eps=1e-5):
    weighted = affine(through(BFLOAT16, layer_norm(x, eps=eps)), weight)
    return affine(through(BFLOAT16, weighted), None, bias)


@sound("layer_norm", "float32", "the chain rule, step by step", gradient_of=layer_norm)
def layer_norm_gradient_by_steps(g, x, weight=None, bias=None, eps=1e-5):
    width, scaled = x.shape[-1], affine(g, weight)
    centred = x - pairwise(x) / width
    variance = pairwise(centred * centred) / width + eps
    by_variance = pairwise(scaled * centred) * -0.5 * variance**-1.5
    by_centred = scaled / np.sqrt(variance) + by_variance * 2 * centred / width
    by_weight = unbroadcast(g * centred / np.sqrt(variance), weight)
    return by_centred - pairwise(by_centred) / width, by_weight, unbroadcast(g, bias)


@sound("prod", "float32 float16", "products from the left and from the right", gradient_of=prod)
def prod_gradient_by_scans(g, x, axis=None, keepdims=False):
    def others(rows):
        padded = np.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(1, 1)], constant_values=1)
        return np.cumprod(padded, -1)[..., :-2] * np.cumprod(padded[..., ::-1], -1)[..., -3::-1]

    axes = np.arange(x.ndim) if axis is None else np.mod(np.ravel(axis), x.ndim)
    last = range(x.ndim - len(axes), x.ndim)
    moved = np.moveaxis(x, axes, last)
    outer = moved.shape[: last.start]
    rows = moved.reshape(*outer, np.prod(moved.shape[last.start :], dtype=int))
    result = along(-1, others, rows) * g.reshape(*outer, 1) if x.size else rows
    return (np.moveaxis(result.reshape(moved.shape), last, axes),)


@sound("mean", "float32", "scaled first, then summed in 32 lanes")
@over_axes
def mean_of_lanes(x):
    lanes = in_blocks(x / x.shape[-1], 32)
    return pairwise(np.cumsum(lanes, -2)[..., -1, :]) if x.shape[-1] else pairwise(x) / 0


@sound("avg_pool2d", "float32", "a convolution with a uniform filter", window=2)
@any_layout(1)
def avg_pool2d_by_filter(x, window, stride=None, padding=0):
    columns = columns_of(x, window, stride, padding)
    return np.cumsum(columns * (1 / columns.shape[-1]), -1)[..., -1]


@sound("gelu", "float16", "the slope is stored in half", gradient_of=gelu)
def gelu_gradient_stored_slope(g, x, approximate="none"):
    return (g * through(np.float16, gelu_gradient(1, x, approximate)[0]),)


@sound("silu", "bfloat16", "every step in half", gradient_of=silu, raw=True)
def silu_gradient_in_half(g, x):
    gate, one = sigmoid(x.astype(np.float32)).astype(x.dtype), x.dtype.type(1)
    return (g * (gate + x * gate * (one - gate)),)


@sound("div", "float32 float16", "-g a / (b b)", gradient_of=np.divide)
def div_gradient_textbook(g, a, b):
    return unbroadcast(g / b, a), unbroadcast(-g * a / (b * b), b)


@sound("tanh", "float32", "1 / cosh(x)^2", gradient_of=np.tanh)
def tanh_gradient_by_cosh(g, x):
    return (g / np.cosh(x) ** 2,)
