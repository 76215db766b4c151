"""Sums along a sequence and over windows of an image."""

import torch
import torch.nn.functional as F

from ..records import Specification
from .parts import LOG2E, family, padded, rounded

CHUNK = 32


def chunk_decay(dt, bias, log_rate):
    """Give the step sizes and the running log decay in each chunk, both in float32."""
    steps = padded(F.softplus(dt.float() + bias.float()).mT, CHUNK).unflatten(-1, (-1, CHUNK))
    return steps, (steps * -log_rate.float().exp()[:, None, None]).cumsum(-1)


def make_chunk_decay(dtype, length, heads):
    bias, log_rate = -2 - 4 * torch.rand(heads), (1 + 15 * torch.rand(heads)).log()
    return torch.randn(2, length, heads).to(dtype), bias.to(dtype), log_rate.to(dtype)


def decay_body(variant, dtype, dt, bias, log_rate):
    z = padded(dt.mT, CHUNK) + bias[:, None]
    if variant == "unguarded_softplus":
        steps = z.exp().log1p()
    elif variant == "triangular_product":
        steps = z.relu() + torch.exp2(-z.abs() * LOG2E).log1p()
    else:
        steps = torch.where(z > 20, z, z.exp().log1p())
    if variant == "leftover_limit":
        steps = steps.clamp(min=1e-4)
    if variant != "unmasked_tail":
        steps = steps * (torch.arange(z.shape[-1]) < dt.shape[1])
    steps, rate = steps.unflatten(-1, (-1, CHUNK)), -log_rate.exp()[:, None, None]
    if variant == "triangular_product":
        return steps, steps @ torch.ones(CHUNK, CHUNK).triu() * rate
    running = steps * rate
    if variant == "doubling_scan":
        for distance in (1, 2, 4, 8, 16):
            running = running + F.pad(running[..., :-distance], (distance, 0))
        return steps, running
    local = running.unflatten(-1, (-1, 8)).cumsum(-1)
    carry = F.pad(local[..., :-1, -1], (1, 0))
    if variant != "short_carry":
        carry = carry.cumsum(-1)
    return steps, (local + carry[..., None]).flatten(-2)


def average_pool(x):
    """Average windows of three by three at a stride of two, not counting the padding."""
    return F.avg_pool2d(x, 3, stride=2, padding=1, count_include_pad=False)


def make_average_pool(dtype, height, width):
    return (torch.randn(2, 6, height, width).to(dtype),)


def pool_body(variant, dtype, x):
    height, width = x.shape[-2:]

    def count(size):
        centre = torch.arange(0, size, 2)
        inside = (centre + 1 < size) | (variant == "far_edge_counted")
        return 1.0 + (centre > 0) + inside

    divisor = count(height)[:, None] * count(width)
    rows = [slice(i, i + height, 2) for i in range(3)]
    columns = [slice(j, j + width, 2) for j in range(3)]
    windows = [(..., r, c) for r in rows for c in columns]
    frame = F.pad(x, (1, 1, 1, 1))
    if variant == "separable":
        strips = sum(frame[..., c] for c in columns)
        out = sum(strips[..., r, :] for r in rows) * (1 / divisor)
    elif variant == "weighted_taps":
        out = sum(frame[window] * (1 / divisor) for window in windows)
    else:
        total = sum(frame[window] for window in reversed(windows))
        out = (rounded(total, dtype) if variant == "half_sum" else total) / divisor

    def backward(grad):
        share = grad / 9 if variant == "full_window_gradient" else grad * (1 / divisor)
        dx = torch.zeros_like(frame)
        for window in windows:
            dx[window] = share if variant == "plain_stores" else dx[window] + share
        return (dx[..., 1:-1, 1:-1].contiguous(),)

    return out.to(dtype), backward


decay = family(chunk_decay, decay_body, gradients=False)
pool = family(average_pool, pool_body)

SPECIFICATIONS = [
    Specification(
        "chunk_decay",
        chunk_decay,
        make_chunk_decay,
        {"length": (128, 75, 20), "heads": (8, 3)},
        [
            decay("two_level_scan"),
            decay("doubling_scan"),
            decay("triangular_product"),
            decay("unguarded_softplus", "The softplus has no linear branch and overflows."),
            decay("leftover_limit", "Step sizes are clamped from below at 0.0001."),
            decay("unmasked_tail", "Positions past the end get the softplus of the bias."),
            decay("short_carry", "Each group of eight carries only the previous group's sum."),
        ],
        gradients=False,
    ),
    Specification(
        "average_pool",
        average_pool,
        make_average_pool,
        {"height": (16, 13), "width": (16, 28, 35)},
        [
            pool("direct"),
            pool("separable"),
            pool("weighted_taps"),
            pool("far_edge_counted", "Padding at the bottom and the right counts in the divisor."),
            pool("half_sum", "The sum overflows in float16 before it is divided.", ("float16",)),
            pool("full_window_gradient", "The backward pass divides by nine at the borders too."),
            pool("plain_stores", "Overlapping windows overwrite each other's gradients."),
        ],
    ),
]
