"""How Paddle lays images out, and pads them for a window."""

from collections.abc import Sequence
from typing import NamedTuple

from opwire_kernels.errors import InvalidArgument

from .attributes import Ints
from .table import Operand, choice, ops

Margins = list[tuple[int, int]]
"""What comes before and after the rows, and then the columns."""


class ImageLayout(NamedTuple):
    """Where a batch of images has its rows and its columns."""

    name: str
    axes: tuple[int, int]

    @staticmethod
    def of(x: Operand, data_format: str) -> "ImageLayout":
        choice("data_format", data_format, ["NCHW", "NHWC", "AnyLayout"])
        if x.ndim != 4:
            raise InvalidArgument(f"expected images of rank 4, got shape {x.shape}")
        return ImageLayout("NHWC", (1, 2)) if data_format == "NHWC" else ImageLayout("NCHW", (2, 3))

    def sizes(self, x: Operand) -> list[int]:
        return [x.shape[axis] for axis in self.axes]

    def padded(self, x: Operand, margins: Margins, value: float = 0.0) -> Operand:
        """`x` with these margins. A negative one cuts."""
        widths = dict(zip(self.axes, margins, strict=True))
        pairs = [widths.get(axis, (0, 0)) for axis in range(4)]
        if max(map(max, pairs)) > 0:
            x = ops.pad(x, [[max(width, 0) for width in pair] for pair in pairs], value)
        if min(map(min, pairs)) < 0:
            x = x[tuple(slice(max(-before, 0), min(after, 0) or None) for before, after in pairs)]
        return x


def per_axis(name: str, values: Ints) -> tuple[int, int]:
    if len(values) not in (1, 2) or min(values) < 1:
        raise InvalidArgument(f"expected {name!r} as two positive integers, got {values}")
    return values[0], values[-1]


def is_same(padding_algorithm: str) -> bool:
    known = ["EXPLICIT", "SAME", "VALID"]
    return bool(choice("padding_algorithm", padding_algorithm.upper(), known) == "SAME")


def margins_for(
    sizes: Sequence[int], window: Ints, strides: Ints, paddings: Ints, padding_algorithm: str
) -> Margins:
    """`paddings` are one for each axis, or one before and one after it."""
    if is_same(padding_algorithm):
        totals = [
            max((-(-size // stride) - 1) * stride + width - size, 0)
            for size, width, stride in zip(sizes, window, strides, strict=True)
        ]
        return [(total // 2, total - total // 2) for total in totals]
    if padding_algorithm.upper() == "VALID":
        return [(0, 0), (0, 0)]
    if len(paddings) not in (2, 4) or min(paddings) < 0:
        raise InvalidArgument(f"expected 2 or 4 'paddings', none negative, got {paddings}")
    if len(paddings) == 2:
        return [(width, width) for width in paddings]
    return [(paddings[0], paddings[1]), (paddings[2], paddings[3])]


def even_part(margins: Margins) -> tuple[list[int], Margins]:
    """The padding that both sides share, which opwire's ops take, and what is left over."""
    shared = [max(min(pair), 0) for pair in margins]
    return shared, [(a - both, b - both) for (a, b), both in zip(margins, shared, strict=True)]
