"""Pieces that the emulated kernels share."""

import inspect
import math

import torch
import torch.nn.functional as F

from ..records import ALL, Emulation

LOG2E = math.log2(math.e)
LN2 = math.log(2)
FLOAT32 = ("float32",)
FLOAT16 = ("float16",)
NOT_BFLOAT16 = ("float32", "float16")


class Launch(torch.autograd.Function):
    """Runs a body that returns its results together with its hand-written backward pass."""

    @staticmethod
    def forward(ctx, body, options, *arguments):
        results, ctx.backward_pass = body(*arguments, **options)
        ctx.dtypes = [getattr(argument, "dtype", None) for argument in arguments]
        # The results are copied so that they alias nothing that the backward pass has saved.
        if isinstance(results, tuple):
            return tuple(result.clone() for result in results)
        return results.clone()

    @staticmethod
    def backward(ctx, *upstream):
        found = ctx.backward_pass(*(None if g is None else g.float() for g in upstream))
        gradients = [None] * len(ctx.dtypes)
        for place, gradient in enumerate(found):
            if gradient is not None:
                gradients[place] = gradient.to(ctx.dtypes[place], copy=True)
        return None, None, *gradients


def variants(specification, body, gradients=True):
    """Gives a maker of emulations, each of which runs `body` with its own options."""
    signature = inspect.signature(specification)

    def emulation(name, fault=None, dtypes=ALL, **options):
        def function(*args, **kwargs):
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            if gradients:
                return Launch.apply(body, options, *bound.args)
            with torch.no_grad():
                return body(*bound.args, **options)

        function.__name__ = name
        function.__signature__ = signature
        return Emulation(name, function, fault, dtypes)

    return emulation


def rounded(x, dtype):
    """Gives the float32 value that `x` has after it is stored in `dtype` and loaded again."""
    return x.to(dtype).float()


def round_up(size, block):
    return -(-size // block) * block


def round_down(size, block):
    return size // block * block


def next_power_of_two(size):
    return 1 << (size - 1).bit_length()


def pad_to(x, block, value=0.0):
    """Pads the last axis to a whole number of blocks, as a masked load does."""
    return F.pad(x, (0, -x.shape[-1] % block), value=value)


def lane_sum(x, lanes=64):
    """Sums the last axis in strided lanes, and then sums the lanes."""
    return pad_to(x, lanes).unflatten(-1, (-1, lanes)).sum(-2).sum(-1, keepdim=True)


def column_sum(x, block=16, accumulator=torch.float32):
    """Sums the first axis by blocks of rows, and adds each partial sum to an accumulator."""
    total = torch.zeros_like(x[0])
    for rows in x.split(block):
        total = rounded(total + rows.sum(0), accumulator)
    return total


def tiled_matmul(a, b, block=32, splits=1, accumulator=torch.float32):
    """Multiplies matrices tile by tile along K, with one accumulator for each split."""
    partials = [a.new_zeros(a.shape[0], b.shape[1]) for _ in range(splits)]
    for tile, (left, right) in enumerate(zip(a.split(block, 1), b.split(block), strict=True)):
        partials[tile % splits] = rounded(partials[tile % splits] + left @ right, accumulator)
    return sum(partials)


def sigmoid_exp2(x, log2e=LOG2E):
    return (1 + torch.exp2(x * -log2e)).reciprocal()


def sigmoid_by_sign(x):
    """Gives the sigmoid by the formula whose exponential never exceeds one."""
    small = torch.exp(-x.abs())
    return torch.where(x >= 0, 1.0, small) / (1 + small)


def sigmoid_naive(x):
    grown = torch.exp(x)
    return grown / (1 + grown)
