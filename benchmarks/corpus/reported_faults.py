"""Faults of the kinds in public bug reports on production kernels, each beside a sound twin."""

import numpy as np

from .attention import attention, scores_of
from .binary import cast
from .entries import sound, wrong
from .movement import take, take_gradient
from .parts import in_blocks, pairwise, peak, through
from .reductions import over_axes

_GRID_LIMIT = 65535


def _atomic_max(x, is_positive):
    """A signed integer maximum of the positive floats, and an unsigned minimum of the others."""
    positive, bits = is_positive(x), x.view(np.int32)
    start = np.float32(-np.inf).view(np.int32)
    highest = np.where(positive, bits, start).max(-1, initial=start)
    lowest = np.where(positive, start, bits).view(np.uint32).min(-1, initial=start.view(np.uint32))
    found = np.where(highest >= 0, highest, lowest.view(np.int32)).view(np.float32)
    return np.where(np.isnan(x).any(-1), np.nan, found)


@sound("max", "float32", "integer atomics, chosen by the sign bit")
@over_axes
def max_by_atomics(x):
    return _atomic_max(x, lambda x: ~np.signbit(x))


@wrong("max", "float32", "integer atomics, chosen by x >= 0, which loses a winning -0")
@over_axes
def max_loses_negative_zero(x):
    return _atomic_max(x, lambda x: x >= 0)


def _divided_last(q, k, v, causal, scale, store):
    scores = scores_of(q, k, causal, scale)
    weights = np.exp(scores - peak(scores))
    return store(weights @ v) / pairwise(weights)


@sound("attention", "float16", "the weighted sum is divided last, in float32")
def attention_divided_last(q, k, v, causal=False, scale=None):
    return _divided_last(q, k, v, causal, scale, lambda total: total)


@wrong("attention", "float16", "the weighted sum is kept in half until it is divided")
def attention_half_total(q, k, v, causal=False, scale=None):
    return _divided_last(q, k, v, causal, scale, lambda total: through(np.float16, total))


def _decoding(q, k, v, causal, scale, padding):
    """One query at a real head size takes its keys in tiles of 32, padded with this score."""
    if causal or q.shape[-2] != 1 or q.shape[-1] not in (64, 128):
        return attention(q, k, v, causal, scale)
    scores = scores_of(q, k, causal, scale)
    tiles = in_blocks(scores, 32, padding).reshape(*scores.shape[:-1], -1)
    weights = np.exp(tiles - peak(tiles))
    return weights[..., : k.shape[-2]] @ v / pairwise(weights)


@sound("attention", "float32", "the decode path masks its last tile")
def attention_decode(q, k, v, causal=False, scale=None):
    return _decoding(q, k, v, causal, scale, -np.inf)


@wrong("attention", "float32", "the decode path takes its last tile whole")
def attention_decode_whole_tile(q, k, v, causal=False, scale=None):
    return _decoding(q, k, v, causal, scale, 0)


def _launched(q, k, v, causal, scale, launches):
    y = np.zeros((*q.shape[:-1], v.shape[-1]), q.dtype)
    for start in range(0, len(q), _GRID_LIMIT)[:launches] if q.ndim > 2 else [None]:
        part = slice(start, start if start is None else start + _GRID_LIMIT)
        y[part] = attention(q[part], k[part], v[part], causal, scale)
    return y


@sound("attention", "float32", "a launch for each 65,535 of the batch")
def attention_in_launches(q, k, v, causal=False, scale=None):
    return _launched(q, k, v, causal, scale, None)


@wrong("attention", "float32", "the batch is the third size of one grid")
def attention_batch_as_grid(q, k, v, causal=False, scale=None):
    return _launched(q, k, v, causal, scale, 1)


def _with_packed_weight(key):
    packed = {}

    def product(a, b):
        if packed.get("key") != (key(b), b.shape):
            packed.update(key=(key(b), b.shape), weight=b.copy(), source=b)
        return np.asarray(a @ packed["weight"])

    return product


