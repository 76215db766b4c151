"""Where in a graph a sound kernel may round, and to what. This follows from the graph alone."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch

from . import op_kinds
from .graph import Graph, GraphStep

HALF_TYPES = (torch.float16, torch.bfloat16)
_WHOLE = 0.0
"""The grain of whole numbers, to which sums of them add no rounding."""


def is_inexact(dtype: torch.dtype) -> bool:
    return bool(dtype.is_floating_point or dtype.is_complex)


def is_discrete(dtype: torch.dtype) -> bool:
    """Whether results of this dtype move in visible steps: integers, bools and float8."""
    return not is_inexact(dtype) or dtype.itemsize == 1


def unit(dtype: torch.dtype) -> float:
    """The largest relative error of one rounding."""
    return float(torch.finfo(dtype).eps / 2)


@dataclass(frozen=True, slots=True)
class Roundings:
    """What the noisy replays need to know of a graph."""

    half: torch.dtype | None
    """The inputs' half type, in which tensor cores would take operands."""
    rounds_to: dict[int, torch.dtype]
    """For each value that is rounded, the narrowest dtype that it may be rounded to."""
    fits_half: set[int]
    """The values that a cast to `half` leaves alone."""
    saved_factors: dict[int, int]
    """By a product's value, the position of a factor that a kernel may have saved in `half`."""
    has_jumps: bool
    without_rule: list[GraphStep]

    @staticmethod
    def of(graph: Graph) -> "Roundings":
        dtypes = [form.dtype for form in graph.forms]
        given = {dtypes[number] for number in graph.inputs}
        half = max(given.intersection(HALF_TYPES), key=unit, default=None)
        readers = graph.readers()
        # A value's grain is the unit of the coarsest rounding that it has been through.
        grains = {n: _grain(dtypes[n]) for n in (*graph.inputs, *graph.constants)}
        rounds_to = {}
        for step in graph.steps:
            floats = [grains[number] for number in step.reads if is_inexact(dtypes[number])]
            for number in step.results:
                if (grain := _kept_grain(step, floats, dtypes[number])) is None:
                    rounds_to[number] = _narrowest_use(number, dtypes, readers)
                    grain = unit(rounds_to[number])
                grains[number] = grain
        fits = {
            n for n, grain in grains.items() if half and (grain == _WHOLE or grain >= unit(half))
        }
        has_jumps = any(_jumps(step, dtypes) for step in graph.steps)
        unknown = [
            step
            for step in graph.steps
            if step.name not in op_kinds.KNOWN and rounds_to.keys() & step.results
        ]
        saved = dict(_saved_factors(graph)) if half else {}
        return Roundings(half, rounds_to, fits, saved, has_jumps, unknown)


def _saved_factors(graph: Graph) -> Iterator[tuple[int, int]]:
    """Where a gradient is multiplied by a whole tensor of the forward pass.

    A kernel may get that tensor back from its rounded result, as memory-efficient norms do.
    """
    backward = set(graph.upstream)
    for step in graph.steps:
        if backward.isdisjoint(step.reads):
            continue
        backward.update(step.results)
        for at, number in enumerate(step.reads if step.name == "mul" else ()):
            form, product = graph.forms[number], graph.forms[step.results[0]]
            if number not in backward and (form.dtype, form.size) == (torch.float32, product.size):
                yield step.results[0], at


def _grain(dtype: torch.dtype) -> float:
    return unit(dtype) if is_inexact(dtype) else _WHOLE


def _kept_grain(step: GraphStep, operands: list[float], dtype: torch.dtype) -> float | None:
    """The grain of a result that is not rounded anew, or None if it is."""
    if is_discrete(dtype):
        return _grain(dtype)
    if step.name in op_kinds.WHOLE_NUMBERS and not step.kwargs:
        return _WHOLE
    if step.name in op_kinds.CASTS:
        operands = operands[-1:]
    finest = min((grain for grain in operands if grain != _WHOLE), default=_WHOLE)
    if step.op.is_view or step.name in op_kinds.EXACT:
        return max(finest, unit(dtype)) if finest != _WHOLE or not operands else _WHOLE
    if step.name in op_kinds.CASTS:
        return finest if finest == _WHOLE or finest >= unit(dtype) else None
    fractions = any(isinstance(each, float) and each % 1 for each in step.args)
    adds_whole = step.name in op_kinds.ADDITIONS and finest == _WHOLE and not fractions
    return _WHOLE if adds_whole and not step.kwargs else None


def _narrowest_use(
    number: int, dtypes: list[torch.dtype], readers: dict[int, list[GraphStep]]
) -> torch.dtype:
    """A value that the specification rounds to a half type for one use may be rounded for all.

    Kernels normalise the sum that they stored, and differentiate from the result that they saved.
    """
    casts = [
        dtypes[step.results[0]]
        for step in readers[number]
        if step.name in op_kinds.CASTS and step.reads[-1] == number
    ]
    return max([dtypes[number], *(each for each in casts if each in HALF_TYPES)], key=unit)


def _jumps(step: GraphStep, dtypes: list[torch.dtype]) -> bool:
    if not any(is_inexact(dtypes[number]) for number in step.reads):
        return False
    to_steps = step.name in op_kinds.CASTS and is_discrete(dtypes[step.results[0]])
    return to_steps or step.name in op_kinds.JUMPS or bool(step.kwargs.get("rounding_mode"))
