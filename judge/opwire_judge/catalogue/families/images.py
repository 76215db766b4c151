"""Pooling, and the geometry of the windows that it shares with convolution."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opwire_kernels.dtypes import FLOATS, Array
from opwire_kernels.program import Shape

from ..inexact import Inexact
from ..precision import Precision
from ..records import Estimate, Reference
from ..samples import images
from .common import channel_axis, later_attributes, require


@dataclass(frozen=True)
class WindowGeometry:
    """Where a window falls on an image. Windows are indexed (n, c, row, column, down, across)."""

    image: Shape
    size: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    channels_last: bool
    places: Shape | None = None
    """How many windows there are down and across, if not as many as fit the padded image."""

    @staticmethod
    def on(x: Array, data_format: str, *geometry: Any) -> "WindowGeometry":
        require(x.ndim == 4, f"expected an image of rank 4, got shape {x.shape}")
        size, stride, padding, dilation = (
            tuple(np.broadcast_to(each, 2).tolist()) for each in geometry
        )
        require(min(size + stride + dilation) > 0, "expected positive sizes, strides and dilations")
        last = channel_axis(x, data_format) == 3
        image = np.moveaxis(x, 3, 1).shape if last else x.shape
        return WindowGeometry(image, size, stride, padding, dilation, last)

    def inward(self, x: Array) -> Array:
        return np.moveaxis(x, 3, 1) if self.channels_last else x

    def outward(self, x: Array) -> Array:
        return np.moveaxis(x, 1, 3) if self.channels_last else x

    def gather(self, x: Array, fill: float = 0.0) -> Array:
        return self._view(np.pad(self.inward(x), self._margins, constant_values=fill))

    def scatter(self, windows: Array) -> Array:
        """The adjoint of `gather`."""
        (_, _, height, width), (top, left) = self.image, self.padding
        padded = np.zeros(np.add(self.image, np.sum(self._margins, 1)))
        view = self._view(padded)
        # Elements of one window are distinct, as are those at one offset in all windows.
        by_window = np.prod(view.shape[2:4]) < np.prod(self.size)
        for at in np.ndindex(*(view.shape[2:4] if by_window else self.size)):
            index: Any = (slice(None), slice(None), *at) if by_window else (..., *at)
            view[index] += windows[index]
        return self.outward(padded[:, :, top : top + height, left : left + width])

    @property
    def spans(self) -> Array:
        return np.asarray((np.array(self.size) - 1) * self.dilation + 1)

    @property
    def _margins(self) -> list[tuple[int, int]]:
        after = np.array(self.padding)
        if self.places:
            reach = (np.array(self.places) - 1) * self.stride + self.spans
            after = np.maximum(after, reach - self.image[2:] - after)
        return [(0, 0), (0, 0), *zip(self.padding, after.tolist(), strict=True)]

    def _view(self, padded: Array) -> Array:
        view = sliding_window_view(padded, self.spans.tolist(), (2, 3), writeable=True)
        view = view[tuple(slice(None, None, step) for step in (1, 1, *self.stride, *self.dilation))]
        return view[:, :, : self.places[0], : self.places[1]] if self.places else view


def _pooling(
    x: Array, window: Any, stride: Any, padding: Any, data_format: str, ceil_mode: bool
) -> WindowGeometry:
    stride = window if stride is None else stride
    windows = WindowGeometry.on(x, data_format, window, stride, padding, 1)
    if not ceil_mode:
        return windows
    ends = np.add(windows.image[2:], windows.padding)
    rounded_up = np.ceil((ends + windows.padding - windows.spans) / windows.stride) + 1
    # Each window starts in the image, or in the padding before it.
    places = np.minimum(rounded_up, np.ceil(ends / windows.stride)).astype(int)
    require(places.min() > 0, "the window does not fit")
    return replace(windows, places=tuple(places.tolist()))


def _by_image(shares: Inexact, windows: WindowGeometry) -> list[Estimate]:
    """Frameworks add overlapping windows' shares in place, in a half type too."""
    return [shares.added(windows.scatter, accumulator=shares.precision.working).estimate()]


def _max_pool(
    _: Precision,
    x: Array,
    *,
    window: Any,
    stride: Any = None,
    padding: Any = 0,
    data_format: str = "NCHW",
    ceil_mode: bool = False,
) -> Estimate:
    windows = _pooling(x, window, stride, padding, data_format, ceil_mode)
    return Estimate(windows.outward(windows.gather(x, -np.inf).max((4, 5))), exact=True)


def _max_pool_gradient(precision: Precision, g: Array, x: Array, **attrs: Any) -> list[Estimate]:
    windows = _pooling(x, **attrs)
    grad = Inexact(precision, windows.inward(g)[..., None, None])
    values = windows.gather(x, -np.inf)
    offsets = np.arange(np.prod(windows.size)).reshape(windows.size)
    first = values.reshape(*values.shape[:4], offsets.size).argmax(-1)
    return _by_image(grad.where(offsets == first[..., None, None], 0.0), windows)


def _counts(windows: WindowGeometry, count_padding: bool) -> Array:
    """How many elements count in each window: the windows' sums on an image of ones."""
    image = (1, 1, *windows.image[2:])
    if count_padding:
        image = (1, 1, *np.add(windows.image[2:], np.multiply(windows.padding, 2)).tolist())
        windows = replace(windows, padding=(0, 0))
    ones = replace(windows, image=image, channels_last=False).gather(np.ones(image))
    return np.asarray(ones.sum((4, 5)))


def _avg_pool(
    precision: Precision,
    x: Array,
    *,
    window: Any,
    stride: Any = None,
    padding: Any = 0,
    data_format: str = "NCHW",
    ceil_mode: bool = False,
    count_padding: bool = True,
) -> Estimate:
    windows = _pooling(x, window, stride, padding, data_format, ceil_mode)
    # Copied with the window outermost, since NumPy is slow to reduce short inner axes.
    values = np.moveaxis(windows.gather(x), (4, 5), (0, 1)).copy()
    y = Inexact(precision, values).average((0, 1))
    stretch = np.prod(windows.size) / _counts(windows, count_padding)
    y = y.where(stretch == 1, y * stretch).moved(lambda each: windows.outward(each[0, 0]))
    return y.estimate(leeway=precision.stored(y.value))


def _avg_pool_gradient(
    precision: Precision, g: Array, x: Array, *, count_padding: bool, **attrs: Any
) -> list[Estimate]:
    windows = _pooling(x, **attrs)
    share = Inexact(precision, windows.inward(g)) / _counts(windows, count_padding)
    shape = share.value.shape + windows.size
    return _by_image(
        share.moved(lambda each: np.broadcast_to(each[..., None, None], shape)), windows
    )


_LATER = later_attributes("ceil_mode", "count_padding")

REFERENCES = (
    Reference(
        "max_pool2d", FLOATS, _max_pool, _max_pool_gradient, images.max_pool2d, features=_LATER
    ),
    Reference(
        "avg_pool2d", FLOATS, _avg_pool, _avg_pool_gradient, images.avg_pool2d, features=_LATER
    ),
)
