"""The types that references, their cases and the comparison share."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeAlias

from opwire_kernels.dtypes import Array, DType
from opwire_kernels.errors import brief

if TYPE_CHECKING:
    from .samples.draw import Draw, Sample

Mask: TypeAlias = Any
"""Booleans that broadcast to a result's shape."""
Bound: TypeAlias = Any
"""Absolute errors that broadcast to a result's shape."""
Upstream: TypeAlias = Array | tuple[Array | None, ...]
"""A `grad_output`. For an op of several results it is a tuple, with None for each non-float."""


def per_result(value: Any) -> tuple[Any, ...]:
    """One entry for each result, whether the op has one or several."""
    return value if isinstance(value, tuple) else (value,)


def map_tensors(change: Callable[[Any], Any], tensors: Any) -> Any:
    """Applies `change` to a tensor, or to each tensor in nested tuples. None stays None."""
    if isinstance(tensors, tuple):
        return tuple(map_tensors(change, each) for each in tensors)
    return None if tensors is None else change(tensors)


@dataclass(frozen=True, slots=True)
class Case:
    """One valid call of an op."""

    op: str
    inputs: tuple[Array | None, ...]
    """Flat, as in a job; None for an absent one. They may be views with any strides."""
    attrs: Mapping[str, Any]
    """Only those that differ from their default."""
    grad_output: Upstream | None
    """None where only the forward pass is to be judged."""
    label: str
    places_only: bool = False
    """A sound candidate may raise or die on this case, so it must not be given one."""
    typical: bool = False
    """Its values are independent and of modest size, so its errors are also judged as a whole."""
    reuses_buffers: bool = False
    """It is also run in buffers that held other contents during the call before."""
    features: frozenset[str] = frozenset()
    """What it uses that came after the first release, and that a subject may lack altogether."""

    @property
    def grad_outputs(self) -> tuple[Array | None, ...]:
        """The upstream gradient of each result, or nothing for a forward pass alone."""
        return () if self.grad_output is None else per_result(self.grad_output)

    def mapped(self, change: Callable[[Array], Array]) -> Case:
        """This case with `change` applied to each of its tensors."""
        inputs, upstream = map_tensors(change, (self.inputs, self.grad_output))
        return replace(self, inputs=inputs, grad_output=upstream)


@dataclass(frozen=True, slots=True)
class Estimate:
    """What a reference says about one result. The fields mean what `Expected`'s do."""

    values: Any
    budget: Bound = 0.0
    leeway: Bound = 0.0
    dtype: DType | None = None
    """None for the dtype of the op's data."""
    exact: bool = False
    unspecified: Mask = False
    places_only: Mask = False
    signed_zero: Mask = False
    signed_zero_on_places: Mask = False
    shared: Bound = 0.0
    """In a half type, the error that does not average out along a row, beyond two roundings."""


@dataclass(frozen=True, slots=True)
class ErrorStatistics:
    """What a sound result's errors are like as a whole. A row lies along the last axis."""

    spread: Array
    """The usual size of each element's error, as a root mean square, the last rounding included."""
    independent: float
    """How many of the errors are independent of each other."""
    slope: float
    """The largest relative error that all elements may share."""
    row_slopes: Array
    """The same for each row, in order."""
    row_size: float
    """How many times their usual size the errors of one row may be."""


@dataclass(frozen=True, slots=True)
class Expected:
    """The right answer, and how far a sound one may lie from it. All arrays have one shape."""

    values: Array
    """For a floating-point result, float64 and not yet rounded to `dtype`; otherwise exact."""
    dtype: DType
    budget: Array
    """The absolute error allowed before the one final rounding to `dtype`."""
    leeway: Array
    """Added to a candidate's budget: frameworks round more often than a place may."""
    exact: bool
    """The op only selects or moves values, so there is no rounding for `slack` to multiply."""
    unspecified: Array
    """Where any answer is right."""
    places_only: Array
    """Where sound frameworks differ, so that candidates are not judged."""
    signed_zero: Array
    """Where the sign of a zero binds places and candidates alike."""
    signed_zero_on_places: Array
    """Where the sign of a zero binds places, but not candidates."""
    flushed: Callable[[], Sequence[Expected]] = field(default=tuple, repr=False)
    """The right answers on hardware that takes subnormals for zero."""
    statistics: ErrorStatistics | None = field(default=None, repr=False)
    """For the second test, of small systematic errors. Without them it is left out."""


@dataclass(frozen=True, slots=True)
class Reference:
    """All that the judge knows about one op."""

    name: str
    dtypes: tuple[DType, ...]
    forward: Callable[..., Estimate | tuple[Estimate, ...]]
    """`forward(precision, *inputs, **attrs)`, on floats widened to float64."""
    gradient: Callable[..., Sequence[Estimate | None]] | None
    """`gradient(precision, grad_output, *inputs, **attrs)`, with every attribute given."""
    samples: Callable[[Draw], Iterator[Sample]]
    elementwise: bool = False
    data: slice = field(default_factory=lambda: slice(None))
    """Which inputs have the op's dtype; the others are conditions, indices, or may be wider."""
    has_several_results: bool = False
    """Whether `forward` gives a tuple, and `gradient` takes one as its `grad_output`."""
    variadic: bool = False
    """Whether callers pass the inputs as one list."""
    keeps_bits: bool = False
    """Whether fusion must leave each bit of the result alone. An elementwise op's always must."""
    index_limits: Callable[..., Mapping[int, int]] | None = None
    """`index_limits(*shapes, **attrs)` gives, by position, the size that indices must be below."""
    named_inputs: Mapping[int, str] = field(default_factory=dict)
    """By position, the last inputs that callers give by name. They are masks: they may hold -inf,
    and a candidate need not give their gradients."""
    features: Callable[..., Iterable[str]] = lambda *inputs, **attrs: ()
    """`features(*inputs, **attrs)` names what a call uses that came after the op's release."""

    @property
    def defaults(self) -> dict[str, Any]:
        """The attributes that have a default: `forward`'s keyword-only parameters."""
        parameters = inspect.signature(self.forward).parameters.values()
        return {
            each.name: each.default
            for each in parameters
            if each.kind is each.KEYWORD_ONLY and each.default is not each.empty
        }

    def arguments(self, inputs: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        """Flat inputs as a user's function takes them: by position, and by name."""
        if self.variadic:
            return [list(inputs)], {}
        given = {at: x for at, x in enumerate(inputs) if x is not None}
        named = {name: given[at] for at, name in self.named_inputs.items() if at in given}
        return list(inputs[: min(self.named_inputs, default=None)]), named

    def results(self, returned: Any) -> list[Any]:
        """Each result in what a user's function returned for this op."""
        if not self.has_several_results:
            return [returned]
        if not isinstance(returned, tuple | list):
            raise TypeError(f"expected a tuple of results, got {brief(returned)}")
        return list(returned)

    def upstream(self, grads: Sequence[Array | None]) -> Upstream | None:
        """The `grad_output` for one gradient per result, or None if no result has one."""
        if all(each is None for each in grads):
            return None
        return tuple(grads) if self.has_several_results else grads[0]

    def without_defaults(self, attrs: Mapping[str, Any]) -> dict[str, Any]:
        """The attributes that differ from their default."""
        defaults = self.defaults
        return {
            name: value
            for name, value in attrs.items()
            if name not in defaults or value != defaults[name]
        }
