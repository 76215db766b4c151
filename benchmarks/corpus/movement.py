"""Ops that move elements without arithmetic."""

import numpy as np

from .entries import sound, wrong
from .parts import sequential, through, unbroadcast


@sound("transpose", "float32 int8", "NumPy's own")
def transpose(x, axes=None):
    return np.transpose(x, axes).copy()


@wrong("transpose", "float32", "permutes the data by the inverse, under the right shape")
def transpose_inverse(x, axes=None):
    right = transpose(x, axes)
    if axes is None or x.ndim == 0:
        return right
    return transpose(x, np.argsort(np.mod(axes, x.ndim))).reshape(right.shape)


@wrong("transpose", "float32", "past one 32×32 tile, the partial corner tile is not written")
def transpose_loses_corner(x, axes=None):
    y = transpose(x, axes)
    if y.ndim >= 2 and min(y.shape[-2:]) > 32:
        y[..., y.shape[-2] // 32 * 32 :, y.shape[-1] // 32 * 32 :] = 0
    return y


@wrong("transpose", "int64", "its shared-memory tile is of double")
def transpose_through_double(x, axes=None):
    return transpose(np.where(np.abs(x) < 2**62, through(np.float64, x), x), axes)


@wrong("transpose", "float32", "the gradient is permuted again, not back", gradient_of=transpose)
def transpose_gradient_forward(g, x, axes=None):
    return (transpose(g, axes).reshape(x.shape),)


@wrong("reshape", "float32", "reads in memory order", raw=True, shape=(-1,))
def reshape_memory_order(x, shape):
    return x.ravel("K").reshape(shape).copy()


@wrong("flip", "float32", "flips only the first of several axes")
def flip_first_axis(x, axis=None):
    return np.flip(x, axis[:1] if isinstance(axis, tuple | list) else axis)


@sound("slice", "float32", "NumPy's own", starts=(1,), stops=(9,))
def slice_(x, starts, stops, steps=None):
    return x[tuple(map(slice, starts, stops, steps or [None] * len(starts)))]


@wrong("slice", "float32", "a stepped length is rounded down", starts=(1,), stops=(9,))
def slice_short(x, starts, stops, steps=None):
    steps = steps or [1] * len(starts)
    spans = [slice(*each).indices(size) for size, *each in zip(x.shape, starts, stops, steps)]  # noqa: B905
    lengths = [max((stop - start) // step, 0) for start, stop, step in spans]
    return slice_(x, starts, stops, steps)[tuple(map(slice, lengths))]


@sound("pad", "float32 int64", "NumPy's own", widths=((1, 1), (2, 2)))
def pad(x, widths, value=0):
    return np.pad(x, widths, constant_values=x.dtype.type(value)) if x.ndim else x


@wrong("pad", "float32", "swaps before and after", widths=((1, 1), (2, 2)))
def pad_swapped(x, widths, value=0):
    return pad(x, [pair[::-1] for pair in widths], value)


@wrong("pad", "float64", "the value is a float parameter", widths=((1, 1), (2, 2)))
def pad_single_value(x, widths, value=0):
    return pad(x, widths, np.float32(value))


@sound("take", "float32 bool", "NumPy's own")
def take(x, indices, axis=0):
    return np.take(x, indices, axis)


@wrong("take", "float32", "clamps a negative index to 0")
def take_clamps(x, indices, axis=0):
    return take(x, np.maximum(indices, 0), axis)


@wrong("take", "float32", "holds indices in 16 bits")
def take_short_indices(x, indices, axis=0):
    return np.take(x, indices.astype(np.int16), axis, mode="wrap")


@sound("take", "float32 float16", "float32 atomics", gradient_of=take)
def take_gradient(g, x, indices, axis=0):
    total = np.zeros(x.shape, g.dtype)
    np.add.at(total, (slice(None),) * (axis % x.ndim) + (indices,), g)
    return total, None


@wrong("take", "float16", "half atomics", gradient_of=take)
def take_gradient_half_atomics(g, x, indices, axis=0):
    return take_gradient(g.astype(np.float16), x, indices, axis)


@sound("concat", "float16", "NumPy's own")
def concat(xs, axis=0):
    return np.concatenate(xs, axis)


@wrong("concat", "float32", "an empty tensor ends the copying")
def concat_stops_at_empty(xs, axis=0):
    copied = np.cumprod([x.size > 0 for x in xs])
    return concat(
        [x if kept else np.zeros_like(x) for x, kept in zip(xs, copied, strict=True)], axis
    )


@wrong("concat", "float32", "its table of pointers holds 8 tensors")
def concat_small_table(xs, axis=0):
    return concat([*xs[:8], *map(np.zeros_like, xs[8:])], axis)


@wrong("broadcast_to", "float32", "tiles the data, right only for leading axes", shape=(2, 32, 64))
def broadcast_by_tiling(x, shape):
    return np.resize(x, shape)


@sound("broadcast_to", "float32", "one by one", gradient_of=np.broadcast_to, shape=(2, 32, 64))
def broadcast_gradient(g, x, shape):
    return (unbroadcast(g, x, sequential),)
