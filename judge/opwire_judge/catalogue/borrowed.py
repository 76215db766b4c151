"""Expectations from a user's own float64 function, on the cases of a similar op.

Nothing is known of the function's formula, so its budget has three parts: a few library calls'
worth of error in the result; what an error of a few ulps in the inputs would do to the result;
and the budget of the op whose cases it borrows, which knows about sums and underflow.
"""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from opwire_kernels.dtypes import ALL_FLOATS, FLOAT64, Array, as_dtype, is_narrow
from opwire_kernels.errors import InvalidArgument
from opwire_kernels.program import Attrs

from .evaluate import Inputs, data_dtype, expect_gradients, expect_results, settle
from .families import lookup
from .precision import Precision, format_of
from .records import Estimate, Expected, Upstream, per_result
from .samples.draw import Draw

_LIBRARY_CALLS = 3
_INPUT_STEPS = 4
_PROBES = 3

Results = list[Array | None]


def expect_from(
    function: Callable[..., Any], op: str, inputs: Inputs, attrs: Attrs, allow: Collection[str] = ()
) -> list[Expected | None]:
    """What `function(*inputs, **attrs)` gives in float64, as an expectation for each result."""
    reference = lookup(op)
    dtype = data_dtype(reference, inputs)
    models = expect_results(op, inputs, attrs, allow)

    def call(tensors: list[Any]) -> Results:
        found = reference.results(_called(function, op, tensors, attrs))
        if len(found) != len(models):
            raise TypeError(f"expected {len(models)} results, got {len(found)}")
        if any(each is None for each in found):
            raise TypeError("expected a tensor as the result, got None")
        return list(map(np.asarray, found))

    def estimate(precision: Precision, tensors: list[Any]) -> list[Estimate | None]:
        return _estimates(call, op, precision, tensors, models, 0.0)

    return settle(estimate, dtype, inputs, allow)


def expect_gradients_from(
    function: Callable[..., Any],
    op: str,
    inputs: Inputs,
    attrs: Attrs,
    grad_output: Upstream,
    allow: Collection[str] = (),
) -> list[Expected | None]:
    """The same for `function(grad_output, *inputs, **attrs)`, which gives a gradient per input."""
    reference, grads = lookup(op), per_result(grad_output)
    dtype = data_dtype(reference, inputs)
    models = expect_gradients(op, inputs, attrs, grad_output, allow)

    def call(tensors: list[Any]) -> Results:
        upstream = reference.upstream(tensors[: len(grads)])
        found = _called(functools.partial(function, upstream), op, tensors[len(grads) :], attrs)
        found = list(found) if isinstance(found, list | tuple) else [found]
        if len(found) < len(inputs):
            raise InvalidArgument(
                f"{op}: expected {len(inputs)} gradients from reference_vjp, got {len(found)}"
            )
        pairs = zip(found, models, strict=False)
        return [None if each is None or not model else np.asarray(each) for each, model in pairs]

    def estimate(precision: Precision, tensors: list[Any]) -> list[Estimate | None]:
        # A derivative usually has terms near 1 that cancel, such as `1 - y * y`.
        sizes = (np.abs(each) for each in tensors[: len(grads)] if each is not None)
        terms = sum(sizes) if reference.elementwise else 0.0
        return _estimates(call, op, precision, tensors, models, terms, gradient=True)

    return settle(estimate, dtype, [*grads, *inputs], allow)


def _called(function: Callable[..., Any], op: str, tensors: list[Any], attrs: Attrs) -> Any:
    """Copies the tensors, since the function may write to them."""
    copies = [None if each is None else np.array(each) for each in tensors]
    positional, named = lookup(op).arguments(copies)
    return function(*positional, **named, **attrs)


