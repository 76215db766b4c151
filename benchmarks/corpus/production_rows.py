"""Row kernels as serving and training libraries write them: softmaxes, norms and the loss."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .entries import sound, wrong
from .parts import BFLOAT16, LOG2_E, along, in_blocks, peak, reduce_rows, through, unbroadcast


def total(x):
    return np.ascontiguousarray(x).sum(-1, keepdims=True)


def average(x):
    return total(x) / np.float32(x.shape[-1])


def tiles(x, size, fill=0):
    """The last axis in tiles of at most `size`, so that a short row is not padded."""
    return in_blocks(x, max(1, min(size, x.shape[-1])), fill)


def running_total(dtype, partials):
    """Adds up the last axis in a variable of `dtype`, as atomic additions to a result do."""
    sums = np.cumsum(partials.astype(dtype), -1, dtype=dtype)
    return sums[..., -1:].astype(np.float32)


def finite_or_zero(x):
    return np.where(np.isfinite(x), x, np.float32(0))


def online_statistics(x, size=1024, shift=finite_or_zero):
    """A row's maximum and its sum of exponentials, merged from those of its tiles."""
    blocks = tiles(x, size, -np.inf)
    tops = peak(blocks)
    sums = total(np.exp2((blocks - shift(tops)) * LOG2_E))[..., 0]
    top = peak(tops[..., 0])
    return top, total(sums * np.exp2((tops[..., 0] - finite_or_zero(top)) * LOG2_E))


def softmax_rows(x, **options):
    top, mass = online_statistics(x, **options)
    return np.exp2((x - top) * LOG2_E) * np.where(top == np.inf, np.nan, 1 / mass)


def log_softmax_rows(x, size=4096):
    top, mass = online_statistics(x, size)
    return (x - top) - np.where(top == np.inf, np.nan, np.log(mass))


@sound("softmax", "float32 float16 bfloat16", "Tiles are merged online, with exp2 and 1 / sum.")
def served_softmax_online(x, axis=-1):
    return along(axis, softmax_rows, x)


