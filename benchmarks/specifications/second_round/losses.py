"""Losses for detection and for reinforcement learning on language models."""

import torch
import torch.nn.functional as F

from ..records import HALVES, Specification
from .parts import Family, fast_exp, fast_log, floats, rounded, softplus, spans, tiled_sum

ALPHA = 0.25
CLIP_LOW, CLIP_HIGH, KL_WEIGHT = 0.8, 1.28, 0.04
TEMPERATURE = 0.7


def focal_loss(logits, labels):
    """Gives RetinaNet's loss for each anchor. The label after the last class is the background."""
    x = logits.float()
    target = (labels[:, None] == torch.arange(x.shape[1])).to(x.dtype)
    entropy = F.binary_cross_entropy_with_logits(x, target, reduction="none")
    miss = torch.sigmoid(x * (1 - 2 * target))
    weight = ALPHA * target + (1 - ALPHA) * (1 - target)
    return (weight * miss**2 * entropy).sum(-1)


def make_focal(dtype, anchors, classes):
    labels = torch.randint(classes, (anchors,))
    labels[::3] = classes
    return (1.5 * torch.randn(anchors, classes) - 3).to(dtype), labels


def focal_body(logits, labels, tile=None, exp=torch.exp, in_logs=False, fault=None):
    classes = logits.shape[1]
    if fault == "background_clamped":
        labels = labels.clamp(max=classes - 1)
    positive = labels[:, None] == torch.arange(classes)
    sign = torch.where(positive, -1.0, 1.0)
    z = logits.float() * sign
    weight = torch.where(positive, ALPHA, 1 - ALPHA)
    entropy = softplus(z, exp)
    if in_logs:
        miss, hit = exp(-softplus(-z, exp)), exp(-entropy)
    else:
        miss, hit = 1 / (1 + exp(-z)), 1 / (1 + exp(z))
    if fault == "probability_floor":
        entropy = -hit.clamp(min=1e-7).log()
    loss = tiled_sum(weight * miss * miss * entropy, tile)
    if fault == "padding_counted":
        loss = loss + (-classes % 16) * (1 - ALPHA) * 0.25 * softplus(torch.zeros(()))

    def backward(grad):
        inner = miss if fault == "modulator_constant" else miss + 2 * hit * entropy
        return grad[:, None] * sign * weight * miss * miss * inner, None

    return loss, backward


focal = Family(focal_body)
FOCAL = Specification(
    "sigmoid_focal_loss",
    focal_loss,
    make_focal,
    {"anchors": (96, 7, 301), "classes": (80, 91, 3)},
    [
        focal.sound("row_at_once"),
        focal.sound("tiles_with_exp2", tile=32, exp=fast_exp),
        focal.sound("probabilities_from_logs", tile=16, in_logs=True),
        focal.wrong("background_clamped", "The background label is clamped to the last class."),
        focal.wrong(
            "probability_floor",
            "Probabilities are floored at 1e-7, which caps the loss of a confident mistake.",
        ),
        focal.wrong(
            "padding_counted", "Lanes past the last class load zero and add to the loss.", tile=16
        ),
        focal.wrong(
            "modulator_constant", "The backward pass treats the focusing factor as a constant."
        ),
    ],
    fixed=("labels",),
)


def policy_loss(logp, old_logp, reference_logp, advantages, mask):
    """Gives GRPO's loss for each completion, with asymmetric clipping and a KL penalty."""
    ratio = torch.exp(logp.float() - old_logp.float())
    advantage = advantages.float()[:, None]
    gain = torch.minimum(ratio * advantage, ratio.clamp(CLIP_LOW, CLIP_HIGH) * advantage)
    gap = reference_logp.float() - logp.float()
    loss = KL_WEIGHT * (gap.exp() - gap - 1) - gain
    return (loss * mask).sum(-1) / mask.sum(-1).clamp(min=1)


def make_policy(dtype, completions, tokens):
    logp = -0.05 - 3 * torch.rand(completions, tokens)
    old, reference = ((logp + s * torch.randn_like(logp)).clamp(max=-0.01) for s in (0.15, 0.3))
    lengths = torch.randint(1, tokens + 1, (completions,))
    lengths[0] = tokens
    lengths[5::8] = 0  # Truncated completions are masked out entirely.
    mask = torch.arange(tokens) < lengths[:, None]
    return logp.to(dtype), old.to(dtype), reference.to(dtype), torch.randn(completions), mask


