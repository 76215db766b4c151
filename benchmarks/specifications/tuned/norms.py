"""Residual add with RMS norm, and layer norm."""

import torch
import torch.nn.functional as F

from ..records import HALVES, Specification
from .parts import (
    FLOAT16,
    FLOAT32,
    NOT_BFLOAT16,
    column_sum,
    lane_sum,
    pad_to,
    round_down,
    round_up,
    rounded,
    variants,
)


def add_rms_norm(hidden_states, residual, weight, eps=1e-6):
    residual = hidden_states + residual
    hidden = residual.to(torch.float32)
    variance = hidden.pow(2).mean(-1, keepdim=True)
    hidden = hidden * torch.rsqrt(variance + eps)
    return weight * hidden.to(residual.dtype), residual


def make_add_rms_norm(dtype, tokens, hidden):
    x, residual = torch.randn(tokens, hidden), torch.randn(tokens, hidden)
    weight = 1 + 0.1 * torch.randn(hidden)
    return x.to(dtype), residual.to(dtype), weight.to(dtype), 1e-6


def add_rms_norm_body(x, residual, weight, eps, *, round_sum=True, cast_first=False, bug=None):
    dtype, width, w = x.dtype, x.shape[-1], weight.float()
    total = x.float() + residual.float()
    h = rounded(total, dtype) if round_sum else total
    squares = rounded(h * h, dtype) if bug == "half_squares" else h * h
    count = round_up(width, 8) if bug == "padded_count" else width
    if bug == "eps_outside":
        rstd = 1 / ((lane_sum(squares) / count).sqrt() + eps)
    elif cast_first:
        rstd = torch.rsqrt(squares.sum(-1, keepdim=True) * (1 / count) + eps)
    else:
        rstd = 1 / (lane_sum(squares) / count + eps).sqrt()
    unit = h * rstd
    stored = rounded(unit, dtype) if cast_first else unit
    if bug == "writes_residual":
        residual.data.copy_(total)

    def backward(dy, dtotal):
        g = dy * w
        dh = rstd * (g - unit * (lane_sum(g * unit) / width))
        dh = dh + (dtotal * w if bug == "weighted_residual" else dtotal)
        terms = dy * stored
        if bug == "half_dweight":
            return dh, dh, column_sum(terms, 1, dtype)
        return dh, dh, column_sum(terms, 32 if cast_first else 8)

    return ((stored * w).to(dtype), total.to(dtype)), backward


rms = variants(add_rms_norm, add_rms_norm_body)
ADD_RMS_NORM = Specification(
    "add_rms_norm",
    add_rms_norm,
    make_add_rms_norm,
    {"tokens": (32, 150), "hidden": (256, 389)},
    [
        rms("float32_throughout", round_sum=False),
        rms("rounded_sum"),
        rms("cast_before_weight", cast_first=True),
        rms("eps_outside", "Epsilon is added after the square root.", bug="eps_outside"),
        rms(
            "half_squares",
            "The squares are formed in float16, so a value of 256 or more overflows.",
            FLOAT16,
            bug="half_squares",
        ),
        rms(
            "padded_count",
            "The mean square divides by the width rounded up to a multiple of eight.",
            NOT_BFLOAT16,
            bug="padded_count",
        ),
        rms(
            "half_dweight",
            "The weight's gradient is accumulated row by row in the half type.",
            HALVES,
            bug="half_dweight",
        ),
        rms(
            "weighted_residual",
            "The gradient that arrives through the second result is multiplied by the weight.",
            bug="weighted_residual",
        ),
        rms("writes_residual", "The sum overwrites the caller's residual.", bug="writes_residual"),
    ],
)


def layer_norm(x, weight, bias, eps=1e-5):
    return F.layer_norm(x, (x.shape[-1],), weight, bias, eps)


def make_layer_norm(dtype, tokens, hidden):
    weight, bias = 1 + 0.1 * torch.randn(hidden), 0.02 * torch.randn(hidden)
    return torch.randn(tokens, hidden).to(dtype), weight.to(dtype), bias.to(dtype), 1e-5


def two_pass(x):
    mean = lane_sum(x) / x.shape[-1]
    return mean, lane_sum((x - mean).square()) / x.shape[-1]


def corrected_two_pass(x):
    inverse = 1 / x.shape[-1]
    mean = x.sum(-1, keepdim=True) * inverse
    drift = (x - mean).sum(-1, keepdim=True) * inverse
    return mean + drift, (x - mean - drift).square().sum(-1, keepdim=True) * inverse


def welford(x):
    count, mean, spread = 0, 0.0, 0.0
    for tile in x.split(128, -1):
        size, centre = tile.shape[-1], tile.mean(-1, keepdim=True)
        delta, share = centre - mean, size / (count + size)
        spread = spread + (tile - centre).square().sum(-1, keepdim=True)
        spread = spread + delta * (delta * (count * share))
        mean, count = mean + delta * share, count + size
    return mean, spread / count


def raw_moments(x):
    mean = lane_sum(x) / x.shape[-1]
    return mean, (lane_sum(x * x) / x.shape[-1] - mean * mean).clamp(min=0)


def unbiased(x):
    mean, variance = two_pass(x)
    return mean, variance * (x.shape[-1] / (x.shape[-1] - 1))


def unmasked_lanes(x):
    mean = lane_sum(x) / x.shape[-1]
    return mean, lane_sum((pad_to(x, 64) - mean).square()) / x.shape[-1]


def layer_norm_body(x, weight, bias, eps, *, moments=two_pass, block=16, bug=None):
    dtype, width, h, w = x.dtype, x.shape[-1], x.float(), weight.float()
    mean, variance = moments(h)
    rstd = torch.rsqrt(variance + (1e-6 if bug == "fixed_eps" else eps))
    y = (h - mean) * rstd * w + bias.float()

    def backward(dy):
        unit = (h - mean) * rstd
        g = dy * w
        centre = 0.0 if bug == "no_mean_term" else lane_sum(g) / width
        dx = (g - (unit * (lane_sum(g * unit) / width) + centre)) * rstd
        rows = round_down(len(dy), block) if bug == "row_tail" else len(dy)
        return dx, column_sum((dy * unit)[:rows], block), column_sum(dy[:rows], block)

    return y.to(dtype), backward


norm = variants(layer_norm, layer_norm_body)
LAYER_NORM = Specification(
    "layer_norm",
    layer_norm,
    make_layer_norm,
    {"tokens": (32, 65), "hidden": (768, 257)},
    [
        norm("two_pass"),
        norm("corrected_two_pass", moments=corrected_two_pass, block=64),
        norm("welford", moments=welford, block=8),
        norm(
            "raw_moments",
            "The variance is the mean square less the squared mean, which cancels on shifted rows.",
            FLOAT32,
            moments=raw_moments,
        ),
        norm(
            "unbiased",
            "The variance divides by one less than the width.",
            FLOAT32,
            moments=unbiased,
        ),
        norm(
            "unmasked_lanes",
            "Each padding lane adds the squared mean to the sum of squared deviations.",
            moments=unmasked_lanes,
        ),
        norm("fixed_eps", "Epsilon is 1e-6 whatever the caller passes.", bug="fixed_eps"),
        norm(
            "no_mean_term",
            "The input's gradient lacks the term that comes through the mean.",
            bug="no_mean_term",
        ),
        norm(
            "row_tail",
            "The gradients of the weight and bias leave out the last partial block of rows.",
            bug="row_tail",
        ),
    ],
)

SPECIFICATIONS = [ADD_RMS_NORM, LAYER_NORM]
