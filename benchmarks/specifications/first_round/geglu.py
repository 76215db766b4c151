"""GeGLU with the tanh approximation, as in Gemma's feed-forward layers."""

import math

import torch
import torch.nn.functional as F

from ..records import HALVES, Emulation, Specification
from .parts import FLOAT16, SINGLE, differentiable, rounded, truncated, widen

ROOT = math.sqrt(2 / math.pi)
CUBIC = 0.044715


def geglu(gate, up):
    return F.gelu(gate, approximate="tanh") * up


def make(dtype, rows, width):
    return torch.randn(rows, width).to(dtype), torch.randn(rows, width).to(dtype)


def with_tanh(gate, dtype, tanh=torch.tanh, cubic_slope=3 * CUBIC, narrow_square=False):
    """Give the activation and its derivative."""
    square = rounded(gate * gate, dtype) if narrow_square else gate * gate
    bent = tanh(ROOT * gate * (1 + CUBIC * square))
    slope = 0.5 * (1 + bent) + 0.5 * gate * (1 - bent * bent) * ROOT * (1 + cubic_slope * square)
    return 0.5 * gate * (1 + bent), slope


def with_sigmoid(gate, dtype):
    """Give the same pair through the identity 1 + tanh(u) = 2 sigmoid(2u)."""
    inner = 2 * ROOT * (gate + CUBIC * gate * gate * gate)
    share = torch.sigmoid(inner)
    inner_slope = 2 * ROOT * (1 + 3 * CUBIC * gate * gate)
    return gate * share, share + gate * share * torch.sigmoid(-inner) * inner_slope


def with_erf(gate, dtype):
    share = 0.5 * (1 + torch.erf(gate / math.sqrt(2)))
    return gate * share, share + gate * torch.exp(-0.5 * gate * gate) / math.sqrt(2 * math.pi)


def tanh_as_quotient(values):
    grown = torch.exp(2 * values)
    return (grown - 1) / (grown + 1)


def kernel(activation=with_tanh, *, round_activation=False, store=torch.Tensor.to, **options):
    def activate(gate):
        value, slope = activation(gate.float(), gate.dtype, **options)
        return rounded(value, gate.dtype) if round_activation else value, slope

    def forward(gate, up):
        return store(activate(gate)[0] * up.float(), gate.dtype), None

    def backward(upstream, saved, gate, up):
        value, slope = activate(gate)
        (up,) = widen(up)
        return upstream * up * slope, upstream * value

    return differentiable(forward, backward)


GEGLU = Specification(
    "geglu",
    geglu,
    make,
    {"rows": (16, 7, 33), "width": (512, 1003, 2816)},
    [
        Emulation("float32_tanh", kernel()),
        Emulation("sigmoid_identity", kernel(with_sigmoid)),
        Emulation("rounded_activation", kernel(round_activation=True)),
        Emulation(
            "tanh_as_quotient",
            kernel(tanh=tanh_as_quotient),
            "Its tanh divides two exponentials, which gives NaN for gates above about ten.",
        ),
        Emulation(
            "cubic_slope",
            kernel(cubic_slope=CUBIC),
            "The derivative of the cubic term lacks its factor of three.",
        ),
        Emulation(
            "erf_form",
            kernel(with_erf),
            "It computes the exact GELU where the tanh approximation is specified.",
            SINGLE,
        ),
        Emulation(
            "narrow_square",
            kernel(narrow_square=True),
            "The gate is squared in float16, so its gradient is NaN from a magnitude of 256.",
            FLOAT16,
        ),
        Emulation(
            "truncating_store",
            kernel(store=truncated),
            "The result is truncated instead of rounded, so it is biased towards zero.",
            HALVES,
        ),
    ],
)
