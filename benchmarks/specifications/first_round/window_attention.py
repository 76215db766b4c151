"""Causal sliding-window attention with ALiBi biases."""

import torch

from ..records import Emulation, Specification
from .parts import differentiable, exp_by_exp2, plain_sum, rounded, tiles, widen

TILE = 32


def distances(length):
    """Give how far each key lies behind each query."""
    positions = torch.arange(length)
    return positions[:, None] - positions[None, :]


def alibi(heads, length):
    slopes = torch.tensor([2 ** (-8 * (head + 1) / heads) for head in range(heads)])
    return -slopes[:, None, None] * distances(length)


def window_alibi_attention(query, key, value, window):
    heads, length, width = query.shape
    behind = distances(length)
    scores = ((query * width**-0.5) @ key.transpose(-1, -2)).float() + alibi(heads, length)
    scores = scores.masked_fill((behind < 0) | (behind >= window), -torch.inf)
    return torch.softmax(scores, -1).to(value.dtype) @ value


def make(dtype, heads, length, width):
    return *(torch.randn(heads, length, width).to(dtype) for _ in range(3)), 48


def kernel(
    *,
    tile=None,
    exp=torch.exp,
    narrow_weights=False,
    guard_empty_tiles=True,
    extra_keys=0,
    penalty=torch.inf,
    short_backward=False,
    query_gradient_scale=lambda width: width**-0.5,
):
    def score(query, key, window):
        heads, length, width = query.shape
        behind = distances(length)
        scores = query.float() @ key.float().mT * width**-0.5 + alibi(heads, length)
        hidden = (behind < 0) | (behind >= window + extra_keys)
        return torch.where(hidden, scores - penalty, scores)

    def forward(query, key, value, window):
        dtype = query.dtype if narrow_weights else torch.float32
        scores = score(query, key, window)
        peak, total, result = torch.full_like(scores[..., :1], -torch.inf), 0.0, 0.0
        for part in tiles(key.shape[1], tile or key.shape[1]):
            higher = torch.maximum(peak, scores[..., part].amax(-1, keepdim=True))
            shift = higher.masked_fill(higher == -torch.inf, 0) if guard_empty_tiles else higher
            weights, fade = exp(scores[..., part] - shift), exp(peak - shift)
            total = total * fade + plain_sum(weights)
            result = result * fade + rounded(weights, dtype) @ value[:, part].float()
            peak = higher
        return (result / total).to(query.dtype), (peak, total)

    def backward(upstream, saved, query, key, value, window):
        dtype = query.dtype if narrow_weights else torch.float32
        peak, total = saved
        weights = exp(score(query, key, window) - peak) / total
        query, key, value = widen(query, key, value)
        by_weights = upstream @ value.mT
        by_scores = rounded(weights * (by_weights - plain_sum(weights * by_weights)), dtype)
        by_query = by_scores @ key * query_gradient_scale(query.shape[-1])
        if short_backward:
            blocks = torch.arange(key.shape[1]) // TILE
            visited = blocks[:, None] - blocks[None, :] <= window // TILE
            weights, by_scores = weights * visited, by_scores * visited
        by_key = by_scores.mT @ query * query.shape[-1] ** -0.5
        return by_query, by_key, rounded(weights, dtype).mT @ upstream

    return differentiable(forward, backward)


WINDOW_ALIBI_ATTENTION = Specification(
    "window_alibi_attention",
    window_alibi_attention,
    make,
    {"heads": (4, 6), "length": (64, 37, 120), "width": (32, 80)},
    [
        Emulation("whole_rows", kernel()),
        Emulation("online_softmax", kernel(tile=16)),
        Emulation("flash", kernel(tile=TILE, exp=exp_by_exp2, narrow_weights=True)),
        Emulation(
            "window_one_too_wide",
            kernel(tile=TILE, extra_keys=1),
            "Each query also sees the first key outside its window.",
        ),
        Emulation(
            "empty_first_tile",
            kernel(tile=TILE, guard_empty_tiles=False),
            "A query whose window has left the first tile subtracts two infinities and gives NaN.",
        ),
        Emulation(
            "finite_mask",
            kernel(tile=TILE, penalty=1e4),
            "Masking subtracts only 10,000, so hidden keys with large scores leak through.",
        ),
        Emulation(
            "short_backward_loop",
            kernel(tile=TILE, short_backward=True),
            "The gradients of keys and values miss the last tile of queries that sees them.",
        ),
        Emulation(
            "query_gradient_scale",
            kernel(tile=TILE, query_gradient_scale=lambda width: 1.02 * width**-0.5),
            "The query's gradient is 2% too large.",
        ),
    ],
)
