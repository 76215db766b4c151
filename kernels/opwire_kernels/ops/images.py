"""Pooling, and the windows that it shares with convolution."""

import math

from ..dtypes import FLOATS, INT8, compute_dtype
from ..errors import InvalidArgument
from ..primitives.base import Value, with_gradient
from ..primitives.elementwise import EQUAL, WHERE
from ..primitives.windows import TAPS, Slide, Slides, windows
from ..program import as_shape
from .attributes import ImageFormat, OptionalPair, Padding, Pair
from .axes import count, dropped
from .reductions import first_position, positions
from .registry import op


def _pair(value: int | tuple[int, int]) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else value


def slides_over(
    x: Value, data_format: str, size: Pair, stride: Pair, padding: Pair, dilation: Pair
) -> Slides:
    """How a window moves over the image `x`, which it must fit."""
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

    def slide(at: int) -> Slide:
        # A step that is never taken may be any size, and must not overflow a kernel's indices.
        step, gap = min(stride[at], room[at]), min(dilation[at], room[at])
        return Slide(axes[at], size[at], step, gap, padding[at], (room[at] - span[at]) // step + 1)

    return slide(0), slide(1)


def _pool_slides(
    x: Value, window: Pair, stride: Pair | None, padding: Pair, data_format: str
) -> Slides:
    if any(2 * extra > size for extra, size in zip(_pair(padding), _pair(window), strict=True)):
        raise InvalidArgument(
            f"expected padding of at most half the window {window}, got {padding}"
        )
    return slides_over(x, data_format, window, stride or window, padding, 1)


@op(FLOATS, widen=False)
def max_pool2d(
    x: Value,
    window: Pair,
    stride: OptionalPair = None,
    padding: Padding = 0,
    data_format: ImageFormat = "NCHW",
) -> Value:
    """Each window's maximum; its first gets the gradient. `stride` defaults to `window`.

    >>> ow.max_pool2d(np.arange(8.0).reshape(1, 1, 2, 4), window=2)
    """
    wide = compute_dtype(x.dtype)
    taps = windows(x.astype(wide), _pool_slides(x, window, stride, padding, data_format), -math.inf)
    top = taps.max(*TAPS).astype(x.dtype)

    def gradient(g: Value) -> list[Value]:
        # Nothing here rounds, so all that goes through memory is as narrow as it can be.
        first = first_position(taps, top.astype(wide), TAPS)
        narrow = first.astype(INT8) if count(taps, TAPS) <= 127 else first
        chosen = EQUAL(positions(taps, TAPS), narrow.astype(first.dtype))
        return [WHERE(chosen, g.astype(wide), 0).astype(x.dtype).astype(wide)]

    return dropped(with_gradient(top, [taps], gradient), TAPS, keepdims=False)


@op(FLOATS)
def avg_pool2d(
    x: Value,
    window: Pair,
    stride: OptionalPair = None,
    padding: Padding = 0,
    data_format: ImageFormat = "NCHW",
) -> Value:
    """Each window's average, padding counted as zeros. `stride` defaults to `window`.

    >>> ow.avg_pool2d(np.arange(8.0).reshape(1, 1, 2, 4), window=2)
    """
    taps = windows(x, _pool_slides(x, window, stride, padding, data_format), 0)
    return dropped(taps.sum(*TAPS), TAPS, keepdims=False) / count(taps, TAPS)
