"""Every kind of fault is caught at the default level."""

import functools

import ml_dtypes
import numpy as np
import pytest
from scipy import special

from tests.reference import kernels as k
from tests.reference.judge import backward, forward, mismatches, raw
from tests.reference.kernels import right, right_gradient
from tests.support import FULL

F16, BF16, F32, F64 = "float16", "bfloat16", "float32", "float64"


def spoilt(op, when, spoil):
    """Right, except that `spoil(result)` is applied where `when(first input, **attrs)` holds."""

    def kernel(*inputs, **attrs):
        y = right(op, *inputs, **attrs)
        return spoil(y) if when(inputs[0], **attrs) else y

    return raw(kernel)


def last_unwritten(y):
    y = y.copy()
    y.reshape(-1)[-1:] = 0
    return y


def ignoring_strides(op):
    def kernel(*inputs, **attrs):
        return right(op, *(x.ravel("K").reshape(x.shape) for x in inputs), **attrs)

    return raw(kernel)


def in_float32(op):
    def kernel(*inputs, **attrs):
        narrowed = (
            each.astype(F32) if each is not None and each.dtype == F64 else each for each in inputs
        )
        return right(op, *narrowed, **attrs).astype(F64)

    return raw(kernel)


def truncated(function):
    return raw(
        lambda *xs, **attrs: k.shortened(function(*(x.astype(F32) for x in xs), **attrs), 7).astype(
            BF16
        )
    )


def without_last_term(reduce, beyond):
    return forward(
        k.over_rows(lambda x: reduce(x[:, :-1] if x.shape[1] > beyond else x, x.shape[1]))
    )


def flushed(x):
    return np.where(np.abs(x) < np.finfo(x.dtype).tiny, np.copysign(0, x), x)


def overflowing_tanh(x):
    return (np.exp(2 * x) - 1) / (np.exp(2 * x) + 1)


def lost_log(x, axis=-1):
    peak = x.max(axis, keepdims=True)
    return x - (peak + np.log(np.exp(x - peak).sum(axis, keepdims=True)))


def half_partials(rows):
    blocks = [rows[:, start : start + 1024].sum(1) for start in range(0, rows.shape[1] + 1, 1024)]
    return np.stack(blocks).astype(BF16).astype(F32).sum(0)


def overwriting_take_gradient(g, x, indices, axis=0):
    gradient = np.zeros(x.shape, x.dtype)
    gradient[(slice(None),) * (axis % x.ndim) + (indices,)] = g
    return gradient


def dividing_prod_gradient(g, x, axis=None, keepdims=False):
    y = np.prod(x, axis, keepdims=True)
    return g.reshape(y.shape) * y / x


def unshared_max_gradient(g, x, axis=None, keepdims=False):
    y = np.max(x, axis, keepdims=True)
    return g.reshape(y.shape) * (x == y)


def pool_gradient_wrong_when_crossed(g, x, **attrs):
    crossed = attrs.get("data_format") == "NHWC" and attrs.get("padding")
    return np.roll(right_gradient("avg_pool2d", g, x, **attrs), 1 if crossed else 0, 1)


def last_argmax(rows):
    return rows.shape[1] - 1 - rows[:, ::-1].argmax(1)


def tf32_when_large(a, b):
    large = min(a.shape[-2:] + b.shape[-2:]) >= 128
    return k.shortened(a, 10) @ k.shortened(b, 10) if large else a @ b


def flash(**faults):
    return raw(functools.partial(k.flash_attention, **faults))


def polynomial_erf(x):
    t = 1 / (1 + 0.3275911 * np.abs(x))
    series = t * np.polyval([1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592], t)
    return np.copysign(1 - series * np.exp(-x * x), x)


