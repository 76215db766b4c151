"""PyTorch's calls as opwire's: for each OpInfo, a function with the PyTorch op's signature."""

from typing import NamedTuple

import torch
from torch.nn import functional

from tests.peers.tally import Unmapped, require, without

PROMOTES = "PyTorch promotes dtypes, where opwire asks for a cast"
RANK = "a rank that opwire's op does not take"


class Call(NamedTuple):
    op: str
    inputs: tuple
    """Flat. They are the sample's own tensors, so that autograd can tell their gradients."""
    attrs: dict


def call(op, *inputs, **attrs):
    return Call(op, inputs, attrs)


def _same(op):
    return lambda *inputs, **attrs: call(op, *inputs, **attrs)


def _scaled(op):
    def translate(a, b, alpha=1):
        without(alpha=alpha != 1)
        return call(op, a, b)

    return translate


def _reduction(op):
    def translate(x, dim=None, keepdim=False, dtype=None):
        without(dtype=dtype not in (None, x.dtype if x.is_floating_point() else torch.int64))
        # To all but `any` and `all`, PyTorch's empty tuple means every axis; NumPy's means none.
        every = dim in ((), []) and op not in ("any", "all")
        return call(op, x, axis=None if every else dim, keepdims=keepdim)

    return translate


def _var(x, dim=None, unbiased=True, keepdim=False, correction=None):
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    correction = int(unbiased) if correction is None else correction
    return call("var", x, axis=None if dim == () else dim, keepdims=keepdim, correction=correction)


def _along(op):
    def translate(x, dim, dtype=None):
        without(dtype=dtype not in (None, x.dtype if x.is_floating_point() else torch.int64))
        return call(op, x, axis=dim)

    return translate


def _clip(x, min_val=-1, max_val=1):
    require(x.is_floating_point() or torch.result_type(x, min_val) == x.dtype, PROMOTES)
    return call("clip", x, min=min_val, max=max_val)


def _cast(dtype):
    return lambda x, memory_format=None: call("cast", x, dtype=dtype)


def _sizes(sizes):
    return sizes[0] if len(sizes) == 1 and not isinstance(sizes[0], int) else sizes


def _expand(x, shape):
    kept = (None,) * (len(shape) - x.ndim) + tuple(x.shape)
    sizes = [old if new == -1 else new for old, new in zip(kept, shape, strict=True)]
    return call("broadcast_to", x, shape=sizes)


def _transpose(x, first, second):
    axes = list(range(x.ndim))
    if axes:
        axes[first], axes[second] = axes[second], axes[first]
    return call("transpose", x, axes=axes)


def _slice(x, dim=0, start=None, end=None, step=1):
    before = [None] * (dim % x.ndim)
    return call("slice", x, starts=[*before, start], stops=[*before, end], steps=[*before, step])


def _getitem(x, index):
    items = index if isinstance(index, tuple) else (index,)
    if all(isinstance(item, slice) for item in items):
        ends = ([getattr(item, end) for item in items] for end in ("start", "stop", "step"))
        return call("slice", x, **dict(zip(("starts", "stops", "steps"), ends, strict=True)))
    *before, last = items
    if all(item == slice(None) for item in before) and torch.is_tensor(last):
        require(last.dtype == torch.int64, "advanced indexing")
        return call("take", x, last, axis=len(before))
    raise Unmapped("advanced indexing")


def _pad(x, widths, mode="constant", value=0):
    without(**{"negative padding": min(widths, default=0) < 0})
    pairs = [tuple(widths[at : at + 2]) for at in range(0, len(widths), 2)]
    value = value if x.is_floating_point() else torch.tensor(value).to(x.dtype).item()
    return call("pad", x, widths=[(0, 0)] * (x.ndim - len(pairs)) + pairs[::-1], value=value)


def _norm(op):
    def translate(x, shape, weight=None, bias=None, eps=None):
        without(**{"several normalised axes": len(shape) > 1})
        require(tuple(shape) == x.shape[-1:] != (), "an argument that opwire has no need of")
        if op == "layer_norm":
            return call(op, x, weight, bias, eps=1e-5 if eps is None else eps)
        wide = torch.promote_types(x.dtype, torch.float32)
        return call(op, x, weight, eps=torch.finfo(wide).eps if eps is None else eps)

    return translate


