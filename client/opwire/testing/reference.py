"""Runs a test's program on the references, for the exact answer and its budget.

One op's budget is the catalogue's. Where an op reads what another has rounded, its budget also
takes in how far its answer moves when that operand is at either end of its own.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from opwire_judge import catalogue
from opwire_judge.catalogue import Expected
from opwire_judge.catalogue.precision import narrow, ulp, widen
from opwire_judge.programs.values import numbered_nodes
from opwire_kernels.dtypes import ALL_FLOATS, Array
from opwire_kernels.program import Node, Program

from .tensors import is_float

Tensors = Sequence[Array | None]
Answers = Sequence[Expected | None]


class BoundedValue:
    """A value of the program: what is expected of it, and what a place may hold for it."""

    def __init__(self, expected: Expected, is_rounded: bool = True) -> None:
        self.expected, self._is_rounded = expected, is_rounded

    @functools.cached_property
    def centre(self) -> Array:
        return self._stored(self.expected.values)

    @functools.cached_property
    def ends(self) -> list[Array]:
        """The lowest and the highest tensor, or neither if both are the centre."""
        right = self.expected
        radius = np.where(right.unspecified, np.inf, right.budget)
        if right.dtype not in ALL_FLOATS:
            low, high = (0, 1) if right.dtype == bool else (right.values - 1, right.values + 1)
            ends = [np.where(radius > 0, end, right.values) for end in (low, high)]
        else:
            is_inexact = (radius > 0) | (widen(self.centre) != right.values)
            radius = radius + (not self._is_rounded) * is_inexact * ulp(right.values, right.dtype)
            ends = [right.values - radius, right.values + radius]
        ends = list(map(self._stored, ends))
        return [end for end in ends if end.tobytes() != self.centre.tobytes()]

    def _stored(self, values: Array) -> Array:
        dtype = self.expected.dtype
        return narrow(values, dtype) if dtype in ALL_FLOATS else np.asarray(values).astype(dtype)


class GivenValue(NamedTuple):
    """A feed, a constant or an upstream gradient, which every place holds exactly."""

    centre: Array
    ends: Sequence[Array] = ()


Known = BoundedValue | GivenValue


class ReferenceRun:
    """With `lenient`, the budgets are those of a framework, which rounds more often."""

    def __init__(self, program: Program, feeds: Sequence[Array], lenient: bool = False) -> None:
        self._program, self._lenient = program, lenient
        self._values: list[Known] = list(map(GivenValue, [*feeds, *program.constants]))
        self._nodes = numbered_nodes(program)

    @np.errstate(all="ignore")
    def outputs(self) -> Answers:
        self._run(len(self._nodes))
        return [_expected(self._values[value]) for value in self._program.outputs.values()]

    @np.errstate(all="ignore")
    def gradients(self, upstream: Tensors) -> Answers:
        """One for each feed, given one for each output."""
        # No gradient needs the last node's results, and they may be costly.
        self._run(len(self._nodes) - 1)
        sums: dict[int, Known] = {}
        for value, seed in zip(self._program.outputs.values(), upstream, strict=True):
            if seed is not None:
                self._add(sums, value, GivenValue(seed))
        for node, results in reversed(self._nodes):
            if catalogue.lookup(node.op).gradient and not sums.keys().isdisjoint(results):
                parts = self._backward(node, [sums.get(value) for value in results])
                for source, part in zip(node.inputs, parts, strict=True):
                    if source is not None and part is not None:
                        # A place may or may not round a gradient between two ops.
                        self._add(sums, source, BoundedValue(part, is_rounded=False))
        feeds = [each.centre for each in self._values[: len(self._program.inputs)]]
        return [
            _expected(sums.get(at) or GivenValue(np.zeros_like(feed))) if is_float(feed) else None
            for at, feed in enumerate(feeds)
        ]

    def _run(self, count: int) -> None:
        for node, results in self._nodes[: max(count, 0)]:
            if results.start == len(self._values):
                forward = functools.partial(catalogue.expect_results, node.op, attrs=node.attrs)
                answers = self._applied(forward, self._operands(node))
                self._values += [BoundedValue(each) for each in answers if each]

    def _operands(self, node: Node) -> list[Known | None]:
        return [None if source is None else self._values[source] for source in node.inputs]

    def _backward(self, node: Node, seeds: Sequence[Known | None]) -> Answers:
        def gradients(tensors: Tensors) -> Answers:
            upstream, inputs = tuple(tensors[: len(seeds)]), tensors[len(seeds) :]
            return catalogue.expect_gradients(node.op, inputs, node.attrs, upstream)

        filled = [
            seed or GivenValue(np.zeros(spec.shape, spec.dtype))
            if spec and is_float(spec)
            else None
            for seed, spec in zip(seeds, node.specs, strict=True)
        ]
        return self._applied(gradients, [*filled, *self._operands(node)])

    def _add(self, sums: dict[int, Known], value: int, part: Known) -> None:
        if value in sums:
            add = functools.partial(catalogue.expect_results, "add", attrs={})
            (total,) = self._applied(add, [sums[value], part])
            assert total is not None
            part = BoundedValue(total, is_rounded=False)
        sums[value] = part

    def _applied(
        self, function: Callable[[Tensors], Answers], operands: Sequence[Known | None]
    ) -> Answers:
        centres = [None if each is None else each.centre for each in operands]
        is_exact = all(x.expected.exact for x in operands if isinstance(x, BoundedValue))
        answers = [each and self._adjusted(each, is_exact) for each in function(centres)]
        for at, operand in enumerate(operands):
            ends = operand.ends if operand else ()
            if moved := [function([*centres[:at], end, *centres[at + 1 :]]) for end in ends]:
                answers = list(map(_widened, answers, zip(*moved, strict=True)))
        return answers

    def _adjusted(self, right: Expected, operands_are_exact: bool) -> Expected:
        right = replace(right, exact=right.exact and operands_are_exact)
        if len(self._nodes) > 1:
            # An earlier op may be free to choose the sign of a zero.
            free = np.broadcast_to(False, right.values.shape)
            right = replace(right, signed_zero=free, signed_zero_on_places=free)
        return replace(right, budget=right.budget + right.leeway) if self._lenient else right


def _widened(right: Expected | None, moved: Answers) -> Expected | None:
    if right is None:
        return None
    shift = np.zeros(right.values.shape)
    for other in filter(None, moved):
        is_same = (other.values == right.values) | np.isnan(other.values) & np.isnan(right.values)
        distance = np.abs(other.values.astype(np.float64) - right.values)
        shift = np.maximum(shift, np.where(is_same, 0.0, distance))
    is_bounded = np.isfinite(shift)
    budget = right.budget + np.where(is_bounded, shift, 0.0)
    return replace(right, budget=budget, unspecified=right.unspecified | ~is_bounded)


def _expected(value: Known) -> Expected:
    if isinstance(value, BoundedValue):
        return value.expected
    return catalogue.expect("reshape", [value.centre], {"shape": value.centre.shape})
