"""Convolution: matrix products with an image's windows, a bounded piece at a time.

Axes have letters here: N images, G groups, C channels and F filters of a group, H and W the rows
and columns of the result, and h and w those of a window.
"""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass

from ..dtypes import FLOATS
from ..errors import InvalidArgument
from ..primitives.base import BARRIER, Value, with_gradient
from ..primitives.library import batched_matmul
from ..primitives.movement import AGAIN, assembled, sliced
from ..primitives.windows import Slides, folded, windows
from ..program import Shape
from .attributes import Count, ImageFormat, Padding, Pair
from .images import slides_over
from .layers import along
from .registry import op

PIECE_ELEMENTS = 2**25
"""The most of a window matrix that exists at a time, unless one row of the result needs more."""
_MOST_PIECES = 512
"""Beyond this the pieces grow, since each takes time to plan."""
_DIRECT_FILTERS = 4
"""With one channel in each of many groups, and this few filters, a window matrix would not pay."""

_WEIGHT = "GFChw"


@dataclass(frozen=True)
class _Piece:
    """Some images' windows in some rows."""

    sizes: Mapping[str, int]
    data_format: str
    slides: Slides

    @property
    def is_direct(self) -> bool:
        most_filters = _DIRECT_FILTERS if self.sizes["G"] > 1 else 1
        return self.sizes["C"] == 1 and self.sizes["F"] <= most_filters

    @property
    def taps(self) -> list[str]:
        """The axes of the windows."""
        axes = [axis.replace("C", "GC") for axis in self.data_format]
        return [*axes[:2], "h", "w", *axes[2:]]

    @property
    def outputs(self) -> list[str]:
        """The axes of the result."""
        return [axis.replace("C", "GF") for axis in self.data_format]

    def forward(self, x: Value, weight: Value) -> Value:
        taps = windows(x, self.slides, 0)
        return self._contracted(weight, [*_WEIGHT], taps, self.taps, self.outputs)

    def by_weight(self, x: Value, g: Value) -> Value:
        taps = windows(x, self.slides, 0)
        return self._contracted(g, self.outputs, taps, self.taps, ["GF", "C", "h", "w"])

    def by_image(self, weight: Value, g: Value, shape: Shape) -> Value:
        terms = self._contracted(weight, [*_WEIGHT], g, self.outputs, self.taps)
        return folded(terms, self.slides, shape)

    def _contracted(
        self, a: Value, a_axes: list[str], b: Value, b_axes: list[str], axes: list[str]
    ) -> Value:
        """The product of `a` and `b`, summed over the letters that are not among `axes`."""
        left, right, kept = ("".join(each) for each in (a_axes, b_axes, axes))
        if self.is_direct:
            order = "".join(self.taps).replace("C", "CF")
            factor = self._arranged(a, left, [*order])
            if left == _WEIGHT and self.data_format == "NHWC":
                factor = BARRIER(factor)  # A small copy with the channels last, as the image has.
            terms = factor * self._arranged(b, right, [*order])
            total = terms.sum(*(at for at, letter in enumerate(order) if letter not in kept))
            return self._arranged(total, "".join(x for x in order if x in kept), axes)
        if kept[-1] not in right:  # The product's rows are then the result's, and copy in runs.
            a, left, b, right = b, right, a, left
        rows, columns = (self._run(set(own) & set(kept)) for own in (left, right))
        depth = self._run(set(left) & set(right))
        product = batched_matmul(
            self._matrices(a, left, rows, depth), self._matrices(b, right, depth, columns)
        )
        return self._arranged(product, f"G{rows}{columns}", axes)

    def _run(self, letters: set[str]) -> str:
        """Letters in the order in which they make up one axis of a matrix."""
        order = "FChwNHW" if self.data_format == "NCHW" else "NHWhwCF"
        return "".join(letter for letter in order if letter in letters)

    def _matrices(self, x: Value, letters: str, rows: str, columns: str) -> Value:
        """`x` as (G, rows, columns). If that takes a copy, it keeps the last axis of `x` last."""
        if letters[-1] in rows:
            return self._arranged(x, letters, ["G", columns, rows]).transpose(0, 2, 1)
        return self._arranged(x, letters, ["G", rows, columns])

    def _arranged(self, x: Value, letters: str, axes: list[str]) -> Value:
        """`x`, whose elements go by `letters`, under other axes. One that it lacks has size 1."""
        apart = x.reshape(self.sizes[letter] for letter in letters)
        moved = apart.transpose(*(letters.index(x) for x in "".join(axes) if x in letters))
        return moved.reshape(
            math.prod(self.sizes[x] for x in axis if x in letters) for axis in axes
        )


