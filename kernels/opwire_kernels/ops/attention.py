"""Attention, a block of queries at a time, so that its memory is linear in the length.

The backward pass works out each block's weights again. Under a causal mask or a window, a block
takes only the keys that its queries see.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ..dtypes import BFLOAT16, BOOL, FLOATS, compute_dtype
from ..errors import InvalidArgument
from ..primitives.base import BARRIER, STOP_GRADIENT, Value, constant, with_gradient
from ..primitives.elementwise import ABS, EQUAL, MAXIMUM, TANH, WHERE
from ..primitives.library import batched_matmul, iota
from ..primitives.movement import AGAIN, joined, padded, sliced
from ..program import Shape
from .activations import softmax, softmax_gradient
from .attributes import Flag, OptionalCap, OptionalCount, OptionalReal
from .products import batch_shape, stacked
from .registry import Mask, op

BLOCK_QUERIES = 256
"""A block is this many queries, or twice as many if there are still sixteen blocks."""
LEAST_SCORES = 2**22
"""Blocks with fewer scores grow: they would take less time than their launches."""
_MOST_BLOCKS = 512
"""Beyond this the blocks grow, since each takes time to plan."""
_KEYS_FOR_TERMS = 256
"""Two bfloat16 terms hold a weight to 2^-17. A float32 sum of this many may be off by 2^-16."""
_LIFT = 2.0**24
"""Brings every float32, the subnormal ones too, into the normal range of bfloat16."""


@dataclass(frozen=True)
class _Factor:
    """Float32 matrices (batch, queries, keys), as the left operands of products.

    With a `lift`, they are kept as two bfloat16 terms of that multiple, one above the other.
    Then products with bfloat16 tensors run on tensor cores, which take no float32.
    """

    matrices: Value
    lift: Value | None

    @staticmethod
    def of(factors: list[Value], lift: Value | None) -> "list[_Factor]":
        if lift is None:
            return [_Factor(x, None) for x in factors]
        # All are computed before any is stored, so one kernel makes them.
        lifted = [x * lift for x in factors]
        terms = [[_rounded(x), _rounded(x - _rounded(x))] for x in lifted]
        return [_Factor(joined(pair, 1), lift) for pair in terms]

    def times(self, x: Value) -> Value:
        product = batched_matmul(self.matrices, x)
        if self.lift is None:
            return product
        half = product.shape[1] // 2
        high, low = _rows(product, 0, half), _rows(product, half, None)
        # The low term may be zero or negative, and so turn an infinite value into NaN.
        return WHERE(ABS(high) < math.inf, high + low, high) * (1 / self.lift)

    def transposed_times(self, x: Value, scale: float = 1.0) -> Value:
        x = x if self.lift is None else joined([x, x], 1)
        product = batched_matmul(self.matrices.transpose(0, 2, 1), x)
        return (product if self.lift is None else product * (1 / self.lift)) * scale


def _added(total: Value | None, share: Value, keys: range) -> Value:
    """A running `total` for the first keys, plus a block's `share` for some of them."""
    if total is None:
        return padded(share, [(0, 0), (keys.start, 0), (0, 0)], 0)
    before, within = _rows(total, 0, keys.start), _rows(total, keys.start, keys.stop)
    # Put together, and so stored, at once: the products of many blocks never pile up.
    return joined([before, within + share, _rows(total, keys.stop, None)], 1)


def _rounded(x: Value) -> Value:
    return x.astype(BFLOAT16).astype(x.dtype)


def _rows(x: Value, start: int, stop: int | None) -> Value:
    return sliced(x, {1: slice(start, stop)})


def _peak(x: Value) -> Value:
    """For each matrix, the largest magnitude or 1."""
    return MAXIMUM(ABS(STOP_GRADIENT(x)).max(1, 2), 1)


def _lift(bound: Value) -> Value:
    """What factors can be multiplied by, if neither they nor their products exceed `bound`."""
    return WHERE(bound < 2.0**100, constant(_LIFT, bound.shape, bound.dtype), 1)


class _Block(NamedTuple):
    rows: range
    """Its queries."""
    keys: range
    """Those that any of them sees."""
    in_terms: bool
    """Whether its weights go as two bfloat16 terms."""

    def queries_of(self, x: Value) -> Value:
        return _rows(x, self.rows.start, self.rows.stop)

    def keys_of(self, x: Value) -> Value:
        return _rows(x, self.keys.start, self.keys.stop)


