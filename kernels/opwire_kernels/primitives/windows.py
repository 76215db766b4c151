"""Sliding windows over an image of rank 4, and their adjoint, which adds them back into one.

The windows of an image (a, b, c, d) are (a, b, window row, window column, c, d), in which the
image's two spatial axes count windows. All that falls on one part of an image then lies together.
"""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from ..dtypes import Array
from ..layout import Layout
from ..program import Shape
from .base import Library, Number, Value, ViewPrimitive, with_gradient
from .movement import padded, sliced

TAPS = (2, 3)
"""The axes that run over one window."""

_WHOLE_PACKS = 8
"""A padded row is a multiple of this many elements, so that a GPU writes it 16 bytes at a time."""


class Slide(NamedTuple):
    """Along `axis`, tap `t` of window `w` is element `w * stride + t * dilation - before`."""

    axis: int
    size: int
    stride: int
    dilation: int
    before: int
    places: int
    """How many windows there are."""

    @property
    def span(self) -> int:
        return self.dilation * (self.size - 1) + 1

    def only(self, chosen: range, origin: int = 0) -> "Slide":
        """Some of the windows, on the part of the image that starts at `origin`."""
        before = self.before + origin - chosen.start * self.stride
        return self._replace(before=before, places=len(chosen))

    def touching(self, elements: range) -> range:
        """The windows that reach into a run of the image."""
        first = -((self.span - 1 - self.before - elements.start) // self.stride)
        last = (elements.stop - 1 + self.before) // self.stride
        return range(max(first, 0), min(last + 1, self.places))


Slides: TypeAlias = tuple[Slide, Slide]
"""Down an image, and across it."""


def _windows(source: Layout, slides: Slides) -> Layout:
    shape, strides = list(source.shape), list(source.strides)
    for slide in slides:
        shape[slide.axis] = slide.places
        strides[slide.axis] *= slide.stride if slide.places > 1 else 0
    shape[2:2] = (slide.size for slide in slides)
    strides[2:2] = (source.strides[x.axis] * x.dilation if x.size > 1 else 0 for x in slides)
    return Layout(tuple(shape), tuple(strides), source.offset)


def _fold(terms: Array, out: Array, slides: Slides) -> None:
    down, across = slides
    out[...] = 0
    image = np.moveaxis(out, (down.axis, across.axis), (0, 1))
    counted = [axis if axis < 2 else axis + 2 for axis in (down.axis, across.axis)]
    terms = np.moveaxis(terms, (TAPS[0], counted[0], TAPS[1], counted[1]), range(4))
    for some_rows, rows in _runs(down, image.shape[0]):
        for some_columns, columns in _runs(across, image.shape[1]):
            image[rows, columns] += terms[*some_rows, *some_columns]


def _runs(slide: Slide, length: int) -> Iterator[tuple[tuple[int | slice, ...], slice]]:
    """Indices of (taps, windows) that fall on distinct elements, and those elements.

    A run is one tap of all windows or, if that makes fewer, all taps of one window.
    """
    by_tap = slide.size <= slide.places
    axes = [(slide.size, slide.dilation), (slide.places, slide.stride)]
    (runs, distance), (count, step) = axes if by_tap else axes[::-1]
    for run in range(runs):
        start = run * distance - slide.before
        first, stop = max(-(start // step), 0), min(-((start - length) // step), count)
        if first < stop:
            index = run, slice(first, stop)
            elements = slice(start + first * step, start + stop * step, step)
            yield index if by_tap else index[::-1], elements


_WINDOWS = ViewPrimitive("windows", _windows)
FOLD = Library(
    "fold",
    _fold,
    lambda layout: True,
    converts=True,
    vjp=lambda g, y, terms, slides: (windows(g, slides, 0),),
)
"""Floats shaped as windows -> an image: each element is the sum of the taps that fall on it."""


def windows(x: Value, slides: Slides, fill: Number) -> Value:
    """The windows of `x`, with `fill` beyond its edges."""
    reached, widths = {}, [(0, 0)] * 4
    for slide in slides:
        start, length = -slide.before, (slide.places - 1) * slide.stride + slide.span
        inside = range(x.shape[slide.axis])[max(start, 0) : max(start + length, 0)]
        reached[slide.axis] = slice(inside.start, inside.stop)
        ahead = min(max(slide.before, 0), length)
        widths[slide.axis] = ahead, length - ahead - len(inside)
    part = sliced(x, reached)
    if any(map(any, widths)) and 3 in reached:
        ahead, behind = widths[3]
        widths[3] = ahead, behind + -(ahead + part.shape[3] + behind) % _WHOLE_PACKS
    view = _WINDOWS(padded(part, widths, fill), slides=slides)
    return with_gradient(view, [x], lambda g: [folded(g, slides, x.shape)])


def folded(terms: Value, slides: Slides, shape: Shape) -> Value:
    """The adjoint of `windows`, for an image of `shape`."""
    return Value(FOLD, [terms], shape, terms.dtype, {"slides": slides})
