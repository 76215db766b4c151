"""ONNX's operators in opwire's ops. Inputs come by position, attributes by keyword."""

import functools
import math

import numpy as np
from onnx import helper

import opwire as ow
from tests.peers.tally import require, without

DTYPES = ow.place("cpu").supported_dtypes("cast")


def _cast(x, dtype, saturate=1, **_):
    """The other attribute concerns a dtype that opwire lacks."""
    require(dtype.name in DTYPES, "a dtype that opwire lacks")
    without(**{"float8 that overflows": not saturate})
    return ow.cast(x, dtype)


def _mod(a, b, fmod=0):
    without(fmod=fmod)
    return ow.remainder(a, b)


def _div(a, b):
    """ONNX divides integers too, rounding towards zero."""
    if a.dtype.name.startswith(("float", "bfloat")):
        return ow.div(a, b)
    return ow.mul(ow.floor_divide(ow.abs(a), ow.abs(b)), ow.mul(ow.sign(a), ow.sign(b)))


def _pow(a, b):
    return ow.pow(a, ow.cast(b, a.dtype))


def _isinf(x, detect_negative=1, detect_positive=1):
    found = ow.isinf(x)
    found = found if detect_negative else ow.logical_and(found, ow.greater(x, 0))
    return found if detect_positive else ow.logical_and(found, ow.less(x, 0))


def _folded(op):
    return lambda *inputs: functools.reduce(op, inputs)


def _reduction(op, before=None):
    def reduce(x, chosen=None, *, axes=None, keepdims=1, noop_with_empty_axes=0):
        axis = tuple(chosen or axes or ()) or (() if noop_with_empty_axes else None)
        return op(before(x) if before else x, axis, bool(keepdims))

    return reduce


def _extremum(op, on_bool):
    def reduce(x, *attrs):
        require(x.size, "the extremum of no elements, an error in opwire as in NumPy")
        return (on_bool if x.dtype == bool else op)(x, *attrs)

    return _reduction(reduce)


def _position(op):
    def locate(x, axis=0, keepdims=1, select_last_index=0):
        if not select_last_index:
            return op(x, axis, bool(keepdims))
        return ow.sub(x.shape[axis] - 1, op(ow.flip(x, axis), axis, bool(keepdims)))

    return locate


def _cumsum(x, axis, exclusive=0, reverse=0):
    return ow.cast(ow.cumsum(x, axis, reverse=reverse, exclusive=exclusive), x.dtype)


def _reshape(x, shape, allowzero=0):
    return ow.reshape(x, [n if n or allowzero else x.shape[at] for at, n in enumerate(shape)])


def _flatten(x, axis=1):
    return ow.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def _like(x):
    """An array of `x`'s shape, for NumPy to work out a new shape on."""
    return np.broadcast_to(0, x.shape)


def _per_axis(x, axes, values, default):
    axes = range(len(values)) if axes is None else [axis % x.ndim for axis in axes]
    given = dict(zip(axes, values, strict=True))
    return [given.get(axis, default) for axis in range(x.ndim)]


def _slice(x, starts, ends, axes=None, steps=None):
    bounds = (starts, ends, steps or [1] * len(starts))
    return ow.slice(x, *(_per_axis(x, axes, each, None) for each in bounds))


def _pairs(pads):
    return list(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True))


def _pad(x, pads, value=None, axes=None, *, mode="constant"):
    without(mode=mode != "constant", **{"negative padding": min(pads) < 0})
    return ow.pad(x, _per_axis(x, axes, _pairs(pads), (0, 0)), np.asarray(value or 0).item())


def _gemm(a, b, c=None, *, alpha=1.0, beta=1.0, transA=0, transB=0):
    def turned(x):
        return ow.transpose(x, (*range(x.ndim - 2), -1, -2))

    y = ow.mul(ow.matmul(turned(a) if transA else a, turned(b) if transB else b), alpha)
    return y if c is None else ow.add(y, ow.mul(c, beta))


def _norm(op):
    """ONNX normalises every axis from `axis` on, so those are merged."""

    def normalise(x, *affine, axis=-1, epsilon=1e-5):
        vectors = (ow.reshape(each, (-1,)) for each in affine)
        return ow.reshape(op(_flatten(x, axis), *vectors, eps=epsilon), x.shape)

    return normalise


def _batch_norm(x, weight, bias, mean, var, epsilon=1e-5, training_mode=0):
    if training_mode:
        axes = (0, *range(2, x.ndim))
        mean, var = ow.mean(x, axes), ow.var(x, axes)
    return ow.batch_norm(x, mean, var, weight, bias, eps=epsilon)


