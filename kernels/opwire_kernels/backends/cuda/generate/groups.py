"""The memory accesses of a fused group, and the order of axes in which a GPU coalesces them."""

import math
from collections.abc import Sequence

from ....compiler.plan import (
    Access,
    Kernel,
    Load,
)
from ....compiler.rewrite import viewed
from ....dtypes import DType
from ....layout import Layout


class PositionLoad(Load):
    """A load of positions. Each equals its own offset, so nothing is fetched."""

    __slots__ = ()


def fetches(kernel: Kernel) -> list[Load]:
    """The loads that reach memory."""
    return [x for x in kernel.body if isinstance(x, Load) and not isinstance(x, PositionLoad)]


def accesses(kernel: Kernel) -> list[tuple[Access, DType]]:
    """The stores, then the loads."""
    stores = [(store.access, kernel.body[store.value].dtype) for store in kernel.stores]
    return stores + [(x.access, x.dtype) for x in kernel.body if isinstance(x, Load)]


def largest_access(kernel: Kernel) -> Access:
    """The one that moves most bytes, and so should be coalesced. A store wins a tie."""
    moving = [*accesses(kernel)[: len(kernel.stores)], *fetches(kernel)]
    return max(moving, key=lambda entry: entry[0].layout.distinct * entry[1].itemsize)[0]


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
    return viewed(kernel, shape, reduced, lambda strides: (strides[run[-1]] for run in runs))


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
    return viewed(kernel, shape, (), lambda strides: (strides[axis] for axis in order))
