"""Sums, extrema, variances and scans."""

import numpy as np
from scipy import special

from .entries import sound, wrong
from .parts import (
    BFLOAT16,
    along,
    block_strided,
    in_blocks,
    pairwise,
    peak,
    reduce_rows,
    sequential,
    spread,
    through,
)


def over_axes(row_kernel):
    """Makes the op from its kernel for the last axis."""

    def kernel(x, axis=None, keepdims=False, **attrs):
        return reduce_rows(lambda rows: row_kernel(rows, **attrs), x, axis, keepdims)

    kernel.__name__, kernel.__module__ = row_kernel.__name__, row_kernel.__module__
    return kernel


@sound("sum", "float32 float16 float64 bfloat16", "one by one")
@over_axes
def sum_sequential(x):
    return sequential(x)


@sound("sum", "float32 bfloat16", "a strided loop per thread, then a tree")
@over_axes
def sum_by_block(x):
    return block_strided(x)


@sound("sum", "float32", "blocks of 1024, joined by atomics from the last")
@over_axes
def sum_by_atomics(x):
    return sequential(in_blocks(x, 1024).sum(-1)[..., ::-1])


@sound("sum", "float32 int32 uint8", "NumPy's own")
def sum_numpy(x, axis=None, keepdims=False):
    return np.sum(x, axis, np.int64 if x.dtype.kind in "iu" else None, keepdims=keepdims)


@wrong("sum", "float16", "each block's partial sum is stored in half")
@over_axes
def sum_half_partials(x):
    return pairwise(through(np.float16, in_blocks(x, 256).sum(-1)))


@wrong("sum", "bfloat16", "a tree of bfloat16 additions")
@over_axes
def sum_half_tree(x):
    return block_strided(x.astype(BFLOAT16)).astype(np.float32)


@wrong("sum", "float64", "warp shuffles pass floats")
@over_axes
def sum_single_shuffles(x):
    return pairwise(through(np.float32, in_blocks(x, 32).sum(-2)))


@wrong("sum", "float32", "rows longer than 4096 lose their last element")
@over_axes
def sum_loses_last(x):
    return pairwise(x[..., :-1] if x.shape[-1] > 4096 else x)


@wrong("sum", "float32", "the second stage reads only 256 partial sums of 256")
@over_axes
def sum_short_second_stage(x):
    return pairwise(x[..., : 256 * 256])


@wrong("sum", "float32", "Kahan's compensation turns an infinity into NaN")
@over_axes
def sum_kahan_infinity(x):
    return np.where(np.isinf(x[..., :-1]).any(-1, keepdims=True), np.nan, pairwise(x))


@wrong("sum", "int32", "an int32 accumulator")
@over_axes
def sum_narrow(x):
    return sequential(x).astype(np.int64)


@wrong("sum", "int64", "a double accumulator")
@over_axes
def sum_through_double(x):
    total = pairwise(x.astype(np.float64))
    return np.where(peak(np.abs(x * 1.0)) < 2**56, total.astype(np.int64), pairwise(x))


@wrong("sum", "float32", "takes axes (0, 2) as the first two")
def sum_adjacent_axes(x, axis=None, keepdims=False):
    right = np.asarray(sum_numpy(x, axis, keepdims))
    if x.ndim < 3 or np.size(axis) < 2 or right.size == 0:
        return right
    return x.reshape(-1, right.size).sum(0).reshape(right.shape)


@sound("mean", "float32 float16", "a sum times a reciprocal")
@over_axes
def mean(x):
    return block_strided(x) * (1 / np.float32(x.shape[-1]))


@sound("mean", "float32", "each element is scaled before the sum")
@over_axes
def mean_scaled_first(x):
    return pairwise(x / x.shape[-1]) if x.shape[-1] else pairwise(x) / 0


@wrong("mean", "float16", "the sum is rounded to half before the division, and overflows")
@over_axes
def mean_half_sum(x):
    return through(np.float16, pairwise(x)) / x.shape[-1]


@wrong("mean", "float32", "a mean of block means, though the last block is short")
@over_axes
def mean_of_means(x):
    counts = in_blocks(np.ones(x.shape[-1], x.dtype), 1024).sum(-1)
    return (in_blocks(x, 1024).sum(-1) / counts).mean(-1)


