"""Samples for bias, normalisation and loss."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opwire_kernels.dtypes import FLOAT32, INT32, INT64, Array, is_half
from opwire_kernels.program import Shape

from ..precision import widen
from . import models, rows
from .draw import Draw, Sample
from .layouts import crossed, every_layout, laid_out
from .reductions import GAPS, LONG, NARROW, WIDE, for_exponentials, for_spreads
from .rows import arranged

# Equal sizes hide a wrong axis from shape checks; unequal ones show it in the indexing.
_CHANNELLED: tuple[Shape, ...] = (
    (2, 3, 4, 5),
    (3, 3, 3, 3),
    (2, 3),
    (4, 4),
    (5, 5, 5),
    (2, 7, 3),
    (2, 3, 4, 5, 6),
    (2, 2, 2, 2, 2),
    (1, 1, 1, 1),
    (3, 8, 1, 1),
    (2, 16, 4, 8),
    (2, 33, 3, 11),
    (3, 1031),
    (1, 3, 37, 41),
    (0, 3, 2, 2),
    (2, 3, 0, 4),
)
_TYPICAL_CHANNELLED: tuple[tuple[Shape, str, int], ...] = (
    ((2, 8, 512), "NCHW", 8),
    ((2, 1024, 4), "NCHW", 1024),
    ((2, 4, 1024), "NHWC", 1024),
)
# With the channels second, and last.
_REAL_CHANNELLED: tuple[tuple[Shape, str], ...] = (
    ((2, 64, 28, 28), "NCHW"),
    ((2, 2048, 7, 7), "NCHW"),
    ((2, 14, 14, 256), "NHWC"),
    ((2, 3, 11008), "NHWC"),
    ((1100, 128), "NHWC"),
    ((models.MANY_ROWS, 8), "NHWC"),
    ((models.LONG_BATCH, 2), "NHWC"),
)


def _real_channelled(draw: Draw) -> Iterator[tuple[Shape, str, int]]:
    for shape, data_format in _REAL_CHANNELLED if draw.real_sizes else ():
        yield shape, data_format, shape[1 if data_format == "NCHW" else -1]


def _channelled() -> Iterator[tuple[Shape, str, int]]:
    for shape, data_format in itertools.product(_CHANNELLED, ("NCHW", "NHWC")):
        yield shape, data_format, shape[1 if data_format == "NCHW" else -1]


def bias_add(draw: Draw) -> Iterator[Sample]:
    def sample(label: str, x: Array, bias: Array, data_format: str) -> Sample:
        return Sample(label, [x, bias], {"data_format": data_format})

    def ordinary(shape: Shape, data_format: str, channels: int) -> Sample:
        return sample("channels", draw.ordinary(shape), draw.ordinary((channels,)), data_format)

    yield from crossed(draw, itertools.starmap(ordinary, _channelled()))
    yield ordinary((3, 3, 3, 3, 3), "NCDHW", 3)
    yield ordinary((2, 3, 4, 5, 6), "NCDHW", 3)
    yield replace(ordinary((3, 3, 3), "nhwc", 3), places_only=True)
    pairs = np.meshgrid(draw.specials, draw.specials)[1]
    for data_format, axis in (("NCHW", 1), ("NHWC", 2)):
        yield from every_layout(ordinary((4, 4, 4, 4), data_format, 4))
        hard = sample("special pairs", pairs, draw.specials, data_format)
        wide = sample("every magnitude", draw.mixed((9, 21, 21)), draw.mixed((21,)), data_format)
        big = ordinary((65539, 4, 4), data_format, 4)
        yield from (replace(each, upstream=False) for each in (hard, wide, big))
        if draw.is_float:
            shape = (7283, 3, 3)
            made = [rows.balanced, rows.constant(1), rows.sparse]
            upstream = arranged(draw, made, shape, [0, 3 - axis])
            yield replace(ordinary(shape, data_format, 3), label="long gradient", upstream=upstream)
    yield from (replace(ordinary(*each), typical=True) for each in _TYPICAL_CHANNELLED)
    for real, data_format, channels in _real_channelled(draw):
        summable = rows.summable(draw, real) if len(real) == 2 and draw.is_float else True
        yield replace(ordinary(real, data_format, channels), upstream=summable)


def batch_norm(draw: Draw) -> Iterator[Sample]:
    present = itertools.cycle([(1, 1), (1, 1), (0, 0), (1, 0), (0, 1)])
    epsilons = itertools.cycle([1e-5, 1e-2, 1e-5])

    def sample(shape: Shape, data_format: str, channels: int) -> Sample:
        vector = (channels,)
        # Variances down to the size of eps, and below, show where eps is added.
        var = np.abs(draw.scattered(vector, -20, 4)) * ~draw.chance(vector, 8)
        var = np.where(draw.chance(vector, 2), draw.uniform(vector, 0.5, 2), var)
        affine = [draw.ordinary(vector) if wanted else None for wanted in next(present)]
        inputs = [draw.ordinary(shape), draw.ordinary(vector), draw.tensor(var), *affine]
        return Sample("channels", inputs, {"eps": next(epsilons), "data_format": data_format})

    yield from crossed(draw, itertools.starmap(sample, _channelled()))
    for data_format in ("NCHW", "NHWC"):
        yield from every_layout(sample((4, 4, 4, 4), data_format, 4))
        plain = sample((5, 40, 40), data_format, 40)
        x, mean, *rest = plain.inputs
        assert x is not None
        special = np.where(draw.chance(x.shape, 9), draw.pick(x.shape, draw.specials), x)
        yield replace(plain, label="special values", inputs=[special, mean, *rest], upstream=False)
        far = [draw.tensor(draw.bell(shape) * 9 + 1000) for shape in (x.shape, (40,))]
        yield replace(plain, label="large means", inputs=[*far, *rest])
        yield replace(sample((65539, 2, 2), data_format, 2), upstream=False)
        ones = draw.tensor(np.ones((1367, 3, 3)))
        long = sample(ones.shape, data_format, 3)
        inputs = [*long.inputs[:3], draw.ordinary((3,)), draw.ordinary((3,))]
        yield replace(long, label="long gradient", inputs=inputs, upstream=ones)
    for shape, data_format, channels in _TYPICAL_CHANNELLED:
        # With channels of like size, no few of them decide the error of a vector's gradient.
        mean, weight, bias = (draw.modest((channels,)) for _ in range(3))
        var = draw.tensor(draw.uniform((channels,), 0.6, 0.9))
        inputs = [draw.ordinary(shape), mean, var, weight, bias]
        yield Sample("typical values", inputs, {"data_format": data_format}, typical=True)
    for shape, data_format, channels in _real_channelled(draw):
        upstream = rows.summable(draw, shape) if len(shape) == 2 else True
        yield replace(sample(shape, data_format, channels), upstream=upstream)


def normalization(draw: Draw, parameters: int) -> Iterator[Sample]:
    """`parameters` counts the optional vectors: weight, then bias."""
    kinds = for_spreads(draw)
    finite = kinds.differentiable
    choices = list(itertools.product((True, False), repeat=parameters))
    present = itertools.cycle(choices)
    epsilons = itertools.cycle([1e-5, 1e-5, 1e-2, 1e-5, 1e-7])

    def sample(label: str, made: list[rows.Row], shape: Shape, upstream: bool = True) -> Sample:
        affine = [draw.ordinary(shape[-1:]) if wanted else None for wanted in next(present)]
        inputs = [arranged(draw, made, shape, [-1]), *affine]
        return Sample(label, inputs, {"eps": next(epsilons)}, upstream)

    def repeated(label: str, made: list[rows.Row], shape: Shape) -> list[Sample]:
        """Yields the sample once with each choice of the optional vectors."""
        return [sample(label, made, shape) for _ in choices]

    special, telling = list(kinds.special), list(kinds.telling)
    yield sample("hard rows", finite, (len(finite), 67))
    yield sample("special values", special, (len(special), 5), False)
    yield laid_out(sample("layout", [rows.ordinary], (2, 3, 20)), "transposed")
    yield sample("long rows", telling, (3, 2050))
    for width in (*NARROW, draw.integer(9, 250), draw.integer(258, 1022)):
        yield sample(f"rows of {width}", finite, (len(finite), width))
    for width in (*WIDE, draw.integer(1026, 4000), 8209):
        yield sample(f"rows of {width}", [*telling, draw.choice(finite)], (4, width))
    for width in (3, 37, 1100):
        yield sample("special values", special, (len(special), width), False)
    plain = [rows.ordinary, rows.scaled(2, 1), rows.scaled(3e-3)]
    for shape in ((9,), (5, 5, 5), (2, 3, 2, 6), (130, 33), (0, 4)):
        yield from crossed(draw, repeated(f"shape {shape}", plain, shape))
    yield from every_layout(repeated("layout", plain, (3, 6, 20))[0])
    yield replace(sample("no eps", plain, (6, 24)), attrs={"eps": 0.0})
    yield replace(sample("empty rows", plain, (3, 0)), places_only=True)
    yield sample("long hard rows", kinds.hard, (len(kinds.hard), LONG), False)
    yield sample("very long rows", telling, (3, 70001), draw.large)
    yield sample("more rows than a grid has", plain, (65539, 3), draw.large)
    for each in repeated("many rows", plain[:1], (4099, 4)):
        if all(tensor is not None for tensor in each.inputs):
            made = [rows.constant(1), rows.balanced, rows.sparse]
            yield replace(each, upstream=arranged(draw, made, (4099, 4), [0]))
    yield from _trained_normalization(draw, parameters)


def _trained_normalization(draw: Draw, parameters: int) -> Iterator[Sample]:
    """Norms as models call them, with all of their vectors."""
    kinds = for_spreads(draw)

    def sample(label: str, x: Array, **fields: Any) -> Sample:
        affine = [draw.ordinary(x.shape[-1:]) for _ in range(parameters)]
        return Sample(label, [x, *affine], **fields)

    def with_rows(made: Sequence[rows.Row], width: int) -> Sample:
        x = arranged(draw, made, (len(made), width), [-1])
        # Weights of one sign keep the lean of the upstream gradient.
        affine = [draw.tensor(draw.uniform((width,), 0.5, 1.5)), draw.ordinary((width,))]
        inputs = [x, *affine[:parameters]]
        return Sample(f"a model's rows of {width}", inputs, upstream=rows.leaning(draw, x))

    yield sample("typical values", draw.ordinary((2, 6, 1024)), typical=True)
    large = draw.tensor(draw.bell((5, 256)) * 60)
    for scaling in ("large", "large and positive"):
        yield sample(f"large values, {scaling} upstream", large, scaling=scaling)
    if not draw.real_sizes:
        return
    for width in (4096, *models.HIDDEN):
        yield with_rows([*kinds.telling, draw.choice([*kinds.finite, *kinds.lengthy])], width)
    for width in models.FEED_FORWARD:
        yield with_rows(kinds.telling[:2], width)
    yield with_rows(kinds.telling[1:2], models.PAST_16_BITS)
    yield with_rows(kinds.differentiable, 2304)
    for width in (5120, 11008):
        yield replace(with_rows([*kinds.hard, *kinds.lengthy], width), upstream=False)
    yield sample("typical values", draw.ordinary((4, 5120)), typical=True)
    for present in list(itertools.product((True, False), repeat=parameters))[1:]:
        x, *affine = sample("", draw.tensor(draw.bell((2, 8192)) / 300)).inputs
        inputs = [x, *(each if kept else None for each, kept in zip(affine, present, strict=True))]
        yield Sample("a model's rows of 8192", inputs, {"eps": 1e-6})
    for shape in ((260, 2048), (1100, 64), (models.MANY_ROWS, 8), (models.LONG_BATCH, 2)):
        yield sample("a model's batch", draw.ordinary(shape), upstream=rows.summable(draw, shape))


def with_wide_parameters(
    samples: Callable[[Draw], Iterator[Sample]], draw: Draw
) -> Iterator[Sample]:
    """A norm's samples. For a half type, some come again with float32 beside `x`."""
    again: list[Sample] = []
    for sample in samples(draw):
        x, *parameters = sample.inputs
        is_whole = x is not None and x.size > 1 and all(each is not None for each in parameters)
        if is_whole and parameters and (sample.typical or len(again) < 3):
            again.append(sample)
        yield sample
    for sample in again if is_half(draw.dtype) else ():
        x, *parameters = sample.inputs
        # Bits that the half type lacks show if a kernel rounds them away.
        wide = [
            draw.tensor(widen(each) * draw.uniform(each.shape, 0.9, 1.1), FLOAT32)
            for each in parameters
            if each is not None
        ]
        yield replace(sample, label=f"{sample.label}, float32 parameters", inputs=[x, *wide])


