"""Convolution and pooling, both on views of sliding windows."""

import math

from ..dtypes import FLOATS
from ..errors import InvalidArgument
from ..primitives.base import Value, with_gradient
from ..primitives.elementwise import EQUAL, WHERE
from ..primitives.library import batched_matmul
from ..primitives.movement import WINDOWS, padded
from ..program import as_shape
from .attributes import Count, ImageFormat, OptionalPair, Padding, Pair
from .layers import along
from .reductions import first_position, positions
from .registry import op


def _pair(value: int | tuple[int, int]) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else value


def _windows(
    x: Value, data_format: str, size: Pair, stride: Pair, padding: Pair, dilation: Pair, fill: float
) -> Value:
    """The windows of image `x`, as (window row, window column, *the output's axes)."""
    if x.ndim != 4:
        raise InvalidArgument(f"expected x of rank 4 ({data_format}), got shape {x.shape}")
    axes = (data_format.index("H"), data_format.index("W"))
    size, stride, padding, dilation = map(_pair, (size, stride, padding, dilation))
    room = tuple(x.shape[axis] + 2 * extra for axis, extra in zip(axes, padding, strict=True))
    span = tuple(gap * (length - 1) + 1 for gap, length in zip(dilation, size, strict=True))
    if min(size) < 1 or span[0] > room[0] or span[1] > room[1]:
        raise InvalidArgument(
            f"expected a window of at least 1 by 1 that fits the padded image {room}, "
            f"got one that spans {span}, for shape {x.shape}"
        )
    as_shape(room)
    widths = {axis: (extra, extra) for axis, extra in zip(axes, padding, strict=True)}
    x = padded(x, [widths.get(axis, (0, 0)) for axis in range(4)], fill)
    x = WINDOWS(x, axis=axes[1], size=size[1], stride=stride[1], dilation=dilation[1])
    return WINDOWS(x, axis=axes[0] + 1, size=size[0], stride=stride[0], dilation=dilation[0])


@op(FLOATS)
def conv2d(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Pair = 1,
    padding: Padding = 0,
    dilation: Pair = 1,
    groups: Count = 1,
    data_format: ImageFormat = "NCHW",
) -> Value:
    """Cross-correlation of images with `weight`, which is (out, in / groups, height, width)."""
    if weight.ndim != 4:
        raise InvalidArgument(f"expected weight of rank 4 (OIHW), got shape {weight.shape}")
    filters, channels, height, width = weight.shape
    windows = _windows(x, data_format, (height, width), stride, padding, dilation, 0)
    if x.shape[data_format.index("C")] != channels * groups or filters % groups:
        raise InvalidArgument(
            f"expected {channels * groups} channels in x, and filters that divide among "
            f"{groups} group(s), got x {x.shape} ({data_format}) and weight {weight.shape}"
        )
    columns = windows.transpose(*map(f"hw{data_format}".index, "ChwNHW"))
    depth, places = channels * height * width, columns.shape[3:]
    product = batched_matmul(
        weight.reshape([groups, filters // groups, depth]),
        columns.reshape([groups, depth, math.prod(places)]),
    )
    y = product.reshape([filters, *places]).transpose(*map("CNHW".index, data_format))
    return y if bias is None else y + along(y, data_format.index("C"), "bias", bias)


def _pool_windows(
    x: Value, window: Pair, stride: Pair | None, padding: Pair, data_format: str, fill: float
) -> Value:
    if any(2 * extra > size for extra, size in zip(_pair(padding), _pair(window), strict=True)):
        raise InvalidArgument(
            f"expected padding of at most half the window {window}, got {padding}"
        )
    return _windows(x, data_format, window, stride or window, padding, 1, fill)


@op(FLOATS)
def max_pool2d(
    x: Value,
    window: Pair,
    stride: OptionalPair = None,
    padding: Padding = 0,
    data_format: ImageFormat = "NCHW",
) -> Value:
    """Each window's maximum; its first gets the gradient. `stride` defaults to `window`."""
    windows = _pool_windows(x, window, stride, padding, data_format, -math.inf)
    top = windows.max(0, 1)
    first = EQUAL(positions(windows, (0, 1)), first_position(windows, top, (0, 1)))
    return with_gradient(top, [windows], lambda g: [WHERE(first, g, 0)]).reshape(top.shape[2:])


@op(FLOATS)
def avg_pool2d(
    x: Value,
    window: Pair,
    stride: OptionalPair = None,
    padding: Padding = 0,
    data_format: ImageFormat = "NCHW",
) -> Value:
    """Each window's average, padding counted as zeros. `stride` defaults to `window`."""
    windows = _pool_windows(x, window, stride, padding, data_format, 0)
    return windows.sum(0, 1).reshape(windows.shape[2:]) / math.prod(windows.shape[:2])
