"""Attention, a block of queries at a time, so that its memory is linear in the length.

The backward pass works out each block's weights again. Under a causal mask a block takes only the
keys that its last query sees.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from ..dtypes import BFLOAT16, FLOATS, compute_dtype
from ..errors import InvalidArgument
from ..primitives.base import STOP_GRADIENT, Value, constant, with_gradient
from ..primitives.elementwise import ABS, MAXIMUM, WHERE
from ..primitives.library import batched_matmul, iota
from ..primitives.movement import AGAIN, joined, padded, sliced
from .activations import softmax, softmax_gradient
from .attributes import Flag, OptionalReal
from .products import batch_shape, stacked
from .registry import op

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

    def transposed_times(self, x: Value, total: Value | None, scale: float = 1.0) -> Value:
        """The product, times `scale`, plus a `total` that may have more rows."""
        x = x if self.lift is None else joined([x, x], 1)
        product = batched_matmul(self.matrices.transpose(0, 2, 1), x)
        product = (product if self.lift is None else product * (1 / self.lift)) * scale
        if total is None:
            return product
        seen = product.shape[1]
        # Put together, and so stored, at once: the products of many blocks never pile up.
        return joined([_rows(total, 0, seen) + product, _rows(total, seen, None)], 1)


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


@dataclass(frozen=True)
class _Attention:
    """On stacks of matrices."""

    q: Value
    k: Value
    v: Value
    causal: bool
    scale: float
    is_bfloat16: bool

    def forward(self) -> Value:
        positions, lift, pieces = self._positions(), _lift(_peak(self.v)), []
        for rows, keys, in_terms in self._blocks():
            weights = self._weights(self.q, positions, rows, keys)
            (factor,) = _Factor.of([weights], lift if in_terms else None)
            pieces.append(factor.times(_rows(self.v, 0, keys)))
        return joined(pieces[::-1], 1)

    def gradients(self, g: Value) -> list[Value]:
        q, k, v, positions, blocks = self.q, self.k, self.v, self._positions(), [*self._blocks()]
        if len(blocks) > 1:
            q, positions = AGAIN(q), AGAIN(positions)
        reach = 2.0 * v.shape[2] * q.shape[1]
        lift = _lift(_peak(g) * _peak(v) * MAXIMUM(_peak(self.q), _peak(k)) * reach)
        by_q: list[Value] = []
        by_k = by_v = None
        for rows, keys, in_terms in blocks:
            upstream = _rows(g, rows.start, rows.stop)
            by_weight = batched_matmul(upstream, _rows(v, 0, keys).transpose(0, 2, 1))
            weights = self._weights(q, positions, rows, keys)
            factors = [weights, softmax_gradient(by_weight, weights, (2,))]
            mixing, by_score = _Factor.of(factors, lift if in_terms else None)
            by_v = mixing.transposed_times(upstream, by_v)
            by_k = by_score.transposed_times(_rows(q, rows.start, rows.stop), by_k, self.scale)
            by_q.append(by_score.times(_rows(k, 0, keys)) * self.scale)
        assert by_k and by_v
        unseen = [(0, 0), (0, k.shape[1] - by_k.shape[1]), (0, 0)]
        return [joined(by_q[::-1], 1), padded(by_k, unseen, 0), padded(by_v, unseen, 0)]

    def _positions(self) -> Value:
        return iota(max(self.q.shape[1], self.k.shape[1]))

    def _blocks(self) -> Iterator[tuple[range, int, bool]]:
        """Each block's queries, how many keys it takes, and whether its weights go as terms.

        The last block comes first. It is the largest, so the others fit in the memory it frees.
        """
        (batch, queries, _), keys = self.q.shape, self.k.shape[1]
        least = max(LEAST_SCORES // max(batch * keys, 1), queries // _MOST_BLOCKS, 1)
        size = BLOCK_QUERIES * (2 if queries >= 32 * BLOCK_QUERIES else 1)
        size *= -(-least // size)
        for start in reversed(range(0, max(queries, 1), size)):
            rows = range(start, min(start + size, queries))
            fewest, most = (min(n, keys) if self.causal else keys for n in (start + 1, rows.stop))
            yield rows, most, self.is_bfloat16 and fewest >= _KEYS_FOR_TERMS

    def _weights(self, q: Value, positions: Value, rows: range, keys: int) -> Value:
        q, k = _rows(q, rows.start, rows.stop), _rows(self.k, 0, keys)
        scores = batched_matmul(q, k.transpose(0, 2, 1)) * self.scale
        if self.causal and rows.start < keys - 1:
            own = sliced(positions, {0: slice(rows.start, rows.stop)}).reshape([len(rows), 1])
            scores = WHERE(sliced(positions, {0: slice(keys)}) <= own, scores, -math.inf)
        return softmax(scores)


@op(FLOATS, widen=False)
def attention(
    q: Value, k: Value, v: Value, causal: Flag = False, scale: OptionalReal = None
) -> Value:
    """`softmax(q @ k.T * scale) @ v` on (..., L, D); `scale` defaults to `1 / sqrt(D)`.

    With `causal`, query `i` sees keys 0 to `i`.

    >>> ow.attention([[1.0], [1.0]], [[0.0], [0.0]], [[2.0], [4.0]], causal=True)
    """
    if min(q.ndim, k.ndim, v.ndim) < 2 or (q.shape[-1], v.shape[-2]) != (k.shape[-1], k.shape[-2]):
        raise InvalidArgument(
            "expected q (..., L, D), k (..., S, D) and v (..., S, E), "
            f"got {q.shape}, {k.shape} and {v.shape}"
        )
    batch, dtype = batch_shape(q, k, v), q.dtype
    scale = 1 / math.sqrt(max(q.shape[-1], 1)) if scale is None else scale
    stacks = [stacked(x.astype(compute_dtype(dtype)), batch) for x in (q, k, v)]
    heads = _Attention(stacks[0], stacks[1], stacks[2], causal, scale, dtype == BFLOAT16)
    mixed = with_gradient(heads.forward(), stacks, heads.gradients)
    return mixed.reshape([*batch, q.shape[-2], v.shape[-1]]).astype(dtype)
