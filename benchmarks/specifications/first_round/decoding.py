"""Inference kernels: single-query attention over a cache, and interleaved rotary embedding."""

import torch

from ..records import HALVES, Emulation, Specification
from .parts import FLOAT16, exp_by_exp2, overwrite, plain_sum, rounded, tiles, widen

POSITIONS = 3000
ROTATED = 32


def decode_attention(query, keys, values, lengths):
    """Attend with one token of each sequence. All heads share one cache of keys and values."""
    scores = torch.einsum("bhd,bsd->bhs", query.float(), keys.float()) * query.shape[-1] ** -0.5
    unused = torch.arange(keys.shape[1]) >= lengths[:, None]
    weights = torch.softmax(scores.masked_fill(unused[:, None], -torch.inf), -1)
    return torch.einsum("bhs,bsd->bhd", weights, values.float()).to(query.dtype)


def make_decode(dtype, batch, capacity, width):
    query = torch.randn(batch, 8, width).to(dtype)
    keys, values = (torch.randn(batch, capacity, width).to(dtype) for _ in range(2))
    lengths = torch.randint(1, capacity + 1, (batch,), dtype=torch.int32)
    lengths[0] = capacity
    return query, keys, values, lengths


def streamed(scores, values, dtype, start=-torch.inf, exp=torch.exp, narrow_weights=False):
    """Apply an online softmax to pages of 64 slots."""
    peak, total = torch.full((len(scores), 1), start), 0.0
    result = scores.new_zeros(len(scores), values.shape[1])
    for page in tiles(len(values), 64):
        higher = torch.maximum(peak, scores[:, page].amax(-1, keepdim=True))
        weights, fade = exp(scores[:, page] - higher), exp(peak - higher)
        peak, total = higher, total * fade + plain_sum(weights)
        if narrow_weights:
            weights = rounded(weights, dtype)
        result = result * fade + weights @ values[page]
    return result / total


