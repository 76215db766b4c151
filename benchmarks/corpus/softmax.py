"""softmax, log_softmax and cross_entropy."""

import numpy as np
from scipy import special

from .entries import sound, wrong
from .parts import (
    BFLOAT16,
    LOG2_E,
    along,
    block_strided,
    in_blocks,
    pairwise,
    peak,
    sequential,
    through,
)


def along_axis(row_kernel):
    """Makes the op from its kernel for the last axis."""

    def kernel(x, axis=-1):
        return along(axis, row_kernel, x)

    kernel.__name__, kernel.__module__ = row_kernel.__name__, row_kernel.__module__
    return kernel


def _weights(x):
    return np.exp(x - peak(x))


@sound("softmax", "float32 float64 float16", "three passes, summed one by one")
@along_axis
def softmax(x):
    return _weights(x) / sequential(_weights(x))


@sound("softmax", "float32 bfloat16", "exp2 and a reciprocal")
@along_axis
def softmax_by_exp2(x):
    weights = np.exp2((x - peak(x)) * LOG2_E)
    return weights * (1 / block_strided(weights))


def _online(x, rescale=np.exp, guarded=True):
    highest, total = peak(x[..., :0]), 0
    for block in np.moveaxis(in_blocks(x, 128, -np.inf), -2, 0):
        before, highest = highest, np.maximum(highest, peak(block))
        shift = np.where(guarded & (highest == -np.inf), 0, highest)
        total = total * rescale(before - shift) + pairwise(np.exp(block - shift))
    return np.exp(x - highest) / total


@sound("softmax", "float32 float16", "online, in blocks of 128")
@along_axis
def softmax_online(x):
    return _online(x)


@wrong("softmax", "float32", "online, without rescaling the sum when the maximum grows")
@along_axis
def softmax_online_stale_sum(x):
    return _online(x, rescale=np.ones_like)


@wrong("softmax", "float32", "online, and NaN if the first block is all masked")
@along_axis
def softmax_online_masked_start(x):
    return _online(x, guarded=False)


@wrong("softmax", "float32", "the maximum starts from 0, so very negative rows underflow")
@along_axis
def softmax_peak_from_zero(x):
    weights = np.exp(x - np.maximum(peak(x), 0))
    return weights / pairwise(weights)


@wrong("softmax", "float32", "the maximum is taken over the first 1024 elements")
@along_axis
def softmax_partial_peak(x):
    shift = np.where(np.isfinite(peak(x[..., :1024])), peak(x[..., :1024]), peak(x))
    return np.exp(x - shift) / pairwise(np.exp(x - shift))


@wrong("softmax", "float32", "one maximum for the whole tensor")
@along_axis
def softmax_global_peak(x):
    weights = np.exp(x - x.max(initial=-np.inf, where=np.isfinite(x)))
    return weights / pairwise(weights)


@wrong("softmax", "float32", "1e-6 is added to the denominator")
@along_axis
def softmax_with_epsilon(x):
    return _weights(x) / (pairwise(_weights(x)) + 1e-6)


@wrong("softmax", "float32", "clamps the exponent at -50, so masked entries are not 0")
@along_axis
def softmax_clamped(x):
    weights = np.exp(np.maximum(x - peak(x), -50))
    return weights / pairwise(weights)


@wrong("softmax", "float16", "a half accumulator in each of 32 lanes")
@along_axis
def softmax_half_lanes(x):
    return _weights(x) / block_strided(_weights(x).astype(np.float16), 32)


@wrong("softmax", "bfloat16", "x - max is rounded to bfloat16")
@along_axis
def softmax_half_difference(x):
    weights = np.exp(through(BFLOAT16, x - peak(x)))
    return weights / pairwise(weights)


@wrong("softmax", "float32", "its shared buffer holds 8192 elements of a row")
@along_axis
def softmax_short_buffer(x):
    return _weights(x) / pairwise(_weights(x)[..., :8192])


@wrong("softmax", "float32", "any axis but the first is taken as the last")
def softmax_last_axis(x, axis=-1):
    return softmax(x, 0 if axis == 0 else -1)


