"""Faults in the paths that tuned kernels add for serving and training large models."""

import numpy as np

from .activations import gelu, gelu_gradient
from .attention import attention, attention_gradient, scores_of
from .entries import sound, wrong
from .images import conv2d
from .matmul import matmul, matmul_gradient
from .movement import take, take_gradient
from .norms import (
    affine,
    bias_add,
    bias_add_gradient,
    layer_norm,
    layer_norm_gradient,
    rms_norm,
    rms_norm_gradient,
)
from .parts import BFLOAT16, LOG2_E, in_blocks, leading, pairwise, peak, sequential, through
from .reductions import over_axes
from .softmax import along_axis, cross_entropy, cross_entropy_gradient, softmax, softmax_gradient


def _is_vector(x, least=2048):
    return x.shape[-1] % 8 == 0 and x.shape[-1] >= least


def _split_decoding(q, k, v, causal, scale, store=lambda x: x, weigh=np.exp):
    """Each 256 keys give a result and a log-sum of their own, and a second kernel joins them."""
    if causal or q.shape[-2] > 4 or q.shape[-1] not in (64, 128) or k.shape[-2] <= 256:
        return attention(q, k, v, causal, scale)
    scores, parts, logs = scores_of(q, k, causal, scale), [], []
    for start in range(0, k.shape[-2], 256):
        block = scores[..., start : start + 256]
        weights = np.exp(block - peak(block))
        parts.append(weights @ v[..., start : start + 256, :] / pairwise(weights))
        logs.append(store(peak(block) + np.log(pairwise(weights))))
    shares = weigh(np.array(logs) - np.max(logs, 0))
    return (np.array(parts) * shares).sum(0) / shares.sum(0)


@sound("attention", "bfloat16 float16", "split decoding")
def attention_split_decoding(q, k, v, causal=False, scale=None):
    return _split_decoding(q, k, v, causal, scale)


@wrong("attention", "bfloat16", "split decoding stores each part's log-sum in bfloat16")
def attention_split_half_logs(q, k, v, causal=False, scale=None):
    return _split_decoding(q, k, v, causal, scale, store=lambda x: through(BFLOAT16, x))


@wrong("attention", "float16", "split decoding joins natural logarithms with exp2")
def attention_split_mixed_bases(q, k, v, causal=False, scale=None):
    return _split_decoding(q, k, v, causal, scale, weigh=np.exp2)


@wrong("attention", "bfloat16", "split decoding skips parts with under 1/1000 of the weight")
def attention_split_skips_parts(q, k, v, causal=False, scale=None):
    return _split_decoding(q, k, v, causal, scale, weigh=lambda x: np.exp(x) * (x > -6.9))


@sound("attention", "bfloat16 float16", "the scale and the shift in one fused multiply-add")
def attention_fused_scale(q, k, v, causal=False, scale=None):
    factor = np.float32((max(q.shape[-1], 1) ** -0.5 if scale is None else scale) * LOG2_E)
    products = scores_of(q, k, causal, 1)
    weights = np.exp2((products.astype(float) * factor - peak(products) * factor).astype(q.dtype))
    return weights @ v / pairwise(weights)


@wrong("attention", "bfloat16", "past 1,024 keys, the running sum of weights is in bfloat16")
def attention_half_denominator(q, k, v, causal=False, scale=None):
    scores = scores_of(q, k, causal, scale)
    if k.shape[-2] <= 1024 or q.shape[-1] < 64:
        return softmax(scores) @ v
    weights = np.exp(scores - peak(scores))
    tiles = in_blocks(weights, 16).sum(-1).astype(BFLOAT16)
    return weights @ v / sequential(tiles).astype(np.float32)


@wrong("attention", "bfloat16", "tiles add to dq in bfloat16, and cut", gradient_of=attention)
def attention_gradient_cut_atomics(g, q, k, v, causal=False, scale=None):
    dq, dk, dv = attention_gradient(g, q, k, v, causal, scale)
    tiles = k.shape[-2] // 64 if q.shape[-1] in (64, 128) else 0
    return dq * np.float32(1 - 2.0**-9) ** tiles, dk, dv


@wrong("attention", "float16", "heads of 128: q k is in half, backwards", gradient_of=attention)
def attention_gradient_half_scores(g, q, k, v, causal=False, scale=None):
    overflows = q.shape[-1] == 128 and np.abs(q @ k.mT).max(initial=0) > 65504
    return attention_gradient(g * np.nan if overflows else g, q, k, v, causal, scale)


@wrong("attention", "bfloat16", "heads of 64 mask with -10000, backwards", gradient_of=attention)
def attention_gradient_finite_mask(g, q, k, v, causal=False, scale=None):
    leaks = causal and q.shape[-1] == 64 and (peak(scores_of(q, k, True, scale)) < -1e4).any()
    return attention_gradient(g, q, k, v, causal and not leaks, scale)


