"""Cross entropy fused with its linear layer, and the KL divergence used for distillation."""

import torch
import torch.nn.functional as F

from ..records import HALVES, Emulation, Specification
from .parts import (
    differentiable,
    exp_by_exp2,
    lane_sum,
    padded,
    plain_sum,
    rounded,
    tiled_product,
    tiles,
    widen,
)

IGNORED = -100


def shifted(logits, total=plain_sum, exp=torch.exp):
    """Give each row's maximum, and the logarithm of the sum of exponentials below it."""
    peak = logits.amax(-1, keepdim=True)
    return peak, total(exp(logits - peak)).log()


def in_lanes(logits):
    return shifted(logits, lane_sum, exp_by_exp2)


def online(logits, tile=256, rescale=True):
    peak, total = torch.full_like(logits[:, :1], -torch.inf), 0.0
    for part in tiles(logits.shape[-1], tile):
        higher = torch.maximum(peak, logits[:, part].amax(-1, keepdim=True))
        if rescale:
            total = total * torch.exp(peak - higher)
        peak, total = higher, total + plain_sum(torch.exp(logits[:, part] - higher))
    return peak, total.log()


def unshifted(logits):
    return 0.0, plain_sum(logits.exp()).log()


def linear_cross_entropy(hidden, weight, target, smoothing):
    logits = F.linear(hidden, weight).float()
    return F.cross_entropy(logits, target, ignore_index=IGNORED, label_smoothing=smoothing)