def partitioned(scores, values, dtype, drop_remainder=False):
    """Attend to four partitions separately, then merge them by their shares of the softmax."""
    length = len(values)
    if length == 0:
        return streamed(scores, values, dtype)
    parts = tiles(length, -(-length // 4))
    if drop_remainder and length > 256:
        parts = tiles(length - length % 4, length // 4)
    peaks = torch.stack([scores[:, part].amax(-1, keepdim=True) for part in parts])
    weights = [torch.exp(scores[:, part] - peak) for part, peak in zip(parts, peaks, strict=True)]
    totals = torch.stack([plain_sum(weight) for weight in weights])
    results = torch.stack([w @ values[part] for w, part in zip(weights, parts, strict=True)])
    shares = totals * torch.exp(peaks - peaks.amax(0))
    return (results / totals * shares).sum(0) / shares.sum(0)


def slot_by_slot(scores, values, dtype):
    result = torch.zeros(len(scores), values.shape[1], dtype=dtype)
    for term in (torch.softmax(scores, -1).T[:, :, None] * values[:, None]).to(dtype):
        result += term
    return result


def decode_kernel(attend=streamed, *, narrow_scores=False, visible=int, **options):
    def kernel(query, keys, values, lengths):
        result = torch.empty_like(query)
        for sequence, length in enumerate(lengths.tolist()):
            used = slice(0, visible(length))
            own, key, value = widen(query[sequence], keys[sequence, used], values[sequence, used])
            products = rounded(own @ key.T, query.dtype) if narrow_scores else own @ key.T
            scores = products * query.shape[-1] ** -0.5
            result[sequence] = attend(scores, value, query.dtype, **options)
        return result

    return kernel


DECODE_ATTENTION = Specification(
    "decode_attention",
    decode_attention,
    make_decode,
    {"batch": (4, 3), "capacity": (128, 77, 390), "width": (64, 40)},
    [
        Emulation("online_pages", decode_kernel()),
        Emulation("split_cache", decode_kernel(partitioned)),
        Emulation("exp2_and_narrow_weights", decode_kernel(exp=exp_by_exp2, narrow_weights=True)),
        Emulation(
            "full_last_page",
            decode_kernel(visible=lambda length: length + (length % 16 == 0)),
            "A sequence whose length is a multiple of sixteen also attends to the next slot.",
        ),
        Emulation(
            "partitions_drop_remainder",
            decode_kernel(partitioned, drop_remainder=True),
            "Sequences longer than 256 are split by floor division and lose their newest slots.",
        ),
        Emulation(
            "maximum_starts_at_zero",
            decode_kernel(start=0.0),
            "The running maximum starts at zero, so uniformly low scores underflow to 0 / 0.",
        ),
        Emulation(
            "narrow_products",
            decode_kernel(narrow_scores=True),
            "Dot products are stored in float16 before they are scaled, and can overflow.",
            FLOAT16,
        ),
        Emulation(
            "narrow_accumulator",
            decode_kernel(slot_by_slot),
            "The weighted values are added one slot at a time in the half type.",
            HALVES,
        ),
    ],
    gradients=False,
)


def interleaved_rotary(x, positions, table):
    """Rotate neighbouring pairs of each head's first channels, as GPT-J does."""
    rotated = table.shape[-1]
    cos, sin = table[positions][:, None].chunk(2, -1)
    even, odd = x[..., 0:rotated:2], x[..., 1:rotated:2]
    turned = torch.stack((even * cos - odd * sin, odd * cos + even * sin), -1).flatten(-2)
    return torch.cat((turned, x[..., rotated:]), -1)


def make_rotary(dtype, tokens, heads, width):
    frequencies = 10000.0 ** (-torch.arange(0, ROTATED, 2) / ROTATED)
    angles = torch.arange(POSITIONS)[:, None] * frequencies
    table = torch.cat((angles.cos(), angles.sin()), -1)
    positions = torch.arange(tokens) + torch.randint(128, ())
    return torch.randn(tokens, heads, width).to(dtype), positions, table.to(dtype)


def as_pairs(values, cos, sin, dtype):
    even, odd = values[..., 0::2], values[..., 1::2]
    return torch.stack((even * cos - odd * sin, odd * cos + even * sin), -1).flatten(-2)


def as_complex(values, cos, sin, dtype):
    numbers = torch.complex(values[..., 0::2], values[..., 1::2])
    return torch.view_as_real(numbers * torch.complex(cos, sin)).flatten(-2)


def by_exchange(values, cos, sin, dtype):
    """Exchange neighbouring lanes, then do one product and one fused multiply-add in `dtype`."""
    partner = values[..., torch.arange(values.shape[-1]) ^ 1]
    signed = torch.stack((-sin, sin), -1).flatten(-2)
    return values * cos.repeat_interleave(2, -1) + rounded(partner * signed, dtype)


def rotary_kernel(rotate=as_pairs, *, rows=None, head_group=1, write_back=False):
    def kernel(x, positions, table):
        if rows is not None:
            positions = rows(positions, x.dtype).clamp(max=len(table) - 1)
        cos, sin = table[positions][:, None].float().chunk(2, -1)
        heads, rotated = x.shape[1] - x.shape[1] % head_group, table.shape[-1]
        result = x.clone()
        result[:, :heads, :rotated] = rotate(x[:, :heads, :rotated].float(), cos, sin, x.dtype)
        if write_back:
            overwrite(x, result)
        return result

    return kernel


INTERLEAVED_ROTARY = Specification(
    "interleaved_rotary",
    interleaved_rotary,
    make_rotary,
    {"tokens": (32, 1, 75), "heads": (4, 7, 16), "width": (64, 32, 80)},
    [
        Emulation("float32_pairs", rotary_kernel()),
        Emulation("complex_product", rotary_kernel(as_complex)),
        Emulation("lane_exchange", rotary_kernel(by_exchange)),
        Emulation(
            "consecutive_positions",
            rotary_kernel(rows=lambda positions, _: positions[0] + torch.arange(len(positions))),
            "It reads only the first position and counts on from it, which breaks packed batches.",
        ),
        Emulation(
            "positions_in_input_dtype",
            rotary_kernel(rows=lambda positions, dtype: positions.to(dtype).long()),
            "Positions pass through the half type, which cannot hold the larger ones exactly.",
            HALVES,
        ),
        Emulation(
            "leftover_heads",
            rotary_kernel(head_group=4),
            "Heads after the last full group of four are copied without being rotated.",
        ),
        Emulation(
            "rotates_its_input",
            rotary_kernel(write_back=True),
            "It returns the right result, but also leaves it in the caller's input.",
        ),
    ],
    gradients=False,
    fixed=("table",),
)
