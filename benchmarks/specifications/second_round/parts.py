"""Pieces that the emulations share.

A kernel's body takes the specification's arguments and some keyword options. The option `fault`
names the one mistake that it makes, and the others choose among sound ways to do the work.
"""

import math
from functools import partial

import torch

from ..records import ALL, Emulation

LOG2E = math.log2(math.e)
LN2 = math.log(2)


class Fused(torch.autograd.Function):
    """Runs a body that returns its results and its hand-written backward pass.

    The backward pass takes float32 gradients and gives one gradient, or None, for each argument.
    """

    @staticmethod
    def forward(ctx, body, *arguments):
        ctx.dtypes = [a.dtype if torch.is_tensor(a) else None for a in arguments]
        results, ctx.run = body(*(a.detach() if torch.is_tensor(a) else a for a in arguments))
        # The copies keep the saved backward pass from holding on to its own graph.
        if isinstance(results, tuple):
            return tuple(result.clone() for result in results)
        return results.clone()

    @staticmethod
    def backward(ctx, *upstream):
        gradients = ctx.run(*floats(*upstream))
        pairs = zip(gradients, ctx.dtypes, strict=True)
        return None, *(None if g is None else g.to(dtype, copy=True) for g, dtype in pairs)


class Family:
    """Makes the emulations that come from one body."""

    def __init__(self, body, gradients=True):
        self.body = body
        self.gradients = gradients

    def sound(self, name, **options):
        return Emulation(name, self.kernel(options))

    def wrong(self, name, description, dtypes=ALL, **options):
        return Emulation(name, self.kernel({**options, "fault": name}), description, dtypes)

    def kernel(self, options):
        body = partial(self.body, **options)

        def run(*arguments):
            return Fused.apply(body, *arguments) if self.gradients else body(*arguments)

        return run


def floats(*tensors):
    """Loads tensors into float32 registers."""
    return tuple(tensor.float() for tensor in tensors)


def rounded(x, dtype):
    """Stores a value in `dtype` and loads it again."""
    return x.to(dtype).float()


def fast_exp(x):
    """Computes the exponential through the base-two instruction."""
    return torch.exp2(x * LOG2E)


def fast_log(x):
    """Computes the logarithm through the base-two instruction."""
    return torch.log2(x) * LN2


def softplus(x, exp=torch.exp):
    """Computes log(1 + exp(x)) without overflow or cancellation."""
    return x.clamp(min=0) + torch.log1p(exp(-x.abs()))


def spans(size, tile):
    """Gives the slices that cover `size` in tiles. A tile of None covers it at once."""
    tile = tile or size
    return [slice(start, min(start + tile, size)) for start in range(0, size, tile)]


def tiled_sum(x, tile, dim=-1, accumulator=torch.float32):
    """Sums each tile along `dim`, and adds the partial sums in order."""
    total = 0
    for part in x.split(tile or x.shape[dim], dim):
        total = rounded(total + part.sum(dim), accumulator)
    return total
