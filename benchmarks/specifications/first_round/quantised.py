"""A product with group-wise int4 weights, and a block-wise int8 quantiser."""

import torch
import torch.nn.functional as F

from ..records import HALVES, Emulation, Specification
from .parts import FLOAT16, SINGLE, rounded, split_product, tiled_product, tiles

GROUP = 32
BLOCK = 32


def unpack(packed):
    """Give the two codes of each byte, low half first, arranged in groups."""
    return torch.stack((packed & 15, packed >> 4), -1).reshape(len(packed), -1, GROUP)


def int4_linear(x, packed, scales, zeros):
    weight = (unpack(packed).to(x.dtype) - zeros[..., None].to(x.dtype)) * scales[..., None]
    return F.linear(x, weight.flatten(1))


def make_int4(dtype, tokens, inputs, outputs):
    weight = 0.03 * torch.randn(outputs, inputs // GROUP, GROUP)
    low, high = weight.amin(-1), weight.amax(-1)
    scales = (high - low) / 15
    zeros = (-low / scales).round().clamp(0, 15)
    codes = ((weight / scales[..., None]).round() + zeros[..., None]).clamp(0, 15)
    codes = codes.to(torch.uint8).flatten(1)
    packed = codes[:, 0::2] | (codes[:, 1::2] << 4)
    return torch.randn(tokens, inputs).to(dtype), packed, scales.to(dtype), zeros.to(torch.uint8)


def dequantise_first(x, steps, scales, dtype):
    return tiled_product(x, (steps * scales[..., None]).flatten(1).T, 256)


def tensor_cores(x, steps, scales, dtype):
    return split_product(x, rounded(steps * scales[..., None], dtype).flatten(1).T)


def scale_last(x, steps, scales, dtype, narrow_partials=False):
    partials = torch.einsum("tgk,ogk->tog", x.unflatten(1, (-1, GROUP)), steps)
    return ((rounded(partials, dtype) if narrow_partials else partials) * scales).sum(-1)


def narrow_accumulator(x, steps, scales, dtype):
    return tiled_product(x, (steps * scales[..., None]).flatten(1).T, 8, dtype)


def float16_scales(x, steps, scales, dtype):
    return scale_last(x, steps, rounded(scales, torch.float16), dtype)


def paired_groups_for_one_token(x, steps, scales, dtype):
    groups = steps.shape[1] - (steps.shape[1] % 2 if len(x) == 1 else 0)
    return scale_last(x[:, : groups * GROUP], steps[:, :groups], scales[:, :groups], dtype)


def int4_kernel(product, *, zeros_less_one=False, **options):
    def kernel(x, packed, scales, zeros):
        points = zeros.int()
        if zeros_less_one:
            points = torch.where(points == 0, 16, points)
        steps = (unpack(packed).int() - points[..., None]).float()
        return product(x.float(), steps, scales.float(), x.dtype, **options).to(x.dtype)

    return kernel


INT4_LINEAR = Specification(
    "int4_linear",
    int4_linear,
    make_int4,
    {"tokens": (8, 1, 19), "inputs": (256, 96, 1504), "outputs": (64, 50)},
    [
        Emulation("float32_weights", int4_kernel(dequantise_first)),
        Emulation("split_k_tensor_cores", int4_kernel(tensor_cores)),
        Emulation("scale_after_each_group", int4_kernel(scale_last)),
        Emulation(
            "narrow_accumulator",
            int4_kernel(narrow_accumulator),
            "The accumulator is of the half type, so the error grows with the inner dimension.",
            HALVES,
        ),
        Emulation(
            "unscaled_partials",
            int4_kernel(scale_last, narrow_partials=True),
            "Each group's sum is held in float16 before it is scaled, and can overflow.",
            FLOAT16,
        ),
        Emulation(
            "float16_scales",
            int4_kernel(float16_scales),
            "The scales are converted to float16 even when the layer runs in float32.",
            SINGLE,
        ),
        Emulation(
            "single_token_path",
            int4_kernel(paired_groups_for_one_token),
            "The path for one token takes groups in pairs and skips an odd last group.",
        ),
        Emulation(
            "zero_point_wraps",
            int4_kernel(dequantise_first, zeros_less_one=True),
            "Zero points are repacked less one in four bits, so zero comes back as sixteen.",
        ),
    ],
    gradients=False,
)


def blockwise_int8(weight, clip):
    """Quantise square blocks symmetrically, giving up the range above `clip` times their peak."""
    rows, columns = weight.shape
    values = F.pad(weight.float(), (0, -columns % BLOCK, 0, -rows % BLOCK))
    blocks = values.reshape(values.shape[0] // BLOCK, BLOCK, -1, BLOCK)
    scales = blocks.abs().amax((1, 3), keepdim=True).clamp(min=1e-10) * clip / 127
    codes = (blocks / scales).round().clamp(-127, 127).to(torch.int8)
    return codes.reshape(values.shape)[:rows, :columns].contiguous(), scales[:, 0, :, 0]


def make_blockwise(dtype, rows, columns):
    return (0.05 * torch.randn(rows, columns)).to(dtype), 0.9


def round_by_addition(values):
    """Round to even by adding and removing 1.5 × 2²³, which leaves no bits for a fraction."""
    return (values + 12582912.0) - 12582912.0


def quantise_kernel(
    *,
    reciprocal=False,
    from_extremes=False,
    to_integer=torch.round,
    lowest=-127,
    least_peak=1e-10,
    mask_columns=True,
):
    def peak_of(block):
        return torch.maximum(block.max(), -block.min()) if from_extremes else block.abs().max()

    def kernel(weight, clip):
        values = weight.float()
        down, across = tiles(weight.shape[0], BLOCK), tiles(weight.shape[1], BLOCK)
        codes = torch.empty(weight.shape, dtype=torch.int8)
        scales = torch.empty(len(down), len(across), dtype=torch.float32)
        # Without a column mask, a load runs on into the start of the next row.
        following = F.pad(values[1:, :BLOCK], (0, 0, 0, 1))
        loaded = values if mask_columns else torch.cat((values, following), 1)
        for i, rows in enumerate(down):
            for j, columns in enumerate(across):
                peak = peak_of(loaded[rows, columns.start : columns.start + BLOCK])
                peak = peak.clamp(min=least_peak)
                scale = peak * (clip / 127) if reciprocal else peak * clip / 127
                block = values[rows, columns]
                steps = block * scale.reciprocal() if reciprocal else block / scale
                codes[rows, columns] = to_integer(steps.clamp(lowest, 127)).to(torch.int8)
                scales[i, j] = scale
        return codes, scales

    return kernel


BLOCKWISE_INT8 = Specification(
    "blockwise_int8",
    blockwise_int8,
    make_blockwise,
    {"rows": (64, 45, 160), "columns": (128, 100, 300)},
    [
        Emulation("division", quantise_kernel()),
        Emulation("reciprocal", quantise_kernel(reciprocal=True)),
        Emulation(
            "extremes_and_added_constant",
            quantise_kernel(from_extremes=True, to_integer=round_by_addition),
        ),
        Emulation(
            "truncation",
            quantise_kernel(to_integer=torch.trunc),
            "The conversion to integers truncates instead of rounding.",
        ),
        Emulation(
            "saturates_at_type_limit",
            quantise_kernel(lowest=-128),
            "Clipped negative values saturate at -128, outside the symmetric range.",
        ),
        Emulation(
            "unmasked_columns",
            quantise_kernel(mask_columns=False),
            "The peak of a partial block includes values from the start of the following rows.",
        ),
        Emulation(
            "large_floor",
            quantise_kernel(least_peak=1e-4),
            "The peak is floored at 1e-4, so blocks of small values lose most of their codes.",
        ),
    ],
    gradients=False,
)
