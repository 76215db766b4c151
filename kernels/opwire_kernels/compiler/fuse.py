"""Splits a simplified graph into fused groups and library calls, in one pass.

A value joins the groups of its operands while those are open and their domains agree. A group
is sealed, and takes its turn in the plan, as soon as anything outside it needs one of its values
in memory. Nothing depends on an open group, so merging open groups can never make a cycle.
"""

import math
from collections import Counter
from collections.abc import Sequence

from ..layout import Layout
from ..primitives.base import (
    BARRIER,
    CONSTANT,
    INPUT,
    Assembly,
    Library,
    Reduction,
    Value,
    ViewPrimitive,
    ancestry,
    constant,
)
from ..primitives.movement import BROADCAST, RESHAPE
from .domain import Domain, Pattern, cuts_of, pattern_of
from .groups import Group
from .plan import Access, Buffer, LibraryCall, Step
from .simplify import is_widening

# These keep a kernel's compile time, registers and argument list within bounds.
MAX_INSTRUCTIONS = 512
MAX_LOADS = 32
# A kernel that passes over a row several times gives each row to one block. With fewer rows than
# this, a reduction over several axes does better as separate kernels that fill the device.
_ROWS_FOR_PASSES = 64


def fuse(
    leaves: Sequence[Value], results: Sequence[Value], checks: Sequence[Value]
) -> tuple[list[Buffer], list[Step], list[int]]:
    """The buffers (those of `leaves` first), the steps, and each result's buffer."""
    order = ancestry([*results, *checks])
    fuser = _Fuser(leaves, order)
    for value in order:
        fuser.place(value)
    claimed = [fuser.claim(result) for result in results]
    steps: list[Step] = [
        step if isinstance(step, LibraryCall) else step.kernel()
        for step in _with_shared_reads(fuser.steps)
    ]
    return fuser.buffers, steps, claimed


def _with_shared_reads(steps: Sequence[Group | LibraryCall]) -> list[Group | LibraryCall]:
    """The steps that store anything. Neighbours that reduce one tensor alike become one."""
    kept: list[Group | LibraryCall] = []
    for step in steps:
        if isinstance(step, LibraryCall):
            kept.append(step)
        elif kept and isinstance(kept[-1], Group) and (domain := _side_by_side(kept[-1], step)):
            kept[-1].absorb(step, domain)
        elif step.stores:
            kept.append(step)
    return kept


def _side_by_side(first: Group, second: Group) -> Domain | None:
    if not (second.stores and first.domain.pattern == second.domain.pattern != ()):
        return None
    written = {access.buffer for _, access in first.stores}
    apart = written.isdisjoint(access.buffer for access in second.loads.values())
    shared = any(x.size == first.domain.size for x in first.loads.keys() & second.loads.keys())
    worthwhile = apart and shared and _fit_together(first, second, 0)
    return first.domain.merged(second.domain) if worthwhile else None


def _core(value: Value) -> Value:
    while is_widening(value):
        value = value.operands[0]
    return value


def _spread(value: Value) -> Layout:
    """How a broadcast reads its operand, were that dense."""
    return BROADCAST.layout(Layout.dense(value.operands[0].shape), **value.params)


def _spread_pattern(value: Value) -> Pattern:
    return pattern_of(value.shape, (stride == 0 for stride in _spread(value).strides))


