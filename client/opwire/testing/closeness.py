"""Whether a result is near other values, and if not, where it is furthest from them."""

from collections.abc import Sequence

import numpy as np

from opwire_judge.catalogue import Expected
from opwire_judge.catalogue.precision import format_of, nearest, widen
from opwire_judge.compare import compare
from opwire_kernels.dtypes import Array, DType

from .tensors import is_float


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


def over_budget(got: Array, right: Expected) -> str | None:
    mismatch = compare(got, right, strict=True)
    return f"against opwire's reference, {mismatch.message}" if mismatch else None


def off_reference(got: Array, right: Expected, allowed: Array) -> str | None:
    fault = beyond(got, right.values, allowed, right.unspecified)
    return fault and f"against opwire's reference, {fault}"


def unlike(got: Array, shape: Sequence[int]) -> str | None:
    return None if got.shape == shape else f"expected shape {shape}, got {got.shape}"