@dataclass(frozen=True)
class _Mask:
    """A bool or additive tensor, of the scores' rank. Only a block of it is ever broadcast."""

    values: Value
    batch: Shape

    def applied(self, scores: Value, block: _Block) -> Value:
        apart, part = self._apart(scores), self._part(block)
        masked = WHERE(part, apart, -math.inf) if part.dtype == BOOL else apart + part
        return masked.reshape(scores.shape)

    def with_share(self, shares: list[Value], by_score: Value, block: _Block) -> list[Value]:
        """Its gradient so far, in pieces of rows, after one more block."""
        *_, queries, keys = shape = self.values.shape
        share = self._apart(by_score).sum(*(at for at, size in enumerate(shape) if size == 1))
        unseen = (0, 0) if keys == 1 else (block.keys.start, keys - block.keys.stop)
        share = padded(share, [(0, 0)] * (len(shape) - 1) + [unseen], 0)
        return [BARRIER(shares[0] + share)] if shares and queries == 1 else [share, *shares]

    def _apart(self, scores: Value) -> Value:
        return scores.reshape(self.batch + scores.shape[1:])

    def _part(self, block: _Block) -> Value:
        spans = enumerate((block.rows, block.keys), len(self.batch))
        chosen = {at: slice(x.start, x.stop) for at, x in spans if self.values.shape[at] != 1}
        return sliced(self.values, chosen)


