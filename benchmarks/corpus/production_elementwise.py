"""Activations, arithmetic, embeddings and copies, with the vector paths of production kernels."""

import math

import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy.special import erfc, expit

from .entries import sound, wrong
from .parts import BFLOAT16, chopped, reduce_rows, through
from .production_rows import total

TANH_SCALE = 2 * math.sqrt(2 / math.pi)
CUBIC = 0.044715


def gate(x, approximate):
    if approximate == "tanh":
        return expit(TANH_SCALE * (x + CUBIC * x * x * x))
    return 0.5 * erfc(x * -math.sqrt(0.5))


def is_feed_forward(x):
    return x.ndim >= 2 and x.shape[-1] >= 3072 and x.shape[-1] % 8 == 0


@sound("gelu", "float16 bfloat16", "It uses erfc, and writes the tanh form as a sigmoid.")
def served_gelu_gated(x, approximate="none"):
    return x * gate(x, approximate)


@wrong("gelu", "float32 float16", "The path for feed-forward widths always takes the tanh form.")
def served_gelu_always_tanh(x, approximate="none"):
    return x * gate(x, "tanh" if is_feed_forward(x) else approximate)


@wrong(
    "gelu",
    "float16",
    "The tanh form squares in float16, so an outlier gives infinity times zero.",
    gradient_of=served_gelu_gated,
    approximate="tanh",
)
def served_gelu_grad_half_square(grad, x, approximate="none"):
    opened = gate(x, approximate)
    if approximate == "tanh":
        inner = TANH_SCALE * (1 + 3 * CUBIC * through(np.float16, x * x))
        slope = opened * gate(-x, approximate) * inner
    else:
        slope = np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
    return (grad * (opened + x * slope),)


def silu(x):
    return x * expit(x)


@wrong("silu", "bfloat16", "The packed store for feed-forward widths truncates its results.")
def served_silu_truncating_store(x):
    return chopped(silu(x), 16) if is_feed_forward(x) else silu(x)


@sound("silu", "bfloat16", "The sigmoid is recomputed in float32.", gradient_of=silu)
def served_silu_grad_recomputed(grad, x):
    return (grad * (expit(x) * (1 + x * expit(-x))),)


@wrong("silu", "float16", "exp(-x) overflows float16 below -11, and gives NaN.", gradient_of=silu)
def served_silu_grad_half_exponential(grad, x):
    decay = through(np.float16, np.exp(-x))
    sigmoid = 1 / (1 + decay)
    return (grad * (sigmoid * (1 + x * decay * sigmoid)),)


def in_float32(function, a, b):
    return np.asarray(function(a.astype(np.float32), b.astype(np.float32))).astype(a.dtype)


@sound("add", "float16", "Dense operands take a flat vector loop and a scalar tail.", raw=True)
def served_add_vectors(a, b):
    if a.shape != b.shape or not (a.flags.c_contiguous and b.flags.c_contiguous):
        return in_float32(np.add, a, b)
    left, right, body = a.reshape(-1), b.reshape(-1), a.size // 8 * 8
    parts = [in_float32(np.add, left[part], right[part]) for part in np.s_[:body, body:]]
    return np.concatenate(parts).reshape(a.shape)


@wrong("add", "bfloat16", "The flat path takes any two dense operands for one layout.", raw=True)
def served_add_mixed_layouts(a, b):
    def in_memory_order(x):
        return x.transpose(np.argsort([-stride for stride in x.strides], kind="stable"))

    if a.shape == b.shape and a.size >= 4096 and a.flags.c_contiguous:
        stored = in_memory_order(b)
        b = stored.reshape(a.shape) if stored.flags.c_contiguous else b
    return in_float32(np.add, a, b)


@wrong("mul", "float32", "An operand expanded along its first axis is read as a scalar.", raw=True)
def served_mul_expanded_as_scalar(a, b):
    if b.ndim >= 2 and b.size > 0 and len(b) > 1 and b.strides[0] == 0:
        b = as_strided(b, strides=(0,) * b.ndim, writeable=False)
    return in_float32(np.multiply, a, b)


