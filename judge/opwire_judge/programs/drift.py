"""Runs a whole program on the references, to learn how far rounding can move its results.

Each node has a budget, but how those add up depends on the program: it may cancel, amplify or
step. So the references run it several times, with every result nudged by its whole budget in a
random direction, and the spread of those runs sets the budget of the outputs and gradients.
"""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from opwire_kernels.dtypes import ALL_FLOATS, FLOAT64, Array

from .. import catalogue
from ..catalogue import Case, Expected
from ..catalogue.precision import narrow, ulp, widen
from ..catalogue.samples.draw import Draw
from ..checks import ProgramCase
from .values import node_case, numbered_nodes

# With 8 pairs of runs, a sound element strays past 8 times their spread about once in 10**8.
_PAIRS = 8
_MARGIN = 8.0


def expectations(
    case: ProgramCase, upstream: Mapping[str, Array], allow: Collection[str] = ()
) -> Iterator[list[Expected | None]]:
    """What is expected of each output, then of each input's gradient.

    Each item widens the budgets of the one before. Stop at the first that a result meets.
    """
    centre = _NudgedRun(case, allow, None, 0.0).results(upstream)
    spreads = [np.zeros(() if each is None else each.shape) for each in centre]
    for pair in range(_PAIRS):
        for direction in (1.0, -1.0):
            noise = Draw(FLOAT64, case.seed, f"drift {pair}")
            moved = _NudgedRun(case, allow, noise, direction).results(upstream)
            spreads = list(map(_widened, spreads, centre, moved))
        yield list(map(_expected, centre, spreads))


def _widened(spread: Array, centre: Array | None, moved: Array | None) -> Array:
    if centre is None or moved is None:
        return spread
    if centre.dtype not in ALL_FLOATS:
        return np.where(centre == moved, spread, np.inf)
    with np.errstate(all="ignore"):
        return np.asarray(np.maximum(spread, np.abs(widen(moved) - widen(centre))))


def _expected(centre: Array | None, spread: Array) -> Expected | None:
    if centre is None:
        return None
    values, unknown, is_float = widen(centre), ~np.isfinite(spread), centre.dtype in ALL_FLOATS
    with np.errstate(over="ignore"):
        budget = _MARGIN * spread + ulp(values, centre.dtype) if is_float else spread
    nowhere = np.zeros(centre.shape, bool)
    return Expected(
        values=values,
        dtype=centre.dtype,
        budget=np.where(unknown, 0.0, budget),
        leeway=np.zeros(centre.shape),
        exact=not is_float,
        unspecified=np.asarray(unknown),
        places_only=nowhere,
        signed_zero=nowhere,
        signed_zero_on_places=nowhere,
    )


class _NudgedRun:
    """One run of the program on the references. An unspecified element becomes NaN."""

    def __init__(
        self, case: ProgramCase, allow: Collection[str], noise: Draw | None, direction: float
    ) -> None:
        self._case, self._allow, self._noise, self._direction = case, allow, noise, direction

    def results(self, upstream: Mapping[str, Array]) -> list[Array | None]:
        program = self._case.program
        values = [*self._case.feeds, *program.constants]
        with np.errstate(all="ignore"):
            for node in program.nodes:
                values += map(self._stored, self._expected(node_case(node, values, "")))
            grads = self._backward(values, upstream)
        return [*(values[value] for value in program.outputs.values()), *grads]

    def _expected(self, case: Case) -> list[Expected]:
        call = case.op, case.inputs, case.attrs
        if case.grad_output is None:
            return catalogue.expect_results(*call, self._allow)
        return [x for x in catalogue.expect_gradients(*call, case.grad_output, self._allow) if x]

    def _backward(self, values: list[Array], upstream: Mapping[str, Array]) -> list[Array | None]:
        program = self._case.program
        sums: dict[int, Array] = {}
        for name, grad in upstream.items():
            value = program.outputs[name]
            sums[value] = sums.get(value, 0.0) + widen(grad)
        for node, results in reversed(numbered_nodes(program)):
            reference = catalogue.lookup(node.op)
            if reference.gradient is None or sums.keys().isdisjoint(results):
                continue
            seeds = reference.upstream(
                [_gradient(values[at], sums.pop(at, None)) for at in results]
            )
            assert seeds is not None
            call = node_case(node, values, "")
            parts = catalogue.expect_gradients(call.op, call.inputs, call.attrs, seeds, self._allow)
            for source, part in zip(node.inputs, parts, strict=True):
                if source is not None and part is not None:
                    # A place may or may not round a gradient between two nodes.
                    radius = part.budget + ulp(part.values, part.dtype)
                    sums[source] = sums.get(source, 0.0) + self._nudged(part, radius)
        feeds = enumerate(self._case.feeds)
        return [_gradient(feed, sums.get(value)) if upstream else None for value, feed in feeds]

    def _stored(self, right: Expected) -> Array:
        if right.dtype not in ALL_FLOATS:
            return right.values.astype(right.dtype)
        return narrow(self._nudged(right, right.budget), right.dtype)

    def _nudged(self, right: Expected, radius: Array) -> Array:
        values = np.where(right.unspecified, np.nan, right.values)
        if self._noise is None:
            return values
        step = self._direction * self._noise.signs(values.shape) * radius
        return np.where(np.isfinite(values) & (step != 0), values + step, values)


def _gradient(value: Array, total: Array | None) -> Array | None:
    """A float's summed gradient in its own dtype, which is zero if nothing has reached it."""
    if value.dtype not in ALL_FLOATS:
        return None
    return narrow(np.zeros(value.shape) if total is None else total, value.dtype)
