"""Pooling, and the geometry of the windows that it shares with convolution."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opwire_kernels.dtypes import FLOATS, Array
from opwire_kernels.program import Shape

from ..inexact import Inexact
from ..precision import Precision
from ..records import Estimate, Reference
from ..samples import images
from .common import channel_axis, require


@dataclass(frozen=True)
class WindowGeometry:
    """Where a window falls on an image. Windows are indexed (n, c, row, column, down, across)."""

    image: Shape
    size: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    channels_last: bool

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
        margins = [(0, 0), (0, 0), *((each, each) for each in self.padding)]
        return self._view(np.pad(self.inward(x), margins, constant_values=fill))

    def scatter(self, windows: Array) -> Array:
        """The adjoint of `gather`."""
        (count, channels, height, width), (top, left) = self.image, self.padding
        padded = np.zeros((count, channels, height + 2 * top, width + 2 * left))
        view = self._view(padded)
        # Elements of one window are distinct, as are those at one offset in all windows.
        by_window = np.prod(view.shape[2:4]) < np.prod(self.size)
        for at in np.ndindex(*(view.shape[2:4] if by_window else self.size)):
            index: Any = (slice(None), slice(None), *at) if by_window else (..., *at)
            view[index] += windows[index]
        return self.outward(padded[:, :, top : top + height, left : left + width])

    def _view(self, padded: Array) -> Array:
        spans = [(size - 1) * gap + 1 for size, gap in zip(self.size, self.dilation, strict=True)]
        view = sliding_window_view(padded, spans, (2, 3), writeable=True)
        return view[tuple(slice(None, None, step) for step in (1, 1, *self.stride, *self.dilation))]


def _pooling(x: Array, window: Any, stride: Any, padding: Any, data_format: str) -> WindowGeometry:
    return WindowGeometry.on(
        x, data_format, window, window if stride is None else stride, padding, 1
    )


def _pool(name: str, pooled: Any, gradient: Any) -> Reference:
    def forward(
        precision: Precision,
        x: Array,
        *,
        window: Any,
        stride: Any = None,
        padding: Any = 0,
        data_format: str = "NCHW",
    ) -> Any:
        return pooled(precision, x, _pooling(x, window, stride, padding, data_format))

    def backward(precision: Precision, g: Array, x: Array, **attrs: Any) -> list[Estimate]:
        windows = _pooling(x, **attrs)
        grad = Inexact(precision, windows.inward(g)[..., None, None])
        # Frameworks add overlapping windows' shares in place, in a half type too.
        shares = gradient(grad, x, windows)
        return [shares.added(windows.scatter, accumulator=precision.working).estimate()]

    return Reference(name, FLOATS, forward, backward, images.pool2d)


def _maxima(_: Precision, x: Array, windows: WindowGeometry) -> Estimate:
    return Estimate(windows.outward(windows.gather(x, -np.inf).max((4, 5))), exact=True)


def _to_first_maximum(grad: Inexact, x: Array, windows: WindowGeometry) -> Inexact:
    values = windows.gather(x, -np.inf)
    offsets = np.arange(np.prod(windows.size)).reshape(windows.size)
    first = values.reshape(*values.shape[:4], offsets.size).argmax(-1)
    return grad.where(offsets == first[..., None, None], 0.0)


def _averages(precision: Precision, x: Array, windows: WindowGeometry) -> Estimate:
    # Copied with the window outermost, since NumPy is slow to reduce short inner axes.
    values = np.moveaxis(windows.gather(x), (4, 5), (0, 1)).copy()
    y = Inexact(precision, values).average((0, 1)).moved(lambda each: windows.outward(each[0, 0]))
    return y.estimate(leeway=precision.stored(y.value))


def _to_whole_window(grad: Inexact, _: Array, windows: WindowGeometry) -> Inexact:
    share = grad / float(np.prod(windows.size))
    return share.moved(lambda each: np.broadcast_to(each, each.shape[:4] + windows.size))


REFERENCES = (
    _pool("max_pool2d", _maxima, _to_first_maximum),
    _pool("avg_pool2d", _averages, _to_whole_window),
)
