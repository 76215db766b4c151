"""Attention over packed sequences, and two ways to turn scores into weights."""

import math

import torch

from ..records import HALVES, Specification
from .parts import LOG2E, family, padded, rounded, tiled_product, tiled_sum


def packed_attention(q, k, v, offsets):
    """Attend in both directions within each packed sequence, as a vision encoder does."""
    owner = torch.bucketize(torch.arange(len(q)), offsets, right=True)
    scores = torch.einsum("qhd,khd->hqk", q.float(), k.float()) / math.sqrt(q.shape[-1])
    weights = scores.masked_fill(owner[:, None] != owner, -math.inf).softmax(-1)
    return torch.einsum("hqk,khd->qhd", weights, v.float()).to(q.dtype)


def make_packed_attention(dtype, tokens, width):
    offsets = torch.tensor([0, tokens // 4, tokens // 2, tokens])
    return *(torch.randn(tokens, 2, width).to(dtype) for _ in range(3)), offsets


def packed_body(variant, dtype, q, k, v, offsets, tile=32):
    q, k, v = (t.transpose(0, 1) for t in (q, k, v))
    scale, position = q.shape[-1] ** -0.5, torch.arange(q.shape[1])
    owner = torch.bucketize(position, offsets, right=True)
    start, end = offsets[owner - 1, None], offsets[owner, None]
    if variant == "overrun":
        end = start + (end - start + 7) // 8 * 8
    operand = dtype if variant == "tensor_cores" else torch.float32
    unit, exp = (1.0, torch.exp) if variant == "split_keys" else (LOG2E, torch.exp2)
    scores = (q @ k.mT * (scale * unit)).masked_fill(
        (position < start) | (position >= end), -math.inf
    )
    top = torch.full_like(q[..., :1], torch.finfo(torch.float32).min)
    if variant == "split_keys":
        top = scores.amax(-1, keepdim=True)
    total, out = torch.zeros_like(top), torch.zeros_like(q)
    for block, values in zip(scores.split(tile, -1), v.split(tile, 1), strict=True):
        new = torch.maximum(top, block.amax(-1, keepdim=True))
        p, shrink = exp(block - new), exp(top - new)
        total = total * shrink + p.sum(-1, keepdim=True)
        out = (out if variant == "no_rescale" else out * shrink) + rounded(p, operand) @ values
        top = new
    out = out * (1 / total)

    def backward(grad):
        grad = grad.transpose(0, 1)
        p, dp = exp(scores - top) / total, grad @ v.mT
        if variant == "half_statistic":
            p = exp(scores - rounded(top + total.log2(), dtype))
        delta = (grad * out if variant == "online" else p * dp).sum(-1, keepdim=True)
        ds = rounded(p * (dp - delta), operand)
        dq = tiled_product(ds, k, tile) * scale
        dk = ds.mT @ q * (scale * unit if variant == "base_two_gradient" else scale)
        return tuple(t.transpose(0, 1) for t in (dq, dk, rounded(p, operand).mT @ grad))

    return out.transpose(0, 1).contiguous().to(dtype), backward


def masked_softmax(scores, mask, scale):
    """Scale the scores, replace the masked ones by -10000, and take the softmax."""
    return (scores.float() * scale).masked_fill(mask, -10000.0).softmax(-1).to(scores.dtype)


def make_masked_softmax(dtype, queries, keys):
    lengths = torch.tensor([keys, keys * 2 // 3, keys // 3]).view(3, 1, 1, 1)
    mask = (torch.arange(keys) >= lengths).expand(3, 1, queries, keys).clone()
    return (8 * torch.randn(3, 2, queries, keys)).to(dtype), mask, 0.125


def softmax_body(variant, dtype, scores, mask, scale, tile=32):
    if variant == "shared_mask":
        mask = mask[:1]
    z = (scores * scale).masked_fill(mask, -10000.0)
    top = z.amax(-1, keepdim=True)
    if variant == "maximum_from_zero":
        top = top.clamp(min=0)
    e = torch.exp2((z - top) * LOG2E) if variant == "base_two" else torch.exp(z - top)
    total = tiled_sum(e, -1, tile)
    if variant == "merged_tiles":
        tiles = padded(z, tile, -math.inf).unflatten(-1, (-1, tile))
        tops = tiles.amax(-1)
        sums = (tiles - tops[..., None]).exp().sum(-1)
        total = (sums * (tops - top).exp()).sum(-1, keepdim=True)
    p = e * (1 / total)

    def backward(grad):
        saved = rounded(p, dtype) if variant == "saved_output" else p
        products = saved * grad
        dot = tiled_sum(products, -1, tile)
        if variant == "one_warp_dot":
            dot = products[..., :128].sum(-1, keepdim=True)
        dz = (products - saved * dot).masked_fill(mask, 0)
        return (dz if variant == "unscaled_gradient" else dz * scale,)

    return p.to(dtype), backward


def threshold(z):
    """Find the level above which each row's excess adds up to one."""
    ordered = z.sort(-1, descending=True).values
    excess = ordered.cumsum(-1) - 1
    count = (ordered * torch.arange(1, z.shape[-1] + 1) > excess).sum(-1, keepdim=True)
    count = count.clamp(min=1)
    return excess.gather(-1, count - 1) / count


def sparsemax(x):
    """Project each row onto the probability simplex."""
    z = x.float() - x.float().amax(-1, keepdim=True).detach()
    return torch.relu(z - threshold(z)).to(x.dtype)


def make_sparsemax(dtype, rows, width):
    return (torch.randn(rows, width).to(dtype),)


def sparsemax_body(variant, dtype, x):
    top = x.amax(-1, keepdim=True)
    z = x - top

    def refine(level):
        above = z > level
        return (tiled_sum(z * above, -1, 16) - 1) / above.sum(-1, keepdim=True)

    level = torch.full_like(top, -1.0)
    if variant in ("bisection", "short_bisection"):
        for step in range(1, 25 if variant == "bisection" else 9):
            trial = level + 0.5**step
            level = torch.where((z - trial).relu().sum(-1, keepdim=True) >= 1, trial, level)
        if variant == "bisection":
            level = refine(level)
    elif variant == "active_set":
        for _ in range(x.shape[-1]):
            level, previous = torch.maximum(level, refine(level)), level
            if torch.equal(level, previous):
                break
    elif variant == "few_candidates":
        level = threshold(z.topk(min(32, x.shape[-1])).values)
    elif variant == "zero_padding":
        level = threshold(padded(x, 64) - top)
    else:
        level = threshold(padded(z.clamp(min=-2), 64, -2.0))
    p = (z - level).relu()

    def backward(grad):
        support = p > 0
        inside = grad * (p if variant == "weighted_mean" else support)
        count = 1 if variant == "weighted_mean" else support.sum(-1, keepdim=True)
        return (torch.where(support, grad - tiled_sum(inside, -1, 16) / count, 0),)

    return p.to(dtype), backward


packed = family(packed_attention, packed_body)
softmax = family(masked_softmax, softmax_body)
sparse = family(sparsemax, sparsemax_body)

SPECIFICATIONS = [
    Specification(
        "packed_attention",
        packed_attention,
        make_packed_attention,
        {"tokens": (64, 45, 83), "width": (32, 40)},
        [
            packed("online"),
            packed("tensor_cores", tile=16),
            packed("split_keys", tile=24),
            packed("overrun", "The last key tile of a sequence reads into the next sequence."),
            packed("no_rescale", "The accumulator is not rescaled when the maximum grows."),
            packed("base_two_gradient", "The gradient of the keys keeps a factor of log2(e)."),
            packed(
                "half_statistic",
                "The log-sum-exp is saved in half precision, which spoils it for large scores.",
                HALVES,
            ),
        ],
        fixed=("offsets",),
    ),
    Specification(
        "scaled_masked_softmax",
        masked_softmax,
        make_masked_softmax,
        {"queries": (16, 5), "keys": (64, 50, 150)},
        [
            softmax("saved_output"),
            softmax("base_two", tile=8),
            softmax("merged_tiles", tile=16),
            softmax("shared_mask", "Every sample uses the mask of the first one."),
            softmax("maximum_from_zero", "The maximum starts at zero, so low rows underflow."),
            softmax("one_warp_dot", "The backward dot product covers only the first 128 keys."),
            softmax("unscaled_gradient", "The backward pass leaves out the scale."),
        ],
        fixed=("mask",),
    ),
    Specification(
        "sparsemax",
        sparsemax,
        make_sparsemax,
        {"rows": (32, 9), "width": (64, 50, 200)},
        [
            sparse("padded_sort"),
            sparse("bisection"),
            sparse("active_set"),
            sparse("short_bisection", "It stops after eight halvings, so rows sum to above one."),
            sparse("few_candidates", "It assumes that the support has at most 32 entries."),
            sparse("zero_padding", "Padding lanes enter the sort as zeros."),
            sparse("weighted_mean", "The backward mean is weighted by the probabilities."),
        ],
    ),
]
