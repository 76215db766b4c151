"""Paddle's products, softmaxes and norms."""

import math

from opwire_kernels.dtypes import INT64, compute_dtype
from opwire_kernels.errors import InvalidArgument

from .shapes import assign
from .table import Operand, at_least_1d, axis_of, cast, choice, ops, paddle_op, reshaped, widened


def _swapped(x: Operand, is_wanted: bool) -> Operand:
    """`x` with its last two axes swapped. A vector stays as it is."""
    if not is_wanted or x.ndim < 2:
        return x
    return ops.transpose(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def _folded(x: Operand, axis: int) -> Operand:
    """A matrix whose rows are the axes before `axis`."""
    return reshaped(x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@paddle_op("matmul_v2", "bmm")
def matmul_v2(x: Operand, y: Operand, *, trans_x: bool = False, trans_y: bool = False) -> Operand:
    return _swapped(x, trans_x) @ _swapped(y, trans_y)


@paddle_op()
def matmul(
    x: Operand,
    y: Operand,
    *,
    transpose_x: bool = False,
    transpose_y: bool = False,
    alpha: float = 1.0,
) -> Operand:
    """Unlike `matmul_v2`, this transposes a vector: `x` into a column, and `y` into a row."""
    x = reshaped(x, [1, x.size]) if transpose_x and x.ndim == 1 else x
    y = reshaped(y, [y.size, 1]) if transpose_y and y.ndim == 1 else y
    if alpha == 1:
        return matmul_v2(x, y, trans_x=transpose_x, trans_y=transpose_y)
    product = matmul_v2(widened(x), widened(y), trans_x=transpose_x, trans_y=transpose_y)
    return cast(product * alpha, x.dtype)


@paddle_op()
def mul(x: Operand, y: Operand, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1) -> Operand:
    product = _folded(x, x_num_col_dims) @ _folded(y, y_num_col_dims)
    return reshaped(product, x.shape[:x_num_col_dims] + y.shape[y_num_col_dims:])


@paddle_op()
def mv(x: Operand, vec: Operand) -> Operand:
    return x @ vec


@paddle_op(widen=True)
def dot(x: Operand, y: Operand) -> Operand:
    return ops.sum(x * y, -1)


@paddle_op(widen=True)
def addmm(
    input: Operand, x: Operand, y: Operand, *, alpha: float = 1.0, beta: float = 1.0
) -> Operand:
    return (x @ y) * alpha + input * beta


@paddle_op()
def softmax(x: Operand, *, axis: int = -1, data_format: str = "AnyLayout") -> Operand:
    """`data_format` only tells oneDNN how the tensor is stored."""
    return reshaped(ops.softmax(at_least_1d(x), axis), x.shape)


@paddle_op()
def log_softmax(x: Operand, *, axis: int = -1) -> Operand:
    return reshaped(ops.log_softmax(at_least_1d(x), axis), x.shape)


@paddle_op(loose_in_float64=True)
def softmax_with_cross_entropy(
    logits: Operand,
    label: Operand,
    *,
    soft_label: bool = False,
    ignore_index: int = -100,
    axis: int = -1,
    use_softmax: bool = True,
    numeric_stable_mode: bool = True,
) -> dict[str, Operand]:
    """Without `use_softmax`, `logits` are probabilities. The sum here is always the stable one."""
    axis = axis_of(axis, logits.ndim)
    if soft_label:
        logs = ops.log_softmax(widened(logits), axis) if use_softmax else ops.log(widened(logits))
        loss = cast(-ops.sum(logs * cast(label, logs.dtype), axis, True), logits.dtype)
    else:
        loss = _hard_loss(logits, cast(label, INT64), axis, ignore_index, use_softmax)
    return {"Softmax": ops.softmax(logits, axis) if use_softmax else assign(logits), "Loss": loss}


def _hard_loss(x: Operand, label: Operand, axis: int, ignored: int, are_logits: bool) -> Operand:
    shape = [1 if at == axis else size for at, size in enumerate(x.shape)]
    order = [*range(axis), *range(axis + 1, x.ndim), axis]
    rows = _folded(x if axis == x.ndim - 1 else ops.transpose(x, order), -1)
    labels = reshaped(label, [len(rows)])
    if are_logits:
        return reshaped(ops.cross_entropy(rows, labels, "none", ignored), shape)
    is_ignored = labels[:, None] == ignored
    chosen = ops.take_along_axis(rows, ops.where(is_ignored, 0, labels[:, None]))
    return reshaped(ops.where(is_ignored, 0, -ops.log(chosen)), shape)


def _weights(x: Operand, *tensors: Operand) -> list[Operand]:
    """Flat, and in the dtype of `x` if they all have it, or else in that of its arithmetic."""
    are_alike = all(each is None or each.dtype == x.dtype for each in tensors)
    dtype = x.dtype if are_alike else compute_dtype(x.dtype)
    return [None if each is None else cast(reshaped(each, [each.size]), dtype) for each in tensors]


def _with_statistics(y: Operand, rows: Operand) -> dict[str, Operand]:
    wide = widened(rows)
    return {"Y": y, "Mean": ops.mean(wide, -1), "Variance": ops.var(wide, -1)}


def _is_channel_last(data_layout: str) -> bool:
    layouts = ["NC", "NCL", "NCHW", "NCDHW", "AnyLayout", "NLC", "NHWC", "NDHWC"]
    return choice("data_layout", data_layout, layouts) in layouts[-3:]


@paddle_op(any_shape=["Mean", "Variance"], loose_in_float64=True)
def layer_norm(
    x: Operand,
    scale: Operand = None,
    bias: Operand = None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
) -> dict[str, Operand]:
    rows = _folded(x, axis_of(begin_norm_axis, x.ndim))
    y = ops.layer_norm(rows, *_weights(x, scale, bias), eps=epsilon)  # type: ignore[misc]
    return _with_statistics(reshaped(y, x.shape), rows)


@paddle_op(loose_in_float64=True)
def group_norm(
    x: Operand,
    scale: Operand = None,
    bias: Operand = None,
    *,
    groups: int,
    epsilon: float = 1e-5,
    data_layout: str = "NCHW",
) -> dict[str, Operand]:
    is_last = _is_channel_last(data_layout)
    weight, bias = _weights(x, scale, bias)
    layout = "NHWC" if is_last else "NCHW"
    y = ops.group_norm(x, weight, bias, groups=groups, eps=epsilon, data_format=layout)
    planes = ops.transpose(x, [0, x.ndim - 1, *range(1, x.ndim - 1)]) if is_last else x
    rows = reshaped(planes, [len(x), groups, math.prod(x.shape[1:]) // groups])
    return _with_statistics(y, rows)


@paddle_op()
def instance_norm(
    x: Operand, scale: Operand = None, bias: Operand = None, *, epsilon: float = 1e-5
) -> dict[str, Operand]:
    if x.ndim < 2:
        raise InvalidArgument(f"expected X with an axis of channels, got shape {x.shape}")
    y, mean, variance = group_norm(x, scale, bias, groups=x.shape[1], epsilon=epsilon).values()
    saved = [reshaped(each, [each.size]) for each in (mean, ops.rsqrt(variance + epsilon))]
    return {"Y": y, "SavedMean": saved[0], "SavedVariance": saved[1]}


@paddle_op()
def batch_norm(
    x: Operand,
    mean: Operand,
    variance: Operand,
    scale: Operand = None,
    bias: Operand = None,
    *,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_layout: str = "NCHW",
    is_test: bool = False,
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
) -> dict[str, Operand]:
    """`SavedVariance` is, in spite of its name, the reciprocal of the standard deviation."""
    layout = "NHWC" if _is_channel_last(data_layout) else "NCHW"
    if use_global_stats or (is_test and not trainable_statistics):
        tensors = _weights(x, mean, variance, scale, bias)
        y = ops.call("batch_norm", x, *tensors, eps=epsilon, data_format=layout)
        return {"Y": y, "MeanOut": mean, "VarianceOut": variance}
    weight, bias = _weights(widened(x), scale, bias)
    y, centre, spread = ops.batch_norm_train(
        widened(x), weight, bias, eps=epsilon, data_format=layout
    )
    return {
        "Y": cast(y, x.dtype),
        "MeanOut": cast(mean, y.dtype) * momentum + centre * (1 - momentum),
        "VarianceOut": cast(variance, y.dtype) * momentum + spread * (1 - momentum),
        "SavedMean": centre,
        "SavedVariance": ops.rsqrt(spread + epsilon),
    }
