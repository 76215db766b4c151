"""An op's cases from a caller's examples, in place of the catalogue's own."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opwire_kernels.compiler.expand import infer
from opwire_kernels.dtypes import ALL_FLOATS, Array, DType, as_dtype
from opwire_kernels.errors import InvalidArgument, brief
from opwire_kernels.ops import Op, lookup
from opwire_kernels.program import Spec
from opwire_kernels.scalars import scalar_tensor

from . import catalogue
from .catalogue import Case
from .catalogue.precision import narrow, widen
from .catalogue.samples.layouts import relaid
from .examples import ExampleKey, Examples, check_fixed
from .tensors import StridedTensor, host_copy
from .text import input_name
from .variations import EXAMPLE, ExampleInput, InputUse, Variation, next_turn, variations

# What a case costs for each of its elements, in the units of `next_turn`.
_WORK_PER_ELEMENT = 100


@dataclass(frozen=True, slots=True)
class OpExamples:
    """Examples whose arguments are an op's, by position."""

    examples: Examples
    fixed: Collection[str]
    layouts: bool
    seed: int
    level: str

    def cases(self, name: str, keys: Sequence[ExampleKey]) -> Iterator[tuple[Case, DType]]:
        """Each case, with the dtype of its data."""
        op, taken = lookup(name), 0
        for key in keys:
            tensors, attrs = self._call(op, key)
            inputs = self._inputs(op, tensors, attrs)
            harder = variations(inputs, self.layouts)
            work = _WORK_PER_ELEMENT * sum(each.values.size for each in inputs.values())
            chosen = next_turn(harder, taken, work, len(keys), self.level)
            taken += len(chosen)
            dtype = next(x.dtype for x in tensors[catalogue.lookup(name).data] if x is not None)
            for variation in (Variation(EXAMPLE), *chosen):
                yield self._case(op, tensors, attrs, inputs, variation, key), dtype

    def _call(self, op: Op, key: ExampleKey) -> tuple[list[Array | None], dict[str, Any]]:
        """The example's tensors and attributes, checked as a call of the op checks them."""
        dtype = key.dtype and as_dtype(key.dtype)
        before = np.random.get_state()
        np.random.seed(self.seed % 2**32)
        try:
            arguments = self.examples.arguments(key, dtype)
        finally:
            np.random.set_state(before)
        if len(arguments) > len(op.tensors) + len(op.attributes):
            raise InvalidArgument(
                f"validate: expected inputs for {op.signature}, got {len(arguments)} arguments"
            )
        rest = dict(zip(op.parameters, arguments, strict=False))
        given = [rest.pop(name, None) for name in op.tensors]
        if op.variadic and not isinstance(given[0], list | tuple):
            raise InvalidArgument(f"{op.name}: expected a list of tensors, got {brief(given[0])}")
        tensors = _as_tensors(op, list(given[0]) if op.variadic else given)
        if dtype and not self.examples.makes_dtypes:
            tensors = [
                x if x is None or _keeps_dtype(op, at, tensors) else x.astype(dtype)
                for at, x in enumerate(tensors)
            ]
        attrs = op.check_attrs(rest)
        infer(op.name, [None if x is None else Spec(x.shape, x.dtype) for x in tensors], attrs)
        return tensors, catalogue.lookup(op.name).without_defaults(attrs)

    def _inputs(
        self, op: Op, tensors: Sequence[Array | None], attrs: dict[str, Any]
    ) -> dict[str, ExampleInput]:
        reference = catalogue.lookup(op.name)
        shapes = [None if x is None else x.shape for x in tensors]
        find_limits = reference.index_limits
        limits = find_limits(*shapes, **reference.defaults | attrs) if find_limits else {}
        check_fixed(self.fixed, op.tensors)
        inputs = {}
        for at, x in enumerate(tensors):
            name = input_name(op.name, at)
            is_fixed = name.partition("[")[0] in self.fixed
            if x is not None:
                use = InputUse.VALUES if x.dtype in ALL_FLOATS else InputUse.LABELS
                inputs[name] = ExampleInput(
                    widen(x), InputUse.FIXED if is_fixed else use, limits.get(at)
                )
        return inputs

    def _case(
        self,
        op: Op,
        tensors: Sequence[Array | None],
        attrs: dict[str, Any],
        inputs: dict[str, ExampleInput],
        variation: Variation,
        key: ExampleKey,
    ) -> Case:
        random, reference = variation.generator(self.seed), catalogue.lookup(op.name)
        changes = variation.changes(inputs, random)
        varied = tuple(
            x if x is None else _refilled(x, changes.get(input_name(op.name, at)))
            for at, x in enumerate(tensors)
        )
        grads: list[Array | None] = []
        if reference.gradient and any(x is not None and x.dtype in ALL_FLOATS for x in varied):
            grads = [
                narrow(variation.upstream(y.values, random), y.dtype)
                if y.dtype in ALL_FLOATS
                else None
                for y in catalogue.expect_results(op.name, varied, attrs)
            ]
        if layout := variation.layout:
            layout = layout.replace("expanded", "expanded along the first axis")
            varied = tuple(x if x is None else relaid(x, layout) for x in varied)
            grads = [x if x is None else relaid(x, layout) for x in grads]
        return Case(op.name, varied, attrs, reference.upstream(grads), key.label(variation.name))


def _keeps_dtype(op: Op, position: int, tensors: Sequence[Any]) -> bool:
    """Whether a tensor has a dtype of its own, as indices and a bool mask do."""
    is_mask = position in op.other_dtypes and tensors[position].dtype == bool
    return is_mask or position in op.own_dtypes


def _as_tensors(op: Op, values: list[Any]) -> list[Array | None]:
    """Arrays keep their strides, and Python numbers take the dtype of the op's data."""

    def is_number(value: object) -> bool:
        return isinstance(value, int | float) and not isinstance(value, np.generic)

    while values and values[-1] is None:
        values.pop()
    tensors: list[Any] = [
        x if x is None or is_number(x) or isinstance(x, np.ndarray) else host_copy(x)
        for x in values
    ]
    data = [
        x for at, x in enumerate(tensors) if isinstance(x, np.ndarray) and at not in op.own_dtypes
    ]
    return [
        scalar_tensor(x, data[0].dtype if data else np.asarray(x).dtype) if is_number(x) else x
        for x in tensors
    ]


def _refilled(x: Array, values: Array | None) -> Array:
    """A tensor with the strides of `x`, and these values if there are any."""
    if values is None:
        return x
    copy = StridedTensor.of(x).copy().view()
    copy[...] = narrow(values, x.dtype) if x.dtype in ALL_FLOATS else values
    return copy
