"""The order of work in a kernel with reductions: passes over a row, and what lies between them."""

from typing import NamedTuple

from ....compiler import rewrite
from ....compiler.plan import Constant, Kernel, Load, Reduce, Store, operands_of


class RowPass(NamedTuple):
    """One visit to every element of a row."""

    values: list[int]
    """The per-element instructions that it evaluates."""
    reductions: list[tuple[int, Reduce]]
    stores: list[tuple[int, Store]]
    """Per-element stores, with their numbers."""
    outliving: set[int]
    """Per-element values, its own or earlier ones, that a later pass takes over."""

    @property
    def followers(self) -> list[tuple[int, Reduce]]:
        """The reductions that run beside their extremum."""
        return [(value, reduce) for value, reduce in self.reductions if reduce.leader is not None]

    def deferred(self, kernel: Kernel) -> list[int]:
        """Loads that all rows share, such as weights. They come from a cache, so a resident row
        reads each pack as it needs it, and saves the registers."""
        shared = _shared(kernel)
        return [x for x in self.values if x in shared and isinstance(kernel.body[x], Load)]


def plan_passes(kernel: Kernel, resident: bool) -> list[RowPass]:
    """If the row is `resident`, in registers, only what all rows share is loaded twice."""
    level, shared = rewrite.levels(kernel), _shared(kernel)
    known = {value for value, per_row in enumerate(kernel.per_row) if per_row}
    passes: list[RowPass] = []
    for number in range(rewrite.count_passes(kernel)):
        reductions = [
            (value, instruction)
            for value, instruction in enumerate(kernel.body)
            if isinstance(instruction, Reduce) and level[value] == number + 1
        ]
        stores = [
            (index, store)
            for index, store in enumerate(kernel.stores)
            if level[store.value] == number and not rewrite.is_per_row(store.access, kernel.reduced)
        ]
        roots = [reduce.operand for _, reduce in reductions] + [store.value for _, store in stores]
        values = rewrite.needed(kernel.body, roots, known)
        if resident:
            known.update(set(values) - shared)
            wanted = {*roots, *(x for value in values for x in operands_of(kernel.body[value]))}
            _hand_over(passes, wanted - shared)
        passes.append(RowPass(values, reductions, stores, set()))
    return passes


def _shared(kernel: Kernel) -> set[int]:
    """The values that are the same in every row, if there are several."""
    kept, found = kernel.reduced[0], set[int]()
    for value, each in enumerate(kernel.body if kept else ()):
        varies = isinstance(each, Load) and any(each.access.layout.strides[:kept])
        if not varies and not isinstance(each, Reduce) and found.issuperset(operands_of(each)):
            found.add(value)
    return found


def _hand_over(earlier: list[RowPass], wanted: set[int]) -> None:
    made: set[int] = set()
    for before in earlier:
        made.update(before.values)
        before.outliving.update(made & wanted)


def per_row_values(kernel: Kernel, passes_done: int) -> list[int]:
    """The per-row loads and arithmetic that become possible after so many passes."""
    return [
        value
        for value, level in enumerate(rewrite.levels(kernel))
        if level == passes_done
        and kernel.per_row[value]
        and not isinstance(kernel.body[value], Constant | Reduce)
    ]
