"""Faults confined to a kernel's second path: for long rows, large tensors or one geometry."""

import numpy as np

from .activations import relu
from .attention import attention, attention_gradient
from .entries import wrong
from .images import conv2d, conv2d_gradient, max_pool2d, max_pool2d_gradient, pair
from .known_faults import layer_norm_one_pass
from .matmul import matmul, matmul_gradient
from .movement import take, take_gradient, transpose
from .norms import bias_add, bias_add_gradient, layer_norm, rms_norm, rms_norm_half_squares
from .parts import chopped, in_blocks, leading, pairwise, peak, unbroadcast
from .reductions import over_axes, sum_numpy, var, var_one_pass
from .softmax import along_axis, cross_entropy, softmax, softmax_gradient

_GRID = 256 * 256


@wrong("max", "float32", "the second stage, for rows over 8192, starts from 0")
@over_axes
def long_max_from_zero(x):
    return np.maximum(peak(x), 0 if x.shape[-1] > 8192 else -np.inf)


@wrong("max", "float32", "the second stage, for rows over 8192, drops NaN")
@over_axes
def long_max_drops_nan(x):
    return np.fmax.reduce(in_blocks(x, 8192, -np.inf).max(-1), -1)


@wrong("softmax", "float32", "rows over 4096 are not shifted")
@along_axis
def long_softmax_unshifted(x):
    weights = np.exp(x if x.shape[-1] > 4096 else x - peak(x))
    return weights / pairwise(weights)


@wrong("softmax", "float16", "in rows over 2048, a first block that is all masked gives NaN")
@along_axis
def long_softmax_masked_start(x):
    return np.where(np.isneginf(peak(x[..., :2048])), np.nan, softmax(x))


@wrong("cross_entropy", "float32", "over 8192 classes, the maximum is the first chunk's")
def long_cross_entropy_partial_peak(logits, labels, reduction="mean"):
    overflows = peak(logits) - peak(logits[:, :8192]) > 88
    return cross_entropy(np.where(overflows, np.nan, logits), labels, reduction)


@wrong("layer_norm", "float32", "rows over 1024 take their variance in one pass")
def long_layer_norm_one_pass(x, *affine, **attrs):
    return (layer_norm_one_pass if x.shape[-1] > 1024 else layer_norm)(x, *affine, **attrs)


@wrong("layer_norm", "float16 bfloat16", "variance in one pass, in float32")
def half_layer_norm_one_pass(x, *affine, **attrs):
    return layer_norm_one_pass(x, *affine, **attrs)


@wrong("var", "float32", "tensors over 4096 elements take one pass")
def long_var_one_pass(x, **attrs):
    return (var_one_pass if x.size > 4096 else var)(x, **attrs)


@wrong("rms_norm", "float16", "the path for widths that divide by 8 squares in half")
def vector_rms_norm_half_squares(x, *weight, **attrs):
    return (rms_norm if x.shape[-1] % 8 else rms_norm_half_squares)(x, *weight, **attrs)


@wrong("rms_norm", "float32", "rows over 4096 leave eps out")
def long_rms_norm_without_eps(x, weight=None, eps=1e-5):
    return rms_norm(x, weight, 0 if x.shape[-1] > 4096 else eps)


@wrong("softmax", "bfloat16", "truncates its result")
def softmax_truncates(x, axis=-1):
    return chopped(softmax(x, axis), 16)


@wrong("sum", "float32", "the column kernel covers 1024 rows once there are 64 columns")
def wide_sum_few_rows(x, axis=None, keepdims=False):
    columns = axis == 0 and x.ndim == 2 and x.shape[1] >= 64
    return sum_numpy(x[:1024] if columns else x, axis, keepdims)


@wrong("add", "float32", "the broadcast path has no grid-stride loop")
def broadcast_add_capped_grid(a, b):
    return a + b if a.shape == b.shape else leading(a + b, _GRID, 0)


@wrong("mul", "float32", "a broadcast row is cached, up to 1024 elements")
def broadcast_mul_short_cache(a, b):
    return a * (np.resize(b[:1024], b.shape) if b.ndim == 1 < a.ndim else b)


