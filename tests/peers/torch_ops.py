"""Every opwire op as a call of PyTorch's own kernel, with opwire's argument names."""

import functools

import numpy as np
import torch
from torch.nn import functional

from opwire.testing.adapters import _Torch
from opwire_judge.catalogue import lookup, map_tensors, per_result
from opwire_kernels import frameworks
from opwire_kernels.dtypes import FLOAT8S


def to_torch(array):
    """Keeps the strides, so that PyTorch's strided paths run too."""
    if array is not None and array.dtype in FLOAT8S:
        return to_torch(array.view(np.uint8)).view(getattr(torch, array.dtype.name))
    return None if array is None else _Torch(torch).tensor(array)


def to_numpy(tensor):
    return frameworks.to_numpy(tensor.contiguous())


def run(op, inputs, attrs, grad_output=None):
    """The result, and autograd's gradient for each of the flat `inputs` (None without one)."""
    tensors = [to_torch(each) for each in inputs]
    wanted = [each for each in tensors if each is not None and each.is_floating_point()]
    for each in wanted:
        each.requires_grad_(grad_output is not None)
    positional, named = lookup(op).arguments(tensors)
    result = TORCH_OPS[op](*positional, **named, **attrs)
    results = tuple(result) if isinstance(result, tuple) else result
    if grad_output is None:
        return map_tensors(to_numpy, results), None
    for y, g in zip(per_result(results), per_result(grad_output), strict=True):
        if y.requires_grad:
            y.backward(to_torch(g), retain_graph=True)
    gradients = [
        to_numpy(torch.zeros_like(each) if each.grad is None else each.grad)
        if each is not None and each.requires_grad
        else None
        for each in tensors
    ]
    return map_tensors(to_numpy, results), gradients


def _axes(x, axis):
    return tuple(range(x.ndim)) if axis is None else np.atleast_1d(axis).tolist()


def _reduction(function):
    def reduce(x, axis=None, keepdims=False, **attrs):
        return function(x, dim=_axes(x, axis), keepdim=keepdims, **attrs)

    return reduce


def _prod(x, axis=None, keepdims=False):
    """PyTorch takes one axis, so several are first merged."""
    axes = [each % x.ndim for each in _axes(x, axis)]
    if len(axes) == 1:
        return x.prod(axes[0], keepdims)
    merged = x.movedim(axes, list(range(len(axes)))).flatten(0, len(axes) - 1) if axes else x[None]
    y = merged.prod(0)
    return y.reshape([1 if at in axes else n for at, n in enumerate(x.shape)]) if keepdims else y


def _slice(x, starts, stops, steps=None):
    """PyTorch has no negative steps."""
    for axis, cut in enumerate(map(slice, starts, stops, steps or [1] * len(starts))):
        x = x.index_select(axis, torch.tensor(range(x.shape[axis])[cut], dtype=torch.int64))
    return x


def _pad(x, widths, value=0):
    flat = [side for pair in reversed(widths) for side in pair]
    if x.dtype in (torch.int64, torch.uint64):
        # `pad` passes its value as a double.
        return torch.constant_pad_nd(x, flat, value)
    return functional.pad(x, flat, value=value)


def _channels_first(function):
    def call(x, *inputs, data_format="NCHW", **attrs):
        if data_format.upper() not in ("NHWC", "NLC"):
            return function(x, *inputs, **attrs)
        return function(x.movedim(-1, 1), *inputs, **attrs).movedim(1, -1)

    return call


def _per_channel(vector, x):
    return vector.reshape(-1, *[1] * (x.ndim - 2))


def _batch_norm(x, mean, var, weight=None, bias=None, eps=1e-5):
    """PyTorch's kernel has no gradient for the statistics, so zero-valued terms supply them."""
    y = functional.batch_norm(x, mean.detach(), var.detach(), weight, bias, eps=eps)
    if not mean.requires_grad:
        return y
    wide = torch.promote_types(x.dtype, torch.float32)
    mean, var = (_per_channel(each, x).to(wide) for each in (mean, var))
    scale = 1 if weight is None else _per_channel(weight.detach(), x)
    formula = (x.detach() - mean) * torch.rsqrt(var + eps) * scale
    return y + (formula - formula.detach()).to(y.dtype)


