"""Holds a result against the expected values that a test brought along."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from opwire_judge.catalogue import Expected
from opwire_judge.catalogue.precision import format_of, narrow, ulp, widen
from opwire_judge.catalogue.samples.draw import Draw
from opwire_judge.compare import compare
from opwire_kernels.dtypes import BFLOAT16, FLOAT16, FLOAT64, FLOATS, Array, DType

Inputs = Sequence[Array | None]
Oracle = Callable[[Inputs], Expected]

_NUDGES = 8
# Paddle's tests give one `atol` for every dtype, and count on these beside it.
_HALF_RTOL = {BFLOAT16: 1e-2, FLOAT16: 1e-3}
# Paddle takes the error of a gradient smaller than this as absolute, not relative.
_SMALL_GRADIENT = 1e-3


class Tolerance(NamedTuple):
    """The tolerances that a test asked for. Those that it gave are added together."""

    atol: float | None
    rtol: float | None
    max_relative_error: float | None = None

    @property
    def is_explicit(self) -> bool:
        return any(each is not None for each in self)

    def fault(self, got: Array, given: Array) -> str | None:
        rtol = self.rtol
        if rtol is None and self.max_relative_error is None:
            rtol = _HALF_RTOL.get(got.dtype)
        size = np.abs(widen(given).astype(np.float64))
        scale = np.where(size < _SMALL_GRADIENT, 1.0, size)
        relative = (rtol or 0.0) * size + (self.max_relative_error or 0.0) * scale
        return _beyond(got, given, (self.atol or 0.0) + relative)


def _beyond(got: Array, given: Array, allowed: Array) -> str | None:
    """Why `got` is not within `allowed` of `given`, if it is not."""
    found, wanted = widen(got), widen(given)
    with np.errstate(all="ignore"):
        error = np.abs(found.astype(np.float64) - wanted)
        if found.dtype.kind == wanted.dtype.kind == "i":
            # Beyond 2**53, whole numbers may differ where their float64 forms do not.
            error = np.maximum(error, found != wanted)
        allowed = np.broadcast_to(allowed, error.shape)
        near = (error <= allowed) & np.isfinite(error)
        wrong = ~(near | (found == wanted) | np.isnan(found) & np.isnan(wanted))
    if not wrong.any():
        return None
    at = np.unravel_index(np.argmax(np.where(wrong, np.nan_to_num(error), -1)), wrong.shape)
    return (
        f"got {found[at].item()!r}, expected {wanted[at].item()!r} at {list(map(int, at))}, "
        f"error {error[at]:.3g} against a tolerance of {allowed[at]:.3g} "
        f"({wrong.sum()} of {wrong.size} elements wrong)"
    )


def beyond_budget(got: Array, given: Array | None, inputs: Inputs, oracle: Oracle) -> str | None:
    """Why `got` is outside opwire's budget, or too far from `given`, if it is."""
    right = oracle(inputs)
    if mismatch := compare(got, right, strict=True):
        return f"against opwire's reference, {mismatch.message}"
    if given is None:
        return None
    wanted = np.where(right.unspecified, widen(got), _overflowed(given, got))
    allowed = _allowance(right, given)
    fault = _beyond(got, wanted, allowed)
    if fault and _from_wider_inputs(inputs, given.dtype):
        fault = _beyond(got, wanted, allowed + _input_rounding(inputs, oracle, right))
    return fault and f"{fault}. The result agrees with opwire's reference: check the expected value"


def _allowance(right: Expected, given: Array) -> Array:
    """The result's budget and rounding, and as much again for the test's own arithmetic."""
    if right.dtype not in FLOATS:
        return np.zeros(())
    own = given.dtype if given.dtype in FLOATS else FLOAT64
    rounds = not right.exact or own != right.dtype
    allowed = 2 * right.budget + right.leeway + rounds * ulp(right.values, right.dtype) / 2
    # NumPy rounds every step of a float16 formula, and bfloat16 bits are truncated.
    steps = 2 if own == FLOAT16 else 1
    return np.asarray(allowed + rounds * steps * ulp(right.values, own))


def _overflowed(given: Array, got: Array) -> Array:
    """A wider expected value that the result's dtype cannot hold stands for an infinity."""
    if got.dtype not in FLOATS or given.dtype not in FLOATS:
        return widen(given)
    rounded = widen(narrow(widen(given), got.dtype))
    return np.where(np.isinf(rounded), rounded, widen(given))


def _from_wider_inputs(inputs: Inputs, given: DType) -> bool:
    """Whether the test may have worked out its answer before it rounded its inputs."""
    dtypes = {tensor.dtype for tensor in inputs if tensor is not None and tensor.dtype in FLOATS}
    if given not in FLOATS:
        return False
    return any(
        each == BFLOAT16 or format_of(each).digits < format_of(given).digits for each in dtypes
    )


def _input_rounding(inputs: Inputs, oracle: Oracle, right: Expected) -> Array:
    """How far the answer moves when the inputs move by an ulp."""
    spread = np.zeros(right.values.shape)
    with np.errstate(all="ignore"):
        for moved in _neighbours(inputs):
            spread = np.fmax(spread, np.abs(oracle(moved).values - right.values))
    return np.asarray(2 * spread)


def _neighbours(inputs: Inputs) -> Iterator[Inputs]:
    """Yields the inputs moved by an ulp: all one way, as by truncation, and then at random."""
    noise = Draw(FLOAT64, 0)

    def moved(tensor: Array | None, outwards: int) -> Array | None:
        if tensor is None or tensor.dtype not in FLOATS:
            return tensor
        values = widen(tensor)
        direction = outwards * np.sign(values) if outwards else noise.signs(values.shape)
        return narrow(values + direction * ulp(values, tensor.dtype), tensor.dtype)

    for outwards in (1, -1, *[0] * _NUDGES):
        yield [moved(tensor, outwards) for tensor in inputs]
