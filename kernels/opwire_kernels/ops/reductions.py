"""Reductions and running sums."""

import math

from ..dtypes import BOOL, FLOATS, INT64, NUMBERS
from ..errors import InvalidArgument
from ..primitives.base import STOP_GRADIENT, Reduction, Value, with_gradient
from ..primitives.elementwise import ABS, EQUAL, EXP, LOG, NOT_EQUAL, WHERE
from ..primitives.library import iota, scan
from ..primitives.movement import flipped, shifted
from ..primitives.reductions import ALL, ANY, EXP_SUM, FIRST, MAX, MIN, PROD, SUM
from .attributes import Axes, Axis, Flag, OptionalAxis, Real
from .axes import count, dropped, one_axis, reduced_axes
from .registry import op


def _accumulable(x: Value) -> Value:
    return x if x.dtype in FLOATS else x.astype(INT64)


def _reduce(reduction: Reduction, x: Value, axis: Axes, keepdims: bool) -> Value:
    axes = reduced_axes(x, axis)
    if reduction in (MAX, MIN) and count(x, axes) == 0:
        raise InvalidArgument(
            f"expected at least one element to reduce, got an empty axis in shape {x.shape}"
        )
    if reduction is SUM and count(x, axes) == 1 and x.dtype in FLOATS:
        x = x + 0.0  # Sums start from +0, as in NumPy and PyTorch, even those that add nothing.
    return dropped(reduction(x, *axes), axes, keepdims)


def positions(x: Value, axes: tuple[int, ...]) -> Value:
    """Each element's flat position within `axes`, in a shape that broadcasts against `x`."""
    shape = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
    return iota(count(x, axes)).reshape(shape)


def first_position(x: Value, extremum: Value, axes: tuple[int, ...]) -> Value:
    """Where within `axes` `x` first reaches `extremum`. A NaN is the extremum of its row."""
    hit = EQUAL(x, extremum)
    if x.dtype in FLOATS:
        hit = hit | NOT_EQUAL(x, x)
    return FIRST(WHERE(hit, positions(x, axes), count(x, axes)), *axes)


def _locate(reduction: Reduction, x: Value, axis: int | None, keepdims: bool) -> Value:
    axes = reduced_axes(x, axis)
    first = first_position(x, _reduce(reduction, x, axis, True), axes)
    return dropped(first, axes, keepdims).astype(INT64)


@op(NUMBERS)
def sum_(x: Value, axis: Axes = None, keepdims: Flag = False) -> Value:
    """The sum over `axis`. Integers give int64.

    >>> ow.sum([[1.0, 5.0], [3.0, 2.0]], axis=1)
    """
    return _reduce(SUM, _accumulable(x), axis, keepdims)


@op(NUMBERS)
def prod(x: Value, axis: Axes = None, keepdims: Flag = False) -> Value:
    """The product over `axis`. Integers give int64.

    >>> ow.prod([[1.0, 5.0], [3.0, 2.0]], axis=1)
    """
    return _reduce(PROD, _accumulable(x), axis, keepdims)


@op(NUMBERS)
def max_(x: Value, axis: Axes = None, keepdims: Flag = False) -> Value:
    """The largest element over `axis`, or NaN if there is one. Ties share the gradient.

    >>> ow.max([[1.0, 5.0], [3.0, 2.0]], axis=1)
    """
    return _reduce(MAX, x, axis, keepdims)


@op(NUMBERS)
def min_(x: Value, axis: Axes = None, keepdims: Flag = False) -> Value:
    """The smallest element over `axis`, or NaN if there is one. Ties share the gradient.

    >>> ow.min([[1.0, 5.0], [3.0, 2.0]], axis=1)
    """
    return _reduce(MIN, x, axis, keepdims)


@op(NUMBERS)
def argmax(x: Value, axis: OptionalAxis = None, keepdims: Flag = False) -> Value:
    """The int64 position of the first largest element, or of the first NaN.

    >>> ow.argmax([[1.0, 5.0], [3.0, 2.0]], axis=1)
    """
    return _locate(MAX, x, axis, keepdims)


