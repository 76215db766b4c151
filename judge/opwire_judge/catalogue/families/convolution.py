"""Two-dimensional convolution."""

from typing import Any

import numpy as np

from opwire_kernels.dtypes import FLOATS, Array

from ..inexact import Inexact
from ..precision import Precision, unit
from ..records import Estimate, Reference
from ..samples import images
from .common import along, require
from .images import WindowGeometry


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
    windows = WindowGeometry.on(x, data_format, weight.shape[2:], stride, padding, dilation)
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
    windows = WindowGeometry.on(x, attrs["data_format"], weight.shape[2:], *geometry)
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


REFERENCES = (Reference("conv2d", FLOATS, _conv2d, _conv2d_gradient, images.conv2d),)
