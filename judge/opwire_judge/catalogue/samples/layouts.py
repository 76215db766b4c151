"""The same tensor, laid out in memory in other ways."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from opwire_kernels.dtypes import ALL_FLOATS, Array

from .draw import Draw, Sample

LAYOUTS = ("transposed", "strided", "offset", "padded", "channels-last")
EXPANDED = {
    "expanded along the first axis": slice(1),
    "expanded along the second axis": slice(1, 2),
    "expanded along the last axis": slice(-1, None),
    "expanded from one element": slice(None),
}
"""Layouts with a stride of 0, and the axes that have it. They repeat a part of the tensor.

The name "expanded" alone means the first.
"""


def relaid(tensor: Array, layout: str) -> Array:
    """A fresh copy of `tensor`. Gaps hold values that spoil any result that reads them."""
    shape = tensor.shape
    gap = np.nan if tensor.dtype in ALL_FLOATS else 77
    if layout == "dense" or not shape:
        return np.array(tensor, order="C")
    if layout == "transposed":
        return np.array(tensor, order="F")
    if layout == "channels-last":
        axis = min(1, len(shape) - 1)
        return np.moveaxis(np.moveaxis(tensor, axis, -1).copy(), -1, axis)
    if layout == "expanded" or layout in EXPANDED:
        repeated = range(len(shape))[EXPANDED.get(layout, slice(1))]
        part = tuple(slice(1 if axis in repeated else None) for axis in range(len(shape)))
        return np.broadcast_to(tensor[part].copy(), shape)
    if layout == "swapped":
        # As heads are, when they are split off the last axis and moved before the sequence.
        axes = (max(len(shape) - 3, 0), max(len(shape) - 2, 0))
        return tensor.swapaxes(*axes).copy().swapaxes(*axes)
    if layout == "reversed":
        return np.flip(np.flip(tensor).copy())
    if layout == "offset":
        view = np.full(tensor.size + 1, gap, tensor.dtype)[1:].reshape(shape)
    elif layout == "sliced":
        # As one part of a fused projection is: its rows stay aligned, but do not follow each other.
        view = np.full((*shape[:-1], 3, shape[-1]), gap, tensor.dtype)[..., 1, :]
    elif layout == "strided":
        view = np.full((*shape[:-1], 2 * shape[-1]), gap, tensor.dtype)[..., ::2]
    else:
        assert layout == "padded", layout
        view = np.full((*shape[:-1], shape[-1] + 3), gap, tensor.dtype)[..., 1:-2]
    view[...] = tensor
    return view


def laid_out(sample: Sample, *layouts: str) -> Sample:
    """Negative strides go to places only: PyTorch has none, so sound wrappers raise."""
    return replace(
        sample,
        label=f"{sample.label}, {' and '.join(layouts)}",
        layouts=layouts,
        places_only=sample.places_only or "reversed" in layouts,
    )


def every_layout(sample: Sample) -> Iterator[Sample]:
    """`sample` in each layout, and with its tensors in different ones."""
    for layout in (*LAYOUTS, "reversed"):
        yield laid_out(sample, layout)
    yield laid_out(sample, "dense", "transposed", "strided")
    yield laid_out(sample, "transposed", "dense", "dense")


def crossed(draw: Draw, samples: Iterable[Sample]) -> Iterator[Sample]:
    """Each sample dense, and again in one of the other layouts."""
    turns = itertools.islice(itertools.cycle(LAYOUTS), draw.integer(0, len(LAYOUTS)), None)
    for sample, layout in zip(samples, turns, strict=False):
        yield sample
        yield laid_out(sample, layout)
