"""Samples for ops that move elements without arithmetic."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opwire_kernels.dtypes import BOOL, INT32, INT64, RECORDS, Array
from opwire_kernels.program import Shape

from . import models, rows
from .draw import Draw, Sample
from .layouts import crossed, every_layout

Call = tuple[Sequence[Shape], dict[str, Any]]
"""The shapes of the inputs, and the attributes."""

_REAL_MATRICES = ((72, 4096), (3, 128256), (1152, 640), (models.MANY_ROWS, 8))
_REAL_JOINS: tuple[tuple[Sequence[Shape], int], ...] = (
    ([(9, 4096), (9, 1024), (9, 1024)], -1),
    ([(2, 4, 130, 128), (2, 4, 1, 128)], 2),
)
_REAL_TABLES: tuple[tuple[Shape, Shape], ...] = (
    ((128256, 8), (2, 2048)),
    ((1000, 768), (4, 128)),
    ((40, 5120), (33,)),
    ((24, 12288), (9,)),
    ((32000, 8), (models.MANY_ROWS,)),
)


def _moving(draw: Draw, calls: Sequence[Call], sized: Callable[[Shape], Call]) -> Iterator[Sample]:
    """`sized` gives a call on a matrix of about a given shape."""

    def sample(label: str, call: Call, values: Callable[[Shape], Array]) -> Sample:
        return Sample(label, [values(shape) for shape in call[0]], call[1])

    def special(shape: Shape) -> Array:
        return np.resize(draw.shuffled(np.concatenate([draw.specials, draw.anything((9,))])), shape)

    yield replace(sample("special values", calls[0], special), upstream=False)
    yield from crossed(draw, (sample("geometry", call, draw.ordinary) for call in calls))
    for call in calls[1:4]:
        yield replace(sample("special values", call, special), upstream=False)
    yield from every_layout(sample("layout", calls[0], draw.ordinary))
    yield sample("many tiles", sized((263, 259)), draw.ordinary)
    yield replace(sample("large", sized((1031, 1019)), draw.mixed), upstream=False)
    yield replace(sample("typical values", sized((16, 512)), draw.ordinary), typical=True)
    for shape in _REAL_MATRICES if draw.real_sizes else ():
        yield sample("a model's matrix", sized(shape), draw.ordinary)


def _calls(name: str, *pairs: tuple[Shape, Any]) -> list[Call]:
    return [([shape], {name: value}) for shape, value in pairs]


def reshape(draw: Draw) -> Iterator[Sample]:
    calls = _calls(
        "shape",
        ((3, 4, 5), (10, 6)),
        ((6, 6), (-1,)),
        ((24,), (2, -1, 3)),
        ((2, 3, 4), (4, 3, 2)),
        ((5, 7), (5, 7)),
        ((3, 1, 4), (1, 3, 4, 1)),
        ((1, 1), ()),
        ((), (1, 1)),
        ((0, 3), (3, 0)),
        ((2, 0), (-1, 5)),
        ((33, 31), (31, 33)),
        ((48,), (2, 1, 2, 1, 3, 2, 1, 2)),
    )
    return _moving(draw, calls, lambda shape: ([shape], {"shape": shape[::-1]}))


def transpose(draw: Draw) -> Iterator[Sample]:
    calls = _calls(
        "axes",
        ((3, 4, 5), (1, 2, 0)),
        ((33, 65), None),
        ((2, 3, 4), None),
        ((32, 32), (1, 0)),
        *(((3, 3, 3), axes) for axes in itertools.permutations(range(3))),
        ((2, 3, 4, 5), (0, 2, 3, 1)),
        ((2, 3, 4), (-1, 0, -2)),
        ((3, 17, 35), (0, 2, 1)),
        ((7,), None),
        ((), None),
        ((0, 3), None),
        ((4, 1, 3), (1, 2, 0)),
        ((2, 3, 1, 2, 2, 1, 3, 2), (7, 0, 5, 3, 1, 6, 2, 4)),
    )
    yield from _moving(draw, calls, lambda shape: ([shape], {}))
    for axes in ((0, 2, 1, 3), (0, 2, 3, 1), (0, 1, 3, 2)) if draw.real_sizes else ():
        yield Sample("a model's heads", [draw.ordinary((2, 72, 12, 64))], {"axes": axes})


def broadcast_to(draw: Draw) -> Iterator[Sample]:
    calls = _calls(
        "shape",
        ((7, 1, 9), (2, 7, 3, 9)),
        ((5,), (5, 5)),
        ((5, 1), (5, 5)),
        ((), (3, 4)),
        ((), ()),
        ((1,), (1031,)),
        ((3, 4), (3, 4)),
        ((1, 3, 1), (3, 3, 3)),
        ((3,), (1, 1, 3)),
        ((1, 3), (0, 3)),
        ((0,), (2, 0)),
        ((33, 1), (33, 67)),
    )
    yield from _moving(draw, calls, lambda shape: ([(shape[0], 1)], {"shape": shape}))
    if draw.is_float:
        upstream = rows.arranged(draw, [rows.balanced, rows.constant(1)], (4099, 2), [0])
        yield Sample("long gradient", [draw.ordinary((2,))], {"shape": (4099, 2)}, upstream)


def flip(draw: Draw) -> Iterator[Sample]:
    calls = _calls(
        "axis",
        ((3, 4, 5), 1),
        ((3, 4, 5), None),
        ((4, 4, 4), (0, 2)),
        ((5, 33), -1),
        ((4, 4), 0),
        ((2, 3, 4, 5), (-1, 1)),
        ((1031,), 0),
        ((3, 16), 1),
        ((3, 1), 1),
        ((0, 3), 0),
        ((), None),
    )
    return _moving(draw, calls, lambda shape: ([shape], {"axis": 0}))


def concat(draw: Draw) -> Iterator[Sample]:
    pairs: list[tuple[Sequence[Shape], int]] = [
        ([(3, 2, 5), (3, 4, 5), (3, 1, 5)], 1),
        ([(5, 7), (5, 9)], -1),
        ([(33,), (1,), (70,)], 0),
        *(([(3, 3, 3)] * 2, axis) for axis in (0, 1, 2, -2)),
        ([(4, 5)], 0),
        ([(2, 0), (2, 3), (2, 0), (2, 1)], 1),
        ([(0, 2), (0, 3)], 1),
        ([(2, 8), (2, 16)], 1),
        ([(2, 1 + each % 3) for each in range(35)], 1),
    ]
    calls: list[Call] = [(shapes, {"axis": axis}) for shapes, axis in pairs]
    yield from _moving(draw, calls, lambda shape: ([shape, (shape[0], 3)], {"axis": 1}))
    for shapes, axis in _REAL_JOINS if draw.real_sizes else ():
        yield Sample("a model's tensors", list(map(draw.ordinary, shapes)), {"axis": axis})


def stack(draw: Draw) -> Iterator[Sample]:
    triples: list[tuple[Shape, int, int]] = [
        ((3, 4, 5), 3, 1),
        ((5, 7), 2, -1),
        ((33,), 4, 0),
        *(((3, 3), 3, axis) for axis in (0, 1, 2, -2, -3)),
        ((), 3, 0),
        ((4, 5), 1, 1),
        ((2, 0), 2, 1),
        ((2, 8), 35, 1),
    ]
    calls: list[Call] = [([shape] * count, {"axis": axis}) for shape, count, axis in triples]
    return _moving(draw, calls, lambda shape: ([(shape[0] // 2, shape[1])] * 2, {"axis": 1}))


def split(draw: Draw) -> Iterator[Sample]:
    triples: list[tuple[Shape, Any, int]] = [
        ((3, 7, 5), (2, 4, 1), 1),
        ((5, 16), 6, -1),
        ((104,), (33, 1, 70), 0),
        *(((4, 4, 4), 2, axis) for axis in (0, 1, 2, -2)),
        ((4, 5), 9, 0),
        ((2, 4), (0, 3, 0, 1), 1),
        ((0, 5), (2, 3), 1),
        ((0, 5), 2, 0),
        ((2, 24), (8, 16), 1),
        ((2, 35), 1, 1),
    ]
    calls: list[Call] = [
        ([shape], {"sizes": sizes, "axis": axis}) for shape, sizes, axis in triples
    ]
    yield from _moving(
        draw, calls, lambda shape: ([shape], {"sizes": shape[1] * 3 // 8, "axis": 1})
    )
    if draw.real_sizes:
        attrs = {"sizes": (4096, 1024, 1024), "axis": -1}
        yield Sample("a model's projections", [draw.ordinary((2, 9, 6144))], attrs)


def tile(draw: Draw) -> Iterator[Sample]:
    calls = _calls(
        "reps",
        ((3, 4, 5), (2, 1, 3)),
        ((5, 7), (3,)),
        ((33,), (2, 3)),
        ((3, 3), (2, 2)),
        ((3, 1), (1, 67)),
        ((4, 5), (1, 1)),
        ((), (3,)),
        ((2, 3), ()),
        ((2, 3), (0, 2)),
        ((0, 3), (2, 2)),
        ((2, 1, 2, 2, 1, 2, 2, 2), (2, 2, 1, 2, 1, 2, 1, 2)),
    )
    yield from _moving(draw, calls, lambda shape: ([(shape[0] // 2, shape[1])], {"reps": (2, 1)}))
    if draw.is_float:
        upstream = rows.arranged(draw, [rows.balanced, rows.constant(1)], (4099, 2), [0])
        yield Sample("long gradient", [draw.ordinary((1, 2))], {"reps": (4099, 1)}, upstream)


def triangle(draw: Draw) -> Iterator[Sample]:
    calls = _calls(
        "k",
        ((3, 6, 7), 0),
        ((9, 5), -2),
        ((5, 33), 3),
        *(((4, 4, 4), k) for k in (-4, -3, -1, 0, 1, 3, 4)),
        ((2, 3, 1, 5), 1),
        ((5, 1), -1),
        ((1, 1), 0),
        ((3, 4), 2**32),
        ((3, 4), -(2**32)),
        ((0, 3), 0),
        ((2, 3, 0), 0),
    )
    return _moving(draw, calls, lambda shape: ([shape], {"k": 1}))


def slice_(draw: Draw) -> Iterator[Sample]:
    def call(shape: Shape, *cuts: slice) -> Call:
        attrs = {
            "starts": tuple(cut.start for cut in cuts),
            "stops": tuple(cut.stop for cut in cuts),
        }
        if any(cut.step for cut in cuts):
            return [shape], attrs | {"steps": tuple(cut.step or 1 for cut in cuts)}
        return [shape], attrs

    at = np.s_
    calls = [
        call((5, 6, 7), *at[1:4, :5:2, 2:]),
        call((9, 9), *at[-7:-1, -4:]),
        call((8, 9), *at[::-1, 7:1:-2]),
        call((5, 5, 5), at[1:3]),
        call((6, 7), *at[-99:99, 2:99]),
        call((6, 7), *at[99:-99:-1, -2::-3]),
        call((1031,), at[1:-1]),
        call((70,), at[3::4]),
        call((4, 33), *at[:, 1:]),
        call((4, 5), *at[:, :]),
        call((5, 4), *at[3:2, 1:]),
        call((5, 4), *at[:0, 0:]),
        call((5,), at[4:0:-9]),
        call((0, 4), *at[:, 1:3]),
    ]
    return _moving(draw, calls, lambda shape: call(shape, *at[1:, 2:-1]))


def pad(draw: Draw) -> Iterator[Sample]:
    values: list[Any] = [True] if draw.dtype == BOOL else [7]
    if draw.is_float:
        values = [-1.5, 0.1, -math.inf if RECORDS[draw.dtype].has_infinity else -300]
    elif draw.dtype != BOOL:
        values.append(int(np.iinfo(draw.dtype).max) - 2)
    geometries = [
        ((3, 4, 5), ((1, 0), (0, 2), (3, 1))),
        ((7, 7), ((1, 2), (3, 0))),
        ((33,), ((5, 70),)),
        ((2, 2, 3, 3), ((0, 0), (0, 0), (1, 1), (1, 1))),
        ((3, 4), ((0, 0), (0, 0))),
        ((4, 4), ((2, 0), (0, 0))),
        ((0, 3), ((1, 1), (0, 2))),
        ((1,), ((0, 4),)),
    ]
    calls: list[Call] = [
        ([shape], {"widths": widths, "value": value})
        for (shape, widths), other in zip(geometries, itertools.cycle(values), strict=False)
        for value in (other, 0)
    ]
    return _moving(draw, calls, lambda shape: ([shape], {"widths": ((1, 2), (3, 4))}))


def take(draw: Draw) -> Iterator[Sample]:
    index_types = itertools.cycle([INT64, INT32, INT64])

    def sample(
        label: str, values: Callable[[Shape], Array], shape: Shape, picks: Shape, axis: int
    ) -> Sample:
        size = shape[axis]
        indices = draw.integers(picks, -size, max(size - 1, 0))
        indices.reshape(-1)[:4] = [-1, size - 1, -size, size - 1][: indices.size]
        return Sample(label, [values(shape), indices.astype(next(index_types))], {"axis": axis})

    ordinary = functools.partial(sample, "repeated and negative indices", draw.ordinary)
    geometries: list[tuple[Shape, Shape, int]] = [
        ((5, 7), (9,), 0),
        ((3, 4, 5), (2, 3), 1),
        ((4, 4, 4), (4,), -1),
        ((4, 4, 4), (4,), -2),
        ((3,), (11,), 0),
        ((6, 3), (), 0),
        ((2, 6), (), 1),
        ((5,), (), 0),
        ((1, 2), (3,), 0),
        ((300, 33), (2, 5, 7), 0),
        ((3, 67), (1031,), 1),
        ((4, 3), (0,), 0),
        ((0, 3), (2,), 1),
    ]
    yield from crossed(draw, itertools.starmap(ordinary, geometries))
    yield from every_layout(ordinary((4, 5, 6), (3, 4), 1))
    yield replace(sample("special values", draw.mixed, (40, 9), (70,), 0), upstream=False)
    yield replace(sample("large", draw.mixed, (70001, 2), (66001,), 0), upstream=False)
    yield sample("many indices", draw.ordinary, (70001,), (66001,), 0)
    if draw.is_float:
        upstream = rows.arranged(draw, [rows.balanced, rows.constant(1)], (4099, 2), [0])
        yield Sample(
            "one index, often", [draw.ordinary((3, 2)), np.ones(4099, INT64)], {}, upstream
        )
    yield replace(ordinary((24, 512), (2, 8), 0), typical=True)
    for shape, picks in _REAL_TABLES if draw.real_sizes else ():
        yield sample("a model's embedding", draw.ordinary, shape, picks, 0)
    if draw.real_sizes and draw.is_float:
        inputs = [draw.ordinary((1000, 128)), np.zeros(2304, INT64)]
        yield Sample("a model's padding token", inputs, {}, rows.summable(draw, (2304, 128)))