@op(NUMBERS)
def argmin(x: Value, axis: OptionalAxis = None, keepdims: Flag = False) -> Value:
    """The int64 position of the first smallest element, or of the first NaN.

    >>> ow.argmin([[1.0, 5.0], [3.0, 2.0]], axis=1)
    """
    return _locate(MIN, x, axis, keepdims)


@op(NUMBERS)
def cumsum(x: Value, axis: Axis = -1, *, reverse: Flag = False, exclusive: Flag = False) -> Value:
    """Running sums along `axis`. Integers give int64.

    With `reverse` they run from the end. With `exclusive` each leaves its own element out.

    >>> ow.cumsum([[1.0, 5.0], [3.0, 2.0]], axis=1)
    """
    x = x.reshape(x.shape or [1])
    axis = one_axis(x, axis)
    turned = [axis] * reverse
    x = flipped(x, *turned)
    return flipped(scan(_accumulable(shifted(x, axis, int(exclusive), 0)), axis, SUM), *turned)


@op(FLOATS)
def mean(x: Value, axis: Axes = None, keepdims: Flag = False) -> Value:
    """The average over `axis`; NaN for no elements.

    >>> ow.mean([[1.0, 5.0], [3.0, 2.0]], axis=1)
    """
    return _reduce(SUM, x, axis, keepdims) / count(x, reduced_axes(x, axis))


def centred(x: Value, axes: tuple[int, ...]) -> Value:
    """`x` less its mean over `axes`."""
    # A large offset leaves rounding error in the first mean, which the second removes.
    rough = x - mean(x, axes, keepdims=True)
    return rough - mean(rough, axes, keepdims=True)


@op(FLOATS)
def var(x: Value, axis: Axes = None, keepdims: Flag = False, correction: Real = 0) -> Value:
    """The variance over `axis`: summed squared deviations over `count - correction`.

    >>> ow.var([[1.0, 5.0], [3.0, 2.0]], axis=1)
    """
    axes = reduced_axes(x, axis)
    freedom = max(count(x, axes) - correction, 0)
    deviation = centred(x, axes)
    y = (deviation * deviation).sum(*axes) / freedom
    return dropped(with_gradient(y, [x], lambda g: [deviation * (2 * g / freedom)]), axes, keepdims)


def exponentials(x: Value, axes: tuple[int, ...]) -> tuple[Value, Value, Value]:
    """The maximum over `axes`, `exp(x - maximum)`, and the sum of those.

    The shift prevents overflow and cancels exactly, so it has no gradient.
    """
    top = STOP_GRADIENT(x.max(*axes))
    weights = EXP(x - top)
    return top, weights, EXP_SUM(weights, *axes)


@op(FLOATS)
def logsumexp(x: Value, axis: Axes = None, keepdims: Flag = False) -> Value:
    """`log(sum(exp(x)))` over `axis`, without overflow.

    >>> ow.logsumexp([[1.0, 5.0], [3.0, 2.0]], axis=1)
    """
    axes = reduced_axes(x, axis)
    top, _, total = exponentials(x, axes)
    # An infinite maximum is the answer itself; shifting by it gives NaN.
    return dropped(WHERE(ABS(top) < math.inf, LOG(total) + top, top), axes, keepdims)


@op([BOOL])
def any_(x: Value, axis: Axes = None, keepdims: Flag = False) -> Value:
    """Whether any element over `axis` holds.

    >>> ow.any([[True, False], [False, False]], axis=1)
    """
    return _reduce(ANY, x, axis, keepdims)


@op([BOOL])
def all_(x: Value, axis: Axes = None, keepdims: Flag = False) -> Value:
    """Whether every element over `axis` holds.

    >>> ow.all([[True, False], [True, True]], axis=1)
    """
    return _reduce(ALL, x, axis, keepdims)
