"""Rewrites of a reduction that let it fill the device, or read its rows less often."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ....compiler.plan import Access, Apply, Instruction, Kernel, Load, Reduce, Store, operands_of
from ....layout import Layout
from .groups import is_per_row, levels, needed, rebuilt, renumbered, storing, viewed
from .work import Memory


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


def _first_reductions(kernel: Kernel, memory: Memory, parts: int) -> list[Store]:
    """Stores into new buffers, shaped (parts, rows), for the reductions of the first pass."""
    kept = kernel.shape[: kernel.reduced[0]]
    layout = Layout(kernel.shape, Layout.dense(kept).strides + (0,) * len(kernel.reduced))
    return [
        Store(value, Access(memory.scratch((parts, *kept), instruction.dtype), layout))
        for value, (instruction, level) in enumerate(zip(kernel.body, levels(kernel), strict=True))
        if isinstance(instruction, Reduce) and level == 1
    ]


def split(kernel: Kernel, memory: Memory, parts: int) -> tuple[Kernel, Kernel]:
    """An arranged kernel of one pass as two: `parts` partial results per row, and their totals.

    The first must put part `p` of a result `p` times the number of rows further on.
    """
    partials = _first_reductions(kernel, memory, parts)
    per_element = [store for store in kernel.stores if not is_per_row(store.access, kernel.reduced)]
    return storing(kernel, per_element + partials), _totals(kernel, partials, parts)


def _totals(kernel: Kernel, partials: Sequence[Store], parts: int) -> Kernel:
    """`kernel`'s per-row stores, with its reductions reading `partials` in place of elements."""
    kept = kernel.shape[: kernel.reduced[0]]
    shape, reduced = (*kept, parts), (len(kept),)
    rows = viewed(kernel, shape, reduced, lambda strides: (*strides[: len(kept)], 0))
    layout = Layout(shape, (*Layout.dense(kept).strides, math.prod(kept)))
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


def peel(kernel: Kernel, memory: Memory) -> tuple[Kernel, Kernel]:
    """An arranged kernel as two: its first reductions, and the rest, which loads their results."""
    results = _first_reductions(kernel, memory, 1)
    body = list(kernel.body)
    for value, access in results:
        body[value] = Load(access, body[value].dtype)
    return storing(kernel, results), storing(replace(kernel, body=tuple(body)), kernel.stores)