SHIPPED = {
    "an inner exponential overflows": (
        "gelu",
        BF16,
        forward(functools.partial(k.gelu, tanh=overflowing_tanh)),
    ),
    "the log is lost beside the maximum": ("log_softmax", F32, forward(lost_log)),
    "wrong at some odd widths": (
        "softmax",
        F64,
        spoilt(
            "softmax", lambda x, **_: 512 < x.shape[-1] < 1024 and x.shape[-1] % 2, last_unwritten
        ),
    ),
    "variance in one pass": ("layer_norm", F32, forward(k.layer_norm(k.one_pass))),
    "layout and padding together": ("avg_pool2d", F32, backward(pool_gradient_wrong_when_crossed)),
    "NaN is dropped": ("relu", F32, forward(lambda x: np.fmax(x, 0))),
    "written as 0 - x": ("neg", F32, forward(lambda x: 0 - x)),
    "subnormals are flushed": ("mul", F32, forward(lambda a, b: flushed(a * b))),
    "a half accumulator": ("sum", F16, raw(np.sum)),
    "divides by the zero": ("prod", F32, backward(dividing_prod_gradient)),
    "a repeated index overwrites": ("take", F32, backward(overwriting_take_gradient)),
    "the output is never written": (
        "matmul",
        F32,
        spoilt("matmul", lambda a: a.shape[-1:] == (0,), lambda y: y + 7),
    ),
    "the least integer over -1": (
        "floor_divide",
        "int32",
        raw(lambda a, b: (a.astype(np.int64) // b).clip(max=2**31 - 1).astype(a.dtype)),
    ),
}
SIZES_AND_LAYOUTS = {
    "no scalar tail": ("exp", F16, spoilt("exp", lambda x: x.size % 8, last_unwritten)),
    "a full last block is skipped": (
        "abs",
        "int8",
        spoilt("abs", lambda x: x.size % 1024 == 0, last_unwritten),
    ),
    "no grid-stride loop": ("add", F32, spoilt("add", lambda x: x.size > 2**20, last_unwritten)),
    "rows beyond the grid": (
        "rms_norm",
        F32,
        spoilt("rms_norm", lambda x, **_: len(x) > 65535, last_unwritten),
    ),
    "strides ignored": ("sin", F32, ignoring_strides("sin")),
    "strides ignored in a product": ("matmul", F32, ignoring_strides("matmul")),
    "misaligned start": ("mul", F32, spoilt("mul", lambda x: x.ctypes.data % 16, last_unwritten)),
    "last term of a long sum": ("sum", BF16, without_last_term(lambda x, _: x.sum(1), 65536)),
    "last term of a long mean": ("mean", F32, without_last_term(lambda x, n: x.sum(1) / n, 65536)),
    "last term of a long maximum": ("max", F32, without_last_term(lambda x, _: x.max(1), 1024)),
    "last term of a long softmax": (
        "softmax",
        BF16,
        forward(k.softmax(lambda x, _: x[..., :8192].sum(-1))),
    ),
}
PRECISION = {
    "half partial sums": ("sum", BF16, forward(k.over_rows(half_partials))),
    "half accumulator in a mean": (
        "mean",
        F16,
        raw(k.over_rows(lambda x: (k.sequential(x) / np.float32(x.shape[1])).astype(F16))),
    ),
    "half accumulator in softmax": (
        "softmax",
        F16,
        forward(k.softmax(lambda x, _: k.sequential(x.astype(F16)).astype(F32))),
    ),
    "half accumulator in matmul": (
        "matmul",
        F16,
        forward(lambda a, b: k.blocked_matmul(a, b, F16, 256)),
    ),
    "half running sum": ("cumsum", F16, raw(lambda x, axis=-1: np.cumsum(x, axis))),
    "narrow integer accumulator": (
        "sum",
        "int32",
        raw(lambda x, **attrs: np.sum(x, dtype="int32", **attrs).astype("int64")),
    ),
    "one-pass variance in bfloat16": ("layer_norm", BF16, forward(k.layer_norm(k.one_pass))),
    "one-pass variance in float64": ("var", F64, forward(k.variance(k.one_pass))),
    "one pass for long rows": (
        "layer_norm",
        F32,
        forward(k.layer_norm(lambda x: (k.one_pass if x.shape[1] > 2048 else k.two_pass)(x))),
    ),
    "TF32 for large matrices": ("matmul", F32, forward(tf32_when_large)),
    "fast exponential": ("exp", F32, forward(lambda x: np.exp2(x * np.float32(np.log2(np.e))))),
    "16 ulps off": ("tanh", F32, raw(k.nudged(np.tanh, 16))),
    "poor range reduction": (
        "sin",
        F32,
        forward(lambda x: np.sin(np.fmod(x.astype(F64), 2 * np.pi))),
    ),
    "polynomial erf": ("erf", F32, forward(polynomial_erf)),
    "exp(x) - 1": ("expm1", BF16, forward(lambda x: np.exp(x) - 1)),
    "pow by exp and log": (
        "pow",
        F32,
        forward(
            lambda a, b: np.where(
                (a > 0) & (a < np.inf) & np.isfinite(b), np.exp(b * np.log(a)), right("pow", a, b)
            )
        ),
    ),
    "division by a reciprocal": ("div", F32, forward(lambda a, b: a * (1 / b))),
    "int64 through float": (
        "maximum",
        "int64",
        raw(lambda a, b: np.where(a.astype(F64) > b.astype(F64), a, b)),
    ),
    "truncated sum": ("add", BF16, truncated(np.add)),
    "truncated activation": ("sigmoid", BF16, truncated(k.sigmoid)),
    "truncated softmax": ("softmax", BF16, truncated(k.softmax())),
    "tanh gelu for erf gelu": ("gelu", BF16, forward(lambda x, **_: k.gelu(x, "tanh"))),
    "a short constant": ("gelu", F32, forward(functools.partial(k.gelu, cubic=0.0447))),
    **{
        f"{op} in float32": (op, F64, in_float32(op))
        for op in ("log", "sum", "softmax", "conv2d", "layer_norm")
    },
}
FORMULAS = {
    "no maximum subtracted": (
        "softmax",
        F32,
        forward(k.softmax(peak=lambda x, _: np.zeros(x.shape[:-1], F32))),
    ),
    "maximum starts at zero": (
        "softmax",
        F16,
        forward(k.softmax(peak=functools.partial(np.max, initial=0))),
    ),
    "maximum starts at -1e30": ("max", F32, forward(functools.partial(np.max, initial=-1e30))),
    "eps outside the root": (
        "layer_norm",
        BF16,
        forward(k.layer_norm(k.two_pass, lambda var, eps: np.sqrt(var) + eps)),
    ),
    "eps ten times too small": (
        "layer_norm",
        F16,
        forward(k.layer_norm(k.two_pass, lambda var, eps: np.sqrt(var + eps / 10))),
    ),
    "ties away from zero": ("round", F32, forward(lambda x: np.trunc(x + np.copysign(0.5, x)))),
    "the last tie": ("argmax", "int32", raw(k.over_rows(last_argmax))),
    "floor of a rounded quotient": (
        "floor_divide",
        F32,
        forward(lambda a, b: np.where(np.isfinite(a + b), np.floor(a / b), a // b)),
    ),
    "C's remainder": ("remainder", "int16", raw(np.fmod)),
    "NaN dropped by a reduction": (
        "min",
        F32,
        forward(k.over_rows(lambda x: np.fmin.reduce(x, 1))),
    ),
    "sigmoid from tanh": ("sigmoid", F32, forward(lambda x: 0.5 + 0.5 * np.tanh(x / 2))),
    "no rescaling between blocks": ("attention", F16, flash(rescale=False)),
    "mask off by one": ("attention", BF16, flash(offset=1)),
    "a finite mask": ("attention", F32, flash(hidden=-1e4)),
    "zeros for padding": (
        "max_pool2d",
        F32,
        spoilt("max_pool2d", lambda x, padding=0, **_: padding, lambda y: np.maximum(y, 0)),
    ),
    "saturating cast": (
        "cast",
        F32,
        spoilt(
            "cast",
            lambda x, dtype: dtype == F16,
            lambda y: np.where(np.isinf(y), ml_dtypes.finfo(F16).max, y),
        ),
    ),
}
GRADIENTS = {
    "relu passes at 0": ("relu", F32, backward(lambda g, x: g * (x >= 0))),
    "abs gives 1 at 0": ("abs", F16, backward(lambda g, x: np.copysign(1, x) * g)),
    "clip stops at its bounds": (
        "clip",
        F32,
        backward(lambda g, x, min=-np.inf, max=np.inf: g * ((x > min) & (x < max))),
    ),
    "ties are not shared": ("max", BF16, backward(unshared_max_gradient)),
    "upstream ignored": ("sin", BF16, backward(lambda g, x: np.cos(x))),
    "always zero": ("softmax", BF16, backward(lambda g, x, **_: 0 * g)),
    "only the diagonal": (
        "softmax",
        BF16,
        backward(lambda g, x, **attrs: g * (y := k.softmax()(x, **attrs)) * (1 - y)),
    ),
    "overflow far out": ("softplus", F32, backward(lambda g, x: g * (np.exp(x) / (1 + np.exp(x))))),
    "gate without its slope": ("gelu", BF16, backward(lambda g, x, **_: g * special.ndtr(x))),
    "the other gelu's": (
        "gelu",
        F32,
        backward(lambda g, x, **_: right_gradient("gelu", g, x, approximate="tanh")),
    ),
    "statistics taken as constants": (
        "rms_norm",
        BF16,
        backward(
            lambda g, x, weight=1, eps=1e-5: (
                g * weight / np.sqrt((x * x).mean(-1, keepdims=True) + eps)
            )
        ),
    ),
    "two percent off": ("tanh", F16, backward(lambda g, x: 1.02 * g / np.cosh(x) ** 2)),
}
WRONG = SHIPPED | SIZES_AND_LAYOUTS | PRECISION | FORMULAS | GRADIENTS


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_kernel_is_caught(name):
    op, dtype, run = WRONG[name]
    for seed in range(5 if FULL else 1):
        caught = next(mismatches(op, dtype, run, seed=seed, later=False), None)
        assert caught, f"missed with seed {seed}"
        assert caught[2].kind not in ("dtype", "shape"), "the kernel is wrong in another way"