class _Fuser:
    def __init__(self, leaves: Sequence[Value], order: Sequence[Value]) -> None:
        self.buffers: list[Buffer] = []
        self.steps: list[Group | LibraryCall] = []
        self._memory = {leaf: self._allocate(leaf) for leaf in leaves}
        self._claimed = set(range(len(leaves)))
        self._groups: dict[Value, Group] = {}
        self._readers: dict[Value, Group] = {}
        self._uses = Counter(
            _core(operand)
            for value in order
            if not is_widening(value)
            for operand in value.operands
        )

    def place(self, value: Value) -> None:
        primitive = value.primitive
        if primitive in (INPUT, CONSTANT) or is_widening(value):
            return
        if primitive is BARRIER:
            self._memory[value] = self._dense(value.operands[0])
        elif isinstance(primitive, Library):
            self._call(value, primitive)
        elif isinstance(primitive, Assembly):
            self._assemble(value)
        elif not isinstance(primitive, ViewPrimitive) or not self._fold(value, primitive):
            self._join(value)
        for operand in value.operands:
            if group := self._open_group(operand):
                group.uses_ahead -= 1
        # A finished group runs at once, so that its inputs can be freed.
        for each in (value, *value.operands):
            if (group := self._open_group(each)) and group.uses_ahead == 0:
                self._seal(group)

    def claim(self, result: Value) -> int:
        """A buffer that holds `result` and nothing else that the caller sees."""
        if result.size == 0:
            return self._allocate(result).buffer
        access = self._access(result)
        whole = math.prod(self.buffers[access.buffer].shape) == result.size
        if access.buffer in self._claimed or not (whole and access.layout.is_dense):
            access = self._copy(result)
        self._claimed.add(access.buffer)
        self.buffers[access.buffer] = Buffer(result.shape, result.dtype)
        return access.buffer

    def _open_group(self, value: Value) -> Group | None:
        group = self._groups.get(_core(value))
        return group if group and not group.sealed else None

    def _fold(self, value: Value, view: ViewPrimitive) -> bool:
        """Makes a view into a way to index memory, unless it is to be a member of a group."""
        source = value.operands[0]
        group = self._open_group(source)
        if group and self._stays_inside(value, group):
            return False
        buffer, inner = self._access(source)
        layout = (
            inner.reshaped(value.shape) if view is RESHAPE else view.layout(inner, **value.params)
        )
        if layout is not None:
            self._memory[value] = Access(buffer, layout)
        return layout is not None

    def _stays_inside(self, value: Value, group: Group) -> bool:
        if not _fit_together(self._new_group(value), group, 1):
            return False
        if value.primitive is not BROADCAST:
            return value.primitive is RESHAPE
        pattern, domain = _spread_pattern(value), group.domain
        if pattern != domain.pattern or pattern[-1] != (domain.size // domain.rows, True):
            return False
        return pattern[-1][0] == value.shape[-1] or domain.rows >= _ROWS_FOR_PASSES

    def _new_group(self, value: Value) -> Group:
        weight = 1 + sum(map(_fetch_cost, value.operands))
        return Group(self._own_domain(value), [value], weight=weight, uses_ahead=self._uses[value])

    def _join(self, value: Value) -> None:
        group = self._new_group(value)
        for operand in value.operands:
            other = self._open_group(operand)
            if other and other is not group:
                domain = group.domain.merged(other.domain)
                if domain and _fit_together(group, other, len(value.operands)):
                    group = self._merge(group, other, domain)
        self._groups[value] = group
        for core in map(_core, value.operands):
            if core.primitive is not CONSTANT and self._groups.get(core) is not group:
                group.loads[core] = self._access(core)

    def _own_domain(self, value: Value) -> Domain:
        """What `value` asks of a domain, even if it ends up loading all its operands."""
        cuts: frozenset[int] = frozenset()
        for core in map(_core, value.operands):
            if core in self._memory:
                cuts |= cuts_of(self._memory[core].layout)
            elif core.primitive is BROADCAST:
                cuts |= cuts_of(_spread(core))
        if isinstance(value.primitive, Reduction):
            source, axes = value.operands[0], value.params["axes"]
            flags = (axis in axes for axis in range(source.ndim))
            return Domain(source.size, cuts, pattern_of(source.shape, flags))
        if value.primitive is BROADCAST:
            return Domain(value.size, frozenset(), _spread_pattern(value))
        return Domain(value.size, cuts)

    def _merge(self, first: Group, second: Group, domain: Domain) -> Group:
        small, large = sorted((first, second), key=lambda group: len(group.members))
        large.absorb(small, domain)
        self._groups.update(dict.fromkeys(small.members, large))
        return large

    def _seal(self, group: Group) -> None:
        if not group.sealed:
            group.sealed = True
            self.steps.append(group)
            self._readers.update(dict.fromkeys(group.loads, group))

    def _access(self, value: Value) -> Access:
        """Where `value` is in memory, after putting it there if need be."""
        if value not in self._memory:
            if value.primitive is BROADCAST:
                inner = self._dense(value.operands[0])
                access = Access(inner.buffer, BROADCAST.layout(inner.layout, **value.params))
            elif value.primitive is RESHAPE and self._is_stored_densely(value.operands[0]):
                access = Access(self._access(value.operands[0]).buffer, Layout.dense(value.shape))
            else:
                access = self._copy(value)
            self._memory[value] = access
        return self._memory[value]

    def _is_stored_densely(self, value: Value) -> bool:
        return value in self._groups and value.primitive is not BROADCAST

    def _dense(self, value: Value) -> Access:
        access = self._access(value)
        return access if access.layout.is_dense else self._copy(value)

    def _copy(self, value: Value) -> Access:
        """A new buffer with `value`, written by a kernel that has it at hand, if there is one."""
        access = self._allocate(value)
        core = _core(value)
        if group := self._groups.get(core) or self._readers.get(core):
            self._seal(group)
            group.stores.append((value, access))
        else:
            self._write(value, access)
        return access

    def _write(self, value: Value, target: Access) -> None:
        """Adds a kernel of its own that puts `value` into `target`."""
        core = _core(value)
        loads = {} if core.primitive is CONSTANT else {core: self._access(core)}
        cuts = cuts_of(target.layout).union(*(cuts_of(load.layout) for load in loads.values()))
        self._seal(Group(Domain(value.size, cuts), loads=loads, stores=[(value, target)]))

    def _allocate(self, value: Value) -> Access:
        self.buffers.append(Buffer(value.shape, value.dtype))
        return Access(len(self.buffers) - 1, Layout.dense(value.shape))

    def _assemble(self, value: Value) -> None:
        target = self._memory[value] = self._allocate(value)
        if value.params["fill"] is not None:
            filling = constant(value.params["fill"], value.shape, value.dtype)
            filling.op = value.op
            self._write(filling, target)
        for piece, region in zip(value.operands, value.params["regions"], strict=True):
            place = Access(target.buffer, region)
            if piece.size and not self._store_in_place(piece, place, value.params["fill"] is None):
                self._write(piece, place)

    def _store_in_place(self, piece: Value, place: Access, in_any_order: bool) -> bool:
        """Has the kernel that computes a piece write it, if that can reach `place` in its turn."""
        group = self._groups.get(_core(piece))
        if not group or (group.sealed and not in_any_order):
            return False
        domain = group.domain.merged(Domain(piece.size, cuts_of(place.layout)))
        if domain:
            group.domain = domain
            group.stores.append((piece, place))
            self._seal(group)
        return domain is not None

    def _call(self, value: Value, library: Library) -> None:
        inputs = []
        for operand in value.operands:
            access = self._access(operand)
            inputs.append(access if library.accepts(access.layout) else self._copy(operand))
        output = self._memory[value] = self._allocate(value)
        call = LibraryCall(
            library, tuple(inputs), output.buffer, value.shape, value.params, (value.op,)
        )
        self.steps.append(call)


def _fetch_cost(operand: Value) -> int:
    """The instructions that reading `operand` may add to a kernel."""
    if is_widening(operand):
        return 1 + _fetch_cost(operand.operands[0])
    return int(operand.primitive is CONSTANT or operand.primitive is BROADCAST)


def _fit_together(first: Group, second: Group, loads_to_come: int) -> bool:
    loads = len(first.loads.keys() | second.loads.keys()) + loads_to_come
    return loads <= MAX_LOADS and first.weight + second.weight + loads <= MAX_INSTRUCTIONS
