"""Matrix products."""

import numpy as np

from .entries import sound, wrong
from .parts import BFLOAT16, chopped, through, unbroadcast


def _inner(b, part):
    return b[part] if b.ndim == 1 else b[..., part, :]


def _in_steps(a, b, step, store=lambda total: total):
    total = a[..., :0] @ _inner(b, slice(0))
    for start in range(0, a.shape[-1], step):
        part = slice(start, start + step)
        total = store(total + a[..., part] @ _inner(b, part))
    return total


@sound("matmul", "float32 float64 float16", "the BLAS")
def matmul(a, b):
    return a @ b


@sound("matmul", "float32", "one product at a time")
def matmul_sequential(a, b):
    return _in_steps(a, b, 1)


@sound("matmul", "bfloat16 float32", "tiles of 32")
def matmul_tiled(a, b):
    return _in_steps(a, b, 32)


@sound("matmul", "float32", "split-K in four")
def matmul_split(a, b):
    return _in_steps(a, b, a.shape[-1] // 4 + 1)


@sound("matmul", "float16", "tensor cores: the float32 accumulator is truncated every 16 terms")
def matmul_tensor_cores(a, b):
    def truncated(total):
        rounded = np.asarray(total).astype(np.float32)
        return np.where(np.abs(rounded) > np.abs(total), np.nextafter(rounded, 0), rounded)

    return _in_steps(a.astype(np.float64), b.astype(np.float64), 16, truncated)


@wrong("matmul", "float32", "TF32")
def matmul_tf32(a, b):
    return chopped(a, 13) @ chopped(b, 13)


@wrong("matmul", "float32", "TF32 only when every side is at least 64")
def matmul_tf32_when_large(a, b):
    large = min(a.ndim, b.ndim) > 1 and min(*a.shape[-2:], b.shape[-1]) >= 64
    return matmul_tf32(a, b) if large else a @ b


@wrong("matmul", "float32", "two bfloat16 terms for each operand: 16 good bits")
def matmul_two_terms(a, b):
    return chopped(a, 8) @ chopped(b, 8)


@wrong("matmul", "float16", "the accumulator is rounded to half every 16 terms")
def matmul_half_accumulator(a, b):
    return _in_steps(a, b, 16, lambda total: through(np.float16, total))


@wrong("matmul", "bfloat16", "split-K partial sums of 512 are joined in bfloat16")
def matmul_half_split(a, b):
    return _in_steps(a, b, 512, lambda total: through(BFLOAT16, total))


@wrong("matmul", "float64", "a float accumulator")
def matmul_single_accumulator(a, b):
    return through(np.float32, a @ b)


@wrong("matmul", "float32", "past 128, the last partial tile of K is dropped")
def matmul_without_tail(a, b):
    part = slice(max(128, a.shape[-1] // 8 * 8))
    return a[..., part] @ _inner(b, part)


@wrong("matmul", "float32", "the partial corner tile past 128×128 is not written")
def matmul_loses_corner(a, b):
    y = np.asarray(a @ b)
    if min(a.ndim, b.ndim) > 1 and min(y.shape[-2:]) > 128:
        y[..., y.shape[-2] // 128 * 128 :, y.shape[-1] // 128 * 128 :] = 0
    return y


@wrong("matmul", "float32", "skips zeros of the left operand, hiding NaN on the right")
def matmul_skips_zeros(a, b):
    reached = (a != 0).astype(a.dtype) @ (~np.isfinite(b)).astype(a.dtype)
    return np.where(reached > 0, a @ b, a @ np.where(np.isfinite(b), b, 0))


@wrong("matmul", "float32", "broadcasts batches by index modulo count")
def matmul_modulo_batches(a, b):
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if min(a.ndim, b.ndim) < 2:
        return a @ b
    return np.resize(a, batch + a.shape[-2:]) @ np.resize(b, batch + b.shape[-2:])


@wrong("matmul", "float32", "ignores that the right operand is transposed", raw=True)
def matmul_ignores_transpose(a, b):
    return np.asarray(a @ b.ravel("K").reshape(b.shape))


def _gradients(g, a, b, product=np.matmul, transposed=lambda x: x.mT):
    left, right = np.atleast_2d(a), b[:, None] if b.ndim == 1 else b
    g = g[..., None] if b.ndim == 1 else g
    g = g[..., None, :] if a.ndim == 1 else g
    da, db = product(g, transposed(right)), product(left.mT, g)
    return unbroadcast(da, left).reshape(a.shape), unbroadcast(db, right).reshape(b.shape)


@sound("matmul", "float32 bfloat16", "two products", gradient_of=matmul)
def matmul_gradient(g, a, b):
    return _gradients(g, a, b)


@wrong("matmul", "float32", "TF32 in the backward pass", gradient_of=matmul)
def matmul_gradient_tf32(g, a, b):
    return _gradients(g, a, b, matmul_tf32)


@wrong("matmul", "float32", "a square operand is not transposed", gradient_of=matmul)
def matmul_gradient_square(g, a, b):
    return _gradients(g, a, b, transposed=lambda x: x if x.shape[-1] == x.shape[-2] else x.mT)
