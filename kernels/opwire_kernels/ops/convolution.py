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
from ..primitives.base import BARRIER, Value, constant, with_gradient
from ..primitives.library import batched_matmul
from ..primitives.movement import AGAIN, assembled, sliced
from ..primitives.windows import Slides, folded, windows
from ..program import Shape, as_shape
from .attributes import Count, ImageFormat, Margin, Padding, Pair, SignalFormat, Step
from .images import image_axes, pair, slides_over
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
        found = [self.by_image(g), self.by_weight(g)]
        if self.bias:
            others = (axis for axis in range(4) if self.whole.data_format[axis] != "C")
            found.append(AGAIN(g).sum(*others).reshape(self.bias.shape))
        return found

    def by_weight(self, g: Value) -> Value:
        most = math.inf if self.whole.is_direct else PIECE_ELEMENTS
        cuts = self._cuts(self.whole.slides[0].places, most)
        x = AGAIN(self.x) if len(cuts) > 1 else self.x
        shares = (
            self._piece(images, rows).by_weight(self._part(x, images), self._part(g, images, rows))
            for images, rows in cuts
        )
        # Each running total is stored, or all the shares would wait for one fused addition.
        return functools.reduce(lambda total, share: BARRIER(total + share), shares)

    def by_image(self, g: Value) -> Value:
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


def _check_channels(x: Value, weight: Value, groups: int, data_format: str) -> None:
    filters, channels = weight.shape[:2]
    if x.shape[data_format.index("C")] != channels * groups or filters % groups:
        raise InvalidArgument(
            f"expected {channels * groups} channels in x, and filters that divide among "
            f"{groups} group(s), got x {x.shape} ({data_format}) and weight {weight.shape}"
        )


def _whole(x: Value, weight: Value, groups: int, data_format: str, slides: Slides) -> _Piece:
    sizes = dict(zip(_WEIGHT, (groups, weight.shape[0] // groups, *weight.shape[1:]), strict=True))
    sizes.update(N=x.shape[0], H=slides[0].places, W=slides[1].places)
    return _Piece(sizes, data_format, slides)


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
    size = weight.shape[2], weight.shape[3]
    slides = slides_over(x, data_format, size, stride, padding, dilation)
    _check_channels(x, weight, groups, data_format)
    convolution = _Convolution(x, weight, bias, _whole(x, weight, groups, data_format, slides))
    inputs = [each for each in (x, weight, bias) if each]
    return with_gradient(convolution.forward(), inputs, convolution.gradients)


@op(FLOATS)
def conv1d(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Step = 1,
    padding: Margin = 0,
    dilation: Step = 1,
    groups: Count = 1,
    data_format: SignalFormat = "NCL",
) -> Value:
    """Cross-correlation of signals with `weight`, which is (out, in / groups, length).

    >>> ow.conv1d([[[1.0, 2.0, 3.0]]], [[[1.0, 10.0]]])
    """
    axis = data_format.index("L")
    if not (x.ndim == weight.ndim == 3) or not (
        0 <= dilation * (weight.shape[2] - 1) < x.shape[axis] + 2 * padding
    ):
        raise InvalidArgument(
            f"expected x ({data_format}) and weight of rank 3, with a window that fits the padded "
            f"signal, got {x.shape} and {weight.shape}"
        )
    _check_channels(x, weight, groups, data_format)
    if bias:
        along(weight, 0, "bias", bias)
    image = x.reshape([*x.shape[:axis], 1, *x.shape[axis:]])
    kernel = weight.reshape([*weight.shape[:2], 1, weight.shape[2]])
    geometry = (1, stride), (0, padding), (1, dilation)
    y = conv2d(image, kernel, bias, *geometry, groups, data_format.replace("L", "HW"))
    return y.reshape(y.shape[:axis] + y.shape[axis + 1 :])


def _transposed_shape(
    x: Value, weight: Value, groups: int, data_format: str, *geometry: Pair
) -> Shape:
    axes, channels = image_axes(x, data_format), data_format.index("C")
    given = f"got x {x.shape} ({data_format}) and weight {weight.shape}"
    if weight.ndim != 4 or weight.shape[0] != x.shape[channels] or weight.shape[0] % groups:
        raise InvalidArgument(
            f"expected weight (in, out / groups, height, width), with x's channels divided among "
            f"{groups} group(s), {given}"
        )
    shape = list(x.shape)
    shape[channels] = weight.shape[1] * groups
    for axis, size, *steps in zip(axes, weight.shape[2:], *map(pair, geometry), strict=True):
        stride, padding, extra, dilation = steps
        if extra >= max(stride, dilation):
            raise InvalidArgument(
                f"expected output_padding below the stride or the dilation, not {extra}, {given}"
            )
        shape[axis] = (x.shape[axis] - 1) * stride + dilation * (size - 1) + 1 + extra - 2 * padding
        if min(shape[axis], x.shape[axis], size) < 1:
            raise InvalidArgument(f"expected image, window and result of at least 1 by 1, {given}")
    return as_shape(shape)


@op(FLOATS)
def conv_transpose2d(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Pair = 1,
    padding: Padding = 0,
    output_padding: Padding = 0,
    groups: Count = 1,
    dilation: Pair = 1,
    data_format: ImageFormat = "NCHW",
) -> Value:
    """The adjoint of `conv2d` in its image. `weight` is (in, out / groups, height, width).

    `padding` is cut from each side of the result, and `output_padding` is added at its ends.

    >>> ow.conv_transpose2d([[[[1.0, 2.0]]]], [[[[1.0, 10.0]]]], stride=2)
    """
    geometry = stride, padding, output_padding, dilation
    blank = constant(0, _transposed_shape(x, weight, groups, data_format, *geometry), x.dtype)
    size = weight.shape[2], weight.shape[3]
    # The output's padding may leave room for more windows than x has elements.
    down, across = (
        slide._replace(places=x.shape[slide.axis])
        for slide in slides_over(blank, data_format, size, stride, padding, dilation)
    )
    whole = _whole(x, weight, groups, data_format, (down, across))

    def gradients(g: Value) -> list[Value]:
        adjoint = _Convolution(g, weight, None, whole)
        return [adjoint.forward(), adjoint.by_weight(x)]

    y = with_gradient(_Convolution(blank, weight, None, whole).by_image(x), [x, weight], gradients)
    return y + along(y, data_format.index("C"), "bias", bias) if bias else y
