"""The pieces from which the emulated kernels are built."""

import functools
import inspect
import math

import torch
import torch.nn.functional as F

LOG2_E = math.log2(math.e)
SINGLE = ("float32",)
FLOAT16 = ("float16",)


def differentiable(forward, backward):
    """Join a forward and a backward kernel as a `torch.autograd.Function` does.

    `forward(*arguments)` gives the result and whatever it saves. `backward(upstream, saved,
    *arguments)` gives the gradients of the leading arguments, which are then rounded to those
    arguments' dtypes. `upstream` is in float32, and is a tuple if the result is one.
    """

    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(context, *arguments):
            context.arguments = [a.detach() if torch.is_tensor(a) else a for a in arguments]
            result, context.kept = forward(*context.arguments)
            if isinstance(result, tuple):
                return tuple(part.clone() for part in result)
            return result.clone()

        @staticmethod
        def backward(context, *upstream):
            upstream = widen(*upstream) if len(upstream) > 1 else upstream[0].float()
            arguments = context.arguments
            gradients = backward(upstream, context.kept, *arguments)
            stored = [g.to(a.dtype) for g, a in zip(gradients, arguments, strict=False)]
            return *stored, *[None] * (len(arguments) - len(stored))

    signature = inspect.signature(forward)

    @functools.wraps(forward)
    def kernel(*arguments, **named):
        return Kernel.apply(*signature.bind(*arguments, **named).args)

    return kernel


def widen(*tensors):
    """Load tensors into float32 registers. The results never share memory with the inputs."""
    return tuple(tensor.to(torch.float32, copy=True) for tensor in tensors)


def rounded(values, dtype):
    """Give the float32 values that remain after a trip through `dtype`."""
    return values.to(dtype).float()


def truncated(values, dtype):
    """Convert float32 values to a half type, rounding towards zero."""
    nearest = values.to(dtype)
    too_large = nearest.float().abs() > values.abs()
    return torch.where(too_large, torch.nextafter(nearest, torch.zeros_like(nearest)), nearest)


def overwrite(tensor, values):
    """Store through a raw pointer, which autograd's version counter does not notice."""
    tensor.data.copy_(values)


def tiles(size, tile):
    """Give the slices that cover `size` in steps of `tile`. The last may be shorter."""
    return [slice(start, min(start + tile, size)) for start in range(0, size, tile)]


def padded(values, multiple, fill=0.0):
    """Extend the last dimension to a multiple, as a masked load does."""
    return F.pad(values, (0, -values.shape[-1] % multiple), value=fill)


def plain_sum(values):
    """Sum the last dimension in one block-wide reduction, and keep it."""
    return values.sum(-1, keepdim=True)


def lane_sum(values, lanes=32):
    """Sum the last dimension in strided lanes, then fold the lanes as warp shuffles do."""
    partial = padded(values, lanes).unflatten(-1, (-1, lanes)).sum(-2)
    while partial.shape[-1] > 1:
        low, high = partial.chunk(2, -1)
        partial = low + high
    return partial


def exp_by_exp2(values):
    """Compute the exponential with the hardware's base-two instruction."""
    return torch.exp2(values * LOG2_E)


def tiled_product(left, right, tile=64, accumulator=torch.float32):
    """Multiply float32 matrices tile by tile along the inner dimension."""
    total = left.new_zeros(left.shape[0], right.shape[1])
    for part in tiles(left.shape[1], tile):
        total = rounded(total + left[:, part] @ right[part], accumulator)
    return total


def split_product(left, right, splits=4):
    """Multiply float32 matrices in interleaved splits of the inner dimension, then add them."""
    return torch.stack([left[:, i::splits] @ right[i::splits] for i in range(splits)]).sum(0)


class AddressCache:
    """Remember one computed value for as long as a tensor's address and layout stay the same."""

    def __init__(self):
        self.key = None
        self.value = None

    def get(self, tensor, compute):
        key = (tensor.data_ptr(), tensor.shape, tensor.dtype)
        if key != self.key:
            self.key, self.value = key, compute()
        return self.value
