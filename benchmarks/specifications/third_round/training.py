"""A contrastive loss and an optimiser step."""

import torch
import torch.nn.functional as F

from ..records import Specification
from .parts import LOG2E, family, padded, tiled_product, tiled_sum


def sigmoid_contrastive(images, texts, scale, bias):
    """Give the SigLIP loss in float32: matching pairs are positives and all others negatives."""
    logits = images.float() @ texts.float().T * scale.float() + bias.float()
    signs = 2 * torch.eye(len(images)) - 1
    return -F.logsigmoid(signs * logits).sum() / len(images)


def make_sigmoid_contrastive(dtype, batch, width):
    images = F.normalize(torch.randn(batch, width), dim=-1)
    texts = F.normalize(images + torch.randn(batch, width) / width**0.5, dim=-1)
    return images.to(dtype), texts.to(dtype), torch.tensor(10.0), torch.tensor(-10.0)


def contrastive_body(variant, dtype, images, texts, scale, bias, tile=32):
    batch = len(images)
    similarity = tiled_product(images, texts.T, tile)
    index = torch.arange(batch) % tile if variant == "local_diagonal" else torch.arange(batch)
    signs = torch.where(index[:, None] == index, -1.0, 1.0)
    z = signs * (similarity * scale + bias)
    if variant == "plain_logarithm":
        terms = (1 + z.exp()).log()
    elif variant == "branching_softplus":
        terms = torch.where(z > 20, z, z.exp().log1p())
    else:
        terms = z.relu() + torch.exp2(-z.abs() * LOG2E).log1p()
    if variant == "unmasked_columns":
        terms = padded(terms, tile, F.softplus(bias).item())
    loss = (tiled_sum(terms, 0 if variant == "ring_of_texts" else 1, tile) * (1 / batch)).sum()

    def backward(grad):
        upstream = 1.0 if variant == "last_layer" else grad
        chance = -torch.expm1(-terms) if variant == "ring_of_texts" else z.sigmoid()
        dz = signs * chance * (upstream / batch)
        dimages, dtexts = tiled_product(dz, texts, tile), tiled_product(dz.T, images, tile)
        dscale = (dimages * images if variant == "ring_of_texts" else dz * similarity).sum()
        return dimages * scale, dtexts * scale, dscale, dz.sum()

    return loss, backward


def lamb_step(weight, grad, mean, square, step, rate=0.02, decay=0.1):
    """Take one LAMB step, and give the new weight and the two float32 moments."""
    wide = weight.float()
    mean = 0.9 * mean + 0.1 * grad.float()
    square = 0.999 * square + 0.001 * grad.float().square()
    update = mean / (1 - 0.9**step) / ((square / (1 - 0.999**step)).sqrt() + 1e-6) + decay * wide
    size, length = wide.norm(), update.norm()
    trust = torch.where((size > 0) & (length > 0), size / length, 1.0)
    return (wide - rate * trust * update).to(weight.dtype), mean, square


def make_lamb_step(dtype, rows, columns):
    weight, grad = 0.05 * torch.randn(rows, columns), 0.001 * torch.randn(rows, columns)
    square = 1e-8 * (0.5 + torch.rand(rows, columns))
    return weight.to(dtype), grad.to(dtype), 2e-4 * torch.randn(rows, columns), square, 10


def lamb_body(variant, dtype, weight, grad, mean, square, step, rate, decay, tile=256):
    first, second = 1 / (1 - 0.9**step), 1 / (1 - 0.999**step)
    if variant == "interpolated_moments":
        mean, square = mean.lerp(grad, 0.1), square.lerp(grad * grad, 0.001)
    else:
        mean, square = mean * 0.9 + grad * 0.1, square * 0.999 + grad * 0.001 * grad
    if variant == "epsilon_under_root":
        direction = mean * first * (square * second + 1e-6).rsqrt()
    elif variant == "folded_corrections":
        direction = mean / (square.sqrt() + 1e-6 / second**0.5) * (first / second**0.5)
    else:
        direction = mean * first * (1 / ((square * second).sqrt() + 1e-6))
    update = direction + decay * weight

    def norm(x):
        return tiled_sum(x.flatten().square(), 0, tile).sqrt()

    size = norm(weight.flatten()[:4096] if variant == "first_chunk_norm" else weight)
    length = norm(direction if variant == "undecayed_norm" else update)
    usable = (length > 0) & ((size > 0) | (variant == "unguarded_zero_weight"))
    stride = torch.where(usable, rate * size / length, rate)
    return (weight - stride * update).to(dtype), mean, square


contrastive = family(sigmoid_contrastive, contrastive_body)
lamb = family(lamb_step, lamb_body, gradients=False)

SPECIFICATIONS = [
    Specification(
        "sigmoid_contrastive_loss",
        sigmoid_contrastive,
        make_sigmoid_contrastive,
        {"batch": (32, 19, 80), "width": (64, 48)},
        [
            contrastive("row_blocks"),
            contrastive("branching_softplus", tile=64),
            contrastive("ring_of_texts", tile=16),
            contrastive("local_diagonal", "Every tile treats its own diagonal as positive pairs."),
            contrastive("plain_logarithm", "The exponential overflows for a confident mistake."),
            contrastive("unmasked_columns", "Padding columns count as negatives at the bias."),
            contrastive("last_layer", "The backward pass assumes an incoming gradient of one."),
        ],
    ),
    Specification(
        "lamb_step",
        lamb_step,
        make_lamb_step,
        {"rows": (32, 7, 100), "columns": (64, 130)},
        [
            lamb("two_stages"),
            lamb("interpolated_moments", tile=64),
            lamb("folded_corrections", tile=1024),
            lamb("epsilon_under_root", "Epsilon is added under the square root."),
            lamb("first_chunk_norm", "The weight's norm covers only its first 4096 elements."),
            lamb("undecayed_norm", "The update's norm is taken before the decay is added."),
            lamb("unguarded_zero_weight", "A weight that is all zeros never moves."),
        ],
        gradients=False,
        fixed=("square",),
    ),
]