def _group_norm(x, weight=None, bias=None, groups=1, eps=1e-5):
    """With the channels last in memory, PyTorch's variance cancels: see docs/validation.md."""
    # Its backward pass has no case for a bias without a weight.
    weight = torch.ones_like(bias) if weight is None and bias is not None else weight
    dense = x.clone(memory_format=torch.contiguous_format)
    return functional.group_norm(dense, groups, weight, bias, eps)


def _batch_norm_train(x, weight=None, bias=None, eps=1e-5, data_format="NCHW"):
    def normalise(x):
        return functional.batch_norm(x, None, None, weight, bias, training=True, eps=eps)

    channels = x.ndim - 1 if data_format == "NHWC" else 1
    var, mean = torch.var_mean(x, [at for at in range(x.ndim) if at != channels], correction=0)
    return _channels_first(normalise)(x, data_format=data_format), mean, var


def _pool(function):
    def pool(x, window, stride=None, padding=0, **attrs):
        if "count_padding" in attrs:
            attrs["count_include_pad"] = attrs.pop("count_padding")
        return function(x, window, stride, padding, **attrs)

    return _channels_first(pool)


def _cumsum(x, axis=-1, reverse=False, exclusive=False):
    """PyTorch has neither switch."""
    y = torch.cumsum(x.flip(axis) if reverse else x, axis)
    if exclusive and x.shape[axis]:
        y = torch.cat([torch.zeros_like(y.narrow(axis, 0, 1)), y], axis)
        y = y.narrow(axis, 0, x.shape[axis])
    return y.flip(axis) if reverse else y


def _cast(x, dtype):
    """PyTorch's float8_e5m2 overflows to infinity, where CUDA's saturates."""
    y = x.to(getattr(torch, dtype))
    if y.dtype == torch.float8_e5m2 and x.dtype != y.dtype:
        y.data = y.data.float().clamp(-57344, 57344).to(y.dtype)
    return y


def _cross_entropy(logits, labels, ignore_index=-(2**62), **attrs):
    return functional.cross_entropy(logits, labels.long(), ignore_index=ignore_index, **attrs)


def _attention(q, k, v, causal=False, scale=None, mask=None, window=None, softcap=None):
    """PyTorch takes a window, and a mask beside `causal`, only as one mask. It has no cap."""
    grouped = q.ndim > 2 and k.ndim > 2 and 1 < k.shape[-3] < q.shape[-3]
    if window or softcap or (causal and mask is not None):
        behind = torch.arange(q.shape[-2])[:, None] - torch.arange(k.shape[-2])
        visible = ((behind >= 0) | (not causal)) & (behind.abs() < (window or 2**62))
        if mask is None or mask.dtype == torch.bool:
            mask = visible if mask is None else visible & mask
        else:
            mask = mask.masked_fill(~visible, -torch.inf)
        causal = False
    if softcap:
        return _capped_attention(q, k, v, mask, scale or q.shape[-1] ** -0.5, softcap)
    return functional.scaled_dot_product_attention(
        q, k, v, mask, is_causal=causal, scale=scale, enable_gqa=grouped
    )


def _capped_attention(q, k, v, mask, scale, softcap):
    """The capped scores go in as an additive mask, on scores of 0."""
    dtype, wide = q.dtype, torch.promote_types(q.dtype, torch.float32)
    q, k, v = (x.to(wide).repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (q, k, v))
    scores = torch.tanh(q @ k.mT * scale / softcap) * softcap
    scores = scores.masked_fill(~mask, -torch.inf) if mask.dtype == torch.bool else scores + mask
    return functional.scaled_dot_product_attention(q * 0, k, v, scores).to(dtype)


def _floor_divide(a, b):
    return torch.div(a, b, rounding_mode="floor")


