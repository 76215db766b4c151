"""Samples for ops that work element by element."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opwire_kernels.dtypes import ALL, ALL_FLOATS, BOOL, FLOAT8S, FLOATS, Array
from opwire_kernels.program import Shape

from ..precision import format_of, ulp, widen
from . import models, rows
from .draw import Draw, Sample
from .layouts import crossed, every_layout, laid_out

# Either side of vector, warp, block and tile sizes.
_SIZES = (1, 2, 3, 8, 15, 32, 33, 127, 256, 257, 1023, 1024, 1025, 4099)
_SHAPES: tuple[Shape, ...] = (
    (),
    (0,),
    (3, 0, 2),
    (1, 1),
    (4, 1, 5),
    (6, 6),
    (2, 1, 3, 2, 1, 2, 2, 3),
)
_BROADCASTS: tuple[tuple[Shape, Shape], ...] = (
    ((5, 5), (5,)),
    ((5, 1), (5, 5)),
    ((7, 1), (1, 9)),
    ((33,), (4, 33)),
    ((3, 8), ()),
    ((), (19,)),
    ((1,), (2, 3)),
    ((2, 1, 4, 1), (3, 1, 5)),
    ((3, 3, 3, 3), (3, 1, 3)),
    ((2, 3, 2, 3, 4), (2, 1, 2, 1, 4)),
    ((0, 3), (1, 3)),
    ((2, 1), (0,)),
)
_REAL_BROADCASTS: tuple[tuple[Shape, Shape], ...] = (
    ((2, 4, 5120), (5120,)),
    ((4, 11008), (4, 1)),
    ((2, 4, 40, 128), (1, 1, 40, 128)),
)
_TYPICAL = (4, 2048)
# Where implementations switch formula, saturate or overflow, in one dtype or another.
_LANDMARKS = (
    *(0.5, 1, 2, 3, 4, 5, 6, 8, 9, 10, 15, 20, 11.0898, 11.7829, 16.6355, 17.3287, 44.3614),
    *(87.3365, 88.7228, 89.4159, 103.2789, 103.9721, 354.8913, 708.3964, 709.7827, 710.4758),
    745.1332,
)


def unary(draw: Draw, variants: Sequence[Mapping[str, Any]] = ({},)) -> Iterator[Sample]:
    """`variants` are the op's attributes; the first is the usual one."""
    usual, last = variants[0], variants[-1]
    yield Sample("special values", [draw.specials], usual)
    yield Sample("every magnitude", [draw.mixed((1031,))], last)
    yield laid_out(Sample("ordinary values", [draw.ordinary((7, 19))], usual), "transposed")
    yield Sample("empty", [draw.ordinary((0, 3))], usual)
    sweep = _sweep(draw)
    for number, attrs in enumerate(variants):
        if number < 2:
            yield Sample("the whole range", [sweep], attrs, upstream=draw.ordinary(sweep.shape))
        values = np.concatenate([draw.specials, draw.mixed((500,)), draw.tied((20,))])
        yield from crossed(draw, [Sample("attributes", [np.resize(values, (23, 29))], attrs)])
    for number, sample in enumerate(_shaped(draw, lambda shape: [draw.mixed(shape)])):
        yield replace(sample, attrs=variants[number % len(variants)])
    yield from _short_specials(draw, usual)
    for attrs in variants[:2]:
        yield Sample("typical values", [draw.modest(_TYPICAL)], attrs, typical=True)
    for attrs in variants[:2] if draw.real_sizes else ():
        yield Sample("a model's activations", [draw.mixed((2, 3, 14336))], attrs)


