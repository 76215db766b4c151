"""The index space of a fused group, and whether two groups can share one.

Within a group every value is identified with its elements in C order, so a reshape costs nothing.
A strided access needs the flat position split at certain sizes, its *cuts*. A set of cuts can be
served by one loop nest exactly when each divides the next.
"""

import itertools
import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

from ..layout import Layout
from ..program import Shape

MAX_RANK = 12

Pattern: TypeAlias = tuple[tuple[int, bool], ...]
"""Runs of axes as (size, whether reduced), outermost first, kept and reduced ones alternating."""


def pattern_of(shape: Shape, reduced: Iterable[bool]) -> Pattern:
    axes = [(size, flag) for size, flag in zip(shape, reduced, strict=True) if size != 1]
    runs = itertools.groupby(axes, key=operator.itemgetter(1))
    return tuple((math.prod(size for size, _ in run), flag) for flag, run in runs)


def cuts_of(layout: Layout) -> frozenset[int]:
    return _running_products(layout.collapsed().shape)


def _running_products(sizes: Iterable[int]) -> frozenset[int]:
    return frozenset(itertools.accumulate(reversed(list(sizes)), operator.mul))


@dataclass(frozen=True, slots=True)
class Domain:
    """`size` positions. With a `pattern`, they form `rows` rows that are reduced."""

    size: int
    cuts: frozenset[int] = frozenset()
    pattern: Pattern = ()

    @property
    def rows(self) -> int:
        return math.prod(size for size, reduced in self.pattern if not reduced)

    def merged(self, other: "Domain") -> "Domain | None":
        """The domain that serves both, if there is one."""
        large, small = (self, other) if self.size >= other.size else (other, self)
        cuts: frozenset[int] | None
        if large.size == small.size:
            if large.pattern and small.pattern and large.pattern != small.pattern:
                return None
            cuts = small.cuts
        elif large.pattern and not small.pattern and small.size == large.rows:
            cuts = large._cuts_from_rows(small.cuts)
        else:
            return None
        if cuts is None:
            return None
        domain = Domain(large.size, large.cuts | cuts, large.pattern or small.pattern)
        chain = domain._chain()
        nested = all(outer % inner == 0 for inner, outer in itertools.pairwise(chain))
        return domain if nested and len(chain) <= MAX_RANK + 1 else None

    def _chain(self) -> list[int]:
        runs = _running_products(size for size, _ in self.pattern)
        return sorted(self.cuts | runs | {1, self.size})

    def _cuts_from_rows(self, row_cuts: frozenset[int]) -> frozenset[int] | None:
        """Cuts of the row number, as cuts of the position."""
        cuts, rows_inside, inside = set(), 1, 1
        for size, reduced in reversed(self.pattern):
            if not reduced:
                for cut in row_cuts:
                    if rows_inside < cut < rows_inside * size:
                        if cut % rows_inside:
                            return None
                        cuts.add(cut // rows_inside * inside)
                rows_inside *= size
            inside *= size
        return frozenset(cuts)

    def loops(self) -> tuple[Shape, tuple[int, ...]]:
        """The shape to iterate over, and which of its axes are reduced."""
        spans = list(itertools.pairwise(self._chain()))[::-1]
        reduced: list[int] = []
        inside = 1
        for size, flag in reversed(self.pattern):
            if flag:
                reduced += [a for a, (low, _) in enumerate(spans) if inside <= low < inside * size]
            inside *= size
        return tuple(high // low for low, high in spans), tuple(sorted(reduced))