_SAME_NAME = """
    sin cos tan asin acos atan sinh cosh tanh exp expm1 log log1p log2 sqrt rsqrt reciprocal erf
    sigmoid isnan isinf isfinite neg abs sign square ceil floor round trunc relu clip add sub mul
    maximum minimum remainder div pow atan2 not_equal less less_equal greater greater_equal where
    logical_and logical_or logical_not reshape matmul asinh acosh atanh erfc bitwise_and bitwise_or
    bitwise_xor bitwise_not
"""
_FUNCTIONAL = "silu softplus gelu leaky_relu elu mish hardswish hardsigmoid linear"

TORCH_OPS = {
    **{name: getattr(torch, name) for name in _SAME_NAME.split()},
    **{name: getattr(functional, name) for name in _FUNCTIONAL.split()},
    **{
        name: _reduction(getattr(torch, name))
        for name in ("sum", "mean", "logsumexp", "any", "all")
    },
    "equal": torch.eq,
    "floor_divide": _floor_divide,
    "cast": _cast,
    "prod": _prod,
    "max": _reduction(torch.amax),
    "min": _reduction(torch.amin),
    "argmax": lambda x, axis=None, keepdims=False: torch.argmax(x, axis, keepdims),
    "argmin": lambda x, axis=None, keepdims=False: torch.argmin(x, axis, keepdims),
    "var": _reduction(functools.partial(torch.var, correction=0)),
    "cumsum": _cumsum,
    "shift_left": torch.bitwise_left_shift,
    "shift_right": torch.bitwise_right_shift,
    "stack": lambda xs, axis=0: torch.stack(xs, axis),
    "split": lambda x, sizes, axis=0: torch.split(x, sizes, axis),
    "tile": lambda x, reps: torch.tile(x, reps),
    "tril": lambda x, k=0: torch.tril(x, k),
    "triu": lambda x, k=0: torch.triu(x, k),
    "sort": lambda x, axis=-1, descending=False: x.sort(
        dim=axis, descending=descending, stable=True
    ),
    "topk": lambda x, k, axis=-1, largest=True: torch.topk(x, k, axis, largest),
    "take_along_axis": lambda x, indices, axis=-1: torch.take_along_dim(x, indices.long(), axis),
    "index_add": lambda x, indices, updates, axis=0: x.index_add(axis, indices, updates),
    "scatter_add": lambda x, indices, updates, axis=0: x.scatter_add(axis, indices.long(), updates),
    "group_norm": _channels_first(_group_norm),
    "batch_norm_train": _batch_norm_train,
    "conv1d": _channels_first(functional.conv1d),
    "conv_transpose2d": _channels_first(functional.conv_transpose2d),
    "adaptive_avg_pool2d": _channels_first(lambda x, size: functional.adaptive_avg_pool2d(x, size)),
    "resize": _channels_first(functional.interpolate),
    "transpose": lambda x, axes=None: x.permute(axes or tuple(reversed(range(x.ndim)))),
    "broadcast_to": lambda x, shape: torch.broadcast_to(x, shape),
    "flip": lambda x, axis=None: torch.flip(x, _axes(x, axis)),
    "concat": lambda xs, axis=0: torch.cat(xs, axis),
    "slice": _slice,
    "pad": _pad,
    "take": lambda x, indices, axis=0: x[(slice(None),) * (axis % x.ndim) + (indices.long(),)],
    "bias_add": _channels_first(lambda x, bias: x + _per_channel(bias, x)),
    "softmax": lambda x, axis=-1: torch.softmax(x, axis),
    "log_softmax": lambda x, axis=-1: torch.log_softmax(x, axis),
    "layer_norm": lambda x, *affine, **attrs: functional.layer_norm(
        x, x.shape[-1:], *affine, **attrs
    ),
    "rms_norm": lambda x, weight=None, eps=1e-5: functional.rms_norm(x, x.shape[-1:], weight, eps),
    "batch_norm": _channels_first(_batch_norm),
    "cross_entropy": _cross_entropy,
    "attention": _attention,
    "conv2d": _channels_first(functional.conv2d),
    "max_pool2d": _pool(functional.max_pool2d),
    "avg_pool2d": _pool(functional.avg_pool2d),
}
