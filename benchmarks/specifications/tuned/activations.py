"""SwiGLU, a linear layer with GELU, and a depthwise causal convolution with SiLU."""

import math
from functools import partial

import torch
import torch.nn.functional as F

from ..records import HALVES, Specification
from .parts import (
    FLOAT32,
    NOT_BFLOAT16,
    column_sum,
    round_down,
    rounded,
    sigmoid_by_sign,
    sigmoid_exp2,
    sigmoid_naive,
    tiled_matmul,
    variants,
)


def swiglu(gate, up):
    return F.silu(gate) * up


def make_swiglu(dtype, tokens, width):
    return torch.randn(tokens, width).to(dtype), torch.randn(tokens, width).to(dtype)


def swiglu_body(gate, up, *, sigmoid=torch.sigmoid, cast_first=False, bug=None):
    dtype, g, u = gate.dtype, gate.float(), up.float()
    if bug == "clamped_gate":
        g = g.clamp(-20, 20)
    s = sigmoid(g)
    silu = rounded(g * s, dtype) if cast_first else g * s
    y = (silu * u).to(dtype)
    if bug == "vector_tail":
        y = y.contiguous()
        y.view(-1)[round_down(y.numel(), 8) :] = 0

    def backward(dy):
        kept = rounded(s, torch.bfloat16) if bug == "narrow_sigmoid" else s
        slope = kept * (1 + g * (1 - kept))
        if bug == "extra_sigmoid":
            slope = kept + g * (1 - kept) * kept * kept
        return dy * u * slope, dy * silu

    return y, backward


glu = variants(swiglu, swiglu_body)
SWIGLU = Specification(
    "swiglu",
    swiglu,
    make_swiglu,
    {"tokens": (16, 37), "width": (512, 1027)},
    [
        glu("float32_throughout"),
        glu("exp2_and_cast", sigmoid=sigmoid_exp2, cast_first=True),
        glu("sigmoid_by_sign", sigmoid=sigmoid_by_sign),
        glu(
            "naive_sigmoid",
            "The sigmoid is exp(x) / (1 + exp(x)), which is NaN for gates above 88.",
            sigmoid=sigmoid_naive,
        ),
        glu(
            "short_constant",
            "The base-two logarithm of e is written as 1.4427.",
            FLOAT32,
            sigmoid=partial(sigmoid_exp2, log2e=1.4427),
        ),
        glu(
            "clamped_gate",
            "The clamp to 20 that guards the exponential also limits the gate itself.",
            bug="clamped_gate",
        ),
        glu("vector_tail", "Elements after the last vector of eight stay zero.", bug="vector_tail"),
        glu(
            "narrow_sigmoid",
            "The sigmoid is saved for the backward pass in bfloat16 whatever the dtype.",
            NOT_BFLOAT16,
            bug="narrow_sigmoid",
        ),
        glu(
            "extra_sigmoid",
            "The second term of the gate's derivative has one sigmoid factor too many.",
            bug="extra_sigmoid",
        ),
    ],
)


def linear_gelu(x, weight, bias):
    return F.gelu(F.linear(x, weight, bias))


def make_linear_gelu(dtype, tokens, features):
    bound = features**-0.5
    weight, bias = torch.empty(72, features), torch.empty(72)
    return (
        torch.randn(tokens, features).to(dtype),
        weight.uniform_(-bound, bound).to(dtype),
        bias.uniform_(-bound, bound).to(dtype),
    )


def gelu_erf(z):
    """Gives GELU and its derivative, as the other formulas do."""
    cdf = 0.5 * (1 + torch.erf(z * math.sqrt(0.5)))
    return z * cdf, cdf + z * torch.exp(-0.5 * z * z) / math.sqrt(2 * math.pi)


def gelu_erfc(z):
    cdf = 0.5 * torch.erfc(z * -math.sqrt(0.5))
    return z * cdf, cdf + z * torch.exp2(z * z * (-0.5 / math.log(2))) * (2 * math.pi) ** -0.5


def gelu_tanh(z):
    root = math.sqrt(2 / math.pi)
    t = torch.tanh(root * z * (1 + 0.044715 * z * z))
    slope = 0.5 * (1 + t) + 0.5 * z * (1 - t * t) * root * (1 + 0.134145 * z * z)
    return 0.5 * z * (1 + t), slope


def gelu_quick(z):
    s = torch.sigmoid(1.702 * z)
    return z * s, s * (1 + 1.702 * z * (1 - s))


def linear_gelu_body(x, weight, bias, *, gelu=gelu_erf, splits=1, store=False, bug=None):
    dtype, a, w = x.dtype, x.float(), weight.float()
    depth = round_down(a.shape[1], 32) if bug == "k_tail" else a.shape[1]
    if bug == "half_accumulator":
        z = tiled_matmul(a, w.T, 8, accumulator=dtype)
    else:
        z = tiled_matmul(a[:, :depth], w.T[:depth], 64, splits)
    z = z + bias.float() * (splits if bug == "bias_per_split" else 1)
    y, slope = gelu(rounded(z, dtype) if store else z)
    if bug == "slope_before_bias":
        slope = gelu(z - bias.float())[1]

    def backward(dy):
        dz = dy * slope
        operand = rounded(dz, dtype)
        return tiled_matmul(operand, w), tiled_matmul(operand.T, a, 32, splits), column_sum(dz)

    return y.to(dtype), backward


