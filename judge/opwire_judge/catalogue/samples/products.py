"""Samples for matrix products and attention."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opwire_kernels.dtypes import BFLOAT16, FLOAT16, Array
from opwire_kernels.program import Shape

from ..precision import format_of
from . import models, rows
from .draw import Draw, Sample
from .layouts import crossed, every_layout, laid_out

# Rows, depth and columns, either side of tile sizes.
_MATRICES = (
    (1, 1, 1),
    (3, 1, 5),
    (1, 9, 1),
    (4, 4, 4),
    (8, 8, 8),
    (16, 16, 16),
    (15, 17, 31),
    (32, 32, 32),
    (33, 65, 9),
    (64, 64, 64),
    (65, 127, 3),
    (128, 128, 128),
    (129, 16, 130),
    (257, 7, 255),
    (2, 257, 2),
    (1, 33, 1031),
    (1031, 5, 1),
    (0, 3, 2),
    (3, 2, 0),
    (2, 0, 3),
)
_OTHER_RANKS: tuple[tuple[Shape, Shape], ...] = (
    ((7,), (7,)),
    ((5,), (5, 5)),
    ((5, 5), (5,)),
    ((4,), (3, 4, 2)),
    ((2, 3, 4), (4,)),
    ((3, 3, 3), (3, 3, 3)),
    ((4, 2, 5), (5, 3)),
    ((2, 5), (4, 5, 3)),
    ((1, 2, 3), (5, 3, 4)),
    ((2, 1, 3, 4), (3, 4, 2)),
    ((2, 2, 17, 9), (2, 1, 9, 33)),
    ((0, 2, 3), (3, 2)),
    ((1, 1, 0), (1, 0, 2)),
    ((0,), (0,)),
)
# Decoding, a vocabulary, more tiles than a swizzle's group of 8 (and no multiple of it) down and
# across, whole vectors but partial tiles, and batches of heads. The last few have their gradients
# judged too.
_REAL_FORWARD: tuple[tuple[Shape, Shape], ...] = (
    ((1, 4096), (4096, 256)),
    ((1, 128), (128, 11008)),
    ((16, 14336), (14336, 64)),
    ((2, 8), (8, 128256)),
    ((2816, 32), (32, 384)),
    ((320, 32), (32, 2816)),
    ((2200, 16), (16, 1400)),
    ((4, 512), (512, 4096)),
    ((512, 1000), (1000, 520)),
)
_REAL_TRAINED: tuple[tuple[Shape, Shape], ...] = (
    ((1152, 128), (128, 640)),
    ((2, 128, 768), (768, 256)),
    ((2, 6, 128, 64), (2, 6, 64, 128)),
    ((136, 200), (200, 264)),
)
# Batch, queries, keys, depth, and the depth of the values.
Head = tuple[Shape, int, int, int, int]
_HEADS: tuple[Head, ...] = (
    ((2, 2), 5, 9, 8, 8),
    ((2,), 9, 4, 4, 6),
    ((), 6, 6, 6, 6),
    ((1, 1), 1, 1, 1, 1),
    ((3, 3), 3, 3, 3, 3),
    ((1, 2), 1, 37, 16, 16),
    ((1, 1), 33, 33, 5, 3),
    ((1, 1), 64, 64, 64, 64),
    ((1, 2), 67, 130, 32, 32),
    ((1, 1), 131, 65, 8, 8),
    ((1,), 4, 7, 130, 129),
    ((2, 1, 2), 4, 5, 2, 2),
    ((0, 2), 3, 3, 4, 4),
    ((2,), 0, 3, 4, 4),
)


def cancelling(draw: Draw, count: int, depth: int) -> tuple[Array, Array]:
    """Two matrices of `count` rows whose dot products are exact and small, after large partials."""
    half = (depth - 1) // 2
    left, right = (draw.integers((count, half), 1, 15) for _ in range(2))
    rest = np.ones((count, depth - 2 * half))
    return draw.tensor(np.hstack([left, left, rest])), draw.tensor(np.hstack([right, -right, rest]))


def outgrowing(draw: Draw, matrix: Array) -> Array:
    """One of `cancelling`'s matrices, with a pair of terms whose products overflow float16."""
    pair = [0, (matrix.shape[1] - 1) // 2]
    large = matrix.copy()
    large[:, pair] = draw.tensor(np.sign(matrix[:, pair].astype(np.float64)) * 320)
    return large


def beyond_half(draw: Draw, shape: Shape, exponent: int) -> Array:
    """Ordinary values times a power of two, which spoils them if they pass through float16.

    In float16 itself, they only come near the end of its range.
    """
    return draw.tensor(np.ldexp(draw.bell(shape), exponent // (4 if draw.dtype == FLOAT16 else 1)))


def matmul(draw: Draw) -> Iterator[Sample]:
    def sample(first: Shape, second: Shape) -> Sample:
        return Sample(f"{first} by {second}", [draw.ordinary(first), draw.ordinary(second)])

    yield sample((17, 9), (9, 33))
    yield laid_out(sample((2, 1, 3, 4), (3, 4, 2)), "dense", "transposed")
    left, right = cancelling(draw, 3, 4099)
    yield Sample("long exact sums", [left, right.T])
    yield sample((1, 1, 0), (1, 0, 2))
    odd = tuple(draw.integer(2, 100) for _ in range(3))
    for count, depth, columns in (*_MATRICES, odd):
        yield sample((count, depth), (depth, columns))
    yield from crossed(draw, (sample(*shapes) for shapes in _OTHER_RANKS))
    yield from every_layout(sample((12, 12), (12, 12)))
    yield from every_layout(sample((3, 5, 7), (3, 7, 4)))
    yield from _long_products(draw)
    yield from _special_products(draw)
    for count, exponent in ((1, 20), (64, -28)):
        left, right = (
            beyond_half(draw, (count, 128), exponent),
            beyond_half(draw, (128, 64), -exponent),
        )
        yield Sample("values beyond float16", [left, right])
    yield replace(sample((65539, 1, 2), (65539, 2, 1)), upstream=False)
    yield replace(sample((65539, 2), (2, 2)), upstream=False)
    yield replace(sample((2, 32, 256), (256, 256)), typical=True)
    yield replace(sample((2, 2, 32, 64), (2, 2, 64, 64)), typical=True)
    if draw.real_sizes:
        for shapes in _REAL_FORWARD:
            yield replace(sample(*shapes), upstream=False, reuses_buffers=shapes[0][0] <= 4)
        many = (models.MANY_ROWS, 8)
        yield replace(sample(many, (8, 8)), upstream=rows.summable(draw, many))
        yield from (sample(*shapes) for shapes in _REAL_TRAINED)
        yield laid_out(sample((8, 1024), (1024, 256)), "dense", "transposed")
        aligned = sample((128, 192), (192, 256))
        for layouts in (("transposed", "dense", "dense"), ("transposed",), ("sliced",)):
            yield laid_out(aligned, *layouts)
        yield from _split_products(draw)


def linear(draw: Draw) -> Iterator[Sample]:
    """Those of `matmul`'s products that have one matrix on the right, most of them with a bias."""
    biased = itertools.cycle([True, True, False])
    for sample in matmul(draw):
        x, right = sample.inputs
        assert right is not None
        if right.ndim > 2:
            continue
        bias = draw.ordinary(right.shape[1:]) if next(biased) or sample.typical else None
        layouts = [*itertools.islice(itertools.cycle(sample.layouts), 3)]
        layouts.insert(2, layouts[1])
        same = len(set(layouts)) == 1
        yield replace(
            sample, inputs=[x, right.T, bias], layouts=sample.layouts if same else layouts
        )
    shapes = ((16, 64), (1024, 64), (1024,))
    yield Sample("typical values", [draw.ordinary(shape) for shape in shapes], typical=True)


def _split_products(draw: Draw) -> Iterator[Sample]:
    """Deep sums for few results, which kernels split. Being exact, they show one lost term."""
    for count, depth in ((1, 4096), (8, 5120), (64, 4096), (256, 4352), (32, 11008), (16, 28672)):
        left, right = cancelling(draw, max(count, 32), depth)
        yield Sample("a model's exact sums", [left[:count], right.T], upstream=False)
    left, right = cancelling(draw, 2, models.PAST_16_BITS)
    yield Sample("a model's exact sums", [left, right.T], upstream=False)
    for count in (1, 128):
        left, right = (outgrowing(draw, each) for each in cancelling(draw, 128, 1024))
        yield Sample("a model's products beyond float16", [left[:count], right.T], upstream=False)
    # With few terms in each sum, a short significand shows however deep the product is.
    for count, depth, columns in ((4, 4096, 128), (512, 1024, 512)):
        few = rows.arranged(draw, [rows.sparse], (count, depth), [1])
        yield Sample(
            "a model's sparse rows", [few, draw.ordinary((depth, columns))], upstream=False
        )
    left, right = cancelling(draw, 16, 8192)
    yield Sample("a model's long gradient", [left.T, draw.ordinary((16, 16))], upstream=right.T)
    yield Sample("a model's long gradient", [draw.ordinary((16, 16)), left], upstream=right)


def _long_products(draw: Draw) -> Iterator[Sample]:
    for count, depth in ((33, 513), (16, 1024), (1, 20011)):
        left, right = cancelling(draw, count, depth)
        yield Sample("long exact sums", [left, right.T], upstream=False)
    yield Sample("long exact dot product", [left[0], right[0]])
    ones = draw.tensor(np.ones((4099, 2)))
    yield Sample("long sums of ones", [ones.T, ones])
    yield Sample("long gradient", [ones, draw.ordinary((2, 2))], upstream=ones)
    yield Sample("long gradient", [draw.ordinary((2, 2)), ones.T], upstream=ones.T)
    # Large enough for tensor cores, with so few terms that a short significand shows.
    size = 1024 if draw.large else 256
    few = rows.arranged(draw, [rows.sparse], (size, 2 * size), [1])
    yield Sample("large and sparse", [few, draw.ordinary((2 * size, size))], upstream=False)


def _special_products(draw: Draw) -> Iterator[Sample]:
    def sample(label: str, a: Any, b: Any) -> Sample:
        return Sample(label, [draw.tensor(a), draw.tensor(b)], upstream=False)

    a, b = draw.bell((9, 6)), draw.bell((6, 9))
    yield sample(
        "unlike scales", a * draw.scattered((9, 1), -12, 6), b * draw.scattered((9,), -9, 6)
    )
    yield sample("products beyond float16", [[300, 300, 1]] * 2, [[300] * 2, [-300] * 2, [1, 2]])
    form = format_of(draw.dtype)
    # Processors' bfloat16 dot-product instructions flush subnormals.
    tiny = sample("subnormal results", np.rint(a * 9) * form.subnormal, np.rint(b * 2))
    yield replace(tiny, places_only=draw.dtype == BFLOAT16)
    a[0, 0], a[3, 5], a[5, 2], a[7] = math.nan, math.inf, -math.inf, 0
    b[5, 1], b[1, 4], b[3, 8], b[:, 6] = 0, math.inf, math.nan, 0
    yield sample("special values", a, b)


def attention(draw: Draw) -> Iterator[Sample]:
    def sample(head: Head, causal: bool, scale: Any = None) -> Sample:
        batch, queries, keys, depth, width = head
        shapes = ((queries, depth), (keys, depth), (keys, width))
        inputs = [draw.ordinary((*batch, *shape)) for shape in shapes]
        return Sample(f"{queries} queries, {keys} keys", inputs, {"causal": causal, "scale": scale})

    def scored(label: str, q: Array, k: Array, causal: bool) -> Sample:
        inputs = [draw.tensor(q), draw.tensor(k), draw.ordinary(k.shape)]
        return Sample(label, inputs, {"causal": causal})

    yield sample(_HEADS[0], False)
    yield sample(_HEADS[0], True, 0.7)
    yield laid_out(sample(_HEADS[1], True), "transposed")
    shape = (1, 2, 21, 4)
    yield scored("large scores", draw.bell(shape) * 12, draw.bell(shape) * 12, False)
    for causal in (False, True):
        yield from (sample(head, causal) for head in _HEADS)
        yield from crossed(draw, (sample(_HEADS[0], causal, scale) for scale in (1.0, 0.05, 2.5)))
        for size in (15, 200):
            q, k = (size + draw.bell(shape) for _ in range(2))
            yield scored("large scores", q, k, causal)
            yield scored("very negative scores", -q, k, causal)
        rising = np.arange(300).reshape(1, 1, 300, 1) / 20 + draw.bell((1, 1, 300, 4)) / 8
        yield scored("rising scores", draw.uniform((1, 1, 5, 4), -1, 1), rising, causal)
    # PyTorch's CUDA kernels give NaN for a scale of 0, which no model uses.
    yield replace(sample(_HEADS[0], False, 0.0), places_only=True)
    yield from every_layout(sample(((2, 3), 6, 6, 8, 8), True))
    yield sample(((1, 1), 260, 260, 4, 4), True)
    yield sample(((1, 1), 3, 1031, 8, 8), False)
    q, k = np.zeros((1, 1, 2, 4)), draw.bell((1, 1, 4099, 4))
    inputs = [draw.tensor(each) for each in (q, k, k / 4 + 1)]
    yield Sample("even weights on many keys", inputs, upstream=False)
    q = draw.bell(shape)
    q[0, 1, 3, 2] = math.nan
    spoilt = scored("NaN in a query", q, draw.bell(shape), False)
    yield replace(spoilt, upstream=False, places_only=True)
    yield from _extreme_attention(draw, 64, 200)
    yield _typical_attention(draw, ((2, 2), 40, 40, 64, 64), True)
    yield _typical_attention(draw, ((1, 1), 192, 192, 256, 256), False)
    yield sample(((1, 2), 1, 40, 64, 64), False)
    if draw.real_sizes:
        yield from _real_attention(draw)


def _typical_attention(draw: Draw, head: Head, causal: bool) -> Sample:
    """Mild scores, so that each result depends on many keys."""
    batch, queries, keys, depth, width = head
    q, k = draw.modest((*batch, queries, depth)), draw.ordinary((*batch, keys, depth))
    inputs = [q, k, draw.ordinary((*batch, keys, width))]
    label = f"{queries} queries, {keys} keys, heads of {depth}"
    upstream = draw.tensor(draw.bell((*batch, queries, width)))
    return Sample(label, inputs, {"causal": causal}, upstream, typical=True)


def _extreme_attention(draw: Draw, depth: int, keys: int) -> Iterator[Sample]:
    def sample(label: str, q: Array, k: Array, v: Array, causal: bool = False) -> Sample:
        inputs = [draw.tensor(each[None, None]) for each in (q, k, v)]
        return Sample(label, inputs, {"causal": causal}, upstream=False)

    def along(*values: Any) -> Array:
        """Rows whose first features are `values`, and whose others are 0."""
        first = np.stack(np.broadcast_arrays(*values), -1)
        return np.pad(first, [(0, 0), (0, depth - len(values))]).astype(np.float64)

    k, v = draw.bell((keys, depth)), draw.bell((keys, depth))
    for queries in (1, 17):
        yield sample("even weights on large values", np.zeros((queries, depth)), k, 500 + v * 9)
    # Each of the other keys has too little weight to count, but the result comes from them alone.
    lead = np.where(np.arange(keys) == 0, keys.bit_length() * 0.7 * math.sqrt(depth), 0.0)
    for factors in ([1.5], [1, 1.25, 1.5, 2, 3]):
        q, others = along(np.array(factors)), (v / 4 + 1) * (lead == 0)[:, None]
        yield sample("one key far ahead", q, along(lead), others)
    count = 72
    q, k = (along(np.full(count, size), draw.bell((count,)) * 3) for size in (-256, 4096))
    yield replace(sample("scores below a finite mask", q, k, v[:count], True), upstream=True)
    yield sample("scores below a finite mask", q[:1], k[:-3], v[: count - 3])
    q, k = np.full((4, depth), -(2.0**15)), np.ldexp(np.ones(depth), np.c_[15:11:-1])
    yield sample("scores below a huge mask", q, k, v[:4], True)


def _other_paths(draw: Draw, depth: int) -> Iterator[Sample]:
    """A real head size, crossed with what a tuned path is likely to leave out."""

    def sample(label: str, queries: int, keys: int, **attrs: Any) -> Sample:
        inputs = [draw.ordinary((2, 1, size, depth)) for size in (queries, keys, keys)]
        return Sample(f"{label}, heads of {depth}", inputs, attrs, upstream=queries > 1)

    for queries in (1, 40):
        yield sample("a scale of its own", queries, 72, scale=2 / depth)
        yield sample("fewer queries than keys", queries, 72, causal=True)
    for queries in (1, 24):
        q = beyond_half(draw, (1, 1, queries, depth), -20)
        k, v = (beyond_half(draw, (1, 1, 72, depth), 20) for _ in range(2))
        yield Sample(f"values beyond float16, heads of {depth}", [q, k, v], upstream=False)
    # The maximum moves by more than an exponential can hold, up for one query and down for another.
    for queries, keys in ((1, 1100), (16, 300)):
        q, k, v = (draw.bell((1, 1, size, depth)) / 2 for size in (queries, keys, keys))
        q[..., 0] = np.resize([1, -1, 0.25, 0.05], queries) * math.sqrt(depth)
        k[..., 0] = np.arange(keys) * (150 / keys)
        inputs = list(map(draw.tensor, (q, k, v)))
        yield Sample(f"moving scores, heads of {depth}", inputs, upstream=False)


def _real_attention(draw: Draw) -> Iterator[Sample]:
    def trained(batch: Shape, queries: int, keys: int, depth: int, causal: bool = False) -> Sample:
        return _typical_attention(draw, (batch, queries, keys, depth, depth), causal)

    def served(batch: Shape, queries: int, keys: int, depth: int, causal: bool = False) -> Sample:
        """Sharper scores, and a last key that stands out, so that a lost one shows.

        Every other feature of the values is positive, so that a wrong sum of weights shows too.
        """
        q, k, v = (draw.ordinary((*batch, size, depth)) for size in (queries, keys, keys))
        k[..., -1, :] = q[..., -1, :] * draw.tensor(keys.bit_length() / 3 / math.sqrt(depth))
        v[..., ::2] = np.abs(v[..., ::2])
        label = f"{queries} queries, {keys} keys, heads of {depth}"
        reuses = queries == 1 and keys <= 2048 and depth in (64, 128)
        return Sample(label, [q, k, v], {"causal": causal}, upstream=False, reuses_buffers=reuses)

    for depth in models.HEADS:
        if depth <= 128:
            yield trained((1, 1), 72, 72, depth, depth % 32 == 0)
        yield served((1, 1), 130, 130 + draw.integer(1, 63), depth, depth % 32 != 0)
        yield served((1, 2), 1, draw.integer(257, 319), depth)
    for depth, other in ((64, 128), (128, 64)):
        yield trained((1, 1), 200 + other, 200 + other, depth, True)
        yield trained((1, 1), 70, 270, depth)
        yield served((1, 2), 128, 256, depth)
        yield served((1, 1), 1, 2048, depth)
        yield served((1, 1), 4, 4096 + draw.integer(1, 63), depth)
        yield from _other_paths(draw, depth)
    yield _typical_attention(draw, ((1, 2), 40, 40, 192, 128), True)
    yield from itertools.islice(_extreme_attention(draw, 256, 264), 4)
    yield trained((1, 1), 72, 72, 256, True)
    yield from itertools.islice(_extreme_attention(draw, 128, 2100), 6)
    yield served((1, 1), 1060, 1060, 128, True)
    yield trained((1, 1), 520, 520, 64, True)
    yield served((1, 1), 1, 4096 + 72, 64)
    yield served((1, 1), 2100, 70, 64, True)
    yield served((1, 1), 1, 8192 + 40, 128)
    yield served((1, 1), 2, models.PAST_16_BITS, 8)
    yield served((3, 40), 1, 33, 64)
    yield served((models.MANY_ROWS, 1), 1, 2, 2)
    yield trained((1, 1), 2100, 24, 64)
    yield trained((1, 1), 8, 2100, 64)
    yield replace(trained((2, models.MANY_ROWS // 2), 1, 2, 1), typical=False)