def binary(draw: Draw) -> Iterator[Sample]:
    left, right = np.meshgrid(draw.specials, draw.specials)
    yield Sample("special pairs", [left.ravel(), right.ravel()])
    yield Sample("every magnitude", [draw.mixed((1031,)), draw.mixed((1031,))])
    sample = Sample("broadcast", [draw.ordinary((7, 19)), draw.ordinary((19,))])
    yield laid_out(sample, "transposed")
    yield Sample("ties", [draw.tied((67,)), draw.tied((67,))])
    yield from _pairs(draw)
    for shapes in _BROADCASTS:
        yield Sample("broadcast", [draw.ordinary(shape) for shape in shapes])
    for shape in ((1031,), (67, 1)):
        inputs = [draw.ordinary((67, 1031)), draw.ordinary(shape)]
        yield Sample("large broadcast", inputs, upstream=False)
    yield Sample("broadcast ties", [draw.tied((6, 1)), draw.tied((6, 7))])
    for scalar in (2, 0.5, -1, 0) if draw.is_float else (-1, 4):
        yield Sample("scalar operand", [draw.mixed((70,)), draw.tensor(scalar)])
    if draw.is_float:
        inputs = [draw.tensor(np.full(shape, 2.0)) for shape in ((4099, 3), (3,))]
        yield Sample("long broadcast", inputs, upstream=draw.tensor(np.ones((4099, 3))))
    yield from _shaped(draw, lambda shape: [draw.mixed(shape), draw.mixed(shape)])
    yield Sample("typical values", [draw.modest(_TYPICAL) for _ in range(2)], typical=True)
    for first, second in _REAL_BROADCASTS if draw.real_sizes else ():
        yield Sample("a model's broadcast", [draw.ordinary(first), draw.ordinary(second)])
    for shape in ((models.MANY_ROWS, 2), (1100, 128)) if draw.real_sizes and draw.is_float else ():
        inputs = [draw.modest(shape), draw.modest(shape[1:])]
        yield Sample("a model's batch", inputs, upstream=rows.summable(draw, shape))


def division(draw: Draw) -> Iterator[Sample]:
    """Integer division by zero goes to places only: frameworks raise, or die."""
    for sample in binary(draw):
        dividend, divisor = sample.inputs
        if not draw.is_float and divisor is not None:
            safe = np.where(divisor == 0, draw.tensor(3), divisor)
            yield replace(sample, inputs=[dividend, safe])
        if draw.is_float or sample.label == "special pairs":
            yield replace(sample, places_only=sample.places_only or not draw.is_float)


def shift(draw: Draw) -> Iterator[Sample]:
    """Every count on the special values, and then counts that are in range."""
    width = 8 * draw.dtype.itemsize
    counts = np.concatenate([draw.tensor(np.arange(-2, width + 3)), draw.specials])
    yield Sample("every count", [each.ravel() for each in np.meshgrid(draw.specials, counts)])
    for sample in binary(draw):
        values, count = sample.inputs
        assert count is not None
        yield replace(sample, inputs=[values, np.asarray(count % draw.tensor(width))])


def power(draw: Draw) -> Iterator[Sample]:
    yield from binary(draw)
    shape = (4000,)
    bases, exponents = draw.scattered(shape, -6, 6), draw.uniform(shape, -20, 20)
    yield Sample("positive bases", [draw.tensor(np.abs(bases)), draw.tensor(exponents)])
    yield Sample("whole exponents", [draw.tensor(bases), draw.tensor(np.rint(exponents))])
    near_one = [1 + draw.scattered(shape, -14, -4), draw.scattered(shape, 4, 14)]
    yield Sample("bases near one", [draw.tensor(each) for each in near_one])


def where(draw: Draw) -> Iterator[Sample]:
    def inputs(*shapes: Shape) -> list[Array]:
        return [draw.chance(shapes[0], 2), draw.mixed(shapes[1]), draw.mixed(shapes[2])]

    yield Sample("every magnitude", inputs((1031,), (1031,), (1031,)))
    for first, second in _BROADCASTS:
        for shapes in ((first, second, second), (second, first, second), (first, first, second)):
            tensors = [draw.chance(shapes[0], 2), *map(draw.ordinary, shapes[1:])]
            yield Sample("broadcast", tensors)
    yield from _shaped(draw, lambda shape: inputs(shape, shape, shape))
    tensors = [draw.chance(_TYPICAL, 2), draw.modest(_TYPICAL), draw.modest(_TYPICAL)]
    yield Sample("typical values", tensors, typical=True)