linear = variants(linear_gelu, linear_gelu_body)
LINEAR_GELU = Specification(
    "linear_bias_gelu",
    linear_gelu,
    make_linear_gelu,
    {"tokens": (32, 67), "features": (256, 801)},
    [
        linear("fused_epilogue"),
        linear("split_k_erfc", gelu=gelu_erfc, splits=4),
        linear("stored_preactivation", store=True),
        linear("tanh_gelu", "GELU is the tanh approximation.", FLOAT32, gelu=gelu_tanh),
        linear("quick_gelu", "GELU is x * sigmoid(1.702 * x).", gelu=gelu_quick),
        linear(
            "half_accumulator",
            "The forward product is accumulated in the half type.",
            HALVES,
            bug="half_accumulator",
        ),
        linear("k_tail", "The last partial tile of the inner axis is dropped.", bug="k_tail"),
        linear(
            "bias_per_split",
            "Each of the two splits of the inner axis adds the bias.",
            splits=2,
            bug="bias_per_split",
        ),
        linear(
            "slope_before_bias",
            "The backward pass takes GELU's derivative at the product without the bias.",
            bug="slope_before_bias",
        ),
    ],
)


def causal_conv1d_silu(x, weight, bias):
    channels, width = weight.shape
    out = F.conv1d(x, weight.unsqueeze(1), bias, padding=width - 1, groups=channels)
    return F.silu(out[..., : x.shape[-1]])


def make_conv(dtype, channels, seq):
    weight, bias = torch.rand(channels, 4) - 0.5, torch.rand(channels) - 0.5
    return torch.randn(2, channels, seq).to(dtype), weight.to(dtype), bias.to(dtype)


def conv_body(x, weight, bias, *, sigmoid=torch.sigmoid, newest_first=False, store=False, bug=None):
    dtype, seq, width = x.dtype, x.shape[-1], weight.shape[1]
    h, w, b, time = x.float(), weight.float(), bias.float()[:, None], torch.arange(x.shape[-1])
    padded = F.pad(h, (width - 1, 0), mode="replicate" if bug == "clamped_index" else "constant")
    windows = [padded[..., tap : tap + seq] for tap in range(width)]
    if bug == "lost_halo":
        windows = [v * (time % 128 >= width - 1 - tap) for tap, v in enumerate(windows)]
    terms = [v * w[:, tap, None] for tap, v in enumerate(windows)]
    z = sum(reversed(terms)) + b if newest_first else sum(terms, b)
    z = rounded(z, dtype) if store else z
    s = sigmoid(z)

    def backward(dy):
        dz = dy * s * (1 + z * (1 - s))
        ahead, dx = F.pad(dz, (0, width - 1)), 0.0
        for lag in range(width):
            term = ahead[..., lag : lag + seq] * w[:, width - 1 - lag, None]
            dx = dx + (term * (time % 64 + lag < 64) if bug == "lost_gradient_halo" else term)
        products = torch.stack([dz * v for v in windows], -1)
        if bug == "half_dweight":
            dw = column_sum(products.permute(0, 2, 1, 3).flatten(0, 1), 1, dtype)
        else:
            dw = products.sum(2).sum(0)
        return dx, dw, (dy if bug == "ungated_dbias" else dz).sum(2).sum(0)

    return (z * s).to(dtype), backward


conv = variants(causal_conv1d_silu, conv_body)
CONV = Specification(
    "causal_conv1d_silu",
    causal_conv1d_silu,
    make_conv,
    {"channels": (32, 65), "seq": (64, 259)},
    [
        conv("bias_first"),
        conv("newest_first_exp2", sigmoid=sigmoid_exp2, newest_first=True),
        conv("stored_preactivation", sigmoid=sigmoid_by_sign, store=True),
        conv(
            "clamped_index",
            "Positions before the start repeat the first element instead of being zero.",
            bug="clamped_index",
        ),
        conv("lost_halo", "Each chunk of 128 positions starts with no history.", bug="lost_halo"),
        conv(
            "lost_gradient_halo",
            "The input's gradient does not cross the boundaries of chunks of 64 positions.",
            bug="lost_gradient_halo",
        ),
        conv(
            "half_dweight",
            "The weight's gradient is accumulated position by position in the half type.",
            HALVES,
            bug="half_dweight",
        ),
        conv("ungated_dbias", "The bias's gradient lacks SiLU's derivative.", bug="ungated_dbias"),
        conv(
            "naive_sigmoid",
            "The sigmoid is exp(x) / (1 + exp(x)), which is NaN above 88.",
            sigmoid=sigmoid_naive,
        ),
    ],
)

SPECIFICATIONS = [SWIGLU, LINEAR_GELU, CONV]