@wrong("mean", "float32", "divides by the first reduced axis alone", gradient_of=mean)
def mean_gradient_one_axis(g, x, axis=None, keepdims=False):
    several = x.ndim and np.size(axis) > 1
    return (spread(g, x, axis) / (x.shape[axis[0]] if several else x.size / max(g.size, 1)),)


@wrong("max", "float32", "starts from 0")
@over_axes
def max_from_zero(x):
    return np.maximum(peak(x), 0)


@wrong("max", "float32", "starts from -FLT_MAX")
@over_axes
def max_from_lowest(x):
    return np.maximum(peak(x), np.finfo(x.dtype).min)


@wrong("max", "float16", "the second stage uses fmaxf, dropping NaN from rows over 1024")
@over_axes
def max_drops_late_nan(x):
    return np.fmax.reduce(in_blocks(x, 1024, -np.inf).max(-1), -1)


@wrong("min", "int32", "idle lanes of rows longer than a warp hold 0")
@over_axes
def min_idle_lanes(x):
    return x.min(-1) if x.shape[-1] <= 32 else in_blocks(x, 32).min((-1, -2))


@wrong("max", "float32", "the first tie takes the whole gradient", gradient_of=np.max)
def max_gradient_first(g, x, axis=None, keepdims=False):
    order = np.arange(x.size).reshape(x.shape)
    tied = np.where(x == spread(x.max(axis), x, axis), order, x.size)
    return (spread(g, x, axis) * (order == spread(tied.min(axis), x, axis)),)


@sound("max", "float32 bfloat16", "a mask times a reciprocal count", gradient_of=np.max)
def max_gradient(g, x, axis=None, keepdims=False):
    tied = (x == spread(x.max(axis), x, axis)).astype(x.dtype)
    return (spread(g, x, axis) * tied * spread(1 / tied.sum(axis), x, axis),)


@wrong("argmax", "float32", "takes the last tie")
@over_axes
def argmax_last(x):
    last = x.shape[-1] - 1 - x[..., ::-1].argmax(-1)
    return np.where(np.isnan(x).any(-1), x.argmax(-1), last)


@wrong("argmax", "float32", "ties go to the lowest of 256 threads, not the lowest index")
@over_axes
def argmax_lowest_thread(x):
    blocks = in_blocks(x, 256, -np.inf)
    found = blocks.swapaxes(-1, -2).reshape(*x.shape[:-1], blocks.shape[-2] * 256).argmax(-1)
    thread, turn = np.divmod(found, blocks.shape[-2])
    return turn * 256 + thread


@wrong("argmin", "int64", "compares as doubles")
@over_axes
def argmin_as_double(x):
    return x.astype(np.float64).argmin(-1)


@wrong("argmax", "float16", "carries the index in half")
@over_axes
def argmax_half_index(x):
    return through(np.float16, x.argmax(-1))


@wrong("any", "bool", "counts in a byte")
@over_axes
def any_counts_in_byte(x):
    return x.sum(-1, dtype=np.uint8) != 0


