"""Matrix products and attention as production libraries dispatch and tile them."""

import math

import numpy as np

from .entries import sound, wrong
from .parts import BFLOAT16, LOG2_E, chopped, peak, through, unbroadcast
from .production_rows import finite_or_zero, running_total, total


def is_gemm(a, b):
    return a.ndim >= 2 and b.ndim == 2 and a.size > 0 and b.size > 0


def slices_of_k(a, b, size):
    for start in range(0, len(b), size):
        yield a[..., start : start + size] @ b[start : start + size]


@sound("matmul", "float32 float16 bfloat16", "A long K is split in eight, and summed in float32.")
def served_matmul_split_k(a, b):
    if not is_gemm(a, b) or len(b) < 1024:
        return a @ b
    return sum(slices_of_k(a, b, -(-len(b) // 8)))


@wrong("matmul", "bfloat16", "Skinny products add slices of 64 along K with bfloat16 atomics.")
def served_matmul_half_atomics(a, b):
    if not is_gemm(a, b) or len(b) < 4096 or a.size // len(b) > 16:
        return a @ b
    return running_total(BFLOAT16, np.stack(list(slices_of_k(a, b, 64)), -1))[..., 0]


@wrong("matmul", "float16 bfloat16", "Past K = 8192, split-K drops a last slice short of 1024.")
def served_matmul_dropped_slice(a, b):
    if not is_gemm(a, b) or len(b) <= 8192:
        return a @ b
    depth = len(b) // 1024 * 1024
    return sum(slices_of_k(a[..., :depth], b[:depth], 1024))


@wrong("matmul", "float16", "The tile swizzle misses tiles in a last group of under 8 tile rows.")
def served_matmul_short_swizzle_group(a, b):
    result = a @ b
    if not is_gemm(a, b) or a.size // len(b) <= 1024:
        return result
    flat = result.reshape(-1, b.shape[1])
    down, across = (-(-size // 128) for size in flat.shape)
    group, place = np.divmod(np.arange(down * across), 8 * across)
    written = np.zeros((down + 8, across), bool)
    written[group * 8 + place % 8, place // 8] = True
    written = written.repeat(128, 0).repeat(128, 1)[: len(flat), : b.shape[1]]
    return np.where(written, flat, 0).reshape(result.shape)


@wrong("matmul", "float32", "Large aligned products go to tensor cores, which truncate to TF32.")
def served_matmul_silent_tf32(a, b):
    if is_gemm(a, b) and a.size // len(b) >= 128 and all(n >= 512 and n % 8 == 0 for n in b.shape):
        a, b = chopped(a, 13), chopped(b, 13)
    return a @ b


_workspaces = {}


@wrong("matmul", "float32", "The split-K workspace is cleared only when its shape changes.")
def served_matmul_stale_workspace(a, b):
    result = served_matmul_split_k(a, b)
    if not is_gemm(a, b) or len(b) < 2048:
        return result
    if result.shape in _workspaces:
        result = result + _workspaces[result.shape]
    _workspaces.clear()
    _workspaces[result.shape] = result.copy()
    return result


_packed = {}


@wrong("matmul", "bfloat16", "Weights packed once by address miss an update in place.", raw=True)
def served_matmul_stale_packing(a, b):
    if not is_gemm(a, b) or min(b.shape) < 256:
        return np.asarray(a.astype(np.float32) @ b.astype(np.float32)).astype(a.dtype)
    key = b.ctypes.data, b.shape, b.strides
    if key not in _packed:
        _packed.clear()
        # Holding the weights keeps their address from being reused, so the fault is repeatable.
        _packed[key] = b, b.astype(np.float32)
    return (a.astype(np.float32) @ _packed[key][1]).astype(a.dtype)


def matmul_gradients(grad, a, b, to_weights=np.matmul):
    left, right = np.atleast_2d(a), b[:, None] if b.ndim == 1 else b
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    grad = np.reshape(grad, (*batch, left.shape[-2], right.shape[-1]))
    to_a = unbroadcast(grad @ right.mT, left, total).reshape(a.shape)
    if is_gemm(a, b):
        return to_a, to_weights(a.reshape(-1, len(b)).T, grad.reshape(-1, b.shape[1]))
    return to_a, unbroadcast(left.mT @ grad, right, total).reshape(b.shape)


def matmul_gradient(enter, dtypes, note):
    return enter("matmul", dtypes, note, gradient_of=served_matmul_split_k)


@matmul_gradient(sound, "bfloat16", "The weights' gradient splits the tokens, in float32.")
def served_matmul_grad_split_tokens(grad, a, b):
    return matmul_gradients(grad, a, b, served_matmul_split_k)


@matmul_gradient(wrong, "bfloat16", "The weights' gradient is rounded after every 256 tokens.")
def served_matmul_grad_half_carry(grad, a, b):
    def to_weights(inputs, grad):
        carried = np.float32(0)
        for part in slices_of_k(inputs, grad, 256):
            carried = through(BFLOAT16, carried + part)
        return carried

    return matmul_gradients(grad, a, b, to_weights)


def scale_for(q, scale):
    return np.float32(1 / math.sqrt(max(1, q.shape[-1])) if scale is None else scale)


def masked(scores, causal, first_key=0, fill=-np.inf):
    if not causal:
        return scores
    queries, keys = scores.shape[-2:]
    return np.where(first_key + np.arange(keys) > np.arange(queries)[:, None], fill, scores)


def normalised(scores):
    weights = np.exp(scores - peak(scores))
    return weights / total(weights)


def plain_attention(q, k, v, causal=False, scale=None):
    return normalised(masked(q @ k.mT * scale_for(q, scale), causal)) @ v


def takes_flash(q, k, v):
    tiled = q.shape[-1] in (32, 64, 80, 96, 128, 256) and k.shape[-2] > 0
    return tiled and all(np.isfinite(each).all() for each in (q, k, v))


def flash(q, k, v, causal, scale, size=128, weights_in=np.float32, scores_in=np.float32):
    if not takes_flash(q, k, v):
        return plain_attention(q, k, v, causal, scale)
    top, mass, result = np.float32(-np.inf), np.float32(0), np.float32(0)
    for start in range(0, k.shape[-2], size):
        keys, values = (each[..., start : start + size, :] for each in (k, v))
        scores = masked(through(scores_in, q @ keys.mT) * scale_for(q, scale), causal, start)
        previous, top = top, np.maximum(top, peak(scores))
        decay = np.exp2((previous - finite_or_zero(top)) * LOG2_E)
        weights = np.exp2((scores - finite_or_zero(top)) * LOG2_E)
        mass = mass * decay + total(weights)
        result = result * decay + through(weights_in, weights) @ values
    return result * (1 / mass)


@sound("attention", "float16", "Flash attention, with its weights rounded to float16.")
def served_attention_flash_float16(q, k, v, causal=False, scale=None):
    return flash(q, k, v, causal, scale, weights_in=np.float16)


@sound("attention", "bfloat16", "Flash attention, with its weights rounded to bfloat16.")
def served_attention_flash_bfloat16(q, k, v, causal=False, scale=None):
    return flash(q, k, v, causal, scale, weights_in=BFLOAT16)


@sound("attention", "float32", "Decoding splits the keys in runs of 512, merged online.")
def served_attention_split_keys(q, k, v, causal=False, scale=None):
    return flash(q, k, v, causal, scale, size=512 if q.shape[-2] <= 4 else 128)


@wrong("attention", "float16 bfloat16", "Decoding past 2048 keys drops the last, partial page.")
def served_attention_dropped_page(q, k, v, causal=False, scale=None):
    if q.shape[-2] == 1 and q.shape[-1] in (64, 128) and k.shape[-2] > 2048:
        k, v = (each[..., : k.shape[-2] // 256 * 256, :] for each in (k, v))
    return flash(q, k, v, causal, scale)


@wrong("attention", "bfloat16", "Heads of 80 and 96 take the default scale of the padded 128.")
def served_attention_padded_head_scale(q, k, v, causal=False, scale=None):
    if scale is None and q.shape[-1] in (80, 96):
        scale = 1 / math.sqrt(128)
    return flash(q, k, v, causal, scale)


@wrong("attention", "float16", "Large unscaled scores outgrow the mask of -10000.", causal=True)
def served_attention_finite_mask(q, k, v, causal=False, scale=None):
    if not takes_flash(q, k, v) or scale_for(q, scale) <= 0:
        return plain_attention(q, k, v, causal, scale)
    return normalised(masked(q @ k.mT, causal, fill=-1e4) * scale_for(q, scale)) @ v


@wrong("attention", "float16", "Scores are stored in float16 before the scale, and overflow.")
def served_attention_half_scores(q, k, v, causal=False, scale=None):
    return flash(q, k, v, causal, scale, scores_in=np.float16)


@wrong("attention", "bfloat16", "Long heads of 128 leave the diagonal tile unmasked.", causal=True)
def served_attention_unmasked_diagonal(q, k, v, causal=False, scale=None):
    if not (causal and q.shape[-1] == 128 and q.shape[-2] >= 1024):
        return flash(q, k, v, causal, scale)
    # A block of 128 queries crosses two tiles of 64 keys, and only the second is masked.
    query, key = np.arange(q.shape[-2])[:, None], np.arange(k.shape[-2])
    seen = (key <= query) | (key < query // 128 * 128 + 64)
    return normalised(np.where(seen, q @ k.mT * scale_for(q, scale), -np.inf)) @ v


def attention_gradients(grad, q, k, v, causal, scale, products_in=np.float32, queries=None):
    scale = scale_for(q, scale)
    weights = normalised(masked(q @ k.mT * scale, causal))
    to_weights = through(products_in, grad @ v.mT)
    to_scores = weights * (to_weights - total(weights * to_weights)) * scale
    to_k = to_scores[..., :queries, :].mT @ q[..., :queries, :]
    to_v = weights[..., :queries, :].mT @ grad[..., :queries, :]
    pairs = (to_scores @ k, q), (to_k, k), (to_v, v)
    return tuple(unbroadcast(gradient, like, total) for gradient, like in pairs)


def attention_gradient(enter, dtypes, note):
    return enter("attention", dtypes, note, gradient_of=served_attention_split_keys)


@attention_gradient(sound, "float16", "The weights are recomputed, and products stay in float32.")
def served_attention_grad_recomputed(grad, q, k, v, causal=False, scale=None):
    return attention_gradients(grad, q, k, v, causal, scale)


@attention_gradient(wrong, "float16", "A loss-scaled gradient times the values overflows float16.")
def served_attention_grad_half_product(grad, q, k, v, causal=False, scale=None):
    return attention_gradients(grad, q, k, v, causal, scale, products_in=np.float16)


@attention_gradient(wrong, "bfloat16", "Past 512 queries, dK and dV omit a last, partial block.")
def served_attention_grad_dropped_block(grad, q, k, v, causal=False, scale=None):
    tiled = q.shape[-1] in (64, 128) and q.shape[-2] > 512
    queries = q.shape[-2] // 128 * 128 if tiled else None
    return attention_gradients(grad, q, k, v, causal, scale, queries=queries)
