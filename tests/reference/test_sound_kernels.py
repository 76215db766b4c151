"""No sound kernel fails: other orders, other formulas, other libraries."""

import numpy as np
import pytest
from scipy import special

from tests.reference import kernels as k
from tests.reference.judge import backward, forward, mismatches, raw
from tests.support import FULL


def _rounded_output(function, partial):
    """A gradient from the stored output, with every step in the tensor's own dtype."""

    def run(case):
        if case.grad_output is None:
            return None, None
        y, _ = forward(function)(case)
        return None, [partial(case.grad_output, y, y.dtype.type(1))]

    return run


def _softmax_gradient(g, x, axis=-1):
    y = k.softmax()(x, axis)
    return y * (g - (g * y).sum(axis, keepdims=True))


def _log_softmax(x, axis=-1):
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def _rms_norm_rounded_before_weight(x, weight=None, eps=1e-5):
    wide = x.astype(np.float64 if x.dtype == np.float64 else np.float32)
    y = (wide / np.sqrt((wide * wide).mean(-1, keepdims=True) + eps)).astype(x.dtype)
    return y if weight is None else y * weight


def _mean_by_reciprocal(rows):
    return k.sequential(rows) * rows.dtype.type(1 / rows.shape[1])


EVERY = ("float32", "float16", "bfloat16", "float64")
HALF_FIRST = ("bfloat16", "float16", "float32", "float64")
SINGLE = ("float32",)

SOUND = {
    "sum in order": ("sum", EVERY, forward(k.over_rows(k.sequential))),
    "sum backwards": ("sum", EVERY, forward(k.over_rows(lambda x: k.sequential(x[:, ::-1])))),
    "sum sorted": ("sum", EVERY, forward(k.over_rows(lambda x: k.sequential(np.sort(x))))),
    "sum by lanes": ("sum", HALF_FIRST, forward(k.over_rows(k.in_lanes))),
    "mean by a reciprocal": ("mean", EVERY, forward(k.over_rows(_mean_by_reciprocal))),
    "mean of scaled terms": (
        "mean",
        EVERY,
        forward(k.over_rows(lambda x: (np.ascontiguousarray(x) / x.shape[1]).sum(1))),
    ),
    "cumsum in order": ("cumsum", EVERY, forward(lambda x, axis=-1: np.cumsum(x, axis))),
    "prod by NumPy": ("prod", EVERY, forward(np.prod)),
    "var by Welford": ("var", EVERY, forward(k.variance(k.welford))),
    "var in two passes": ("var", EVERY, forward(k.variance(k.two_pass))),
    "layer_norm by Welford": ("layer_norm", EVERY, forward(k.layer_norm(k.welford))),
    "layer_norm in order": ("layer_norm", HALF_FIRST, forward(k.layer_norm(k.two_pass))),
    "rms_norm rounded twice": ("rms_norm", HALF_FIRST, raw(_rms_norm_rounded_before_weight)),
    "softmax in order": ("softmax", EVERY, forward(k.softmax(lambda x, _: k.sequential(x)))),
    "softmax online": ("softmax", EVERY, forward(k.online_softmax)),
    "softmax by exp2": (
        "softmax",
        EVERY,
        forward(k.softmax(exp=lambda x: np.exp2(x * 1.4426950408889634))),
    ),
    "softmax gradient": ("softmax", EVERY, backward(_softmax_gradient)),
    "log_softmax": ("log_softmax", EVERY, forward(_log_softmax)),
    "logsumexp by SciPy": ("logsumexp", EVERY, forward(special.logsumexp)),
    "flash attention": ("attention", HALF_FIRST, raw(k.flash_attention)),
    "matmul in order": ("matmul", EVERY, forward(k.blocked_matmul)),
    "sin 2 ulps off": ("sin", SINGLE, raw(k.nudged(np.sin, 2))),
    "tan 4 ulps off": ("tan", SINGLE, raw(k.nudged(np.tan, 4))),
    "pow 8 ulps off": ("pow", SINGLE, raw(k.nudged(np.float_power, 8))),
    "log by NumPy": ("log", EVERY, forward(np.log)),
    "rsqrt in two steps": ("rsqrt", EVERY, forward(lambda x: 1 / np.sqrt(x))),
    "gelu as usual": ("gelu", EVERY, forward(k.gelu)),
    "sigmoid as usual": ("sigmoid", EVERY, forward(k.sigmoid)),
    "silu as a quotient": ("silu", EVERY, forward(lambda x: x / (1 + np.exp(-x)))),
    "softplus with a threshold": (
        "softplus",
        EVERY[::-1],
        forward(lambda x: np.where(x > 20, x, np.log1p(np.exp(x)))),
    ),
    "tanh gradient from the output": (
        "tanh",
        HALF_FIRST,
        _rounded_output(np.tanh, lambda g, y, one: g * (one - y * y)),
    ),
    "tanh gradient from cosh": ("tanh", EVERY, backward(lambda g, x: g / np.cosh(x) ** 2)),
    "sigmoid gradient from the output": (
        "sigmoid",
        HALF_FIRST,
        _rounded_output(k.sigmoid, lambda g, y, one: g * y * (one - y)),
    ),
    "relu keeping -0": ("relu", EVERY, forward(lambda x: np.where(x <= 0, -0.0, x))),
    "sign of NaN as 0": ("sign", EVERY, forward(lambda x: (x > 0).astype(x.dtype) - (x < 0))),
    "cast by NumPy": ("cast", EVERY[::-1], raw(lambda x, dtype: x.astype(dtype))),
    "integer cast by NumPy": ("cast", ("int64", "int32"), raw(lambda x, dtype: x.astype(dtype))),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", SOUND)
def test_a_sound_kernel_passes(name):
    op, dtypes, run = SOUND[name]
    for seed, dtype in enumerate(dtypes if FULL else dtypes[:1]):
        found = mismatches(op, dtype, run, seed=seed, later=False)
        assert [(dtype, case.label, fault.message) for case, _, fault in found] == []
