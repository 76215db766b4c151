"""Kernels of an inference server, which have no gradients."""

import math

import torch
import torch.nn.functional as F

from ..records import HALVES, Specification
from .parts import LOG2E, Family, fast_exp, fast_log, floats, rounded, softplus, tiled_sum


def merge_attention_splits(partials, lse, used):
    """Merges attention over splits of the keys. Each token has filled its first `used` splits."""
    unused = torch.arange(len(lse))[:, None] >= used
    lse = lse.masked_fill(unused[..., None], -math.inf)
    out = (torch.softmax(lse, 0)[..., None] * partials.float()).sum(0)
    return out.to(partials.dtype), torch.logsumexp(lse, 0)


def make_merge(dtype, splits, tokens, width):
    used = torch.randint(1, splits + 1, (tokens,))
    used[0] = splits
    partials = torch.randn(splits, tokens, 4, width).to(dtype)
    return partials, 5 + 2 * torch.randn(splits, tokens, 4), used


def merge_body(partials, lse, used, online=False, exp=torch.exp, log=torch.log, fault=None):
    dtype, partials = partials.dtype, partials.float()
    if fault == "statistics_in_half":
        lse = rounded(lse, dtype)
    limit = used + 1 if fault == "stale_split_read" else used
    lse = lse.masked_fill((torch.arange(len(lse))[:, None] >= limit)[..., None], -math.inf)
    if online:
        peak, total, out = lse[0], torch.ones_like(lse[0]), partials[0]
        for level, partial in zip(lse[1:], partials[1:], strict=True):
            higher = torch.maximum(peak, level)
            shrink, weight = exp(peak - higher), exp(level - higher)
            total = total * shrink + weight
            out = out * shrink[..., None] + partial * weight[..., None]
            peak = higher
        out = out / total[..., None]
    else:
        peak = torch.zeros_like(lse[0]) if fault == "no_maximum" else lse.amax(0)
        weights = exp(lse - peak)
        if fault == "small_splits_skipped":
            weights = weights * (weights > 0.01)
        total = weights.sum(0)
        out = ((weights * (1 / total))[..., None] * partials).sum(0)
    level = peak + log(total) * (LOG2E if fault == "logarithm_in_base_two" else 1)
    return out.to(dtype), level


merge = Family(merge_body, gradients=False)
MERGE = Specification(
    "merge_attention_splits",
    merge_attention_splits,
    make_merge,
    {"splits": (4, 2, 11), "tokens": (8, 1), "width": (64, 80)},
    [
        merge.sound("normalised_weights"),
        merge.sound("online", online=True),
        merge.sound("online_in_base_two", online=True, exp=fast_exp, log=fast_log),
        merge.wrong("no_maximum", "The log-sum-exps are exponentiated without a shift."),
        merge.wrong("stale_split_read", "One split past the filled ones is merged.", online=True),
        merge.wrong(
            "small_splits_skipped", "Splits that weigh under 1% of the heaviest are left out."
        ),
        merge.wrong(
            "logarithm_in_base_two", "The merged statistic adds log2 of the sum to the maximum."
        ),
        merge.wrong(
            "statistics_in_half", "The log-sum-exps pass through a half-precision buffer.", HALVES
        ),
    ],
    gradients=False,
    fixed=("used",),
)


def sampling_penalties(logits, in_prompt, counts, repetition, frequency, presence):
    """Applies each request's penalties, given how often it has generated each token."""
    x = logits.float()
    factor = torch.where(in_prompt | (counts > 0), repetition[:, None], 1.0)
    x = torch.where(x > 0, x / factor, x * factor)
    return (x - frequency[:, None] * counts - presence[:, None] * (counts > 0)).to(logits.dtype)


def make_penalties(dtype, requests, vocabulary):
    shape = (requests, vocabulary)
    counts = torch.randint(1, 5, shape) * (torch.rand(shape) < 0.1)
    counts[2::4, 13] = 300  # These requests are stuck repeating one token.
    repetition = 1.05 + 0.4 * torch.rand(requests)
    repetition[1::3] = 1
    logits = (3 * torch.randn(shape)).to(dtype)
    frequency, presence = 0.3 * torch.rand(requests), torch.rand(requests)
    return logits, torch.rand(shape) < 0.15, counts, repetition, frequency, presence


def penalties_body(
    logits, in_prompt, counts, repetition, frequency, presence, method="divide", fault=None
):
    x, factor = floats(logits, repetition[:, None])
    generated = counts > 0
    seen = in_prompt | generated
    if fault == "counts_in_bytes":
        counts = counts % 256
    repeated = frequency[:, None] * counts.float()
    present = presence[:, None] * (seen if fault == "prompt_is_present" else generated)
    if fault == "subtracted_first":
        x, repeated, present = x - repeated - present, 0, 0
    shrunk = x / factor if method == "divide" else x * (1 / factor)
    scaled = shrunk if fault == "sign_ignored" else torch.where(x > 0, shrunk, x * factor)
    y = torch.where(seen, scaled, x)
    y = y - (repeated + present) if method == "one_subtraction" else y - repeated - present
    if fault == "early_exit":
        y = torch.where(factor == 1, x, y)
    return y.to(logits.dtype)


