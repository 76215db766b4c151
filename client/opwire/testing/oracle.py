"""The right answers for a test, and how far from them its own expected values may be."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from opwire_judge import catalogue
from opwire_judge.catalogue import Expected
from opwire_judge.catalogue.precision import format_of, narrow, nearest, ulp, widen
from opwire_judge.catalogue.samples.draw import Draw
from opwire_kernels.dtypes import BFLOAT16, FLOAT16, FLOAT64, INTEGERS, Array, DType, is_half

from .closeness import beyond, size_of
from .op_call import OpCall
from .reference import Answers, ReferenceRun, Tensors
from .tensors import is_float

Item = TypeVar("Item")
Direction = Callable[[Array], Array]

_RANDOM_NUDGES = 16
_ADVICE = "The result agrees with opwire's reference: check the expected value"


class CallOracle:
    """The references' answers for a call's outputs or, given `upstream`, for its gradients."""

    def __init__(
        self, call: OpCall, upstream: Tensors | None = None, accumulates: bool = False
    ) -> None:
        self._accumulates = accumulates
        self._program, self._tensors = call.program, [*call.feeds, *(upstream or ())]
        self._floats = {
            at: x for at, x in enumerate(self._tensors) if x is not None and is_float(x)
        }
        self._answers: Answers = ()

    def right(self, position: int) -> Expected:
        self._answers = self._answers or self._run(self._tensors)
        return _present(self._answers[position])

    def _run(self, tensors: Tensors, lenient: bool = False) -> Answers:
        count = len(self._program.inputs)
        run = ReferenceRun(self._program, list(map(_present, tensors[:count])), lenient)
        return run.gradients(tensors[count:]) if tensors[count:] else run.outputs()

    @property
    def dtypes(self) -> set[DType]:
        return {each.dtype for each in self._floats.values()}

    def fault_of_test(self, position: int, got: Array, given: Array, allowed: Array) -> str | None:
        """Why `given` is not the answer, even with the rounding in the test's own arithmetic."""
        right = self.right(position)
        fault = beyond(got, given, allowed, right.unspecified)
        if fault and got.dtype in INTEGERS and any(map(is_half, self.dtypes)):
            excused = right.unspecified | self._is_close_call(position, given)
            fault = beyond(got, given, allowed, excused)
        if fault and is_float(got):
            for allowance in self._allowances(position, _own_dtype(given, got.dtype)):
                wider = np.where(np.isfinite(right.values), np.maximum(allowed, allowance), allowed)
                if not (fault := beyond(got, given, wider, right.unspecified)):
                    break
        return fault and f"{fault}. {_ADVICE}"

    def _is_close_call(self, position: int, given: Array) -> Array:
        """Where `given` is the answer for inputs that are an ulp away, as an index at a tie is."""
        is_close = np.zeros(given.shape, bool)
        for direction in *_partings(max(x.size for x in self._floats.values())), *_directions():
            for at in self._floats:
                is_close |= self._nudged(position, at, direction) == given
        return is_close

    def _nudged(self, position: int, at: int, direction: Direction) -> Array:
        """The answer after one input has moved by an ulp."""
        values, dtype = widen(self._floats[at]), self._floats[at].dtype
        moved = narrow(values + direction(values) * ulp(values, dtype), dtype)
        tensors = [*self._tensors[:at], moved, *self._tensors[at + 1 :]]
        return _present(self._run(tensors)[position]).values

    def _allowances(self, position: int, own: DType) -> Iterator[Array]:
        """Ever wider and costlier bounds for a test that works in the dtype `own`."""
        right = self.right(position)
        allowed = right.budget + _present(self._run(self._tensors, lenient=True)[position]).budget
        # NumPy rounds every step of a float16 formula, and bfloat16 bits are truncated.
        if not right.exact or own != right.dtype or own == BFLOAT16:
            steps = 2 if own == FLOAT16 else 1
            allowed = allowed + ulp(right.values, right.dtype) / 2 + steps * ulp(right.values, own)
        allowed = allowed + (not right.exact) * self._cancellation(own)
        if self._accumulates and own == FLOAT16:
            allowed = allowed + self._running_error(right)
        yield allowed
        if any(_may_be_rounded(dtype, own) for dtype in self.dtypes):
            # Beside a result that overflows, the spread says nothing.
            spreads = self._spreads(position)
            yield from (allowed + 2 * np.nan_to_num(each, posinf=0) for each in spreads)

    def _running_error(self, right: Expected) -> Array:
        """A random walk, with one rounding to float16 for each partial result."""
        shape, count = right.values.shape, max((x.size for x in self._floats.values()), default=0)
        terms = count // max(right.values.size, 1)
        axis = self._program.nodes[-1].attrs.get("axis", -1)
        if terms == 1 and shape and isinstance(axis, int):
            # A running sum keeps every partial result.
            terms = shape[axis]
        largest = np.asarray(size_of(right.values).max(initial=0.0))
        return np.asarray(np.sqrt(max(terms - 1, 0)) * ulp(largest, FLOAT16))

    def _cancellation(self, own: DType) -> Array | float:
        """Plain formulas such as `exp(x) - 1` round terms that are larger than their result."""
        is_elementwise = all(catalogue.lookup(x.op).elementwise for x in self._program.nodes)
        if not is_elementwise or own == BFLOAT16:
            return 0.0
        largest = max((size_of(x).max(initial=0.0) for x in self._floats.values()), default=0.0)
        return 2 * ulp(np.array(min(largest, 1.0)), own)

    def _spreads(self, position: int) -> Iterator[Array]:
        """How far the answer moves when each input moves by an ulp, after each way of moving."""
        right = self.right(position)
        spreads = dict.fromkeys(self._floats, np.zeros(right.values.shape))
        for direction in _directions():
            for at in self._floats:
                other = self._nudged(position, at, direction)
                spreads[at] = np.fmax(spreads[at], np.abs(other - right.values))
            yield np.asarray(sum(spreads.values()))


def _directions() -> list[Direction]:
    """Outwards, as against a truncation; inwards; upwards, the worst for a sum; and at random."""
    noise = Draw(FLOAT64, 0)
    return [
        lambda x: np.copysign(1, x),
        lambda x: -np.copysign(1, x),
        np.ones_like,
        *(lambda x: noise.signs(x.shape) for _ in range(_RANDOM_NUDGES)),
    ]


def _partings(size: int) -> list[Direction]:
    """Ways of moving that part any two elements in both senses: by each bit of their positions."""

    def parting(bit: int, sign: int) -> Direction:
        return lambda x: np.where(np.arange(x.size).reshape(x.shape) >> bit & 1, sign, -sign)

    return [parting(bit, sign) for bit in range(size.bit_length()) for sign in (1, -1)]


def _own_dtype(given: Array, dtype: DType) -> DType:
    """The dtype to which a test rounded the values that it expects of a result of `dtype`."""
    if not is_float(given):
        return FLOAT64
    # Tests turn bfloat16 bits back into floats.
    values = widen(given)
    are_bits = dtype == BFLOAT16 and np.array_equal(nearest(values, dtype), values, equal_nan=True)
    return BFLOAT16 if are_bits else given.dtype


def _may_be_rounded(dtype: DType, own: DType) -> bool:
    """Whether a test that works in `own` may have had its answer before it rounded to `dtype`."""
    return is_half(dtype) or format_of(dtype).digits < format_of(own).digits


def _present(item: Item | None) -> Item:
    assert item is not None
    return item
