"""Convolution and pooling. Each kernel is written for NCHW, and `any_layout` adds NHWC."""

import functools
import itertools

import numpy as np

from .entries import sound, wrong
from .parts import chopped, sequential, through


def pair(value):
    return tuple(np.broadcast_to(value, 2).tolist())


def any_layout(images):
    """For a kernel whose first `images` arguments, and first result, are images."""

    def decorate(kernel):
        @functools.wraps(kernel)
        def either(*tensors, data_format="NCHW", **attrs):
            if data_format.upper() != "NHWC":
                return kernel(*tensors, **attrs)
            moved = (np.moveaxis(x, -1, 1) for x in tensors[:images])
            result = kernel(*moved, *tensors[images:], **attrs)
            if isinstance(result, tuple):
                return np.moveaxis(result[0], 1, -1), *result[1:]
            return np.moveaxis(result, 1, -1)

        return either

    return decorate


def _padded(x, padding, fill=0):
    return np.pad(
        x, [(0, 0), (0, 0), *((each, each) for each in pair(padding))], constant_values=fill
    )


def _taps(padded, window, stride, dilation=1):
    """For each position in the window, a view of the elements that it meets."""
    axes = zip(padded.shape[2:], pair(window), pair(stride or window), pair(dilation), strict=True)
    slices = [
        [slice(tap * gap, size - (taps - 1 - tap) * gap, step) for tap in range(taps)]
        for size, taps, step, gap in axes
    ]
    return [padded[..., rows, columns] for rows, columns in itertools.product(*slices)]


def columns_of(x, window, stride, padding, dilation=1, fill=0):
    return np.stack(_taps(_padded(x, padding, fill), window, stride, dilation), -1)


def _scattered(columns, x, window, stride, padding, dilation=1, overwrite=False):
    total = _padded(np.zeros_like(x), padding)
    for index, tap in enumerate(_taps(total, window, stride, dilation)):
        part = columns[..., index]
        tap[...] = np.where(part != 0, part, tap) if overwrite else tap + part
    top, left = pair(padding)
    return total[..., top : top + x.shape[2], left : left + x.shape[3]]


def _grouped(x, axis, groups):
    return x.reshape(*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])


def _filters(weight, groups):
    return _grouped(weight.reshape(*weight.shape[:2], weight.shape[2] * weight.shape[3]), 0, groups)


def _convolved(x, weight, bias, total, stride=1, padding=0, dilation=1, groups=1):
    columns = _grouped(columns_of(x, weight.shape[2:], stride, padding, dilation), 1, groups)
    y = total(columns, _filters(weight, groups))
    y = y.reshape(len(x), len(weight), *y.shape[-2:])
    return y if bias is None else y + bias[:, None, None]


def _product(columns, filters):
    return np.einsum("ngchwt,goct->ngohw", columns, filters, optimize=True)


def _by_tap(columns, filters, store=lambda total: total):
    total = 0
    for tap in range(filters.shape[-1]):
        total = store(total + _product(columns[..., [tap]], filters[..., [tap]]))
    return total


@sound("conv2d", "float32 float16 float64", "im2col")
@any_layout(1)
def conv2d(x, weight, bias=None, **attrs):
    return _convolved(x, weight, bias, _product, **attrs)


@sound("conv2d", "float32 bfloat16", "direct, one tap at a time")
@any_layout(1)
def conv2d_direct(x, weight, bias=None, **attrs):
    return _convolved(x, weight, bias, _by_tap, **attrs)


@wrong("conv2d", "float16", "accumulates its taps in the half output")
@any_layout(1)
def conv2d_half_taps(x, weight, bias=None, **attrs):
    total = functools.partial(_by_tap, store=functools.partial(through, np.float16))
    return _convolved(x, weight, bias, total, **attrs)


@wrong("conv2d", "float32", "TF32")
def conv2d_tf32(x, weight, bias=None, **attrs):
    return conv2d(chopped(x, 13), chopped(weight, 13), bias, **attrs)


