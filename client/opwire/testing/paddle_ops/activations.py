"""Paddle's functions of one tensor."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opwire_kernels.dtypes import ALL, FLOAT32, FLOAT64, FLOATS, NUMBERS, DType
from opwire_kernels.errors import InvalidArgument
from opwire_kernels.ops import lookup

from .table import Operand, cast, choice, define, ops, paddle_op, reshaped

_SAME_NAMES = """
    abs acos acosh asin asinh atan atanh ceil cos cosh erf exp expm1 floor log log1p log2
    reciprocal relu rsqrt sigmoid sign silu sin sinh sqrt square tan tanh trunc
"""
_OTHER_NAMES = {"isfinite_v2": "isfinite", "isinf_v2": "isinf", "isnan_v2": "isnan"}


def _unary(op: str) -> Callable[..., Operand]:
    def definition(x: Operand) -> Operand:
        # Paddle takes integers to float32 where a function has no integer form.
        return ops.call(op, x if x.dtype in lookup(op).dtypes else cast(x, FLOAT32))

    return definition


for _name, _op in ({name: name for name in _SAME_NAMES.split()} | _OTHER_NAMES).items():
    define(_name, _unary(_op))


def _held(number: Any, dtype: DType) -> Any:
    """An attribute as Paddle converts it for a tensor of `dtype`."""
    if number is None or dtype in FLOATS:
        return number
    limits = np.iinfo(dtype)
    return int(min(max(number, limits.min), limits.max))


@paddle_op(dtypes=NUMBERS)
def clip(x: Operand, *, min: float | None = None, max: float | None = None) -> Operand:
    return ops.clip(x, _held(min, x.dtype), _held(max, x.dtype))


@paddle_op()
def brelu(x: Operand, *, t_min: float = 0.0, t_max: float = 24.0) -> Operand:
    return ops.clip(x, t_min, t_max)


@paddle_op()
def relu6(x: Operand, *, threshold: float = 6.0) -> Operand:
    return ops.clip(x, 0.0, threshold)


@paddle_op()
def leaky_relu(x: Operand, *, alpha: float = 0.02) -> Operand:
    return ops.leaky_relu(x, alpha)


@paddle_op()
def prelu(x: Operand, alpha: Operand, *, mode: str = "all", data_format: str = "NCHW") -> Operand:
    channel = x.ndim - 1 if data_format.endswith("C") else 1
    shapes = {
        "all": (),
        "channel": [size if axis == channel else 1 for axis, size in enumerate(x.shape)],
        "element": x.shape[1:],
    }
    return ops.where(x > 0, x, x * reshaped(alpha, shapes[choice("mode", mode, shapes)]))


@paddle_op()
def elu(x: Operand, *, alpha: float = 1.0) -> Operand:
    return ops.elu(x, alpha)


@paddle_op(widen=True)
def celu(x: Operand, *, alpha: float = 1.0) -> Operand:
    return ops.where(x > 0, x, ops.expm1(ops.minimum(x, 1) / alpha) * alpha)


@paddle_op(widen=True, loose_in_float64=True)
def selu(
    x: Operand, *, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772
) -> Operand:
    return ops.elu(x, alpha) * scale


@paddle_op()
def gelu(x: Operand, *, approximate: bool = False) -> Operand:
    return ops.gelu(x, "tanh" if approximate else "none")


@paddle_op()
def swish(x: Operand, *, beta: float = 1.0) -> Operand:
    return ops.silu(x) if beta == 1 else x * ops.sigmoid(x * beta)


@paddle_op(widen=True)
def softplus(x: Operand, *, beta: float = 1.0, threshold: float = 20.0) -> Operand:
    scaled = x * beta
    return ops.where(scaled > threshold, x, ops.softplus(scaled) / beta)


@paddle_op(loose_in_float64=True)
def soft_relu(x: Operand, *, threshold: float = 40.0) -> Operand:
    return ops.softplus(ops.clip(x, -threshold, threshold))


@paddle_op(widen=True)
def mish(x: Operand, *, threshold: float = 20.0) -> Operand:
    return ops.where(x > threshold, x * ops.tanh(x), ops.mish(x))


@paddle_op()
def logsigmoid(x: Operand) -> Operand:
    return -ops.softplus(-x)


@paddle_op(widen=True)
def hard_sigmoid(x: Operand, *, slope: float = 0.2, offset: float = 0.5) -> Operand:
    if math.isclose(slope, 1 / 6, rel_tol=1e-14) and offset == 0.5:
        return ops.hardsigmoid(x)
    return ops.clip(x * slope + offset, 0.0, 1.0)


@paddle_op(widen=True)
def hard_swish(
    x: Operand, *, threshold: float = 6.0, scale: float = 6.0, offset: float = 3.0
) -> Operand:
    if (threshold, scale, offset) == (6, 6, 3):
        return ops.hardswish(x)
    return x * ops.clip(x + offset, 0.0, threshold) / scale


@paddle_op()
def hard_shrink(x: Operand, *, threshold: float = 0.5) -> Operand:
    return ops.where(abs(x) <= threshold, 0, x)


@paddle_op(widen=True)
def softshrink(x: Operand, *, lambda_: float = 0.5) -> Operand:
    return ops.where(x > lambda_, x - lambda_, ops.where(x < -lambda_, x + lambda_, 0))


@paddle_op(widen=True)
def tanh_shrink(x: Operand) -> Operand:
    return x - ops.tanh(x)


@paddle_op()
def thresholded_relu(x: Operand, *, threshold: float = 1.0, value: float = 0.0) -> Operand:
    return ops.where(x > threshold, x, value)


@paddle_op(widen=True)
def softsign(x: Operand) -> Operand:
    return x / (abs(x) + 1)


@paddle_op(widen=True)
def stanh(x: Operand, *, scale_a: float = 0.67, scale_b: float = 1.7159) -> Operand:
    return ops.tanh(x * scale_a) * scale_b


@paddle_op(widen=True)
def log10(x: Operand) -> Operand:
    return _unary("log")(x) / math.log(10)


@paddle_op(widen=True)
def logit(x: Operand, *, eps: float = 1e-6) -> Operand:
    held = ops.clip(x, eps, 1 - eps)
    return ops.log(held / (1 - held))


@paddle_op(widen=True)
def round_(x: Operand, *, decimals: int = 0) -> Operand:
    if not decimals or (decimals > 0 and x.dtype not in FLOATS):
        return ops.round(x)
    wide, power = x if x.dtype in FLOATS else cast(x, FLOAT64), 10.0 ** abs(decimals)
    whole = ops.round(wide * power if decimals > 0 else wide / power)
    return cast(whole / power if decimals > 0 else whole * power, x.dtype)


@paddle_op(widen=True)
def pow_(x: Operand, *, factor: float = 1.0) -> Operand:
    return x**factor if x.dtype in FLOATS else cast(ops.round(cast(x, FLOAT64) ** factor), x.dtype)


@paddle_op(dtypes=NUMBERS, widen=True)
def scale(
    x: Operand, *, scale: float = 1.0, bias: float = 0.0, bias_after_scale: bool = True
) -> Operand:
    scale, bias = (each if x.dtype in FLOATS else _wrapped(each, x.dtype) for each in (scale, bias))
    return x * scale + bias if bias_after_scale else (x + bias) * scale


def _wrapped(number: float, dtype: DType) -> int:
    return int(np.array(int(number)).astype(dtype))


@paddle_op("cast", dtypes=ALL)
def cast_(x: Operand, *, out_dtype: DType, in_dtype: object = None) -> Operand:
    """The tensor's own dtype counts, as in Paddle, whatever `in_dtype` says."""
    if out_dtype is None:
        raise InvalidArgument("expected 'out_dtype' to name a dtype, got -1")
    return ops.cast(x, out_dtype.name)
