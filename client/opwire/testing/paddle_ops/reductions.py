"""Paddle's reductions, running sums and orderings."""

from collections.abc import Callable
from typing import Any

from opwire_kernels.dtypes import BOOL, FLOATS, INT64, NUMBERS, ORDERED, DType

from .attributes import Ints
from .table import Operand, at_least_1d, axis_of, cast, define, ops, paddle_op, reshaped

Reduction = Callable[[Operand, Any, bool], Operand]


def _axes(x: Operand, dim: Ints, reduce_all: bool) -> tuple[int, ...] | None:
    """No axes at all stand for every axis."""
    axes = () if reduce_all else tuple(sorted({axis_of(axis, x.ndim) for axis in dim}))
    return axes if axes and x.ndim else None


def _reduce(function: Reduction) -> Callable[..., Operand]:
    def definition(
        x: Operand,
        *,
        dim: Ints = (0,),
        keep_dim: bool = False,
        reduce_all: bool = False,
        in_dtype: object = None,
        out_dtype: DType | None = None,
    ) -> Operand:
        """The tensor's own dtype counts, as in Paddle, whatever `in_dtype` says."""
        result = function(cast(x, out_dtype), _axes(x, dim, reduce_all), keep_dim)
        return cast(result, out_dtype)

    return definition


def _sum(x: Operand, axes: Any, keepdims: bool) -> Operand:
    return ops.sum(cast(x, INT64) if x.dtype == BOOL else x, axes, keepdims)


def _of_truth(function: Reduction) -> Reduction:
    return lambda x, axes, keepdims: function(cast(x, BOOL), axes, keepdims)


for _name, _function, _dtypes in [
    ("reduce_mean", ops.mean, FLOATS),
    ("reduce_max", ops.max, NUMBERS),
    ("reduce_min", ops.min, NUMBERS),
    ("reduce_amax", ops.max, NUMBERS),
    ("reduce_amin", ops.min, NUMBERS),
    ("reduce_all", _of_truth(ops.all), ORDERED),
    ("reduce_any", _of_truth(ops.any), ORDERED),
]:
    define(_name, _reduce(_function), _dtypes)

define("reduce_sum", _reduce(_sum), NUMBERS, accumulates=True)
define("reduce_prod", _reduce(ops.prod), NUMBERS, loose_in_float64=True, accumulates=True)


@paddle_op()
def mean(x: Operand) -> Operand:
    return ops.mean(x)


@paddle_op()
def logsumexp(
    x: Operand, *, axis: Ints = (0,), keepdim: bool = False, reduce_all: bool = False
) -> Operand:
    return ops.logsumexp(x, _axes(x, axis, reduce_all), keepdim)


def _position(function: Reduction) -> Callable[..., Operand]:
    def definition(
        x: Operand,
        *,
        axis: int = 0,
        keepdims: bool = False,
        flatten: bool = False,
        dtype: DType | None = None,
    ) -> Operand:
        along = None if flatten else axis_of(axis, x.ndim)
        return cast(function(x, along if x.ndim else None, keepdims), dtype)

    return definition


define("arg_max", _position(ops.argmax), NUMBERS)
define("arg_min", _position(ops.argmin), NUMBERS)


@paddle_op(dtypes=NUMBERS, accumulates=True)
def cumsum(
    x: Operand,
    *,
    axis: int = -1,
    flatten: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
) -> Operand:
    rows = reshaped(x, [x.size]) if flatten else at_least_1d(x)
    sums = ops.cumsum(rows, axis, exclusive=exclusive, reverse=reverse)
    return sums if flatten else reshaped(sums, x.shape)


def _ordered(x: Operand, results: tuple[Operand, Operand]) -> dict[str, Operand]:
    values, indices = (each if x.ndim else reshaped(each, ()) for each in results)
    return {"Out": values, "Indices": indices}


@paddle_op("top_k", "top_k_v2", dtypes=NUMBERS)
def top_k(
    x: Operand, *, k: int = 1, axis: int = -1, largest: bool = True, sorted: bool = True
) -> dict[str, Operand]:
    """Without `sorted` any order is right, so the sorted one serves."""
    return _ordered(x, ops.topk(at_least_1d(x), k=k, axis=axis, largest=largest))


@paddle_op(dtypes=NUMBERS)
def argsort(
    x: Operand, *, axis: int = -1, descending: bool = False, stable: bool = False
) -> dict[str, Operand]:
    """Without `stable` ties may come in any order, so the stable one serves."""
    return _ordered(x, ops.sort(at_least_1d(x), axis=axis, descending=descending))