def _typical_loss(draw: Draw, shape: Shape, reduction: str) -> Sample:
    inputs = [draw.ordinary(shape), draw.integers(shape[:1], 0, shape[1] - 1)]
    return Sample("typical values", inputs, {"reduction": reduction}, typical=True)


def cross_entropy(draw: Draw) -> Iterator[Sample]:
    yield from _plain_losses(draw)
    yield from _ignoring_and_smoothing(draw)


def _ignoring_and_smoothing(draw: Draw) -> Iterator[Sample]:
    kinds = for_exponentials(draw)
    plain = [rows.ordinary, rows.scaled(4)]

    def sample(made: Sequence[rows.Row], shape: Shape, reduction: str, **attrs: Any) -> Sample:
        labels = draw.integers(shape[:1], 0, shape[1] - 1)
        if "ignore_index" in attrs:
            labels[draw.chance(shape[:1], 4)] = labels[1::3] = attrs["ignore_index"]
        inputs = [arranged(draw, made, shape, [1]), labels.astype(draw.choice([INT64, INT32]))]
        return Sample(" and ".join(attrs), inputs, {"reduction": reduction, **attrs})

    choices: list[dict[str, Any]] = [{"ignore_index": each} for each in (-100, 0, 255)]
    choices += [{"label_smoothing": 0.1}, {"label_smoothing": 0.3, "ignore_index": -100}]
    for attrs, reduction in itertools.product(choices, ("mean", "sum", "none")):
        yield sample(plain, draw.choice([(2, 4), (9, 37), (7, 7)]), reduction, **attrs)
        yield sample(plain, draw.choice([(257, 10), (5, 1100)]), reduction, **attrs)
    for attrs in (choices[0], choices[3], {"label_smoothing": 1.0}):
        yield sample(kinds.differentiable, (len(kinds.differentiable), 67), "none", **attrs)
    for attrs in choices[::4]:
        special = sample(kinds.special, (len(kinds.special), 5), "none", **attrs)
        yield replace(special, upstream=False)
        yield replace(sample([rows.ordinary], (16, 512), "mean", **attrs), typical=True)
        for width in models.VOCABULARIES[::2] * draw.real_sizes:
            yield sample(kinds.telling, (3, width), "none", **attrs)
    for reduction in ("mean", "sum", "none"):
        inputs = [draw.ordinary((3, 4)), np.full(3, -100)]
        attrs = {"reduction": reduction, "ignore_index": -100}
        # For the mean of no rows, kernels give NaN or 0.
        yield Sample("all ignored", inputs, attrs, places_only=reduction == "mean")


