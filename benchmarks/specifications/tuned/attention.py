"""Rotary embedding from given tables, and causal grouped-query attention."""

import math

import torch

from ..records import Specification
from .parts import LOG2E, NOT_BFLOAT16, next_power_of_two, round_down, rounded, variants


def rotate_half(x):
    x1, x2 = x[..., : x.shape[-1] // 2], x[..., x.shape[-1] // 2 :]
    return torch.cat((-x2, x1), dim=-1)


def apply_rotary_pos_emb(q, k, cos, sin):
    cos, sin = cos.unsqueeze(1), sin.unsqueeze(1)
    return q * cos + rotate_half(q) * sin, k * cos + rotate_half(k) * sin


def make_rotary(dtype, seq, head_dim):
    q, k = torch.randn(2, 4, seq, head_dim), torch.randn(2, 2, seq, head_dim)
    positions = torch.randint(0, 512, (2, 1)) + torch.arange(seq)
    angles = positions[..., None] * 10000.0 ** (-torch.arange(0, head_dim, 2) / head_dim)
    angles = torch.cat((angles, angles), dim=-1)
    return q.to(dtype), k.to(dtype), angles.cos().to(dtype), angles.sin().to(dtype)


def rotary_body(q, k, cos, sin, *, product="plain", cache=None, bug=None):
    dtype, seq = q.dtype, q.shape[2]
    c, s = cos.float()[:, None], sin.float()[:, None]
    if cache is not None:
        c, s = cache.setdefault((cos.shape, dtype), (c.clone(), s.clone()))
    if bug == "first_table":
        c, s = c[:1], s[:1]
    if bug == "bfloat16_tables":
        c, s = rounded(c, torch.bfloat16), rounded(s, torch.bfloat16)

    def combine(a, b, other):
        if product == "fma":
            return (a.double() * b.double() + other.double()).float()
        if product == "packed":
            return a * b + rounded(other, dtype)
        return a * b + other

    inputs = q.float().clone(), k.float().clone()
    q_out, k_out = (combine(x, c, rotate_half(x) * s).to(dtype) for x in inputs)
    if bug == "key_tail":
        k_out[:, :, round_down(seq, 16) :] = k[:, :, round_down(seq, 16) :]
    if bug == "writes_query":
        q.data.copy_(q_out)

    def backward(*upstream):
        sign = 1 if bug == "forward_rotation" else -1
        dq, dk = (combine(g, c, sign * rotate_half(g * s)) for g in upstream)
        g, x = torch.cat(upstream, 1), torch.cat(inputs, 1)
        return dq, dk, (g * x).sum(1), (g * rotate_half(x)).sum(1)

    return (q_out, k_out), backward


rope = variants(apply_rotary_pos_emb, rotary_body)
ROTARY = Specification(
    "rotary_embedding",
    apply_rotary_pos_emb,
    make_rotary,
    {"seq": (32, 65), "head_dim": (64, 80)},
    [
        rope("float32_products"),
        rope("fused_multiply_add", product="fma"),
        rope("packed_half_arithmetic", product="packed"),
        rope("first_table", "Every sequence uses the first sequence's tables.", bug="first_table"),
        rope(
            "bfloat16_tables",
            "The tables pass through bfloat16 whatever their dtype.",
            NOT_BFLOAT16,
            bug="bfloat16_tables",
        ),
        rope("key_tail", "Keys in the last partial block are left unrotated.", bug="key_tail"),
        rope(
            "forward_rotation",
            "The backward pass rotates by the angle instead of by its negative.",
            bug="forward_rotation",
        ),
        rope(
            "stale_tables",
            "The tables are cached by shape and dtype, so later positions are ignored.",
            cache={},
        ),
        rope("writes_query", "The rotated query overwrites the caller's.", bug="writes_query"),
    ],
    fixed=("cos", "sin"),
)


def grouped_query_attention(query, key, value):
    groups, seq = query.shape[1] // key.shape[1], query.shape[2]
    key = key.repeat_interleave(groups, dim=1)
    value = value.repeat_interleave(groups, dim=1)
    scores = torch.matmul(query, key.transpose(2, 3)) / math.sqrt(query.shape[-1])
    future = torch.ones(seq, seq, dtype=torch.bool, device=query.device).triu(1)
    scores = scores.masked_fill(future, float("-inf"))
    weights = torch.softmax(scores, dim=-1, dtype=torch.float32).to(query.dtype)
    return torch.matmul(weights, value)


def make_attention(dtype, seq, head_dim):
    return tuple(torch.randn(2, heads, seq, head_dim).to(dtype) for heads in (4, 2, 2))


def online_softmax(scores, v, exp, operand, tile):
    """Gives the running maximum, the denominator and the numerator after the last tile."""
    top = torch.full_like(scores[..., :1], torch.finfo(torch.float32).min)
    total, acc = 0.0, 0.0
    for block, values in zip(scores.split(tile, -1), v.split(tile, -2), strict=True):
        new = torch.maximum(top, block.amax(-1, keepdim=True))
        p, shrink = exp(block - new), exp(top - new)
        total = total * shrink + p.sum(-1, keepdim=True)
        acc = acc * shrink + rounded(p, operand) @ values
        top = new
    return top, total, acc


def attention_body(query, key, value, *, style="flash", bug=None):
    dtype, (_, heads, seq, width), kv_heads = query.dtype, query.shape, key.shape[1]
    groups, head = heads // kv_heads, torch.arange(heads)
    source = head % kv_heads if bug == "head_modulo" else head // groups
    q, k, v = query.float(), key.float()[:, source], value.float()[:, source]
    scale = (next_power_of_two(width) if bug == "padded_scale" else width) ** -0.5
    exp, base = (torch.exp2, LOG2E) if style == "flash" else (torch.exp, 1.0)
    operand = torch.float32 if style == "float32" else dtype
    if bug == "bfloat16_weights":
        operand = torch.bfloat16

    row, column = torch.arange(seq)[:, None], torch.arange(seq)
    hidden = column > row
    if bug == "key_tail":
        hidden = hidden | (column >= max(round_down(seq, 16), 16))
    raw = q @ k.mT
    if bug == "finite_mask":
        scores = (raw - 1e4 * hidden) * (scale * base)
    else:
        scores = (raw * (scale * base)).masked_fill(hidden, -math.inf)

    if style == "split":
        pieces = zip(scores.split(32, -1), v.split(32, -2), strict=True)
        tops, totals, accs = zip(
            *(online_softmax(s, values, exp, operand, 32) for s, values in pieces), strict=True
        )
        top = torch.stack(tops).amax(0)
        shrink = exp(torch.stack(tops) - top)
        total, acc = (torch.stack(totals) * shrink).sum(0), (torch.stack(accs) * shrink).sum(0)
    elif bug == "no_maximum":
        top, total, acc = 0.0, exp(scores).sum(-1, keepdim=True), exp(scores) @ v
    else:
        top, total, acc = online_softmax(scores, v, exp, operand, 64 if style == "flash" else seq)
    out = (acc * total.reciprocal()).to(dtype)

    def backward(dout):
        dp = dout @ v.mT
        if style == "flash":
            p = exp(scores - (top + total.log2()))
            delta = (dout * out.float()).sum(-1, keepdim=True)
        else:
            p = exp(scores - top) / total
            delta = (p * dp).sum(-1, keepdim=True)
        ds = rounded(p * (dp - delta), operand)
        dk, dv = ds.mT @ q * scale, rounded(p, operand).mT @ dout
        if bug == "group_overwrite":
            dk = dk[:, groups - 1 :: groups]
        else:
            dk = torch.zeros(key.shape).index_add_(1, source, dk)
        return ds @ k * scale, dk, torch.zeros(value.shape).index_add_(1, source, dv)

    return out, backward


attend = variants(grouped_query_attention, attention_body)
ATTENTION = Specification(
    "causal_grouped_query_attention",
    grouped_query_attention,
    make_attention,
    {"seq": (48, 129), "head_dim": (32, 56)},
    [
        attend("flash_exp2"),
        attend("float32_math", style="float32"),
        attend("split_keys", style="split"),
        attend("head_modulo", "Query heads map to key heads by remainder.", bug="head_modulo"),
        attend(
            "padded_scale",
            "The scale uses the head size rounded up to a power of two.",
            bug="padded_scale",
        ),
        attend("key_tail", "The last partial block of keys is never visited.", bug="key_tail"),
        attend(
            "finite_mask",
            "The mask subtracts 10,000 from the unscaled scores, so large future scores leak.",
            ("float32", "bfloat16"),
            bug="finite_mask",
        ),
        attend(
            "no_maximum",
            "The softmax subtracts no maximum, so large scores overflow.",
            style="float32",
            bug="no_maximum",
        ),
        attend(
            "bfloat16_weights",
            "The weights and their gradients are rounded to bfloat16 whatever the dtype.",
            NOT_BFLOAT16,
            bug="bfloat16_weights",
        ),
        attend(
            "group_overwrite",
            "The key's gradient keeps only the last query head of each group.",
            bug="group_overwrite",
        ),
    ],
)

SPECIFICATIONS = [ROTARY, ATTENTION]
