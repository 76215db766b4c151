"""A gated linear recurrence with an initial and a final state, as in HGRN and minGRU."""

import torch
import torch.nn.functional as F

from ..records import HALVES, Emulation, Specification
from .parts import differentiable, rounded, tiles, widen

CHUNK = 4


def gated_recurrence(x, gates, initial):
    keep = gates.float().sigmoid()
    state, states = initial.float(), []
    for step in range(x.shape[1]):
        state = keep[:, step] * state + (1 - keep[:, step]) * x[:, step].float()
        states.append(state)
    return torch.stack(states, 1).to(x.dtype), state.to(initial.dtype)


def make(dtype, batch, steps, width):
    x, gates = torch.randn(batch, steps, width), 1 + torch.randn(batch, steps, width)
    return x.to(dtype), gates.to(dtype), torch.randn(batch, width).to(dtype)


def sequential(keep, added, state):
    """Give every state of `state = keep × state + added`."""
    states = []
    for step in range(keep.shape[1]):
        state = torch.addcmul(added[:, step], keep[:, step], state)
        states.append(state)
    return torch.stack(states, 1)


def doubling(keep, added, state):
    """Give the same states by an associative scan whose reach doubles in each round."""
    reach = 1
    while reach < keep.shape[1]:
        added = added + keep * F.pad(added[:, :-reach], (0, 0, reach, 0))
        keep = keep * F.pad(keep[:, :-reach], (0, 0, reach, 0), value=1.0)
        reach *= 2
    return added + keep * state[:, None]


def chunked(keep, added, state):
    """Scan each chunk from zero, then add what remains of the state that entered it."""
    states = []
    for part in tiles(keep.shape[1], CHUNK):
        local = sequential(keep[:, part], added[:, part], torch.zeros_like(state))
        states.append(local + keep[:, part].cumprod(1) * state[:, None])
        state = states[-1][:, -1]
    return torch.cat(states, 1)


def by_division(keep, added, state):
    decay = keep.cumprod(1)
    return decay * (state[:, None] + (added / decay).cumsum(1))


def kernel(
    scan=sequential,
    *,
    backward_scan=None,
    recompute=False,
    narrow_gates=False,
    padded_steps=False,
    final_gradient=True,
):
    def run(x, gates, initial):
        values, logits, state = widen(x, gates, initial)
        keep, admit = torch.sigmoid(logits), torch.sigmoid(-logits)
        if narrow_gates:
            keep = rounded(keep, x.dtype)
            admit = 1 - keep
        return keep, admit, scan(keep, admit * values, state)

    def forward(x, gates, initial):
        saved = run(x, gates, initial)
        states = saved[2]
        final = states[:, -1] * 0.5 ** (-x.shape[1] % CHUNK if padded_steps else 0)
        return (states.to(x.dtype), final.to(initial.dtype)), None if recompute else saved

    def backward(upstream, saved, x, gates, initial):
        by_outputs, by_final = upstream
        keep, admit, states = saved or run(x, gates, initial)
        if not final_gradient:
            by_final = torch.zeros_like(by_final)
        next_keep = F.pad(keep[:, 1:], (0, 0, 0, 1), value=1.0)
        by_states = (backward_scan or scan)(next_keep.flip(1), by_outputs.flip(1), by_final).flip(1)
        before = torch.cat((initial.float()[:, None], states[:, :-1]), 1)
        by_gates = by_states * (before - x.float()) * keep * admit
        return by_states * admit, by_gates, by_states[:, 0] * keep[:, 0]

    return differentiable(forward, backward)


GATED_RECURRENCE = Specification(
    "gated_recurrence",
    gated_recurrence,
    make,
    {"batch": (2, 3), "steps": (8, 5, 10), "width": (64, 100, 768)},
    [
        Emulation("sequential", kernel()),
        Emulation("associative_scan", kernel(doubling)),
        Emulation("chunks_and_recomputation", kernel(chunked, recompute=True)),
        Emulation(
            "divides_by_decay",
            kernel(by_division, backward_scan=sequential),
            "It divides by the product of the gates, which underflows when they are nearly shut.",
        ),
        Emulation(
            "padded_steps",
            kernel(chunked, padded_steps=True),
            "The final state goes on decaying through the padding of a partial last chunk.",
        ),
        Emulation(
            "no_final_gradient",
            kernel(final_gradient=False),
            "The backward pass ignores the gradient that arrives through the final state.",
        ),
        Emulation(
            "narrow_gates",
            kernel(narrow_gates=True),
            "Gates are rounded to the half type, so those near one admit the wrong amount or none.",
            HALVES,
        ),
    ],
)