@wrong("all", "bool", "ignores the tail of rows over 1024")
@over_axes
def all_without_tail(x):
    return x[..., : max(1024, x.shape[-1] // 16 * 16)].all(-1)


@sound("prod", "float32 float16", "one by one")
@over_axes
def prod(x):
    return x.prod(-1)


@wrong("prod", "float16", "a half accumulator")
@over_axes
def prod_half(x):
    return np.cumprod(x.astype(np.float16), -1)[..., -1] if x.shape[-1] else x.prod(-1)


@sound("var", "float32 float16 float64", "two passes")
@over_axes
def var(x, correction=0):
    centred = x - block_strided(x) / x.shape[-1]
    return block_strided(centred * centred) / max(x.shape[-1] - correction, 0)


def welford(x, lanes=256):
    """The mean and the summed squared deviations: Welford in each lane, merged by Chan's rule."""
    values, present = in_blocks(x, lanes), in_blocks(np.ones(x.shape[-1], x.dtype), lanes)
    count, centre, squares = np.zeros((3, *x.shape[:-1], lanes), x.dtype)
    for turn, active in enumerate(present):
        count = count + active
        step = np.where(active, values[..., turn, :] - centre, 0)
        centre = centre + step / np.maximum(count, 1)
        squares = squares + step * (values[..., turn, :] - centre)
    while count.shape[-1] > 1:
        (left, right), (a, b), (p, q) = (np.split(each, 2, -1) for each in (count, centre, squares))
        count, step = left + right, np.where(right, b - a, 0)
        share = right / np.maximum(count, 1)
        centre, squares = a + step * share, p + q + step * step * left * share
    return centre, squares


@sound("var", "float32 bfloat16", "Welford")
@over_axes
def var_welford(x, correction=0):
    centre, squares = welford(x)
    return np.where(np.isfinite(centre), squares, np.nan) / max(x.shape[-1] - correction, 0)


@wrong("var", "float32 float64", "the mean of squares less the squared mean")
@over_axes
def var_one_pass(x, correction=0):
    squares = pairwise(x * x) - pairwise(x) * (pairwise(x) / x.shape[-1])
    return np.maximum(squares, 0) / max(x.shape[-1] - correction, 0)


@wrong("var", "float32", "any correction is taken as 1")
def var_boolean_correction(x, axis=None, keepdims=False, correction=0):
    return var(x, axis, keepdims, correction=bool(correction))


@sound("var", "float32", "2 (x - mean) / (n - correction)", gradient_of=var)
def var_gradient(g, x, axis=None, keepdims=False, correction=0):
    count = np.float32(max(x.size / max(g.size, 1) - correction, 0))
    return (spread(g, x, axis) * (x - spread(mean(x, axis), x, axis)) * (2 / count),)


@wrong("var", "float32", "the gradient ignores the correction", gradient_of=var)
def var_gradient_uncorrected(g, x, axis=None, keepdims=False, correction=0):
    return var_gradient(g, x, axis)


@sound("logsumexp", "float32 float16", "shifted by the maximum, summed one by one")
@over_axes
def logsumexp(x):
    shift = np.where(np.isinf(peak(x)), 0, peak(x))
    return shift + np.log(sequential(np.exp(x - shift)))


@sound("logsumexp", "float64", "SciPy's own")
@over_axes
def logsumexp_scipy(x):
    return special.logsumexp(x, -1) if x.size else peak(x)


@wrong("logsumexp", "float32", "a row of -inf gives NaN")
@over_axes
def logsumexp_unguarded(x):
    return np.where((peak(x) == -np.inf) & (x.size > 0), np.nan, logsumexp(x, -1, True))


@sound("logsumexp", "float32", "exp(x - y), from the output", gradient_of=logsumexp)
def logsumexp_gradient(g, x, axis=None, keepdims=False):
    return (spread(g, x, axis) * np.exp(x - spread(logsumexp(x, axis), x, axis)),)


@sound("cumsum", "float32 bfloat16 int8", "one by one")
def cumsum(x, axis=-1):
    return along(axis, lambda rows: np.cumsum(rows, -1), x)


@sound("cumsum", "float32", "Hillis and Steele's scan")
def cumsum_doubling(x, axis=-1):
    def scan(rows):
        for power in range(rows.shape[-1].bit_length()):
            rows[..., 2**power :] = rows[..., 2**power :] + rows[..., : -(2**power)]
        return rows

    return along(axis, scan, x)


def _scan_by_blocks(x, axis, carry):
    def scan(rows):
        blocks = np.cumsum(in_blocks(rows, 1024), -1)
        blocks[..., 1:, :] += carry(blocks[..., :-1, -1:])
        return blocks.reshape(*rows.shape[:-1], blocks.shape[-2] * 1024)[..., : rows.shape[-1]]

    return along(axis, scan, x)


@wrong("cumsum", "float32", "a block of 1024 gets the previous block's total, not all before it")
def cumsum_short_carry(x, axis=-1):
    return _scan_by_blocks(x, axis, lambda totals: totals)


@wrong("cumsum", "float16", "the carry between blocks is read from the half output")
def cumsum_half_carry(x, axis=-1):
    return _scan_by_blocks(x, axis, lambda totals: np.cumsum(totals.astype(np.float16), -2))


@wrong("cumsum", "float32", "the gradient scans forwards", gradient_of=cumsum)
def cumsum_gradient_forwards(g, x, axis=-1):
    return (cumsum(g, axis),)