@dataclass(frozen=True)
class _Convolution:
    x: Value
    weight: Value
    bias: Value | None
    whole: _Piece

    def forward(self) -> Value:
        down, channels = self.whole.slides[0], self.whole.data_format.index("C")
        # A direct kernel stores no windows, so it needs no pieces.
        cuts = self._cuts(down.places, math.inf if self.whole.is_direct else PIECE_ELEMENTS)
        pieces = []
        for images, rows in cuts:
            y = self._piece(images, rows).forward(self._part(self.x, images), self.weight)
            pieces.append(y + along(y, channels, "bias", self.bias) if self.bias else y)
        return self._joined(pieces, cuts, down.places)

    def gradients(self, g: Value) -> list[Value]:
        found = [self._by_image(g), self._by_weight(g)]
        if self.bias:
            others = (axis for axis in range(4) if self.whole.data_format[axis] != "C")
            found.append(AGAIN(g).sum(*others).reshape(self.bias.shape))
        return found

    def _by_weight(self, g: Value) -> Value:
        most = math.inf if self.whole.is_direct else PIECE_ELEMENTS
        cuts = self._cuts(self.whole.slides[0].places, most)
        x = AGAIN(self.x) if len(cuts) > 1 else self.x
        shares = (
            self._piece(images, rows).by_weight(self._part(x, images), self._part(g, images, rows))
            for images, rows in cuts
        )
        # Each running total is stored, or all the shares would wait for one fused addition.
        return functools.reduce(lambda total, share: BARRIER(total + share), shares)

    def _by_image(self, g: Value) -> Value:
        """Each piece is some rows of x, with all the windows that touch them."""
        down = self.whole.slides[0]
        cuts, pieces = self._cuts(self.x.shape[down.axis], PIECE_ELEMENTS), []
        for images, rows in cuts:
            shape, touching = self._part(self.x, images, rows).shape, down.touching(rows)
            piece = self._piece(images, touching, rows.start)
            pieces.append(piece.by_image(self.weight, self._part(g, images, touching), shape))
        return self._joined(pieces, cuts, self.x.shape[down.axis])

    def _cuts(self, height: int, most: float) -> list[tuple[range, range]]:
        """Images and rows, out of `height`, whose windows come to about `most` elements."""
        count = self.whole.sizes["N"]
        each = math.prod(self.whole.sizes[letter] for letter in "GChwHW")
        most = max(most, count * each // _MOST_PIECES)
        if count * each <= most:
            return [(range(count), range(height))]
        images = _shares(count, int(most // each))
        rows = _shares(height, int(height * most // each))
        return [(some, span) for some in images for span in rows]

    def _piece(self, images: range, rows: range, origin: int = 0) -> _Piece:
        down, across = self.whole.slides
        sizes = {**self.whole.sizes, "N": len(images), "H": len(rows)}
        return _Piece(sizes, self.whole.data_format, (down.only(rows, origin), across))

    def _place(self, images: range, rows: range | None) -> dict[int, slice]:
        spans = {0: images, self.whole.slides[0].axis: rows}
        return {axis: slice(x.start, x.stop) for axis, x in spans.items() if x is not None}

    def _part(self, x: Value, images: range, rows: range | None = None) -> Value:
        return sliced(x, self._place(images, rows))

    def _joined(self, pieces: list[Value], cuts: list[tuple[range, range]], height: int) -> Value:
        shape = list(pieces[0].shape)
        shape[0], shape[self.whole.slides[0].axis] = self.x.shape[0], height
        return assembled(pieces, tuple(shape), [self._place(*cut) for cut in cuts])


def _shares(count: int, most: int) -> list[range]:
    """`range(count)` in the fewest runs of at most `most`, or of one, all about as long."""
    runs = max(-(-count // max(most, 1)), 1)
    return [range(count * run // runs, count * (run + 1) // runs) for run in range(runs)]


@op(FLOATS)
def conv2d(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Pair = 1,
    padding: Padding = 0,
    dilation: Pair = 1,
    groups: Count = 1,
    data_format: ImageFormat = "NCHW",
) -> Value:
    """Cross-correlation of images with `weight`, which is (out, in / groups, height, width).

    >>> ow.conv2d(np.arange(8.0).reshape(1, 1, 2, 4), np.ones((1, 1, 2, 2)))
    """
    if weight.ndim != 4:
        raise InvalidArgument(f"expected weight of rank 4 (OIHW), got shape {weight.shape}")
    filters, channels, height, width = weight.shape
    down, across = slides = slides_over(x, data_format, (height, width), stride, padding, dilation)
    if x.shape[data_format.index("C")] != channels * groups or filters % groups:
        raise InvalidArgument(
            f"expected {channels * groups} channels in x, and filters that divide among "
            f"{groups} group(s), got x {x.shape} ({data_format}) and weight {weight.shape}"
        )
    sizes = dict(zip(_WEIGHT, (groups, filters // groups, channels, height, width), strict=True))
    sizes.update(N=x.shape[0], H=down.places, W=across.places)
    convolution = _Convolution(x, weight, bias, _Piece(sizes, data_format, slides))
    inputs = [each for each in (x, weight, bias) if each]
    return with_gradient(convolution.forward(), inputs, convolution.gradients)