def _softmax_gradient(g, y, axis, total=pairwise):
    return (along(axis, lambda g, y: y * (g - total(g * y)), g, y),)


@sound("softmax", "float32", "y (g - sum(g y)), one by one", gradient_of=softmax)
def softmax_gradient(g, x, axis=-1):
    return _softmax_gradient(g, softmax(x, axis), axis, sequential)


@sound("softmax", "bfloat16", "from the saved, rounded output", gradient_of=softmax)
def softmax_gradient_from_output(g, x, axis=-1):
    return _softmax_gradient(g, through(BFLOAT16, softmax(x, axis)), axis)


@wrong("softmax", "float16", "only the Jacobian's diagonal", gradient_of=softmax)
def softmax_gradient_diagonal(g, x, axis=-1):
    return (g * softmax(x, axis) * (1 - softmax(x, axis)),)


@wrong("softmax", "float32", "sum(g y) covers 1024 elements", gradient_of=softmax)
def softmax_gradient_short_sum(g, x, axis=-1):
    return _softmax_gradient(g, softmax(x, axis), axis, lambda terms: pairwise(terms[..., :1024]))


@sound("log_softmax", "float32 bfloat16", "(x - max) - log(sum)")
@along_axis
def log_softmax(x):
    return x - peak(x) - np.log(sequential(_weights(x)))


@sound("softmax", "float32", "SciPy's own")
@along_axis
def softmax_scipy(x):
    return special.softmax(x, -1) if x.size else x


@wrong("log_softmax", "float32 float16", "the log of a softmax that underflows")
def log_softmax_composed(x, axis=-1):
    return np.log(softmax(x, axis))


@sound("log_softmax", "float32", "g - exp(y) sum(g)", gradient_of=log_softmax)
def log_softmax_gradient(g, x, axis=-1):
    return (along(axis, lambda g, y: g - np.exp(y) * sequential(g), g, log_softmax(x, axis)),)


@wrong("log_softmax", "float32", "n g for sum(g)", gradient_of=log_softmax)
def log_softmax_gradient_uniform(g, x, axis=-1):
    return (along(axis, lambda g, y: g - y * g * g.shape[-1], g, softmax(x, axis)),)


def _reduced(losses, reduction):
    if reduction == "none":
        return losses
    return sequential(losses)[0] / (len(losses) if reduction == "mean" else 1)


@sound("cross_entropy", "float32 float16", "a gather from log_softmax")
def cross_entropy(logits, labels, reduction="mean"):
    return _reduced(-log_softmax(logits)[np.arange(len(labels)), labels], reduction)


@wrong("cross_entropy", "float32", "the probability is clamped at 1e-12")
def cross_entropy_clamped(logits, labels, reduction="mean"):
    return _reduced(np.minimum(cross_entropy(logits, labels, "none"), -np.log(1e-12)), reduction)


@wrong("cross_entropy", "float32", "a one-hot product, NaN where another logit is -inf")
def cross_entropy_one_hot(logits, labels, reduction="mean"):
    chosen = np.arange(logits.shape[1]) == labels[:, None]
    return _reduced(-(log_softmax(logits) * chosen).sum(-1), reduction)


@wrong("cross_entropy", "float32", "label 255 is ignored")
def cross_entropy_ignores_label(logits, labels, reduction="mean"):
    return _reduced(np.where(labels == 255, 0, cross_entropy(logits, labels, "none")), reduction)


@sound("cross_entropy", "float32 bfloat16", "softmax less one-hot", gradient_of=cross_entropy)
def cross_entropy_gradient(g, logits, labels, reduction="mean"):
    chosen = np.arange(logits.shape[1]) == labels[:, None]
    scale = g / len(labels) if reduction == "mean" else g
    return (softmax(logits) - chosen) * np.reshape(scale, (-1, 1)), None


@wrong("cross_entropy", "float32", "the sum's gradient is averaged", gradient_of=cross_entropy)
def cross_entropy_gradient_averaged(g, logits, labels, reduction="mean"):
    return cross_entropy_gradient(g, logits, labels, "none" if reduction == "none" else "mean")