def policy_body(
    logp, old, reference, advantages, mask, tile=None, exp=torch.exp, expm1=False, fault=None
):
    logp, old, reference, advantage = floats(logp, old, reference, advantages[:, None])
    ratio, gap = exp(logp - old), reference - logp
    clipped = ratio.clamp(CLIP_LOW, 1.2 if fault == "symmetric_clip" else CLIP_HIGH)
    free = ratio * advantage <= clipped * advantage
    chosen = torch.where(free, ratio, clipped)
    growth = torch.expm1(gap) if expm1 else exp(gap) - 1
    penalty = growth - gap
    if fault == "penalty_capped":
        growth = torch.where(penalty > 10, 0.0, growth)
        penalty = penalty.clamp(max=10)
    count = mask.sum(-1).float()
    share = 1 / (count if fault == "empty_completion" else count.clamp(min=1))
    loss = tiled_sum((KL_WEIGHT * penalty - chosen * advantage) * mask, tile) * share

    def backward(grad):
        g = (grad * share)[:, None] * mask
        flows = ratio == clipped if fault == "clip_blocks_both_sides" else free
        d_old = torch.where(flows, g * advantage * ratio, 0.0)
        d_reference = g * KL_WEIGHT * growth
        d_logp = -d_old if fault == "penalty_without_gradient" else -d_old - d_reference
        # With no advantage the two branches tie, and the slope is their mean.
        slope = torch.where(advantage == 0, (ratio + clipped) / 2, chosen)
        return d_logp, d_old, d_reference, -tiled_sum(g * slope, tile), None

    return loss, backward


policy = Family(policy_body)
POLICY = Specification(
    "clipped_policy_loss",
    policy_loss,
    make_policy,
    {"completions": (4, 16), "tokens": (256, 37, 1000)},
    [
        policy.sound("reciprocal_count"),
        policy.sound("tiles_with_exp2", tile=128, exp=fast_exp),
        policy.sound("penalty_by_expm1", tile=64, expm1=True),
        policy.wrong("symmetric_clip", "The ratio is clipped above at 1.2 instead of 1.28."),
        policy.wrong("penalty_capped", "The KL estimate of each token is capped at 10."),
        policy.wrong("empty_completion", "A fully masked completion is divided by zero."),
        policy.wrong(
            "clip_blocks_both_sides",
            "Every ratio outside the range loses its gradient, whatever the advantage's sign.",
        ),
        policy.wrong(
            "penalty_without_gradient", "The policy's gradient leaves out the KL penalty."
        ),
    ],
    fixed=("mask",),
)


def logprob_and_entropy(logits, tokens):
    """Gives each sampled token's log probability and the entropy of its distribution."""
    logp = torch.log_softmax(logits.float() / TEMPERATURE, -1)
    return logp.gather(1, tokens[:, None])[:, 0], -(logp.exp() * logp).sum(-1)


def make_entropy(dtype, rows, vocabulary):
    return (2 * torch.randn(rows, vocabulary)).to(dtype), torch.randint(vocabulary, (rows,))


def entropy_body(logits, tokens, tile=None, exp=torch.exp, log=torch.log, fault=None):
    z = logits.float() * (1 / TEMPERATURE)
    peak = z[:, :1].clamp(min=0) if fault == "maximum_from_zero" else z[:, :1]
    total = moment = torch.zeros_like(peak)
    for span in spans(z.shape[1], tile):
        higher = torch.maximum(peak, z[:, span].amax(-1, keepdim=True))
        shift, centred = peak - higher, z[:, span] - higher
        shrink, terms = exp(shift), exp(centred)
        if fault != "moment_not_recentred":
            moment = moment + shift * total
        moment = moment * shrink + (terms * centred).sum(-1, keepdim=True)
        total = total * shrink + terms.sum(-1, keepdim=True)
        peak = higher
    log_total = log(total)
    entropy = log_total - moment / total
    chosen = z.gather(1, tokens[:, None]) - peak - log_total

    def backward(d_chosen, d_entropy):
        logp = z - peak - log_total
        if fault == "statistic_in_half":
            logp = z - rounded(peak + log_total, logits.dtype)
        surprise = logp + (1 if fault == "entropy_slope" else entropy)
        dz = -exp(logp) * (d_chosen[:, None] + d_entropy[:, None] * surprise)
        dz = dz.scatter_add(1, tokens[:, None], d_chosen[:, None])
        return (dz if fault == "temperature_forgotten" else dz * (1 / TEMPERATURE)), None

    return (chosen[:, 0], entropy[:, 0]), backward


sampled = Family(entropy_body)
ENTROPY = Specification(
    "logprob_and_entropy",
    logprob_and_entropy,
    make_entropy,
    {"rows": (8, 1, 13), "vocabulary": (1024, 200, 2111)},
    [
        sampled.sound("two_passes"),
        sampled.sound("online", tile=512),
        sampled.sound("online_in_base_two", tile=256, exp=fast_exp, log=fast_log),
        sampled.wrong(
            "maximum_from_zero",
            "The running maximum starts at zero, so a row of very negative logits underflows.",
            tile=512,
        ),
        sampled.wrong(
            "moment_not_recentred",
            "When a later tile raises the maximum, the entropy's sum is rescaled but not shifted.",
            tile=1024,
        ),
        sampled.wrong(
            "statistic_in_half",
            "The log-sum-exp is saved for the backward pass in the dtype of the logits.",
            HALVES,
        ),
        sampled.wrong(
            "entropy_slope", "The entropy's gradient uses log p + 1 where log p + H belongs."
        ),
        sampled.wrong("temperature_forgotten", "The gradient is not divided by the temperature."),
    ],
    fixed=("tokens",),
)

SPECIFICATIONS = [FOCAL, POLICY, ENTROPY]
