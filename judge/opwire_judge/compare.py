"""Holds one result against what the reference expects, element by element."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from opwire_kernels.dtypes import ALL_FLOATS, Array, is_narrow

from .allowances import FLUSH_SUBNORMALS, SIGNED_ZERO
from .catalogue.precision import format_of, nearest, ulp, widen
from .catalogue.records import Expected
from .systematic import systematic_errors

# So many distinct results, all rounded towards zero and none away, are no coincidence.
_TRUNCATION_EVIDENCE = 200

_DESCRIPTIONS = {
    "nan": "NaN is misplaced",
    "infinity": "an infinity is misplaced",
    "value": "the value is wrong",
    "flushed-subnormal": f'a subnormal was taken for zero (allow "{FLUSH_SUBNORMALS}" to accept)',
    "signed-zero": f'a zero has the wrong sign (allow "{SIGNED_ZERO}" to accept)',
    "truncated": "results are rounded towards zero, not to nearest",
}


@dataclass(frozen=True, slots=True)
class Mismatch:
    """How a result is wrong. Faults of dtype and shape have no worst element."""

    kind: str
    """Such as "value", "nan" or "systematic". The page on reports lists them all."""
    message: str
    index: tuple[int, ...] | None = None
    got: float | int | bool | None = None
    expected: float | int | bool | None = None
    error: float | None = None
    budget: float | None = None
    """All that the worst element was allowed, its final rounding included."""
    count: int = 0
    """How many elements are wrong, in any way."""
    total: int = 0


def compare(
    got: Array,
    expected: Expected,
    *,
    strict: bool,
    allow: Collection[str] = (),
    slack: float = 1.0,
) -> Mismatch | None:
    """The worst fault of `got`, or None. `strict` is for devices, which get no leeway."""
    if got.dtype.name != expected.dtype.name:
        return Mismatch("dtype", f"expected dtype {expected.dtype.name}, got {got.dtype.name}")
    if got.shape != expected.values.shape:
        return Mismatch("shape", f"expected shape {expected.values.shape}, got {got.shape}")
    found = widen(got.astype(expected.dtype, copy=False))
    with np.errstate(all="ignore"):
        faults = _faults(found, expected, strict, allow, slack)
        for kind, where in faults.items():
            if where.any():
                count = np.count_nonzero(np.any(list(faults.values()), axis=0))
                allowed = _allowed(expected, strict or kind == "truncated", slack)
                fault = _describe(kind, _DESCRIPTIONS[kind], where, found, expected, allowed)
                message = f"{fault.message} ({count} of {found.size} elements wrong)"
                return replace(fault, message=message, count=int(count))
        return _systematic(found, expected, strict, allow, slack)


def _systematic(
    found: Array, expected: Expected, strict: bool, allow: Collection[str], slack: float
) -> Mismatch | None:
    """The second test, of a result in which no single element is wrong."""
    if expected.statistics is None:
        return None
    judged, usual = _judged(expected, strict), expected.statistics.spread
    if FLUSH_SUBNORMALS in allow:
        # Flushing makes errors of one sign, and they are excused.
        is_flushed = (found == 0) & _may_be_subnormal(expected, strict, slack)
        judged = judged & ~is_flushed & _within(found, expected, strict, slack)
    for kind, text, where in systematic_errors(found, expected, judged, slack):
        return _describe(kind, text, where, found, expected, usual, "a usual one")
    return None


def error_ratios(got: Array, expected: Expected, *, strict: bool, slack: float = 1.0) -> Array:
    """Each element's error over its budget, for a result of the right shape.

    At most 1 where the value passes, infinite where nothing was allowed, NaN where not judged.
    """
    found = widen(got)
    with np.errstate(all="ignore"):
        ratios = _errors(found, expected) / _allowed(expected, strict, slack)
        # The verdict decides the side of 1: a tie rounded the wrong way is exactly on its budget.
        passing = np.where(np.isfinite(ratios), np.minimum(ratios, 1), 0.0)
        failing = np.where(ratios > 0, np.maximum(ratios, np.nextafter(1, 2)), np.inf)
        ratios = np.where(_within(found, expected, strict, slack), passing, failing)
    return np.where(_judged(expected, strict), ratios, np.nan)


def _faults(
    found: Array, expected: Expected, strict: bool, allow: Collection[str], slack: float
) -> dict[str, Array]:
    """Where each kind of fault is, the gravest kind first."""
    judged = _judged(expected, strict)
    wrong = judged & ~_within(found, expected, strict, slack)
    faults: dict[str, Array] = {}
    if wrong.any():
        flushed = wrong & _explained_by_flushing(found, expected, strict, slack)
        rest = wrong & ~flushed
        if expected.dtype in ALL_FLOATS:
            right = nearest(expected.values, expected.dtype)
            faults["nan"] = rest & (np.isnan(found) | np.isnan(right))
            faults["infinity"] = rest & (np.isinf(found) | np.isinf(right))
        faults["value"] = rest
        if FLUSH_SUBNORMALS not in allow:
            faults["flushed-subnormal"] = flushed
    if expected.dtype in ALL_FLOATS and SIGNED_ZERO not in allow:
        faults["signed-zero"] = judged & ~wrong & _wrong_zeros(found, expected, strict)
    if is_narrow(expected.dtype) and not strict and slack <= 1:
        faults["truncated"] = _truncated(found, expected, judged)
    return faults


def _judged(expected: Expected, strict: bool) -> Array:
    return ~expected.unspecified if strict else ~(expected.unspecified | expected.places_only)


def _radius(expected: Expected, strict: bool, slack: float) -> Array:
    """The error allowed before the final rounding. `slack` multiplies that rounding too."""
    budget = expected.budget if strict else expected.budget + expected.leeway
    if slack == 1 or expected.exact:
        return budget
    rounding = ulp(expected.values, expected.dtype) / 2
    return np.asarray(np.maximum(slack * budget + (slack - 1) * rounding, 0.0))


def _allowed(expected: Expected, strict: bool, slack: float) -> Array:
    if expected.dtype not in ALL_FLOATS or expected.exact:
        return expected.budget
    return np.asarray(_radius(expected, strict, slack) + ulp(expected.values, expected.dtype) / 2)


def _within(found: Array, expected: Expected, strict: bool, slack: float) -> Array:
    """Where `found` is the rounding of some number within the budget."""
    values = expected.values
    if expected.dtype not in ALL_FLOATS:
        return np.asarray(_errors(found, expected) <= expected.budget)
    radius = _radius(expected, strict, slack)
    passed = np.asarray((np.abs(found - values) <= radius) | (found == values))
    if not passed.all():
        rest = ~passed
        value, result = values[rest], found[rest]
        low = nearest(value - radius[rest], expected.dtype)
        high = nearest(value + radius[rest], expected.dtype)
        passed[rest] = (low <= result) & (result <= high) | np.isnan(value) & np.isnan(result)
    return passed


def _explained_by_flushing(found: Array, expected: Expected, strict: bool, slack: float) -> Array:
    """Where `found` is right if subnormal inputs, intermediates or outputs count as zero."""
    explained = np.zeros(found.shape, bool)
    for answer in (expected, *expected.flushed()):
        explained |= ~_judged(answer, strict) | _within(found, answer, strict, slack)
        if answer.dtype in ALL_FLOATS:
            explained |= (found == 0) & _may_be_subnormal(answer, strict, slack)
    return explained


def _may_be_subnormal(expected: Expected, strict: bool, slack: float) -> Array:
    least = np.abs(expected.values) - _radius(expected, strict, slack)
    return np.asarray(least < format_of(expected.dtype).normal)


def _wrong_zeros(found: Array, expected: Expected, strict: bool) -> Array:
    fixed = expected.signed_zero | (strict & expected.signed_zero_on_places)
    return np.asarray(fixed & (found == 0) & (np.signbit(found) != np.signbit(expected.values)))


def _truncated(found: Array, expected: Expected, judged: Array) -> Array:
    """Finds results that are all rounded towards zero, which a candidate's leeway would hide."""
    none = np.zeros(found.shape, bool)
    if found.size < _TRUNCATION_EVIDENCE or not expected.leeway.any():
        return none
    size, form = np.abs(expected.values), format_of(expected.dtype)
    usable = judged & (size >= form.normal) & (size <= form.largest)
    shortfall = (size - np.abs(found))[usable]
    gap, budget = ulp(size[usable], expected.dtype), expected.budget[usable]
    if not np.all((shortfall >= -budget) & (shortfall <= gap + budget)):
        return none
    cut = usable & ~_within(found, expected, True, 1.0)
    return cut if np.unique(size[cut]).size >= _TRUNCATION_EVIDENCE else none


def _errors(found: Array, expected: Expected) -> Array:
    values = expected.values
    if expected.dtype in ALL_FLOATS:
        return np.asarray(np.abs(found - values))
    # Unsigned subtraction is exact, where int64 would overflow and float64 would round.
    high, low = np.maximum(found, values), np.minimum(found, values)
    return np.asarray(high.astype(np.uint64) - low.astype(np.uint64), np.float64)


def _describe(
    kind: str,
    text: str,
    where: Array,
    found: Array,
    expected: Expected,
    allowed: Array,
    measure: str = "a budget",
) -> Mismatch:
    errors = _errors(found, expected)
    badness = errors / allowed if allowed.any() else errors
    worst = np.argmax(np.where(where, np.nan_to_num(badness), -1.0))
    index = tuple(int(at) for at in np.unravel_index(worst, found.shape))
    got, right = found[index].item(), expected.values[index].item()
    error, budget = float(errors[index]), float(allowed[index])
    message = f"{text}: got {got!r}, expected {right!r} at {list(index)}"
    if 0 < error < np.inf:
        message += f", error {error:.3g} against {measure} of {budget:.3g}"
    return Mismatch(kind, message, index, got, right, error, budget, int(where.sum()), found.size)
