"""Group norm followed by SiLU, and Gemma's RMS norm with a weight of one plus the parameter."""

import torch
import torch.nn.functional as F

from ..records import Emulation, Specification
from .parts import (
    FLOAT16,
    SINGLE,
    AddressCache,
    differentiable,
    lane_sum,
    padded,
    plain_sum,
    rounded,
    tiles,
    widen,
)


def group_norm_silu(x, weight, bias, groups, eps):
    return F.silu(F.group_norm(x, groups, weight, bias, eps))


def make_group_norm(dtype, batch, channels, pixels):
    x = torch.randn(batch, channels, pixels) + 0.3 * torch.randn(channels, 1)
    weight, bias = 1 + 0.2 * torch.randn(channels), 0.2 * torch.randn(channels)
    return x.to(dtype), weight.to(dtype), bias.to(dtype), 8, 1e-5


def two_passes(values, total=plain_sum):
    """Give the mean and the variance of the last dimension."""
    count = values.shape[-1]
    mean = total(values) / count
    return mean, total((values - mean).square()) / count


def merged_tiles(values):
    """Give the same moments by Welford's rule for merging those of tiles."""
    count, mean, spread = 0, 0.0, 0.0
    for part in tiles(values.shape[-1], 512):
        size = part.stop - part.start
        tile_mean, tile_variance = two_passes(values[..., part])
        step, share = tile_mean - mean, size / (count + size)
        mean = mean + step * share
        spread = spread + tile_variance * size + step * step * count * share
        count += size
    return mean, spread / count


def raw_moments(values):
    mean = values.mean(-1, keepdim=True)
    return mean, (values.square().mean(-1, keepdim=True) - mean * mean).clamp(min=0)


def unmasked_deviations(values):
    mean = values.mean(-1, keepdim=True)
    return mean, plain_sum((padded(values, 256) - mean).square()) / values.shape[-1]


def sample_moments(values):
    return values.mean(-1, keepdim=True), values.var(-1, keepdim=True)


def group_kernel(moments=two_passes, *, round_norm=False, eps_outside=False, centre_gradient=True):
    def normalise(x, weight, bias, groups, eps):
        values = x.float().reshape(x.shape[0], groups, -1)
        mean, variance = moments(values)
        inverse = 1 / (variance.sqrt() + eps) if eps_outside else torch.rsqrt(variance + eps)
        unit = (values - mean) * inverse
        affine = unit.reshape(x.shape) * weight.float()[:, None] + bias.float()[:, None]
        return unit, inverse, rounded(affine, x.dtype) if round_norm else affine

    def forward(x, weight, bias, groups, eps):
        affine = normalise(x, weight, bias, groups, eps)[2]
        return (affine * torch.sigmoid(affine)).to(x.dtype), None

    def backward(upstream, saved, x, weight, bias, groups, eps):
        unit, inverse, affine = normalise(x, weight, bias, groups, eps)
        share = torch.sigmoid(affine)
        by_affine = upstream * share * (1 + affine * (1 - share))
        by_unit = (by_affine * weight.float()[:, None]).reshape(unit.shape)
        by_x = by_unit - unit * (by_unit * unit).mean(-1, keepdim=True)
        if centre_gradient:
            by_x = by_x - by_unit.mean(-1, keepdim=True)
        by_weight = (by_affine * unit.reshape(x.shape)).sum(2).sum(0)
        return (by_x * inverse).reshape(x.shape), by_weight, by_affine.sum(2).sum(0)

    return differentiable(forward, backward)


