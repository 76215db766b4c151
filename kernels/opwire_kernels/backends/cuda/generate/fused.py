"""The launches for one fused group."""

from ....compiler.plan import Kernel
from . import groups
from .elementwise import elementwise
from .reduction import reduction
from .work import Launch, Memory

_MOST_STORES = 64
"""With the planner's own bounds, this keeps pointers and constants within the parameter limit."""


def fused(kernel: Kernel, memory: Memory) -> list[Launch]:
    launches = []
    for start in range(0, len(kernel.stores), _MOST_STORES):
        part = groups.storing(kernel, kernel.stores[start : start + _MOST_STORES])
        launches += reduction(part, memory) if part.reduced else [elementwise(part, memory)]
    return launches
