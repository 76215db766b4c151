"""Turns a reference's estimates into expectations, for any valid call."""

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from opwire_kernels.dtypes import ALL_FLOATS, Array, DType, as_dtype, is_half, is_narrow
from opwire_kernels.errors import InvalidArgument, UnsupportedDtype
from opwire_kernels.program import Attrs, Shape

from .families import lookup
from .precision import Precision, flush_subnormals, widen
from .records import Estimate, Expected, Reference, Upstream, per_result
from .statistics import error_statistics

Inputs: TypeAlias = Sequence[Array | None]
Estimator: TypeAlias = Callable[[Precision, list[Any]], Sequence[Estimate | None]]
"""Estimates every result, given a precision and widened tensors."""


def expect_results(
    op: str, inputs: Inputs, attrs: Attrs, allow: Collection[str] = (), typical: bool = False
) -> list[Expected]:
    """What each of `op`'s results must be. `inputs` are flat, with None for an absent one.

    The budgets take in what `allow` excuses. The answers to a `typical` case have statistics.
    """
    reference, inputs = lookup(op), _native(inputs)
    dtype = data_dtype(reference, inputs)

    def estimate(precision: Precision, tensors: list[Any]) -> list[Estimate]:
        with _checked(op):
            return _forward(reference, precision, tensors, complete(reference, attrs))

    return [each for each in settle(estimate, dtype, inputs, allow, typical) if each]


def expect(op: str, inputs: Inputs, attrs: Attrs, result: int = 0) -> Expected:
    """What one of `op`'s results must be."""
    return expect_results(op, inputs, attrs)[result]


def expect_gradients(
    op: str,
    inputs: Inputs,
    attrs: Attrs,
    grad_output: Upstream,
    allow: Collection[str] = (),
    typical: bool = False,
) -> list[Expected | None]:
    """One expectation per entry of `inputs`; None where that is absent or not floating point."""
    reference, inputs = lookup(op), _native(inputs)
    dtype = data_dtype(reference, inputs)
    grads = _checked_upstream(op, result_specs(op, inputs, attrs), per_result(grad_output))
    if dtype not in ALL_FLOATS or all(each is None for each in grads):
        return [_no_gradient(each) for each in inputs]

    def estimate(precision: Precision, tensors: list[Any]) -> Sequence[Estimate | None]:
        with _checked(op):
            found = _gradients(
                reference, precision, tensors, len(grads), complete(reference, attrs)
            )
        pairs = zip(found, inputs, strict=False)
        return [
            each if each is None or x is None else replace(each, dtype=x.dtype) for each, x in pairs
        ]

    return settle(estimate, dtype, _native([*grads, *inputs]), allow, typical)


def result_specs(op: str, inputs: Inputs, attrs: Attrs) -> Sequence[tuple[Shape, DType]]:
    """The shape and dtype of each of a call's results."""
    specs = tuple(None if each is None else (each.shape, each.dtype) for each in inputs)
    plain = tuple((name, _plain(attrs[name])) for name in attrs)
    if not lookup(op).elementwise:
        return _specs_on_zeros(op, specs, plain)
    scalars = _specs_on_zeros(op, tuple(each and ((), each[1]) for each in specs), plain)
    with _checked(op):
        shape = np.broadcast_shapes(*(each[0] for each in specs if each))
    return [(shape, dtype) for _, dtype in scalars]


def _checked_upstream(op: str, specs: Sequence[tuple[Shape, DType]], grads: Inputs) -> Inputs:
    """The upstream gradients, with None for each result that is not a float."""
    if len(grads) != len(specs):
        raise InvalidArgument(f"{op}: expected {len(specs)} of grad_output, got {len(grads)}")
    pairs = list(zip(specs, grads, strict=True))
    for (shape, dtype), grad in pairs:
        found = None if grad is None else grad.shape
        if found != shape and (grad is not None or dtype in ALL_FLOATS):
            raise InvalidArgument(f"{op}: expected grad_output of shape {shape}, got {found}")
    return [grad if dtype in ALL_FLOATS else None for (_, dtype), grad in pairs]


def data_dtype(reference: Reference, inputs: Inputs) -> DType:
    """The one dtype of an op's data tensors."""
    dtypes = {as_dtype(each.dtype) for each in inputs[reference.data] if each is not None}
    if len(dtypes) != 1:
        found = ", ".join(sorted(each.name for each in dtypes)) or "no tensor"
        raise InvalidArgument(f"{reference.name}: expected data of one dtype, got {found}")
    (dtype,) = dtypes
    if dtype not in reference.dtypes:
        names = ", ".join(each.name for each in reference.dtypes)
        raise UnsupportedDtype(f"{reference.name}: expected one of {names}, got {dtype.name}")
    return dtype


def complete(reference: Reference, attrs: Attrs) -> dict[str, Any]:
    """Every attribute, as a plain value."""
    return reference.defaults | {name: _plain(value) for name, value in attrs.items()}


