"""The inputs on which a program is judged."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from opwire_kernels.dtypes import Array
from opwire_kernels.errors import InvalidArgument
from opwire_kernels.program import Program, Shape, Spec

from .. import catalogue
from ..catalogue.precision import widen
from ..catalogue.samples.draw import Draw
from ..checks import ProgramCase
from .values import numbered_nodes

NamedFeeds: TypeAlias = Mapping[str, Sequence[Array]]
"""Sets of feeds by their label, each in the order of the program's inputs."""

_LARGEST_FEED = 2.0**14
_STYLES = {
    "quick": ("ordinary", "positive"),
    "standard": ("ordinary", "positive", "wide", "special"),
    "thorough": ("ordinary", "positive", "wide", "special") * 4,
}


def generated_cases(program: Program, level: str, seed: int) -> list[ProgramCase]:
    bounds = _index_bounds(program)
    cases = []
    for number, style in enumerate(_STYLES[level]):
        feeds = tuple(
            _feed(
                Draw(spec.dtype, seed, f"feed {number} {value}"),
                spec.shape,
                style,
                bounds.get(value),
            )
            for value, spec in enumerate(program.inputs.values())
        )
        cases.append(ProgramCase(program, feeds, f"{style} feeds", seed + number))
    return cases


def given_cases(program: Program, feeds: NamedFeeds, seed: int) -> list[ProgramCase]:
    """One case for each of a user's sets of feeds."""
    return [
        ProgramCase(
            program, tuple(map(_checked, program.inputs.items(), tensors)), label, seed + number
        )
        for number, (label, tensors) in enumerate(feeds.items())
    ]


def _checked(parameter: tuple[str, Spec], tensor: Array) -> Array:
    name, spec = parameter
    if (found := Spec(tensor.shape, tensor.dtype)) != spec:
        raise InvalidArgument(f"validate: expected feed {name!r} as {spec}, got {found}")
    return tensor


def upstream_for(output: Array, seed: int, stream: str = "") -> Array:
    """A random upstream gradient. A constant one hides much: softmax's gradient would be zero."""
    return np.array(Draw(output.dtype, seed, f"upstream {stream}").ordinary(output.shape))


def _feed(draw: Draw, shape: Shape, style: str, bound: int | None) -> Array:
    """Draws one feed. Positive ones keep `log` and `sqrt` from filling a program with NaN."""
    if bound is not None and not draw.is_float:
        return draw.tensor(draw.integers(shape, 0, max(bound - 1, 0)))
    if style == "special":
        return _without_giants(draw.mixed(shape), draw) if draw.is_float else draw.mixed(shape)
    if style == "positive":
        return draw.tensor(
            draw.uniform(shape, 1 / 16, 1) if draw.is_float else draw.integers(shape, 1, 9)
        )
    if style == "wide" and draw.is_float:
        return draw.tensor(draw.scattered(shape, -10, 6))
    return draw.ordinary(shape)


def _without_giants(feed: Array, draw: Draw) -> Array:
    """Replaces huge values, since an overflow would leave later nodes little to judge."""
    sizes = np.abs(widen(feed))
    return np.where(np.isfinite(sizes) & (sizes > _LARGEST_FEED), draw.ordinary(feed.shape), feed)


def _index_bounds(program: Program) -> dict[int, int]:
    """For each value that indices or labels are made from, the size that it must stay below."""
    specs = [spec for node in program.nodes for spec in node.specs]
    shapes = [spec.shape for spec in program.inputs.values()]
    shapes += [constant.shape for constant in program.constants]
    shapes += [spec.shape if spec else () for spec in specs]
    bounds: dict[int, int] = {}

    def limit(value: int | None, bound: int) -> None:
        if value is not None:
            bounds[value] = min(bound, bounds.get(value, bound))

    for node, results in reversed(numbered_nodes(program)):
        for bound in [bounds[value] for value in results if value in bounds]:
            for source in node.inputs:
                limit(source, bound)
        reference = catalogue.lookup(node.op)
        if reference.index_limits:
            given = [None if source is None else shapes[source] for source in node.inputs]
            limits = reference.index_limits(*given, **catalogue.complete(reference, node.attrs))
            for position, bound in limits.items():
                limit(node.inputs[position], bound)
    return bounds
