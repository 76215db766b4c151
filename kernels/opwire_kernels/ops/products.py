"""Matrix products, and attention."""

import math

from ..dtypes import FLOATS
from ..errors import InvalidArgument
from ..primitives.base import Value, broadcast_shapes
from ..primitives.elementwise import WHERE
from ..primitives.library import batched_matmul, iota
from ..program import Shape
from .activations import softmax
from .attributes import Flag, OptionalReal
from .registry import op


def _batch_shape(*tensors: Value) -> Shape:
    try:
        return broadcast_shapes(*(x.shape[:-2] for x in tensors))
    except InvalidArgument:
        shapes = " and ".join(str(x.shape) for x in tensors)
        raise InvalidArgument(f"expected batch axes that broadcast, got {shapes}") from None


def _stacked(x: Value, batch: Shape) -> Value:
    return x.broadcast_to(batch + x.shape[-2:]).reshape([math.prod(batch), *x.shape[-2:]])


@op(FLOATS)
def matmul(a: Value, b: Value) -> Value:
    """The matrix product, as `a @ b` in NumPy: batch axes broadcast, and vectors are taken."""
    if min(a.ndim, b.ndim) == 0 or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise InvalidArgument(
            f"expected shapes (..., M, K) and (..., K, N), or vectors of K, "
            f"got {a.shape} and {b.shape}"
        )
    batch, depth = _batch_shape(a, b), a.shape[-1]
    if b.ndim <= 2:
        # One tall product, so that b's gradient is one product too, with no sum over the batch.
        left = a.reshape([1, math.prod(a.shape[:-1]), depth])
        right = b.reshape([1, depth, math.prod(b.shape[1:])])
    else:
        left, right = (
            _stacked(a.reshape([1, depth]) if a.ndim == 1 else a, batch),
            _stacked(b, batch),
        )
    return batched_matmul(left, right).reshape(batch + a.shape[-2:-1] + b.shape[1:][-1:])


@op(FLOATS)
def attention(
    q: Value, k: Value, v: Value, causal: Flag = False, scale: OptionalReal = None
) -> Value:
    """`softmax(q @ k.T * scale) @ v` on (..., L, D); `scale` defaults to `1 / sqrt(D)`.

    With `causal`, query `i` sees keys 0 to `i`.
    """
    if min(q.ndim, k.ndim, v.ndim) < 2 or (q.shape[-1], v.shape[-2]) != (k.shape[-1], k.shape[-2]):
        raise InvalidArgument(
            "expected q (..., L, D), k (..., S, D) and v (..., S, E), "
            f"got {q.shape}, {k.shape} and {v.shape}"
        )
    batch = _batch_shape(q, k, v)
    (queries, depth), keys = q.shape[-2:], k.shape[-2]
    scores = batched_matmul(_stacked(q, batch), _stacked(k, batch).transpose(0, 2, 1))
    scores = scores * (1 / math.sqrt(max(depth, 1)) if scale is None else scale)
    if causal:
        scores = WHERE(iota(keys) <= iota(queries).reshape([queries, 1]), scores, -math.inf)
    mixed = batched_matmul(softmax(scores), _stacked(v, batch))
    return mixed.reshape([*batch, queries, v.shape[-1]])