@dataclass(frozen=True)
class _Attention:
    """On stacks of matrices."""

    q: Value
    k: Value
    v: Value
    mask: _Mask | None
    behind: int
    ahead: int
    """Query `i` sees the keys from `i - behind` to `i + ahead`."""
    scale: float
    softcap: float | None
    is_bfloat16: bool

    @property
    def inputs(self) -> list[Value]:
        """Those that have gradients."""
        masks = [self.mask.values] if self.mask and self.mask.values.dtype != BOOL else []
        return [self.q, self.k, self.v, *masks]

    def forward(self) -> Value:
        positions, lift, pieces = self._positions(), _lift(_peak(self.v)), []
        for block in self._blocks():
            weights = self._weights(self._scores(self.q, block), positions, block)
            (factor,) = _Factor.of([weights], lift if block.in_terms else None)
            pieces.append(factor.times(block.keys_of(self.v)))
        return joined(pieces[::-1], 1)

    def gradients(self, g: Value) -> list[Value]:
        q, k, v, positions, blocks = self.q, self.k, self.v, self._positions(), [*self._blocks()]
        if len(blocks) > 1:
            q, positions = AGAIN(q), AGAIN(positions)
        reach = 2.0 * v.shape[2] * q.shape[1]
        lift = _lift(_peak(g) * _peak(v) * MAXIMUM(_peak(self.q), _peak(k)) * reach)
        by_q: list[Value] = []
        by_mask: list[Value] = []
        by_k = by_v = None
        for block in blocks:
            upstream = block.queries_of(g)
            by_weight = batched_matmul(upstream, block.keys_of(v).transpose(0, 2, 1))
            scores = self._scores(q, block)
            weights = self._weights(scores, positions, block)
            by_masked = softmax_gradient(by_weight, weights, (2,))
            factors = [weights, self._through_cap(by_masked, scores)]
            mixing, by_score = _Factor.of(factors, lift if block.in_terms else None)
            by_v = _added(by_v, mixing.transposed_times(upstream), block.keys)
            share = by_score.transposed_times(block.queries_of(q), self.scale)
            by_k = _added(by_k, share, block.keys)
            by_q.append(by_score.times(block.keys_of(k)) * self.scale)
            if self.mask and self.mask.values.dtype != BOOL:
                by_mask = self.mask.with_share(by_mask, by_masked, block)
        assert by_k and by_v
        unseen = [(0, 0), (0, k.shape[1] - by_k.shape[1]), (0, 0)]
        found = [joined(by_q[::-1], 1), padded(by_k, unseen, 0), padded(by_v, unseen, 0)]
        return [*found, joined(by_mask, by_mask[0].ndim - 2)] if by_mask else found

    def _positions(self) -> Value:
        return iota(max(self.q.shape[1], self.k.shape[1]))

    def _seen_by(self, query: int) -> range:
        keys = self.k.shape[1]
        return range(min(max(query - self.behind, 0), keys), min(query + self.ahead + 1, keys))

    def _blocks(self) -> Iterator[_Block]:
        """The last block comes first. It is the largest, so the others fit in what it frees."""
        (batch, queries, _), keys = self.q.shape, self.k.shape[1]
        least = max(LEAST_SCORES // max(batch * keys, 1), queries // _MOST_BLOCKS, 1)
        size = BLOCK_QUERIES * (2 if queries >= 32 * BLOCK_QUERIES else 1)
        size *= -(-least // size)
        for start in reversed(range(0, max(queries, 1), size)):
            rows = range(start, min(start + size, queries))
            first, last = self._seen_by(start), self._seen_by(rows.stop - 1)
            many = not self.mask and min(len(first), len(last)) >= _KEYS_FOR_TERMS
            yield _Block(rows, range(first.start, last.stop), self.is_bfloat16 and many)

    def _scores(self, q: Value, block: _Block) -> Value:
        k = block.keys_of(self.k).transpose(0, 2, 1)
        return batched_matmul(block.queries_of(q), k) * self.scale

    def _through_cap(self, g: Value, scores: Value) -> Value:
        if self.softcap is None:
            return g
        capped = TANH(scores / self.softcap)
        return g * (1 - capped * capped)

    def _weights(self, scores: Value, positions: Value, block: _Block) -> Value:
        if self.softcap is not None:
            scores = TANH(scores / self.softcap) * self.softcap
        scores = self.mask.applied(scores, block) if self.mask else scores
        rows, keys = block.rows, block.keys
        own, other = (sliced(positions, {0: slice(x.start, x.stop)}) for x in (rows, keys))
        own = own.reshape([len(rows), 1])
        if rows.start + self.ahead < keys.stop - 1:
            scores = WHERE((other - self.ahead if self.ahead else other) <= own, scores, -math.inf)
        if rows.stop - 1 - self.behind > keys.start:
            scores = WHERE(own - self.behind <= other, scores, -math.inf)
        if not self.mask and self._seen_by(rows.stop - 1):
            return softmax(scores)
        is_blind = EQUAL(scores.max(2), -math.inf)
        return WHERE(is_blind, 0, softmax(WHERE(is_blind, 0, scores)))


def _with_heads_of(q: Value, x: Value) -> Value:
    """Keys or values, with each head repeated for the group of query heads that shares it."""
    if min(q.ndim, x.ndim) < 3 or not 1 < x.shape[-3] < q.shape[-3] or q.shape[-3] % x.shape[-3]:
        return x
    batch, heads, matrix = x.shape[:-3], x.shape[-3], x.shape[-2:]
    groups = x.reshape([*batch, heads, 1, *matrix])
    repeated = groups.broadcast_to((*batch, heads, q.shape[-3] // heads, *matrix))
    return repeated.reshape([*batch, q.shape[-3], *matrix])


def _checked_mask(mask: Value, batch: Shape, queries: int, keys: int) -> _Mask:
    shape = (*batch, queries, keys)
    aligned = (1,) * (len(shape) - mask.ndim) + mask.shape
    if mask.ndim > len(shape) or any(n not in (1, m) for n, m in zip(aligned, shape, strict=True)):
        raise InvalidArgument(
            f"expected a mask that broadcasts to the scores' shape {shape}, got {mask.shape}"
        )
    return _Mask(mask.astype(compute_dtype(mask.dtype)).reshape(aligned), batch)


@op(FLOATS, widen=False)
def attention(
    q: Value,
    k: Value,
    v: Value,
    causal: Flag = False,
    scale: OptionalReal = None,
    *,
    mask: Mask = None,
    window: OptionalCount = None,
    softcap: OptionalCap = None,
) -> Value:
    """`softmax(q @ k.T * scale) @ v` on (..., L, D); `scale` defaults to `1 / sqrt(D)`.

    With `causal`, query `i` sees keys 0 to `i`; with `window`, only keys `j` with
    `abs(i - j) < window`. `softcap` turns each score `s` into `softcap * tanh(s / softcap)`.
    After that a bool `mask` hides keys where it is False, and a float one is added. A query that
    sees no key gives 0. If `k` or `v` has fewer heads (axis -3), neighbouring query heads share
    one.

    >>> ow.attention([[1.0], [1.0]], [[0.0], [0.0]], [[2.0], [4.0]], causal=True)
    """
    if min(q.ndim, k.ndim, v.ndim) < 2 or (q.shape[-1], v.shape[-2]) != (k.shape[-1], k.shape[-2]):
        raise InvalidArgument(
            "expected q (..., L, D), k (..., S, D) and v (..., S, E), "
            f"got {q.shape}, {k.shape} and {v.shape}"
        )
    dtype, queries, keys = q.dtype, q.shape[-2], k.shape[-2]
    wide = [_with_heads_of(q, x.astype(compute_dtype(dtype))) for x in (q, k, v)]
    try:
        batch = batch_shape(*wide)
    except InvalidArgument:
        raise InvalidArgument(
            "expected batch axes that broadcast, or heads of k and v that divide those of q, "
            f"got {q.shape}, {k.shape} and {v.shape}"
        ) from None
    reach = max(queries, keys) if window is None else min(window - 1, max(queries, keys))
    q, k, v = (stacked(x, batch) for x in wide)
    heads = _Attention(
        q,
        k,
        v,
        _checked_mask(mask, batch, queries, keys) if mask else None,
        behind=reach,
        ahead=0 if causal else reach,
        scale=1 / math.sqrt(max(q.shape[-1], 1)) if scale is None else scale,
        softcap=softcap,
        is_bfloat16=dtype == BFLOAT16,
    )
    mixed = with_gradient(heads.forward(), heads.inputs, heads.gradients)
    return mixed.reshape([*batch, queries, v.shape[-1]]).astype(dtype)
