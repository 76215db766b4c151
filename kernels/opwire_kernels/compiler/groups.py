"""Fused groups, and their translation into kernels."""

from dataclasses import dataclass, field

from ..layout import Layout
from ..primitives.base import CONSTANT, Elementwise, Reduction, Value
from ..primitives.elementwise import COPY
from .domain import Domain
from .plan import Access, Apply, Constant, Instruction, Kernel, Load, Reduce, Store
from .simplify import is_widening


@dataclass(eq=False, slots=True)
class Group:
    """Values that one kernel computes."""

    domain: Domain
    members: list[Value] = field(default_factory=list)
    loads: dict[Value, Access] = field(default_factory=dict)
    stores: list[tuple[Value, Access]] = field(default_factory=list)
    weight: int = 0
    """An upper bound on its instructions."""
    uses_ahead: int = 0
    """Uses of its members by values that have no place yet."""
    sealed: bool = False
    """A sealed group has its turn in the plan. It takes no more members, but may store more."""

    def absorb(self, other: "Group", domain: Domain) -> None:
        """Takes over another group's work, in a `domain` that serves both."""
        self.domain = domain
        self.members += other.members
        self.loads |= other.loads
        self.stores += other.stores
        self.weight += other.weight
        self.uses_ahead += other.uses_ahead

    def kernel(self) -> Kernel:
        return _KernelWriter(self).kernel()


class _KernelWriter:
    def __init__(self, group: Group) -> None:
        self._group = group
        self._shape, self._reduced = group.domain.loops()
        self._body: list[Instruction] = []
        self._per_row: list[bool] = []
        self._slots: dict[Value, int] = {}
        self._shared: dict[tuple[Load, bool], int] = {}

    def kernel(self) -> Kernel:
        members = sorted(self._group.members, key=lambda value: value.serial)
        for value in members:
            self._slots[value] = self._compute(value)
        stores = [
            Store(self._own_slot(value), self._fitted(access, value))
            for value, access in self._group.stores
        ]
        named = members or [value for value, _ in self._group.stores]
        ops = tuple(dict.fromkeys(value.op for value in named if value.op))
        body, per_row = tuple(self._body), tuple(self._per_row)
        return Kernel(self._shape, self._reduced, body, per_row, tuple(stores), ops)

    def _compute(self, value: Value) -> int:
        primitive = value.primitive
        if isinstance(primitive, Reduction):
            operand = self._own_slot(value.operands[0])
            return self._emit(Reduce(primitive, operand, value.dtype), value)
        if isinstance(primitive, Elementwise):
            operands = tuple(map(self._slot, value.operands))
            return self._emit(Apply(primitive, operands, value.dtype), value)
        # A reshape, or a row's value spread over the row.
        return self._slot(value.operands[0])

    def _slot(self, value: Value) -> int:
        if value not in self._slots:
            self._slots[value] = self._fetch(value)
        return self._slots[value]

    def _fetch(self, value: Value) -> int:
        if value.primitive is CONSTANT:
            return self._emit(Constant(value.params["value"], value.dtype), value)
        if is_widening(value):
            return self._compute(value)
        load = Load(self._fitted(self._group.loads[value], value), value.dtype)
        key = (load, self._is_per_row(value))
        if key not in self._shared:
            self._shared[key] = self._emit(load, value)
        return self._shared[key]

    def _own_slot(self, value: Value) -> int:
        """As `_slot`, but per element if `value` is, even where it only spreads a row's value."""
        slot = self._slot(value)
        if self._per_row[slot] and not self._is_per_row(value):
            return self._emit(Apply(COPY, (slot,), value.dtype), value)
        return slot

    def _emit(self, instruction: Instruction, value: Value) -> int:
        self._body.append(instruction)
        self._per_row.append(self._is_per_row(value))
        return len(self._body) - 1

    def _is_per_row(self, value: Value) -> bool:
        return value.size != self._group.domain.size

    def _fitted(self, access: Access, value: Value) -> Access:
        """`access`, which has `value`'s shape, under the kernel's shape."""
        skipped = self._reduced if self._is_per_row(value) else ()
        shape = tuple(1 if axis in skipped else size for axis, size in enumerate(self._shape))
        layout = access.layout.reshaped(shape)
        assert layout is not None, "the domain holds the cuts of every access"
        return Access(access.buffer, Layout(self._shape, layout.strides, layout.offset))
