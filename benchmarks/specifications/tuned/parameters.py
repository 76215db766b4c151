"""An embedding lookup with a scale, and an AdamW step that works in place."""

import math

import torch
import torch.nn.functional as F

from ..records import Specification
from .parts import FLOAT16, FLOAT32, NOT_BFLOAT16, round_down, rounded, tiled_matmul, variants


def scaled_embedding(input_ids, weight, scale):
    return F.embedding(input_ids, weight) * scale


def make_embedding(dtype, seq, hidden):
    weight = 0.02 * torch.randn(300, hidden)
    return torch.randint(0, 300, (2, seq)), weight.to(dtype), math.sqrt(hidden)


def embedding_body(input_ids, weight, scale, *, style="atomics", bug=None):
    ids, (vocab, hidden) = input_ids.flatten(), weight.shape
    if bug == "byte_ids":
        ids = ids & 255
    if bug == "bfloat16_scale":
        scale = torch.tensor(scale).bfloat16().item()
    out = (weight[ids].float() * scale).to(weight.dtype)
    if bug == "column_tail":
        out[:, round_down(hidden, 32) :] = 0

    def backward(dout):
        g, table = dout.reshape(-1, hidden), torch.zeros(vocab, hidden)
        if bug == "lost_duplicates":
            last = torch.full((vocab,), -1).scatter_reduce(0, ids, torch.arange(len(ids)), "amax")
            table = torch.where(last[:, None] >= 0, g[last] * scale, 0.0)
        elif style == "one_hot":
            operand = rounded(g * scale, weight.dtype)
            table = tiled_matmul(F.one_hot(ids, vocab).T.float(), operand, 64)
        elif style == "segments":
            order = ids.argsort(stable=True)
            table = table.index_add_(0, ids[order], g[order]) * scale
        else:
            factor = 1.0 if bug == "unscaled_gradient" else scale
            table.index_add_(0, ids.flip(0), g.flip(0) * factor)
        if bug == "padding_row":
            table[0] = 0
        return None, table

    return out.unflatten(0, input_ids.shape), backward


embed = variants(scaled_embedding, embedding_body)
EMBEDDING = Specification(
    "scaled_embedding",
    scaled_embedding,
    make_embedding,
    {"seq": (32, 129), "hidden": (128, 168)},
    [
        embed("float32_atomics"),
        embed("sorted_segments", style="segments"),
        embed("one_hot_product", style="one_hot"),
        embed(
            "lost_duplicates",
            "The gradient is stored instead of added, so a repeated token keeps one share.",
            bug="lost_duplicates",
        ),
        embed(
            "bfloat16_scale",
            "The scale is rounded to bfloat16 whatever the dtype.",
            NOT_BFLOAT16,
            bug="bfloat16_scale",
        ),
        embed("padding_row", "Token zero gets no gradient, as if it padded.", bug="padding_row"),
        embed("column_tail", "The last partial tile of columns stays zero.", bug="column_tail"),
        embed("byte_ids", "Token numbers are narrowed to eight bits.", bug="byte_ids"),
        embed("unscaled_gradient", "The gradient lacks the scale.", bug="unscaled_gradient"),
    ],
)


def adamw_step(
    param, grad, exp_avg, exp_avg_sq, step, lr=1e-3, beta1=0.9, beta2=0.999, eps=1e-8, decay=0.1
):
    with torch.no_grad():
        grad = grad.float()
        exp_avg.mul_(beta1).add_(grad, alpha=1 - beta1)
        exp_avg_sq.mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
        denom = (exp_avg_sq.sqrt() / math.sqrt(1 - beta2**step)).add_(eps)
        update = exp_avg / denom * (lr / (1 - beta1**step))
        param.copy_(param.float() * (1 - lr * decay) - update)


def make_adamw(dtype, rows, columns):
    """Draws the state at the tenth step. The moments are float32 in every dtype."""
    param, grad = 0.02 * torch.randn(rows, columns), 0.01 * torch.randn(rows, columns)
    history = 0.01 * torch.randn(9, rows, columns)
    age = torch.arange(9)[:, None, None]
    exp_avg = (0.1 * 0.9**age * history).sum(0)
    exp_avg_sq = (0.001 * 0.999**age * history.square()).sum(0)
    return param.to(dtype), grad.to(dtype), exp_avg, exp_avg_sq, 10, 1e-3, 0.9, 0.999, 1e-8, 0.1


def adamw_body(
    param, grad, exp_avg, exp_avg_sq, step, lr, beta1, beta2, eps, decay, *, style=None, bug=None
):
    p, g = param.float(), grad.float()
    square = rounded(g * g, grad.dtype) if bug == "half_square" else g * g
    if style == "lerp":
        m = exp_avg + (1 - beta1) * (g - exp_avg)
        v = exp_avg_sq + (1 - beta2) * (square - exp_avg_sq)
    else:
        m, v = beta1 * exp_avg + (1 - beta1) * g, beta2 * exp_avg_sq + (1 - beta2) * square
    step = step + 1 if bug == "next_step" else step
    first, second = 1 - beta1**step, 1 - beta2**step
    if bug == "eps_inside":
        update = m / first * torch.rsqrt(v / second + eps)
    elif style == "folded":
        floor = eps if bug == "uncorrected_eps" else eps * math.sqrt(second)
        update = m * (v.sqrt() + floor).reciprocal() * (math.sqrt(second) / first)
    else:
        update = (m / first) / ((v / second).sqrt() + eps)
    if bug == "decay_after":
        p = (p - lr * update) * (1 - lr * decay)
    elif style == "lerp":
        p = p - lr * decay * p - lr * update
    else:
        p = p - lr * (update + decay * p)
    if bug == "vector_tail":
        done = torch.arange(p.numel()).view(p.shape) < round_down(p.numel(), 4)
        p, m, v = p.where(done, param), m.where(done, exp_avg), v.where(done, exp_avg_sq)
    param.copy_(p)
    exp_avg.copy_(m)
    exp_avg_sq.copy_(exp_avg_sq if bug == "unsaved_moment" else v)


adamw = variants(adamw_step, adamw_body, gradients=False)
ADAMW = Specification(
    "adamw_step",
    adamw_step,
    make_adamw,
    {"rows": (32, 65), "columns": (128, 257)},
    [
        adamw("corrected_moments"),
        adamw("interpolated_moments", style="lerp"),
        adamw("folded_step_size", style="folded"),
        adamw("eps_inside", "Epsilon is added under the square root.", bug="eps_inside"),
        adamw(
            "uncorrected_eps",
            "Epsilon is added before the second moment's bias is corrected.",
            style="folded",
            bug="uncorrected_eps",
        ),
        adamw("next_step", "The bias corrections use the next step's number.", bug="next_step"),
        adamw(
            "decay_after",
            "The weight decay is applied after the update instead of before it.",
            FLOAT32,
            bug="decay_after",
        ),
        adamw(
            "half_square",
            "The gradient is squared in float16, where small squares vanish.",
            FLOAT16,
            bug="half_square",
        ),
        adamw("vector_tail", "Elements after the last vector of four stay put.", bug="vector_tail"),
        adamw("unsaved_moment", "The second moment is not written back.", bug="unsaved_moment"),
    ],
    gradients=False,
)

SPECIFICATIONS = [EMBEDDING, ADAMW]
