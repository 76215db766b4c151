"""Turns a reference's estimates into expectations, for any valid call."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from opwire_kernels.dtypes import FLOATS, Array, DType, as_dtype, is_narrow
from opwire_kernels.errors import InvalidArgument, UnsupportedDtype
from opwire_kernels.program import Attrs, Shape

from .families import lookup
from .precision import Precision, flush_subnormals, widen
from .records import Estimate, Expected, Reference

Inputs: TypeAlias = Sequence[Array | None]
Estimator: TypeAlias = Callable[[Precision, list[Any]], Sequence[Estimate | None]]
"""Estimates every result, given a precision and widened tensors."""


def expect(op: str, inputs: Inputs, attrs: Attrs) -> Expected:
    """What `op` must give. `inputs` are flat, with None for an absent one."""
    reference, inputs = lookup(op), _native(inputs)
    dtype = data_dtype(reference, inputs)

    def estimate(precision: Precision, tensors: list[Any]) -> list[Estimate]:
        with _checked(op):
            return [_forward(reference, precision, tensors, complete(reference, attrs))]

    (expected,) = settle(estimate, dtype, inputs)
    assert expected is not None
    return expected


def expect_gradients(
    op: str, inputs: Inputs, attrs: Attrs, grad_output: Array
) -> list[Expected | None]:
    """One expectation per entry of `inputs`; None where that is absent or not floating point."""
    reference, inputs = lookup(op), _native(inputs)
    dtype = data_dtype(reference, inputs)
    shape, result_dtype = result_spec(op, inputs, attrs)
    if grad_output.shape != shape:
        raise InvalidArgument(
            f"{op}: expected grad_output of shape {shape}, got {grad_output.shape}"
        )
    if dtype not in FLOATS or result_dtype not in FLOATS:
        return [_no_gradient(each) for each in inputs]

    def estimate(precision: Precision, tensors: list[Any]) -> Sequence[Estimate | None]:
        with _checked(op):
            return _gradients(reference, precision, tensors, complete(reference, attrs))

    return settle(estimate, dtype, _native([grad_output, *inputs]))


def result_spec(op: str, inputs: Inputs, attrs: Attrs) -> tuple[Shape, DType]:
    """The shape and dtype of a call's result."""
    specs = tuple(None if each is None else (each.shape, each.dtype) for each in inputs)
    if not lookup(op).elementwise:
        return _spec_on_zeros(op, specs, tuple((name, _plain(attrs[name])) for name in attrs))
    scalars = tuple(each and ((), each[1]) for each in specs)
    _, dtype = _spec_on_zeros(op, scalars, tuple((name, _plain(attrs[name])) for name in attrs))
    with _checked(op):
        return np.broadcast_shapes(*(each[0] for each in specs if each)), dtype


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


def settle(estimate: Estimator, dtype: DType, tensors: Inputs) -> list[Expected | None]:
    """Each estimate as an expectation, which can also say what flushing subnormals would give."""

    def attempt(flush: bool, flush_inputs: bool) -> Sequence[Estimate | None]:
        wide = [_widened(each, flush_inputs) for each in tensors]
        with np.errstate(all="ignore"):
            return estimate(Precision.of(dtype, flush), wide)

    @functools.cache
    def flushed_attempts() -> list[Sequence[Estimate | None]]:
        return [attempt(True, False), attempt(True, True)] if dtype in FLOATS else []

    def flushed(position: int) -> list[Expected]:
        estimates = (each[position] for each in flushed_attempts())
        return [_expected(each, dtype) for each in estimates if each]

    return [
        None
        if each is None
        else replace(_expected(each, dtype), flushed=functools.partial(flushed, position))
        for position, each in enumerate(attempt(False, False))
    ]


def _forward(
    reference: Reference, precision: Precision, tensors: list[Any], attrs: Attrs
) -> Estimate:
    """A result that is not finite is open to doubt where the finite inputs alone can overflow."""
    estimate = reference.forward(precision, *tensors, **attrs)
    if reference.elementwise or estimate.exact or np.isfinite(estimate.values).all():
        return estimate
    finite = [None if each is None else np.where(np.isfinite(each), each, 1) for each in tensors]
    largest = max(np.abs(each).max(initial=0) for each in finite if each is not None)
    if largest < precision.largest**0.25:
        return estimate
    overflows = ~np.isfinite(reference.forward(precision, *finite, **attrs).budget)
    return replace(estimate, unspecified=estimate.unspecified | overflows)


def _gradients(
    reference: Reference, precision: Precision, tensors: list[Any], attrs: Attrs
) -> Sequence[Estimate | None]:
    assert reference.gradient is not None
    inputs = tensors[1:]
    void = not reference.elementwise and not all(
        np.isfinite(each).all() for each in tensors if each is not None
    )
    estimates = reference.gradient(precision, *tensors, **attrs)[: len(inputs)]
    coarse = estimates
    if is_narrow(precision.dtype):
        # Frameworks build a backward pass from ordinary ops, each of which rounds to the half type.
        coarse = reference.gradient(precision.stepwise, *tensors, **attrs)
    return [
        None
        if fine is None or rough is None
        else replace(
            fine,
            leeway=fine.leeway if rough is fine else rough.budget + rough.leeway,
            unspecified=fine.unspecified | void | ~np.isfinite(fine.values),
            places_only=rough.places_only,
        )
        for fine, rough in zip(estimates, coarse, strict=False)
    ]


def _expected(estimate: Estimate, dtype: DType) -> Expected:
    """Where the value is finite and its bound is not, a sound kernel may have overflowed."""
    dtype = estimate.dtype or dtype
    values = np.asarray(estimate.values, np.float64 if dtype in FLOATS else dtype)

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
    if tensor is None or tensor.dtype not in FLOATS:
        return None
    return _expected(Estimate(np.zeros(tensor.shape), exact=True), tensor.dtype)


@functools.lru_cache(maxsize=512)
def _spec_on_zeros(
    op: str, specs: tuple[tuple[Shape, DType] | None, ...], attrs: tuple[tuple[str, Any], ...]
) -> tuple[Shape, DType]:
    expected = expect(op, [each and np.zeros(*each) for each in specs], dict(attrs))
    return expected.values.shape, expected.dtype


def _native(tensors: Inputs) -> list[Array | None]:
    return [None if each is None else np.asarray(each, as_dtype(each.dtype)) for each in tensors]


def _widened(tensor: Array | None, flush: bool) -> Array | None:
    if tensor is None:
        return None
    wide = widen(tensor)
    return flush_subnormals(wide, tensor.dtype) if flush and tensor.dtype in FLOATS else wide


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