def _cross_entropy(logits, labels, weights=None, *, reduction="mean", ignore_index=None):
    without(weights=weights is not None)
    rows = ow.reshape(ow.transpose(logits, (0, *range(2, logits.ndim), 1)), (-1, logits.shape[1]))
    loss = ow.cross_entropy(rows, ow.reshape(labels, (-1,)), reduction, ignore_index=ignore_index)
    return ow.reshape(loss, labels.shape) if reduction == "none" else loss, ow.log_softmax(
        logits, 1
    )


def _attention(
    q, k, v, mask=None, *others, is_causal=0, scale=None, q_num_heads=0, kv_num_heads=0, **options
):
    options.pop("qk_matmul_output_mode", None)
    softcap = options.pop("softcap", 0) or None
    without(caches=any(each is not None for each in others))
    without(**{name: value != -1 for name, value in options.items()})

    def by_head(x, count):
        return ow.transpose(ow.reshape(x, (*x.shape[:2], count, -1)), (0, 2, 1, 3))

    if flat := q.ndim == 3:
        q, k, v = by_head(q, q_num_heads), by_head(k, kv_num_heads), by_head(v, kv_num_heads)
    y = ow.attention(q, k, v, bool(is_causal), scale, mask=mask, softcap=softcap)
    return ow.reshape(ow.transpose(y, (0, 2, 1, 3)), (q.shape[0], q.shape[2], -1)) if flat else y