def _plain_losses(draw: Draw) -> Iterator[Sample]:
    kinds = for_exponentials(draw)
    finite, plain = kinds.differentiable, [rows.ordinary, rows.scaled(4)]
    label_types = itertools.cycle([INT64, INT64, INT32])

    def sample(
        label: str, made: list[rows.Row], shape: Shape, reduction: str, upstream: bool = True
    ) -> Sample:
        labels = draw.integers(shape[:1], 0, shape[1] - 1)
        if shape[1] > LONG and shape[0] > 3:
            # A kernel that takes a vocabulary in chunks has a border here.
            border = 2 ** ((shape[1] - 1).bit_length() - 1)
            labels[1:3] = border, border - 1
        labels[:1], labels[-1:] = 0, shape[1] - 1
        inputs = [arranged(draw, made, shape, [1]), labels.astype(next(label_types))]
        return Sample(label, inputs, {"reduction": reduction}, upstream)

    special = list(kinds.special)
    yield sample("ordinary rows", plain, (9, 37), "mean")
    yield sample("hard rows", finite, (len(finite), 67), "none")
    yield sample("special values", special, (len(special), 5), "none", False)
    yield laid_out(sample("layout", plain, (6, 6), "sum"), "transposed")
    for width in (*NARROW, draw.integer(9, 1022)):
        yield sample(f"rows of {width}", finite, (len(finite), width), "none")
    for width in (*WIDE, 8209):
        yield sample(
            f"rows of {width}", list(kinds.telling), (3, width), draw.choice(["none", "mean"])
        )
    yield sample("special values", special, (len(special), 1100), "none", False)
    yield sample("long hard rows", kinds.hard, (len(kinds.hard), LONG), "none", False)
    yield sample("very long rows", list(kinds.telling), (3, 70001), "none", draw.large)
    yield sample("more rows than a grid has", plain, (65539, 2), "none")
    for reduction in ("mean", "sum", "none"):
        shapes = ((1, 1), (1, 9), (7, 7), (33, 3), (257, 10), (4099, 2))
        yield from crossed(draw, (sample("batch", plain, shape, reduction) for shape in shapes))
        # Each kind of row alone, since a reduction hides small losses behind large ones.
        for row in (*kinds.finite, rows.marked(rows.ordinary, math.nan, "last")):
            if reduction != "none":
                yield sample("hard rows", [row], (3, 6), reduction, row in finite)
        yield replace(sample("no rows", plain, (0, 4), reduction), places_only=reduction == "mean")
    yield sample("many rows", [rows.scaled(9)], (20011, 3), "mean", False)
    yield from every_layout(sample("layout", plain, (6, 20), "none"))
    for shape, reduction in (((16, 512), "mean"), ((1200, 16), "mean"), ((1200, 16), "none")):
        yield _typical_loss(draw, shape, reduction)
    if not draw.real_sizes:
        return
    yield from (_typical_loss(draw, shape, "none") for shape in ((2, 16000), (4, 32000)))
    confident = arranged(draw, list(map(rows.behind, GAPS)), (len(GAPS), 50304), [1])
    inputs = [confident, np.zeros(len(GAPS), INT64)]
    yield Sample("confident predictions", inputs, {"reduction": "none"})
    yield sample("a vocabulary of 2304", finite, (len(finite), 2304), "none")
    for width in (*models.HIDDEN[1::2], *models.FEED_FORWARD[::3], *models.VOCABULARIES):
        yield sample(f"a vocabulary of {width}", list(kinds.telling), (4, width), "none")
    width = draw.choice(models.LARGE_VOCABULARIES)
    yield sample(f"a vocabulary of {width}", list(kinds.telling), (2, width), "mean")
    for made, width in ((kinds.hard, 11008), (list(kinds.lengthy), models.PAST_16_BITS)):
        yield sample(f"a vocabulary of {width}", made, (len(made), width), "none", False)
    batch = sample("a model's batch", plain, (300, 1000), "mean")
    yield batch
    yield replace(batch, label="a model's batch, large upstream", scaling="large")
    yield sample("a model's batch", plain, (models.MANY_ROWS, 8), "mean")