def _batch_norm(x, mean, var, weight=None, bias=None, training=False, momentum=0.1, eps=1e-5):
    without(training=training)
    require(x.ndim > 1, RANK)
    return call("batch_norm", x, mean, var, weight, bias, eps=eps)


def _cross_entropy(logits, labels, weight=None, ignore_index=-100, reduction="mean"):
    without(weight=weight is not None)
    without(**{"probabilities as labels": labels.is_floating_point()})
    require(logits.ndim == 2, RANK)
    return call("cross_entropy", logits, labels, reduction=reduction, ignore_index=ignore_index)


def _attention(q, k, v, attn_mask=None, dropout_p=0, is_causal=False, enable_gqa=False):
    without(dropout_p=dropout_p)
    masks = [] if attn_mask is None else [attn_mask]
    return call("attention", q, k, v, *masks, causal=is_causal)


def _batched(x):
    require(x.ndim != 3, RANK)
    return x


def _conv2d(x, weight, bias=None, padding=0, **attrs):
    without(**{"padding by name": padding not in (0, "valid") and isinstance(padding, str)})
    padding = 0 if padding == "valid" else padding
    return call("conv2d", _batched(x), weight, bias, padding=padding, **attrs)


def _max_pool(x, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False, **_):
    without(dilation=dilation != 1)
    attrs = {"window": kernel_size, "stride": stride, "padding": padding, "ceil_mode": ceil_mode}
    return call("max_pool2d", _batched(x), **attrs)


def _avg_pool(
    x, kernel_size, stride=None, padding=0, ceil_mode=False, counted=True, divisor_override=None
):
    without(divisor_override=divisor_override is not None)
    padding = padding[0] if isinstance(padding, tuple) and len(padding) == 1 else padding
    attrs = {"window": kernel_size, "stride": stride, "padding": padding, "ceil_mode": ceil_mode}
    return call("avg_pool2d", _batched(x), count_padding=counted, **attrs)


def _conv1d(x, weight, bias=None, padding=0, **attrs):
    without(**{"padding by name": padding == "same"})
    require(x.ndim != 2, RANK)
    return call("conv1d", x, weight, bias, padding=0 if padding == "valid" else padding, **attrs)


def _adaptive_pool(x, output_size):
    size = output_size
    without(**{"None as a size": not isinstance(size, int) and None in size})
    return call("adaptive_avg_pool2d", _batched(x), size=size)


def _interpolate(x, size=None, scale_factor=None, mode="nearest", align_corners=None, **_):
    without(scale_factor=scale_factor is not None, align_corners=align_corners)
    require(x.ndim == 4, RANK)
    return call("resize", x, size=size, mode=mode)


def _linear(x, weight, bias=None):
    without(**{"a bias that broadcasts": bias is not None and bias.shape != weight.shape[:-1]})
    return call("linear", x, weight, bias)


def _group_norm(x, groups, weight=None, bias=None, eps=1e-5):
    return call("group_norm", x, weight, bias, groups=groups, eps=eps)


def _take_along(x, indices, dim=None):
    without(**{"an axis of None": dim is None})
    return call("take_along_axis", x, indices, axis=dim)


def _adding(op):
    def translate(x, dim, indices, updates, **_):
        require(min(x.ndim, updates.ndim) > 0, RANK)
        return call(op, x, indices, updates, axis=dim)

    return translate


def _product(*ranks):
    def translate(a, b):
        fits = (a.ndim, b.ndim) == ranks
        require(fits, "an argument that opwire has no need of")
        return call("matmul", a, b)

    return translate


