"""Samples for `sort` and `topk`."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opwire_kernels.dtypes import BOOL, Array
from opwire_kernels.program import Shape

from ..precision import format_of, widen
from . import models, rows
from .draw import Draw, Sample
from .layouts import crossed, every_layout, laid_out
from .reductions import for_extrema, for_truth

# Either side of a warp, a block, and one or several tiles of a merge.
_WIDTHS = (1, 2, 3, 8, 31, 32, 33, 100, 256, 257, 1024, 1025, 2048, 2049, 4099, 6200)
_AXES: tuple[tuple[Shape, int], ...] = (
    *(((4, 4, 4), axis) for axis in (0, 1, -1)),
    ((2, 3, 4, 5), -3),
    ((3, 130, 5), 1),
    ((1,), 0),
    ((), -1),
    ((0, 5), 1),
    ((3, 0), 1),
)


def _specials(draw: Draw, width: int) -> Array:
    return draw.pick((width,), draw.specials)


def _rising(draw: Draw, width: int) -> Array:
    """In order already. Where the dtype has enough values no two are equal, so indices count."""
    if not draw.is_float:
        return np.sort(draw.anything((width,)))
    half = (width + 1) // 2
    steps = min(format_of(draw.dtype).digits - 1, 16)
    counts = np.arange(half) * min(1.0, 2.0**steps * 24 / half)
    whole = counts.astype(np.int64)
    sizes = np.ldexp(1 + whole % 2**steps / 2**steps, (whole >> steps).astype(np.int32) - 12)
    return widen(draw.tensor(np.concatenate([-sizes[::-1], sizes])[:width]))


def _falling(draw: Draw, width: int) -> Array:
    return _rising(draw, width)[::-1]


def _shuffled(draw: Draw, width: int) -> Array:
    return draw.shuffled(_rising(draw, width))


def _ordering(draw: Draw, attributes: Callable[[int], dict[str, Any]]) -> Iterator[Sample]:
    """`attributes` gives the next ones, for rows of a given width."""
    kinds = for_truth(draw) if draw.dtype == BOOL else for_extrema(draw)
    telling = [_shuffled, rows.tied, _rising, _falling]
    finite, special = [*telling, *kinds.differentiable], [_specials, *kinds.special]

    def sample(label: str, made: Sequence[rows.Row], shape: Shape, axis: int = -1) -> Sample:
        x = rows.arranged(draw, made, shape, [axis] if shape else [])
        attrs = {"axis": axis, **attributes(shape[axis] if shape else 1)}
        return Sample(label, [x], attrs, upstream=made is not special)

    yield sample("hard rows", finite, (len(finite), 67))
    yield sample("special values", special, (len(special), 37))
    yield laid_out(sample("columns", finite, (40, 5), 0), "padded")
    yield sample("long rows", telling, (2, 4500))
    for width in _WIDTHS:
        made = finite if width < 1000 else telling
        yield from (sample(f"rows of {width}", made, (len(made), width)) for _ in range(2))
    for width in (2, 5, 5, 300, 2100, 2100):
        yield sample("special values", special, (min(len(special), 9000 // width), width))
    yield from crossed(draw, (sample("axes", finite, *each) for each in _AXES))
    yield from every_layout(sample("layout", finite, (3, 6, 20)))
    yield sample("more rows than a grid has", finite, (65539, 2))
    yield sample("very long rows", telling, (2, 70001))
    yield replace(sample("typical values", [_shuffled], (12, 512)), typical=True)
    if draw.real_sizes:
        for shape in ((4100, 8), (300, 64), (130, 256), *((2, n) for n in models.VOCABULARIES)):
            yield sample("a model's scores", telling, shape)
        yield replace(sample("a million elements", [_shuffled], (2**20 + 1027,)), upstream=False)


def sort(draw: Draw) -> Iterator[Sample]:
    descending = itertools.cycle([False, True])
    return _ordering(draw, lambda width: {"descending": next(descending)})


def topk(draw: Draw) -> Iterator[Sample]:
    largest = itertools.cycle([True, False])
    counts = itertools.cycle([50, 8, 3, 2100, 1, 2, 33, 2**30, 300])
    yield from _ordering(
        draw, lambda width: {"k": min(next(counts), width), "largest": next(largest)}
    )
    yield Sample("none", [draw.ordinary((3, 5))], {"k": 0})
