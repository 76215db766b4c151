"""Normalisations, and bias_add."""

import numpy as np

from .entries import sound, wrong
from .parts import BFLOAT16, block_strided, in_blocks, pairwise, sequential, through, unbroadcast
from .reductions import welford


def affine(y, weight, bias=None):
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


def _mean(x, total=pairwise):
    return total(x) / x.shape[-1]


def _centred(x, total=pairwise):
    """The deviations from the mean, and the variance."""
    deviations = x - _mean(x, total)
    return deviations, _mean(deviations * deviations, total)


@sound("layer_norm", "float32 float16 float64", "two passes by a block")
def layer_norm(x, weight=None, bias=None, eps=1e-5, total=block_strided):
    deviations, variance = _centred(x, total)
    return affine(deviations * (1 / np.sqrt(variance + eps)), weight, bias)


@sound("layer_norm", "float32", "two passes, one by one")
def layer_norm_sequential(x, weight=None, bias=None, eps=1e-5):
    return layer_norm(x, weight, bias, eps, sequential)


@sound("layer_norm", "float32 bfloat16", "Welford")
def layer_norm_welford(x, weight=None, bias=None, eps=1e-5):
    centre, squares = welford(x)
    return affine((x - centre) / np.sqrt(squares / x.shape[-1] + eps), weight, bias)


@sound("layer_norm", "float32", "x * scale + shift, as PyTorch's CPU kernel")
def layer_norm_folded(x, weight=None, bias=None, eps=1e-5):
    scale = 1 / np.sqrt(_centred(x)[1] + eps)
    return affine(x * scale - _mean(x) * scale, weight, bias)


@wrong("layer_norm", "float32 bfloat16", "eps is added to the deviation")
def layer_norm_eps_outside(x, weight=None, bias=None, eps=1e-5):
    deviations, variance = _centred(x)
    return affine(deviations / (np.sqrt(variance) + eps), weight, bias)


@wrong("layer_norm", "float16", "eps is fixed at 1e-5")
def layer_norm_fixed_eps(x, weight=None, bias=None, eps=1e-5):
    return layer_norm(x, weight, bias)


@wrong("layer_norm", "float16", "the mean is held in half")
def layer_norm_half_mean(x, weight=None, bias=None, eps=1e-5):
    deviations = x - through(np.float16, _mean(x))
    return affine(deviations / np.sqrt(_mean(deviations * deviations) + eps), weight, bias)


@wrong("layer_norm", "float32", "the zeros that pad rows over 128 count as deviations")
def layer_norm_counts_padding(x, weight=None, bias=None, eps=1e-5):
    deviations, variance = _centred(x)
    padding = -x.shape[-1] % 128 if x.shape[-1] > 128 else 0
    variance = variance + _mean(x) ** 2 * padding / x.shape[-1]
    return affine(deviations / np.sqrt(variance + eps), weight, bias)


@wrong("layer_norm", "float32", "the bias is added only with a weight")
def layer_norm_needs_weight(x, weight=None, bias=None, eps=1e-5):
    return layer_norm(x, weight, None if weight is None else bias, eps)


@sound("layer_norm", "float32 float16", "the textbook formula", gradient_of=layer_norm)
def layer_norm_gradient(g, x, weight=None, bias=None, eps=1e-5, total=sequential):
    deviations, variance = _centred(x)
    scale = 1 / np.sqrt(variance + eps)
    normal, scaled = deviations * scale, affine(g, weight)
    dx = scale * (scaled - _mean(scaled) - normal * _mean(scaled * normal))
    return dx, unbroadcast(g * normal, weight, total), unbroadcast(g, bias, total)


@wrong("layer_norm", "float32", "the weight is applied last", gradient_of=layer_norm)
def layer_norm_gradient_late_weight(g, x, weight=None, bias=None, eps=1e-5):
    dx = affine(layer_norm_gradient(g, x, eps=eps)[0], weight)
    return dx, *layer_norm_gradient(g, x, weight, bias, eps)[1:]


@wrong("layer_norm", "float32", "parameter gradients cover 1024 rows", gradient_of=layer_norm)
def layer_norm_gradient_few_rows(g, x, weight=None, bias=None, eps=1e-5):
    return layer_norm_gradient(g, x, weight, bias, eps, lambda rows: pairwise(rows[..., :1024]))


@wrong("layer_norm", "bfloat16", "parameter gradients by half atomics", gradient_of=layer_norm)
def layer_norm_gradient_half_atomics(g, x, weight=None, bias=None, eps=1e-5):
    return layer_norm_gradient(g, x, weight, bias, eps, _bfloat16_atomics)


