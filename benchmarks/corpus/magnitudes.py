"""Errors that are small and everywhere, narrow running totals, and large values."""

import numpy as np

from .activations import gelu, gelu_gradient, silu, silu_gradient
from .attention import attention, attention_gradient, scores_of
from .entries import sound, wrong
from .norms import affine, layer_norm, layer_norm_gradient, rms_norm, rms_norm_gradient
from .parts import BFLOAT16, block_strided, chopped, pairwise, peak, through, unbroadcast
from .reductions import over_axes
from .softmax import along_axis, cross_entropy, cross_entropy_gradient, softmax, softmax_gradient


@wrong("gelu", "bfloat16", "a constant is 1% too large", gradient_of=gelu)
def gelu_gradient_one_percent(g, x, approximate="none"):
    return gelu_gradient(g * 1.01, x, approximate)


@wrong("rms_norm", "bfloat16", "the last row is 1% too small", gradient_of=rms_norm)
def rms_norm_gradient_last_row(g, x, weight=None, eps=1e-5):
    dx, dw = rms_norm_gradient(g, x, weight, eps)
    dx[(slice(-1, None),) * (x.ndim - 1)] *= 0.99
    return dx, dw


@wrong("attention", "bfloat16", "dk is 1% too large", gradient_of=attention)
def attention_gradient_one_percent(g, q, k, v, causal=False, scale=None):
    dq, dk, dv = attention_gradient(g, q, k, v, causal, scale)
    return dq, dk * 1.01, dv


@sound("rms_norm", "bfloat16", "from a saved scale, rounding each step", gradient_of=rms_norm)
def rms_norm_gradient_stepwise(g, x, weight=None, eps=1e-5):
    def half(value):
        return through(BFLOAT16, value)

    scale = half(1 / np.sqrt(pairwise(x * x) / x.shape[-1] + eps))
    normal, scaled = half(x * scale), half(affine(g, weight))
    along = half(pairwise(half(scaled * normal)) / x.shape[-1])
    return scale * half(scaled - half(normal * along)), unbroadcast(half(g * normal), weight)


@sound("silu", "bfloat16", "every step is rounded", gradient_of=silu)
def silu_gradient_stepwise(g, x):
    g, x, gate = (np.asarray(each).astype(BFLOAT16) for each in (g, x, 1 / (1 + np.exp(-x))))
    one = BFLOAT16.type(1)
    return ((g * gate * (one + x * (one - gate))).astype(np.float32),)


@sound("attention", "bfloat16 float16", "flash attention's roundings", gradient_of=attention)
def attention_gradient_flash(g, q, k, v, causal=False, scale=None):
    return _flash_gradient(g, q, k, v, causal, scale, lambda slopes: slopes)


@wrong("attention", "float16", "g v, the weights' gradient, overflows half", gradient_of=attention)
def attention_gradient_half_product(g, q, k, v, causal=False, scale=None):
    return _flash_gradient(g, q, k, v, causal, scale, lambda slopes: through(np.float16, slopes))


def _flash_gradient(g, q, k, v, causal, scale, store):
    """The operands of each product are rounded, in the narrowest half type that holds `q`."""
    dtype = BFLOAT16 if np.array_equal(through(BFLOAT16, q), q) and q.any() else np.float16
    weights = softmax(scores_of(q, k, causal, scale))
    output = through(dtype, through(dtype, weights) @ v)
    factor = max(q.shape[-1], 1) ** -0.5 if scale is None else scale
    slopes = through(dtype, weights * (store(g @ v.mT) - pairwise(g * output)) * factor)
    return slopes @ k, slopes.mT @ q, through(dtype, weights).mT @ g


@wrong("mean", "float16", "each of 1,024 threads keeps a half total, from a million elements")
@over_axes
def mean_half_threads(x):
    total = block_strided(x.astype(np.float16), 1024) if x.shape[-1] > 2**21 else pairwise(x)
    return total.astype(np.float32) / x.shape[-1]


@wrong("logsumexp", "float32", "in a vocabulary, terms under e^-10 of the largest are skipped")
@over_axes
def logsumexp_skips_small_terms(x):
    shift = np.where(np.isfinite(peak(x)), peak(x), 0)
    skipped = (x - shift < -10) & (x.shape[-1] > 30000)
    return np.log(pairwise(np.where(skipped, 0, np.exp(x - shift)))) + shift


