"""The shifted exponentials on which softmax, logsumexp, the loss and attention are built."""

from typing import Any

import numpy as np

from opwire_kernels.dtypes import Array

from ..inexact import Axes, Inexact
from ..precision import Precision
from ..records import Bound
from ..samples.reductions import AxisSamples, for_exponentials
from ..shortcuts import fast_function


def exponentials(x: Inexact, peak: Array) -> tuple[Inexact, Inexact]:
    """`x - peak` and its exponential. The second step allows for `exp2` of a scaled argument."""
    precision = x.precision
    gap = x.value - peak
    error = np.where(np.isinf(gap), 0.0, x.error + np.abs(gap) * (2 * precision.step))
    weights = np.exp(gap)
    # Every library gives exp(0) exactly.
    library = np.where(x.is_exact & (gap == 0), precision.step, precision.function)
    weight_error = np.exp(gap + error) * (1 + library) - weights + 4 * precision.tiny
    weight_error = weight_error + fast_function(precision, "exp", gap, weights)
    return Inexact(precision, gap, error), Inexact(precision, weights, weight_error)


def peak_of(x: Array, axes: Axes) -> Array:
    return np.asarray(np.max(x, axes, keepdims=True, initial=-np.inf))


def probabilities(x: Inexact, axes: Axes) -> Inexact:
    _, weights = exponentials(x, peak_of(x.value, axes))
    return weights * (1.0 / weights.sum(axes))


def logarithms(precision: Precision, x: Array, axes: Axes) -> tuple[Inexact, Inexact]:
    """The log-probabilities, and the log of the shifted sum that they are taken from."""
    gap, weights = exponentials(Inexact(precision.wide, x), peak_of(x, axes))
    log_total = weights.sum(axes).apply(np.log)
    return gap - log_total, log_total


def log_leeway(precision: Precision, log_total: Array) -> Any:
    """PyTorch stores the sum, and then its logarithm, in the half type."""
    total = np.exp(log_total)
    overflow = np.where(total > precision.stepwise.largest, np.inf, 0.0)
    return precision.stored(np.ones_like(total), log_total) + overflow


def saved_probabilities(precision: Precision, x: Array, axes: Axes) -> tuple[Inexact, Bound]:
    """As a backward pass has them: the exponential of the stored log-probabilities.

    With them comes the relative error that a row shares, from the stored logarithm of its sum.
    """
    y, log_total = logarithms(precision, x, axes)
    shared = 0.0 if precision == precision.wide else log_leeway(precision, log_total.value)
    return y.loosened(shared).saved(precision).apply(np.exp), shared


SOFTMAX_ROWS = AxisSamples(
    for_exponentials, reduces=False, empty="places", longest=2**18, millions=[2**20]
)
