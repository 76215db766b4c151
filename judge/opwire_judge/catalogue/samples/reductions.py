"""Samples for ops that work along axes: reductions, scans and softmax."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from opwire_kernels.dtypes import FLOAT16
from opwire_kernels.program import Shape

from ..precision import format_of
from . import models, rows
from .draw import Draw, Sample
from .layouts import crossed, every_layout, laid_out
from .rows import Row, arranged, constant, marked, ordinary, scaled

# Either side of vector, warp, block and tile sizes.
NARROW = (1, 2, 3, 4, 7, 8, 16, 31, 32, 33, 64, 65, 96, 127, 128, 129, 255, 256, 257, 512, 515)
WIDE = (768, 1023, 1024, 1025, 2050, 4096, 4099)
# Past the widths at which kernels turn to a second algorithm, with a warp's worth to spare.
LONG = 8192 + 45
# A vocabulary's worth of logits this far behind the best have 60%, 5% and 1% of the probability.
GAPS = (10.5, 14, 15.5)


class Rows(NamedTuple):
    """The rows that suit an op."""

    telling: Sequence[Row]
    """The three kinds of row that expose most faults when long, the plainest first."""
    finite: Sequence[Row]
    special: Sequence[Row] = ()
    """Rows for the forward pass alone."""
    lengthy: Sequence[Row] = ()
    """Further rows for the forward pass, which are worth their cost at a vocabulary's width."""
    longest: Sequence[Row] = ()
    """The rows for millions of elements, longest first. By default, the second telling one."""

    @property
    def differentiable(self) -> list[Row]:
        return [*self.telling, *self.finite]

    @property
    def hard(self) -> list[Row]:
        return [*self.finite, *self.special]


def _non_finite(background: Row) -> list[Row]:
    places = ("first", "last", "anywhere")
    single = [
        marked(background, value, place) for value in (math.nan, math.inf) for place in places
    ]
    both = marked(marked(background, math.inf, "first"), -math.inf, "last")
    twice = marked(background, math.nan, "anywhere", "anywhere")
    return [*single, marked(background, -math.inf, "tail"), both, twice, constant(-math.inf)]


def for_sums(draw: Draw) -> Rows:
    if not draw.is_float:
        info = np.iinfo(draw.dtype)
        return Rows([ordinary, rows.anything, constant(info.max)], [constant(info.min)])
    beyond_half = [constant(60000), scaled(20000)]
    finite = [ordinary, rows.whole, constant(0.1), scaled(1, 1000), scaled(1e-3), *beyond_half]
    special = [*_non_finite(ordinary), rows.subnormal, constant(-0.0)]
    lengthy = [rows.fractions, marked(rows.fractions, 512, "first")]
    telling = [rows.balanced, rows.sparse, constant(1)]
    return Rows(telling, finite, special, lengthy, [rows.sparse, constant(1 / 256), rows.balanced])


def for_products(draw: Draw) -> Rows:
    zeros = [marked(rows.factors, 0, "anywhere"), marked(rows.factors, 0, "first", "last")]
    if not draw.is_float:
        return Rows(
            [rows.factors, marked(constant(1), 100, "first", "tail", "last")],
            [*zeros, rows.anything],
        )
    back_in_range = marked(marked(constant(1), 1 / 512, "tail", "last"), 400, "first", "anywhere")
    special = [*_non_finite(rows.factors), marked(zeros[0], math.inf, "last"), back_in_range]
    return Rows([rows.factors, rows.near_one, zeros[0]], [zeros[1], constant(-1)], special)


def for_extrema(draw: Draw) -> Rows:
    middle = scaled(10, 50) if draw.is_float else rows.between(20, 80)

    def outliers(*places: str) -> list[Row]:
        return [marked(middle, value, *places) for value in (100, 1)]

    if draw.is_float:
        high = format_of(draw.dtype).largest
        ends = [scaled(high / 16, side * high * 0.75) for side in (1, -1)]
        ends += [scaled(1, -5), rows.subnormal]
        special = [*_non_finite(ordinary), constant(math.inf), marked(constant(-0.0), 0.0, "tail")]
    else:
        info = np.iinfo(draw.dtype)
        ends = [constant(info.min), constant(info.max), rows.between(-9, -3)]
        special = []
    finite = [ordinary, rows.anything, rows.neighbours, *ends]
    finite += [*outliers("first"), *outliers("anywhere", "tail")]
    lengthy = [*outliers("anywhere"), *outliers("anywhere", "tail")]
    if draw.is_float:
        # An integer atomic orders the zeros wrongly against the numbers of the other sign.
        lengthy += [marked(scaled(1, side), side * 0.0, "anywhere") for side in (-5, 5)]
    # Both extremes lie at the far end, at odd positions, so one row serves either of them.
    longest = [rows.ending(middle, 100, 50, 1)]
    return Rows([rows.tied, *outliers("last")], finite, special, lengthy, longest)


