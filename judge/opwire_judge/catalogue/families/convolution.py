"""Convolution in one and two dimensions, and its adjoint."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opwire_kernels.dtypes import FLOATS, Array

from ..inexact import Inexact
from ..precision import Precision, unit
from ..records import Estimate, Reference
from ..samples import convolutions, images
from .common import along, require
from .images import WindowGeometry


def _split(x: Array, axis: int, groups: int) -> Array:
    return x.reshape(*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])


def _merged(x: Array, axis: int) -> Array:
    return x.reshape(*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :])


@dataclass(frozen=True)
class _Products:
    """Of an image, a kernel and a response, each from the other two. All are in the op's format."""

    windows: WindowGeometry
    groups: int

    def response(self, image: Array, kernel: Array) -> Array:
        parts = _split(self.windows.gather(image), 1, self.groups), _split(kernel, 0, self.groups)
        y = np.einsum("ngchwij,gocij->ngohw", *parts, optimize=True)
        return self.windows.outward(_merged(y, 1))

    def image(self, response: Array, kernel: Array) -> Array:
        parts = self._apart(response), _split(kernel, 0, self.groups)
        terms = np.einsum("ngohw,gocij->ngchwij", *parts, optimize=True)
        return self.windows.scatter(_merged(terms, 1))

    def kernel(self, response: Array, image: Array) -> Array:
        parts = self._apart(response), _split(self.windows.gather(image), 1, self.groups)
        return _merged(np.einsum("ngohw,ngchwij->gocij", *parts, optimize=True), 0)

    def bias(self, y: Array, one: Array) -> Array:
        return np.asarray(self.windows.inward(y).sum((0, 2, 3)) * one)

    def _apart(self, response: Array) -> Array:
        return _split(self.windows.inward(response), 1, self.groups)


def _biased(y: Inexact, bias: Array | None, windows: WindowGeometry, length: int) -> Estimate:
    """The bias may be where the sum starts, or be added to a result already rounded."""
    if bias is None:
        return y.estimate()
    precision, bias = y.precision, along(bias, y.value, 3 if windows.channels_last else 1)
    total = (y + bias).loosened(np.abs(bias) * length * unit(precision.working))
    return total.estimate(leeway=precision.stored(y.value))


def _in_parts(
    first: Inexact, other: Array, multiply: Callable[..., Array], length: int, parts: int
) -> Inexact:
    """Frameworks store `parts` partial results, in a half type too, and then add them."""
    precision, size = first.precision, multiply(np.abs(first.value), np.abs(other))
    stored = size * precision.step * np.sqrt(parts) + parts * precision.tiny
    return first.product(other, multiply, length).loosened(stored).void(size > precision.largest)


def _convolution(x: Array, weight: Array, groups: int, data_format: str, **steps: Any) -> _Products:
    geometry = (steps[name] for name in ("stride", "padding", "dilation"))
    windows = WindowGeometry.on(x, data_format, weight.shape[2:], *geometry)
    require(groups > 0 and windows.image[1] == weight.shape[1] * groups, "channels do not match")
    return _Products(windows, groups)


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
    steps = {"stride": stride, "padding": padding, "dilation": dilation}
    products = _convolution(x, weight, groups, data_format, **steps)
    length = int(np.prod(weight.shape[1:]))
    y = Inexact(precision, x).product(weight, products.response, length)
    # Padding is multiplied by the weights or skipped, which differ for one that is not finite.
    doubtful = any(products.windows.padding) and not np.isfinite(weight).all()
    return replace(_biased(y, bias, products.windows, length), unspecified=doubtful)