@wrong("neg", "float32", "the strided path has no grid-stride loop", raw=True)
def strided_neg_capped_grid(x):
    return np.asarray(-x) if x.flags.c_contiguous else leading(-x.copy(), _GRID, 0)


@wrong("relu", "float32", "the backward pass has no grid-stride loop", gradient_of=relu)
def relu_gradient_capped_grid(g, x):
    return (leading(np.where(x > 0, g, 0), _GRID, 0),)


@wrong("mul", "float16", "the backward pass has no grid-stride loop", gradient_of=np.multiply)
def mul_gradient_capped_grid(g, a, b):
    return tuple(unbroadcast(leading(g * y, _GRID, 0), x) for x, y in ((a, b), (b, a)))


@wrong("softmax", "float32", "the backward pass covers 65,535 rows", gradient_of=softmax)
def softmax_gradient_capped_rows(g, x, axis=-1):
    (dx,) = softmax_gradient(g, x, axis)
    return (leading(dx, 65535 * x.shape[-1], 0) if axis == -1 else dx,)


@wrong("bias_add", "float32", "the bias gradient covers 16,384 terms", gradient_of=bias_add)
def bias_add_gradient_few_terms(g, x, bias, data_format="NCHW"):
    return bias_add_gradient(g, x, bias, data_format, lambda terms: pairwise(terms[..., :16384]))


@wrong("transpose", "float32", "the backward pass has no grid-stride loop", gradient_of=transpose)
def transpose_gradient_capped_grid(g, x, axes=None):
    back = None if axes is None else np.argsort(np.mod(axes, x.ndim))
    return (leading(transpose(g, back), _GRID, 0),)


@wrong("take", "float32", "the backward pass holds indices in 16 bits", gradient_of=take)
def take_gradient_short_indices(g, x, indices, axis=0):
    return take_gradient(g, x, indices % max(x.shape[axis], 1) % 2**16, axis)


@wrong("matmul", "float32", "the backward pass has TF32 from 128 a side", gradient_of=matmul)
def matmul_gradient_tf32_when_large(g, a, b):
    large = min(a.ndim, b.ndim) > 1 and min(*a.shape[-2:], b.shape[-1]) >= 128
    return matmul_gradient(chopped(g, 13) if large else g, a, b)


@wrong("attention", "float32", "dk and dv cover 256 queries", gradient_of=attention)
def attention_gradient_few_queries(g, q, k, v, **attrs):
    _, dk, dv = attention_gradient(g[..., :256, :], q[..., :256, :], k, v, **attrs)
    return attention_gradient(g, q, k, v, **attrs)[0], dk, dv


@wrong("conv2d", "float32", "TF32 from 64 channels in and out")
def conv2d_tf32_when_wide(x, weight, bias=None, **attrs):
    return conv2d(chopped(x, 13) if min(weight.shape[:2]) >= 64 else x, weight, bias, **attrs)


@wrong("conv2d", "float32", "the depthwise path, when dilated, flips its filter")
def conv2d_dilated_depthwise(x, weight, bias=None, groups=1, dilation=1, **attrs):
    faulty = groups > 1 and weight.shape[1] == 1 and max(pair(dilation)) > 1
    weight = weight[..., ::-1, ::-1] if faulty else weight
    return conv2d(x, weight, bias, groups=groups, dilation=dilation, **attrs)


@wrong("conv2d", "float32", "the 1×1 path gives every group the first one's filters")
def conv2d_grouped_pointwise(x, weight, bias=None, groups=1, **attrs):
    if weight.shape[2:] == (1, 1):
        weight = np.resize(weight[: len(weight) // groups], weight.shape)
    return conv2d(x, weight, bias, groups=groups, **attrs)


@wrong("conv2d", "float32", "dx has no grid-stride loop", gradient_of=conv2d)
def conv2d_gradient_capped_grid(g, x, *parameters, **attrs):
    dx, *rest = conv2d_gradient(g, x, *parameters, **attrs)
    return leading(dx, _GRID, 0), *rest


@wrong("max_pool2d", "float16", "positions are saved in 16 bits", gradient_of=max_pool2d, window=2)
def max_pool2d_gradient_short_positions(g, x, **attrs):
    return (leading(max_pool2d_gradient(g, x, **attrs)[0], 2**16, 0),)
