"""Pieces that kernels share: roundings, orders of summation and axis handling."""

import math

import ml_dtypes
import numpy as np

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
HALVES = (np.dtype(np.float16), BFLOAT16)
LOG2_E = math.log2(math.e)


def through(dtype, x):
    """`x` after a stay in a variable of `dtype`."""
    x = np.asarray(x)
    return x.astype(dtype).astype(x.dtype)


def chopped(x, bits):
    """float32 `x` without its lowest `bits` bits."""
    kept = np.asarray(x, np.float32).view(np.uint32) >> np.uint32(bits) << np.uint32(bits)
    return np.where(np.isnan(x), x, np.asarray(kept).view(np.float32))


def flushed(x):
    return np.where(np.abs(x) < np.finfo(x.dtype).tiny, x * 0, x)


def off_by(ulps, function, *inputs):
    """`function` from a libm that errs by up to `ulps`, in a way that depends on the result."""
    exact = np.asarray(function(*(x.astype(np.float64) for x in inputs)))
    rounded = exact.astype(np.float32)
    bits = rounded.view(np.int32)
    moved = np.asarray(bits + (bits % (2 * ulps + 1) - ulps)).view(np.float32)
    inexact = (rounded != exact) & np.isfinite(rounded) & np.isfinite(moved) & (rounded != 0)
    return np.where(inexact, moved, rounded)


def pairwise(x):
    """Like every sum here: over the last axis, which is kept."""
    return x.sum(-1, keepdims=True)


def sequential(x):
    return np.cumsum(x, -1, dtype=x.dtype)[..., -1:] if x.shape[-1] else pairwise(x)


def in_blocks(x, size, fill=0):
    """The last axis, padded with `fill` and split into (blocks, size)."""
    blocks = max(1, -(-x.shape[-1] // size))
    padded = np.full((*x.shape[:-1], blocks * size), fill, x.dtype)
    padded[..., : x.shape[-1]] = x
    return padded.reshape(*x.shape[:-1], blocks, size)


def block_strided(x, threads=256):
    """Each thread sums every 256th element, then a tree joins the threads."""
    partial = sequential(in_blocks(x, threads).swapaxes(-1, -2))[..., 0]
    while (half := partial.shape[-1] // 2) > 0:
        partial = partial[..., :half] + partial[..., half:]
    return partial


def peak(x):
    return x.max(-1, keepdims=True, initial=-np.inf)


def along(axis, row_kernel, *tensors):
    """Runs a kernel for the last axis along another."""
    rows = (np.moveaxis(np.atleast_1d(x), axis, -1) for x in tensors)
    return np.moveaxis(row_kernel(*rows), -1, axis).reshape(tensors[0].shape)


def _split_axes(x, axis):
    chosen = range(x.ndim) if axis is None or x.ndim == 0 else np.ravel(axis).tolist()
    reduced = sorted(each % x.ndim for each in chosen)
    return [each for each in range(x.ndim) if each not in reduced], reduced


def reduce_rows(row_kernel, x, axis=None, keepdims=False):
    """Runs a reduction of the last axis over any axes."""
    kept, reduced = _split_axes(x, axis)
    outer = [x.shape[each] for each in kept]
    width = math.prod(x.shape[each] for each in reduced)
    result = row_kernel(x.transpose(kept + reduced).reshape(*outer, width)).reshape(outer)
    return np.expand_dims(result, tuple(reduced)) if keepdims else result


def spread(reduced, x, axis):
    """A reduction's result, or its gradient, at each element of `x` that went into it."""
    kept, _ = _split_axes(x, axis)
    shape = [size if each in kept else 1 for each, size in enumerate(x.shape)]
    return np.broadcast_to(np.reshape(reduced, shape), x.shape)


def unbroadcast(gradient, like, total=pairwise):
    """Sums `gradient` to the shape of `like`, which may be an absent input."""
    if like is None:
        return None
    gradient = np.asarray(gradient)
    shape = (1,) * (gradient.ndim - like.ndim) + like.shape
    axes = [each for each, size in enumerate(shape) if size != gradient.shape[each]]
    return reduce_rows(total, gradient, axes).reshape(like.shape)


def leading(x, count, rest):
    """`x` with only its first `count` elements written."""
    flat = np.array(x).reshape(-1)
    flat[count:] = rest if np.ndim(rest) == 0 else np.reshape(rest, -1)[count:]
    return flat.reshape(np.shape(x))
