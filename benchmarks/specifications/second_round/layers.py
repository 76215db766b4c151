"""Layers from vision, audio and text embedding models."""

import math

import torch
import torch.nn.functional as F

from ..records import HALVES, Specification
from .parts import Family, fast_exp, floats, rounded, spans, tiled_sum

EPSILON = 1e-5


def batch_norm_silu(x, weight, bias):
    """Normalises in training mode, and gives the mean and unbiased variance for the averages."""
    wide = x.float()
    y = F.batch_norm(wide, None, None, weight, bias, training=True, eps=EPSILON)
    return F.silu(y).to(x.dtype), wide.mean((0, 2)), wide.var((0, 2))


def make_batch_norm(dtype, batch, channels, pixels):
    x = torch.randn(batch, channels, pixels) + 0.5 * torch.randn(channels, 1)
    return x.to(dtype), 1 + 0.2 * torch.randn(channels), 0.2 * torch.randn(channels)


def merged_moments(rows, tile, equal_weights):
    """Merges the means and squared deviations of tiles, as parallel Welford does."""
    parts = rows.split(tile or rows.shape[1], 1)
    counts = torch.tensor([float(part.shape[1]) for part in parts])
    if equal_weights:
        counts = counts.mean().expand_as(counts)
    means = torch.stack([part.mean(1) for part in parts], 1)
    variances = torch.stack([part.var(1, correction=0) for part in parts], 1)
    mean = means[:, :1] + ((means - means[:, :1]) * counts).sum(1, keepdim=True) / rows.shape[1]
    squares = ((variances + (means - mean) ** 2) * counts).sum(1, keepdim=True)
    return mean, squares / rows.shape[1]


def batch_norm_body(x, weight, bias, tile=None, exp=torch.exp, fault=None):
    batch, channels, pixels = x.shape
    count = batch * pixels
    weight, bias = floats(weight[:, None], bias[:, None])

    def by_channel(t):
        return t.float().transpose(0, 1).reshape(channels, count)

    def by_sample(t):
        return t.reshape(channels, batch, pixels).transpose(0, 1).contiguous()

    rows = by_channel(x)
    mean, variance = merged_moments(rows, tile, fault == "tiles_weighted_equally")
    if fault == "variance_from_raw_moments":
        variance = ((rows * rows).mean(1, keepdim=True) - mean * mean).clamp(min=0)
    inverse = torch.rsqrt(variance + EPSILON)
    if fault == "epsilon_outside_root":
        inverse = 1 / (variance.sqrt() + EPSILON)
    normal = (rows - mean) * inverse
    y = normal * weight + bias
    gate = 1 / (1 + exp(-y))
    correction = 1 if fault == "biased_variance_reported" else count / (count - 1)

    def backward(grad, d_mean, d_variance):
        again = normal * weight if fault == "recomputed_without_bias" else y
        sigmoid = 1 / (1 + exp(-again))
        dy = by_channel(grad) * sigmoid * (1 + again * (1 - sigmoid))
        d_bias, d_weight = tiled_sum(dy, tile), tiled_sum(dy * normal, tile)
        dx = (dy - (d_bias[:, None] + normal * d_weight[:, None]) / count) * (weight * inverse)
        dx = dx + (d_mean[:, None] + 2 * correction * d_variance[:, None] * (rows - mean)) / count
        return by_sample(dx), d_weight, d_bias

    return (by_sample(y * gate).to(x.dtype), mean[:, 0], variance[:, 0] * correction), backward


norm = Family(batch_norm_body)
BATCH_NORM = Specification(
    "batch_norm_silu",
    batch_norm_silu,
    make_batch_norm,
    {"batch": (4, 7), "channels": (16, 5), "pixels": (64, 49, 196)},
    [
        norm.sound("channel_at_once"),
        norm.sound("merged_tiles", tile=128),
        norm.sound("large_tiles_with_exp2", tile=256, exp=fast_exp),
        norm.wrong(
            "tiles_weighted_equally",
            "A short last tile counts as much as a whole one in the statistics.",
            tile=128,
        ),
        norm.wrong(
            "variance_from_raw_moments",
            "The variance is the mean square less the squared mean, which cancels at an offset.",
        ),
        norm.wrong("epsilon_outside_root", "Epsilon is added after the square root."),
        norm.wrong("biased_variance_reported", "The reported variance lacks Bessel's correction."),
        norm.wrong(
            "recomputed_without_bias",
            "The backward pass recomputes the activation's input without the bias.",
        ),
    ],
)


def snake(x, log_alpha, log_beta):
    """Applies BigVGAN's periodic activation, whose parameters are stored as logarithms."""
    alpha, beta = log_alpha.float().exp()[:, None], log_beta.float().exp()[:, None]
    wide = x.float()
    return (wide + torch.sin(wide * alpha) ** 2 / (beta + 1e-9)).to(x.dtype)


def make_snake(dtype, batch, channels, samples):
    x = 1.5 * torch.randn(batch, channels, samples)
    return x.to(dtype), *((0.4 * torch.randn(channels)).to(dtype) for _ in range(2))


