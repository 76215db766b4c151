"""Samples for convolution and pooling. Shapes are written as NCHW, whatever the format."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opwire_kernels.dtypes import Array
from opwire_kernels.program import Shape

from ..precision import format_of
from . import models
from .draw import Draw, Sample
from .layouts import crossed, every_layout
from .products import beyond_half, cancelling, outgrowing

_FORMATS = ("NCHW", "NHWC")
_CONVOLUTIONS: tuple[tuple[Shape, Shape, dict[str, Any]], ...] = (
    ((2, 4, 7, 8), (6, 2, 3, 2), {"stride": 2, "padding": 1, "dilation": 2, "groups": 2}),
    ((3, 3, 3, 3), (3, 3, 3, 3), {"padding": 1}),
    ((2, 3, 6, 7), (4, 3, 3, 3), {}),
    ((1, 2, 8, 9), (3, 2, 3, 3), {"stride": 2}),
    ((2, 6, 5, 5), (6, 2, 2, 2), {"groups": 3}),
    ((1, 3, 6, 5), (6, 1, 3, 3), {"groups": 3, "stride": 2, "padding": 2}),
    ((1, 4, 5, 5), (2, 4, 1, 1), {"stride": 2, "padding": 1}),
    ((1, 2, 9, 9), (3, 2, 3, 3), {"stride": (2, 1), "padding": (0, 2), "dilation": (1, 2)}),
    ((1, 2, 9, 7), (2, 2, 1, 4), {"stride": (1, 3), "padding": (1, 0), "dilation": (2, 1)}),
    ((1, 1, 2, 2), (1, 1, 5, 5), {"padding": 2}),
    ((1, 1, 1, 1), (1, 1, 1, 1), {}),
    ((1, 3, 17, 35), (5, 3, 7, 7), {"stride": 2, "padding": 3}),
    ((1, 33, 5, 5), (17, 33, 3, 3), {"padding": 1}),
    ((5, 64, 2, 3), (72, 64, 1, 1), {}),
    ((0, 2, 4, 4), (3, 2, 2, 2), {}),
)
_POOLS: tuple[tuple[Shape, dict[str, Any]], ...] = (
    ((2, 3, 7, 8), {"window": 3, "stride": 2, "padding": 1}),
    ((4, 4, 4, 4), {"window": 2}),
    ((1, 1, 2, 2), {"window": 2, "stride": 2, "padding": 1}),
    ((2, 2, 7, 9), {"window": 3}),
    ((1, 3, 5, 6), {"window": 3, "stride": 1}),
    ((1, 2, 5, 5), {"window": 3, "padding": 1}),
    ((1, 2, 9, 8), {"window": 2, "stride": 3}),
    ((2, 2, 8, 8), {"window": (2, 3), "stride": (1, 2), "padding": (1, 0)}),
    ((1, 5, 6, 9), {"window": (3, 1)}),
    ((1, 2, 3, 3), {"window": 1}),
    ((2, 3, 7, 7), {"window": 7}),
    ((1, 33, 6, 5), {"window": 5, "stride": 1, "padding": 2}),
    ((1, 2, 35, 37), {"window": 2}),
    ((0, 2, 4, 4), {"window": 2}),
)
# Last windows that hang over the image, over its padding, or would start in the padding.
_EDGES: tuple[tuple[Shape, dict[str, Any]], ...] = (
    ((2, 3, 7, 8), {"window": 3, "stride": 2, "padding": 1}),
    ((2, 2, 7, 9), {"window": 2}),
    ((1, 3, 5, 5), {"window": 2, "stride": 2, "padding": 1}),
    ((1, 2, 9, 8), {"window": 2, "stride": 3}),
    ((2, 2, 8, 11), {"window": (5, 4), "stride": (2, 3), "padding": (2, 1)}),
    ((1, 9, 3, 4), {"window": 5, "stride": 1, "padding": 2}),
)
_REAL_CONVOLUTIONS: tuple[tuple[Shape, Shape, dict[str, Any]], ...] = (
    ((1, 3, 80, 80), (64, 3, 7, 7), {"stride": 2, "padding": 3}),
    ((2, 64, 18, 18), (64, 64, 3, 3), {"padding": 1}),
    ((1, 256, 14, 14), (128, 256, 3, 3), {"stride": 2, "padding": 1}),
    ((1, 1024, 7, 7), (256, 1024, 1, 1), {}),
    ((1, 96, 9, 9), (96, 1, 7, 7), {"padding": 3, "groups": 96}),
    ((1, 64, 9, 9), (64, 1, 3, 3), {"stride": 2, "padding": 1, "groups": 64}),
    ((1, 64, 8, 8), (64, 32, 3, 3), {"padding": 2, "dilation": 2, "groups": 2}),
    ((1, 3, 64, 64), (192, 3, 16, 16), {"stride": 16}),
    ((models.MANY_ROWS, 1, 1, 2), (1, 1, 1, 2), {}),
)
_REAL_POOLS: tuple[tuple[Shape, dict[str, Any]], ...] = (
    ((1, 64, 56, 56), {"window": 3, "stride": 2, "padding": 1}),
    ((2, 128, 28, 28), {"window": 2}),
    ((2, 2048, 7, 7), {"window": 7}),
    ((129, 512, 2, 2), {"window": 2}),
)


def formatted(x: Array, data_format: str) -> Array:
    return x.transpose(0, 2, 3, 1) if data_format == "NHWC" else x


def spoilt(draw: Draw, shape: Shape) -> Array:
    specials = draw.tensor([math.nan, math.inf, -math.inf])
    return np.where(draw.chance(shape, 16), draw.pick(shape, specials), draw.ordinary(shape))


def _every_path() -> Iterator[tuple[Shape, Shape, dict[str, Any]]]:
    """Each mix of the attributes by which libraries choose a kernel."""
    filters = ((1, 1), (3, 1), (3, 2))
    for (size, dilation), groups, stride in itertools.product(filters, (1, 2, 4), (1, 2)):
        attrs = {"stride": stride, "padding": size // 2, "dilation": dilation, "groups": groups}
        yield (2, 4, 6, 5), (4, 4 // groups, size, size), attrs


def conv2d(draw: Draw) -> Iterator[Sample]:
    biased = itertools.cycle([True, True, False])

    def sample(label: str, x: Array, weight: Array, data_format: str, **attrs: Any) -> Sample:
        bias = draw.ordinary(weight.shape[:1]) if next(biased) else None
        inputs = [formatted(x, data_format), weight, bias]
        return Sample(label, inputs, attrs | {"data_format": data_format})

    def ordinary(x: Shape, weight: Shape, attrs: dict[str, Any], data_format: str) -> Sample:
        return sample("geometry", draw.ordinary(x), draw.ordinary(weight), data_format, **attrs)

    geometries = [(*each, form) for each in (*_CONVOLUTIONS, *_every_path()) for form in _FORMATS]
    yield from crossed(draw, itertools.starmap(ordinary, geometries[:8]))
    yield from itertools.starmap(ordinary, geometries[8:])
    yield from every_layout(ordinary(*_CONVOLUTIONS[0], draw.choice(_FORMATS)))
    for data_format in _FORMATS:
        x, weight = (each.reshape(2, 457, 3, 3) for each in cancelling(draw, 2, 457 * 9))
        exact = sample("long exact sums", x, weight, data_format)
        special = sample(
            "special values", spoilt(draw, (1, 2, 9, 9)), draw.ordinary((2, 2, 2, 2)), data_format
        )
        x, weight = (outgrowing(draw, each) for each in cancelling(draw, 8, 32 * 9))
        x, weight = (each.reshape(8, 32, 3, 3) for each in (x, weight))
        yield replace(sample("products beyond float16", x, weight, data_format), upstream=False)
        x, weight = beyond_half(draw, (1, 32, 4, 4), 20), beyond_half(draw, (8, 32, 3, 3), -20)
        yield sample("values beyond float16", x, weight, data_format)
        large = ordinary((1, 1, 257, 259), (2, 1, 2, 2), {"padding": 1}, data_format)
        yield from (replace(each, upstream=False) for each in (exact, special))
        yield replace(large, upstream=data_format == "NCHW")
        ones = draw.tensor(np.ones((3, 1, 37, 37)))
        long = sample("long gradient", ones, draw.ordinary((1, 1, 1, 1)), data_format)
        inputs = [*long.inputs[:2], draw.ordinary((1,))]
        yield replace(long, inputs=inputs, upstream=formatted(ones, data_format))
    for data_format, shape, outputs in (
        ("NCHW", (2, 2, 3, 512), 8),
        ("NHWC", (2, 256, 3, 4), 8),
        ("NHWC", (2, 4, 4, 4), 512),
    ):
        shapes: list[Shape] = [shape, (outputs, shape[1], 3, 3), (outputs,)]
        image, *parameters = map(draw.ordinary, shapes)
        attrs = {"padding": 1, "data_format": data_format}
        yield Sample(
            "typical values", [formatted(image, data_format), *parameters], attrs, typical=True
        )
    for geometry in _REAL_CONVOLUTIONS if draw.real_sizes else ():
        yield from (ordinary(*geometry, data_format) for data_format in _FORMATS)


def max_pool2d(draw: Draw) -> Iterator[Sample]:
    return _pool2d(draw, [{"ceil_mode": True}])


def avg_pool2d(draw: Draw) -> Iterator[Sample]:
    ceiling, uncounted = {"ceil_mode": True}, {"count_padding": False}
    return _pool2d(draw, [ceiling, uncounted, ceiling | uncounted])


def _pool2d(draw: Draw, edges: Sequence[dict[str, Any]]) -> Iterator[Sample]:
    """`edges` are the ways, beside the usual one, in which the op treats an image's edges."""

    def sample(label: str, x: Array, attrs: dict[str, Any], data_format: str) -> Sample:
        return Sample(label, [formatted(x, data_format)], attrs | {"data_format": data_format})

    def varied(shape: Shape) -> Array:
        """Ordinary, tied and all-negative regions: padding must not win, nor a later tie."""
        x = np.where(draw.chance((*shape[:2], 1, 1), 2), draw.tied(shape), draw.ordinary(shape))
        return np.where(draw.chance((*shape[:2], 1, 1), 3), -np.abs(x) - draw.tensor(1), x)

    geometries = itertools.product(_POOLS, _FORMATS)
    yield from crossed(
        draw,
        (sample("geometry", varied(shape), attrs, each) for (shape, attrs), each in geometries),
    )
    shape, attrs = _POOLS[0]
    yield from every_layout(sample("layout", varied(shape), attrs, draw.choice(_FORMATS)))
    form = format_of(draw.dtype)
    for data_format in _FORMATS:
        yield sample("ties", draw.tied(shape), attrs, data_format)
        lowest = draw.uniform(shape, -1, -0.6) * form.largest
        yield sample("very negative", draw.tensor(lowest), attrs, data_format)
        whole = draw.tensor(draw.integers((1, 2, 67, 67), 1, 3))
        yield sample("a large window", whole, {"window": 67}, data_format)
        yield sample("a large image", draw.ordinary((1, 1, 263, 259)), attrs, data_format)
        for label, x in (
            ("special values", spoilt(draw, (2, 9, 7, 8))),
            ("all -inf", draw.tensor(np.full(shape, -math.inf))),
            ("subnormals", draw.tensor(draw.integers(shape, 9, 99) * form.subnormal)),
        ):
            yield replace(sample(label, x, attrs, data_format), upstream=False)
    for data_format, shape in (("NCHW", (2, 2, 4, 1024)), ("NHWC", (2, 512, 4, 4))):
        yield replace(sample("geometry", draw.ordinary(shape), attrs, data_format), typical=True)
    for (shape, attrs), each in itertools.product(_REAL_POOLS * draw.real_sizes, _FORMATS):
        yield sample("a model's images", varied(shape), attrs, each)
    for edge, (shape, attrs) in itertools.product(edges, _EDGES + _REAL_POOLS[: draw.real_sizes]):
        yield sample("edges", varied(shape), attrs | edge, draw.choice(_FORMATS))
    for edge in edges:
        if edge.get("ceil_mode"):
            attrs = {"window": 3, "stride": 2, **edge}
            yield sample("a window beyond the image", varied((2, 3, 2, 5)), attrs, "NCHW")
