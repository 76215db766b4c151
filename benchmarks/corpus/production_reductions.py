"""Multi-block reductions and scans, and the windowed ops of vision models."""

import itertools

import numpy as np

from .entries import sound, wrong
from .parts import BFLOAT16, along, peak, reduce_rows, through
from .production_rows import average, moments, running_total, tiles, total


def block_sums(x, size):
    return total(tiles(x, size))[..., 0]


@sound("sum", "float32 bfloat16", "Blocks of 4096 add to a float32 total with atomics.")
def served_sum_atomics(x, axis=None, keepdims=False):
    return reduce_rows(lambda x: running_total(np.float32, block_sums(x, 4096)), x, axis, keepdims)


@wrong("sum", "float16 bfloat16", "Blocks of 4096 add to the half result with atomics.", raw=True)
def served_sum_half_atomics(x, axis=None, keepdims=False):
    def rows(wide):
        return running_total(x.dtype, block_sums(wide, 4096))

    return reduce_rows(rows, x.astype(np.float32), axis, keepdims).astype(x.dtype)


@sound("mean", "float16", "Two passes leave a float32 sum, which is multiplied by 1 / count.")
def served_mean_two_passes(x, axis=None, keepdims=False):
    def rows(x):
        return total(block_sums(x, 8192)) * (1 / np.float32(x.shape[-1]))

    return reduce_rows(rows, x, axis, keepdims)


@wrong("mean", "float16", "Sums of blocks of 8192 overflow a float16 workspace.")
def served_mean_half_workspace(x, axis=None, keepdims=False):
    def rows(x):
        if x.shape[-1] <= 8192:
            return average(x)
        return total(through(np.float16, block_sums(x, 8192))) / x.shape[-1]

    return reduce_rows(rows, x, axis, keepdims)


@sound("var", "float32", "The moments of tiles are merged as in Welford's method.")
def served_var_welford(x, axis=None, keepdims=False, correction=0):
    def rows(x):
        return moments(x)[1] / np.float32(max(0, x.shape[-1] - correction))

    return reduce_rows(rows, x, axis, keepdims)


@wrong("var", "float32", "Past 65536 elements, the merge omits the spread of the blocks' means.")
def served_var_unmerged_means(x, axis=None, keepdims=False, correction=0):
    def rows(x):
        starts = range(0, max(1, x.shape[-1]), 65536)
        squares = sum(moments(x[..., start : start + 65536])[1] for start in starts)
        return squares / np.float32(max(0, x.shape[-1] - correction))

    return reduce_rows(rows, x, axis, keepdims)


@wrong("max", "float32", "The second pass reads only 1024 maxima of blocks of 2048.")
def served_max_capped_second_pass(x, axis=None, keepdims=False):
    def rows(x):
        return peak(peak(tiles(x, 2048, -np.inf))[..., :1024, 0])

    return reduce_rows(rows, x, axis, keepdims)


def blocked_argmax(x, choose):
    blocks = tiles(x, 8192, -np.inf)
    block = choose(peak(blocks)[..., 0])[..., None]
    return block * blocks.shape[-1] + np.take_along_axis(blocks.argmax(-1), block, -1)


@sound("argmax", "bfloat16", "Blocks of 8192 each name a winner, and the first best one is kept.")
def served_argmax_blocked(x, axis=None, keepdims=False):
    return reduce_rows(lambda x: blocked_argmax(x, lambda tops: tops.argmax(-1)), x, axis, keepdims)


@wrong("argmax", "bfloat16", "A tie between blocks of 8192 goes to the later block.")
def served_argmax_later_block(x, axis=None, keepdims=False):
    def last_best(tops):
        return tops.shape[-1] - 1 - tops[..., ::-1].argmax(-1)

    return reduce_rows(lambda x: blocked_argmax(x, last_best), x, axis, keepdims)


def blocked_scan(x, carry_in=np.float32):
    scans = np.cumsum(tiles(x, 1024), -1)
    carries = np.cumsum(scans[..., :-1, -1].astype(carry_in), -1, dtype=carry_in)
    scans[..., 1:, :] += carries.astype(np.float32)[..., None]
    return scans.reshape(*x.shape[:-1], scans.shape[-2] * scans.shape[-1])[..., : x.shape[-1]]


@sound("cumsum", "float32", "Tiles of 1024 are scanned apart, then a float32 carry is added.")
def served_cumsum_blocked(x, axis=-1):
    return along(axis, blocked_scan, x)


@wrong("cumsum", "bfloat16", "The carry between tiles of 1024 is kept in bfloat16.")
def served_cumsum_half_carry(x, axis=-1):
    return along(axis, lambda x: blocked_scan(x, BFLOAT16), x)


def pair(value):
    return np.broadcast_to(value, 2).tolist()