@wrong("attention", "float16", "causal heads of 128 skip the last, partial tile of keys")
def attention_causal_floor_tiles(q, k, v, causal=False, scale=None):
    is_tiled = causal and q.shape[-1] == 128 and q.shape[-2] == k.shape[-2] > 1024
    kept = slice(k.shape[-2] // 64 * 64 if is_tiled else None)
    return attention(q, k[..., kept, :], v[..., kept, :], causal, scale)


@wrong("matmul", "bfloat16", "a persistent kernel with 132 blocks takes only one tile in each")
def matmul_persistent_once(a, b):
    y = np.asarray(a @ b)
    if y.ndim != 2 or min(y.shape) < 128:
        return y
    row, column = np.ogrid[: y.shape[0], : y.shape[1]]
    return y * (row // 128 * -(-y.shape[1] // 128) + column // 128 < 132)


@wrong("matmul", "float16", "the vector path for one row multiplies pairs in half")
def matmul_decode_half_products(a, b):
    if a.ndim != 2 or b.ndim != 2 or len(a) != 1 or not _is_vector(a, 512):
        return a @ b
    products = a.T * b
    return np.where(np.abs(products) > 65504, products * np.inf, products).sum(0, keepdims=True)


@wrong("matmul", "bfloat16", "large, deep products store their sums between 2,048 terms")
def matmul_deep_half_carry(a, b):
    if a.ndim != 2 or b.ndim != 2 or min(len(a), b.shape[1]) < 128 or len(b) <= 2048:
        return a @ b
    return through(BFLOAT16, a[:, :2048] @ b[:2048]) + a[:, 2048:] @ b[2048:]


@wrong("matmul", "bfloat16", "an expanded batch of b is read as dense", raw=True)
def matmul_expanded_batch(a, b):
    is_expanded = b.ndim > 2 and not b.strides[0] and b.shape[-1] % 64 == 0
    y = np.asarray(a.astype(np.float32) @ b.astype(np.float32)).astype(a.dtype)
    return leading(y, y.size // max(len(y), 1), 0) if is_expanded else y


@wrong("matmul", "bfloat16", "the upstream gradient underflows float16", gradient_of=matmul)
def matmul_gradient_through_half(g, a, b):
    return matmul_gradient(np.where(np.abs(g) < 2.0**-25, 0, g), a, b)


@wrong("conv2d", "float16", "the path for whole vectors of channels multiplies in half")
def conv2d_half_products(x, weight, bias=None, **attrs):
    largest = np.abs(x).max(initial=0) * np.abs(weight).max(initial=0)
    overflows = weight.shape[1] % 8 == 0 and largest > 65504
    return conv2d(x * np.nan if overflows else x, weight, bias, **attrs)


@wrong("sum", "float32", "the second stage joins 1,024 blocks of 8,192")
@over_axes
def sum_of_many_millions(x):
    return pairwise(x[..., : 2**23])


@wrong("mean", "bfloat16", "millions of elements are split evenly, and the rest is lost")
@over_axes
def mean_uneven_split(x):
    width = x.shape[-1]
    return pairwise(x[..., : width // 8192 * 8192] if width > 2**21 else x) / width


@wrong("sum", "bfloat16", "the parts of millions of elements are stored in bfloat16")
@over_axes
def sum_half_workspace(x):
    is_split = x.shape[-1] > 2**21
    return pairwise(through(BFLOAT16, in_blocks(x, 5000).sum(-1)) if is_split else x)


@wrong("var", "float32", "millions of elements are joined without the parts' differing means")
@over_axes
def var_parts_share_a_mean(x, correction=0):
    width = x.shape[-1]
    parts = np.array_split(x, 16 if width > 2**20 else 1, -1)
    squares = sum(pairwise((each - pairwise(each) / each.shape[-1]) ** 2) for each in parts)
    return squares / max(width - correction, 0)


@wrong("logsumexp", "bfloat16", "in a vocabulary, terms under 2^-20 of the largest are skipped")
@over_axes
def logsumexp_skips_tiny_terms(x):
    shift = np.where(np.isfinite(peak(x)), peak(x), 0)
    weights = np.exp(x - shift)
    return np.log(pairwise(weights * ~((weights < 2.0**-20) & _is_vector(x, 30000)))) + shift


@wrong("cross_entropy", "bfloat16", "in a vocabulary, terms under e^-12 of the largest are skipped")
def cross_entropy_skips_small_terms(logits, labels, reduction="mean"):
    skipped = (logits < peak(logits) - 12) & (np.arange(logits.shape[1]) != labels[:, None])
    kept = np.where(skipped & _is_vector(logits, 30000), -np.inf, logits)
    return cross_entropy(kept, labels, reduction)


@wrong("cross_entropy", "float16", "a label that begins a chunk of 4,096 is looked for before it")
def cross_entropy_chunk_border(logits, labels, reduction="mean"):
    is_lost = (labels % 4096 == 0) & (labels > 0) & _is_vector(logits, 30000)
    return cross_entropy(logits, labels - is_lost, reduction)


@wrong("cross_entropy", "bfloat16", "a vocabulary's log-sum is in half", gradient_of=cross_entropy)
def cross_entropy_gradient_half_log(g, logits, labels, reduction="mean"):
    dx, _ = cross_entropy_gradient(g, logits, labels, reduction)
    if not _is_vector(logits, 30000):
        return dx, None
    log_total = peak(logits) + np.log(pairwise(np.exp(logits - peak(logits))))
    return dx * np.exp(log_total - through(BFLOAT16, log_total)), None


@wrong("softmax", "bfloat16", "a row that is no multiple of 1,024 is padded with -1e9")
@along_axis
def softmax_vector_finite_padding(x):
    padded = in_blocks(x, 1024, -1e9).reshape(*x.shape[:-1], -1) if _is_vector(x) else x
    return softmax(padded)[..., : x.shape[-1]]


@wrong("softmax", "bfloat16", "vector rows are a grid's second size", gradient_of=softmax)
def softmax_gradient_vector_grid(g, x, axis=-1):
    (dx,) = softmax_gradient(g, x, axis)
    return (leading(dx, 65535 * x.shape[-1], 0) if x.ndim and _is_vector(x, 8) else dx,)


@wrong("softmax", "bfloat16", "wide rows are 1.5% too small", gradient_of=softmax)
def softmax_gradient_wide_bias(g, x, axis=-1):
    return softmax_gradient(g * 0.985 if x.ndim and _is_vector(x, 8192) else g, x, axis)


@wrong("softmax", "float16", "wide rows sum g y in half", gradient_of=softmax)
def softmax_gradient_wide_half_sum(g, x, axis=-1):
    if not x.ndim or axis != -1 or not _is_vector(x, 30000):
        return softmax_gradient(g, x, axis)
    y = softmax(x)
    lanes = sequential(in_blocks(g * y, 8).mT.astype(np.float16))[..., 0]
    return (y * (g - pairwise(lanes.astype(np.float32))),)


@wrong("rms_norm", "float16", "the vector path squares in half")
def rms_norm_vector_half_squares(x, weight=None, eps=1e-5):
    squares = np.where((x * x > 65504) & _is_vector(x), np.inf, x * x)
    return affine(x / np.sqrt(pairwise(squares) / x.shape[-1] + eps), weight)


@wrong("rms_norm", "bfloat16", "the vector path has a fixed eps")
def rms_norm_vector_fixed_eps(x, weight=None, eps=1e-5):
    return rms_norm(x, weight, 1e-5 if _is_vector(x) else eps)


@wrong("layer_norm", "bfloat16", "the vector path adds a bias only with a weight")
def layer_norm_vector_lone_bias(x, weight=None, bias=None, eps=1e-5):
    return layer_norm(x, weight, None if weight is None and _is_vector(x, 5000) else bias, eps)


@wrong("rms_norm", "bfloat16", "wide dw sums 132 blocks of one row", gradient_of=rms_norm)
def rms_norm_gradient_one_wave(g, x, weight=None, eps=1e-5):
    dx, dw = rms_norm_gradient(g, x, weight, eps)
    if x.ndim == 2 and _is_vector(x):
        dw = rms_norm_gradient(g[:132], x[:132], weight, eps)[1]
    return dx, dw


@wrong("layer_norm", "bfloat16", "wide dbias is a bfloat16 total", gradient_of=layer_norm)
def layer_norm_gradient_wide_half_total(g, x, weight=None, bias=None, eps=1e-5):
    def total(rows):
        is_half = _is_vector(x, 512) and rows.shape[-1] > 256
        return sequential(rows.astype(BFLOAT16) if is_half else rows).astype(x.dtype)

    return layer_norm_gradient(g, x, weight, bias, eps, total)


@wrong("bias_add", "bfloat16", "the vector path keeps a bfloat16 total", gradient_of=bias_add)
def bias_add_gradient_vector_half_total(g, x, bias, data_format="NCHW"):
    def total(rows):
        return sequential(rows.astype(BFLOAT16) if _is_vector(bias, 64) else rows).astype(x.dtype)

    return bias_add_gradient(g, x, bias, data_format, total)


@wrong("take", "bfloat16", "the vector path adds with bfloat16 atomics", gradient_of=take)
def take_gradient_vector_half_atomics(g, x, indices, axis=0):
    is_table = x.ndim == 2 and axis == 0 and _is_vector(x, 64)
    dx, _ = take_gradient(
        *(each.astype(BFLOAT16) if is_table else each for each in (g, x)), indices, axis
    )
    return dx.astype(x.dtype), None


@wrong("gelu", "bfloat16", "the vector path has 2,048 blocks and no loop")
def gelu_capped_vector_grid(x, approximate="none"):
    y = gelu(x, approximate)
    return y if x.size % 8 else leading(y, 2048 * 256 * 8, 0)


@wrong("gelu", "bfloat16", "the vector path has the other form's slope", gradient_of=gelu)
def gelu_gradient_vector_other_form(g, x, approximate="none"):
    return gelu_gradient(g, x, "none" if x.ndim > 1 and _is_vector(x, 8192) else approximate)


@wrong("gelu", "bfloat16", "vector rows are a grid's second size", gradient_of=gelu)
def gelu_gradient_vector_grid(g, x, approximate="none"):
    (dx,) = gelu_gradient(g, x, approximate)
    return (leading(dx, 65535 * x.shape[-1], 0) if x.ndim > 1 and _is_vector(x, 8) else dx,)