@wrong("conv2d", "float32", "with groups in NHWC, every group gets the first one's bias")
def conv2d_group_bias(x, weight, bias=None, groups=1, data_format="NCHW", **attrs):
    if bias is not None and data_format.upper() == "NHWC":
        bias = np.tile(bias[: len(bias) // groups], groups)
    return conv2d(x, weight, bias, groups=groups, data_format=data_format, **attrs)


@wrong("conv2d", "float32", "the 1×1 path ignores padding's zeros and repeats the edge")
@any_layout(1)
def conv2d_pointwise_padding(x, weight, bias=None, padding=0, **attrs):
    if weight.shape[2:] == (1, 1) and x.size:
        widths = [(0, 0), (0, 0), *((each, each) for each in pair(padding))]
        x, padding = np.pad(x, widths, "edge"), 0
    return conv2d(x, weight, bias, padding=padding, **attrs)


@wrong("conv2d", "float32", "the depthwise path flips its filter")
def conv2d_depthwise_flipped(x, weight, bias=None, groups=1, **attrs):
    depthwise = groups > 1 and weight.shape[1] == 1
    return conv2d(x, weight[..., ::-1, ::-1] if depthwise else weight, bias, groups=groups, **attrs)


@wrong("conv2d", "float32", "past 32 input channels, the last partial tile of 8 is dropped")
def conv2d_channel_tail(x, weight, bias=None, **attrs):
    weight[:, max(32, weight.shape[1] // 8 * 8) :] = 0
    return conv2d(x, weight, bias, **attrs)


@wrong("conv2d", "float32", "output tiles of 32 columns do not load their right halo")
@any_layout(1)
def conv2d_without_halo(x, weight, bias=None, **attrs):
    def total(columns, filters):
        if weight.shape[3] > 1:
            columns[..., 31:-1:32, weight.shape[3] - 1 :: weight.shape[3]] = 0
        return _product(columns, filters)

    return _convolved(x, weight, bias, total, **attrs)


@sound("conv2d", "float32 float16", "col2im", gradient_of=conv2d)
@any_layout(2)
def conv2d_gradient(g, x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    geometry = weight.shape[2:], stride, padding, dilation
    columns, grouped = columns_of(x, *geometry), _grouped(g, 1, groups)
    back = np.einsum("ngohw,goct->ngchwt", grouped, _filters(weight, groups), optimize=True)
    dw = np.einsum("ngohw,ngchwt->goct", grouped, _grouped(columns, 1, groups), optimize=True)
    dx = _scattered(back.reshape(columns.shape), x, *geometry)
    return dx, dw.reshape(weight.shape), None if bias is None else g.sum((0, 2, 3))


@wrong("conv2d", "float32", "with stride and dilation, dx has a flipped filter", gradient_of=conv2d)
def conv2d_gradient_flipped(g, x, weight, bias=None, **attrs):
    both = all(max(pair(attrs.get(name, 1))) > 1 for name in ("stride", "dilation"))
    return conv2d_gradient(g, x, weight[..., ::-1, ::-1] if both else weight, bias, **attrs)


@wrong("conv2d", "float32", "the bias gradient covers one image", gradient_of=conv2d)
@any_layout(2)
def conv2d_gradient_one_image(g, x, weight, bias=None, **attrs):
    dx, dw, _ = conv2d_gradient(g, x, weight, bias, **attrs)
    return dx, dw, None if bias is None else g[:1].sum((0, 2, 3))


@sound("max_pool2d", "float32 bfloat16", "padded with -inf", window=2)
@any_layout(1)
def max_pool2d(x, window, stride=None, padding=0, fill=-np.inf):
    return columns_of(x, window, stride, padding, fill=fill).max(-1)


@wrong("max_pool2d", "float32", "padded with 0", window=2)
def max_pool2d_zero_padding(x, **attrs):
    return max_pool2d(x, fill=0, **attrs)


@wrong("max_pool2d", "float16", "fmaxf drops NaN", window=2)
@any_layout(1)
def max_pool2d_drops_nan(x, window, stride=None, padding=0):
    return np.fmax.reduce(columns_of(x, window, stride, padding, fill=-np.inf), -1)


@sound("max_pool2d", "float32", "a scatter to the first maximum", gradient_of=max_pool2d, window=2)
@any_layout(2)
def max_pool2d_gradient(g, x, window, stride=None, padding=0, every_tie=False, overwrite=False):
    columns = columns_of(x, window, stride, padding, fill=-np.inf)
    first = np.arange(columns.shape[-1]) == columns.argmax(-1, keepdims=True)
    chosen = columns == columns.max(-1, keepdims=True) if every_tie else first
    return (_scattered(g[..., None] * chosen, x, window, stride, padding, overwrite=overwrite),)


@wrong("max_pool2d", "float32", "every tie gets the gradient", gradient_of=max_pool2d, window=2)
def max_pool2d_gradient_ties(g, x, **attrs):
    return max_pool2d_gradient(g, x, every_tie=True, **attrs)


@wrong("max_pool2d", "float32", "overlapping windows overwrite", gradient_of=max_pool2d, window=2)
def max_pool2d_gradient_overwrites(g, x, **attrs):
    return max_pool2d_gradient(g, x, overwrite=True, **attrs)


@sound("avg_pool2d", "float32 float16", "a sum times a reciprocal", window=2)
@any_layout(1)
def avg_pool2d(x, window, stride=None, padding=0):
    columns = columns_of(x, window, stride, padding)
    return sequential(columns)[..., 0] * (1 / columns.shape[-1])


@wrong("avg_pool2d", "float32", "padding does not count", window=2)
def avg_pool2d_without_padding(x, **attrs):
    return avg_pool2d(x, **attrs) / avg_pool2d(np.ones_like(x), **attrs)


@wrong("avg_pool2d", "float32", "divides by the window's height squared", window=2)
def avg_pool2d_square_window(x, window, **attrs):
    return avg_pool2d(x, window=window, **attrs) * (pair(window)[1] / pair(window)[0])


@wrong("avg_pool2d", "float16", "a half accumulator", window=2)
@any_layout(1)
def avg_pool2d_half(x, window, stride=None, padding=0):
    columns = columns_of(x, window, stride, padding).astype(np.float16)
    return sequential(columns)[..., 0].astype(np.float32) / columns.shape[-1]


@sound("avg_pool2d", "float32 bfloat16", "a scatter", gradient_of=avg_pool2d, window=2)
@any_layout(2)
def avg_pool2d_gradient(g, x, window, stride=None, padding=0):
    taps = pair(window)[0] * pair(window)[1]
    return (_scattered(np.repeat(g[..., None] / taps, taps, -1), x, window, stride, padding),)
