"""Samples for attention with grouped heads, masks, windows and capped scores."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opwire_kernels.dtypes import FLOAT32, Array, is_half
from opwire_kernels.program import Shape

from . import products
from .draw import Draw, Sample
from .layouts import laid_out

# For scores of (2, 4, 7, 9): whole, shared, for padded keys, and for whole queries.
_MASKS: tuple[Shape, ...] = ((2, 4, 7, 9), (7, 9), (2, 1, 1, 9), (1, 4, 7, 9), (2, 1, 7, 1))


def attention(draw: Draw) -> Iterator[Sample]:
    yield from products.attention(draw)
    for group in (_grouped, _masked, _windowed, _capped):
        yield from group(draw)


def _sample(
    draw: Draw,
    label: str,
    heads: tuple[int, int, int],
    lengths: tuple[int, int],
    depth: int = 8,
    mask: Array | None = None,
    **attrs: Any,
) -> Sample:
    """`heads` are the batch, the query heads and the key heads; `lengths` the queries and keys."""
    (batch, own, shared), (queries, keys) = heads, lengths
    q = draw.modest((batch, own, queries, depth))
    k, v = (draw.ordinary((batch, shared, keys, depth)) for _ in range(2))
    return Sample(label, [q, k, v, mask], attrs)


def _grouped(draw: Draw) -> Iterator[Sample]:
    label = "grouped heads"
    for heads, lengths, causal in (
        ((2, 4, 2), (5, 9), False),
        ((1, 6, 2), (7, 7), True),
        ((2, 6, 3), (1, 37), False),
        ((2, 4, 1), (5, 9), True),
        ((1, 4, 2), (67, 70), True),
    ):
        yield _sample(draw, label, heads, lengths, causal=causal)
    yield laid_out(_sample(draw, label, (2, 4, 2), (6, 6)), "swapped")
    yield replace(_sample(draw, label, (1, 4, 2), (40, 40), 64, causal=True), typical=True)
    for own, shared in ((32, 8), (28, 4), (16, 2)) * draw.real_sizes:
        decoding = _sample(draw, label, (1, own, shared), (1, 150), 128)
        yield replace(decoding, upstream=False)
    if draw.real_sizes:
        yield _sample(draw, label, (1, 8, 2), (72, 72), 128, causal=True)


def _masked(draw: Draw) -> Iterator[Sample]:
    def additive(visible: Array, hidden: float = -math.inf) -> Array:
        return draw.tensor(np.where(visible, draw.bell(visible.shape), hidden))

    def sample(label: str, mask: Array, **attrs: Any) -> Sample:
        return _sample(draw, label, (2, 4, 4), (7, 9), mask=mask, **attrs)

    for shape in _MASKS:
        visible = ~draw.chance(shape, 3)
        yield sample("a bool mask", visible)
        yield sample("an additive mask", additive(visible))
    visible = ~draw.chance((7, 9), 3)
    visible[2], visible[0, 0] = False, False
    for causal in (False, True):
        yield sample("queries that see no key", visible, causal=causal)
        yield sample("queries that see no key", additive(visible), causal=causal)
    yield sample("a finite mask", additive(visible | np.eye(7, 9, dtype=bool), -10000))
    yield laid_out(sample("a bool mask", visible), "transposed")
    if is_half(draw.dtype):
        yield sample("a float32 mask", draw.tensor(draw.bell((4, 7, 9))[None], FLOAT32))
    yield _sample(
        draw,
        "a mask on grouped heads",
        (2, 4, 2),
        (7, 9),
        mask=additive(~draw.chance(_MASKS[0], 3)),
    )
    # Padding on the left hides whole tiles of keys before the first that counts.
    padded = np.arange(200) >= np.array([150, 3]).reshape(2, 1, 1, 1)
    for depth in (16, *(64, 128) * draw.real_sizes):
        for queries, mask in ((1, padded), (20, padded), (20, additive(padded))):
            yield _sample(draw, "padding on the left", (2, 1, 1), (queries, 200), depth, mask)


def _windowed(draw: Draw) -> Iterator[Sample]:
    for causal in (True, False):
        for lengths, window in (((9, 9), 3), ((6, 6), 1), ((5, 12), 4), ((12, 4), 3), ((5, 5), 9)):
            yield _sample(draw, "a window", (1, 2, 2), lengths, causal=causal, window=window)
        yield _sample(draw, "a window", (1, 1, 1), (150, 150), causal=causal, window=33)
    for depth in (64, 128) * draw.real_sizes:
        yield _sample(draw, "a window", (1, 1, 1), (300, 300), depth, causal=True, window=128)


def _capped(draw: Draw) -> Iterator[Sample]:
    attrs: dict[str, Any]
    for softcap, scale in ((2.0, 1.0), (30.0, 8.0), (50.0, None), (0.5, 40.0)):
        for causal in (False, True):
            attrs = {"softcap": softcap, "scale": scale, "causal": causal}
            yield _sample(draw, "capped scores", (1, 2, 2), (7, 11), **attrs)
    # The cap must not bring a hidden key, or a tile's padding, back from -inf.
    q, k = np.full((1, 1, 3, 8), 16.0), draw.bell((1, 1, 37, 8)) - 16
    inputs = [draw.tensor(q), draw.tensor(k), draw.ordinary(k.shape)]
    for causal in (False, True):
        yield Sample("scores at the lower cap", inputs, {"softcap": 30.0, "causal": causal})
    mask = draw.tensor(np.where(draw.chance((9, 9), 4), -math.inf, draw.bell((9, 9))))
    attrs = {"softcap": 2.0, "scale": 1.0, "causal": True, "window": 5}
    yield _sample(draw, "every argument", (1, 4, 2), (9, 9), 8, mask, **attrs)
    for depth in (128, 256) * draw.real_sizes:
        yield _sample(draw, "capped scores", (1, 1, 1), (72, 72), depth, softcap=50.0, scale=2.0)
