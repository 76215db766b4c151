"""Matrix products, convolution and pooling."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opwire_kernels.dtypes import FLOATS, Array
from opwire_kernels.program import Shape

from ..inexact import Inexact
from ..precision import Precision, unit
from ..records import Estimate, Reference
from ..samples import images, products
from .common import along, channel_axis, require


def _matrices(a: Array, b: Array) -> tuple[Array, Array]:
    require(a.ndim and b.ndim, "expected tensors of rank 1 or more")
    return a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b


def _matmul(precision: Precision, a: Array, b: Array) -> Estimate:
    left, right = _matrices(a, b)
    added = (-2,) * (a.ndim == 1) + (-1,) * (b.ndim == 1)
    return (Inexact(precision, left) @ right).moved(lambda y: y.squeeze(added)).estimate()


def _matmul_gradient(precision: Precision, g: Array, a: Array, b: Array) -> list[Estimate]:
    left, right = (Inexact(precision, each) for each in _matrices(a, b))
    added = (-2,) * (a.ndim == 1) + (-1,) * (b.ndim == 1)
    grad = Inexact(precision, np.expand_dims(g, added))

    def summed(gradient: Inexact, matrix: Inexact, shape: Shape) -> Estimate:
        return gradient.sum_to(matrix.value.shape).moved(lambda y: y.reshape(shape)).estimate()

    return [
        summed(grad @ right.transposed, left, a.shape),
        summed(left.transposed @ grad, right, b.shape),
    ]


@dataclass(frozen=True)
class _Windows:
    """Where a window falls on an image. Windows are indexed (n, c, row, column, down, across)."""

    image: Shape
    size: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    channels_last: bool

    @staticmethod
    def on(x: Array, data_format: str, *geometry: Any) -> "_Windows":
        require(x.ndim == 4, f"expected an image of rank 4, got shape {x.shape}")
        size, stride, padding, dilation = (
            tuple(np.broadcast_to(each, 2).tolist()) for each in geometry
        )
        require(min(size + stride + dilation) > 0, "expected positive sizes, strides and dilations")
        last = channel_axis(x, data_format) == 3
        image = np.moveaxis(x, 3, 1).shape if last else x.shape
        return _Windows(image, size, stride, padding, dilation, last)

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


def _split(x: Array, axis: int, groups: int) -> Array:
    return x.reshape(*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])


def _merged(x: Array, axis: int) -> Array:
    return x.reshape(*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :])


def _conv2d(
    precision: Precision,
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_format: str = "NCHW",
) -> Estimate:
    windows = _Windows.on(x, data_format, weight.shape[2:], stride, padding, dilation)
    require(groups > 0 and windows.image[1] == weight.shape[1] * groups, "channels do not match")

    def convolve(image: Array, kernel: Array) -> Array:
        parts = _split(windows.gather(image), 1, groups), _split(kernel, 0, groups)
        return _merged(np.einsum("ngchwij,gocij->ngohw", *parts, optimize=True), 1)

    length = np.prod(weight.shape[1:])
    y = Inexact(precision, x).product(weight, convolve, length)
    leeway: Any = 0.0
    if bias is not None:
        # The bias may be where the sum starts, or be added to a result already rounded.
        bias = along(bias, y.value, 1)
        leeway = windows.outward(np.broadcast_to(precision.stored(y.value), y.value.shape))
        y = (y + bias).loosened(np.abs(bias) * length * unit(precision.working))
    # Padding is multiplied by the weights or skipped, which differ for one that is not finite.
    doubtful = any(windows.padding) and not np.isfinite(weight).all()
    return y.moved(windows.outward).estimate(leeway=leeway, unspecified=doubtful)


def _conv2d_gradient(
    precision: Precision, g: Array, x: Array, weight: Array, bias: Any = None, **attrs: Any
) -> list[Estimate | None]:
    geometry = (attrs[name] for name in ("stride", "padding", "dilation"))
    windows = _Windows.on(x, attrs["data_format"], weight.shape[2:], *geometry)
    groups, grad = attrs["groups"], Inexact(precision, windows.inward(g))

    def by_image(upstream: Array, kernel: Array) -> Array:
        parts = _split(upstream, 1, groups), _split(kernel, 0, groups)
        return windows.scatter(_merged(np.einsum("ngohw,gocij->ngchwij", *parts, optimize=True), 1))

    def by_kernel(upstream: Array, image: Array) -> Array:
        parts = _split(upstream, 1, groups), _split(windows.gather(image), 1, groups)
        return _merged(np.einsum("ngohw,ngchwij->gocij", *parts, optimize=True), 0)

    def by_bias(upstream: Array, one: Array) -> Array:
        return np.asarray(upstream.sum((0, 2, 3)) * one)

    def gradient(other: Array, multiply: Any, length: int, parts: int) -> Estimate:
        """Frameworks store `parts` partial results, in a half type too, and then add them."""
        result = grad.product(other, multiply, length)
        size = multiply(np.abs(grad.value), np.abs(other))
        stored = size * precision.step * np.sqrt(parts) + parts * precision.tiny
        return result.loosened(stored).void(size > precision.largest).estimate()

    outputs, taps = len(weight), int(np.prod(weight.shape[2:]))
    positions = g.size // max(outputs, 1)
    return [
        gradient(weight, by_image, outputs // groups * taps, taps),
        gradient(x, by_kernel, positions, len(x)),
        None if bias is None else gradient(np.ones(1), by_bias, positions, len(x)),
    ]


def _pooling(x: Array, window: Any, stride: Any, padding: Any, data_format: str) -> _Windows:
    return _Windows.on(x, data_format, window, window if stride is None else stride, padding, 1)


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


def _maxima(_: Precision, x: Array, windows: _Windows) -> Estimate:
    return Estimate(windows.outward(windows.gather(x, -np.inf).max((4, 5))), exact=True)


def _to_first_maximum(grad: Inexact, x: Array, windows: _Windows) -> Inexact:
    values = windows.gather(x, -np.inf)
    offsets = np.arange(np.prod(windows.size)).reshape(windows.size)
    first = values.reshape(*values.shape[:4], offsets.size).argmax(-1)
    return grad.where(offsets == first[..., None, None], 0.0)


def _averages(precision: Precision, x: Array, windows: _Windows) -> Estimate:
    # Copied with the window outermost, since NumPy is slow to reduce short inner axes.
    values = np.moveaxis(windows.gather(x), (4, 5), (0, 1)).copy()
    y = Inexact(precision, values).average((0, 1)).moved(lambda each: windows.outward(each[0, 0]))
    return y.estimate(leeway=precision.stored(y.value))


def _to_whole_window(grad: Inexact, _: Array, windows: _Windows) -> Inexact:
    share = grad / float(np.prod(windows.size))
    return share.moved(lambda each: np.broadcast_to(each, each.shape[:4] + windows.size))


REFERENCES = (
    Reference("matmul", FLOATS, _matmul, _matmul_gradient, products.matmul),
    Reference("conv2d", FLOATS, _conv2d, _conv2d_gradient, images.conv2d),
    _pool("max_pool2d", _maxima, _to_first_maximum),
    _pool("avg_pool2d", _averages, _to_whole_window),
)
