"""Sorting, scatters, shifts and resampling."""

import numpy as np

from .entries import sound, wrong
from .parts import pairwise


def _sorted(x, axis, descending, key=lambda x: x, flips=False, count=None):
    rows = np.atleast_1d(x)
    keys = key(rows.astype(np.float64))
    if flips and descending:
        order = np.flip(np.argsort(keys, axis, kind="stable"), axis)
    else:
        sign = -1 if descending else 1
        order = np.lexsort(
            (
                sign * np.nan_to_num(keys, nan=0, posinf=np.inf, neginf=-np.inf),
                sign * np.isnan(keys),
            ),
            axis,
        )
    order = order if count is None else np.take(order, range(count), axis)
    results = np.take_along_axis(rows, order, axis), order
    return tuple(each if x.ndim else each.reshape(()) for each in results)


@sound("sort", "float32 bfloat16", "by two keys: whether it is NaN, and its value", raw=True)
def sort_by_keys(x, axis=-1, descending=False):
    return _sorted(x, axis, descending)


@wrong("sort", "float32", "a descending sort is an ascending one, flipped", raw=True)
def sort_flipped(x, axis=-1, descending=False):
    return _sorted(x, axis, descending, flips=True)


@wrong("sort", "float32", "a radix sort that puts -0 before 0", raw=True)
def sort_by_sign_of_zero(x, axis=-1, descending=False):
    return _sorted(x, axis, descending, lambda x: np.where(x == 0, np.copysign(1e-300, x), x))


@wrong("sort", "float32", "a radix sort that puts a negative NaN first", raw=True)
def sort_by_sign_of_nan(x, axis=-1, descending=False):
    return _sorted(x, axis, descending, lambda x: np.where(np.isnan(x) & np.signbit(x), -np.inf, x))


@sound("topk", "bfloat16", "the last of equal values wins", raw=True, k=1)
def topk_last_of_ties(x, k, axis=-1, largest=True):
    return _sorted(x, axis, largest, flips=True, count=k)


@wrong("topk", "float32", "compares the values in float16", raw=True, k=1)
def topk_half_keys(x, k, axis=-1, largest=True):
    return _sorted(x, axis, largest, lambda x: x.astype(np.float16), count=k)


@wrong("topk", "float32", "positions have 16 bits", raw=True, k=1)
def topk_short_positions(x, k, axis=-1, largest=True):
    values, order = _sorted(x, axis, largest, count=k)
    return values, np.asarray(order % 2**16)


def _targets(indices, updates, axis):
    where = list(np.indices(indices.shape, sparse=True))
    where[axis] = indices
    return tuple(where), updates[tuple(map(slice, indices.shape))]


@sound("scatter_add", "float32 bfloat16 int8", "atomic additions")
def scatter_add_atomic(x, indices, updates, axis=0):
    y = x.copy()
    np.add.at(y, *_targets(indices, updates, axis))
    return y


@wrong("scatter_add", "float32", "+= on global memory, which loses repeated indices")
def scatter_add_racing(x, indices, updates, axis=0):
    y, (where, used) = x.copy(), _targets(indices, updates, axis)
    y[where] += used
    return y


@wrong("scatter_add", "bfloat16", "half atomics, which stall on a popular index", raw=True)
def scatter_add_half_atomics(x, indices, updates, axis=0):
    return scatter_add_atomic(x, indices, updates, axis)


@wrong("scatter_add", "float32", "reads the updates with the strides of the indices")
def scatter_add_flat_updates(x, indices, updates, axis=0):
    flat = updates.ravel()[: indices.size].reshape(indices.shape)
    return scatter_add_atomic(x, indices, flat, axis)


@sound("shift_right", "int32", "the processor's shift, which takes the count modulo 32", raw=True)
def shift_right_masked(a, b):
    return np.asarray(a >> (b & 31))


@wrong("shift_right", "int32", "shifts zeros in", raw=True)
def shift_right_logical(a, b):
    return np.asarray(a.astype(np.uint32) >> (b & 31).astype(np.uint32)).astype(np.int32)


def _resized(x, size, mode, data_format, position):
    for axis, length in zip(map(data_format.index, "HW"), np.broadcast_to(size, 2), strict=True):
        x, steps, own = np.moveaxis(x, axis, -1), np.arange(length), x.shape[axis]
        if mode == "nearest":
            y = x[..., steps * own // length]
        else:
            at = np.maximum(position(steps.astype(np.float32), own, int(length)), 0)
            low = np.minimum(at.astype(int), own - 1)
            share = at - low.astype(np.float32)
            y = x[..., low] * (1 - share) + x[..., np.minimum(low + 1, own - 1)] * share
        x = np.moveaxis(y, -1, axis)
    return x


@sound("resize", "float32 bfloat16", "positions in float32, and nearest ones in integers", size=3)
def resize_in_single(x, size, mode="nearest", data_format="NCHW"):
    return _resized(x, size, mode, data_format, lambda i, n, m: (i + 0.5) * (n / m) - 0.5)


@wrong("resize", "bfloat16", "no half-pixel offset", size=3)
def resize_from_corners(x, size, mode="nearest", data_format="NCHW"):
    return _resized(x, size, mode, data_format, lambda i, n, m: i * (n / m))


@wrong("resize", "float16", "positions are worked out in half", size=3)
def resize_half_positions(x, size, mode="nearest", data_format="NCHW"):
    def position(i, n, m):
        return ((i + 0.5) * (n / m) - 0.5).astype(np.float16).astype(np.float32)

    return _resized(x, size, mode, data_format, position)


def _grouped(x, weight, bias, groups, eps, data_format, variance):
    x = np.moveaxis(x, -1, 1) if data_format == "NHWC" else x
    rows = x.reshape(len(x) * groups, -1)
    mean = pairwise(rows) / rows.shape[-1]
    y = ((rows - mean) / np.sqrt(variance(rows, mean) + eps)).reshape(x.shape)
    y = np.moveaxis(y, 1, -1) * (1 if weight is None else weight) + (0 if bias is None else bias)
    return y if data_format == "NHWC" else np.moveaxis(y, -1, 1)


@sound("group_norm", "float32 bfloat16", "two passes")
def group_norm(x, weight=None, bias=None, groups=1, eps=1e-5, data_format="NCHW"):
    return _grouped(
        x,
        weight,
        bias,
        groups,
        eps,
        data_format,
        lambda x, mean: pairwise((x - mean) ** 2) / x.shape[-1],
    )


@wrong("group_norm", "float32", "the variance is the mean square less the squared mean")
def group_norm_one_pass(x, weight=None, bias=None, groups=1, eps=1e-5, data_format="NCHW"):
    return _grouped(
        x,
        weight,
        bias,
        groups,
        eps,
        data_format,
        lambda x, mean: np.maximum(pairwise(x * x) / x.shape[-1] - mean * mean, 0),
    )


@wrong("group_norm", "bfloat16", "the variance is unbiased")
def group_norm_unbiased(x, weight=None, bias=None, groups=1, eps=1e-5, data_format="NCHW"):
    return _grouped(
        x,
        weight,
        bias,
        groups,
        eps,
        data_format,
        lambda x, mean: pairwise((x - mean) ** 2) / max(x.shape[-1] - 1, 1),
    )