def make_cross_entropy(dtype, tokens, width, vocabulary):
    hidden, weight = torch.randn(tokens, width), torch.randn(vocabulary, width) / width**0.5
    target = torch.randint(vocabulary, (tokens,))
    target[: tokens // 5] = IGNORED
    return hidden.to(dtype), weight.to(dtype), target, 0.1


def entropy_kernel(
    normaliser=shifted,
    *,
    product=torch.matmul,
    chunk=None,
    narrow_logits=False,
    average_chunks=False,
    uniform_gradient=True,
    use_upstream=True,
):
    """Build a kernel that finds the gradients during the forward pass, chunk by chunk."""

    def forward(hidden, weight, target, smoothing):
        dtype = hidden.dtype if narrow_logits else torch.float32
        hidden, weight = widen(hidden, weight)
        counted = (target != IGNORED)[:, None]
        chunks = tiles(len(hidden), chunk or len(hidden))
        loss, by_hidden, by_weight = 0.0, [], 0.0
        for part in chunks:
            logits = rounded(product(hidden[part], weight.T), dtype)
            peak, log_total = normaliser(logits)
            logs = logits - peak - log_total
            label = target[part, None].clamp(min=0)
            losses = -(1 - smoothing) * logs.gather(1, label) - smoothing * logs.mean(1, True)
            count = counted.sum()
            if average_chunks:
                count = counted[part].sum().clamp(min=1) * len(chunks)
            loss = loss + torch.where(counted[part], losses, 0).sum() / count
            by_logits = logs.exp() - (smoothing / len(weight) if uniform_gradient else 0)
            by_logits.scatter_add_(1, label, torch.full_like(losses, smoothing - 1))
            by_logits = rounded(torch.where(counted[part], by_logits / count, 0), dtype)
            by_hidden.append(by_logits @ weight)
            by_weight = by_weight + by_logits.T @ hidden[part]
        return loss, (torch.cat(by_hidden), by_weight)

    def backward(upstream, gradients, *arguments):
        return [gradient * upstream if use_upstream else gradient.clone() for gradient in gradients]

    return differentiable(forward, backward)


LINEAR_CROSS_ENTROPY = Specification(
    "linear_cross_entropy",
    linear_cross_entropy,
    make_cross_entropy,
    {"tokens": (32, 19, 70), "width": (64, 72), "vocabulary": (512, 1003, 1300)},
    [
        Emulation("token_chunks", entropy_kernel(in_lanes, chunk=16)),
        Emulation(
            "online_over_vocabulary",
            entropy_kernel(online, product=lambda left, right: tiled_product(left, right, 32)),
        ),
        Emulation("logits_in_input_dtype", entropy_kernel(chunk=32, narrow_logits=True)),
        Emulation(
            "mean_of_chunk_means",
            entropy_kernel(chunk=32, average_chunks=True),
            "It averages the chunks' means, though the chunks count different numbers of tokens.",
        ),
        Emulation(
            "no_uniform_gradient",
            entropy_kernel(uniform_gradient=False),
            "The gradient lacks the uniform part of the smoothed label.",
            ("float32", "float16"),
        ),
        Emulation(
            "zero_padded_vocabulary",
            entropy_kernel(lambda logits: shifted(padded(logits, 128))),
            "Lanes past the end of the vocabulary enter the softmax as logits of zero.",
        ),
        Emulation(
            "no_maximum",
            entropy_kernel(unshifted),
            "The maximum is not subtracted, so logits above 88 overflow.",
        ),
        Emulation(
            "upstream_taken_as_one",
            entropy_kernel(use_upstream=False),
            "The backward pass ignores the upstream gradient, so a scaled loss trains wrongly.",
        ),
    ],
)


def distillation_kl(student, teacher, temperature):
    student_logs = F.log_softmax(student.float() / temperature, -1)
    teacher_logs = F.log_softmax(teacher.float() / temperature, -1)
    terms = F.kl_div(student_logs, teacher_logs, reduction="none", log_target=True)
    return terms.sum(-1) * temperature**2


def make_distillation(dtype, tokens, vocabulary):
    teacher = 2 * torch.randn(tokens, vocabulary)
    student = 0.5 * teacher + 1.5 * torch.randn(tokens, vocabulary)
    return student.to(dtype), teacher.to(dtype), 2.0


def narrow_sum(values, dtype, lanes=8):
    """Sum the last dimension with one accumulator of `dtype` in each lane."""
    total = torch.zeros(len(values), lanes, dtype=dtype)
    for step in padded(values, lanes).to(dtype).split(lanes, -1):
        total += step
    return plain_sum(total.float())


def unrescaled_when_long(logits):
    return online(logits, tile=2048, rescale=False)


def divergence_kernel(
    normaliser=shifted, *, total=plain_sum, recompute=False, guard=None, narrow_total=False
):
    def logarithms(logits, temperature):
        scaled = logits.float() * (1 / temperature)
        if narrow_total:
            peak, log_total = shifted(scaled, lambda values: narrow_sum(values, logits.dtype))
        else:
            peak, log_total = normaliser(scaled)
        return scaled - peak - log_total

    def terms(student, teacher, temperature):
        logs, wanted_logs = logarithms(student, temperature), logarithms(teacher, temperature)
        found, wanted = logs.exp(), wanted_logs.exp()
        ratio = wanted_logs - logs
        if guard is not None:
            ratio = (wanted + guard).log() - (found + guard).log()
        return found, wanted, ratio, total(wanted * ratio)

    def forward(student, teacher, temperature):
        saved = terms(student, teacher, temperature)
        return saved[3][:, 0] * temperature**2, None if recompute else saved

    def backward(upstream, saved, student, teacher, temperature):
        found, wanted, ratio, divergence = saved or terms(student, teacher, temperature)
        factor = upstream[:, None] * temperature
        return factor * (found - wanted), factor * wanted * (ratio - divergence)

    return differentiable(forward, backward)


DISTILLATION_KL = Specification(
    "distillation_kl",
    distillation_kl,
    make_distillation,
    {"tokens": (16, 5, 33), "vocabulary": (512, 1003, 2500)},
    [
        Emulation("one_block", divergence_kernel()),
        Emulation("online_and_recomputed", divergence_kernel(online, recompute=True)),
        Emulation("lanes_and_exp2", divergence_kernel(in_lanes, total=lane_sum)),
        Emulation(
            "no_maximum",
            divergence_kernel(unshifted),
            "The maximum is not subtracted, so the exponentials of large logits overflow.",
        ),
        Emulation(
            "guarded_logarithm",
            divergence_kernel(guard=1e-8),
            "It adds 1e-8 to probabilities before the logarithm, which caps confident mistakes.",
        ),
        Emulation(
            "second_tile_unrescaled",
            divergence_kernel(unrescaled_when_long),
            "The running sum is not rescaled when the maximum lies beyond the first 2,048 logits.",
        ),
        Emulation(
            "narrow_normaliser",
            divergence_kernel(narrow_total=True),
            "The softmax's denominator is accumulated in the half type, which loses small terms.",
            HALVES,
        ),
    ],
)
