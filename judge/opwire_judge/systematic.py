"""The second test of a result: its errors, taken together, must be small and unbiased.

A budget has to hold for the unluckiest element, so it lets through an error that is small and
everywhere. Such an error shows against the size that errors usually have.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from opwire_kernels.dtypes import Array, is_narrow

from .catalogue.precision import format_of, ulp
from .catalogue.records import ErrorStatistics, Expected
from .catalogue.statistics import row_sums

LEAST_ROW = 16
"""Shorter rows say too little to be judged by themselves."""

_RMS_LIMIT = 2.5
_FEW_ELEMENTS = 1.5
"""The limit widens by this over the square root of the number of independent errors."""
_OUTLIER = 8.0
"""An error counts as at most this many times its usual size: lone ones are the first test's."""
_TRUNCATION_EVIDENCE = 200
_FAR = 0.55


class SystematicError(NamedTuple):
    """What is wrong with a result's errors as a whole."""

    kind: str
    text: str
    where: Array
    """The elements that it concerns."""


def systematic_errors(
    found: Array, expected: Expected, judged: Array, slack: float
) -> Iterator[SystematicError]:
    """Looks at the `judged` elements of a result, each of which is within its budget."""
    statistics = expected.statistics
    if statistics is None or not found.size:
        return
    usable = judged & np.isfinite(found - expected.values) & (statistics.spread > 0)
    usable &= np.isfinite(statistics.spread)
    values, errors = (np.where(usable, x, 0.0) for x in (expected.values, found - expected.values))
    if is_narrow(expected.dtype) and slack <= 1:
        yield from _truncation(values, errors, expected)
    yield from _scale(values, errors, usable, expected.values, statistics, slack)
    yield from _size(np.where(usable, errors / statistics.spread, 0.0), usable, statistics, slack)


def _scale(
    values: Array,
    errors: Array,
    usable: Array,
    every_value: Array,
    statistics: ErrorStatistics,
    slack: float,
) -> Iterator[SystematicError]:
    """The regression of the errors on the right values shows a factor that all of them share.

    A limit is weighted by the largest values, so it holds only where those are `usable`.
    """
    peaks, due = _row_peaks(values), _row_peaks(every_value) / 2
    # Scaled, so that the squares of float64 values cannot overflow.
    scaled = values / (peaks.max() or 1.0)
    along, weight = row_sums(errors * scaled), row_sums(values * scaled)
    slope = along.sum() / weight.sum()
    if peaks.max() >= due.max() and abs(slope) > statistics.slope * slack:
        yield SystematicError("systematic", f"the result is {_off(slope)} as a whole", usable)
    elif values.ndim > 1 and values.shape[-1] >= LEAST_ROW:
        slopes = np.where(peaks >= due, along / weight, 0.0)
        # A row of zeros, or of values whose squares underflow, has no slope.
        excess = np.nan_to_num(np.abs(slopes) / (statistics.row_slopes * slack), posinf=0)
        if excess[row := int(excess.argmax())] > 1:
            text = f"a whole row is {_off(slopes[row])}"
            yield SystematicError("systematic", text, _only_row(usable, row))


def _row_peaks(x: Array) -> Array:
    """Each row's largest finite size."""
    return np.ravel(np.atleast_1d(np.where(np.isfinite(x), np.abs(x), 0.0)).max(-1))


def _size(
    scores: Array, usable: Array, statistics: ErrorStatistics, slack: float
) -> Iterator[SystematicError]:
    """`scores` are the errors in units of their usual size."""
    if not (count := np.count_nonzero(usable)):
        return
    squares = np.square(scores / slack)
    rms = math.sqrt(np.minimum(squares, _OUTLIER**2).sum() / count)
    independent = max(1.0, min(float(count), statistics.independent))
    if rms > _RMS_LIMIT * (1 + _FEW_ELEMENTS / math.sqrt(independent)):
        size = math.sqrt(squares.sum() / count) * slack
        text = f"errors are {size:.3g} times their usual size all over the result"
        yield SystematicError("systematic", text, usable)
    elif scores.ndim > 1 and scores.shape[-1] >= LEAST_ROW:
        rows = np.sqrt(row_sums(squares) / scores.shape[-1])
        if rows[row := int(rows.argmax())] > statistics.row_size:
            text = f"errors are {rows[row] * slack:.3g} times their usual size all along a row"
            yield SystematicError("systematic", text, _only_row(usable, row))


def _truncation(values: Array, errors: Array, expected: Expected) -> Iterator[SystematicError]:
    """Nearly every result lies within one step below its value, and many by more than half."""
    form, size = format_of(expected.dtype), np.abs(values)
    usable = (size >= form.normal) & (size <= form.largest)
    if np.count_nonzero(usable) < _TRUNCATION_EVIDENCE:
        return
    steps = np.where(usable, -np.sign(values) * errors / ulp(size, expected.dtype), np.nan)
    if not _are_cut(steps[usable]):
        return
    # Elements that share a result have often shared their roundings too, so they count as one.
    _, distinct = np.unique((values + errors)[usable], return_index=True)
    if distinct.size >= _TRUNCATION_EVIDENCE / 4 and _are_cut(steps[usable][distinct]):
        text = "results are rounded towards zero, not to nearest"
        yield SystematicError("truncated", text, steps > _FAR)


def _are_cut(steps: Array) -> bool:
    """`steps` say how far below its value each result lies."""
    return bool(np.mean((steps >= -0.02) & (steps <= 1.02)) > 0.98 and np.mean(steps > _FAR) > 0.3)


def _off(slope: float) -> str:
    return f"{abs(slope) * 100:.2g}% too {'large' if slope > 0 else 'small'}"


def _only_row(usable: Array, row: int) -> Array:
    rows = np.arange(usable.size // usable.shape[-1]).reshape(*usable.shape[:-1], 1)
    return np.asarray(usable & (rows == row))
