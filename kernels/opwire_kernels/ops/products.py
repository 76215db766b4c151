"""Matrix products."""

import math

from ..dtypes import FLOATS
from ..errors import InvalidArgument
from ..primitives.base import Value, broadcast_shapes
from ..primitives.library import batched_matmul
from ..program import Shape
from .registry import op


def batch_shape(*tensors: Value) -> Shape:
    try:
        return broadcast_shapes(*(x.shape[:-2] for x in tensors))
    except InvalidArgument:
        shapes = " and ".join(str(x.shape) for x in tensors)
        raise InvalidArgument(f"expected batch axes that broadcast, got {shapes}") from None


def stacked(x: Value, batch: Shape) -> Value:
    return x.broadcast_to(batch + x.shape[-2:]).reshape([math.prod(batch), *x.shape[-2:]])


@op(FLOATS)
def matmul(a: Value, b: Value) -> Value:
    """The matrix product, as `a @ b` in NumPy: batch axes broadcast, and vectors are taken.

    >>> ow.matmul([[1.0, 2.0], [3.0, 4.0]], [1.0, 10.0])
    """
    if min(a.ndim, b.ndim) == 0 or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise InvalidArgument(
            f"expected shapes (..., M, K) and (..., K, N), or vectors of K, "
            f"got {a.shape} and {b.shape}"
        )
    batch, depth = batch_shape(a, b), a.shape[-1]
    if b.ndim <= 2:
        # One tall product, so that b's gradient is one product too, with no sum over the batch.
        left = a.reshape([1, math.prod(a.shape[:-1]), depth])
        right = b.reshape([1, depth, math.prod(b.shape[1:])])
    else:
        left, right = (
            stacked(a.reshape([1, depth]) if a.ndim == 1 else a, batch),
            stacked(b, batch),
        )
    return batched_matmul(left, right).reshape(batch + a.shape[-2:-1] + b.shape[1:][-1:])


@op(FLOATS)
def linear(x: Value, weight: Value, bias: Value | None = None) -> Value:
    """`x @ weight.T + bias`, for `x` (..., in) and `weight` (out, in).

    >>> ow.linear([[1.0, 2.0]], [[1.0, 10.0], [0.0, 1.0]], [0.5, 0.5])
    """
    if x.ndim == 0 or weight.ndim not in (1, 2) or x.shape[-1] != weight.shape[-1]:
        raise InvalidArgument(
            f"expected x (..., in) and weight (out, in), got {x.shape} and {weight.shape}"
        )
    if bias and bias.shape != weight.shape[:-1]:
        raise InvalidArgument(
            f"expected bias of shape {weight.shape[:-1]} for weight {weight.shape}, "
            f"got {bias.shape}"
        )
    y = matmul(x, weight.transpose(*reversed(range(weight.ndim))))
    return y + bias if bias else y
