"""Questions about a kernel, and rewrites that keep its meaning: other axes, or fewer stores."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from ..layout import Layout
from ..program import Shape
from .plan import Access, Apply, Constant, Instruction, Kernel, Load, Reduce, Store, operands_of


def is_per_row(access: Access, reduced: Sequence[int]) -> bool:
    return bool(reduced) and not any(access.layout.strides[axis] for axis in reduced)


def levels(kernel: Kernel) -> list[int]:
    """For each instruction, how many passes over a row come before its value is known."""
    found: list[int] = []
    for instruction in kernel.body:
        before = max((found[operand] for operand in operands_of(instruction)), default=0)
        found.append(before + (isinstance(instruction, Reduce) and instruction.leader is None))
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


def rebuilt(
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
        kept.append(renumbered(body[value], numbers))
        per_row.append(bool(reduced) and _is_uniform(kept[-1], per_row, reduced))
    stores = [Store(numbers[store.value], store.access) for store in stores]
    return Kernel(shape, reduced, tuple(kept), tuple(per_row), tuple(stores), kernel.ops)


def renumbered(instruction: Instruction, numbers: Mapping[int, int] | Sequence[int]) -> Instruction:
    if isinstance(instruction, Apply):
        return instruction._replace(operands=tuple(numbers[x] for x in instruction.operands))
    if isinstance(instruction, Reduce):
        leader = None if instruction.leader is None else numbers[instruction.leader]
        return instruction._replace(operand=numbers[instruction.operand], leader=leader)
    return instruction


def _is_uniform(instruction: Instruction, per_row: Sequence[bool], reduced: Sequence[int]) -> bool:
    if isinstance(instruction, Load):
        return is_per_row(instruction.access, reduced)
    if isinstance(instruction, Constant | Reduce):
        return True
    return all(per_row[operand] for operand in instruction.operands)


def storing(kernel: Kernel, stores: Sequence[Store]) -> Kernel:
    """The part of `kernel` that makes `stores`."""
    return rebuilt(kernel, kernel.shape, kernel.reduced, kernel.body, stores)


def viewed(
    kernel: Kernel,
    shape: Shape,
    reduced: tuple[int, ...],
    restride: Callable[[tuple[int, ...]], Iterable[int]],
) -> Kernel:
    def view(access: Access) -> Access:
        _, strides, offset = access.layout
        return Access(access.buffer, Layout(shape, tuple(restride(strides)), offset))

    body = [x._replace(access=view(x.access)) if isinstance(x, Load) else x for x in kernel.body]
    stores = [Store(store.value, view(store.access)) for store in kernel.stores]
    return rebuilt(kernel, shape, reduced, body, stores)
