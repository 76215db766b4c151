"""The code that all fused templates share: load packs of elements, compute, store packs.

Instruction `n` is `vn` in the text. A load reads `inn` into the packs `xn`, and store `n` writes
the pack `yn` to `outn`.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ....compiler.plan import Access, Apply, Constant, Kernel, Load, Store
from ....dtypes import DType
from . import groups
from .geometry import VECTOR_BYTES, power_of_two
from .work import Memory
from .writer import C_TYPES, Writer

_LOADS_IN_FLIGHT = 32
"""The most registers for a thread's pending loads."""
_MOST_LOADED = 48
"""Registers for one pack of each operand, beyond which single elements are loaded."""
_MOST_UNROLLED = 4096
_FUNCTION_COST = 20
"""Both in simple instructions."""


class Walk(NamedTuple):
    """How a thread finds its packs: `items` of them, each of `vector` elements."""

    items: int
    vector: int
    inside: str
    """Whether pack number `item` exists."""
    position: str | None
    """Where it is, as an `ow::Position`, which is then known as `at`."""
    address: Callable[[str, Access], str]
    """Where an operand has it, given the name of its pointer."""


def choose_vector(
    kernel: Kernel, axis: int, considered: Callable[[Access], bool], tail: bool = False
) -> int:
    """How many neighbours along `axis` to move at once; 1 if some operand does not allow more.

    The widest store of elements is one instruction. Two would each write halves of memory
    sectors, which costs bandwidth; two loads do not, as the first-level cache has the other half.
    """
    touched = groups.accesses(kernel)
    stored = [x for x in touched[: len(kernel.stores)] if considered(x[0])]
    loaded = [
        x for x in touched[len(kernel.stores) :] if considered(x[0]) and x[0].layout.strides[axis]
    ]
    moving = stored + loaded
    if not moving:
        return 1
    widths = [dtype.itemsize for _, dtype in moving]
    written = [x.itemsize for access, x in stored if not groups.is_per_row(access, kernel.reduced)]
    vector = VECTOR_BYTES // max(min(widths), max(widths) // 2, *written)
    crowded = sum(registers(dtype, vector) for _, dtype in loaded) > _MOST_LOADED
    if crowded or vector > most_elements(kernel) or (kernel.shape[axis] % vector and not tail):
        return 1
    for (_, (_, strides, offset)), dtype in moving:
        alignment = min(vector, VECTOR_BYTES // dtype.itemsize)
        starts = (offset, *strides[:axis], *strides[axis:][1:])
        if strides[axis] != 1 or any(start % alignment for start in starts):
            return 1
    return vector


def most_elements(kernel: Kernel) -> int:
    """How many copies of its body a kernel may have. Each costs compile time, and a long body is
    bound by arithmetic, which copies do not help."""
    applied = [x.primitive for x in kernel.body if isinstance(x, Apply)]
    cost = sum(1 if primitive.exact else _FUNCTION_COST for primitive in applied)
    return max(1, _MOST_UNROLLED // max(cost, 1))


def registers(dtype: DType, count: int = 1) -> int:
    """The 32-bit registers that a pack of `count` elements takes."""
    return max(1, dtype.itemsize * count // 4)


def choose_items(kernel: Kernel, axis: int, vector: int, most: int) -> int:
    """How many packs a thread loads at a time: a power of two, up to `most`."""
    loaded = sum(
        registers(load.dtype, pack_size(load.access, axis, vector))
        for load, per_row in zip(kernel.body, kernel.per_row, strict=True)
        if isinstance(load, Load) and not per_row
    )
    items = min(most, _LOADS_IN_FLIGHT // max(loaded, 1), most_elements(kernel) // vector)
    return power_of_two(items // 2 + 1)


def pack_size(access: Access, axis: int, vector: int) -> int:
    """An operand that repeats along the packs' axis is read as one element."""
    return vector if vector > 1 and access.layout.strides[axis] else 1


class Sweeper:
    """Writes one kernel's loads, arithmetic and stores. Packs lie along `axis`."""

    def __init__(self, writer: Writer, kernel: Kernel, memory: Memory, axis: int) -> None:
        self.writer = writer
        self.kernel = kernel
        self._unaligned = memory.unaligned
        self._axis = axis
        self.names: dict[int, str] = {}
        """The text for each value that is known outside the current loop."""
        for value, instruction in enumerate(kernel.body):
            if isinstance(instruction, Load):
                writer.reads(f"in{value}", *memory.operand(instruction.access))
        for number, store in enumerate(kernel.stores):
            writer.writes(f"out{number}", *memory.operand(store.access))
        for value, instruction in enumerate(kernel.body):
            if isinstance(instruction, Constant):
                writer.scalar(f"v{value}", instruction.value, instruction.dtype)
                self.names[value] = f"v{value}"

    def c_type(self, value: int) -> str:
        return C_TYPES[self.kernel.body[value].dtype]

    def name(self, value: int) -> str:
        return self.names.get(value, f"v{value}")

    def loads(self, values: Iterable[int]) -> list[tuple[int, Load]]:
        found = [(value, self.kernel.body[value]) for value in values]
        return [(value, load) for value, load in found if isinstance(load, Load)]

    def read(self, access: Access, vector: int, address: str) -> str:
        size = pack_size(access, self._axis, vector)
        function = "load_apart" if size > 1 and access.buffer in self._unaligned else "load"
        return f"ow::{function}<{size}>({address})"

    def element(self, pack: str, access: Access, vector: int) -> str:
        return f"{pack}[{'k' if pack_size(access, self._axis, vector) > 1 else 0}]"

    def expression(self, value: int) -> str:
        instruction = self.kernel.body[value]
        assert isinstance(instruction, Apply)
        arguments = map(self.name, instruction.operands)
        return instruction.primitive.cuda.format(*arguments, T=self.c_type(value))

    def load(self, walk: Walk, values: Iterable[int], deferred: Collection[int] = ()) -> None:
        """Issues the loads among `values` before anything waits for one; `deferred` ones wait."""
        loads = self.loads(values)
        for value, (access, _) in loads:
            size = pack_size(access, self._axis, walk.vector)
            self.writer.line(f"ow::Pack<{self.c_type(value)}, {size}> x{value}[{walk.items}];")
            self.names[value] = self.element(f"x{value}[item]", access, walk.vector)
        if early := [value for value, _ in loads if value not in deferred]:
            with self._each_item(walk, locate=True):
                self._fetch(walk, early)

    def compute(
        self,
        walk: Walk,
        values: Sequence[int],
        stores: Sequence[tuple[int, Store]],
        kept: Collection[int] = (),
        then: Sequence[str] = (),
        deferred: Collection[int] = (),
    ) -> None:
        """For each element: `values`, the lines `then`, and `stores`. `kept` outlive the loop."""
        write = self.writer.line
        applied = [value for value in values if isinstance(self.kernel.body[value], Apply)]
        held = [value for value in applied if value in kept]
        write(*(f"{self.c_type(v)} kept{v}[{walk.items}][{walk.vector}];" for v in held))
        with self._each_item(walk, locate=bool(stores or deferred)):
            self._fetch(walk, deferred)
            write(*(f"ow::Pack<{self.c_type(s.value)}, {walk.vector}> y{n};" for n, s in stores))
            with self.writer.block(f"OW_EACH(k, {walk.vector})"):
                write(*(f"const {self.c_type(v)} v{v} = {self.expression(v)};" for v in applied))
                write(*(f"kept{value}[item][k] = v{value};" for value in held), *then)
                write(*(f"y{number}.set(k, {self.name(store.value)});" for number, store in stores))
            for number, store in stores:
                write(f"ow::store({walk.address(f'out{number}', store.access)}, y{number});")
        self.names.update({value: f"kept{value}[item][k]" for value in held})

    @contextmanager
    def _each_item(self, walk: Walk, locate: bool) -> Iterator[None]:
        with self.writer.block(f"OW_EACH(item, {walk.items}) if ({walk.inside})"):
            if locate and walk.position:
                self.writer.line(f"const auto at = {walk.position};")
            yield

    def _fetch(self, walk: Walk, values: Iterable[int]) -> None:
        for value, (access, _) in self.loads(values):
            read = self.read(access, walk.vector, walk.address(f"in{value}", access))
            self.writer.line(f"x{value}[item] = {read};")