def _conv2d_gradient(
    precision: Precision, g: Array, x: Array, weight: Array, bias: Any = None, **attrs: Any
) -> list[Estimate | None]:
    products, grad = _convolution(x, weight, **attrs), Inexact(precision, g)
    outputs, taps = len(weight), int(np.prod(weight.shape[2:]))
    positions = g.size // max(outputs, 1)
    found = [
        _in_parts(grad, weight, products.image, outputs // products.groups * taps, taps),
        _in_parts(grad, x, products.kernel, positions, len(x)),
        None if bias is None else _in_parts(grad, np.ones(1), products.bias, positions, len(x)),
    ]
    return [None if each is None else each.estimate() for each in found]


def _as_images(
    x: Array, weight: Array, data_format: str, **attrs: Any
) -> tuple[int, dict[str, Any]]:
    """The axis that makes signals into images of one row, and the attributes for those."""
    require(x.ndim == weight.ndim == 3, "expected tensors of rank 3")
    is_last = ["NCL", "NLC"].index(data_format.upper())
    for name, usual in (("stride", 1), ("padding", 0), ("dilation", 1)):
        attrs[name] = (usual, int(np.reshape(attrs[name], ())))
    return 2 - is_last, attrs | {"data_format": "NHWC" if is_last else "NCHW"}


def _squeezed(estimate: Estimate, axis: int) -> Estimate:
    def squeeze(each: Any) -> Array:
        return np.broadcast_to(each, estimate.values.shape).squeeze(axis)

    values, budget, leeway = map(squeeze, (estimate.values, estimate.budget, estimate.leeway))
    return replace(estimate, values=values, budget=budget, leeway=leeway)


def _conv1d(
    precision: Precision,
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_format: str = "NCL",
) -> Estimate:
    steps = {"stride": stride, "padding": padding, "dilation": dilation}
    axis, attrs = _as_images(x, weight, data_format, groups=groups, **steps)
    y = _conv2d(precision, np.expand_dims(x, axis), weight[:, :, None], bias, **attrs)
    return _squeezed(y, axis)


def _conv1d_gradient(
    precision: Precision, g: Array, x: Array, weight: Array, bias: Any = None, **attrs: Any
) -> list[Estimate | None]:
    axis, attrs = _as_images(x, weight, **attrs)
    g, x = np.expand_dims(g, axis), np.expand_dims(x, axis)
    by_x, by_weight, by_bias = _conv2d_gradient(precision, g, x, weight[:, :, None], bias, **attrs)
    assert by_x and by_weight
    return [_squeezed(by_x, axis), _squeezed(by_weight, 2), by_bias]


def _adjoint(
    x: Array, weight: Array, groups: int, data_format: str, output_padding: Any, **steps: Any
) -> _Products:
    """The convolution that has `x` as its response."""
    geometry = (steps[name] for name in ("stride", "padding", "dilation"))
    windows = WindowGeometry.on(x, data_format, weight.shape[2:], *geometry)
    count, channels, *places = windows.image
    require(groups > 0 and channels == len(weight), "channels do not match")
    sizes = (np.array(places) - 1) * windows.stride + windows.spans + output_padding
    sizes -= np.multiply(windows.padding, 2)
    require(sizes.min() > 0, "the padding leaves no result")
    image = (count, weight.shape[1] * groups, *sizes.tolist())
    return _Products(replace(windows, image=image, places=tuple(places)), groups)


def _conv_transpose2d(
    precision: Precision,
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
    data_format: str = "NCHW",
) -> Estimate:
    steps = {"stride": stride, "padding": padding, "dilation": dilation}
    products = _adjoint(x, weight, groups, data_format, output_padding, **steps)
    taps = int(np.prod(weight.shape[2:]))
    length = len(weight) // groups * taps
    y = _biased(
        _in_parts(Inexact(precision, x), weight, products.image, length, taps),
        bias,
        products.windows,
        length,
    )
    if precision != precision.stepwise:
        coarse = _in_parts(Inexact(precision.stepwise, x), weight, products.image, length, taps)
        y = replace(y, leeway=y.leeway + coarse.error)
    # A kernel may put zeros between the elements of x, and multiply those by the weights.
    return replace(y, unspecified=not np.isfinite(weight).all())


def _conv_transpose2d_gradient(
    precision: Precision, g: Array, x: Array, weight: Array, bias: Any = None, **attrs: Any
) -> list[Estimate | None]:
    products, grad = _adjoint(x, weight, **attrs), Inexact(precision, g)
    positions, results = x.size // max(len(weight), 1), g.size // max(products.windows.image[1], 1)
    found = [
        _in_parts(grad, weight, products.response, int(np.prod(weight.shape[1:])), 1),
        _in_parts(Inexact(precision, x), g, products.kernel, positions, len(x)),
        None if bias is None else _in_parts(grad, np.ones(1), products.bias, results, len(x)),
    ]
    return [None if each is None else each.estimate() for each in found]


REFERENCES = (
    Reference("conv1d", FLOATS, _conv1d, _conv1d_gradient, convolutions.conv1d),
    Reference("conv2d", FLOATS, _conv2d, _conv2d_gradient, images.conv2d),
    Reference(
        "conv_transpose2d",
        FLOATS,
        _conv_transpose2d,
        _conv_transpose2d_gradient,
        convolutions.conv_transpose2d,
    ),
)
