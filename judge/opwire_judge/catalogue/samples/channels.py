"""Samples for the norms whose statistics pool a group of channels, or a channel over a batch."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opwire_kernels.dtypes import Array
from opwire_kernels.program import Shape

from . import rows
from .draw import Draw, Sample
from .layouts import crossed, every_layout
from .reductions import for_spreads

Geometry = tuple[Shape, int]
"""A shape with the channels second, and a number of groups."""

_FORMATS = ("NCHW", "NHWC")
_SMALL: tuple[Geometry, ...] = (
    ((3, 6, 4, 5), 3),
    ((4, 4, 4, 4), 2),
    ((5, 6), 2),
    ((2, 7, 3), 1),
    ((2, 7, 3), 7),
    ((2, 4, 2, 3, 5), 2),
    ((3, 8, 1, 1), 4),
    ((2, 33, 3, 11), 11),
    ((2, 32, 8, 8), 8),
    ((1, 3, 37, 41), 3),
)
_TYPICAL: tuple[tuple[Shape, int, str], ...] = (
    ((2, 8, 512), 4, "NCHW"),
    ((2, 1024, 8), 8, "NHWC"),
)
_REAL: tuple[Geometry, ...] = (
    ((2, 320, 16, 16), 32),
    ((1, 1280, 8, 8), 32),
    ((2, 64, 28, 28), 64),
    ((1, 4, 192, 192), 1),
    ((66000, 4), 1),
)


def _pooling(
    draw: Draw,
    arrange: Callable[[Sequence[rows.Row], Shape, int], Array],
    attributes: Callable[[int], dict[str, Any]],
) -> Iterator[Sample]:
    """`arrange` makes a tensor in which each set of elements that share statistics is one row."""
    kinds = for_spreads(draw)
    plain = [rows.ordinary, rows.scaled(2, 1), rows.scaled(3e-3)]
    present = itertools.cycle([(1, 1), (1, 1), (0, 0), (1, 0), (0, 1)])
    epsilons = itertools.cycle([1e-5, 1e-2, 1e-5])

    def sample(
        label: str, made: Sequence[rows.Row], shape: Shape, groups: int, form: str
    ) -> Sample:
        x = arrange(made, shape, groups)
        affine = [draw.ordinary(shape[1:2]) if wanted else None for wanted in next(present)]
        attrs = {"eps": next(epsilons), "data_format": form, **attributes(groups)}
        return Sample(label, [np.moveaxis(x, 1, -1) if form == "NHWC" else x, *affine], attrs)

    finite, special = kinds.differentiable, kinds.special
    for form in _FORMATS:
        yield sample("hard values", finite, (2, 12, 5, 7), 6, form)
        yield replace(sample("special values", special, (2, 14, 3), 7, form), upstream=False)
    small = itertools.product(_SMALL, _FORMATS)
    yield from crossed(draw, (sample("channels", plain, *each, form) for each, form in small))
    for form in _FORMATS:
        yield from every_layout(sample("layout", plain, *_SMALL[1], form))
        yield sample("long hard values", finite, (1, 12, 2050), 12, form)
        yield sample("many positions", kinds.telling, (1, 3, 23003), 3, form)
        for few in ((0, 4, 2), (2, 4, 0), (1, 4)):
            yield replace(sample("few elements", plain, few, 4, form), places_only=True)
    for shape, groups, form in _TYPICAL:
        typical = sample("typical values", [rows.ordinary], shape, groups, form)
        affine = [draw.modest(shape[1:2]) for _ in range(2)]
        yield replace(typical, inputs=[typical.inputs[0], *affine], typical=True)
    for (shape, groups), form in itertools.product(_REAL * draw.real_sizes, _FORMATS):
        real = sample("a model's images", kinds.telling, shape, groups, form)
        assert real.inputs[0] is not None
        yield replace(real, upstream=rows.leaning(draw, real.inputs[0]))


def group_norm(draw: Draw) -> Iterator[Sample]:
    def arrange(made: Sequence[rows.Row], shape: Shape, groups: int) -> Array:
        width = int(np.prod(shape[1:])) // groups
        return rows.arranged(draw, made, (shape[0] * groups, width), [1]).reshape(shape)

    return _pooling(draw, arrange, lambda groups: {"groups": groups})


def batch_norm_train(draw: Draw) -> Iterator[Sample]:
    def arrange(made: Sequence[rows.Row], shape: Shape, _: int) -> Array:
        return rows.arranged(draw, made, shape, [0, *range(2, len(shape))])

    return _pooling(draw, arrange, lambda _: {})
