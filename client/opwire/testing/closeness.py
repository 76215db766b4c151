"""Whether a result is near the values that a test brought along, and how near it can be."""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from opwire_judge import catalogue
from opwire_judge.catalogue import Expected
from opwire_judge.catalogue.precision import format_of, narrow, nearest, ulp, widen
from opwire_judge.catalogue.samples.draw import Draw
from opwire_kernels.dtypes import BFLOAT16, FLOAT16, FLOAT64, Array, DType, is_half
from opwire_kernels.program import Program

from .tensors import is_float

Tensors = Sequence[Array | None]

_RANDOM_NUDGES = 6


def size_of(values: Array) -> Array:
    """Magnitudes in float64, with 0 for what is not finite."""
    return np.asarray(np.nan_to_num(np.abs(widen(values).astype(np.float64)), nan=0, posinf=0))


@np.errstate(all="ignore")
def beyond(got: Array, given: Array, allowed: Array, excused: Array | bool = False) -> str | None:
    """Why `got` is not within `allowed` of `given`, if it is not."""
    found, wanted = widen(got), widen(given)
    wrong = ~((found == wanted) | np.isnan(found) & np.isnan(wanted) | excused)
    if not wrong.any():
        return None
    # Beyond 2**53, whole numbers may differ where their float64 forms do not.
    are_whole = found.dtype.kind != "f" and wanted.dtype.kind != "f"
    error = np.maximum(np.abs(found.astype(np.float64) - wanted), are_whole)
    allowed = np.broadcast_to(allowed, error.shape)
    wrong &= ~((error <= allowed) & np.isfinite(error))
    if wrong.any() and is_float(got):
        wrong &= ~_is_out_of_range(found, wanted, allowed, got.dtype)
    if not wrong.any():
        return None
    at = np.unravel_index(np.argmax(np.where(wrong, np.nan_to_num(error), -1)), wrong.shape)
    return (
        f"got {found[at].item()!r}, expected {wanted[at].item()!r} at {list(map(int, at))}, "
        f"error {error[at]:.3g} against a tolerance of {allowed[at]:.3g} "
        f"({wrong.sum()} of {wrong.size} elements wrong)"
    )


def _is_out_of_range(found: Array, wanted: Array, allowed: Array, dtype: DType) -> Array:
    """Where `found` is an overflow or an underflow of some number near enough to `wanted`."""
    is_beyond = np.isinf(found) | (np.abs(found) < format_of(dtype).normal)
    low, high = (nearest(wanted + sign * allowed.astype(np.float64), dtype) for sign in (-1, 1))
    return np.asarray(is_beyond & (low <= found) & (found <= high))


class Oracle:
    """The references' answer for one output or gradient.

    `answer(tensors, lenient)` gives it for any values of the inputs and upstream gradients.
    """

    def __init__(
        self, answer: Callable[[Tensors, bool], Expected], tensors: Tensors, program: Program
    ) -> None:
        self._answer, self._tensors = answer, tensors
        self._floats = {at: x for at, x in enumerate(tensors) if x is not None and is_float(x)}
        self._is_elementwise = all(catalogue.lookup(x.op).elementwise for x in program.nodes)

    @functools.cached_property
    def right(self) -> Expected:
        return self._answer(self._tensors, False)

    @property
    def dtypes(self) -> set[DType]:
        return {each.dtype for each in self._floats.values()}

    def fault_of_test(self, got: Array, given: Array, allowed: Array) -> str | None:
        """Why `given` is not the answer, even with the rounding in the test's own arithmetic."""
        fault = beyond(got, given, allowed, self.right.unspecified)
        if fault and is_float(got):
            for allowance in self._allowances(given.dtype if is_float(given) else FLOAT64):
                fault = beyond(got, given, np.maximum(allowed, allowance), self.right.unspecified)
                if not fault:
                    break
        return (
            fault
            and f"{fault}. The result agrees with opwire's reference: check the expected value"
        )

    def _allowances(self, own: DType) -> Iterator[Array]:
        """Ever wider and costlier bounds for a test that works in the dtype `own`."""
        right = self.right
        rounds = not right.exact or own != right.dtype
        allowed = right.budget + self._answer(self._tensors, True).budget
        # NumPy rounds every step of a float16 formula, and bfloat16 bits are truncated.
        steps = 2 if own == FLOAT16 else 1
        roundings = ulp(right.values, right.dtype) / 2 + steps * ulp(right.values, own)
        allowed = allowed + rounds * roundings + (not right.exact) * self._cancellation(own)
        yield allowed
        if any(_may_be_rounded(dtype, own) for dtype in self.dtypes):
            # Beside a result that overflows, the spread says nothing.
            yield from (allowed + 2 * np.nan_to_num(each, posinf=0) for each in self._spreads())

    def _cancellation(self, own: DType) -> Array | float:
        """Plain formulas such as `exp(x) - 1` round terms that are larger than their result."""
        if not self._is_elementwise or own == BFLOAT16:
            return 0.0
        largest = max((size_of(x).max(initial=0.0) for x in self._floats.values()), default=0.0)
        return 2 * ulp(np.array(min(largest, 1.0)), own)

    def _spreads(self) -> Iterator[Array]:
        """How far the answer moves when each input moves by an ulp, after each way of moving."""
        noise, right = Draw(FLOAT64, 0), self.right
        spreads = dict.fromkeys(self._floats, np.zeros(right.values.shape))
        for outwards in (1, -1, *[0] * _RANDOM_NUDGES):
            for at, tensor in self._floats.items():
                values = widen(tensor)
                direction = (
                    np.copysign(1, values) * outwards if outwards else noise.signs(values.shape)
                )
                moved = narrow(values + direction * ulp(values, tensor.dtype), tensor.dtype)
                other = self._answer([*self._tensors[:at], moved, *self._tensors[at + 1 :]], False)
                spreads[at] = np.fmax(spreads[at], np.abs(other.values - right.values))
            yield np.asarray(sum(spreads.values()))


def _may_be_rounded(dtype: DType, own: DType) -> bool:
    """Whether a test that works in `own` may have had its answer before it rounded to `dtype`."""
    return is_half(dtype) or format_of(dtype).digits < format_of(own).digits
