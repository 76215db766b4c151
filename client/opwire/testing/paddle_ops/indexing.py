"""Paddle's ops that read or add at indices."""

from opwire_kernels.dtypes import ALL, NUMBERS

from .table import Operand, choice, ops, paddle_op, reshaped


@paddle_op(dtypes=ALL)
def gather(x: Operand, index: Operand, *, axis: int = 0, overwrite: bool = True) -> Operand:
    """A column of indices counts as a vector. Paddle no longer reads `overwrite`."""
    is_column = index.ndim == 2 and index.shape[1] == 1
    return ops.take(x, reshaped(index, [index.size]) if is_column else index, axis)


@paddle_op(dtypes=ALL)
def index_select(x: Operand, index: Operand, *, dim: int = 0) -> Operand:
    return gather(x, index, axis=dim)


@paddle_op()
def lookup_table_v2(
    w: Operand, ids: Operand, *, padding_idx: int = -1, is_sparse: bool = False
) -> Operand:
    """`is_sparse` only says how Paddle stores the gradient."""
    rows = ops.take(w, ids)
    return rows if padding_idx == -1 else ops.where(ids[..., None] == padding_idx, 0, rows)


@paddle_op(dtypes=ALL)
def take_along_axis(input: Operand, index: Operand, *, axis: int) -> Operand:
    return ops.take_along_axis(input, index, axis=axis)


@paddle_op(dtypes=ALL)
def index_sample(x: Operand, index: Operand) -> Operand:
    return ops.take_along_axis(x, index, axis=1)


@paddle_op(dtypes=NUMBERS)
def index_add(x: Operand, index: Operand, add_value: Operand, *, axis: int = 0) -> Operand:
    return ops.index_add(x, index, add_value, axis=axis)


@paddle_op(dtypes=NUMBERS)
def put_along_axis(
    input: Operand,
    index: Operand,
    value: Operand,
    *,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
    broadcast: bool = True,
) -> Operand:
    """`broadcast` belongs to Paddle's Python function, and its op does not read it."""
    choice("Reduce", reduce, ["add"])
    choice("Include_self", include_self, [True])
    return ops.scatter_add(input, index, value, axis=axis)