def clip(draw: Draw) -> Iterator[Sample]:
    bounds: list[tuple[Any, Any]] = [(1, 2), (0, None), (None, 0), (2, 1), (1, 1), (0, 6)]
    if draw.is_float:
        bounds += [(-math.inf, 0.5), (-0.3, 0.7), (-2.0, -0.5), (-1.0, 1.5)]
    elif draw.dtype.kind == "i":
        largest = int(np.iinfo(draw.dtype).max)
        bounds += [(2 - largest, largest - 2), (-50, -2), (-1, 70)]
    elif draw.dtype.itemsize > 1:
        largest = int(np.iinfo(draw.dtype).max)
        bounds += [(70, largest - 2), (largest // 2 + 2, None)]
    yield from unary(draw, [{"min": low, "max": high} for low, high in bounds])
    yield Sample("no bounds", [draw.mixed((33,))], places_only=True)


def cast(draw: Draw) -> Iterator[Sample]:
    hard = np.concatenate([draw.specials, draw.mixed((300,)), _conversion_edges(draw)])
    targets = [each for each in ALL if each != draw.dtype] + [draw.dtype]
    for target in (*targets[::3], *targets[1::3], *targets[2::3]):
        yield Sample("hard to convert", [hard], {"dtype": target.name})
    sweep = _sweep(draw)
    for target in targets:
        yield Sample("the whole range", [sweep], {"dtype": target.name}, upstream=False)
    for number, sample in enumerate(_shaped(draw, lambda shape: [draw.mixed(shape)])):
        yield replace(sample, attrs={"dtype": targets[number % len(targets)].name})
    for target in ALL_FLOATS if draw.is_float else ():
        for shape in ((7,), (3, 11)):
            yield Sample("ordinary values", [draw.ordinary(shape)], {"dtype": target.name})


def _shaped(draw: Draw, inputs: Callable[[Shape], list[Array]]) -> Iterator[Sample]:
    """Yields samples that vary in size, shape and layout, not in their values."""
    pool = inputs((8191,))

    def window(shape: Shape) -> list[Array]:
        start = draw.integer(0, 8190)
        return [np.resize(np.roll(each, start), shape) for each in pool]

    for size in (*_SIZES, draw.integer(35, 1000), draw.integer(5000, 20000)):
        yield Sample(f"{size} elements", window((size,)))
    for shape in _SHAPES:
        yield Sample(f"shape {shape}", window(shape))
    yield from every_layout(Sample("layout", window((3, 5, 12))))
    yield laid_out(Sample("square", window((33, 33))), "transposed")
    yield laid_out(Sample("one axis", window((67,))), "strided")
    # The tail is long enough that its right answers are not all 0, as a gradient's often are.
    yield Sample("more rows than a grid has", window((2**16 + 131, 1)))
    yield laid_out(Sample("many tiles", window((257, 259)), upstream=False), "transposed")
    yield Sample(
        "more than a grid's worth",
        window((2 ** (22 if draw.large else 20) + 1027,)),
        upstream=False,
    )
    if draw.real_sizes:
        yield Sample("a model's hidden states", window((2, 9, draw.choice(models.HIDDEN))))
        yield Sample("a model's activations", window((25, 11008)))
        yield Sample("many rows of whole vectors", window((models.MANY_ROWS, 8)))
        yield Sample("millions of elements", window((147, 28672)), upstream=False)


def _short_specials(draw: Draw, attrs: Mapping[str, Any]) -> Iterator[Sample]:
    """Special values in tensors so short that a vectorised kernel takes its scalar path."""
    if draw.is_float:
        tiny = format_of(draw.dtype).subnormal
        for values in ([math.nan, -0.0, math.inf], [-math.inf, 0.0, tiny], [-2.5, 0.5, -100]):
            yield Sample("special values in a tail", [draw.tensor(values)], attrs)


def _sweep(draw: Draw) -> Array:
    """Every value of a narrow dtype; for a wide one, a dense sample of each regime."""
    dtype = draw.dtype
    if dtype == BOOL:
        return draw.specials
    if dtype.itemsize <= 2:
        return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)
    if not draw.is_float:
        return np.concatenate([draw.specials, draw.anything((8000,))])
    shape = (3000,)
    whole = np.rint(draw.scattered((1000,), 0, format_of(dtype).digits))
    turns = np.rint(draw.scattered((1000,), 0, 24)) * (math.pi / 2)
    marks = draw.pick(shape, np.array(_LANDMARKS)) * draw.signs(shape)
    powers = np.ldexp(1.0, np.arange(-64, 65, dtype=np.int32))
    exact = np.concatenate([np.arange(-40, 41) / 2, _LANDMARKS, powers, -powers])
    values = [
        *(draw.uniform(shape, -reach, reach) for reach in (1, 4, 12, 30, 110, 760)),
        draw.scattered((6000,), -40, 40),
        marks * (1 + draw.scattered(shape, -format_of(dtype).digits, -4)),
        (1 + draw.scattered(shape, -format_of(dtype).digits, -2)) * draw.signs(shape),
        whole,
        whole + 0.5,
        turns,
        _with_neighbours(draw, exact),
    ]
    return np.concatenate([*map(draw.tensor, values), draw.anything((6000,)), _odd_nans(draw)])


def _with_neighbours(draw: Draw, values: Array) -> Array:
    """`values` in the dtype under test, with the numbers just above and below."""
    values = widen(draw.tensor(values))
    values = values[np.isfinite(values)]
    gap = ulp(values, draw.dtype)
    return np.concatenate([values, values + gap, values - gap, values - np.sign(values) * gap / 2])


def _odd_nans(draw: Draw) -> Array:
    """NaNs that rounding by integer arithmetic turns into numbers."""
    if draw.dtype in FLOAT8S:
        return draw.tensor([math.nan])
    unsigned = np.dtype(f"u{draw.dtype.itemsize}")
    ones = np.iinfo(unsigned).max
    above_infinity = int(draw.tensor(math.inf).view(unsigned)) + 1
    return np.array([ones, ones >> 1, above_infinity], unsigned).view(draw.dtype)


def _pairs(draw: Draw) -> Iterator[Sample]:
    if draw.dtype == BOOL:
        return
    if draw.dtype.itemsize == 1:
        yield Sample("every pair", [each.ravel() for each in np.meshgrid(*[_sweep(draw)] * 2)])
        return
    shape = (4000,)
    yield Sample("ordinary pairs", [draw.ordinary(shape), draw.ordinary(shape)])
    first = draw.anything(shape)
    yield Sample("pairs of any magnitude", [first, draw.anything(shape)])
    steps, signs = draw.integers(shape, -2, 2), draw.signs(shape)
    if not draw.is_float:
        yield Sample("neighbours", [first, (first + draw.tensor(steps)) * draw.tensor(signs)])
        return
    with np.errstate(over="ignore"):
        second = (widen(first) + steps * ulp(widen(first), draw.dtype)) * signs
    yield Sample("neighbours", [first, draw.tensor(second)])
    divisors = draw.tensor(draw.scattered(shape, -5, 5))
    multiples = widen(divisors) * draw.integers(shape, -40, 40)
    yield Sample("near multiples", [draw.tensor(multiples), divisors])
    yield Sample("unlike sizes", [draw.tensor(draw.scattered(shape, -14, 14)) for _ in range(2)])


def _conversion_edges(draw: Draw) -> Array:
    """Ties of every narrower float, and the ends of every integer type, with their neighbours."""
    if draw.dtype == BOOL:
        return draw.specials
    digits = [format_of(each).digits for each in ALL_FLOATS]
    if not draw.is_float:
        width = 8 * draw.dtype.itemsize - 1
        ties = [
            (2 * draw.integers((40,), 2 ** (bits - 1), 2**bits - 1) + 1)
            << draw.integers((40,), 0, max(width - bits - 1, 0))
            for bits in digits
        ]
        whole = np.concatenate(ties) * draw.signs((40 * len(digits),))
        if draw.dtype.kind == "u":
            whole = np.concatenate([whole, np.abs(whole) << 1])  # These reach the highest bit.
        return draw.tensor(np.concatenate([whole - 1, whole, whole + 1]))
    edges = [np.array([127, 128, 129, 255, 256, 32767, 32768, 32769, 2.0**31, 2.0**32, 2.0**63])]
    edges.append(np.array([65535, 65536, 2.0**64]))
    for each in FLOATS[:-1] + FLOAT8S:
        form = format_of(each)
        odd = 2 * draw.integers((60,), 2 ** (form.digits - 1), 2**form.digits - 1) + 1
        edges.append(np.ldexp(odd, draw.integers((60,), -8, 8).astype(np.int32) - form.digits))
        edges.append(np.arange(1, 8) * form.subnormal / 2)
        edges.append(form.largest + ulp(np.array([form.largest]), each) / 2)
    sizes = np.concatenate([*edges, draw.uniform((100,), 0, 300)])
    values = draw.tensor(_with_neighbours(draw, np.concatenate([sizes, -sizes])))
    return np.concatenate([values, _odd_nans(draw)])
