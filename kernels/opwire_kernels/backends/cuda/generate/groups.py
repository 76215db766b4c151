"""Rewrites of a fused group that keep its meaning: other axes, fewer stores, two stages."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from ....compiler.plan import (
    Access,
    Apply,
    Constant,
    Instruction,
    Kernel,
    Load,
    Reduce,
    Store,
    operands_of,
)
from ....dtypes import DType
from ....layout import Layout
from ....program import Shape
from .work import Memory


def accesses(kernel: Kernel) -> list[tuple[Access, DType]]:
    """The stores, then the loads."""
    stores = [(store.access, kernel.body[store.value].dtype) for store in kernel.stores]
    return stores + [(x.access, x.dtype) for x in kernel.body if isinstance(x, Load)]


def is_per_row(access: Access, reduced: Sequence[int]) -> bool:
    return bool(reduced) and not any(access.layout.strides[axis] for axis in reduced)


def levels(kernel: Kernel) -> list[int]:
    """For each instruction, the longest chain of reductions that leads to it, itself included."""
    found: list[int] = []
    for instruction in kernel.body:
        before = max((found[operand] for operand in operands_of(instruction)), default=0)
        found.append(before + isinstance(instruction, Reduce))
    return found


def count_passes(kernel: Kernel) -> int:
    """How often the elements of a row must be visited."""
    level = levels(kernel)
    stored = [s.value for s in kernel.stores if not is_per_row(s.access, kernel.reduced)]
    return max([*level, *(level[value] + 1 for value in stored)])


def needed(
    body: Sequence[Instruction], roots: Iterable[int], known: Iterable[int] = ()
) -> list[int]:
    """The instructions that `roots` take, in order, short of those that are `known`."""
    seen, stack, found = set(known), list(roots), []
    while stack:
        if (value := stack.pop()) not in seen:
            seen.add(value)
            found.append(value)
            stack += operands_of(body[value])
    return sorted(found)


def _rebuilt(
    kernel: Kernel,
    shape: Shape,
    reduced: tuple[int, ...],
    body: Sequence[Instruction],
    stores: Sequence[Store],
) -> Kernel:
    """A kernel of just the instructions that `stores` need."""
    numbers: dict[int, int] = {}
    kept: list[Instruction] = []
    per_row: list[bool] = []
    for value in needed(body, [store.value for store in stores]):
        numbers[value] = len(kept)
        kept.append(_renumbered(body[value], numbers))
        per_row.append(bool(reduced) and _is_uniform(kept[-1], per_row, reduced))
    stores = [Store(numbers[store.value], store.access) for store in stores]
    return Kernel(shape, reduced, tuple(kept), tuple(per_row), tuple(stores), kernel.ops)


def _renumbered(
    instruction: Instruction, numbers: Mapping[int, int] | Sequence[int]
) -> Instruction:
    if isinstance(instruction, Apply):
        return instruction._replace(operands=tuple(numbers[x] for x in instruction.operands))
    if isinstance(instruction, Reduce):
        return instruction._replace(operand=numbers[instruction.operand])
    return instruction


def _is_uniform(instruction: Instruction, per_row: Sequence[bool], reduced: Sequence[int]) -> bool:
    if isinstance(instruction, Load):
        return is_per_row(instruction.access, reduced)
    if isinstance(instruction, Constant | Reduce):
        return True
    return all(per_row[operand] for operand in instruction.operands)


def storing(kernel: Kernel, stores: Sequence[Store]) -> Kernel:
    """The part of `kernel` that makes `stores`."""
    return _rebuilt(kernel, kernel.shape, kernel.reduced, kernel.body, stores)


def _viewed(
    kernel: Kernel,
    shape: Shape,
    reduced: tuple[int, ...],
    restride: Callable[[tuple[int, ...]], Iterable[int]],
) -> Kernel:
    def view(access: Access) -> Access:
        _, strides, offset = access.layout
        return Access(access.buffer, Layout(shape, tuple(restride(strides)), offset))

    body = [Load(view(x.access), x.dtype) if isinstance(x, Load) else x for x in kernel.body]
    stores = [Store(store.value, view(store.access)) for store in kernel.stores]
    return _rebuilt(kernel, shape, reduced, body, stores)


def largest_access(kernel: Kernel) -> Access:
    """The one that moves most bytes, and so should be coalesced. A store wins a tie."""

    def moved(entry: tuple[Access, DType]) -> int:
        shape, strides, _ = entry[0].layout
        sizes = [size for size, stride in zip(shape, strides, strict=True) if stride]
        return math.prod(sizes) * entry[1].itemsize

    return max(accesses(kernel), key=moved)[0]


def distance(access: Access, axis: int) -> float:
    """How far apart neighbours along `axis` lie. An axis that repeats counts as the farthest."""
    return abs(access.layout.strides[axis]) or math.inf


def arranged(kernel: Kernel, guide: Access) -> Kernel:
    """With the kept axes first, each kind in `guide`'s memory order, and as few as can be."""
    layouts = [access.layout for access, _ in accesses(kernel)]
    order = sorted(range(len(kernel.shape)), key=lambda axis: -distance(guide, axis))
    kept = _runs([axis for axis in order if axis not in kernel.reduced], layouts)
    runs = kept + _runs([axis for axis in order if axis in kernel.reduced], layouts)
    shape = tuple(math.prod(kernel.shape[axis] for axis in run) for run in runs)
    reduced = tuple(range(len(kept), len(runs)))
    return _viewed(kernel, shape, reduced, lambda strides: (strides[run[-1]] for run in runs))


def _runs(axes: Sequence[int], layouts: Sequence[Layout]) -> list[list[int]]:
    """`axes`, grouped where every layout can step through them as through one."""
    runs: list[list[int]] = []
    for axis in axes:
        if runs and all(
            x.strides[runs[-1][-1]] == x.shape[axis] * x.strides[axis] for x in layouts
        ):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs


def transposed(kernel: Kernel, order: Sequence[int]) -> Kernel:
    """An elementwise kernel with its axes in another order."""
    shape = tuple(kernel.shape[axis] for axis in order)
    return _viewed(kernel, shape, (), lambda strides: (strides[axis] for axis in order))


def _first_reductions(kernel: Kernel, memory: Memory, parts: int) -> list[Store]:
    """Stores into new buffers, shaped (parts, rows), for the reductions that wait for no other."""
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
    rows = _viewed(kernel, shape, reduced, lambda strides: (*strides[: len(kept)], 0))
    layout = Layout(shape, (*Layout.dense(kept).strides, math.prod(kept)))
    body: list[Instruction] = [
        Load(Access(access.buffer, layout), kernel.body[value].dtype) for value, access in partials
    ]
    moved = range(len(body), len(body) + len(rows.body))
    body += [_renumbered(instruction, moved) for instruction in rows.body]
    for load, (value, _) in enumerate(partials):
        body[moved[value]] = _renumbered(rows.body[value], {operands_of(rows.body[value])[0]: load})
    stores = [
        Store(moved[store.value], viewed.access)
        for store, viewed in zip(kernel.stores, rows.stores, strict=True)
        if is_per_row(store.access, kernel.reduced)
    ]
    return _rebuilt(kernel, shape, reduced, body, stores)


def peel(kernel: Kernel, memory: Memory) -> tuple[Kernel, Kernel]:
    """An arranged kernel as two: its first reductions, and the rest, which loads their results."""
    results = _first_reductions(kernel, memory, 1)
    body = list(kernel.body)
    for value, access in results:
        body[value] = Load(access, body[value].dtype)
    return storing(kernel, results), storing(replace(kernel, body=tuple(body)), kernel.stores)
