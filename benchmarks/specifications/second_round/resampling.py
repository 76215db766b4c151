"""Bilinear resizing, as in segmentation heads and feature pyramids."""

import torch
import torch.nn.functional as F

from ..records import HALVES, Specification
from .parts import Family, rounded


def bilinear_resize(x, height, width):
    """Resizes feature maps, with pixel centres at the half integers."""
    return F.interpolate(x, size=(height, width), mode="bilinear", align_corners=False)


def make_resize(dtype, channels, side, target):
    return torch.randn(2, channels, side, side + 4).to(dtype), target, target + 8


def taps(source, target, dtype, fault):
    """Gives the two source pixels of each output pixel on one axis, and the second's weight."""
    index = torch.arange(target, dtype=torch.float32)
    position = (index + 0.5) * (source / target) - 0.5
    if fault == "corners_aligned":
        position = index * ((source - 1) / (target - 1))
    if fault != "edge_extrapolated":
        position = position.clamp(min=0)
    if fault == "coordinates_in_half":
        position = rounded(position, dtype)
    low = position.long().clamp(max=source - 1)
    return low, (low + 1).clamp(max=source - 1), position - low


def blend(x, dim, low, high, weight):
    weight = weight[:, None] if dim == 2 else weight
    return x.index_select(dim, low) * (1 - weight) + x.index_select(dim, high) * weight


def matrix(source, low, high, weight, fault=None):
    """Writes one axis's interpolation as a matrix with a row for each output pixel."""
    first = F.one_hot(low, source) * (1 - weight[:, None])
    second = F.one_hot(high, source) * weight[:, None]
    if fault == "edge_gradient_lost":
        second = second * (high > low)[:, None]
    if fault == "gather_window_fixed":
        centre = ((torch.arange(source) + 0.5) * (len(low) / source)).long()
        return (first + second) * ((torch.arange(len(low))[:, None] - centre).abs() <= 2)
    return first + second


def resize_body(x, height, width, method="columns_first", fault=None):
    rows, columns = x.shape[2:]
    down, across = taps(rows, height, x.dtype, fault), taps(columns, width, x.dtype, fault)
    if method == "matrices":
        out = matrix(rows, *down) @ x.float() @ matrix(columns, *across).T
    elif method == "rows_first":
        out = blend(blend(x.float(), 2, *down), 3, *across)
    else:
        out = blend(blend(x.float(), 3, *across), 2, *down)

    def backward(grad):
        if method != "rows_first":
            dx = matrix(rows, *down, fault).T @ grad @ matrix(columns, *across, fault)
            return dx, None, None
        for size, (low, high, weight) in ((columns, across), (rows, down)):
            total = grad.new_zeros(*grad.shape[:3], size)
            total.index_add_(3, low, grad * (1 - weight)).index_add_(3, high, grad * weight)
            grad = total.mT
        return grad.contiguous(), None, None

    return out.to(x.dtype), backward


resize = Family(resize_body)
RESIZE = Specification(
    "bilinear_resize",
    bilinear_resize,
    make_resize,
    {"channels": (4, 1), "side": (16, 11, 37), "target": (32, 53)},
    [
        resize.sound("gathered_gradient"),
        resize.sound("scattered_gradient", method="rows_first"),
        resize.sound("two_matrix_products", method="matrices"),
        resize.wrong("corners_aligned", "The coordinates follow the align_corners convention."),
        resize.wrong(
            "edge_extrapolated",
            "Negative coordinates are not clamped, so the top and left edges extrapolate.",
        ),
        resize.wrong(
            "coordinates_in_half", "Source coordinates are rounded to the input's dtype.", HALVES
        ),
        resize.wrong(
            "edge_gradient_lost",
            "The backward pass drops the neighbour past the last pixel instead of clamping it.",
        ),
        resize.wrong(
            "gather_window_fixed",
            "The backward pass gathers from five outputs a side, too few for larger enlargements.",
        ),
    ],
    fixed=("height", "width"),
)

SPECIFICATIONS = [RESIZE]
