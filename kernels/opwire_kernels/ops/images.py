"""Pooling, and the windows that it shares with convolution."""

import math

from ..dtypes import FLOATS, INT8, INT64, compute_dtype
from ..errors import InvalidArgument
from ..primitives.base import Value, with_gradient
from ..primitives.elementwise import EQUAL, MAXIMUM, MINIMUM, WHERE
from ..primitives.windows import TAPS, Slide, Slides, windows
from ..program import as_shape
from .attributes import Flag, ImageFormat, OptionalPair, Padding, Pair
from .axes import count, dropped
from .reductions import first_position, positions
from .registry import op


def pair(value: int | tuple[int, int]) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else value


def image_axes(x: Value, data_format: str) -> tuple[int, int]:
    """Those of the rows and of the columns."""
    if x.ndim != 4:
        raise InvalidArgument(f"expected x of rank 4 ({data_format}), got shape {x.shape}")
    return data_format.index("H"), data_format.index("W")


def slides_over(
    x: Value,
    data_format: str,
    size: Pair,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    ceil_mode: bool = False,
) -> Slides:
    """How a window moves over the image `x`, which it must fit.

    With `ceil_mode` the last window may hang over the end, if it starts before the padding there.
    """
    axes = image_axes(x, data_format)
    size, stride, padding, dilation = map(pair, (size, stride, padding, dilation))
    room = tuple(x.shape[axis] + 2 * extra for axis, extra in zip(axes, padding, strict=True))
    span = tuple(gap * (length - 1) + 1 for gap, length in zip(dilation, size, strict=True))
    places = [
        (room[at] - span[at] + (stride[at] - 1) * ceil_mode) // stride[at] + 1 for at in range(2)
    ]
    for at in range(2) if ceil_mode else ():
        places[at] -= (places[at] - 1) * stride[at] >= room[at] - padding[at]
    if min(*size, *places) < 1:
        raise InvalidArgument(
            f"expected a window of at least 1 by 1 that fits the padded image {room}, "
            f"got one that spans {span}, for shape {x.shape}"
        )
    as_shape(room)

    def slide(at: int) -> Slide:
        # A step that is never taken may be any size, and must not overflow a kernel's indices.
        step, gap = min(stride[at], room[at]), min(dilation[at], room[at])
        return Slide(axes[at], size[at], step, gap, padding[at], places[at])

    return slide(0), slide(1)


def _pool_slides(
    x: Value, window: Pair, stride: Pair | None, padding: Pair, data_format: str, ceil_mode: bool
) -> Slides:
    if any(2 * extra > size for extra, size in zip(pair(padding), pair(window), strict=True)):
        raise InvalidArgument(
            f"expected padding of at most half the window {window}, got {padding}"
        )
    return slides_over(x, data_format, window, stride or window, padding, 1, ceil_mode)


@op(FLOATS, widen=False)
def max_pool2d(
    x: Value,
    window: Pair,
    stride: OptionalPair = None,
    padding: Padding = 0,
    data_format: ImageFormat = "NCHW",
    *,
    ceil_mode: Flag = False,
) -> Value:
    """Each window's maximum; its first gets the gradient. `stride` defaults to `window`.

    >>> ow.max_pool2d(np.arange(8.0).reshape(1, 1, 2, 4), window=2)
    """
    wide = compute_dtype(x.dtype)
    slides = _pool_slides(x, window, stride, padding, data_format, ceil_mode)
    taps = windows(x.astype(wide), slides, -math.inf)
    top = taps.max(*TAPS).astype(x.dtype)

    def gradient(g: Value) -> list[Value]:
        # Nothing here rounds, so all that goes through memory is as narrow as it can be.
        first = first_position(taps, top.astype(wide), TAPS)
        narrow = first.astype(INT8) if count(taps, TAPS) <= 127 else first
        chosen = EQUAL(positions(taps, TAPS), narrow.astype(first.dtype))
        return [WHERE(chosen, g.astype(wide), 0).astype(x.dtype).astype(wide)]

    return dropped(with_gradient(top, [taps], gradient), TAPS, keepdims=False)


def _counted_taps(x: Value, y: Value, slide: Slide, count_padding: bool) -> Value:
    """How many taps of each window along one axis count towards its average."""
    margin = slide.before * count_padding
    start = positions(y, (slide.axis,)).astype(INT64) * slide.stride - slide.before
    stop = MINIMUM(start + slide.size, x.shape[slide.axis] + margin)
    return (stop - MAXIMUM(start, -margin)).astype(x.dtype)


@op(FLOATS)
def avg_pool2d(
    x: Value,
    window: Pair,
    stride: OptionalPair = None,
    padding: Padding = 0,
    data_format: ImageFormat = "NCHW",
    *,
    ceil_mode: Flag = False,
    count_padding: Flag = True,
) -> Value:
    """Each window's average. `stride` defaults to `window`.

    With `count_padding` the padding counts as zeros. What hangs over it never counts.

    >>> ow.avg_pool2d(np.arange(8.0).reshape(1, 1, 2, 4), window=2)
    """
    slides = _pool_slides(x, window, stride, padding, data_format, ceil_mode)
    taps = windows(x, slides, 0)
    sums = dropped(taps.sum(*TAPS), TAPS, keepdims=False)
    if count_padding and not ceil_mode:
        return sums / count(taps, TAPS)
    down, across = (_counted_taps(x, sums, slide, count_padding) for slide in slides)
    return sums / (down * across)
