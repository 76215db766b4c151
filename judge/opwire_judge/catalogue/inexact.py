"""Running error analysis: write an op's usual formula, and its budget follows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from opwire_kernels.dtypes import Array, DType

from .precision import Precision, accumulating_range, accumulating_unit, ulp, unit
from .records import Bound, Estimate, Mask
from .shortcuts import fast_function, fast_quotient, tf32_cut

Operand: TypeAlias = "Inexact | Array | float"
Axes: TypeAlias = int | tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Inexact:
    """An intermediate: its true value, and a bound on a sound kernel's error in it.

    The bound is not finite where such a kernel may have overflowed.
    """

    precision: Precision
    value: Any
    error: Bound = 0.0

    # Makes `array * inexact` call `__rmul__`.
    __array_ufunc__ = None

    def __neg__(self) -> "Inexact":
        return Inexact(self.precision, -self.value, self.error)

    def __add__(self, other: Operand) -> "Inexact":
        other = self._lift(other)
        return self._rounded(self.value + other.value, self.error + other.error)

    def __sub__(self, other: Operand) -> "Inexact":
        return self + -self._lift(other)

    def __rsub__(self, other: Operand) -> "Inexact":
        return -self + other

    def __mul__(self, other: Operand) -> "Inexact":
        other = self._lift(other)
        error: Bound = self.precision.tiny
        if not self.is_exact:
            error = error + self.error * np.abs(other.value)
        if not other.is_exact:
            error = error + other.error * (np.abs(self.value) + self.error)
        return self._rounded(self.value * other.value, error)

    def __truediv__(self, other: Operand) -> "Inexact":
        other = self._lift(other)
        value = np.divide(self.value, other.value)
        least = np.maximum(np.abs(other.value) - other.error, 0.0)
        error = (self.error + np.abs(value) * other.error) / least
        least_error = self.precision.tiny + fast_quotient(self.precision, value, other.value)
        return self._rounded(value, error + least_error)

    def __rtruediv__(self, other: Operand) -> "Inexact":
        return self._lift(other) / self

    __radd__ = __add__
    __rmul__ = __mul__

    @property
    def is_exact(self) -> bool:
        return isinstance(self.error, float) and self.error == 0

    def apply(self, function: Callable[[Array], Array]) -> "Inexact":
        """Calls a library function, which must be monotonic where its argument is inexact."""
        value = function(self.value)
        fast = fast_function(self.precision, function.__name__, self.value, value)
        error: Bound = self.precision.tiny * 4 + fast
        if not self.is_exact:
            below, above = function(self.value - self.error), function(self.value + self.error)
            error = error + np.maximum(np.abs(below - value), np.abs(above - value))
        return self._rounded(value, error, self.precision.function)

    def abs(self) -> "Inexact":
        """The magnitude, which costs no rounding."""
        return Inexact(self.precision, np.abs(self.value), self.error)

    __abs__ = abs

    def clip(self, low: float, high: float) -> "Inexact":
        """The value held between exact bounds. Far enough beyond a bound, no error is left."""
        value = np.clip(self.value, low, high)
        return Inexact(self.precision, value, self._error_beyond(value))

    def maximum(self, other: Operand) -> "Inexact":
        """The larger of two. The smaller one's error counts only where it could close the gap."""
        other = self._lift(other)
        value = np.maximum(self.value, other.value)
        if self.is_exact and other.is_exact:
            return Inexact(self.precision, value)
        error = np.maximum(self._error_beyond(value), other._error_beyond(value))
        return Inexact(self.precision, value, error)

    def moved(self, move: Callable[[Array], Array]) -> "Inexact":
        """Rearranges the values and their errors alike, as a reshape or an index does."""
        error = self.error if self.is_exact else move(self._dense_error())
        return Inexact(self.precision, move(self.value), error)

    def where(self, condition: Mask, other: Operand) -> "Inexact":
        """This value where `condition` holds, and `other` elsewhere."""
        other = self._lift(other)
        exact = self.is_exact and other.is_exact
        error = 0.0 if exact else np.where(condition, self.error, other.error)
        return Inexact(self.precision, np.where(condition, self.value, other.value), error)

    def saved(self, precision: Precision) -> "Inexact":
        """A forward result, as a backward pass in `precision` finds it stored."""
        if precision == self.precision:
            return self
        return Inexact(precision, self.value)._rounded(self.value, self.error + precision.tiny)

    def loosened(self, error: Bound) -> "Inexact":
        """Adds `error` to the bound, to admit a second usual formula."""
        return Inexact(self.precision, self.value, self.error + error)

    def void(self, condition: Mask) -> "Inexact":
        """Makes the value unspecified where `condition` holds, so that any answer passes."""
        return self.loosened(np.where(condition, np.inf, 0.0)) if np.any(condition) else self

    def void_beyond(self, *intermediates: Array) -> "Inexact":
        """Voids the value where another formula's intermediates leave the normal range."""
        result, precision = self, self.precision
        for each in map(np.abs, intermediates):
            result = result.void((each > precision.largest / 4) | (each < precision.normal * 4))
        return result

    def sum(self, axes: Axes, accumulator: DType | None = None) -> "Inexact":
        """A sum in any order, with its axes kept."""
        return self.added(lambda terms: np.sum(terms, axes, keepdims=True), axes, accumulator)

    def mean(self, axes: Axes) -> "Inexact":
        """A sum over a count, or a running mean, which rounds even where a sum would not.

        The sum is divided before it is stored, so it cannot overflow a half type.
        """
        total = replace(self, precision=replace(self.precision, wide_range=True)).sum(axes)
        count = np.size(self.value) // max(total.value.size, 1)
        size = np.sum(np.abs(self.value), axes, keepdims=True)
        drift = np.sqrt(count) * 2 * unit(self._accumulator) * size
        mean = total.loosened(drift) / float(count)
        return Inexact(self.precision, mean.value, mean.error + count * self.precision.wide.tiny)

    def average(self, axes: Axes) -> "Inexact":
        """The mean as a result in itself, whose terms a kernel may divide before it adds them."""
        mean = self.mean(axes)
        count = np.size(self.value) // max(mean.value.size, 1)
        scaled_first = (self / float(count)).sum(axes)
        return Inexact(self.precision, mean.value, np.maximum(mean.error, scaled_first.error))

    def centre(self, axes: Axes) -> "Inexact":
        """The mean as a variance needs it.

        Welford's running mean stalls once its corrections fall below an ulp, which leaves it off
        by as much as the values' spread.
        """
        mean = self.mean(axes)
        deviations = np.abs(self.value - mean.value)
        count = deviations.size // max(mean.value.size, 1)
        spread = np.max(deviations, axes, keepdims=True, initial=0.0)
        stalled = np.minimum(count * unit(self._accumulator) * np.abs(mean.value), spread)
        return Inexact(self.precision, mean.value, np.maximum(mean.error, stalled))

    def sum_to(self, shape: tuple[int, ...]) -> "Inexact":
        """Summed over the axes along which a tensor of `shape` was broadcast."""
        axes = broadcast_axes(shape, np.shape(self.value))
        return (self.sum(axes) if axes else self).moved(lambda each: np.reshape(each, shape))

    def added(
        self,
        add: Callable[[Array], Array],
        axes: Axes | None = None,
        accumulator: DType | None = None,
    ) -> "Inexact":
        """Adds the terms in any order. `add` forms the sums, each of which stays within `axes`.

        No partial sum exceeds the positive or the negative terms together, and adding a zero
        costs nothing. Terms on a coarse enough grid add up exactly.
        """
        accumulator = accumulator or self._accumulator
        terms = self.value
        sizes = np.abs(terms)
        value, size = add(terms), add(sizes)
        reach = (size + np.abs(value)) / 2
        additions = np.maximum(add((terms != 0).astype(np.float64)) - 1, 0)
        error = additions * (reach * accumulating_unit(accumulator, additions))
        if self.is_exact:
            bound = np.max(size, axes, keepdims=axes is not None, initial=0.0)
            cells = terms / ulp(bound, accumulator)
            off_grid = (cells != np.rint(cells)) | ((cells == 0) & (terms != 0))
            error = error * np.any(off_grid, axes, keepdims=axes is not None)
        else:
            error = error + add(self._dense_error())
        if self.precision.flush:
            error = error + additions * self.precision.tiny
        error = np.where(reach > accumulating_range(accumulator, additions), np.inf, error)
        return self._narrowed(value, error)

    def product(
        self, other: Operand, multiply: Callable[[Array, Array], Array], length: Bound
    ) -> "Inexact":
        """Sums of at most `length` products each, in any order, as `multiply` forms them."""
        other = self._lift(other)
        left, right = np.abs(self.value), np.abs(other.value)
        value, size = multiply(self.value, other.value), multiply(left, right)
        wide = self.precision.wide
        if self._is_whole and other._is_whole:
            # Such sums are exact. What is left is for algorithms that transform their inputs.
            length = np.where(size * unit(wide.working) < 1, np.minimum(length, 2), length)
        error = (length + 2) * (size * unit(wide.working) + wide.tiny)
        first, second = self._as_operand(), other._as_operand()
        if not first.is_exact:
            error = error + multiply(first._dense_error(), right)
        if not second.is_exact:
            error = error + multiply(left + first.error, second._dense_error())
        return self._narrowed(value, np.where(size > wide.largest, np.inf, error))

    def __matmul__(self, other: Operand) -> "Inexact":
        other = self._lift(other)
        rows = np.count_nonzero(self.value, axis=-1, keepdims=True)
        columns = np.count_nonzero(other.value, axis=-2, keepdims=True)
        return self.product(other, np.matmul, np.minimum(rows, columns))

    @property
    def transposed(self) -> "Inexact":
        return self.moved(lambda each: np.swapaxes(each, -1, -2))

    def estimate(self, **fields: Any) -> Estimate:
        """Ends a formula: the value becomes the answer, and the error its budget."""
        return Estimate(self.value, self.error, **fields)

    @property
    def _accumulator(self) -> DType:
        return self.precision.wide.working

    @property
    def _is_whole(self) -> bool:
        return self.is_exact and bool(np.all(self.value == np.rint(self.value)))

    def _as_operand(self) -> "Inexact":
        cut = tf32_cut(self.precision, self.value, self.is_exact)
        return self if cut is None else self.loosened(cut)

    def _dense_error(self) -> Array:
        return np.broadcast_to(self.error, np.shape(self.value))

    def _error_beyond(self, target: Array) -> Bound:
        """The part of the error that reaches past `target`. An infinite error stays infinite."""
        if self.is_exact:
            return 0.0
        with np.errstate(invalid="ignore"):
            left = np.maximum(self.error - np.abs(target - self.value), 0.0)
        return np.where(np.isfinite(self.error) & (target != self.value), left, self.error)

    def _lift(self, other: Operand) -> "Inexact":
        return other if isinstance(other, Inexact) else Inexact(self.precision, other)

    def _narrowed(self, value: Array, error: Bound) -> "Inexact":
        """An accumulator's content as an intermediate, which rounds it only in a half type."""
        if self._accumulator == self.precision.working:
            return Inexact(self.precision, value, error)
        return self._rounded(value, error + self.precision.tiny)

    def _rounded(self, value: Array, error: Bound, relative: float | None = None) -> "Inexact":
        size = np.abs(value)
        error = error + size * (relative or self.precision.step)
        return Inexact(self.precision, value, error).void(size + error > self.precision.largest)


def broadcast_axes(shape: tuple[int, ...], whole: tuple[int, ...]) -> tuple[int, ...]:
    """The axes of `whole` along which a tensor of `shape` is repeated."""
    padded = (1,) * (len(whole) - len(shape)) + shape
    return tuple(axis for axis, size in enumerate(whole) if size != padded[axis])
