"""Normalisations, and a layer that stands in for one."""

import torch
import torch.nn.functional as F

from ..records import HALVES, Specification
from .parts import family, padded, rounded, tiled_sum


def l2_norm(x, eps=1e-6):
    """Scale each query or key to unit length, as linear attention models do."""
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().sum(-1, keepdim=True) + eps)).to(x.dtype)


def make_l2_norm(dtype, tokens, width):
    return (torch.randn(tokens, 4, width).to(dtype),)


def l2_body(variant, dtype, x, eps, tile=32):
    squares = rounded(x * x, dtype) if variant == "half_squares" else x * x
    total = tiled_sum(squares, -1, tile)
    if variant == "clamped_norm":
        inverse = 1 / total.sqrt().clamp(min=eps)
    elif variant == "root_and_reciprocal":
        inverse = 1 / (total + eps).sqrt()
    else:
        inverse = (total + eps).rsqrt()
    y = x * inverse

    def backward(grad):
        if variant == "constant_norm":
            return (grad * inverse,)
        if variant == "root_and_reciprocal":
            dot = tiled_sum(grad * x, -1, tile)
            return ((grad - x * (dot / (total + eps))) * inverse,)
        products = grad * (rounded(y, dtype) if variant == "saved_output" else y)
        if variant == "short_backward_loop":
            products = products[..., : x.shape[-1] // tile * tile]
        return ((grad - y * products.sum(-1, keepdim=True)) * inverse,)

    return y.to(dtype), backward


def adaptive_norm(x, shift, scale):
    """Normalise each token and modulate it per sample, as a diffusion transformer does."""
    return F.layer_norm(x, x.shape[-1:], eps=1e-6) * (1 + scale[:, None]) + shift[:, None]


def make_adaptive_norm(dtype, tokens, width):
    x = torch.randn(3, tokens, width)
    return x.to(dtype), *(0.3 * torch.randn(3, width).to(dtype) for _ in range(2))


def adaptive_body(variant, dtype, x, shift, scale, tile=32):
    batch, tokens, width = x.shape
    sample = torch.arange(batch * tokens)
    if variant == "sample_per_tile":
        sample = sample // 8 * 8
    sample = (sample // tokens).view(batch, tokens)
    source = x - x[..., :1] if variant == "shifted_statistics" else x
    mean = tiled_sum(source, -1, tile) / width
    centred = source - mean
    if variant == "raw_moments":
        variance = (tiled_sum(x * x, -1, tile) / width - mean * mean).clamp(min=0)
    elif variant == "unmasked_variance":
        variance = (padded(x, tile) - mean).square().sum(-1, keepdim=True) / width
    else:
        variance = tiled_sum(centred * centred, -1, tile) * (1 / width)
    inverse = (variance + 1e-6).rsqrt()
    unit, gain = centred * inverse, 1 + scale[sample]
    staged = rounded(unit, dtype) if variant == "two_launches" else unit

    def backward(grad):
        inner = grad * gain
        means = grad if variant == "unmodulated_means" else inner
        first = tiled_sum(means, -1, tile) / width
        second = tiled_sum(means * unit, -1, tile) / width
        dx = (inner - first - unit * second) * inverse
        return dx, tiled_sum(grad, 1, 8)[:, 0], tiled_sum(grad * staged, 1, 8)[:, 0]

    return (staged * gain + shift[sample]).to(dtype), backward


def dynamic_tanh(x, alpha, weight, bias):
    """Squash the activations with a learned slope, in place of a normalisation."""
    return weight * torch.tanh(alpha * x) + bias


def make_dynamic_tanh(dtype, rows, width):
    x, alpha = 2 * torch.randn(rows, width), torch.tensor([0.5])
    weight, bias = 1 + 0.2 * torch.randn(width), 0.1 * torch.randn(width)
    return tuple(t.to(dtype) for t in (x, alpha, weight, bias))


def tanh_body(variant, dtype, x, alpha, weight, bias, tile=16):
    z = alpha * x
    if variant == "exponential_ratio":
        grown = torch.expm1(2 * z)
        t = grown / (grown + 2)
    elif variant == "folded_exponential":
        decayed = torch.expm1(-2 * z.abs())
        t = torch.copysign(decayed / (decayed + 2), z)
    else:
        t = z.tanh()

    def backward(grad):
        slope = 1 - t * t
        if variant == "recomputed_slope":
            decay = torch.exp(-2 * z.abs())
            slope = 4 * decay / (1 + decay).square()
        dz = grad * weight * slope
        terms = (grad * slope if variant == "unweighted_alpha" else dz) * x
        if variant == "first_column_block":
            terms = terms[:, :32]
        dbias = tiled_sum(grad, 0, tile)[0]
        if variant == "half_atomics":
            dbias = torch.zeros_like(bias, dtype=dtype)
            for row in grad.to(dtype):
                dbias += row
        dalpha = tiled_sum(terms, 0, tile).sum().reshape(alpha.shape)
        return dz * alpha, dalpha, tiled_sum(grad * t, 0, tile)[0], dbias

    return torch.addcmul(bias, weight, t).to(dtype), backward


l2 = family(l2_norm, l2_body)
adaptive = family(adaptive_norm, adaptive_body)
squash = family(dynamic_tanh, tanh_body)

SPECIFICATIONS = [
    Specification(
        "l2_norm",
        l2_norm,
        make_l2_norm,
        {"tokens": (24, 7), "width": (64, 80, 128)},
        [
            l2("saved_statistic"),
            l2("root_and_reciprocal", tile=8),
            l2("saved_output", tile=16),
            l2("clamped_norm", "It clamps the norm at epsilon instead of adding to its square."),
            l2("half_squares", "The squares overflow or underflow in float16.", ("float16",)),
            l2("constant_norm", "The backward pass treats the norm as a constant."),
            l2("short_backward_loop", "The backward dot product skips the last partial tile."),
        ],
    ),
    Specification(
        "adaptive_layer_norm",
        adaptive_norm,
        make_adaptive_norm,
        {"tokens": (32, 21), "width": (128, 72, 144)},
        [
            adaptive("two_pass"),
            adaptive("shifted_statistics", tile=8),
            adaptive("two_launches", tile=64),
            adaptive("sample_per_tile", "A tile of rows takes its first row's modulation."),
            adaptive(
                "raw_moments",
                "The variance is a difference of raw moments, which cancels at a large mean.",
                ("float32", "float16"),
            ),
            adaptive("unmasked_variance", "Padding lanes add the squared mean to the variance."),
            adaptive("unmodulated_means", "The two backward row means leave out the modulation."),
        ],
    ),
    Specification(
        "dynamic_tanh",
        dynamic_tanh,
        make_dynamic_tanh,
        {"rows": (64, 37, 300), "width": (32, 48)},
        [
            squash("library_tanh"),
            squash("folded_exponential", tile=4),
            squash("recomputed_slope", tile=64),
            squash("exponential_ratio", "The exponential overflows, so large inputs give NaN."),
            squash("unweighted_alpha", "The gradient of alpha leaves out the weight."),
            squash("first_column_block", "The gradient of alpha covers only the first 32 columns."),
            squash(
                "half_atomics",
                "The gradient of the bias is added up row by row in half precision.",
                HALVES,
            ),
        ],
    ),
]