def for_truth(draw: Draw) -> Rows:
    places = ("last", "first", "tail", "anywhere")
    lone = [marked(constant(not value), value, place) for place in places for value in (1, 0)]
    return Rows([*lone[:2], constant(1)], [constant(0), ordinary, *lone[2:]])


def for_exponentials(draw: Draw) -> Rows:
    form = format_of(draw.dtype)
    # Where the logarithm of the sum is lost beside the maximum.
    far = min(1.2 * 2.0**form.digits, form.largest / 2)
    finite = [scaled(8), scaled(60), scaled(1, 100), scaled(1, -1000), constant(far)]
    finite += [rows.ramp(-30, 30), marked(ordinary, 800, "tail"), marked(ordinary, 9, "first")]
    special = [*_non_finite(ordinary), rows.masked, scaled(1, 1000), rows.ramp(5, -110)]
    special += [constant(-form.largest), constant(form.largest), scaled(form.largest / 8)]
    special += [scaled(1, -20000), constant(min(2e7, form.largest))]
    lengthy = [rows.masked, rows.ramp(-30, 30), marked(scaled(1, -20000), -19000, "anywhere")]
    lengthy += map(rows.behind, GAPS)
    return Rows([ordinary, marked(ordinary, 12, "last"), constant(0)], finite, special, lengthy)


