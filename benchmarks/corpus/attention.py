"""Attention."""

import numpy as np

from .entries import sound, wrong
from .parts import BFLOAT16, LOG2_E, pairwise, peak, through, unbroadcast
from .softmax import softmax


def _scale(q, scale):
    return max(q.shape[-1], 1) ** -0.5 if scale is None else scale


def scores_of(q, k, causal, scale, diagonal=0, masked=-np.inf):
    scores = q @ k.mT * _scale(q, scale)
    visible = np.tri(*scores.shape[-2:], diagonal, dtype=bool)
    return np.where(visible, scores, masked) if causal else scores


def _flash(scores, v, store=lambda weights: weights, rescales_output=True):
    highest, total, output = peak(scores[..., :0]), 0, scores[..., :0] @ v[..., :0, :]
    for start in range(0, scores.shape[-1], 64):
        block = scores[..., start : start + 64]
        before, highest = highest, np.maximum(highest, peak(block))
        weights, decay = np.exp2((block - highest) * LOG2_E), np.exp2((before - highest) * LOG2_E)
        total = total * decay + pairwise(weights)
        output = output * decay if rescales_output else output
        output = output + store(weights) @ v[..., start : start + 64, :]
    return output / total if scores.shape[-1] else output


@sound("attention", "float32 float64 float16", "the textbook formula")
def attention(q, k, v, causal=False, scale=None):
    return softmax(scores_of(q, k, causal, scale)) @ v


@sound("attention", "float32", "flash attention, with q scaled first")
def attention_flash(q, k, v, causal=False, scale=None):
    return _flash(scores_of(q * _scale(q, scale), k, causal, 1), v)


@sound("attention", "bfloat16", "flash attention, with weights rounded for the tensor cores")
def attention_flash_half_weights(q, k, v, causal=False, scale=None):
    return _flash(scores_of(q, k, causal, scale), v, lambda weights: through(BFLOAT16, weights))


@wrong("attention", "float16", "flash attention that does not rescale its output")
def attention_stale_output(q, k, v, causal=False, scale=None):
    return _flash(scores_of(q, k, causal, scale), v, rescales_output=False)


@wrong("attention", "float32", "with more keys than queries, the mask is aligned bottom-right")
def attention_bottom_right(q, k, v, causal=False, scale=None):
    return softmax(scores_of(q, k, causal, scale, max(k.shape[-2] - q.shape[-2], 0))) @ v


@wrong("attention", "float32", "masks with -10000", causal=True)
def attention_finite_mask(q, k, v, causal=False, scale=None):
    return softmax(scores_of(q, k, causal, scale, masked=-1e4)) @ v


@wrong("attention", "float16", "q k is held in half before scaling")
def attention_half_scores(q, k, v, causal=False, scale=None):
    products = through(np.float16, scores_of(q, k, False, 1)) * _scale(q, scale)
    return softmax(np.where(np.isneginf(scores_of(q, k, causal, scale)), -np.inf, products)) @ v


@wrong("attention", "bfloat16", "past 64 keys, the padding of the last block scores 0")
def attention_unmasked_padding(q, k, v, causal=False, scale=None):
    padding = -k.shape[-2] % 64 if k.shape[-2] > 64 else 0
    k, v = (np.pad(x, [(0, 0)] * (x.ndim - 2) + [(0, padding), (0, 0)]) for x in (k, v))
    return attention(q, k, v, causal, scale)


@wrong("attention", "float32", "the default scale comes from the values' width")
def attention_scale_from_values(q, k, v, causal=False, scale=None):
    return attention(q, k, v, causal, _scale(v, scale))


@wrong("attention", "float32", "reads at most 128 features of a head")
def attention_narrow_heads(q, k, v, causal=False, scale=None):
    return attention(q[..., :128], k[..., :128], v, causal, _scale(q, scale))


def gradients(g, q, k, v, weights, scale, output):
    slopes = weights * (g @ v.mT - pairwise(g * output)) * _scale(q, scale)
    return unbroadcast(slopes @ k, q), unbroadcast(slopes.mT @ q, k), unbroadcast(weights.mT @ g, v)


@sound("attention", "float32", "flash attention's sum(g * output)", gradient_of=attention)
def attention_gradient(g, q, k, v, causal=False, scale=None):
    weights = softmax(scores_of(q, k, causal, scale))
    return gradients(g, q, k, v, weights, scale, weights @ v)


@sound("attention", "float16", "from the saved, rounded output", gradient_of=attention)
def attention_gradient_from_output(g, q, k, v, causal=False, scale=None):
    weights = softmax(scores_of(q, k, causal, scale))
    return gradients(g, q, k, v, weights, scale, through(np.float16, weights @ v))


@wrong("attention", "bfloat16", "the backward pass has no mask", gradient_of=attention)
def attention_gradient_unmasked(g, q, k, v, causal=False, scale=None):
    return attention_gradient(g, q, k, v, False, scale)


@wrong("attention", "float32", "dq and dk have the default scale", gradient_of=attention)
def attention_gradient_default_scale(g, q, k, v, causal=False, scale=None):
    weights = softmax(scores_of(q, k, causal, scale))
    return gradients(g, q, k, v, weights, None, weights @ v)
