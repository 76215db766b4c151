"""A per-token int8 quantiser, and a per-row float8 quantiser."""

import torch

from ..records import HALVES, Specification
from .parts import pad_to, round_down, rounded, variants

E4M3_MAX = 448.0


def make_activations(dtype, tokens, hidden):
    return (torch.randn(tokens, hidden).to(dtype),)


def row_maximum(x, bug):
    """Gives each row's largest magnitude, reduced in strided lanes."""
    if bug == "maximum_tail":
        x = x[:, : round_down(x.shape[1], 128)]
    lanes = pad_to(x if bug == "signed_maximum" else x.abs(), 128).unflatten(-1, (-1, 128))
    return lanes.amax(-2).amax(-1, keepdim=True)


def scaled(x, largest, limit, style):
    """Gives the values on the scale of the codes, and the scale."""
    scale = largest / limit if style == "divide" else largest * (1 / limit)
    if style == "divide":
        return x / scale, scale
    if style == "reciprocal":
        return x * scale.reciprocal(), scale
    return x * (limit / largest), scale


def quantise_int8(x):
    x = x.float()
    scales = x.abs().amax(dim=-1, keepdim=True).clamp(min=1e-10) / 127
    return torch.round(x / scales).clamp(-128, 127).to(torch.int8), scales


def int8_body(x, *, style="divide", bug=None):
    h = x.float()
    largest = row_maximum(h, bug).clamp(min=1e-4 if bug == "high_floor" else 1e-10)
    values, scales = scaled(h, largest, 127, style)
    if bug == "half_scale":
        scales = rounded(scales, x.dtype)
    if bug == "half_quotient":
        values = rounded(h * rounded(127 / largest, x.dtype), x.dtype)
    if bug == "add_half":
        codes = (values + 0.5).trunc()
    elif style == "ratio":
        # Adding and subtracting 1.5 * 2**23 rounds to the nearest even integer.
        codes = (values + 12582912.0) - 12582912.0
    else:
        codes = values.round()
    return codes.clamp(-128, 127).to(torch.int8), scales


int8 = variants(quantise_int8, int8_body, gradients=False)
INT8 = Specification(
    "per_token_int8_quantiser",
    quantise_int8,
    make_activations,
    {"tokens": (16, 53), "hidden": (512, 1027)},
    [
        int8("division"),
        int8("reciprocal_of_scale", style="reciprocal"),
        int8("ratio_and_magic_rounding", style="ratio"),
        int8(
            "add_half",
            "Rounding adds a half and truncates, which is wrong for negative values.",
            bug="add_half",
        ),
        int8("signed_maximum", "The maximum is of values, not magnitudes.", bug="signed_maximum"),
        int8("maximum_tail", "The maximum skips the last partial tile.", bug="maximum_tail"),
        int8(
            "half_scale",
            "The returned scale passes through the half type, but the codes use the exact one.",
            HALVES,
            bug="half_scale",
        ),
        int8(
            "half_quotient",
            "The inverse scale and its products are rounded to the half type.",
            HALVES,
            bug="half_quotient",
        ),
        int8(
            "high_floor",
            "The floor on the maximum is 1e-4, so small rows lose most of their codes.",
            bug="high_floor",
        ),
    ],
    gradients=False,
)


def quantise_float8(x):
    limit = torch.finfo(torch.float8_e4m3fn).max
    scales = x.abs().amax(dim=-1, keepdim=True).float().clamp(min=1e-12) / limit
    return (x.float() / scales).clamp(-limit, limit).to(torch.float8_e4m3fn), scales


def software_e4m3(values, to_integer):
    """Moves values onto the e4m3 grid, whose spacing is never less than 2**-9."""
    exponent = (torch.frexp(values).exponent - 4).clamp(min=-9)
    spacing = torch.ldexp(torch.ones_like(values), exponent)
    return to_integer(values / spacing) * spacing


def float8_body(x, *, style="divide", convert=None, cache=None, bug=None):
    h = x.float()
    largest = row_maximum(h, bug).clamp(min=0.0 if bug == "no_floor" else 1e-12)
    if cache is not None:
        largest = cache.setdefault((x.shape, x.dtype), largest)
    limit = 240.0 if bug == "fnuz_limit" else E4M3_MAX
    values, scales = scaled(h, largest, limit, style)
    values = values.clamp(-limit, limit)
    if convert is not None:
        values = software_e4m3(values, convert)
    if bug == "flushes_subnormals":
        values = torch.where(values.abs() < 2**-6, 0.0, values)
    return values.to(torch.float8_e4m3fn), scales


float8 = variants(quantise_float8, float8_body, gradients=False)
FLOAT8 = Specification(
    "per_row_float8_quantiser",
    quantise_float8,
    make_activations,
    {"tokens": (16, 33), "hidden": (1024, 385)},
    [
        float8("division"),
        float8("reciprocal_of_scale", style="reciprocal"),
        float8("ratio_and_software_cast", style="ratio", convert=torch.round),
        float8("truncates", "The conversion rounds toward zero.", convert=torch.trunc),
        float8(
            "flushes_subnormals",
            "Values below the smallest normal float8 number become zero.",
            bug="flushes_subnormals",
        ),
        float8("fnuz_limit", "The limit is 240, which belongs to e4m3fnuz.", bug="fnuz_limit"),
        float8("no_floor", "The scale has no floor, so a row of zeros gives NaN.", bug="no_floor"),
        float8("maximum_tail", "The maximum skips the last partial tile.", bug="maximum_tail"),
        float8("stale_scales", "The first scales for each shape and dtype are reused.", cache={}),
    ],
    gradients=False,
)

SPECIFICATIONS = [INT8, FLOAT8]