_SAME_NAME = """
    sin cos tan asin acos atan sinh cosh tanh exp expm1 log log1p log2 sqrt rsqrt reciprocal erf
    sigmoid isnan isinf isfinite neg abs sign square ceil floor round trunc mul maximum minimum
    floor_divide remainder pow atan2 logical_and logical_or logical_not matmul asinh acosh atanh
    erfc bitwise_and bitwise_or bitwise_xor bitwise_not
"""
_RENAMED = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "div.no_rounding_mode": "div",
    "T": "transpose",
    "bitwise_left_shift": "shift_left",
    "bitwise_right_shift": "shift_right",
}
_REDUCTIONS = ("sum", "prod", "mean", "logsumexp", "argmax", "argmin", "any", "all")
_CASTS = {
    "half": "float16",
    "bfloat16": "bfloat16",
    "float": "float32",
    "double": "float64",
    "char": "int8",
    "short": "int16",
    "int": "int32",
    "long": "int64",
    "byte": "uint8",
    "bool": "bool",
}
_FUNCTIONAL = {
    **{name: _same(name) for name in ("relu", "silu", "gelu", "elu", "leaky_relu")},
    **{name: _same(name) for name in ("mish", "hardswish", "hardsigmoid")},
    "linear": _linear,
    "group_norm": _group_norm,
    "conv1d": _conv1d,
    "conv_transpose2d": lambda x, weight, bias=None, **attrs: call(
        "conv_transpose2d", _batched(x), weight, bias, **attrs
    ),
    "adaptive_avg_pool2d": _adaptive_pool,
    "interpolate.nearest": _interpolate,
    "interpolate.bilinear": _interpolate,
    "softplus": lambda x, **_: call("softplus", x),
    "hardtanh": _clip,
    "pad.constant": _pad,
    "layer_norm": _norm("layer_norm"),
    "rms_norm": _norm("rms_norm"),
    "batch_norm": _batch_norm,
    "cross_entropy": _cross_entropy,
    "scaled_dot_product_attention": _attention,
    "conv2d": _conv2d,
    "max_pool2d": _max_pool,
    "avg_pool2d": _avg_pool,
}

CALLS = {
    **{name: _same(name) for name in _SAME_NAME.split()},
    **{name: _same(op) for name, op in _RENAMED.items()},
    **{name: _reduction(name) for name in _REDUCTIONS},
    **{name: _along(name) for name in ("cumsum", "softmax", "log_softmax")},
    **{name: _cast(dtype) for name, dtype in _CASTS.items()},
    **{f"nn.functional.{name}": translate for name, translate in _FUNCTIONAL.items()},
    "add": _scaled("add"),
    "sub": _scaled("sub"),
    "div.floor_rounding": lambda a, b, rounding_mode: call("floor_divide", a, b),
    # This OpInfo puts the condition second.
    "where": lambda a, condition, b: call("where", condition, a, b),
    "amax": _reduction("max"),
    "amin": _reduction("min"),
    "var": _var,
    "var.unbiased": _var,
    "reshape": lambda x, *shape: call("reshape", x, shape=_sizes(shape)),
    "permute": lambda x, *axes: call("transpose", x, axes=_sizes(axes)),
    "transpose": _transpose,
    "broadcast_to": lambda x, shape: call("broadcast_to", x, shape=shape),
    "expand": _expand,
    "flip": lambda x, dims: call("flip", x, axis=dims),
    "cat": lambda xs, dim=0: call("concat", *xs, axis=dim),
    "stack": lambda xs, dim=0: call("stack", *xs, axis=dim),
    "tile": lambda x, reps: call("tile", x, reps=reps),
    "tril": lambda x, diagonal=0: call("tril", x, k=diagonal),
    "triu": lambda x, diagonal=0: call("triu", x, k=diagonal),
    "take_along_dim": _take_along,
    "index_add": _adding("index_add"),
    "scatter_add": _adding("scatter_add"),
    "slice": _slice,
    "__getitem__": _getitem,
    "index_select": lambda x, dim, index: call("take", x, torch.atleast_1d(index), axis=dim),
    "dot": _product(1, 1),
    "mv": _product(2, 1),
    "mm": _product(2, 2),
    "bmm": _product(3, 3),
}
"""By `OpInfo.full_name`."""

WITHOUT_SAMPLES = {"bias_add", "batch_norm_train", "sort", "split", "topk"}
"""The ops that no OpInfo with a single result maps to."""


def _remainder(a, b):
    return torch.remainder(a if torch.is_tensor(a) else torch.tensor(a, dtype=b.dtype), b)


STAND_INS = {
    # clamp's own samples all have tensors as bounds, so it borrows these.
    "nn.functional.hardtanh": lambda x, min_val=-1, max_val=1: torch.clamp(x, min_val, max_val),
    # Every sample sets beta, which opwire lacks.
    "nn.functional.softplus": lambda x, **_: functional.softplus(x),
    "nn.functional.max_pool2d": lambda x, return_indices, **attrs: functional.max_pool2d(
        x, **attrs
    ),
    # Every sample sets alpha, which opwire lacks.
    "index_add": lambda *arguments, **_: torch.index_add(*arguments),
    # Autograd has no rule for a Python scalar as the dividend.
    "remainder": _remainder,
}
"""What PyTorch computes from an OpInfo's samples, where that is not the OpInfo's own op."""
