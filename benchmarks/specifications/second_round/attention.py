"""Attention with a pair bias, as in protein models, and retention with a carried state."""

import math

import torch

from ..records import HALVES, Specification
from .parts import Family, fast_exp, fast_log, floats, rounded, spans


def pair_bias_attention(q, k, v, bias, mask):
    """Attends along each row of an alignment, with one bias that all the rows share."""
    scores = (q * q.shape[-1] ** -0.5) @ k.mT + bias
    scores = scores.masked_fill(~mask[:, None, None, :], -math.inf)
    return torch.softmax(scores.float(), -1).to(v.dtype) @ v


def make_pair_bias(dtype, rows, residues, width):
    q, k, v = (torch.randn(rows, 2, residues, width).to(dtype) for _ in range(3))
    mask = torch.rand(rows, residues) < 0.9
    mask[1::2, : residues // 2] = False  # These sequences align with the second half only.
    mask[:, -1] = True
    return q, k, v, torch.randn(2, residues, residues).to(dtype), mask


def pair_bias_body(
    q, k, v, bias, mask, tile=32, exp=torch.exp, log=torch.log, half=True, fault=None
):
    dtype, scale = q.dtype, q.shape[-1] ** -0.5
    operand = dtype if half else torch.float32
    q, k, v, bias = floats(q, k, v, bias)
    raw = (q @ k.mT + bias) * scale if fault == "bias_scaled" else q @ k.mT * scale + bias
    scores = raw.masked_fill(~mask[:, None, None, :], -math.inf)
    peak = torch.full_like(q[..., :1], -math.inf)
    total, out = torch.zeros_like(peak), torch.zeros_like(q)
    for span in spans(k.shape[2], tile):
        higher = torch.maximum(peak, scores[..., span].amax(-1, keepdim=True))
        base = higher if fault == "masked_first_tile" else higher.masked_fill(higher.isinf(), 0)
        shrink, terms = exp(peak - base), exp(scores[..., span] - base)
        total = total * shrink + terms.sum(-1, keepdim=True)
        out = out * shrink + rounded(terms, operand) @ v[:, :, span]
        peak = higher
    out = (out * (1 / total)).to(dtype)

    def backward(grad):
        again = raw if fault == "backward_unmasked" else scores
        p = exp(again - peak - log(total))
        dp = grad @ v.mT
        delta = (grad * out.float() if half else p * dp).sum(-1, keepdim=True)
        ds = p * (dp - delta)
        d_bias = ds[-1] if fault == "bias_gradient_stored" else ds.sum(0)
        if fault == "bias_scaled":
            d_bias = d_bias * scale
        ds = rounded(ds, operand)
        dq = sum(ds[..., span] @ k[:, :, span] for span in spans(k.shape[2], tile)) * scale
        if fault == "last_queries_skipped":
            whole = max(q.shape[2] // tile, 1) * tile
            ds = ds * (torch.arange(q.shape[2]) < whole)[:, None]
        return dq, ds.mT @ q * scale, rounded(p, operand).mT @ grad, d_bias, None

    return out, backward


pair = Family(pair_bias_body)
PAIR_BIAS = Specification(
    "pair_bias_attention",
    pair_bias_attention,
    make_pair_bias,
    {"rows": (3, 1), "residues": (32, 19, 70), "width": (32, 16)},
    [
        pair.sound("flash"),
        pair.sound("flash_in_base_two", tile=16, exp=fast_exp, log=fast_log),
        pair.sound("one_tile_in_float32", tile=None, half=False),
        pair.wrong("bias_scaled", "The softmax scale multiplies the bias as well as the product."),
        pair.wrong(
            "masked_first_tile", "A row whose first tile of keys is entirely masked becomes NaN."
        ),
        pair.wrong("backward_unmasked", "The backward pass recomputes scores without the mask."),
        pair.wrong(
            "bias_gradient_stored",
            "Each row stores the bias's gradient instead of adding to it, so the last row wins.",
        ),
        pair.wrong(
            "last_queries_skipped",
            "The keys' gradient misses a partial tile of queries that follows the whole ones.",
        ),
    ],
    fixed=("mask",),
)


def head_decays(heads):
    """Gives RetNet's decay for each head."""
    return (1 - 2.0 ** (-5.0 - torch.arange(heads)))[:, None, None]


def retention(q, k, v, state):
    """Gives multi-scale retention's output and final state, from a float32 initial state."""
    heads, steps, width = q.shape
    decay, time = head_decays(heads), torch.arange(steps)
    q = q * width**-0.5
    weights = (decay ** (time[:, None] - time).clamp(min=0)).tril()
    out = ((q @ k.mT) * weights).to(v.dtype) @ v
    out = out + (q.float() * decay ** (time[:, None] + 1)) @ state
    final = decay**steps * state + (k.float() * decay ** (steps - 1 - time[:, None])).mT @ v.float()
    return out.to(v.dtype), final


def make_retention(dtype, heads, steps, width):
    q, k, v = (torch.randn(heads, steps, width).to(dtype) for _ in range(3))
    return q, k, v, 2 * torch.randn(heads, width, width)


def retention_body(q, k, v, state, chunk=32, half=True, fault=None):
    dtype, scale = q.dtype, q.shape[-1] ** -0.5
    operand = dtype if half else torch.float32
    q, k, v, state = floats(q, k, v, state)
    decay = head_decays(len(q))
    rate = torch.log2(rounded(decay, dtype) if fault == "decay_in_half" else decay)
    outs, saved = [], []
    for span in spans(q.shape[1], chunk):
        size = span.stop - span.start
        time = torch.arange(size)[:, None]
        within = torch.exp2(rate * (time - time.T).clamp(min=0)).tril() * scale
        entering = torch.exp2(rate * (time if fault == "carry_one_step_young" else time + 1))
        length = chunk if fault == "short_chunk_decays_fully" else size
        leaving, across = torch.exp2(rate * (length - 1 - time)), torch.exp2(rate * length)
        scores = rounded(q[:, span] @ k[:, span].mT * within, operand)
        outs.append(scores @ v[:, span] + q[:, span] @ state * (entering * scale))
        saved.append((span, state, scores, within, entering * scale, leaving, across))
        state = state * across + (k[:, span] * leaving).mT @ v[:, span]

    def backward(grad, d_state):
        if fault == "final_state_gradient_ignored":
            d_state = torch.zeros_like(d_state)
        dq, dk, dv = (torch.empty_like(x) for x in (q, k, v))
        for span, before, scores, within, entering, leaving, across in reversed(saved):
            g = grad[:, span]
            ds = rounded(g @ v[:, span].mT * within, operand)
            if fault == "backward_without_diagonal":
                ds = ds.tril(-1)
            dq[:, span] = ds @ k[:, span] + g @ before.mT * entering
            dk[:, span] = ds.mT @ q[:, span] + v[:, span] @ d_state.mT * leaving
            dv[:, span] = scores.mT @ g + k[:, span] @ d_state * leaving
            d_state = d_state * across + (q[:, span] * entering).mT @ g
        return dq, dk, dv, d_state

    return (torch.cat(outs, 1).to(dtype), state), backward


retain = Family(retention_body)
RETENTION = Specification(
    "retention",
    retention,
    make_retention,
    {"heads": (4, 8), "steps": (64, 9, 60), "width": (32, 16)},
    [
        retain.sound("chunks_on_tensor_cores"),
        retain.sound("small_chunks_in_float32", chunk=16, half=False),
        retain.sound("parallel_form", chunk=None),
        retain.wrong(
            "decay_in_half",
            "The decays are stored in the inputs' dtype, where the slowest round to one.",
            HALVES,
        ),
        retain.wrong(
            "carry_one_step_young", "Queries read the carried state with one step too little decay."
        ),
        retain.wrong(
            "short_chunk_decays_fully", "A short last chunk decays the state as a whole one would."
        ),
        retain.wrong(
            "final_state_gradient_ignored", "The gradient of the final state is taken to be zero."
        ),
        retain.wrong(
            "backward_without_diagonal",
            "The backward pass masks out each step's own key for the queries' and keys' gradients.",
        ),
    ],
)

SPECIFICATIONS = [PAIR_BIAS, RETENTION]