def settle(
    estimate: Estimator,
    dtype: DType,
    tensors: Inputs,
    allow: Collection[str],
    typical: bool = False,
) -> list[Expected | None]:
    """Turns each estimate into an expectation, which can also be had with subnormals flushed."""

    def attempt(flush: bool, flush_inputs: bool) -> Sequence[Estimate | None]:
        wide = [_widened(each, flush_inputs) for each in tensors]
        with np.errstate(all="ignore"):
            return estimate(Precision.of(dtype, flush, allow), wide)

    @functools.cache
    def flushed_attempts() -> list[Sequence[Estimate | None]]:
        return [attempt(True, False), attempt(True, True)] if dtype in ALL_FLOATS else []

    def flushed(position: int) -> list[Expected]:
        estimates = (each[position] for each in flushed_attempts())
        return [_expected(each, dtype) for each in estimates if each]

    def answer(position: int, found: Estimate) -> Expected:
        expected = replace(_expected(found, dtype), flushed=functools.partial(flushed, position))
        if not (typical and is_half(expected.dtype) and expected.values.size):
            return expected
        with np.errstate(all="ignore"):
            return replace(expected, statistics=error_statistics(expected, found.shared))

    found = enumerate(attempt(False, False))
    return [answer(position, each) if each else None for position, each in found]


def _forward(
    reference: Reference, precision: Precision, tensors: list[Any], attrs: Attrs
) -> list[Estimate]:
    """Estimates each result, and leaves it unspecified where the finite inputs can overflow."""
    estimates = list(per_result(reference.forward(precision, *tensors, **attrs)))
    if reference.elementwise or all(
        each.exact or np.isfinite(each.values).all() for each in estimates
    ):
        return estimates
    finite = [None if each is None else np.where(np.isfinite(each), each, 1) for each in tensors]
    largest = max(np.abs(each).max(initial=0) for each in finite if each is not None)
    if largest < precision.largest**0.25:
        return estimates
    tamed = per_result(reference.forward(precision, *finite, **attrs))
    return [
        replace(each, unspecified=each.unspecified | ~np.isfinite(other.budget))
        for each, other in zip(estimates, tamed, strict=True)
    ]


def _gradients(
    reference: Reference, precision: Precision, tensors: list[Any], results: int, attrs: Attrs
) -> Sequence[Estimate | None]:
    """`tensors` are an upstream gradient for each of the `results`, and then the inputs."""
    assert reference.gradient is not None
    upstream, inputs = reference.upstream(tensors[:results]), tensors[results:]
    void = not reference.elementwise and not all(
        np.isfinite(each).all()
        for at, each in enumerate(tensors, -results)
        if each is not None and at not in reference.named_inputs
    )
    estimates = reference.gradient(precision, upstream, *inputs, **attrs)[: len(inputs)]
    coarse = estimates
    if is_narrow(precision.dtype):
        # Frameworks build a backward pass from ordinary ops, each of which rounds to the half type.
        coarse = reference.gradient(precision.stepwise, upstream, *inputs, **attrs)
    return [
        None
        if fine is None or rough is None
        else replace(
            fine,
            leeway=fine.leeway if rough is fine else rough.budget + rough.leeway,
            unspecified=fine.unspecified | void | ~np.isfinite(fine.values),
            places_only=rough.places_only,
            shared=rough.shared,
        )
        for fine, rough in zip(estimates, coarse, strict=False)
    ]


def _expected(estimate: Estimate, dtype: DType) -> Expected:
    """Fills in an estimate. A finite value with no finite bound becomes unspecified."""
    dtype = estimate.dtype or dtype
    values = np.asarray(estimate.values, np.float64 if dtype in ALL_FLOATS else dtype)

    def spread(field: Any) -> Array:
        return np.broadcast_to(field, values.shape)

    def bounded(bound: Any, void: Any) -> tuple[Array, Array]:
        known = np.isfinite(bound)
        if not known.all():
            bound, void = np.where(known, bound, 0.0), void | (~known & np.isfinite(values))
        return spread(bound), spread(void)

    budget, unspecified = bounded(estimate.budget, estimate.unspecified)
    leeway, places_only = bounded(estimate.leeway, estimate.places_only)
    zeros = spread(estimate.signed_zero), spread(estimate.signed_zero_on_places)
    return Expected(values, dtype, budget, leeway, estimate.exact, unspecified, places_only, *zeros)


def _no_gradient(tensor: Array | None) -> Expected | None:
    if tensor is None or tensor.dtype not in ALL_FLOATS:
        return None
    return _expected(Estimate(np.zeros(tensor.shape), exact=True), tensor.dtype)


@functools.lru_cache(maxsize=512)
def _specs_on_zeros(
    op: str, specs: tuple[tuple[Shape, DType] | None, ...], attrs: tuple[tuple[str, Any], ...]
) -> tuple[tuple[Shape, DType], ...]:
    results = expect_results(op, [each and np.zeros(*each) for each in specs], dict(attrs))
    return tuple((each.values.shape, each.dtype) for each in results)


def _native(tensors: Inputs) -> list[Array | None]:
    return [None if each is None else np.asarray(each, as_dtype(each.dtype)) for each in tensors]


def _widened(tensor: Array | None, flush: bool) -> Array | None:
    if tensor is None:
        return None
    wide = widen(tensor)
    return flush_subnormals(wide, tensor.dtype) if flush and tensor.dtype in ALL_FLOATS else wide


def _plain(value: Any) -> Any:
    """An attribute as Python scalars and tuples."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return tuple(map(_plain, value)) if isinstance(value, list | tuple | range) else value


@contextmanager
def _checked(op: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, IndexError, OverflowError, AttributeError) as error:
        raise InvalidArgument(f"{op}: not a valid call: {error}") from error
