"""A grouped matrix product and a fast transform."""

from itertools import pairwise

import torch

from ..records import Specification
from .parts import family, rounded, tiled_product


def grouped_matmul(x, weights, offsets):
    """Multiply each expert's run of sorted tokens by that expert's matrix."""
    runs = pairwise(offsets.tolist())
    return torch.cat([x[start:end] @ weights[e] for e, (start, end) in enumerate(runs)])


def make_grouped_matmul(dtype, tokens, inner):
    third = tokens // 4 if tokens % 2 else tokens // 2
    offsets = torch.tensor([0, tokens // 4, third, 3 * tokens // 4, tokens])
    weights = torch.randn(4, inner, 24) / inner**0.5
    return torch.randn(tokens, inner).to(dtype), weights.to(dtype), offsets


def grouped_body(variant, dtype, x, weights, offsets, tile=32):
    if variant == "aligned_runs":
        offsets = ((offsets + 7) // 8 * 8).clamp(max=len(x))
    runs = list(enumerate(pairwise(offsets.tolist())))
    inner = x.shape[1] // tile * tile if variant == "dropped_tail" else x.shape[1]

    def product(a, b):
        if variant == "split_inner":
            return sum(a[:, lane::4] @ b[lane::4] for lane in range(4))
        return tiled_product(a, b, tile)

    out = torch.cat([product(x[s:t, :inner], weights[e, :inner]) for e, (s, t) in runs])

    def backward(grad):
        dx = torch.cat([product(grad[s:t], weights[e].T) for e, (s, t) in runs])
        dw = torch.zeros_like(weights)
        for e, (start, end) in runs:
            if variant == "stale_accumulator" and start == end and e:
                dw[e] = dw[e - 1]
                continue
            if variant == "overwritten_partials" and end > start:
                start += (end - start - 1) // tile * tile
            dw[e] = product(x[start:end].T, grad[start:end])
        return dx, dw

    return out.to(dtype), backward


def sylvester(size):
    """Build the Hadamard matrix whose size is the given power of two."""
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.cat([torch.cat([matrix, matrix], 1), torch.cat([matrix, -matrix], 1)])
    return matrix


def hadamard_rotation(x, signs):
    """Flip signs and apply the orthonormal Hadamard transform, as is done before quantising."""
    width = x.shape[-1]
    matrix = torch.kron(sylvester(width // 32), sylvester(32)) if width > 32 else sylvester(width)
    wide = (x * signs).float()
    return (wide @ matrix.to(wide.dtype) / width**0.5).to(x.dtype)


def make_hadamard_rotation(dtype, rows, width):
    x = torch.randn(rows, width)
    x[:, 5] *= 20
    return x.to(dtype), (2 * torch.randint(2, (width,)) - 1).to(dtype)


def hadamard_body(variant, dtype, x, signs):
    rows, width = x.shape
    stages, scale = width.bit_length() - 1, width**-0.5
    y = x * (signs[torch.arange(width) % 64] if variant == "repeated_signs" else signs)
    if variant == "two_products":
        y = sylvester(width // 16) @ (y.reshape(rows, -1, 16) @ sylvester(16))
        return (y.reshape(rows, width) * scale).to(dtype)
    order = range(min(stages, 7) if variant == "missing_stage" else stages)
    if variant == "scaled_stages":
        order, scale = reversed(order), 1.0
    for stage in order:
        low, high = y.reshape(rows, -1, 2, 2**stage).unbind(2)
        y = torch.stack([low + high, low - high], 2).reshape(rows, width)
        if variant == "scaled_stages":
            y = y * 0.5**0.5
    if variant == "shifted_scale":
        scale = 1 / (1 << stages // 2)
    if variant == "late_scale":
        y = rounded(y, dtype)
    return (y * scale).to(dtype)


grouped = family(grouped_matmul, grouped_body)
hadamard = family(hadamard_rotation, hadamard_body, gradients=False)

SPECIFICATIONS = [
    Specification(
        "grouped_matmul",
        grouped_matmul,
        make_grouped_matmul,
        {"tokens": (64, 45, 160), "inner": (64, 88)},
        [
            grouped("large_tiles"),
            grouped("small_tiles", tile=16),
            grouped("split_inner"),
            grouped("aligned_runs", "A tile of eight rows takes the expert of its first row."),
            grouped("dropped_tail", "The forward loop skips the last partial inner tile."),
            grouped("stale_accumulator", "An idle expert gets the previous expert's gradient."),
            grouped("overwritten_partials", "Each token tile overwrites the weight gradient."),
        ],
        fixed=("offsets",),
    ),
    Specification(
        "hadamard_rotation",
        hadamard_rotation,
        make_hadamard_rotation,
        {"rows": (16, 5), "width": (64, 128, 256)},
        [
            hadamard("butterflies"),
            hadamard("scaled_stages"),
            hadamard("two_products"),
            hadamard("repeated_signs", "The first 64 signs are reused along the whole row."),
            hadamard("missing_stage", "The butterflies never cross between blocks of 128."),
            hadamard("shifted_scale", "The scale is a bit shift, wrong for odd powers of two."),
            hadamard(
                "late_scale",
                "The sums are stored before scaling, and overflow although the result would fit.",
                ("float16",),
            ),
        ],
        gradients=False,
        fixed=("signs",),
    ),
]
