"""Samples for ops that read or add by index."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from opwire_kernels.dtypes import INT32, INT64, Array
from opwire_kernels.program import Shape

from . import models, rows
from .draw import Draw, Sample
from .layouts import crossed, every_layout

Geometry = tuple[Shape, Shape, int]
"""The shapes of x and of the indices, and the axis."""

_PICKS: tuple[Geometry, ...] = (
    ((5, 7), (5, 9), -1),
    ((3, 4, 5), (3, 6, 5), 1),
    *(((4, 4, 4), (4, 4, 4), axis) for axis in (0, -2, 2)),
    ((3,), (11,), 0),
    ((6, 33), (6, 1), 1),
    ((6, 3), (1, 4), 1),
    ((1, 5, 3), (4, 2, 1), 1),
    ((1, 1), (1, 1), 0),
    ((3, 67), (3, 1031), 1),
    ((4, 3), (4, 0), 1),
    ((0, 3), (0, 2), 1),
)
_ENTRIES: tuple[Geometry, ...] = (
    ((5, 7), (9,), 0),
    ((3, 4, 5), (6,), 1),
    *(((4, 4, 4), (4,), axis) for axis in (0, -2, -1)),
    ((3,), (11,), 0),
    ((6, 3), (), 0),
    ((1, 2), (3,), 0),
    ((300, 33), (70,), 0),
    ((3, 67), (1031,), 1),
    ((4, 3), (0,), 0),
    ((0, 3), (2,), 1),
)
_ELEMENTS: tuple[Geometry, ...] = (
    ((5, 7), (9, 7), 0),
    ((3, 4, 5), (2, 6, 4), 1),
    *(((4, 4, 4), (4, 4, 4), axis) for axis in (0, -2, -1)),
    ((3,), (11,), 0),
    ((6, 33), (1, 5), 1),
    ((6, 3), (4, 1), 0),
    ((1, 1), (1, 1), 0),
    ((3, 67), (3, 1031), 1),
    ((4, 3), (0, 3), 0),
    ((0, 3), (0, 2), 1),
)


def _indices(draw: Draw, shape: Shape, size: int, lowest: int) -> Array:
    """Random ones, with both ends and a repeat among them."""
    indices = draw.integers(shape, lowest, max(size - 1, 0))
    indices.reshape(-1)[:3] = [size - 1, lowest, size - 1][: indices.size]
    return indices.astype(draw.choice([INT64, INT64, INT32]))


def take_along_axis(draw: Draw) -> Iterator[Sample]:
    def sample(shape: Shape, picks: Shape, axis: int, negative: bool = False) -> Sample:
        indices = _indices(draw, picks, shape[axis], -shape[axis] * negative)
        return Sample("repeated indices", [draw.ordinary(shape), indices], {"axis": axis})

    yield sample(*_PICKS[0])
    yield replace(sample(*_PICKS[1], negative=True), label="negative indices")
    yield from crossed(draw, itertools.starmap(sample, _PICKS[1:]))
    yield from every_layout(sample((4, 5, 6), (4, 3, 6), 1))
    special = [draw.mixed((40, 9)), _indices(draw, (70, 9), 40, 0)]
    yield Sample("special values", special, {"axis": 0}, upstream=False)
    yield sample((70001,), (66001,), 0)
    if draw.is_float:
        upstream = rows.arranged(draw, [rows.balanced, rows.constant(1)], (2, 4099), [1])
        inputs = [draw.ordinary((2, 3)), np.ones((2, 4099), INT64)]
        yield Sample("one index, often", inputs, {}, upstream)
    yield replace(sample((8, 512), (8, 512), -1), typical=True)
    if draw.real_sizes:
        yield from (sample((4, width), (4, 50), -1) for width in models.VOCABULARIES)
        yield sample((models.MANY_ROWS, 8), (models.MANY_ROWS, 2), -1)


def _adding(
    draw: Draw,
    geometries: tuple[Geometry, ...],
    sample: Callable[..., Sample],
    by_rows: Callable[[Shape, int], Geometry],
) -> Iterator[Sample]:
    """`by_rows` gives the geometry that adds so many rows to a matrix."""
    yield from crossed(draw, (sample(draw.ordinary, *each) for each in geometries))
    yield from every_layout(sample(draw.ordinary, *geometries[1]))
    special = sample(draw.mixed, *by_rows((40, 9), 30))
    yield replace(special, label="special values", upstream=False)
    yield sample(draw.ordinary, *by_rows((70001, 1), 66001))
    for count in (300, 4099, *[140001] * draw.real_sizes):
        x, indices, _ = sample(draw.tied, *by_rows((3, 2), count)).inputs
        assert indices is not None
        made = [rows.balanced, rows.constant(1)] if draw.is_float else [rows.anything]
        updates = rows.arranged(draw, made, (count, 2), [0])
        yield Sample("one index, often", [x, np.ones_like(indices), updates])
    yield replace(sample(draw.ordinary, *by_rows((24, 512), 16)), typical=True)
    for shape, count in (
        ((1000, 768), 300),
        ((40, 5120), 33),
        ((128256, 2), 4096),
    ) * draw.real_sizes:
        yield replace(sample(draw.ordinary, *by_rows(shape, count)), label="a model's table")


def index_add(draw: Draw) -> Iterator[Sample]:
    def sample(values: Callable[[Shape], Array], shape: Shape, picks: Shape, axis: int) -> Sample:
        indices, sizes = _indices(draw, picks, shape[axis], 0), list(shape)
        sizes[axis] = indices.size
        inputs = [values(shape), indices, values(tuple(sizes))]
        return Sample("repeated indices", inputs, {"axis": axis})

    return _adding(draw, _ENTRIES, sample, lambda shape, count: (shape, (count,), 0))


def scatter_add(draw: Draw) -> Iterator[Sample]:
    def sample(values: Callable[[Shape], Array], shape: Shape, picks: Shape, axis: int) -> Sample:
        inputs = [values(shape), _indices(draw, picks, shape[axis], 0), values(picks)]
        return Sample("repeated indices", inputs, {"axis": axis})

    yield from _adding(draw, _ELEMENTS, sample, lambda shape, count: (shape, (count, shape[1]), 0))
    inputs = [draw.ordinary((4, 5)), _indices(draw, (3, 4), 5, 0), draw.ordinary((5, 6))]
    # PyTorch's autograd takes only updates of the indices' shape.
    yield Sample("spare updates", inputs, {"axis": 1}, upstream=False)
    yield Sample("spare updates", inputs, {"axis": 1}, places_only=True)
