"""Paddle's ops that rearrange, join, cut and repeat."""

import math

from opwire_kernels.dtypes import ALL, FLOATS
from opwire_kernels.errors import InvalidArgument

from .attributes import Ints
from .table import Operand, at_least_1d, axis_of, ops, paddle_op, reshaped


@paddle_op(dtypes=ALL)
def assign(x: Operand) -> Operand:
    return ops.reshape(x, x.shape)


@paddle_op("reshape", "reshape2", dtypes=ALL)
def reshape(x: Operand, *, shape: Ints) -> Operand:
    """A size of 0 stands for that of `x`, unless `x` is empty."""
    if not x.size and -1 not in shape:
        return ops.reshape(x, shape)
    kept = dict(enumerate(x.shape))
    return ops.reshape(x, [size or kept.get(axis, 0) for axis, size in enumerate(shape)])


@paddle_op("transpose", "transpose2", dtypes=ALL)
def transpose(x: Operand, *, axis: Ints, data_format: str = "AnyLayout") -> Operand:
    """`data_format` only tells oneDNN how the tensor is stored."""
    return ops.transpose(x, axis)


@paddle_op("squeeze", "squeeze2", dtypes=ALL)
def squeeze(x: Operand, *, axes: Ints = ()) -> Operand:
    named = [axis_of(axis, x.ndim) for axis in axes] or range(x.ndim)
    return ops.reshape(x, [n for axis, n in enumerate(x.shape) if n != 1 or axis not in named])


@paddle_op("unsqueeze", "unsqueeze2", dtypes=ALL)
def unsqueeze(x: Operand, *, axes: Ints) -> Operand:
    shape = list(x.shape)
    for axis in axes:
        shape.insert(axis_of(axis, len(shape) + 1), 1)
    return ops.reshape(x, shape)


@paddle_op(dtypes=ALL)
def flatten_contiguous_range(x: Operand, *, start_axis: int = 1, stop_axis: int = 1) -> Operand:
    start, stop = axis_of(start_axis, x.ndim), axis_of(stop_axis, x.ndim) + 1
    return ops.reshape(x, [*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:]])


@paddle_op(dtypes=ALL)
def concat(x: list[Operand], *, axis: int = 0) -> Operand:
    return ops.concat(x, axis)


@paddle_op(dtypes=ALL)
def stack(x: list[Operand], *, axis: int = 0) -> Operand:
    return ops.stack(x, axis=axis)


@paddle_op("split", "split_with_num", dtypes=ALL)
def split(x: Operand, *, sections: Ints = (), num: int = 0, axis: int = 0) -> list[Operand]:
    """One of `sections` may be -1, for the rest."""
    length = at_least_1d(x).shape[axis_of(axis, x.ndim)]
    if not sections and (num <= 0 or length % num):
        raise InvalidArgument(f"expected 'sections', or a 'num' that divides {length}, got {num}")
    rest = length - sum(size for size in sections if size != -1)
    sizes = [rest if size == -1 else size for size in sections] or [length // num] * num
    return list(ops.split(x, sizes=sizes, axis=axis))


@paddle_op("unstack", "unbind", dtypes=ALL)
def unstack(x: Operand, *, axis: int = 0, num: int = 0) -> list[Operand]:
    axis = axis_of(axis, x.ndim)
    pieces = split(x, num=num or at_least_1d(x).shape[axis], axis=axis)
    return [ops.reshape(each, x.shape[:axis] + x.shape[axis + 1 :]) for each in pieces]


@paddle_op(dtypes=ALL)
def tile(x: Operand, *, repeat_times: Ints = ()) -> Operand:
    return ops.tile(x, reps=repeat_times)


@paddle_op(dtypes=ALL)
def expand_v2(x: Operand, *, shape: Ints = (), expand_shapes: Ints = ()) -> Operand:
    """A size of -1 stands for that of `x`."""
    sizes = expand_shapes or shape
    kept = dict(enumerate(x.shape, len(sizes) - x.ndim))
    return ops.broadcast_to(x, [kept.get(at, n) if n == -1 else n for at, n in enumerate(sizes)])


@paddle_op(dtypes=ALL)
def expand_as_v2(x: Operand, y: Operand = None, *, target_shape: Ints = ()) -> Operand:
    return ops.broadcast_to(x, target_shape if y is None else y.shape)


@paddle_op("flip", "reverse", dtypes=ALL)
def flip(x: Operand, *, axis: Ints) -> Operand:
    return ops.flip(x, axis)


@paddle_op(dtypes=ALL)
def pad(x: Operand, *, paddings: Ints, pad_value: float = 0) -> Operand:
    widths = [paddings[at : at + 2] for at in range(0, len(paddings), 2)]
    return ops.pad(x, widths, pad_value if x.dtype in FLOATS else int(pad_value))


@paddle_op(dtypes=ALL)
def tril_triu(x: Operand, *, diagonal: int = 0, lower: bool = False) -> Operand:
    return ops.tril(x, k=diagonal) if lower else ops.triu(x, k=diagonal)


@paddle_op(dtypes=ALL)
def tril(x: Operand, *, diagonal: int = 0) -> Operand:
    return ops.tril(x, k=diagonal)


@paddle_op(dtypes=ALL)
def triu(x: Operand, *, diagonal: int = 0) -> Operand:
    return ops.triu(x, k=diagonal)


@paddle_op("slice", "strided_slice", dtypes=ALL)
def slice_(
    input: Operand,
    *,
    axes: Ints,
    starts: Ints,
    ends: Ints,
    strides: Ints | None = None,
    decrease_axis: Ints = (),
    infer_flags: Ints = (),
) -> Operand:
    """`infer_flags` only tell Paddle which bounds come as tensors."""
    steps = [1] * len(axes) if strides is None else strides
    if not len(axes) == len(starts) == len(ends) == len(steps):
        raise InvalidArgument(f"expected a start, an end and a stride for each of the axes {axes}")
    spans = [slice(None)] * input.ndim
    for axis, *bounds in zip(axes, starts, ends, steps, strict=True):
        spans[axis_of(axis, input.ndim)] = slice(*bounds)
    part, dropped = input[tuple(spans)], [axis_of(axis, input.ndim) for axis in decrease_axis]
    return reshaped(part, [size for axis, size in enumerate(part.shape) if axis not in dropped])
