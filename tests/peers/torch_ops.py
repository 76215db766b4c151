"""Every opwire op as a call of PyTorch's own kernel, with opwire's argument names."""

import functools

import numpy as np
import torch
from torch.nn import functional

from opwire.testing.adapters import _Torch
from opwire_judge.catalogue import lookup, map_tensors, per_result
from opwire_kernels import frameworks


def to_torch(array):
    """Keeps the strides, so that PyTorch's strided paths run too."""
    return None if array is None else _Torch(torch).tensor(array)


def to_numpy(tensor):
    return frameworks.to_numpy(tensor.contiguous())


def run(op, inputs, attrs, grad_output=None):
    """The result, and autograd's gradient for each of the flat `inputs` (None without one)."""
    tensors = [to_torch(each) for each in inputs]
    wanted = [each for each in tensors if each is not None and each.is_floating_point()]
    for each in wanted:
        each.requires_grad_(grad_output is not None)
    result = TORCH_OPS[op](*([tensors] if lookup(op).variadic else tensors), **attrs)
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
    if x.dtype == torch.int64:
        # `pad` passes its value as a double.
        return torch.constant_pad_nd(x, flat, value)
    return functional.pad(x, flat, value=value)


def _channels_first(function):
    def call(x, *inputs, data_format="NCHW", **attrs):
        if data_format.upper() != "NHWC":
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


def _pool(function):
    return _channels_first(
        lambda x, window, stride=None, padding=0: function(x, window, stride, padding)
    )


def _floor_divide(a, b):
    return torch.div(a, b, rounding_mode="floor")


_SAME_NAME = """
    sin cos tan asin acos atan sinh cosh tanh exp expm1 log log1p log2 sqrt rsqrt reciprocal erf
    sigmoid isnan isinf isfinite neg abs sign square ceil floor round trunc relu clip add sub mul
    maximum minimum remainder div pow atan2 not_equal less less_equal greater greater_equal where
    logical_and logical_or logical_not reshape matmul
"""
_FUNCTIONAL = "silu softplus gelu leaky_relu elu"

TORCH_OPS = {
    **{name: getattr(torch, name) for name in _SAME_NAME.split()},
    **{name: getattr(functional, name) for name in _FUNCTIONAL.split()},
    **{
        name: _reduction(getattr(torch, name))
        for name in ("sum", "mean", "logsumexp", "any", "all")
    },
    "equal": torch.eq,
    "floor_divide": _floor_divide,
    "cast": lambda x, dtype: x.to(getattr(torch, dtype)),
    "prod": _prod,
    "max": _reduction(torch.amax),
    "min": _reduction(torch.amin),
    "argmax": lambda x, axis=None, keepdims=False: torch.argmax(x, axis, keepdims),
    "argmin": lambda x, axis=None, keepdims=False: torch.argmin(x, axis, keepdims),
    "var": _reduction(functools.partial(torch.var, correction=0)),
    "cumsum": lambda x, axis=-1: torch.cumsum(x, axis),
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
    "cross_entropy": lambda logits, labels, **attrs: functional.cross_entropy(
        logits, labels.long(), **attrs
    ),
    "attention": lambda q, k, v, causal=False, scale=None: functional.scaled_dot_product_attention(
        q, k, v, is_causal=causal, scale=scale
    ),
    "conv2d": _channels_first(functional.conv2d),
    "max_pool2d": _pool(functional.max_pool2d),
    "avg_pool2d": _pool(functional.avg_pool2d),
}
