"""Results that depend on an earlier call, and expanded tensors, whose stride is 0."""

import numpy as np

from .attention import attention
from .entries import sound, wrong
from .norms import rms_norm
from .reductions import sum_numpy
from .softmax import cross_entropy, cross_entropy_gradient, softmax, softmax_gradient

_CACHES = {"weight": {}, "peak": {}, "packed": {}, "saved": {}}


def _strides_at_least_one(x):
    """Reads `x` as a kernel does that takes a stride of 0 for that of a dense tensor."""
    if all(stride or size < 2 for stride, size in zip(x.strides, x.shape, strict=True)):
        return x
    stored = x[tuple(slice(None if stride else 1) for stride in x.strides)].ravel()
    return np.pad(stored, (0, max(x.size - stored.size, 0))).reshape(x.shape)


@sound("add", "float32", "follows every stride", raw=True)
def add_by_strides(a, b):
    return np.asarray(a + b)


@wrong("add", "float32", "a second operand of the full shape is not expanded", raw=True)
def add_expanded_operand(a, b):
    return np.asarray(a + _strides_at_least_one(b))


@wrong("attention", "float32", "keys that all heads share are read as dense", raw=True)
def attention_expanded_heads(q, k, v, causal=False, scale=None):
    is_shared = k.ndim == 4 and not k.strides[1]
    return attention(q, _strides_at_least_one(k) if is_shared else k, v, causal, scale)


@wrong("softmax", "float32", "an expanded upstream is read as dense", gradient_of=softmax, raw=True)
def softmax_gradient_expanded_upstream(g, x, axis=-1):
    return softmax_gradient(_strides_at_least_one(g), x, axis)


@wrong("cross_entropy", "float32", "a stride of 1 for g", gradient_of=cross_entropy, raw=True)
def cross_entropy_gradient_expanded_upstream(g, logits, labels, reduction="mean"):
    dx, _ = cross_entropy_gradient(_strides_at_least_one(g), logits, labels, reduction)
    return dx.astype(logits.dtype), None


@wrong("sum", "float32", "reads the storage of an expanded tensor", raw=True)
def sum_expanded_input(x, axis=None, keepdims=False):
    return np.asarray(sum_numpy(_strides_at_least_one(x), axis, keepdims))


@wrong("rms_norm", "float16", "the weight's float32 copy is cached by the object", raw=True)
def rms_norm_cached_weight(x, weight=None, eps=1e-5):
    cache = _CACHES["weight"]
    if weight is not None and cache.get("source") is not weight:
        cache.update(source=weight, wide=weight.astype(np.float32))
    wide = None if weight is None else cache["wide"]
    return rms_norm(x.astype(np.float32), wide, eps).astype(x.dtype)


@wrong("max", "float32", "the atomic's target is cleared only when the shape changes")
def max_stale_workspace(x, axis=None, keepdims=False):
    cache, found = _CACHES["peak"], np.max(x, axis, keepdims=keepdims)
    if axis is None and cache.get("shape") == x.shape:
        found = np.maximum(found, np.reshape(cache["found"], np.shape(found)))
    if axis is None:
        cache.update(shape=x.shape, found=found)
    return found


@wrong("matmul", "bfloat16", "a packed weight is known by its shape and its first values", raw=True)
def matmul_cached_by_fingerprint(a, b):
    cache, key = _CACHES["packed"], (b.shape, b.flat[:256].tobytes())
    if b.size < 2**14 or cache.get("key") != key:
        cache.update(key=key, weight=b.astype(np.float32))
    return np.asarray(a.astype(np.float32) @ cache["weight"]).astype(a.dtype)


def _softmax_that_saves(x, axis=-1):
    _CACHES["saved"].update(x=x, y=softmax(x, axis), axis=axis)
    return _CACHES["saved"]["y"].copy()


def _from_saved(g, x, axis, is_same):
    saved = _CACHES["saved"]
    is_saved = saved and saved["axis"] == axis and is_same(saved["x"], x)
    y = saved["y"] if is_saved else softmax(x, axis)
    return (y * (g - np.sum(g * y, axis, keepdims=True)),)


@sound("softmax", "float32", "reuses the result for equal inputs", gradient_of=_softmax_that_saves)
def softmax_gradient_checked_result(g, x, axis=-1):
    return _from_saved(g, x, axis, np.array_equal)


@wrong("softmax", "float32", "reuses the last result of its shape", gradient_of=_softmax_that_saves)
def softmax_gradient_last_result(g, x, axis=-1):
    return _from_saved(g, x, axis, lambda saved, x: saved.shape == x.shape)
