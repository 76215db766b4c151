"""Building blocks for the sound and the wrong kernels. All of them are model-written."""

import numpy as np
from scipy import special

from opwire_judge import catalogue
from opwire_judge.catalogue.precision import narrow


def right(op, *inputs, **attrs):
    """The reference's own answer, for kernels that are wrong only in what they ask of it."""
    results = tuple(
        narrow(each.values, each.dtype)
        if each.values.dtype == np.float64
        else np.array(each.values)
        for each in catalogue.expect_results(op, inputs, attrs)
    )
    return results if catalogue.lookup(op).has_several_results else results[0]


def right_gradient(op, g, *inputs, **attrs):
    expected = catalogue.expect_gradients(op, inputs, attrs, g)[0]
    return narrow(expected.values, expected.dtype)


def over_rows(reduce):
    """A reduction with `axis` and `keepdims`, from one that reduces the rows of a matrix."""

    def kernel(x, axis=None, keepdims=False, **attrs):
        axes = list(range(x.ndim)) if axis is None else [a % x.ndim for a in np.atleast_1d(axis)]
        rest = [each for each in range(x.ndim) if each not in axes]
        sizes = [int(np.prod([x.shape[each] for each in part])) for part in (rest, axes)]
        result = reduce(x.transpose(rest + axes).reshape(sizes), **attrs)
        kept = [1 if at in axes else size for at, size in enumerate(x.shape)]
        return result.reshape(kept if keepdims else [x.shape[each] for each in rest])

    return kernel


def sequential(rows, dtype=None):
    """One accumulator per row, which takes the terms in order."""
    start = np.zeros((*rows.shape[:-1], 1), rows.dtype)
    return np.cumsum(np.concatenate([start, rows], -1), -1, dtype or rows.dtype)[..., -1]