penalties = Family(penalties_body, gradients=False)
PENALTIES = Specification(
    "sampling_penalties",
    sampling_penalties,
    make_penalties,
    {"requests": (2, 1, 9), "vocabulary": (2048, 517, 3001)},
    [
        penalties.sound("divided_where_seen"),
        penalties.sound("reciprocal", method="reciprocal"),
        penalties.sound("one_subtraction", method="one_subtraction"),
        penalties.wrong("sign_ignored", "Negative logits are divided too, which rewards repeats."),
        penalties.wrong("counts_in_bytes", "Counts are kept in bytes and wrap at 256."),
        penalties.wrong("prompt_is_present", "The presence penalty also hits the prompt's tokens."),
        penalties.wrong(
            "subtracted_first", "The additive penalties come before the repetition penalty."
        ),
        penalties.wrong(
            "early_exit", "A request with no repetition penalty skips the other penalties as well."
        ),
    ],
    gradients=False,
    fixed=("in_prompt", "counts", "repetition"),
)


def state_space_step(state, x, z, dt, b, c, log_a, skip, dt_bias):
    """Decodes one token with Mamba-2, and gives the gated output and the new float32 state."""
    repeats = x.shape[1] // b.shape[1]
    b, c = (t.float().repeat_interleave(repeats, 1)[:, :, None] for t in (b, c))
    step = F.softplus(dt.float() + dt_bias)[..., None, None]
    state = state * torch.exp(-log_a.exp()[:, None, None] * step) + step * b * x.float()[..., None]
    y = (state * c).sum(-1) + skip[:, None] * x.float()
    return (y * F.silu(z.float())).to(x.dtype), state


def make_step(dtype, batch, groups, size):
    heads, width = 8, 16
    x, z = (torch.randn(batch, heads, width).to(dtype) for _ in range(2))
    b, c = (torch.randn(batch, groups, size).to(dtype) for _ in range(2))
    state, dt = 0.5 * torch.randn(batch, heads, width, size), torch.randn(batch, heads).to(dtype)
    log_a, skip = (1 + 15 * torch.rand(heads)).log(), 1 + 0.1 * torch.randn(heads)
    return state, x, z, dt, b, c, log_a, skip, -2.3 - 4.6 * torch.rand(heads)


def step_body(
    state, x, z, dt, b, c, log_a, skip, dt_bias, tile=None, exp=torch.exp, split=False, fault=None
):
    dtype, heads, groups = x.dtype, x.shape[1], b.shape[1]
    x, z, dt, b, c = floats(x, z, dt, b, c)
    head = torch.arange(heads)
    group = head % groups if fault == "groups_interleaved" else head // (heads // groups)
    b, c = b[:, group, None], c[:, group, None]
    raw = dt + dt_bias
    step = torch.log1p(exp(raw)) if fault == "softplus_overflows" else softplus(raw, exp)
    if fault == "step_floored":
        step = step.clamp(min=1e-4)
    decay = exp(-exp(log_a) * step)[..., None, None]
    drive = (x * step[..., None])[..., None]
    new = state * decay + drive * b
    if split:
        y = (decay * (state @ c.mT) + drive * (b @ c.mT))[..., 0]
    else:
        y = tiled_sum((state if fault == "old_state_read" else new) * c, tile)
    if fault == "state_in_half":
        new = rounded(new, dtype)
    return ((y + skip[:, None] * x) * (z / (1 + exp(-z)))).to(dtype), new


stepped = Family(step_body, gradients=False)
STEP = Specification(
    "state_space_step",
    state_space_step,
    make_step,
    {"batch": (2, 3), "groups": (1, 2, 8), "size": (64, 16)},
    [
        stepped.sound("input_scaled_first"),
        stepped.sound("tiles_with_exp2", tile=16, exp=fast_exp),
        stepped.sound("output_from_both_terms", split=True),
        stepped.wrong("groups_interleaved", "Heads find their group by remainder, not quotient."),
        stepped.wrong("softplus_overflows", "The softplus has no threshold and overflows past 88."),
        stepped.wrong("step_floored", "The time step is floored at 1e-4, as at initialisation."),
        stepped.wrong("old_state_read", "The output reads the state from before the update."),
        stepped.wrong(
            "state_in_half",
            "The float32 state is rounded to the activations' dtype before it is stored.",
            HALVES,
        ),
    ],
    gradients=False,
    fixed=("log_a",),
)

SPECIFICATIONS = [MERGE, PENALTIES, STEP]
