"""Turns a reduction into stages that share out long rows, or read them less often."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

from ..dtypes import DType
from ..layout import Layout
from ..program import Shape
from .plan import Access, Apply, Instruction, Kernel, Load, Reduce, Store, operands_of
from .rewrite import is_per_row, levels, needed, rebuilt, renumbered, storing, viewed

Scratch: TypeAlias = Callable[[Shape, DType], int]
"""Makes a buffer for values that pass between stages, and gives its number."""


def with_running_extrema(kernel: Kernel) -> Kernel:
    """`kernel`, in which each reduction that can be rebased shares the pass of its extremum."""
    level, body = levels(kernel), list(kernel.body)
    per_row = {value for value, flag in enumerate(kernel.per_row) if flag}
    for value, each in enumerate(kernel.body):
        if not isinstance(each, Reduce) or not each.primitive.rebase or each.operand in per_row:
            continue
        terms = needed(body, [each.operand], per_row)
        read = {operand for term in terms for operand in operands_of(body[term])} & per_row
        latest = [operand for operand in read if level[operand] == level[each.operand]]
        if len(latest) == 1 and isinstance(body[latest[0]], Reduce):
            body[value] = each._replace(leader=latest[0])
    return replace(kernel, body=tuple(body))


def _kept(kernel: Kernel, per_axis: Sequence[int]) -> tuple[int, ...]:
    return tuple(each for axis, each in enumerate(per_axis) if axis not in kernel.reduced)


def _first_reductions(kernel: Kernel, scratch: Scratch, parts: int) -> list[Store]:
    """Stores into new buffers, shaped (parts, rows), for the reductions of the first pass."""
    kept = _kept(kernel, kernel.shape)
    dense = iter(Layout.dense(kept).strides)
    strides = tuple(0 if a in kernel.reduced else next(dense) for a in range(len(kernel.shape)))
    layout = Layout(kernel.shape, strides)
    return [
        Store(value, Access(scratch((parts, *kept), instruction.dtype), layout))
        for value, (instruction, level) in enumerate(zip(kernel.body, levels(kernel), strict=True))
        if isinstance(instruction, Reduce) and level == 1
    ]


def split(kernel: Kernel, scratch: Scratch, parts: int) -> tuple[Kernel, Kernel]:
    """A kernel of one pass as two: `parts` partial results for each row, and their totals.

    The first stores the partial results last. Whoever runs it must put part `p` of a result `p`
    times the number of rows further on. The second reduces over its first axis, the parts.
    """
    partials = _first_reductions(kernel, scratch, parts)
    per_element = [store for store in kernel.stores if not is_per_row(store.access, kernel.reduced)]
    return storing(kernel, per_element + partials), _totals(kernel, partials, parts)


def _totals(kernel: Kernel, partials: Sequence[Store], parts: int) -> Kernel:
    """`kernel`'s per-row stores, with its reductions reading `partials` in place of elements."""
    shape, reduced = (parts, *_kept(kernel, kernel.shape)), (0,)
    rows = viewed(kernel, shape, reduced, lambda strides: (0, *_kept(kernel, strides)))
    layout = Layout.dense(shape)
    body: list[Instruction] = []
    moved: list[int] = []
    parts_of: dict[int, int] = {}
    buffers = {value: access.buffer for value, access in partials}
    for value, each in enumerate(rows.body):
        if isinstance(each, Reduce):
            parts_of[value] = len(body)
            body.append(Load(Access(buffers[value], layout), each.dtype))
            if each.leader is not None and each.primitive.rebase:
                operands = parts_of[value], parts_of[each.leader], moved[each.leader]
                body.append(Apply(each.primitive.rebase, operands, each.dtype))
            body.append(Reduce(each.primitive, len(body) - 1, each.dtype))
        else:
            body.append(renumbered(each, moved))
        moved.append(len(body) - 1)
    stores = [
        Store(moved[store.value], over_parts.access)
        for store, over_parts in zip(kernel.stores, rows.stores, strict=True)
        if is_per_row(store.access, kernel.reduced)
    ]
    return rebuilt(kernel, shape, reduced, body, stores)


def peel(kernel: Kernel, scratch: Scratch) -> tuple[Kernel, Kernel]:
    """A kernel as two: its first reductions, and the rest, which loads their results."""
    results = _first_reductions(kernel, scratch, 1)
    body = list(kernel.body)
    for value, access in results:
        body[value] = Load(access, body[value].dtype)
    return storing(kernel, results), storing(replace(kernel, body=tuple(body)), kernel.stores)