def _bfloat16_atomics(x):
    return sequential(in_blocks(x, 16).sum(-1).astype(BFLOAT16)).astype(np.float32)


@sound("rms_norm", "float32 float16", "a reciprocal square root")
def rms_norm(x, weight=None, eps=1e-5):
    return affine(x * (1 / np.sqrt(_mean(x * x, block_strided) + eps)), weight)


@sound("rms_norm", "bfloat16", "rounded before the weight, as in Llama")
def rms_norm_rounded_early(x, weight=None, eps=1e-5):
    return affine(through(BFLOAT16, rms_norm(x, eps=eps)), weight)


@wrong("rms_norm", "float16", "squares in half, which overflow from 256")
def rms_norm_half_squares(x, weight=None, eps=1e-5):
    return affine(x / np.sqrt(_mean(through(np.float16, x * x)) + eps), weight)


@wrong("rms_norm", "bfloat16", "max(mean, eps) for mean + eps")
def rms_norm_eps_as_floor(x, weight=None, eps=1e-5):
    return affine(x / np.sqrt(np.maximum(_mean(x * x), eps)), weight)


@wrong("rms_norm", "float64", "eps is a float parameter")
def rms_norm_single_eps(x, weight=None, eps=1e-5):
    return rms_norm(x, weight, float(np.float32(eps)))


@sound("rms_norm", "float32", "the textbook formula", gradient_of=rms_norm)
def rms_norm_gradient(g, x, weight=None, eps=1e-5):
    scale = 1 / np.sqrt(_mean(x * x) + eps)
    normal, scaled = x * scale, affine(g, weight)
    return scale * (scaled - normal * _mean(scaled * normal)), unbroadcast(g * normal, weight)


@wrong("rms_norm", "float32", "the backward pass has the default eps", gradient_of=rms_norm)
def rms_norm_gradient_fixed_eps(g, x, weight=None, eps=1e-5):
    return rms_norm_gradient(g, x, weight)


def _per_channel(x, data_format, *vectors):
    trailing = 0 if data_format.upper() == "NHWC" else x.ndim - 2
    return [None if each is None else each.reshape(len(each), *[1] * trailing) for each in vectors]


@sound("batch_norm", "float32 float16", "folded into one scale and one shift")
def batch_norm(x, mean, var, weight=None, bias=None, eps=1e-5, data_format="NCHW"):
    mean, var, weight, bias = _per_channel(x, data_format, mean, var, weight, bias)
    scale = affine(1 / np.sqrt(var + eps), weight)
    return x * scale + affine(-mean * scale, None, bias)


@wrong("batch_norm", "float32", "NHWC leaves eps out")
def batch_norm_without_eps(x, mean, var, weight=None, bias=None, eps=1e-5, data_format="NCHW"):
    eps = 0 if data_format.upper() == "NHWC" else eps
    return batch_norm(x, mean, var, weight, bias, eps, data_format)


@wrong("batch_norm", "float16", "the folded scale and shift are held in half")
def batch_norm_half_shift(x, mean, var, weight=None, bias=None, eps=1e-5, data_format="NCHW"):
    mean, var, weight, bias = _per_channel(x, data_format, mean, var, weight, bias)
    scale = through(np.float16, affine(1 / np.sqrt(var + eps), weight))
    return x * scale + through(np.float16, affine(-mean * scale, None, bias))


@sound("bias_add", "float16 int16", "a broadcast")
def bias_add(x, bias, data_format="NCHW"):
    return x + _per_channel(x, data_format, bias)[0]


@wrong("bias_add", "float32", "finds the channel axis by its size, last axis first")
def bias_add_guesses_layout(x, bias, data_format="NCHW"):
    return bias_add(x, bias, "NHWC" if x.shape[-1] == len(bias) else data_format)


@wrong("bias_add", "float32", "its shared copy of the bias holds 1024 channels")
def bias_add_short_cache(x, bias, data_format="NCHW"):
    return bias_add(x, np.resize(bias[:1024], bias.shape), data_format)


@sound("bias_add", "float32 float16", "summed one by one", gradient_of=bias_add)
def bias_add_gradient(g, x, bias, data_format="NCHW", total=sequential):
    return g, unbroadcast(g, *_per_channel(x, data_format, bias), total).reshape(bias.shape)


@wrong("bias_add", "bfloat16", "blocks are joined by half atomics", gradient_of=bias_add)
def bias_add_gradient_half_atomics(g, x, bias, data_format="NCHW"):
    return bias_add_gradient(g, x, bias, data_format, _bfloat16_atomics)