def snake_body(x, log_alpha, log_beta, tile=None, exp=torch.exp, double_angle=False, fault=None):
    dtype, (_, channels, samples) = x.dtype, x.shape
    x, log_alpha, log_beta = floats(x, log_alpha[:, None], log_beta[:, None])
    alpha, beta = exp(log_alpha), exp(log_beta)
    height = 1 / (beta + 1e-9)
    phase = x * alpha
    if fault == "phase_in_half":
        phase = rounded(x * rounded(alpha, dtype), dtype)
    sine = torch.sin(phase)
    if fault == "short_polynomial":
        angle = phase - math.pi * torch.round(phase / math.pi)
        square = angle * angle
        wave = (angle * (1 - square / 6 * (1 - square / 20 * (1 - square / 42)))) ** 2
    else:
        wave = sine * sine

    def reduce(terms):
        if fault == "tail_not_reduced" and samples > tile:
            terms = terms[..., : samples // tile * tile]
        if fault == "first_clip_only":
            terms = terms[:1]
        return tiled_sum(terms, tile).sum(0).reshape(channels)

    def backward(grad):
        slope = torch.sin(2 * phase) if double_angle else 2 * sine * torch.cos(phase)
        d_phase = grad * slope * height
        d_alpha = reduce(d_phase * (x if fault == "logarithm_forgotten" else phase))
        d_beta = reduce(grad * wave) * -(beta * height * height)[:, 0]
        return grad + d_phase * alpha, d_alpha, d_beta

    return (x + wave * height).to(dtype), backward


periodic = Family(snake_body)
SNAKE = Specification(
    "snake_activation",
    snake,
    make_snake,
    {"batch": (1, 3), "channels": (12, 5), "samples": (256, 50, 769)},
    [
        periodic.sound("sine_and_cosine"),
        periodic.sound("double_angle", tile=128, double_angle=True),
        periodic.sound("tiles_with_exp2", tile=64, exp=fast_exp),
        periodic.wrong(
            "phase_in_half",
            "The phase is computed in the input's dtype, which loses it at high frequencies.",
            HALVES,
        ),
        periodic.wrong(
            "short_polynomial",
            "The sine is a Taylor polynomial of degree seven, good to only four digits.",
            ("float32",),
        ),
        periodic.wrong(
            "tail_not_reduced",
            "The parameters' gradients miss a partial tile that follows the whole ones.",
            tile=128,
        ),
        periodic.wrong(
            "first_clip_only", "The parameters' gradients come from the first clip of the batch."
        ),
        periodic.wrong(
            "logarithm_forgotten", "The gradient is given for alpha instead of for its logarithm."
        ),
    ],
)


def pooled_embedding(hidden, lengths):
    """Averages the tokens of each sentence and scales the mean to unit length."""
    mask = torch.arange(hidden.shape[1]) < lengths[:, None]
    mean = (hidden.float() * mask[..., None]).sum(1) / lengths[:, None]
    return F.normalize(mean, dim=-1, eps=1e-12).to(hidden.dtype)


def make_pooled(dtype, sentences, tokens, width):
    lengths = torch.randint(1, tokens + 1, (sentences,))
    lengths[0] = tokens
    hidden = torch.randn(sentences, tokens, width) + 0.3 * torch.randn(sentences, 1, width)
    return hidden.to(dtype), lengths


def pooled_body(hidden, lengths, tile=None, lanes=None, scale_first=False, fault=None):
    dtype, position = hidden.dtype, torch.arange(hidden.shape[1])
    mask = (position < lengths[:, None])[..., None]
    read = (position <= lengths[:, None])[..., None] if fault == "one_token_too_many" else mask
    x, share = torch.where(read, hidden.float(), 0.0), 1 / lengths[:, None].float()
    mean = (
        tiled_sum(x * share[..., None], tile, 1) if scale_first else tiled_sum(x, tile, 1) * share
    )
    squares = rounded(mean * mean, dtype) if fault == "squares_in_half" else mean * mean
    energy = tiled_sum(squares, lanes)[:, None]
    inverse = 1 / energy.sqrt().clamp(min=1e-12)
    if fault == "epsilon_under_root":
        inverse = torch.rsqrt(energy + 1e-12)
    unit = mean * inverse

    def backward(grad):
        along = sum((grad * unit)[:, s].sum(-1, keepdim=True) for s in spans(unit.shape[1], lanes))
        if fault == "norm_held_constant":
            along = torch.zeros_like(along)
        d_mean = (grad - unit * along * (energy.sqrt() >= 1e-12)) * inverse
        written = torch.ones_like(mask) if fault == "padding_gets_gradient" else mask
        return torch.where(written, (d_mean * share)[:, None], 0.0), None

    return unit.to(dtype), backward


pooled = Family(pooled_body)
POOLED = Specification(
    "pooled_embedding",
    pooled_embedding,
    make_pooled,
    {"sentences": (4, 1), "tokens": (32, 5, 57), "width": (128, 72)},
    [
        pooled.sound("reciprocal_norm"),
        pooled.sound("tiles", tile=16, lanes=32),
        pooled.sound("scaled_before_summing", tile=8, lanes=64, scale_first=True),
        pooled.wrong("one_token_too_many", "The first padding token is added to the sum."),
        pooled.wrong(
            "squares_in_half",
            "The squares are taken in float16, where they overflow or vanish.",
            ("float16",),
        ),
        pooled.wrong(
            "epsilon_under_root",
            "Epsilon is added to the squared norm, so tiny embeddings are not of unit length.",
            ("float32", "bfloat16"),
        ),
        pooled.wrong("norm_held_constant", "The backward pass treats the norm as a constant."),
        pooled.wrong("padding_gets_gradient", "Padding tokens get the real tokens' gradient."),
    ],
    fixed=("lengths",),
)

SPECIFICATIONS = [BATCH_NORM, SNAKE, POOLED]