def in_lanes(rows, lanes=32):
    """Each lane of a warp takes every 32nd term, and the lanes are added last."""
    blocks = -(-rows.shape[1] // lanes)
    padded = np.pad(rows, [(0, 0), (0, blocks * lanes - rows.shape[1])])
    return sequential(padded.reshape(len(rows), blocks, lanes).swapaxes(1, 2)).sum(-1)


def welford(rows, lanes=64):
    """The mean and the summed squared deviations, by lanes that Chan's formula then merges."""
    lanes = lanes if rows.shape[1] > 4099 else 1
    real = rows.dtype.type
    means, squares = (np.zeros((len(rows), lanes), real) for _ in range(2))
    counts = np.zeros(lanes, real)
    for start in range(0, rows.shape[1], lanes):
        terms = rows[:, start : start + lanes]
        used = slice(terms.shape[1])
        counts[used] += 1
        delta = terms - means[:, used]
        means[:, used] += delta / counts[used]
        squares[:, used] += delta * (terms - means[:, used])
    mean, square, count = means[:, 0], squares[:, 0], counts[0]
    for lane in range(1, lanes):
        delta, total = means[:, lane] - mean, count + counts[lane]
        square = square + squares[:, lane] + delta * delta * (count * counts[lane] / total)
        mean, count = mean + delta * (counts[lane] / total), total
    return mean, square


def one_pass(rows):
    mean = rows.mean(-1)
    return mean, np.maximum((rows * rows).mean(-1) - mean * mean, 0) * rows.shape[-1]


def two_pass(rows):
    mean = sequential(rows) * rows.dtype.type(1 / rows.shape[-1])
    return mean, sequential((rows - mean[:, None]) ** 2)


def variance(moments):
    return over_rows(lambda rows, correction=0: moments(rows)[1] / (rows.shape[1] - correction))


def layer_norm(moments, root=lambda var, eps: np.sqrt(var + eps)):
    def kernel(x, weight=None, bias=None, eps=1e-5):
        rows = x.reshape(-1, x.shape[-1])
        mean, squares = moments(rows)
        scale = 1 / root(squares / rows.shape[1], eps)
        y = (rows * scale[:, None] - (mean * scale)[:, None]).reshape(x.shape)
        return y * (1 if weight is None else weight) + (0 if bias is None else bias)

    return kernel


def softmax(total=np.sum, peak=np.max, exp=np.exp):
    def kernel(x, axis=-1):
        x = np.moveaxis(x, axis, -1)
        weights = exp(x - peak(x, -1)[..., None])
        return np.moveaxis(weights * (1 / total(weights, -1))[..., None], -1, axis)

    return kernel


def online_softmax(x, axis=-1):
    x = np.moveaxis(x, axis, -1)
    peak, total = np.full(x.shape[:-1], -np.inf, x.dtype), np.zeros(x.shape[:-1], x.dtype)
    step = max(4, x.shape[-1] // 300)
    for start in range(0, x.shape[-1], step):
        block = x[..., start : start + step]
        higher = np.maximum(peak, block.max(-1))
        shift = np.where(higher == -np.inf, 0, higher)
        total = total * np.exp(peak - shift) + np.exp(block - shift[..., None]).sum(-1)
        peak = higher
    return np.moveaxis(np.exp(x - peak[..., None]) / total[..., None], -1, axis)


def flash_attention(q, k, v, causal=False, scale=None, *, rescale=True, offset=0, hidden=-np.inf):
    """Takes its inputs as they are, and rounds the weights to their dtype."""
    stored = q.dtype
    real = np.float64 if stored == np.float64 else np.float32
    q, k, v = (each.astype(real) for each in (q, k, v))
    scale = real((q.shape[-1] ** -0.5 if scale is None else scale) * np.log2(np.e))
    peak = np.full((*q.shape[:-1], 1), -np.inf, real)
    total, y = np.zeros_like(peak), np.zeros((*q.shape[:-1], v.shape[-1]), real)
    visible = np.tri(q.shape[-2], k.shape[-2], offset, dtype=bool) | (not causal)
    for start in range(0, k.shape[-2], 32):
        keys = slice(start, start + 32)
        scores = np.where(visible[:, keys], q @ k[..., keys, :].mT * scale, real(hidden))
        higher = np.maximum(peak, scores.max(-1, keepdims=True))
        weights, decay = np.exp2(scores - higher), np.exp2(peak - higher)
        total = total * decay + weights.sum(-1, keepdims=True)
        y = y * (decay if rescale else 1) + weights.astype(stored).astype(real) @ v[..., keys, :]
        peak = higher
    return (y / total).astype(stored)


def blocked_matmul(a, b, partial=None, depth=1):
    """Adds `depth` products at a time to an accumulator of dtype `partial`."""
    y = (a[..., :0] @ (b[:0] if b.ndim == 1 else b[..., :0, :])).astype(partial or a.dtype)
    for start in range(0, a.shape[-1], depth):
        part = slice(start, start + depth)
        y = (y + a[..., part] @ (b[part] if b.ndim == 1 else b[..., part, :])).astype(y.dtype)
    return np.asarray(y, a.dtype)


def nudged(function, ulps):
    """The correctly rounded float32 result, then `ulps` further off in alternate directions."""

    def kernel(*inputs):
        y = np.array(function(*(each.astype(np.float64) for each in inputs)), np.float32)
        towards = np.resize(np.float32([np.inf, -np.inf]), y.shape)
        movable = (np.abs(y) > 1e-37) & (np.abs(y) < 1e38)
        for _ in range(ulps):
            y = np.where(movable, np.nextafter(y, towards), y)
        return y

    return kernel


def shortened(x, bits):
    """Float32 values, cut to `bits` stored bits."""
    return (np.array(x, np.float32).view(np.int32) & -(1 << (23 - bits))).view(np.float32)


def gelu(x, approximate="none", cubic=0.044715, tanh=np.tanh):
    if approximate == "none":
        return 0.5 * x * (1 + special.erf(x * 0.5**0.5))
    return 0.5 * x * (1 + tanh((2 / np.pi) ** 0.5 * (x + cubic * x * x * x)))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))
