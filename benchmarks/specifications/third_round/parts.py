"""Pieces that the emulations share."""

import inspect

import torch
import torch.nn.functional as F

from ..records import ALL, Emulation

LOG2E = 1.4426950408889634


def rounded(x, dtype):
    """Store a value in `dtype` and load it again as float32."""
    return x.to(dtype).float()


def padded(x, tile, value=0.0):
    """Fill the last axis up to a whole number of tiles."""
    return F.pad(x, (0, -x.shape[-1] % tile), value=value)


def tiled_sum(x, dim, tile):
    """Sum each tile and then the partial sums, keeping the axis."""
    tiles = padded(x.movedim(dim, -1), tile).unflatten(-1, (-1, tile))
    return tiles.sum(-1).sum(-1, keepdim=True).movedim(-1, dim)


def tiled_product(a, b, tile):
    """Multiply matrices one tile of the inner axis at a time."""
    return sum(p @ q for p, q in zip(a.split(tile, -1), b.split(tile, -2), strict=True))


class Fused(torch.autograd.Function):
    """Join a forward kernel to its hand-written backward kernel."""

    @staticmethod
    def forward(ctx, body, *arguments):
        out, ctx.pull = body(*arguments)
        ctx.dtypes = [getattr(argument, "dtype", None) for argument in arguments]
        return out

    @staticmethod
    def backward(ctx, grad):
        grads = [g.to(t) for g, t in zip(ctx.pull(grad.float()), ctx.dtypes, strict=False)]
        return None, *grads, *[None] * (len(ctx.dtypes) - len(grads))


def family(specification, body, gradients=True):
    """Give a maker of emulations that are variants of one body.

    The body takes the variant's name, the first argument's dtype, and the arguments with their
    floating tensors loaded as float32. With `gradients` it returns its result and a backward
    function, which gives the gradients of the leading arguments.
    """
    signature = inspect.signature(specification)

    def load(argument):
        floating = torch.is_tensor(argument) and argument.is_floating_point()
        return argument.detach().float() if floating else argument

    def emulation(name, fault=None, dtypes=ALL, **options):
        def launch(*arguments):
            return body(name, arguments[0].dtype, *map(load, arguments), **options)

        def function(*args, **kwargs):
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            return Fused.apply(launch, *bound.args) if gradients else launch(*bound.args)

        function.__signature__ = signature
        return Emulation(name, function, fault, dtypes)

    return emulation