def _estimates(
    call: Callable[[list[Any]], Results],
    op: str,
    precision: Precision,
    tensors: list[Any],
    models: Sequence[Expected | None],
    terms: Array | float,
    gradient: bool = False,
) -> list[Estimate | None]:
    results = call(tensors)
    if not precision.is_float:
        return [_exact(each, model) for each, model in zip(results, models, strict=True)]
    shifts = _sensitivities(call, tensors, results, _INPUT_STEPS * precision.step)
    half = format_of(precision.dtype).unit * (is_narrow(precision.dtype))
    estimates: list[Estimate | None] = []
    for result, model, shift in zip(results, models, shifts, strict=True):
        if result is None or model is None or result.dtype.kind in "biu":
            estimates.append(_exact(result, model))
            continue
        values = result.astype(FLOAT64)
        size = np.abs(values) + (terms if np.shape(terms) == values.shape else 0.0)
        budget = size * (_LIBRARY_CALLS * precision.function) + shift + 4 * precision.tiny
        leeway = precision.stored(values, values)
        if gradient:
            leeway = leeway + budget * (half / precision.function)
        unspecified = ~np.isfinite(values) & (gradient or _has_infinity(op, tensors, values))
        if model.values.shape == values.shape and model.dtype in ALL_FLOATS:
            share = _share(values, model, lookup(op).elementwise)
            budget, leeway = budget + 2 * share * model.budget, leeway + share * model.leeway
            leeway = np.where(model.places_only, np.inf, leeway)
            unspecified = unspecified | model.unspecified
        dtype = model.dtype if model.dtype in ALL_FLOATS else None
        estimates.append(Estimate(values, budget, leeway, dtype, unspecified=unspecified))
    return estimates


def _exact(result: Array | None, model: Expected | None) -> Estimate | None:
    """The estimate for a function that takes integers, or gives integers or truth values."""
    if result is None or model is None:
        return None
    own_dtype = result.dtype.kind == "b"
    if model.dtype in ALL_FLOATS and not own_dtype:
        return Estimate(result.astype(FLOAT64), dtype=model.dtype)
    dtype = as_dtype(result.dtype) if own_dtype else model.dtype
    return Estimate(result.astype(dtype), dtype=dtype)


def _sensitivities(
    call: Callable[[list[Any]], Results], tensors: list[Any], results: Results, relative: float
) -> list[Any]:
    """How far each result moves when the inputs do. A jump, seen on one side only, is left out."""
    draw = Draw(FLOAT64, 0)
    shifts: list[Any] = [0.0] * len(results)
    floats = [each is not None and each.dtype == FLOAT64 for each in tensors]
    for _ in range(_PROBES):
        nudges = [
            each * draw.signs(each.shape) * relative if is_float else None
            for each, is_float in zip(tensors, floats, strict=True)
        ]
        above, below = (call(_nudged(tensors, nudges, side)) for side in (1, -1))
        for position, (result, up, down) in enumerate(zip(results, above, below, strict=True)):
            if result is not None and result.dtype.kind == "f":
                shift = np.fmin(np.abs(up - result), np.abs(down - result))
                shifts[position] = np.fmax(shifts[position], shift)
    return shifts


def _nudged(tensors: list[Any], nudges: list[Any], side: int) -> list[Any]:
    pairs = zip(tensors, nudges, strict=True)
    return [each if nudge is None else each + side * nudge for each, nudge in pairs]


def _has_infinity(op: str, tensors: list[Any], values: Array) -> Any:
    """Where NaN may be an accident of the user's formula, as `-inf * 0` is."""
    infinite = [np.isinf(each) for each in tensors if each is not None]
    if lookup(op).elementwise:
        return np.isnan(values) & np.any(np.broadcast_arrays(*infinite), axis=0)
    return np.isnan(values) & any(each.any() for each in infinite)


def _share(values: Array, model: Expected, elementwise: bool) -> Any:
    """How much of the borrowed budget suits results of this size."""
    own, other = np.abs(values), np.abs(model.values)
    if elementwise:
        return np.fmin(np.maximum(own, model.budget) / other, 1.0)
    finite = np.isfinite(own) & np.isfinite(other)
    ratio = own[finite].sum() / other[finite].sum()
    return max(float(ratio), 1.0) if np.isfinite(ratio) else 1.0