@wrong("softmax", "float32", "Past 32768 columns, the sum omits the tail after the last float4.")
def served_softmax_vector_tail(x, axis=-1):
    def rows(x):
        width = x.shape[-1]
        if width <= 32768:
            return softmax_rows(x)
        weights = np.exp(x - peak(x))
        return weights / total(weights[..., : width // 4 * 4])

    return along(axis, rows, x)


@wrong("softmax", "float16", "A tile of 1024 masked scores makes its whole row NaN.")
def served_softmax_masked_tile(x, axis=-1):
    return along(axis, lambda x: softmax_rows(x, shift=lambda tops: tops), x)


@sound("log_softmax", "bfloat16", "Chunks of the vocabulary are merged by their maxima.")
def served_log_softmax_chunked(x, axis=-1):
    return along(axis, log_softmax_rows, x)


@wrong("log_softmax", "float32 bfloat16", "Chunks of 65536 are added up without being rescaled.")
def served_log_softmax_unscaled_chunks(x, axis=-1):
    def rows(x):
        if x.shape[-1] <= 65536:
            return log_softmax_rows(x)
        chunks = tiles(x, 65536, -np.inf)
        sums = total(np.exp(chunks - finite_or_zero(peak(chunks))))[..., 0]
        return (x - peak(x)) - np.where(peak(x) == np.inf, np.nan, np.log(total(sums)))

    return along(axis, rows, x)


@sound("logsumexp", "float32", "Tiles are merged online, with exp2.")
def served_logsumexp_online(x, axis=None, keepdims=False):
    def rows(x):
        top, mass = online_statistics(x)
        return np.where(np.isfinite(top), top + np.log(mass), top)

    return reduce_rows(rows, x, axis, keepdims)


@wrong("logsumexp", "bfloat16", "The sum over tiles of 128 is carried in bfloat16 and stalls.")
def served_logsumexp_half_carry(x, axis=None, keepdims=False):
    def rows(x):
        top = finite_or_zero(peak(x))
        sums = total(tiles(np.exp(x - top), 128))[..., 0]
        return top + np.log(running_total(BFLOAT16, sums) if sums.shape[-1] > 1 else sums)

    return reduce_rows(rows, x, axis, keepdims)


def moments(x, size=512):
    """A row's mean and summed squared deviations, merged from its tiles by Chan's formula."""
    blocks, present = tiles(x, size), tiles(np.ones(x.shape[-1], np.float32), size)
    counts = present.sum(-1)
    means = total(blocks)[..., 0] / np.maximum(counts, 1)
    within = total(np.square((blocks - means[..., None]) * present))[..., 0]
    mean = average(x)
    return mean, total(within + np.where(counts > 0, counts * np.square(means - mean), 0))


def affine(x, weight, bias=None):
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def standardised(x, eps):
    mean, squares = moments(x)
    inverse = 1 / np.sqrt(squares / np.float32(x.shape[-1]) + np.float32(eps))
    return (x - mean) * inverse, inverse


@sound("layer_norm", "float32 bfloat16", "The moments of tiles are merged as in Welford's method.")
def served_layer_norm_welford(x, weight=None, bias=None, eps=1e-5):
    return affine(standardised(x, eps)[0], weight, bias)


@wrong("layer_norm", "float16 bfloat16", "Past 4096 columns, masked lanes enter the variance.")
def served_layer_norm_masked_lanes(x, weight=None, bias=None, eps=1e-5):
    width = x.shape[-1]
    if width <= 4096:
        return served_layer_norm_welford(x, weight, bias, eps)
    mean = average(x)
    variance = total(np.square(in_blocks(x, 4096).reshape(*x.shape[:-1], -1) - mean)) / width
    return affine((x - mean) / np.sqrt(variance + np.float32(eps)), weight, bias)


def layer_norm_gradients(grad, scaled, x, weight, bias, eps, over_rows=total):
    normal, inverse = standardised(x, eps)
    to_x = (scaled - average(scaled) - normal * average(scaled * normal)) * inverse
    return to_x, unbroadcast(grad * normal, weight, over_rows), unbroadcast(grad, bias, over_rows)


def layer_norm_gradient(enter, dtypes, note):
    return enter("layer_norm", dtypes, note, gradient_of=served_layer_norm_welford)


@layer_norm_gradient(sound, "float16 bfloat16", "Groups of 32 rows leave float32 partial sums.")
def served_layer_norm_grad_grouped(grad, x, weight=None, bias=None, eps=1e-5):
    def over_rows(x):
        return total(total(tiles(x, 32))[..., 0])

    return layer_norm_gradients(grad, affine(grad, weight), x, weight, bias, eps, over_rows)


@layer_norm_gradient(wrong, "bfloat16", "Groups of 32 rows add to parameter gradients in bfloat16.")
def served_layer_norm_grad_half_atomics(grad, x, weight=None, bias=None, eps=1e-5):
    def over_rows(x):
        return running_total(BFLOAT16, total(tiles(x, 32))[..., 0])

    return layer_norm_gradients(grad, affine(grad, weight), x, weight, bias, eps, over_rows)


@layer_norm_gradient(wrong, "float16", "A loss-scaled gradient times the weight overflows float16.")
def served_layer_norm_grad_half_product(grad, x, weight=None, bias=None, eps=1e-5):
    scaled = through(np.float16, affine(grad, weight))
    return layer_norm_gradients(grad, scaled, x, weight, bias, eps)


@sound("rms_norm", "float16 bfloat16", "Rows are multiplied by a float32 reciprocal root.")
def served_rms_norm_reciprocal(x, weight=None, eps=1e-5):
    return affine(x * (1 / np.sqrt(average(x * x) + np.float32(eps))), weight)


@wrong("rms_norm", "float16", "The half2 path for wide rows squares in float16, which overflows.")
def served_rms_norm_half_squares(x, weight=None, eps=1e-5):
    if x.shape[-1] < 2048 or x.shape[-1] % 8:
        return served_rms_norm_reciprocal(x, weight, eps)
    return affine(x / np.sqrt(average(through(np.float16, x * x)) + np.float32(eps)), weight)


@wrong("rms_norm", "bfloat16", "The grid is capped at 65535 rows, and later rows stay zero.")
def served_rms_norm_capped_grid(x, weight=None, eps=1e-5):
    result = served_rms_norm_reciprocal(x, weight, eps)
    if result.size:
        result.reshape(-1, x.shape[-1])[65535:] = 0
    return result


@wrong("rms_norm", "float16", "The vector path takes the width for the rows' pitch.", raw=True)
def served_rms_norm_dense_pitch(x, weight=None, eps=1e-5):
    row_bytes = x.shape[-1] * x.itemsize
    vectors = x.ndim == 2 and x.shape[1] % 64 == 0 and x.strides[1] == x.itemsize
    if vectors and x.strides[0] > row_bytes:
        x = as_strided(x, strides=(row_bytes, x.itemsize), writeable=False)
    weight = None if weight is None else weight.astype(np.float32)
    return served_rms_norm_reciprocal(x.astype(np.float32), weight, eps).astype(x.dtype)


@sound("cross_entropy", "float32 bfloat16", "Chunks of the vocabulary are merged online.")
def served_cross_entropy_chunked(logits, labels, reduction="mean"):
    losses = -log_softmax_rows(logits)[np.arange(len(labels)), labels]
    if reduction == "none":
        return losses
    return (average if reduction == "mean" else total)(losses)[0]


@wrong("cross_entropy", "float16", "Labels are staged in 16 bits, and wrap past 65535.")
def served_cross_entropy_short_labels(logits, labels, reduction="mean"):
    return served_cross_entropy_chunked(logits, labels.astype(np.uint16), reduction)


def loss_gradient(grad, probabilities, labels, reduction, store=lambda x: x):
    probabilities[np.arange(len(labels)), labels] -= 1
    count = max(1, len(labels)) if reduction == "mean" else 1
    return store(probabilities / np.float32(count)) * np.reshape(grad, (-1, 1)), None


def cross_entropy_gradient(enter, dtypes, note):
    return enter("cross_entropy", dtypes, note, gradient_of=served_cross_entropy_chunked)


@cross_entropy_gradient(sound, "float16", "The softmax is recomputed online in float32.")
def served_cross_entropy_grad_recomputed(grad, logits, labels, reduction="mean"):
    return loss_gradient(grad, softmax_rows(logits), labels, reduction)


@cross_entropy_gradient(wrong, "bfloat16", "The log-sum-exp is saved for backward in bfloat16.")
def served_cross_entropy_grad_half_statistic(grad, logits, labels, reduction="mean"):
    top, mass = online_statistics(logits)
    saved = through(BFLOAT16, top + np.log(mass))
    return loss_gradient(grad, np.exp(logits - saved), labels, reduction)


@cross_entropy_gradient(wrong, "float16", "It is stored before the loss scale, and underflows.")
def served_cross_entropy_grad_late_scale(grad, logits, labels, reduction="mean"):
    probabilities = softmax_rows(logits)
    return loss_gradient(grad, probabilities, labels, reduction, lambda x: through(np.float16, x))