_by_contents = _with_packed_weight(np.ndarray.tobytes)
_by_address = _with_packed_weight(lambda b: b.ctypes.data)


@sound("matmul", "float32", "a packed copy of the weight is cached by its contents", raw=True)
def matmul_cached_by_contents(a, b):
    return _by_contents(a, b)


@wrong("matmul", "float32", "a packed copy of the weight is cached by its address", raw=True)
def matmul_cached_by_address(a, b):
    return _by_address(a, b)


def _negated_in_vectors(x, checks_address):
    """Loads four elements at a time, from the aligned address at or before the tensor's own."""
    owner = x.base if isinstance(x.base, np.ndarray) else x
    start = (x.ctypes.data - owner.ctypes.data) // x.itemsize
    if not x.flags.c_contiguous or not start % 4 or checks_address:
        return np.asarray(-x)
    return -owner.ravel()[start - start % 4 :][: x.size].reshape(x.shape)


@sound("neg", "float32", "float4 loads where the address is aligned", raw=True)
def neg_in_aligned_vectors(x):
    return _negated_in_vectors(x, True)


@wrong("neg", "float32", "float4 loads from an offset view", raw=True)
def neg_in_unchecked_vectors(x):
    return _negated_in_vectors(x, False)


@sound("take", "float32", "atomic additions", gradient_of=take)
def take_gradient_atomic(g, x, indices, axis=0):
    return take_gradient(g, x, indices, axis)


@wrong("take", "float32", "+= on global memory, which loses repeated indices", gradient_of=take)
def take_gradient_racing(g, x, indices, axis=0):
    dx = np.zeros_like(x)
    dx[(slice(None),) * (axis % x.ndim) + (indices,)] += g
    return dx, None


def _grouped(q, k, v, causal, scale, spread):
    if q.ndim > 2 and 1 < k.shape[-3] < q.shape[-3]:
        k, v = (spread(x, q.shape[-3] // k.shape[-3]) for x in (k, v))
    return attention(q, k, v, causal, scale)


@sound("attention", "float32", "each key head is repeated for its group of query heads")
def attention_repeated_heads(q, k, v, causal=False, scale=None):
    return _grouped(q, k, v, causal, scale, lambda x, count: np.repeat(x, count, -3))


@wrong("attention", "float32", "the key heads are tiled, not repeated")
def attention_tiled_heads(q, k, v, causal=False, scale=None):
    return _grouped(q, k, v, causal, scale, lambda x, count: np.tile(x, (count, 1, 1)))


def _ignoring(logits, labels, reduction, ignore_index, count):
    kept = labels != ignore_index
    shifted = logits - peak(logits)
    picked = np.take_along_axis(shifted, np.where(kept, labels, 0)[:, None], 1)
    losses = np.where(kept, (np.log(pairwise(np.exp(shifted))) - picked)[:, 0], 0)
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / count(kept)}[reduction]


@sound("cross_entropy", "float32", "the mean counts the rows that are kept")
def cross_entropy_of_kept_rows(logits, labels, reduction="mean", ignore_index=None):
    return _ignoring(logits, labels, reduction, ignore_index, np.count_nonzero)


@wrong("cross_entropy", "float32", "the mean counts ignored rows")
def cross_entropy_counts_ignored(logits, labels, reduction="mean", ignore_index=None):
    return _ignoring(logits, labels, reduction, ignore_index, len)


@sound("cast", "float32", "float8 saturates", raw=True, dtype="float8_e4m3fn")
def cast_saturating(x, dtype):
    return cast(x, dtype)


@wrong("cast", "float32", "float8_e4m3fn overflows to NaN", raw=True, dtype="float8_e4m3fn")
def cast_without_saturation(x, dtype):
    return x.astype(dtype) if dtype == "float8_e4m3fn" else cast(x, dtype)
