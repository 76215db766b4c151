"""Rows of values, each made to expose one kind of fault in an op that reduces along them."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from opwire_kernels.dtypes import FLOAT16, Array, compute_dtype
from opwire_kernels.program import Shape

from ..precision import format_of, ulp
from .draw import Draw

Row: TypeAlias = Callable[[Draw, int], Array]
"""Makes one row of a given width, which is at least 1."""


def arranged(draw: Draw, rows: Sequence[Row], shape: Shape, axes: Sequence[int]) -> Array:
    """A tensor whose slices along `axes` are made by `rows`, in turn."""
    inner = sorted(axis % len(shape) for axis in axes)
    order = [axis for axis in range(len(shape)) if axis not in inner] + inner
    width = math.prod(shape[axis] for axis in inner)
    if 0 in shape:
        return np.zeros(shape, draw.dtype)
    count = math.prod(shape) // width
    # Beyond a prime number of rows, they repeat.
    made = [draw.tensor(rows[row % len(rows)](draw, width)) for row in range(min(count, 37))]
    matrix = np.resize(np.stack(made), (count, width))
    return matrix.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))


def ordinary(draw: Draw, width: int) -> Array:
    return draw.ordinary((width,))


def anything(draw: Draw, width: int) -> Array:
    return np.resize(draw.anything((min(width, 1009),)), width)


def tied(draw: Draw, width: int) -> Array:
    return draw.tied((width,))


def constant(value: float) -> Row:
    return lambda draw, width: np.full(width, draw.tensor(value))


def between(low: int, high: int) -> Row:
    return lambda draw, width: draw.integers((width,), low, high)


def scaled(scale: float, offset: float = 0.0) -> Row:
    return lambda draw, width: _bell(draw, width) * scale + offset


def ramp(start: float, stop: float) -> Row:
    """A maximum that keeps moving, for kernels that rescale as they go."""
    return lambda draw, width: start + (stop - start) / width * np.arange(width)


def marked(background: Row, value: float, *places: str) -> Row:
    """`background`, with `value` at each of "first", "last", "tail" and "anywhere" named."""

    def row(draw: Draw, width: int) -> Array:
        values = draw.tensor(background(draw, width))
        for place in places:
            low = {"last": width - 1, "tail": max(width - 32, 0)}.get(place, 0)
            values[0 if place == "first" else draw.integer(low, width - 1)] = draw.tensor(value)
        return values

    return row


def ending(background: Row, *last: float) -> Row:
    """`background`, and then these values."""
    return lambda draw, width: np.concatenate([background(draw, width - len(last)), last])


def masked(draw: Draw, width: int) -> Array:
    """Whole blocks of -inf before the first number, as a mask leaves them."""
    return np.where(np.arange(width) < width * 2 // 3, -np.inf, _bell(draw, width))


def sparse(draw: Draw, width: int) -> Array:
    """So few terms that the budget stays tight however long the row, at both ends too."""
    places = [0, width - 1, *draw.integers((4,), 0, width - 1)]
    values = np.zeros(width)
    values[places] = draw.uniform((6,), 1, 2)
    return values


def whole(draw: Draw, width: int) -> Array:
    """Positive integers, as large as still sum exactly in any order."""
    room = 2 ** format_of(compute_dtype(draw.dtype)).digits // (2 * width)
    largest = max(
        min(room, 2 ** format_of(draw.dtype).digits, 2000 if draw.dtype == FLOAT16 else room), 1
    )
    return np.resize(draw.integers((min(width, 4093),), 1, largest), width).astype(np.float64)


def fractions(draw: Draw, width: int) -> Array:
    """Small terms of one sign. Millions of them sum exactly in float32, and within float16."""
    return np.asarray(np.resize(draw.integers((min(width, 4093),), 1, 3), width) / 256)


def balanced(draw: Draw, width: int) -> Array:
    """Exactly summable, with huge partial sums and a total so small that one term shows in it."""
    if width < 3:
        return whole(draw, width)
    rising = whole(draw, width)[: (width - 1) // 2]
    return np.concatenate([rising, -np.roll(rising, 7), np.ones(2 - width % 2)])


def nearly_constant(draw: Draw, width: int) -> Array:
    """A tiny spread on an offset that still sums exactly: hard on a variance in one pass."""
    room = format_of(compute_dtype(draw.dtype)).digits - width.bit_length() - 1
    offset = 2.0 ** min(format_of(draw.dtype).digits, room) - draw.integer(2, 9)
    return np.where(np.arange(width) == draw.integer(0, width - 1), offset + 1, offset)


def neighbours(draw: Draw, width: int) -> Array:
    """Values so close that a narrower type, or a float for an integer, cannot tell them apart."""
    steps = draw.integers((width,), 0, 5)
    if not draw.is_float:
        return draw.tensor(np.iinfo(draw.dtype).max) - draw.tensor(steps)
    return np.asarray(1.5 + steps * ulp(np.array(1.5), draw.dtype))


def subnormal(draw: Draw, width: int) -> Array:
    return draw.integers((width,), 1, 100) * format_of(draw.dtype).subnormal


def factors(draw: Draw, width: int) -> Array:
    """Terms whose product stays in range in any order."""
    if not draw.is_float:
        return np.asarray(draw.integers((width,), -4, 4) * 2 + 1)
    values = draw.signs((width,)).astype(np.float64)
    places = [0, width - 1, *draw.integers((10,), 0, width - 1)]
    values[places] *= draw.uniform((12,), 0.6, 1.6)
    return values


def near_one(draw: Draw, width: int) -> Array:
    return 1 + _bell(draw, width) * min(0.1, 4 / width)


def summable(draw: Draw, shape: Shape) -> Array:
    """An upstream gradient whose sums down the first axis are exact, so that one lost row shows."""
    return arranged(draw, [balanced, sparse, fractions], shape, [0])


def behind(gap: float) -> Row:
    """Logits of which the first is 0, and far ahead. The others count only all together."""
    return marked(constant(-gap), 0, "first")


def leaning(draw: Draw, x: Array) -> Array:
    """An upstream gradient that is large where `x` is, and whose mean is not 0.

    Under a random one, the sums along a long row that a gradient subtracts are too small to show.
    """
    bell = np.resize(draw.bell((min(x.size, 16381),)), x.shape)
    return draw.tensor(bell / 2 + 1 + np.clip(x.astype(np.float64), -3, 3) / 2)


def _bell(draw: Draw, width: int) -> Array:
    return np.resize(draw.bell((min(width, 4093),)), width)
