"""Paddle's convolutions and interpolations."""

from collections.abc import Callable

import numpy as np

from opwire_kernels.dtypes import Array
from opwire_kernels.errors import InvalidArgument

from .attributes import Floats, Ints
from .layout import ImageLayout, Margins, even_part, is_same, margins_for, per_axis
from .table import Operand, cast, choice, define, ops, paddle_op, widened


def _geometry(
    sizes: Ints, filter: Operand, strides: Ints, dilations: Ints, paddings: Ints, algorithm: str
) -> tuple[Ints, Ints, Margins]:
    """The strides, dilations and margins. Paddle drops the dilations under "SAME"."""
    if filter.ndim != 4:
        raise InvalidArgument(f"expected a Filter of rank 4, got shape {filter.shape}")
    strides = per_axis("strides", strides)
    dilations = (1, 1) if is_same(algorithm) else per_axis("dilations", dilations)
    return strides, dilations, margins_for(sizes, filter.shape[2:], strides, paddings, algorithm)


@paddle_op("conv2d", loose_in_float64=True)
@paddle_op("depthwise_conv2d")
def conv2d(
    input: Operand,
    filter: Operand,
    bias: Operand = None,
    *,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    padding_algorithm: str = "EXPLICIT",
    dilations: Ints = (1, 1),
    groups: int = 1,
    data_format: str = "NCHW",
    fuse_relu_before_depthwise_conv: bool = False,
) -> Operand:
    layout = ImageLayout.of(input, data_format)
    strides, dilations, margins = _geometry(
        layout.sizes(input), filter, strides, dilations, paddings, padding_algorithm
    )
    padding, rest = even_part(margins)
    x = layout.padded(ops.relu(input) if fuse_relu_before_depthwise_conv else input, rest)
    return ops.conv2d(x, filter, bias, strides, padding, dilations, groups, layout.name)


@paddle_op("depthwise_conv2d_transpose", loose_in_float64=True)
@paddle_op("conv2d_transpose")
def conv2d_transpose(
    input: Operand,
    filter: Operand,
    *,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    output_padding: Ints = (),
    output_size: Ints = (),
    padding_algorithm: str = "EXPLICIT",
    dilations: Ints = (1, 1),
    groups: int = 1,
    data_format: str = "NCHW",
) -> Operand:
    layout = ImageLayout.of(input, data_format)
    sizes = layout.sizes(input)
    strides, dilations, margins = _geometry(
        sizes, filter, strides, dilations, paddings, padding_algorithm
    )
    reach = np.multiply(np.subtract(filter.shape[2:], 1), dilations) + 1
    plain = np.multiply(np.subtract(sizes, 1), strides) + reach - np.sum(margins, 1)
    extra = _extra_size(plain, strides, output_padding, output_size)
    padding, rest = even_part([(a, b - more) for (a, b), more in zip(margins, extra, strict=True)])
    y = ops.conv_transpose2d(
        input, filter, None, strides, padding, 0, groups, dilations, layout.name
    )
    return layout.padded(y, [(-before, -after) for before, after in rest])


def _extra_size(plain: Array, strides: Ints, output_padding: Ints, output_size: Ints) -> list[int]:
    """How many rows and columns a transposed convolution gives beyond the `plain` numbers."""
    name, given = (
        ("output_size", output_size) if output_size else ("output_padding", output_padding)
    )
    if len(given) not in (0, 2):
        raise InvalidArgument(f"expected {name!r} as two integers, got {given}")
    extra = np.subtract(given, plain) if output_size else np.array(given or (0, 0))
    if min(extra) < 0 or (output_size and any(extra >= strides)):
        raise InvalidArgument(f"{name}={given} does not suit a result of {plain.tolist()}")
    return list(extra.tolist())


def _blended(x: Operand, axis: int, positions: Array) -> Operand:
    """Interpolates linearly at `positions` along `axis`."""
    last = x.shape[axis] - 1
    low = np.minimum(positions.astype(np.int64), last)
    share = (positions - low).reshape([-1] + [1] * (x.ndim - 1 - axis))
    before, after = (ops.take(x, at, axis) for at in (low, np.minimum(low + 1, last)))
    return before * (1 - share).astype(x.dtype) + after * share.astype(x.dtype)


def _sampled(x: Operand, axes: Ints, grids: list[Array], method: str) -> Operand:
    y = x if method == "nearest" else widened(x)
    for axis, grid in zip(axes, grids, strict=True):
        if method == "nearest":
            y = ops.take(y, np.minimum(grid.astype(np.int64), x.shape[axis] - 1), axis)
        else:
            y = _blended(y, axis, grid)
    return cast(y, x.dtype)


def _grid(old: int, new: int, step: float, method: str, corners: bool, centres: bool) -> Array:
    """Where along an axis of `old` pixels each of `new` ones lies."""
    if new == 1:
        return np.zeros(1)
    if corners:
        return np.arange(new) * ((old - 1) / (new - 1)) + (0.5 if method == "nearest" else 0)
    return np.maximum((np.arange(new) + 0.5) * step - 0.5, 0) if centres else np.arange(new) * step


def _interpolation(method: str, steps_by_scale: bool) -> Callable[..., Operand]:
    def definition(
        x: Operand,
        *,
        out_h: int = 0,
        out_w: int = 0,
        out_d: int = 0,
        scale: Floats = (),
        out_size: Ints = (),
        size: Ints = (),
        interp_method: str = method,
        align_corners: bool = True,
        align_mode: int = 1,
        data_layout: str = "NCHW",
    ) -> Operand:
        """`out_d` is for volumes, and images do not read it."""
        choice("interp_method", interp_method, [method])
        layout = ImageLayout.of(x, data_layout)
        old = layout.sizes(x)
        factors = (scale[0], scale[-1]) if scale and min(scale) > 0 and not size else ()
        scaled = [int(n * factor) for n, factor in zip(old, factors, strict=False)]
        new = per_axis("the new size", size or out_size or scaled or (out_h, out_w))
        ratios = [a / b for a, b in zip(old, new, strict=True)]
        steps = [1 / each for each in factors] if factors and steps_by_scale else ratios
        centres = method == "bilinear" and choice("align_mode", align_mode, [0, 1]) == 0
        is_usual = steps == ratios and (centres or method == "nearest") and min(new) > 1
        if is_usual and not align_corners:
            return ops.resize(x, new, method, layout.name)
        axes = zip(old, new, steps, strict=True)
        grids = [_grid(*each, method, align_corners, centres) for each in axes]
        return _sampled(x, layout.axes, grids, method)

    return definition


define("nearest_interp", _interpolation("nearest", False))
define("nearest_interp_v2", _interpolation("nearest", True))
define("bilinear_interp", _interpolation("bilinear", False), loose_in_float64=True)
define("bilinear_interp_v2", _interpolation("bilinear", True), loose_in_float64=True)
