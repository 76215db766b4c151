"""Paddle's `pool2d`, which is every kind of pooling in one op."""

from typing import NamedTuple

import numpy as np

from opwire_judge.catalogue.precision import format_of
from opwire_kernels.dtypes import FLOATS, Array
from opwire_kernels.errors import InvalidArgument, UnsupportedDtype

from .attributes import Ints
from .layout import ImageLayout, margins_for, per_axis
from .table import Operand, cast, choice, ops, paddle_op, widened


class PoolAxis(NamedTuple):
    """The windows along the rows or the columns."""

    size: int
    window: int
    stride: int
    before: int
    after: int
    ceil_mode: bool

    @property
    def starts(self) -> Array:
        room = self.size + self.before + self.after - self.window
        count = (room + self.ceil_mode * (self.stride - 1)) // self.stride + 1
        if count < 1:
            raise InvalidArgument(f"a 'ksize' of {self.window} exceeds the size {self.size}")
        return np.arange(count) * self.stride - self.before

    @property
    def overhang(self) -> int:
        """How far the last window reaches beyond the image."""
        return max(int(self.starts[-1]) + self.window - self.size, 0)

    @property
    def is_usual(self) -> bool:
        """Whether opwire's pools have these very windows."""
        is_even = self.before == self.after <= self.window // 2
        return is_even and int(self.starts[-1]) < self.size

    def counts(self, exclusive: bool) -> Array:
        """What each window's sum is divided by. Paddle takes both margins to be the first."""
        margin = 0 if exclusive else self.before
        ends = np.minimum(self.starts + self.window, self.size + margin)
        return np.asarray(ends - np.maximum(self.starts, -margin))


@paddle_op("pool2d", "lp_pool2d")
def pool2d(
    x: Operand,
    *,
    pooling_type: str,
    ksize: Ints = (),
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    padding_algorithm: str = "EXPLICIT",
    global_pooling: bool = False,
    adaptive: bool = False,
    exclusive: bool = True,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
    norm_type: float = 2.0,
) -> Operand:
    """Only the `pooling_type` "lp" reads `norm_type`."""
    layout = ImageLayout.of(x, data_format)
    kinds = ["max", "avg"] if adaptive else ["max", "avg", "lp"]
    is_max = choice("pooling_type", pooling_type, kinds) == "max"
    if x.dtype not in FLOATS:
        raise UnsupportedDtype(f"expected floating-point images, got {x.dtype.name}")
    sizes = layout.sizes(x)
    window = sizes if global_pooling else per_axis("ksize", ksize)
    if adaptive:
        return _adaptive(x, layout, window, is_max)
    strides = per_axis("strides", strides)
    algorithm = "VALID" if global_pooling else padding_algorithm
    margins = margins_for(sizes, window, strides, paddings, algorithm)
    axes = [
        PoolAxis(size, width, stride, *pair, ceil_mode)
        for size, width, stride, pair in zip(sizes, window, strides, margins, strict=True)
    ]
    if pooling_type == "lp":
        return _norms(x, layout, axes, norm_type)
    return _windowed(x, layout, axes, is_max, exclusive)


def _norms(x: Operand, layout: ImageLayout, axes: list[PoolAxis], power: float) -> Operand:
    if not 0 < abs(power) < np.inf:
        raise InvalidArgument(f"expected a finite 'norm_type' other than 0, got {power}")
    window, strides = [each.window for each in axes], [each.stride for each in axes]
    powers = layout.padded(widened(x) ** power, [(each.before, each.overhang) for each in axes])
    sums = ops.avg_pool2d(powers, window, strides, 0, layout.name) * (window[0] * window[1])
    return cast(sums ** (1 / power), x.dtype)


def _windowed(
    x: Operand, layout: ImageLayout, axes: list[PoolAxis], is_max: bool, exclusive: bool
) -> Operand:
    rows, columns = axes
    window, strides = (rows.window, columns.window), (rows.stride, columns.stride)
    if rows.is_usual and columns.is_usual:
        arguments = x, window, strides, (rows.before, columns.before), layout.name
        if is_max:
            return ops.max_pool2d(*arguments, ceil_mode=rows.ceil_mode)
        return ops.avg_pool2d(*arguments, ceil_mode=rows.ceil_mode, count_padding=not exclusive)
    margins = [(each.before, each.overhang) for each in axes]
    if is_max:
        padded = layout.padded(x, margins, -format_of(x.dtype).largest)
        return ops.max_pool2d(padded, window, strides, 0, layout.name)
    means = ops.avg_pool2d(layout.padded(widened(x), margins), window, strides, 0, layout.name)
    shares = np.outer(*(each.counts(exclusive) / each.window for each in axes))
    shares = shares[..., None] if layout.name == "NHWC" else shares
    return cast(means / shares.astype(means.dtype), x.dtype)


def _adaptive(x: Operand, layout: ImageLayout, sizes: Ints, is_max: bool) -> Operand:
    if not is_max:
        return ops.adaptive_avg_pool2d(x, sizes, layout.name)
    for axis, count in zip(layout.axes, sizes, strict=True):
        edges = np.arange(count + 1)[:, None] * x.shape[axis]
        starts, ends = edges[:-1] // count, -(-edges[1:] // count)
        # A shorter window repeats its last pixel.
        indices = np.minimum(starts + np.arange(np.max(ends - starts)), ends - 1)
        x = ops.max(ops.take(x, indices, axis), axis + 1)
    return x