GROUP_NORM_SILU = Specification(
    "group_norm_silu",
    group_norm_silu,
    make_group_norm,
    {"batch": (2, 3), "channels": (32, 96), "pixels": (64, 49, 323)},
    [
        Emulation("two_passes", group_kernel()),
        Emulation("welford_tiles", group_kernel(merged_tiles)),
        Emulation(
            "lanes_and_rounded_norm",
            group_kernel(lambda values: two_passes(values, lane_sum), round_norm=True),
        ),
        Emulation(
            "raw_moments",
            group_kernel(raw_moments),
            "The variance is a difference of raw moments, which cancels when the mean is large.",
            SINGLE,
        ),
        Emulation(
            "unmasked_deviations",
            group_kernel(unmasked_deviations),
            "Each lane past the end of a group adds the squared mean to the variance.",
        ),
        Emulation(
            "sample_variance",
            group_kernel(sample_moments),
            "The variance is divided by one less than the size of the group.",
            ("float32", "float16"),
        ),
        Emulation(
            "eps_outside_root",
            group_kernel(eps_outside=True),
            "Epsilon is added to the standard deviation instead of the variance.",
        ),
        Emulation(
            "uncentred_gradient",
            group_kernel(centre_gradient=False),
            "The input's gradient lacks the term that comes through the mean.",
        ),
    ],
)


def gemma_rms_norm(x, weight, eps):
    values = x.float()
    unit = values * torch.rsqrt(values.pow(2).mean(-1, keepdim=True) + eps)
    return (unit * (1.0 + weight.float())).type_as(x)


def make_rms_norm(dtype, rows, width):
    return torch.randn(rows, width).to(dtype), (0.2 * torch.randn(width)).to(dtype), 1e-6


def rms_kernel(
    total=plain_sum,
    *,
    divide=False,
    recompute=False,
    rows_per_program=None,
    narrow_squares=False,
    widest=None,
    constant_eps=None,
    drop_last_program=False,
    cache=None,
):
    def root(x, eps):
        squares = x.float()[:, :widest].square()
        if narrow_squares:
            squares = rounded(squares, x.dtype)
        return torch.sqrt(total(squares) / squares.shape[-1] + (constant_eps or eps))

    def gain(weight):
        return cache.get(weight, lambda: 1 + weight.float()) if cache else 1 + weight.float()

    def forward(x, weight, eps):
        size = root(x, eps)
        if divide:
            unit = x.float() / size
            return torch.addcmul(unit, unit, weight.float()).to(x.dtype), size
        return (x.float() * size.reciprocal() * gain(weight)).to(x.dtype), size

    def backward(upstream, size, x, weight, eps):
        inverse = (root(x, eps) if recompute else size).reciprocal()
        (values,) = widen(x)
        unit, by_unit = values * inverse, upstream * gain(weight)
        by_x = inverse * (by_unit - unit * total(by_unit * unit) / x.shape[-1])
        programs = tiles(len(x), rows_per_program or len(x))
        if drop_last_program:
            programs = programs[: max(1, len(x) // rows_per_program)]
        return by_x, sum((upstream[part] * unit[part]).sum(0) for part in programs)

    return differentiable(forward, backward)


GEMMA_RMS_NORM = Specification(
    "gemma_rms_norm",
    gemma_rms_norm,
    make_rms_norm,
    {"rows": (16, 5, 37), "width": (256, 1152, 2304)},
    [
        Emulation("one_block", rms_kernel()),
        Emulation("lanes_and_partial_gradients", rms_kernel(lane_sum, rows_per_program=4)),
        Emulation("division_and_recomputation", rms_kernel(divide=True, recompute=True)),
        Emulation(
            "narrow_squares",
            rms_kernel(narrow_squares=True),
            "The input is squared in float16, which overflows from a magnitude of 256.",
            FLOAT16,
        ),
        Emulation(
            "capped_block",
            rms_kernel(widest=2048),
            "Rows wider than 2,048 are normalised by the statistics of their first 2,048 columns.",
        ),
        Emulation(
            "constant_eps",
            rms_kernel(constant_eps=1e-5),
            "It ignores the epsilon that it is given and uses 1e-5.",
        ),
        Emulation(
            "leftover_rows",
            rms_kernel(rows_per_program=16, drop_last_program=True),
            "The weight's gradient misses the rows after the last full group of sixteen.",
        ),
        Emulation(
            "cached_gain",
            rms_kernel(cache=AddressCache()),
            "One plus the weight is cached by address, and is stale once the weight is updated.",
        ),
    ],
)
