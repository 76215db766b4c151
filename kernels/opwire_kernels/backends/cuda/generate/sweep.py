"""The code that all fused templates share: load packs of elements, compute, store packs.

Instruction `n` is `vn` in the text. A load reads `inn` into the packs `xn`, and store `n` writes
the pack `yn` to `outn`.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ....compiler.plan import Access, Apply, Constant, Kernel, Load, Store
from .groups import PositionLoad
from .packing import Packing
from .work import PlanMemory
from .writer import C_TYPES, SourceWriter


class PackAddressing(NamedTuple):
    """How a thread finds its packs: `items` of them, each as `packing` says."""

    items: int
    packing: Packing
    inside: str
    """Whether pack number `item` exists."""
    position: str | None
    """Where it is, as an `ow::Position`, which is then known as `at`."""
    address: Callable[[str, Access], str]
    """Where an operand has it, given the name of its pointer."""


def along(element: str) -> Callable[[str, Access], str]:
    """Addresses of the element with this number on the last axis, with strides in the text."""

    def address(name: str, access: Access) -> str:
        step = access.layout.strides[-1]
        return f"{name} + {element}" if step == 1 else f"{name} + {element} * {step}"

    return address


class PackWriter:
    """Writes one kernel's loads, arithmetic and stores."""

    def __init__(self, writer: SourceWriter, kernel: Kernel, memory: PlanMemory) -> None:
        self.writer = writer
        self.kernel = kernel
        self._unaligned = memory.unaligned
        self.names: dict[int, str] = {}
        """The text for each value that is known outside the current loop."""
        for value, instruction in enumerate(kernel.body):
            if isinstance(instruction, PositionLoad):
                writer.scalar(f"in{value}", instruction.access.layout.offset, instruction.dtype)
            elif isinstance(instruction, Load):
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

    def declare(self, value: int, packing: Packing, items: int) -> None:
        """Room for `items` packs of a load. Its elements are then known by `item` and `k`."""
        load = self.kernel.body[value]
        assert isinstance(load, Load)
        size = packing.size(load.access)
        kind = f"Pack<{self.c_type(value)}, {size}>"
        if isinstance(load, PositionLoad):
            kind = f"Counter<{self.c_type(value)}, {_step(load, packing)}>"
        self.writer.line(f"ow::{kind} x{value}[{items}];")
        self.names[value] = f"x{value}[{'item' if items > 1 else 0}][{'k' if size > 1 else 0}]"

    def read(self, load: Load, packing: Packing, address: str) -> str:
        """One pack of `load`."""
        if isinstance(load, PositionLoad):
            return f"{{static_cast<{C_TYPES[load.dtype]}>({address})}}"
        size = packing.size(load.access)
        if size > 1 and (load.access in packing.apart or load.access.buffer in self._unaligned):
            return f"ow::load_apart<{size}, {_step(load, packing)}>({address})"
        return f"ow::load<{size}>({address})"

    def expression(self, value: int) -> str:
        instruction = self.kernel.body[value]
        assert isinstance(instruction, Apply)
        arguments = map(self.name, instruction.operands)
        return instruction.primitive.cuda.format(*arguments, T=self.c_type(value))

    def load(
        self, walk: PackAddressing, values: Iterable[int], deferred: Collection[int] = ()
    ) -> None:
        """Issues the loads among `values` before anything waits for one; `deferred` ones wait."""
        early = [value for value, _ in self.loads(values) if value not in deferred]
        for value in early:
            self.declare(value, walk.packing, walk.items)
        if early:
            with self._each_item(walk, locate=True):
                self._fetch(walk, early)

    def compute(
        self,
        walk: PackAddressing,
        values: Sequence[int],
        stores: Sequence[tuple[int, Store]],
        kept: Collection[int] = (),
        then: Callable[[], Sequence[str]] = tuple,
        deferred: Collection[int] = (),
    ) -> None:
        """For each element: `values`, the lines from `then`, `stores`. `kept` outlive the loop."""
        write, vector = self.writer.line, walk.packing.vector
        applied = [value for value in values if isinstance(self.kernel.body[value], Apply)]
        held = [value for value in applied if value in kept]
        write(*(f"{self.c_type(v)} kept{v}[{walk.items}][{vector}];" for v in held))
        with self._each_item(walk, locate=bool(stores or deferred)):
            for value in deferred:
                self.declare(value, walk.packing, items=1)
            self._fetch(walk, deferred, "0")
            write(*(f"ow::Pack<{self.c_type(s.value)}, {vector}> y{n};" for n, s in stores))
            with self.writer.block(f"OW_EACH(k, {vector})"):
                write(*(f"const {self.c_type(v)} v{v} = {self.expression(v)};" for v in applied))
                write(*(f"kept{value}[item][k] = v{value};" for value in held), *then())
                write(*(f"y{number}.set(k, {self.name(store.value)});" for number, store in stores))
            for number, store in stores:
                write(f"ow::store({walk.address(f'out{number}', store.access)}, y{number});")
        self.names.update({value: f"kept{value}[item][k]" for value in held})

    @contextmanager
    def _each_item(self, walk: PackAddressing, locate: bool) -> Iterator[None]:
        with self.writer.block(f"OW_EACH(item, {walk.items}) if ({walk.inside})"):
            if locate and walk.position:
                self.writer.line(f"const auto at = {walk.position};")
            yield

    def _fetch(self, walk: PackAddressing, values: Iterable[int], item: str = "item") -> None:
        for value, load in self.loads(values):
            read = self.read(load, walk.packing, walk.address(f"in{value}", load.access))
            self.writer.line(f"x{value}[{item}] = {read};")


def _step(load: Load, packing: Packing) -> int:
    """The distance between the elements of a pack."""
    return load.access.layout.strides[packing.axis] if packing.vector > 1 else 0
