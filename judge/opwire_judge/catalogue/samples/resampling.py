"""Samples for ops that bring an image to a given size. Shapes are written as NCHW."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from opwire_kernels.dtypes import Array
from opwire_kernels.program import Shape

from ..precision import format_of
from .draw import Draw, Sample
from .images import formatted, spoilt
from .layouts import crossed, every_layout

Geometry = tuple[Shape, Any]
"""An image's shape, and the size wanted."""

_FORMATS = ("NCHW", "NHWC")
_SIZES: tuple[Geometry, ...] = (
    ((2, 3, 7, 8), (3, 13)),
    ((4, 4, 4, 4), 2),
    ((1, 2, 3, 5), (6, 10)),
    ((2, 3, 7, 7), 1),
    ((1, 2, 1, 1), (3, 2)),
    ((1, 2, 5, 6), (5, 6)),
    ((1, 2, 9, 6), (9, 4)),
    ((1, 33, 5, 10), (7, 3)),
    ((1, 2, 35, 37), (16, 33)),
    # Here float32 and exact arithmetic find different nearest elements.
    ((1, 1, 26, 2), (22, 82)),
    ((0, 2, 4, 4), 3),
)
_REAL_POOLS: tuple[Geometry, ...] = (
    ((2, 2048, 7, 7), 1),
    ((1, 512, 10, 13), 7),
    ((1, 16, 112, 112), 1),
    ((1, 32, 60, 60), 6),
    ((129, 512, 2, 2), 1),
)
_REAL_RESIZES: tuple[Geometry, ...] = (
    ((1, 128, 16, 16), 32),
    ((1, 3, 240, 320), 224),
    ((1, 192, 14, 14), (37, 24)),
    ((129, 512, 1, 2), (1, 3)),
)


def _resampling(
    draw: Draw, modes: Sequence[dict[str, Any]], real: Sequence[Geometry]
) -> Iterator[Sample]:
    def sample(label: str, x: Array, size: Any, form: str, mode: dict[str, Any]) -> Sample:
        return Sample(label, [formatted(x, form)], {"size": size, "data_format": form, **mode})

    def ordinary(geometry: Geometry, form: str, mode: dict[str, Any]) -> Sample:
        return sample("geometry", draw.ordinary(geometry[0]), geometry[1], form, mode)

    yield from crossed(
        draw, itertools.starmap(ordinary, itertools.product(_SIZES, _FORMATS, modes))
    )
    yield from every_layout(ordinary(_SIZES[0], draw.choice(_FORMATS), modes[-1]))
    for form, mode in itertools.product(_FORMATS, modes):
        tiny = draw.tensor(draw.integers((1, 2, 6, 6), 9, 99) * format_of(draw.dtype).subnormal)
        for label, x in (("special values", spoilt(draw, (2, 9, 7, 8))), ("subnormals", tiny)):
            yield replace(sample(label, x, (4, 9), form, mode), upstream=False)
        large = draw.tensor(draw.uniform((1, 2, 9, 9), 30000, 60000))
        yield sample("sums beyond float16", large, 2, form, mode)
        whole = draw.tensor(draw.integers((1, 2, 67, 67), 1, 3))
        yield sample("a large window", whole, 1, form, mode)
        yield ordinary(((1, 1, 263, 259), (100, 270)), form, mode)
    for mode in modes:
        for form, shape, size in (("NCHW", (2, 2, 6, 512), (4, 384)), ("NHWC", (2, 512, 4, 3), 5)):
            yield replace(ordinary((shape, size), form, mode), typical=True)
    yield from itertools.starmap(ordinary, itertools.product(real, _FORMATS, modes))


def adaptive_pool(draw: Draw) -> Iterator[Sample]:
    return _resampling(draw, [{}], _REAL_POOLS * draw.real_sizes)


def resize(draw: Draw) -> Iterator[Sample]:
    modes = [{"mode": "nearest"}, {"mode": "bilinear"}]
    return _resampling(draw, modes, _REAL_RESIZES * draw.real_sizes)
