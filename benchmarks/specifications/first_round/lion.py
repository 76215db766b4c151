"""One step of the Lion optimiser, which updates the parameter and its momentum in place."""

import torch

from ..records import HALVES, Emulation, Specification
from .parts import SINGLE, overwrite, tiles, truncated, widen


def lion_step(parameter, gradient, momentum, rate, beta1, beta2, decay):
    direction = (beta1 * momentum.float() + (1 - beta1) * gradient.float()).sign()
    parameter.copy_(parameter.float() * (1 - rate * decay) - rate * direction)
    momentum.copy_(beta2 * momentum.float() + (1 - beta2) * gradient.float())
    return parameter, momentum


def make(dtype, size):
    parameter, gradient, momentum = (scale * torch.randn(size) for scale in (0.05, 0.1, 0.02))
    return parameter.to(dtype), gradient.to(dtype), momentum.to(dtype), 3e-3, 0.9, 0.99, 0.5


def as_sum(momentum, gradient, beta):
    return beta * momentum + (1 - beta) * gradient


def as_interpolation(momentum, gradient, beta):
    return momentum + (1 - beta) * (gradient - momentum)


def shrink_then_move(parameter, direction, rate, decay):
    return parameter * (1 - rate * decay) - rate * direction


def one_update(parameter, direction, rate, decay):
    return parameter - rate * (direction + decay * parameter)


def move_then_shrink(parameter, direction, rate, decay):
    return (parameter - rate * direction) * (1 - rate * decay)


def sign_by_comparison(values):
    return (values > 0).float() - (values < 0).float()


def kernel(
    blend=as_sum,
    move=shrink_then_move,
    *,
    sign=torch.sign,
    store=torch.Tensor.to,
    momentum_first=False,
    most_programs=None,
):
    def step(parameter, gradient, momentum, rate, beta1, beta2, decay):
        for part in tiles(len(parameter), 8192)[:most_programs]:
            value, slope, average = widen(parameter[part], gradient[part], momentum[part])
            updated = blend(average, slope, beta2)
            direction = sign(blend(updated if momentum_first else average, slope, beta1))
            overwrite(parameter[part], store(move(value, direction, rate, decay), parameter.dtype))
            overwrite(momentum[part], store(updated, momentum.dtype))
        return parameter, momentum

    return step


LION_STEP = Specification(
    "lion_step",
    lion_step,
    make,
    {"size": (4096, 1001, 70001)},
    [
        Emulation("tiles", kernel()),
        Emulation("interpolation", kernel(as_interpolation)),
        Emulation("one_update", kernel(move=one_update, sign=sign_by_comparison)),
        Emulation(
            "zero_has_a_sign",
            kernel(sign=lambda values: torch.where(values > 0, 1.0, -1.0)),
            "Zero counts as negative, so parameters without gradient or momentum drift.",
        ),
        Emulation(
            "momentum_first",
            kernel(momentum_first=True),
            "The direction is taken from the momentum after its update instead of before.",
        ),
        Emulation(
            "decay_after_move",
            kernel(move=move_then_shrink),
            "Weight decay is applied after the move, and so shrinks the move as well.",
            SINGLE,
        ),
        Emulation(
            "capped_grid",
            kernel(most_programs=8),
            "The grid is capped and has no loop, so elements beyond 65,536 are never updated.",
        ),
        Emulation(
            "truncating_store",
            kernel(store=truncated),
            "Both stores truncate instead of rounding, which shrinks the values at every step.",
            HALVES,
        ),
    ],
    gradients=False,
)