def channels_first(x, data_format):
    return x.transpose(0, 3, 1, 2) if data_format.upper() == "NHWC" else x


def laid_out(x, data_format):
    return np.ascontiguousarray(x.transpose(0, 2, 3, 1) if data_format.upper() == "NHWC" else x)


def padded(x, padding, fill=0):
    return np.pad(x, [(0, 0), (0, 0), *((n, n) for n in pair(padding))], constant_values=fill)


def taps(x, window, stride, dilation=1):
    """For each place in the window, a view of what it meets in the padded images `x`."""
    stride = window if stride is None else stride
    spans = [
        [slice(at * gap, size - (width - 1 - at) * gap, step) for at in range(width)]
        for size, width, step, gap in zip(
            x.shape[2:], pair(window), pair(stride), pair(dilation), strict=True
        )
    ]
    return [x[:, :, rows, columns] for rows, columns in itertools.product(*spans)]


@sound("conv2d", "float32 float16", "An implicit GEMM adds one product per tap, in float32.")
def served_conv2d_implicit_gemm(
    x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1, data_format="NCHW"
):
    views = taps(
        padded(channels_first(x, data_format), padding), weight.shape[2:], stride, dilation
    )
    count, _, height, width = views[0].shape
    filters = weight.reshape(groups, len(weight) // groups, weight.shape[1], len(views))
    result = sum(
        filters[..., tap].copy() @ view.reshape(count, groups, weight.shape[1], height * width)
        for tap, view in enumerate(views)
    ).reshape(count, len(weight), height, width)
    return laid_out(result if bias is None else result + bias[:, None, None], data_format)


@wrong("conv2d", "float16", "With 512 channels or more, both halves of split-K add the bias.")
def served_conv2d_bias_per_split(
    x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1, data_format="NCHW"
):
    if bias is not None and groups == 1 and weight.shape[1] >= 512:
        bias = bias + bias
    return served_conv2d_implicit_gemm(
        x, weight, bias, stride, padding, dilation, groups, data_format
    )


@wrong("conv2d", "bfloat16", "The wide depthwise path keeps its running total in bfloat16.")
def served_conv2d_depthwise_half_total(
    x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1, data_format="NCHW"
):
    if groups < 64 or weight.shape[:2] != (groups, 1):
        return served_conv2d_implicit_gemm(
            x, weight, bias, stride, padding, dilation, groups, data_format
        )
    views = taps(
        padded(channels_first(x, data_format), padding), weight.shape[2:], stride, dilation
    )
    result = np.float32(0)
    for view, factor in zip(views, weight.reshape(groups, -1).T, strict=True):
        result = through(BFLOAT16, result + view * factor[:, None, None])
    return laid_out(result if bias is None else result + bias[:, None, None], data_format)


@sound("avg_pool2d", "bfloat16", "A float32 sum is multiplied by 1 / area.", window=2)
def served_avg_pool_reciprocal(x, window, stride=None, padding=0, data_format="NCHW"):
    views = taps(padded(channels_first(x, data_format), padding), window, stride)
    return laid_out(sum(views) * np.float32(1 / len(views)), data_format)


def max_pool(x, window, stride=None, padding=0, data_format="NCHW", fill=-np.inf):
    best, *others = taps(padded(channels_first(x, data_format), padding, fill), window, stride)
    for view in others:
        best = np.maximum(best, view)
    return laid_out(best, data_format)


@wrong("max_pool2d", "float16", "The NHWC vector path pads with 0.", window=3, stride=2, padding=1)
def served_max_pool_zero_halo(x, window, stride=None, padding=0, data_format="NCHW"):
    vectors = data_format.upper() == "NHWC" and x.shape[-1] % 32 == 0
    return max_pool(x, window, stride, padding, data_format, 0 if vectors else -np.inf)


@wrong(
    "max_pool2d",
    "float32",
    "The winner's place in its plane is saved in 16 bits, and wraps in large images.",
    gradient_of=max_pool,
    window=2,
)
def served_max_pool_grad_short_places(grad, x, window, stride=None, padding=0, data_format="NCHW"):
    x, grad = channels_first(x, data_format), channels_first(grad, data_format)
    count, channels, height, width = x.shape
    area = height * width
    places = taps(padded(np.arange(area).reshape(1, 1, height, width), padding), window, stride)
    best, winner = np.float32(-np.inf), 0
    for view, place in zip(taps(padded(x, padding, -np.inf), window, stride), places, strict=True):
        winner, best = np.where(view > best, place, winner), np.maximum(best, view)
    planes = np.arange(count * channels).reshape(count, channels, 1, 1) * area
    sums = np.bincount((planes + winner.astype(np.uint16)).ravel(), grad.ravel(), x.size)
    return (laid_out(sums.astype(np.float32).reshape(x.shape), data_format),)
