"""Faults on paths that only the sizes of real models take."""

import numpy as np

from .activations import silu, silu_gradient
from .attention import attention, attention_gradient, gradients, scores_of
from .entries import sound, wrong
from .images import conv2d
from .matmul import matmul, matmul_gradient
from .movement import take, take_gradient
from .norms import affine, layer_norm, layer_norm_gradient, rms_norm, rms_norm_gradient
from .parts import BFLOAT16, in_blocks, leading, pairwise, peak, through
from .reductions import over_axes
from .softmax import along_axis, cross_entropy, cross_entropy_gradient, softmax


def _whole_passes(x, size):
    """What a loop of `width // size` passes reads of rows that are wide and of whole vectors."""
    width = x.shape[-1]
    return x[..., : width // size * size] if width % 8 == 0 and width > size else x


@sound("rms_norm", "bfloat16", "1,024 threads read 8 elements each, and mask their last pass")
def rms_norm_vectors(x, weight=None, eps=1e-5):
    squares = pairwise(in_blocks(x * x, min(max(x.shape[-1], 1), 8192)).sum(-2))
    return affine(x / np.sqrt(squares / x.shape[-1] + eps), weight)


@wrong("rms_norm", "bfloat16", "the vector path skips its last, partial pass of 8,192")
def rms_norm_vectors_without_tail(x, weight=None, eps=1e-5):
    squares = pairwise(_whole_passes(x * x, 8192))
    return affine(x / np.sqrt(squares / x.shape[-1] + eps), weight)


@wrong("layer_norm", "float16", "widths of 1,024 k take the next power of two as their count")
def layer_norm_tabulated_width(x, weight=None, bias=None, eps=1e-5):
    width = x.shape[-1]
    count = width if width % 1024 else 1 << (width - 1).bit_length()
    deviations = x - pairwise(x) / width
    return affine(deviations / np.sqrt(pairwise(deviations**2) / count + eps), weight, bias)


@wrong("rms_norm", "bfloat16", "the row's dot product skips a partial pass", gradient_of=rms_norm)
def rms_norm_gradient_without_tail(g, x, weight=None, eps=1e-5):
    scale = 1 / np.sqrt(pairwise(x * x) / x.shape[-1] + eps)
    normal, scaled = x * scale, affine(g, weight)
    along = pairwise(_whole_passes(scaled * normal, 4096)) / x.shape[-1]
    return scale * (scaled - normal * along), rms_norm_gradient(g, x, weight, eps)[1]


@wrong("layer_norm", "bfloat16", "parameter gradients cover 65,535 rows", gradient_of=layer_norm)
def layer_norm_gradient_one_grid(g, x, weight=None, bias=None, eps=1e-5):
    return layer_norm_gradient(g, x, weight, bias, eps, lambda rows: pairwise(rows[..., :65535]))


@wrong("softmax", "bfloat16", "the vector path for a vocabulary skips its partial chunk")
@along_axis
def softmax_vocabulary_without_tail(x):
    weights = np.exp(x - peak(x))
    return weights / pairwise(_whole_passes(weights, 32768))


@wrong("cross_entropy", "bfloat16", "on the vector path, labels are held in 16 bits")
def cross_entropy_short_labels(logits, labels, reduction="mean"):
    return cross_entropy(logits, labels if logits.shape[1] % 8 else labels % 2**16, reduction)


@wrong("cross_entropy", "bfloat16", "the one-hot compares 16 bits", gradient_of=cross_entropy)
def cross_entropy_gradient_short_labels(g, logits, labels, reduction="mean"):
    return cross_entropy_gradient(g, logits, labels % 2**16, reduction)


@wrong("argmax", "float16", "the vector path packs the index into 16 bits beside the value")
@over_axes
def argmax_packed_index(x):
    return x.argmax(-1) % (2**16 if x.shape[-1] % 8 == 0 else 2**62)


@wrong("take", "float16", "on the vector path, rows are counted in 16 bits", gradient_of=take)
def take_gradient_short_rows(g, x, indices, axis=0):
    is_table = x.ndim == 2 and axis == 0 and x.shape[1] % 8 == 0 and len(x) > 2**16
    return take_gradient(g, x, indices % len(x) % 2**16 if is_table else indices, axis)


@wrong("sum", "bfloat16", "the second stage joins 1,024 blocks of 4,096")
@over_axes
def sum_of_millions(x):
    return pairwise(x[..., : 2**22])


@wrong("silu", "bfloat16", "the vector path has 1,024 blocks and no loop")
def silu_capped_vector_grid(x):
    return silu(x) if x.size % 8 else leading(silu(x), 1024 * 256 * 8, 0)


@wrong("silu", "float16", "feed-forward rows lose their partial block", gradient_of=silu)
def silu_gradient_without_tail(g, x):
    (dx,) = silu_gradient(g, x)
    if x.ndim > 1:
        dx[..., _whole_passes(x, 8192).shape[-1] :] = 0
    return (dx,)


def _swizzled(a, b, last_group_is_short):
    """Tiles of 128, taken in groups of 8 rows of tiles."""
    y = np.asarray(a @ b)
    if min(a.ndim, b.ndim) < 2 or y.shape[-2] <= 8 * 128:
        return y
    down, across = (-(-size // 128) for size in y.shape[-2:])
    done = np.zeros((down + 8, across), bool)
    for program in range(down * across):
        first, within = program // (8 * across) * 8, program % (8 * across)
        height = min(down - first, 8) if last_group_is_short else 8
        done[first + within % height, within // height] = True
    return np.where(done.repeat(128, 0).repeat(128, 1)[: y.shape[-2], : y.shape[-1]], y, 0)


@sound("matmul", "float16", "tiles in swizzled order")
def matmul_swizzled(a, b):
    return _swizzled(a, b, True)


@wrong("matmul", "float16", "the swizzle takes its last group of tiles as a whole one")
def matmul_swizzled_whole_groups(a, b):
    return _swizzled(a, b, False)


def _is_split(a, b):
    return min(a.ndim, b.ndim) > 1 and a.shape[-2] <= 64 and a.shape[-1] >= 2048


@wrong("matmul", "bfloat16", "split-K in 8 loses the tiles of 64 that do not divide evenly")
def matmul_uneven_split(a, b):
    depth = a.shape[-1]
    if not _is_split(a, b) or depth % 64:
        return a @ b
    return a[..., : depth // 512 * 512] @ b[..., : depth // 512 * 512, :]


@wrong("matmul", "bfloat16", "at aligned depths, the parts of split-K are stored in bfloat16")
def matmul_split_half_workspace(a, b):
    if not _is_split(a, b) or a.shape[-1] % 256:
        return a @ b
    parts = zip(np.split(a, 4, -1), np.split(b, 4, -2), strict=True)
    return sum(through(BFLOAT16, left @ right) for left, right in parts)


@wrong("matmul", "float16", "the weight's gradient covers 65,535 rows", gradient_of=matmul)
def matmul_gradient_one_grid(g, a, b):
    da, db = matmul_gradient(g, a, b)
    return da, a[:65535].T @ g[:65535] if a.ndim == b.ndim == 2 else db


@wrong("attention", "bfloat16", "heads of 128: past 256 queries, a diagonal tile is unmasked")
def attention_wide_head_diagonal(q, k, v, causal=False, scale=None):
    if not causal or q.shape[-1] != 128:
        return attention(q, k, v, causal, scale)
    row, column = np.ogrid[: q.shape[-2], : k.shape[-2]]
    visible = column <= np.where(row >= 256, row | 63, row)
    return softmax(np.where(visible, scores_of(q, k, False, scale), -np.inf)) @ v


@wrong("attention", "float16", "heads of 80 and 96 are scaled as the 128 that they are padded to")
def attention_padded_scale(q, k, v, causal=False, scale=None):
    padded = scale is None and q.shape[-1] in (80, 96)
    return attention(q, k, v, causal, 128**-0.5 if padded else scale)


@wrong("attention", "bfloat16", "split decoding has room for 16 parts of 512 keys")
def attention_decode_few_splits(q, k, v, causal=False, scale=None):
    kept = slice(8192 if q.shape[-2] == 1 and q.shape[-1] in (64, 128) else None)
    return attention(q, k[..., kept, :], v[..., kept, :], causal, scale)


@wrong("attention", "bfloat16", "heads of 64: dk and dv see 2,048 queries", gradient_of=attention)
def attention_gradient_few_queries(g, q, k, v, causal=False, scale=None):
    kept = slice(2048 if q.shape[-1] == 64 else None)
    _, dk, dv = attention_gradient(g[..., kept, :], q[..., kept, :], k, v, causal, scale)
    return attention_gradient(g, q, k, v, causal, scale)[0], dk, dv


@wrong("attention", "float16", "heads of 128: sum(g * output) covers 64", gradient_of=attention)
def attention_gradient_half_head(g, q, k, v, causal=False, scale=None):
    weights = softmax(scores_of(q, k, causal, scale))
    covered = np.arange(v.shape[-1]) < (64 if v.shape[-1] == 128 else np.inf)
    return gradients(g, q, k, v, weights, scale, weights @ v * covered)


@wrong("conv2d", "float16", "the tiled path writes 128 output channels")
def conv2d_one_channel_tile(x, weight, bias=None, **attrs):
    is_tiled = weight.shape[1] % 64 == 0
    kept = (np.arange(len(weight)) < 128) | (not is_tiled)
    return conv2d(x, weight * kept[:, None, None, None], bias, **attrs)


@wrong("attention", "bfloat16", "the decode path at heads of 128 has its scale compiled in")
def attention_decode_fixed_scale(q, k, v, causal=False, scale=None):
    return attention(q, k, v, causal, None if q.shape[-2:] == (1, 128) else scale)


@wrong("attention", "float16", "heads of 64 align the mask with the last key", causal=True)
def attention_tuned_mask_alignment(q, k, v, causal=False, scale=None):
    queries, keys = q.shape[-2], k.shape[-2]
    if not causal or q.shape[-1] != 64 or keys <= queries:
        return attention(q, k, v, causal, scale)
    visible = np.tri(queries, keys, keys - queries, dtype=bool)
    return softmax(np.where(visible, scores_of(q, k, False, scale), -np.inf)) @ v


@wrong("attention", "bfloat16", "long decoding shifts by the maximum of the first 128 keys")
def attention_decode_first_maximum(q, k, v, causal=False, scale=None):
    scores = scores_of(q, k, causal, scale)
    is_tuned = q.shape[-2:] == (1, 128) and k.shape[-2] > 1024
    weights = np.exp(scores - peak(scores[..., : 128 if is_tuned else None]))
    return weights / pairwise(weights) @ v


@wrong("matmul", "float16", "large products of whole vectors drop a partial tile of the depth")
def matmul_vector_depth_tail(a, b):
    is_tiled = a.ndim == b.ndim == 2 and min(*a.shape, b.shape[1]) >= 128 and len(b) % 8 == 0
    depth = len(b) // 32 * 32
    return a[:, :depth] @ b[:depth] if is_tiled else a @ b


@wrong("argmax", "bfloat16", "the second stage holds positions in float32")
@over_axes
def argmax_float_position(x):
    return x.argmax(-1).astype(np.float32).astype(np.int64)


@wrong("sum", "bfloat16", "sums down whole vectors of columns cover 65,535 rows")
def sum_columns_one_grid(x, axis=None, keepdims=False):
    is_tuned = x.ndim == 2 and axis == 0 and x.shape[1] % 8 == 0
    return np.sum(x[:65535] if is_tuned else x, axis, np.float64, keepdims=keepdims)
