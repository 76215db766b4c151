"""What PyTorch's CUDA kernels appear to do, going by their results on an H100."""

import numpy as np

from .attention import attention, scores_of
from .entries import sound, wrong
from .parts import BFLOAT16, chopped, flushed, pairwise, through
from .softmax import along_axis, softmax


@sound("batch_norm", "float32 bfloat16", "the weight multiplies before the scale does")
def batch_norm_weight_first(x, mean, var, weight=None, bias=None, eps=1e-5, data_format="NCHW"):
    def per_channel(vector, default=0):
        ones = (1,) * (x.ndim - 2) * (data_format.upper() != "NHWC")
        return default if vector is None else vector.reshape(len(vector), *ones)

    weighted = per_channel(weight, 1) * (x - per_channel(mean))
    return weighted * (1 / np.sqrt(per_channel(var) + eps)) + per_channel(bias)


@sound("attention", "float16", "the mask is scaled with the scores, so a scale of 0 gives NaN")
def attention_scaled_mask(q, k, v, causal=False, scale=None):
    padded = np.pad(
        scores_of(q, k, causal, 1), [(0, 0)] * (q.ndim - 1) + [(0, 1)], constant_values=-np.inf
    )
    factor = max(q.shape[-1], 1) ** -0.5 if scale is None else scale
    return softmax(padded * factor)[..., :-1] @ v


def _in_two_terms(x):
    """A float32 operand as a tensor core gets it: two TF32 terms, which are short if subnormal."""
    high = chopped(x, 13)
    return np.where(np.abs(x) < 2.0**-100, high + chopped(x - high, 13), x)


def _gradient(g, q, k, v, causal, scale, operand):
    weights = softmax(scores_of(q, k, causal, scale))
    factor = max(q.shape[-1], 1) ** -0.5 if scale is None else scale
    slopes = operand(weights * (g @ v.mT - pairwise(g * (weights @ v))) * factor)
    return slopes @ k, slopes.mT @ q, operand(weights).mT @ g


@sound("attention", "float32", "subnormal operands lose their low bits", gradient_of=attention)
def attention_gradient_two_terms(g, q, k, v, causal=False, scale=None):
    return _gradient(g, q, k, v, causal, scale, _in_two_terms)


@sound("attention", "float32", "subnormal operands count as zero", gradient_of=attention)
def attention_gradient_flushed_operands(g, q, k, v, causal=False, scale=None):
    return _gradient(g, q, k, v, causal, scale, flushed)


@wrong("cumsum", "bfloat16", "partial sums are kept in bfloat16")
@along_axis
def cumsum_half_partial_sums(x):
    return np.cumsum(x.astype(BFLOAT16), -1, dtype=BFLOAT16)


@wrong("matmul", "bfloat16", "the two halves of each sum are joined in bfloat16")
def matmul_reduced_precision_reduction(a, b):
    if b.ndim == 1:
        return a @ b
    half = a.shape[-1] // 2
    parts = (a[..., each] @ b[..., each, :] for each in (slice(half), slice(half, None)))
    return sum(through(BFLOAT16, each) for each in parts)