def _padded_image(x, span, strides, pads, auto_pad, fill):
    """The image and the op's own padding. What is uneven is put on by `pad` beforehand."""
    require(x.ndim == 4, "a rank that opwire's op does not take")
    pairs = _pairs(pads or [0] * 4)
    if auto_pad.startswith("SAME"):
        sizes = zip(x.shape[2:], span, strides, strict=True)
        totals = [max((math.ceil(n / step) - 1) * step + k - n, 0) for n, k, step in sizes]
        pairs = [(n // 2, n - n // 2)[:: 1 if "UPPER" in auto_pad else -1] for n in totals]
    if all(before == after <= k // 2 for (before, after), k in zip(pairs, span, strict=True)):
        return x, tuple(before for before, _ in pairs)
    return ow.pad(x, [(0, 0), (0, 0), *pairs], fill), (0, 0)


def _conv(x, weight, bias=None, *, pads=None, auto_pad="NOTSET", group=1, **attrs):
    ones = [1] * (x.ndim - 2)
    strides, dilations = attrs.get("strides", ones), attrs.get("dilations", ones)
    if x.ndim == 3:
        # A sequence is an image of one row.
        without(pads=any(pads or ()))
        rows = (ow.reshape(each, (*each.shape[:2], 1, each.shape[2])) for each in (x, weight))
        y = _conv(*rows, bias, group=group, strides=[1, *strides], dilations=[1, *dilations])
        return ow.reshape(y, (*y.shape[:2], y.shape[3]))
    span = [gap * (size - 1) + 1 for gap, size in zip(dilations, weight.shape[2:], strict=True)]
    x, padding = _padded_image(x, span, strides, pads, auto_pad, 0)
    return ow.conv2d(x, weight, bias, strides, padding, dilations, group)


def _pool(op, fill):
    def pool(x, kernel_shape, strides=(1, 1), pads=None, auto_pad="NOTSET", **options):
        without(dilations=max(options.get("dilations", [1])) > 1)
        x, padding = _padded_image(x, kernel_shape, strides, pads, auto_pad, fill)
        return op(x, kernel_shape, strides, padding, ceil_mode=options.get("ceil_mode", 0))

    return pool


def _average_pool(x, count_include_pad=0, **attrs):
    """Where padding is not to count, the average of ones says how much of a window is image."""
    pool = _pool(ow.avg_pool2d, 0)
    y = pool(x, **attrs)
    return y if count_include_pad else ow.div(y, pool(np.ones(x.shape, x.dtype), **attrs))


def _max_pool(x, **attrs):
    require(x.dtype.kind == "f", "a dtype that opwire's op does not take")
    return _pool(ow.max_pool2d, -math.inf)(x, **attrs)


def _swish(x, alpha=1.0):
    without(alpha=alpha != 1)
    return ow.silu(x)


def known(value):
    """A tensor's value in plain Python, where a program needs it while it is traced."""
    require(isinstance(value, np.ndarray | None), "a shape or attribute that is computed from data")
    return None if value is None else value.tolist()


def _filled(shape, value=None):
    return np.full(known(shape), np.float32(0) if value is None else value.reshape(()))


def _constant(**attrs):
    ((kind, value),) = attrs.items()
    return np.asarray(value, np.float32 if "float" in kind else None)


_SAME_NAME = """
    Abs Acos Add Asin Atan Ceil Cos Cosh Equal Erf Exp Expm1 Floor Greater IsNaN Less Log Log1p
    MatMul Mul Neg Reciprocal Relu Round Sigmoid Sign Sin Sinh Softplus Sqrt Sub Tan Tanh Where
    Gelu Elu Softmax Clip Acosh Asinh Atanh HardSwish Mish
"""

NODES = {
    **{name: getattr(ow, name.lower()) for name in _SAME_NAME.split()},
    "And": ow.logical_and,
    "Or": ow.logical_or,
    "Not": ow.logical_not,
    "Xor": ow.not_equal,
    "GreaterOrEqual": ow.greater_equal,
    "LessOrEqual": ow.less_equal,
    "LogSoftmax": ow.log_softmax,
    "LeakyRelu": lambda x, alpha=0.01: ow.leaky_relu(x, alpha),
    "Swish": _swish,
    "IsInf": _isinf,
    "Div": _div,
    "Mod": _mod,
    "Pow": _pow,
    "Max": _folded(ow.maximum),
    "Min": _folded(ow.minimum),
    "Sum": _folded(ow.add),
    "Cast": lambda x, to, **attrs: _cast(x, helper.tensor_dtype_to_np_dtype(to), **attrs),
    "CastLike": lambda x, like, **attrs: _cast(x, like.dtype, **attrs),
    "BitwiseAnd": ow.bitwise_and,
    "BitwiseOr": ow.bitwise_or,
    "BitwiseXor": ow.bitwise_xor,
    "BitwiseNot": ow.bitwise_not,
    "BitShift": lambda a, b, direction: getattr(ow, f"shift_{direction.lower()}")(a, b),
    "Tile": ow.tile,
    "Trilu": lambda x, k=None, upper=1: (ow.triu if upper else ow.tril)(x, k or 0),
    "TopK": lambda x, k, axis=-1, largest=1, **_: ow.topk(x, k[0], axis, largest),
    "GroupNormalization": lambda x, *affine, num_groups, epsilon=1e-5: ow.group_norm(
        x, *affine, groups=num_groups, eps=epsilon
    ),
    "ReduceSum": _reduction(ow.sum),
    "ReduceProd": _reduction(ow.prod),
    "ReduceMean": _reduction(ow.mean),
    "ReduceLogSumExp": _reduction(ow.logsumexp),
    "ReduceL1": _reduction(ow.sum, ow.abs),
    "ReduceSumSquare": _reduction(ow.sum, ow.square),
    "ReduceMax": _extremum(ow.max, ow.any),
    "ReduceMin": _extremum(ow.min, ow.all),
    "ArgMax": _position(ow.argmax),
    "ArgMin": _position(ow.argmin),
    "CumSum": _cumsum,
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": lambda x, axes=None: ow.reshape(x, _like(x).squeeze(axes and tuple(axes)).shape),
    "Unsqueeze": lambda x, axes: ow.reshape(x, np.expand_dims(_like(x), axes).shape),
    "Transpose": lambda x, perm=None: ow.transpose(x, perm),
    "Expand": lambda x, shape: ow.broadcast_to(x, np.broadcast_shapes(x.shape, shape)),
    "Concat": lambda *xs, axis: ow.concat(xs, axis),
    "Slice": _slice,
    "Pad": _pad,
    "Gather": ow.take,
    "Gemm": _gemm,
    "LayerNormalization": _norm(ow.layer_norm),
    "RMSNormalization": _norm(ow.rms_norm),
    "BatchNormalization": _batch_norm,
    "SoftmaxCrossEntropyLoss": _cross_entropy,
    "Attention": _attention,
    "Conv": _conv,
    "MaxPool": _max_pool,
    "AveragePool": _average_pool,
    "GlobalMaxPool": lambda x: ow.max(x, tuple(range(2, x.ndim)), True),
    "GlobalAveragePool": lambda x: ow.mean(x, tuple(range(2, x.ndim)), True),
}

BOOKKEEPING = {
    "Constant": _constant,
    "ConstantOfShape": _filled,
    "Identity": lambda x: x,
    "Shape": lambda x, start=0, end=None: np.array(x.shape[start:end], np.int64),
    "Size": lambda x: np.array(x.size, np.int64),
    "Range": lambda *bounds: np.arange(*map(known, bounds), dtype=bounds[0].dtype),
}
"""Operators that run no op of opwire's. They let graphs of several nodes map."""

_WITH_ATTRIBUTES = "Clip CumSum Reshape Squeeze Unsqueeze Expand Slice Pad Tile Trilu TopK"


def takes_attributes(op_type):
    """Whether ONNX passes as tensors, after the first, what opwire takes as attributes."""
    return op_type.startswith("Reduce") or op_type in _WITH_ATTRIBUTES.split()