def for_spreads(draw: Draw) -> Rows:
    far = 2.0 ** (format_of(draw.dtype).digits * 5 // 8)
    finite = [scaled(1, far), scaled(1, -30), scaled(3e-3), scaled(1e-4), scaled(150), constant(0)]
    finite += [constant(3.3), marked(ordinary, 40, "first")]
    huge = 15000 if draw.dtype == FLOAT16 else 1e12
    special = [*_non_finite(ordinary), scaled(huge), scaled(1, 30000), constant(30000)]
    telling = [ordinary, marked(ordinary, 200, "last"), rows.nearly_constant]
    lengthy = [rows.ramp(-30, 90), marked(ordinary, 3000, "first")]
    longest = [marked(constant(0), 3000, "first", "last"), rows.ramp(-30, 90)]
    return Rows(telling, finite, special, lengthy, longest)


@dataclass(frozen=True)
class AxisSamples:
    """Makes the samples of one op that works along axes."""

    rows: Callable[[Draw], Rows]
    reduces: bool = True
    """Whether the op takes `keepdims`, and None for `axis`."""
    tuples: bool = True
    """Whether `axis` may be a tuple."""
    empty: str = "anyone"
    """Who gets an empty axis: "anyone", "places" or "nobody"."""
    longest: int = 2**20
    """The longest row is a little longer than this."""
    millions: Sequence[int] = (2**23, 2**22, 2**21)
    """Among real sizes, each of the longest rows is a little longer than one of these."""
    variants: Sequence[Mapping[str, Any]] = field(default_factory=lambda: [{}])
    """Further attributes, taken in turn."""

    def __call__(self, draw: Draw) -> Iterator[Sample]:
        kinds = self.rows(draw)
        variants = itertools.cycle(self.variants)

        def sample(
            label: str, made: Sequence[Row], shape: Shape, axis: Any, **options: Any
        ) -> Sample:
            axes = range(len(shape)) if axis is None else np.atleast_1d(axis).tolist()
            attrs = {"axis": axis, **next(variants)}
            if options.pop("keepdims", False) and self.reduces:
                attrs["keepdims"] = True
            return Sample(label, [arranged(draw, made, shape, axes)], attrs, **options)

        for group in (self._first, self._widths, self._axes, self._long, self._degenerate):
            yield from group(draw, kinds, sample)
        for width in (3, 64) if kinds.lengthy else ():
            shape = (len(kinds.lengthy), width)
            yield sample("further rows", kinds.lengthy, shape, -1, upstream=False)
        for shape in ((12, 1024), (1024, 16), (4095, 4)):
            attrs = {"axis": -1, **next(variants)}
            yield Sample("typical values", [draw.ordinary(shape)], attrs, typical=True)
        if draw.real_sizes:
            attrs = {"axis": -1, **next(variants)}
            yield Sample("typical values", [draw.ordinary((2, 16000))], attrs, typical=True)
            yield from self._real_widths(draw, kinds, sample)
            yield from self._real_tensors(draw, kinds, sample)

    def _first(self, draw: Draw, kinds: Rows, sample: Callable[..., Sample]) -> Iterator[Sample]:
        finite = kinds.differentiable
        yield sample("hard rows", finite, (len(finite), 67), -1)
        special = kinds.special or finite
        yield sample("special values", special, (len(special), 5), -1, upstream=False)
        yield laid_out(sample("columns", finite, (300, 5), 0, keepdims=True), "padded")
        yield sample("one long row", kinds.telling, (4099,), None if self.reduces else -1)

    def _widths(self, draw: Draw, kinds: Rows, sample: Callable[..., Sample]) -> Iterator[Sample]:
        finite = kinds.differentiable
        for width in (*NARROW, draw.integer(9, 250), draw.integer(258, 1022)):
            yield sample(f"rows of {width}", finite, (len(finite), width), -1)
        for width in (*WIDE, draw.integer(1026, 4000)):
            made = [*kinds.telling, draw.choice(kinds.finite)]
            yield sample(f"rows of {width}", made, (len(made), width), -1)
        yield sample("rows of 1301", finite, (len(finite), 1301), -1, upstream=False)
        for width in (1, 2, 37, 1100) if kinds.special else ():
            shape = (len(kinds.special), width)
            yield sample("special values", kinds.special, shape, -1, upstream=False)
            yield sample("special values", kinds.special, shape[::-1], 0, upstream=False)

    def _axes(self, draw: Draw, kinds: Rows, sample: Callable[..., Sample]) -> Iterator[Sample]:
        finite = kinds.differentiable
        choices: list[tuple[Shape, Any]] = [((4, 4, 4), axis) for axis in (0, 1, 2, -2)]
        choices += [((2, 3, 4, 5), -4), ((3, 1, 6), 1), ((2, 3, 2, 3, 2), 3), ((3, 130, 33), 1)]
        if self.reduces:
            choices += [((3, 5, 7), None), ((6, 6), None)]
        if self.reduces and self.tuples:
            choices += [((4, 4, 4), (0, 2)), ((2, 3, 4, 5), (-1, 1)), ((2, 3, 4, 5), (1, 2))]
            choices += [((3, 4, 5), (0, 1, 2)), ((3, 4), (1,)), ((5, 3, 9, 9), (0, 2, 3))]
        for shape, axis in choices:
            first, second = (draw.shuffled(np.array(finite)).tolist() for _ in range(2))
            yield sample("axes", first, shape, axis)
            relaid = crossed(draw, [sample("axes", second, shape, axis, keepdims=True)])
            yield from itertools.islice(relaid, 1, None)
        yield from every_layout(sample("layout", finite, (3, 6, 20), -1))
        if self.reduces:
            yield laid_out(sample("whole tensor", [ordinary], (9, 13), None), "transposed")
            for row in (*finite, *kinds.special[:4]):
                yield sample("whole tensor", [row], (9, 31), None, upstream=row in finite)

    def _long(self, draw: Draw, kinds: Rows, sample: Callable[..., Sample]) -> Iterator[Sample]:
        telling, finite = kinds.telling, kinds.differentiable
        yield sample("long columns", telling, (4099, 3), 0)
        yield sample("many columns", finite, (5, 1031), 0)
        yield sample("long rows", telling, (3, 8209), -1)
        yield sample("long hard rows", kinds.hard, (len(kinds.hard), LONG), -1, upstream=False)
        yield sample("many long columns", finite, (1031, 67), 0, upstream=False)
        yield sample("very long rows", telling, (3, 70001), -1, upstream=draw.large)
        yield sample("more rows than a grid has", finite, (65539, 2), -1)
        if self.reduces:
            for row in telling:
                yield sample("long whole tensor", [row], (181, 179), None, upstream=False)
        size = self.longest * (4 if draw.large else 1) + 1027
        axis = None if self.reduces else -1
        yield sample("one very long row", telling[1:], (size,), axis, upstream=False)

    def _real_widths(
        self, draw: Draw, kinds: Rows, sample: Callable[..., Sample]
    ) -> Iterator[Sample]:
        def trained(made: Sequence[Row], width: int) -> Sample:
            found = sample(f"a model's rows of {width}", made, (len(made), width), -1)
            (x,) = found.inputs
            assert x is not None
            return found if self.reduces else replace(found, upstream=rows.leaning(draw, x))

        for width in (*models.HIDDEN, *models.FEED_FORWARD):
            yield trained(kinds.telling, width)
        yield trained(kinds.differentiable, 2304)
        for width in models.VOCABULARIES:
            yield trained(kinds.telling[:2], width)
        for made, width in (
            (kinds.hard, 5120),
            (kinds.hard, 11008),
            (kinds.lengthy or kinds.telling, models.PAST_16_BITS),
            (kinds.telling[:2], draw.choice(models.LARGE_VOCABULARIES)),
        ):
            yield sample(f"a model's rows of {width}", made, (len(made), width), -1, upstream=False)

    def _real_tensors(
        self, draw: Draw, kinds: Rows, sample: Callable[..., Sample]
    ) -> Iterator[Sample]:
        finite = kinds.differentiable
        yield sample("a model's heads", finite, (2, 8, 72, 128), -1)
        yield sample("many rows of whole vectors", finite, (models.MANY_ROWS, 8), -1)
        yield sample("a model's columns", kinds.telling, (4608, 64), 0, upstream=False)
        shape = (models.MANY_ROWS, 8)
        yield sample("columns longer than a grid", kinds.telling, shape, 0, upstream=False)
        shape = (2, self.longest // 2 + 1024)
        yield sample("a few very long rows", kinds.telling[1:], shape, -1, upstream=False)
        if self.reduces:
            yield sample(
                "more elements than float16 counts", kinds.telling[:1], (2, 33, 1024), None
            )
        axis = None if self.reduces else -1
        for row, size in zip(kinds.longest or kinds.telling[1:2], self.millions, strict=False):
            yield sample("millions of elements", [row], (size + 5 * 1024,), axis, upstream=False)

    def _degenerate(self, _: Draw, kinds: Rows, sample: Callable[..., Sample]) -> Iterator[Sample]:
        finite = kinds.differentiable
        yield sample("no rows", finite, (0, 5), -1)
        yield sample("no columns", finite, (2, 3, 0), 1, keepdims=True)
        yield sample("one element", finite, (1,), 0)
        if self.reduces:
            yield sample("0-d", finite, (), None)
        if self.reduces and self.tuples:
            # PyTorch reads an empty tuple as every axis.
            yield sample("no axes", finite, (2, 3), (), places_only=True)
        if self.empty != "nobody":
            places_only = self.empty == "places"
            yield sample("empty rows", finite, (3, 0), -1, places_only=places_only)
            axis = None if self.reduces else 0
            yield sample("empty", finite, (0,), axis, places_only=places_only)


def running_sums(draw: Draw) -> Iterator[Sample]:
    yield from AxisSamples(for_sums, reduces=False, millions=[2**20, 2**21, 2**21])(draw)
    kinds = for_sums(draw)
    finite, special = kinds.differentiable, kinds.special or kinds.finite
    shapes: list[tuple[Shape, int]] = [((9, 67), -1), ((4, 4, 4), 1), ((300, 5), 0), ((3, 1), 1)]
    shapes += [((3, 0), 1), ((3, 4099), -1), *[((2, 32000), -1)] * draw.real_sizes]
    for reverse, exclusive in ((True, False), (False, True), (True, True)):
        attrs = {"reverse": reverse, "exclusive": exclusive}
        for shape, axis in shapes:
            x = arranged(draw, finite, shape, [axis])
            yield Sample("other directions", [x], {"axis": axis, **attrs})
        x = arranged(draw, special, (len(special), 5), [-1])
        yield Sample("special values", [x], attrs, upstream=False)