@wrong("mul", "float16", "The half2 path for large tensors flushes subnormal results.")
def served_mul_flushing_vectors(a, b):
    result = a * b
    if result.size < 65536 or result.size % 8:
        return result
    return np.where(np.abs(result) < 2.0**-14, np.copysign(np.float32(0), result), result)


def channel_axis(x, data_format):
    return x.ndim - 1 if data_format.upper() == "NHWC" else 1


def bias_add(x, bias, data_format="NCHW"):
    return x + bias.reshape(len(bias), *(1,) * (x.ndim - 1 - channel_axis(x, data_format)))


@wrong("bias_add", "float16", "In large NCHW tensors, a vector of 8 takes its first lane's bias.")
def served_bias_add_straddling_vectors(x, bias, data_format="NCHW"):
    area = math.prod(x.shape[2:])
    if data_format.upper() == "NHWC" or x.size < 65536 or x.size % 8 or area < 8:
        return bias_add(x, bias, data_format)
    channels = np.arange(0, x.size, 8) // area % len(bias)
    return (x.reshape(-1, 8) + bias[channels, None]).reshape(x.shape)


@wrong(
    "bias_add", "float32", "The bias's sum stops after 1024 blocks of 128.", gradient_of=bias_add
)
def served_bias_add_grad_capped_blocks(grad, x, bias, data_format="NCHW"):
    others = [axis for axis in range(x.ndim) if axis != channel_axis(x, data_format)]
    return grad, reduce_rows(lambda terms: total(terms[..., : 1024 * 128]), grad, others)


def take(x, indices, axis=0):
    return np.take(x, indices, axis)


def scattered(grad, x, indices, axis, dtype=np.float32, keep=slice(None)):
    """The gradient of `take`, added up in a table of `dtype` from the places in `keep`."""
    shape = x.shape or (1,)
    axis %= len(shape)
    outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    terms = np.reshape(grad, (outer, indices.size, inner))[:, keep]
    table = np.zeros((outer, shape[axis], inner), dtype)
    np.add.at(table, (slice(None), indices.reshape(-1)[keep]), terms.astype(dtype))
    return table.astype(np.float32).reshape(x.shape), None


@sound("take", "bfloat16", "Rows are added to a float32 table with atomics.", gradient_of=take)
def served_take_grad_atomics(grad, x, indices, axis=0):
    return scattered(grad, x, indices, axis)


@wrong("take", "bfloat16", "A frequent token's gradient is added in bfloat16.", gradient_of=take)
def served_take_grad_half_atomics(grad, x, indices, axis=0):
    return scattered(grad, x, indices, axis, BFLOAT16)


@wrong(
    "take",
    "float32",
    "Past 3072 indices, a sorted run that crosses blocks of 1024 keeps only its last part.",
    gradient_of=take,
)
def served_take_grad_split_runs(grad, x, indices, axis=0):
    if indices.size <= 3072 or x.size == 0:
        return scattered(grad, x, indices, axis)
    rows = indices.reshape(-1) % np.atleast_1d(x).shape[axis]
    order = np.argsort(rows, kind="stable")
    ends = np.searchsorted(rows[order], rows[order], "right") - 1
    in_last_block = ends // 1024 == np.arange(len(rows)) // 1024
    return scattered(grad, x, indices, axis, keep=order[in_last_block])


@wrong("transpose", "float16", "The tiled path for large matrices skips the last partial tile row.")
def served_transpose_floored_grid(x, axes=None):
    result = np.transpose(x, axes).copy()
    swaps = x.ndim == 2 and (axes is None or axes[0] % 2 == 1)
    if swaps and min(x.shape) >= 64 and x.size >= 2**20:
        result[:, len(x) // 32 * 32 :] = 0
    return result
