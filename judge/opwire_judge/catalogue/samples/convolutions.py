"""Samples for convolution along one axis, and transposed. Shapes have the channels second."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opwire_kernels.dtypes import Array
from opwire_kernels.program import Shape

from .draw import Draw, Sample
from .images import spoilt
from .layouts import crossed, every_layout
from .products import beyond_half, cancelling

Geometry = tuple[Shape, Shape, dict[str, Any]]
"""The shapes of x and of the weight, and the attributes."""

_SIGNALS: tuple[Geometry, ...] = (
    ((2, 4, 17), (6, 2, 3), {"stride": 2, "padding": 1, "dilation": 2, "groups": 2}),
    ((3, 3, 3), (3, 3, 3), {"padding": 1}),
    ((2, 3, 9), (4, 3, 4), {}),
    ((2, 6, 33), (6, 1, 4), {"groups": 6, "padding": 3}),
    ((1, 3, 11), (6, 1, 3), {"groups": 3, "stride": 3}),
    ((1, 4, 5), (2, 4, 1), {"stride": 2, "padding": 1}),
    ((1, 1, 2), (1, 1, 5), {"padding": 2}),
    ((1, 1, 1), (1, 1, 1), {}),
    ((1, 33, 70), (17, 33, 7), {"dilation": 3, "padding": 9}),
    ((1, 1, 4099), (2, 1, 10), {"stride": 5}),
    ((0, 2, 4), (3, 2, 2), {}),
)
_REAL_SIGNALS: tuple[Geometry, ...] = (
    ((1, 80, 600), (128, 80, 3), {"padding": 1}),
    ((1, 384, 200), (64, 384, 3), {"stride": 2, "padding": 1}),
    ((2, 1536, 64), (1536, 1, 4), {"padding": 3, "groups": 1536}),
    ((1, 1, 80000), (4, 1, 10), {"stride": 5}),
)
_TRANSPOSED: tuple[Geometry, ...] = (
    (
        (2, 4, 4, 5),
        (4, 3, 3, 2),
        {"stride": 2, "padding": 1, "output_padding": 1, "dilation": 2, "groups": 2},
    ),
    ((3, 3, 3, 3), (3, 3, 3, 3), {"padding": 1}),
    ((2, 3, 4, 5), (3, 4, 3, 3), {}),
    ((1, 2, 4, 3), (2, 3, 4, 4), {"stride": 2, "padding": 1}),
    ((1, 2, 3, 4), (2, 2, 2, 2), {"stride": 3, "output_padding": (2, 0)}),
    ((1, 6, 4, 4), (6, 1, 3, 3), {"groups": 6, "stride": 2, "padding": 1, "output_padding": 1}),
    ((1, 6, 3, 3), (6, 1, 2, 2), {"groups": 3, "stride": 2}),
    ((1, 2, 5, 6), (2, 3, 1, 4), {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2)}),
    ((1, 2, 4, 4), (2, 2, 2, 2), {"dilation": 3, "output_padding": 2}),
    ((1, 1, 1, 1), (1, 1, 1, 1), {}),
    ((2, 33, 1, 1), (33, 17, 4, 4), {}),
    ((1, 3, 17, 35), (3, 2, 5, 5), {"stride": 2, "padding": 2}),
    ((0, 2, 4, 4), (2, 3, 2, 2), {}),
)
_REAL_TRANSPOSED: tuple[Geometry, ...] = (
    ((1, 128, 8, 8), (128, 64, 4, 4), {"stride": 2, "padding": 1}),
    ((2, 256, 7, 7), (256, 64, 2, 2), {"stride": 2}),
    ((1, 32, 40, 40), (32, 3, 3, 3), {"stride": 2, "padding": 1, "output_padding": 1}),
)


def _convolving(
    draw: Draw,
    formats: tuple[str, str],
    small: Sequence[Geometry],
    others: Sequence[Geometry],
    outputs: Callable[[Shape, int], int],
) -> Iterator[Sample]:
    """`outputs` counts the result's channels, given the weight's shape and the groups."""
    biased = itertools.cycle([True, True, False])

    def sample(label: str, x: Array, weight: Array, attrs: dict[str, Any], form: str) -> Sample:
        channels = outputs(weight.shape, attrs.get("groups", 1))
        bias = draw.ordinary((channels,)) if next(biased) or label == "typical values" else None
        x = x if form == formats[0] else np.moveaxis(x, 1, -1)
        return Sample(label, [x, weight, bias], attrs | {"data_format": form})

    def ordinary(geometry: Geometry, form: str, label: str = "geometry") -> Sample:
        x, weight, attrs = geometry
        return sample(label, draw.ordinary(x), draw.ordinary(weight), attrs, form)

    def shaped(count: int, channels: int, length: int) -> Shape:
        return (count, channels, *(1,) * (len(formats[0]) - 3), length)

    def kernel(inputs: int, results: int, length: int) -> Shape:
        is_forward = outputs((2, 1), 1) == 2
        return shaped(*((results, inputs) if is_forward else (inputs, results)), length)

    yield from crossed(draw, itertools.starmap(ordinary, itertools.product(small, formats)))
    yield from every_layout(ordinary(small[0], draw.choice(formats)))
    for form in formats:
        x, weight, attrs = small[2]
        special = sample("special values", spoilt(draw, x), draw.ordinary(weight), attrs, form)
        yield replace(special, upstream=False)
        left, right = cancelling(draw, 1, 4099)
        long = left.reshape(shaped(1, 4099, 1)), right.reshape(kernel(4099, 1, 1))
        yield replace(sample("long exact sums", *long, {}, form), upstream=False)
        wide = beyond_half(draw, shaped(1, 32, 9), 20), beyond_half(draw, kernel(32, 8, 3), -20)
        yield sample("values beyond float16", *wide, {}, form)
    for form, (inputs, results, length) in zip(
        (*formats, formats[1]), ((4, 8, 512), (256, 8, 12), (8, 512, 16)), strict=True
    ):
        geometry: Geometry = shaped(2, inputs, length), kernel(inputs, results, 3), {}
        yield replace(ordinary(geometry, form, "typical values"), typical=True)
    yield from itertools.starmap(ordinary, itertools.product(others, formats))


def conv1d(draw: Draw) -> Iterator[Sample]:
    real = _REAL_SIGNALS * draw.real_sizes
    return _convolving(draw, ("NCL", "NLC"), _SIGNALS, real, lambda weight, _: weight[0])


def conv_transpose2d(draw: Draw) -> Iterator[Sample]:
    real, formats = _REAL_TRANSPOSED * draw.real_sizes, ("NCHW", "NHWC")
    return _convolving(draw, formats, _TRANSPOSED, real, lambda weight, groups: weight[1] * groups)
