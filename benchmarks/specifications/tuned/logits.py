"""Soft-capped cross entropy, and a top-k softmax router."""

import math

import torch
import torch.nn.functional as F

from ..records import HALVES, Specification
from .parts import (
    LN2,
    LOG2E,
    NOT_BFLOAT16,
    lane_sum,
    next_power_of_two,
    pad_to,
    rounded,
    variants,
)


def capped_cross_entropy(logits, labels, ignore_index=-100):
    logits = 30.0 * torch.tanh(logits.float() / 30.0)
    return F.cross_entropy(logits, labels, ignore_index=ignore_index)


def make_cross_entropy(dtype, tokens, vocab):
    labels = torch.randint(0, vocab, (tokens,))
    labels[torch.randperm(tokens)[: tokens // 8]] = -100
    return torch.randn(tokens, vocab).to(dtype), labels, -100


def two_pass_lse(z):
    top = z.amax(-1, keepdim=True)
    return top + lane_sum(torch.exp(z - top)).log()


def online_lse(z):
    top, total = torch.full_like(z[:, :1], -math.inf), 0.0
    for tile in z.split(256, -1):
        new = torch.maximum(top, tile.amax(-1, keepdim=True))
        total = total * torch.exp(top - new) + torch.exp(tile - new).sum(-1, keepdim=True)
        top = new
    return top + total.log()


def chunked_lse(z):
    chunks = pad_to(z, 128, -math.inf).unflatten(-1, (-1, 128))
    top = chunks.amax(-1)
    partial = top + torch.exp2((chunks - top[..., None]) * LOG2E).sum(-1).log2() * LN2
    return torch.logsumexp(partial, -1, keepdim=True)


def cross_entropy_body(logits, labels, ignore_index, *, lse=two_pass_lse, folded=False, bug=None):
    x, vocab = logits.float(), logits.shape[-1]
    live = (labels != ignore_index)[:, None]
    target = torch.where(live, labels[:, None], 0)
    t = torch.tanh(x * (1 / 30) if folded else x / 30)
    z = 30 * t
    if bug == "zero_lanes":
        total = lse(pad_to(z, 8))
    elif bug == "capped_lanes":
        total = lse(pad_to(z, next_power_of_two(vocab), -30.0))
    else:
        total = lse(z)
    picked = (x if bug == "uncapped_target" else z).gather(1, target)
    count = len(labels) if bug == "counts_ignored" else live.sum()
    loss = torch.where(live, total - picked, 0.0).sum() / count

    def backward(dloss):
        p = torch.exp(z - (rounded(total, logits.dtype) if bug == "half_lse" else total))
        dz = p.scatter_add(1, target, -live.float())
        dx = dz if bug == "no_cap_gradient" else dz * (1 - t * t)
        dx = dx * (dloss / count)
        return (dx if bug == "ignored_gradient" else torch.where(live, dx, 0.0),)

    return loss, backward


entropy = variants(capped_cross_entropy, cross_entropy_body)
CROSS_ENTROPY = Specification(
    "soft_capped_cross_entropy",
    capped_cross_entropy,
    make_cross_entropy,
    {"tokens": (16, 53), "vocab": (512, 1027)},
    [
        entropy("two_pass"),
        entropy("online", lse=online_lse),
        entropy("chunked_exp2", dtypes=HALVES, lse=chunked_lse, folded=True),
        entropy("zero_lanes", "Padding lanes enter the softmax as zeros.", bug="zero_lanes"),
        entropy(
            "capped_lanes",
            "Padding lanes are masked before the cap, so they enter the softmax as -30.",
            bug="capped_lanes",
        ),
        entropy("uncapped_target", "The label's logit is not capped.", bug="uncapped_target"),
        entropy("counts_ignored", "The mean counts the ignored rows.", bug="counts_ignored"),
        entropy(
            "no_cap_gradient",
            "The gradient lacks the derivative of the cap.",
            bug="no_cap_gradient",
        ),
        entropy(
            "half_lse",
            "The log-sum-exp is saved for the backward pass in the half type.",
            HALVES,
            bug="half_lse",
        ),
        entropy(
            "ignored_gradient",
            "Ignored rows receive the softmax as their gradient instead of zero.",
            bug="ignored_gradient",
        ),
    ],
)


def route(router_logits, top_k=2):
    probabilities = F.softmax(router_logits, dim=-1, dtype=torch.float32)
    weights, experts = torch.topk(probabilities, top_k, dim=-1)
    weights = weights / weights.sum(dim=-1, keepdim=True)
    return weights.to(router_logits.dtype), experts


def make_router(dtype, tokens, experts):
    return torch.randn(tokens, experts).to(dtype), 2 if experts <= 8 else 4


def repeated_argmax(keys, count, by_value=False):
    """Picks the largest key `count` times. The lowest index wins a tie."""
    chosen = []
    for _ in range(count):
        best = keys.argmax(-1, keepdim=True)
        chosen.append(best)
        if by_value:
            keys = keys.masked_fill(keys == keys.gather(-1, best), -math.inf)
        else:
            keys = keys.scatter(-1, best, -math.inf)
    return torch.cat(chosen, -1)


def router_body(router_logits, top_k, *, style="argmax", bug=None):
    x, width = router_logits.float(), router_logits.shape[-1]
    if bug == "zero_lanes":
        x = pad_to(x, next_power_of_two(width))
    shifted = x if bug == "no_maximum" else x - x.amax(-1, keepdim=True)
    grown = torch.exp2(shifted * LOG2E) if style == "sort" else torch.exp(shifted)
    p = grown * lane_sum(grown, 8).reciprocal()
    if style == "logits":
        experts = x.topk(top_k, -1).indices
        picked = grown.gather(-1, experts)
    else:
        keys = rounded(p, torch.bfloat16) if bug == "narrow_keys" else p
        if style == "sort":
            experts = keys.sort(dim=-1, descending=True, stable=True).indices[:, :top_k]
        else:
            experts = repeated_argmax(keys, top_k, by_value=bug == "drops_ties")
        picked = p.gather(-1, experts)
    weights = picked / picked.sum(-1, keepdim=True)

    def backward(dweights, _):
        inner = (dweights * weights).sum(-1, keepdim=True)
        if bug == "constant_denominator":
            dx = torch.zeros_like(x).scatter_add(-1, experts, dweights * weights) - p * inner
        else:
            dx = torch.zeros_like(x).scatter_add(-1, experts, weights * (dweights - inner))
        return (dx[:, :width],)

    return (weights.to(router_logits.dtype), experts.contiguous()), backward


router = variants(route, router_body)
ROUTER = Specification(
    "top_k_router",
    route,
    make_router,
    {"tokens": (64, 257), "experts": (8, 60)},
    [
        router("repeated_argmax"),
        router("sorted_exp2", style="sort"),
        router("softmax_of_chosen_logits", style="logits"),
        router(
            "drops_ties",
            "A chosen expert is masked by value, which also removes the experts tied with it.",
            bug="drops_ties",
        ),
        router(
            "zero_lanes",
            "Padding lanes have a logit of zero, so they are chosen over negative logits.",
            bug="zero_lanes",
        ),
        router(
            "no_maximum",
            "The softmax subtracts no maximum, so logits above 88 overflow.",
            bug="no_maximum",
        ),
        router(
            "narrow_keys",
            "Experts are ranked by probabilities rounded to bfloat16.",
            NOT_BFLOAT16,
            bug="narrow_keys",
        ),
        router(
            "constant_denominator",
            "The backward pass treats the sum of the chosen probabilities as a constant.",
            bug="constant_denominator",
        ),
    ],
)

SPECIFICATIONS = [CROSS_ENTROPY, ROUTER]
