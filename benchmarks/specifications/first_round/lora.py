"""A linear layer with a low-rank adapter."""

import torch
import torch.nn.functional as F

from ..records import Emulation, Specification
from .parts import SINGLE, differentiable, rounded, split_product, tiled_product, widen


def lora_linear(x, weight, down, up, alpha):
    return F.linear(x, weight) + F.linear(F.linear(x, down), up) * (alpha / down.shape[0])


def make(dtype, tokens, inputs, outputs, rank):
    x = torch.randn(tokens, inputs)
    weight, down = (torch.randn(rows, inputs) / inputs**0.5 for rows in (outputs, rank))
    up = 0.005 * torch.randn(outputs, rank)
    return x.to(dtype), weight.to(dtype), down.to(dtype), up.to(dtype), 16


def kernel(
    product=tiled_product,
    *,
    merge=False,
    narrow_middle=False,
    middle_dtype=torch.float32,
    factor=lambda alpha, rank: alpha / rank,
    adapter_tile=1,
    adapter_gradient=True,
):
    def forward(x, weight, down, up, alpha):
        dtype, scale = x.dtype, factor(alpha, len(down))
        x, weight, down, up = widen(x, weight, down, up)
        if merge:
            return product(x, (weight + scale * up @ down).T).to(dtype), None
        inner = x.shape[1] - x.shape[1] % adapter_tile
        middle = product(x[:, :inner], down[:, :inner].T)
        middle = rounded(middle, dtype if narrow_middle else middle_dtype)
        return (product(x, weight.T) + scale * (middle @ up.T)).to(dtype), middle

    def backward(upstream, middle, x, weight, down, up, alpha):
        dtype, scale = x.dtype, factor(alpha, len(down))
        x, weight, down, up = widen(x, weight, down, up)
        if middle is None:
            middle = product(x, down.T)
        by_middle = scale * product(upstream, up)
        if narrow_middle:
            by_middle = rounded(by_middle, dtype)
        by_x = product(upstream, weight)
        if adapter_gradient:
            by_x = by_x + by_middle @ down
        return by_x, upstream.T @ x, by_middle.T @ x, scale * (upstream.T @ middle)

    return differentiable(forward, backward)


LORA_LINEAR = Specification(
    "lora_linear",
    lora_linear,
    make,
    {"tokens": (32, 13), "inputs": (128, 200, 520), "outputs": (128, 72), "rank": (8, 12)},
    [
        Emulation("float32_tiles", kernel()),
        Emulation("split_k_and_stored_middle", kernel(split_product, narrow_middle=True)),
        Emulation("merged_in_registers", kernel(merge=True)),
        Emulation(
            "integer_scale",
            kernel(factor=lambda alpha, rank: alpha // rank),
            "Alpha is divided by the rank as an integer.",
        ),
        Emulation(
            "adapter_tail",
            kernel(adapter_tile=16),
            "The adapter's projection skips the inputs after the last full tile of sixteen.",
        ),
        Emulation(
            "no_adapter_gradient",
            kernel(adapter_gradient=False),
            "The input's gradient lacks the small part that comes through the adapter.",
        ),
        Emulation(
            "bfloat16_middle",
            kernel(middle_dtype=torch.bfloat16),
            "The low-rank activations are stored in bfloat16 even when the layer is in float32.",
            SINGLE,
        ),
    ],
)
