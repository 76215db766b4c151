"""Mixture-of-experts kernels: sigmoid top-k gating, and the weighted combine that follows."""

import torch
import torch.nn.functional as F

from ..records import HALVES, Emulation, Specification
from .parts import (
    differentiable,
    exp_by_exp2,
    lane_sum,
    overwrite,
    plain_sum,
    rounded,
    tiles,
    widen,
)


def sigmoid_gating(logits, bias, top, scale):
    """Route as DeepSeek-V3 does: the bias steers the choice but does not enter the weights.

    `torch.topk` leaves the order of exact ties open, so a sound kernel may break them otherwise.
    """
    scores = logits.float().sigmoid()
    chosen = torch.topk(scores + bias, top, -1).indices
    weights = scores.gather(-1, chosen)
    return weights / (weights.sum(-1, keepdim=True) + 1e-20) * scale, chosen


def make_gating(dtype, tokens, experts):
    return torch.randn(tokens, experts).to(dtype), 0.02 * torch.randn(experts), 6, 2.5


def by_repeated_maximum(ranks, top, taken=-torch.inf, strike_equals=False):
    ranks, chosen = ranks.clone(), []
    for _ in range(top):
        best, index = ranks.max(-1, keepdim=True)
        chosen.append(index)
        if strike_equals:
            ranks.masked_fill_(ranks == best, taken)
        else:
            ranks.scatter_(-1, index, taken)
    return torch.cat(chosen, -1)


def by_sorting(ranks, top):
    return ranks.argsort(dim=-1, descending=True, stable=True)[:, :top].contiguous()


def by_tournament(ranks, top):
    """Let each warp nominate its best experts, then choose among the nominees."""
    warps = tiles(ranks.shape[-1], 32)
    nominees = torch.cat([by_sorting(ranks[:, warp], top) + warp.start for warp in warps], -1)
    return nominees.gather(-1, by_sorting(ranks.gather(-1, nominees), top))


def gating_kernel(
    choose=by_repeated_maximum,
    *,
    sigmoid=torch.sigmoid,
    total=plain_sum,
    guard=1e-20,
    biased_weights=False,
    narrow_ranks=False,
    **options,
):
    def kernel(logits, bias, top, scale):
        scores = sigmoid(logits.float())
        ranks = rounded(scores + bias, logits.dtype) if narrow_ranks else scores + bias
        chosen = choose(ranks, top, **options)
        weights = (ranks if biased_weights else scores).gather(-1, chosen)
        return weights * (scale / (total(weights) + guard)), chosen

    return kernel


SIGMOID_GATING = Specification(
    "sigmoid_gating",
    sigmoid_gating,
    make_gating,
    {"tokens": (32, 5, 131), "experts": (64, 40, 256)},
    [
        Emulation("repeated_maximum", gating_kernel()),
        Emulation(
            "sorting_and_exp2",
            gating_kernel(by_sorting, sigmoid=lambda x: 1 / (1 + exp_by_exp2(-x))),
        ),
        Emulation("warp_tournament", gating_kernel(by_tournament, total=lane_sum)),
        Emulation(
            "biased_weights",
            gating_kernel(biased_weights=True),
            "The weights are taken from the scores after the bias has been added.",
        ),
        Emulation(
            "ties_struck_together",
            gating_kernel(strike_equals=True),
            "Choosing an expert strikes out all that tie with it, so worse ones are chosen.",
        ),
        Emulation(
            "taken_marked_with_zero",
            gating_kernel(taken=0.0),
            "A chosen expert's rank is set to zero, so it is chosen again over negative ranks.",
        ),
        Emulation(
            "large_guard",
            gating_kernel(guard=1e-6),
            "The denominator is guarded with 1e-6, which shrinks the weights when scores are low.",
        ),
        Emulation(
            "narrow_ranks",
            gating_kernel(narrow_ranks=True),
            "Biased scores are rounded to the half type before the choice, which misranks them.",
            HALVES,
        ),
    ],
    gradients=False,
)


def expert_combine(shared, outputs, weights, owners):
    """Add each routed slot's weighted output to the shared expert's output for its token."""
    weighted = outputs.float() * weights.float()[:, None]
    return shared.float().index_add(0, owners, weighted).to(shared.dtype)


def make_combine(dtype, tokens, top, width):
    weights, experts = torch.randn(tokens, 16).softmax(-1).topk(top, -1)
    weights = weights / weights.sum(-1, keepdim=True)
    order = experts.flatten().argsort(stable=True)
    shared, outputs = torch.randn(tokens, width), torch.randn(tokens * top, width)
    return shared.to(dtype), outputs.to(dtype), weights.flatten()[order].to(dtype), order // top


def by_atomics(shared, outputs, weights, owners):
    """Add the slots in an order other than their own, as atomic additions may."""
    routed = torch.zeros_like(shared)
    return routed.index_add_(0, owners.flip(0), (outputs * weights[:, None]).flip(0)) + shared


def by_gathering(shared, outputs, weights, owners):
    """Run one program for each token, which gathers the slots that the token owns."""
    slots = [(owners == token).nonzero()[:, 0] for token in range(len(shared))]
    return shared + torch.stack([weights[own] @ outputs[own] for own in slots])


def by_matrix(shared, outputs, weights, owners):
    return torch.addmm(shared, F.one_hot(owners.long(), len(shared)).T * weights, outputs)


def without_atomics(shared, outputs, weights, owners):
    """Let pairs of slots load, add and store together, so that the later store wins."""
    for pair in tiles(len(owners), 2):
        sums = shared[owners[pair]] + outputs[pair] * weights[pair, None]
        for owner, row in zip(owners[pair].tolist(), sums, strict=True):
            shared[owner] = row
    return shared


def in_equal_runs(shared, outputs, weights, owners):
    slots = owners.argsort(stable=True).reshape(len(shared), -1)
    return shared + (outputs[slots] * weights[slots, None]).sum(1)


def combine_kernel(add=by_atomics, *, total=plain_sum, write_back=False, vector=1):
    def forward(shared, outputs, weights, owners):
        result = add(*widen(shared, outputs, weights), owners).to(shared.dtype)
        if write_back:
            overwrite(shared, result)
        return result, None

    def backward(upstream, saved, shared, outputs, weights, owners):
        routed = upstream[owners]
        columns = outputs.shape[1] - outputs.shape[1] % vector
        by_weights = total((routed * outputs.float())[:, :columns])[:, 0]
        return upstream.clone(), routed * weights.float()[:, None], by_weights

    return differentiable(forward, backward)


EXPERT_COMBINE = Specification(
    "expert_combine",
    expert_combine,
    make_combine,
    {"tokens": (16, 7, 45), "top": (2, 8), "width": (128, 200, 260)},
    [
        Emulation("float32_atomics", combine_kernel()),
        Emulation("gather_by_token", combine_kernel(by_gathering, total=lane_sum)),
        Emulation("routing_matrix", combine_kernel(by_matrix)),
        Emulation(
            "lost_updates",
            combine_kernel(without_atomics),
            "When two neighbouring slots belong to one token, one of the additions is lost.",
        ),
        Emulation(
            "equal_runs",
            combine_kernel(in_equal_runs),
            "It assumes that every token owns the same number of slots.",
        ),
        Emulation(
            "weight_gradient_tail",
            combine_kernel(vector=8),
            "The weights' gradient misses the columns after the last full vector of eight.",
        ),
        Emulation(
            "accumulates_into_shared",
            combine_kernel(write_back=True),
            "It uses the shared expert's output as its accumulator, and so overwrites it.",
        ),
    ],
)