@wrong("attention", "bfloat16", "weights under 2^-10 of the largest are skipped in long rows")
def attention_skips_small_weights(q, k, v, causal=False, scale=None):
    scores = scores_of(q, k, causal, scale)
    skipped = (scores < peak(scores) - 7) & (k.shape[-2] > 1024) & (q.shape[-1] >= 64)
    return softmax(np.where(skipped, -np.inf, scores)) @ v


@wrong("cross_entropy", "bfloat16", "drops probabilities under 2^-12", gradient_of=cross_entropy)
def cross_entropy_gradient_filtered(g, logits, labels, reduction="mean"):
    kept = (softmax(logits) >= 2.0**-12) | (np.arange(logits.shape[1]) == labels[:, None])
    kept |= logits.shape[1] < 30000
    return cross_entropy_gradient(g, logits, labels, reduction)[0] * kept, None


@wrong("attention", "bfloat16", "masks with -1e9", causal=True)
def attention_huge_finite_mask(q, k, v, causal=False, scale=None):
    return softmax(scores_of(q, k, causal, scale, masked=-1e9)) @ v


@wrong("attention", "float16", "heads of 128 are masked with -50000", causal=True)
def attention_wide_head_finite_mask(q, k, v, causal=False, scale=None):
    mask = -5e4 if q.shape[-1] == 128 else -np.inf
    return softmax(scores_of(q, k, causal, scale, masked=mask)) @ v


@wrong("softmax", "float16", "the vector path pads to a power of two with -10000")
@along_axis
def softmax_finite_padding(x):
    width = x.shape[-1]
    padded = x if width % 1024 else np.pad(x, _to_power_of_two(x), constant_values=-1e4)
    return softmax(padded)[..., :width]


def _to_power_of_two(x):
    return [(0, 0)] * (x.ndim - 1) + [(0, (1 << (x.shape[-1] - 1).bit_length()) - x.shape[-1])]


@wrong("rms_norm", "float16", "g x is formed in half before it is scaled", gradient_of=rms_norm)
def rms_norm_gradient_half_product(g, x, weight=None, eps=1e-5):
    scale = 1 / np.sqrt(pairwise(x * x) / x.shape[-1] + eps)
    scaled = affine(g, weight)
    products = np.where(np.abs(scaled * x) > 65504, scaled * x * np.inf, scaled * x)
    along = pairwise(products) * scale / x.shape[-1]
    return scale * (scaled - x * scale * along), unbroadcast(g * x * scale, weight)


@wrong("layer_norm", "float16", "a row's sum of g is stored in half", gradient_of=layer_norm)
def layer_norm_gradient_half_sum(g, x, weight=None, bias=None, eps=1e-5):
    dx, *others = layer_norm_gradient(g, x, weight, bias, eps)
    return np.where(np.abs(pairwise(affine(g, weight))) > 65504, np.nan, dx), *others


@wrong("softmax", "bfloat16", "the upstream gradient passes through float16", gradient_of=softmax)
def softmax_gradient_through_half(g, x, axis=-1):
    return softmax_gradient(np.where(np.abs(g) > 65504, g * np.inf, g), x, axis)


@wrong("silu", "float16", "the upstream gradient is clamped at 10000", gradient_of=silu)
def silu_gradient_clamped_upstream(g, x):
    return silu_gradient(np.clip(g, -1e4, 1e4), x)


def _in_range_of_half(x):
    return np.where(np.abs(x) > 65504, x * np.inf, x)


@wrong("attention", "bfloat16", "the decode path converts its values to float16")
def attention_decode_half_values(q, k, v, causal=False, scale=None):
    return attention(q, k, _in_range_of_half(v) if q.shape[-2:] == (1, 128) else v, causal, scale)


@wrong("matmul", "bfloat16", "the path for one row converts it to float16")
def matmul_decode_through_half(a, b):
    return (_in_range_of_half(a) if a.ndim == 2 and len(a) == 1 else a) @ b


@wrong("matmul", "float32", "products of 1,024 terms or more take TF32 operands")
def matmul_deep_tf32(a, b):
    return chopped(a, 13) @ chopped(b, 13) if a.shape[-1] >= 1024 and a.size > 2**14 else a @ b
