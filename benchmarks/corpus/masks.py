"""Attention with masks, windows and a cap on its scores."""

import numpy as np

from .attention import scores_of
from .entries import sound, wrong
from .parts import pairwise, peak


def _attention(fault, q, k, v, causal=False, scale=None, mask=None, window=None, softcap=None):
    if q.ndim > 2 and k.shape[-3] > 1:
        k, v = (np.repeat(x, q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = scores_of(q, k, causal and fault == "cap last", scale)
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
    behind = np.subtract.outer(*map(np.arange, scores.shape[-2:]))
    visible = (behind >= 0) | (not causal or fault == "cap last")
    if window:
        visible &= np.abs(behind) < window + (fault == "wide window")
    if mask is not None and mask.dtype == bool:
        visible = visible & mask
    elif mask is not None:
        scores = scores + mask.astype(np.float32)
    scores = np.where(visible, scores, -np.inf)
    if fault == "finite mask" and mask is not None:
        scores = np.maximum(scores, np.finfo(np.float32).min)
    highest = peak(scores)
    weights = np.exp(scores - np.where(highest == -np.inf, 0, highest))
    total = pairwise(weights)
    return weights / (total if fault == "no guard" else np.where(total == 0, 1, total)) @ v


@sound("attention", "float32 bfloat16", "every argument, with a guard for rows that see no key")
def attention_masked(q, k, v, **attrs):
    return _attention(None, q, k, v, **attrs)


@wrong("attention", "float32", "a row that sees no key divides 0 by 0")
def attention_unguarded(q, k, v, **attrs):
    return _attention("no guard", q, k, v, **attrs)


@wrong("attention", "bfloat16", "a mask is the lowest float, so a hidden row averages all values")
def attention_lowest_mask(q, k, v, **attrs):
    return _attention("finite mask", q, k, v, **attrs)


@wrong("attention", "bfloat16", "the window has one key too many")
def attention_wide_window(q, k, v, **attrs):
    return _attention("wide window", q, k, v, **attrs)


@wrong("attention", "bfloat16", "the cap comes after the causal mask, and revives hidden keys")
def attention_capped_last(q, k, v, **attrs):
    return _attention("cap last", q, k, v, **attrs)
