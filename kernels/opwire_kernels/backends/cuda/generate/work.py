"""What a device is asked to do, with memory still named by buffer number."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ....compiler.plan import Access, Buffer
from ....dtypes import DType
from ....grids import Dim3
from ....program import Shape
from .. import device
from ..device import GeneratedSource, Product


class Pointer(NamedTuple):
    """An address within a buffer."""

    buffer: int
    offset: int = 0
    """In bytes."""


class Launch(NamedTuple):
    """One run of a generated kernel."""

    source: GeneratedSource
    grid: Dim3
    block: Dim3
    args: tuple[Pointer | np.generic | bytes, ...]
    pointers: tuple[tuple[int, int, int], ...]
    """For each `Pointer` among `args`: its position, its buffer and its offset."""

    def arguments(self, buffers: Mapping[int, device.DeviceBuffer]) -> list[device.Argument]:
        """`args`, now that there is memory."""
        args: list[Any] = list(self.args)
        for position, buffer, offset in self.pointers:
            args[position] = buffers[buffer].at(offset) if offset else buffers[buffer]
        return args


class Operand(NamedTuple):
    """`device.Matrices`, before there is memory."""

    start: Pointer
    leading: int
    batch_stride: int
    transposed: bool


class Multiply(NamedTuple):
    """One call of the device's matrix product."""

    a: Operand
    b: Operand
    out: int
    product: Product


Work: TypeAlias = Launch | Multiply


class IndexCheck(NamedTuple):
    """A buffer that tells the host of bad indices: int64 pairs (found, index), in order."""

    buffer: int
    params: Mapping[str, Any]
    """For `index_error`."""


@dataclass(slots=True)
class PlanMemory:
    """A plan's buffers, and those that its kernels need besides."""

    buffers: list[Buffer]
    unaligned: frozenset[int] = frozenset()
    """Borrowed inputs that vector loads cannot read."""
    counting: set[int] = field(default_factory=set)
    """Buffers of positions, which kernels work out. They get no memory."""
    checks: list[IndexCheck] = field(default_factory=list)

    def operand(self, access: Access) -> tuple[Pointer, DType]:
        """Where the first element of `access` is, and its type."""
        dtype = self.buffers[access.buffer].dtype
        return Pointer(access.buffer, access.layout.offset * dtype.itemsize), dtype

    def loader(self, buffer: int) -> str:
        """The prelude's function that reads a pack which the plan has aligned."""
        return "load_apart" if buffer in self.unaligned else "load"

    def scratch(self, shape: Shape, dtype: DType) -> int:
        """A new buffer, which lives as long as the step that asks for it."""
        self.buffers.append(Buffer(shape, dtype))
        return len(self.buffers) - 1
