"""A plan: the kernels and library calls that compute a job, and the buffers between them.

This is all that a back end sees. No step has an empty input or output.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from ..dtypes import DType
from ..layout import Layout
from ..primitives.base import Elementwise, Library, Reduction
from ..program import Shape


class Buffer(NamedTuple):
    """Dense storage for one tensor."""

    shape: Shape
    dtype: DType


class Access(NamedTuple):
    """A strided view of a buffer."""

    buffer: int
    layout: Layout


class Load(NamedTuple):
    """The element that `access` has at the current position."""

    access: Access
    dtype: DType


class Constant(NamedTuple):
    """A number that `dtype` holds exactly."""

    value: bool | int | float
    dtype: DType


class Apply(NamedTuple):
    """An elementwise primitive on earlier instructions. Only `cast` and `copy` see half types."""

    primitive: Elementwise
    operands: tuple[int, ...]
    dtype: DType


class Reduce(NamedTuple):
    """An earlier instruction combined over the kernel's reduced axes, in its own dtype."""

    primitive: Reduction
    operand: int
    dtype: DType
    leader: int | None = None
    """Set by a back end that folds it beside this extremum; see `Reduction.rebase`."""


Instruction: TypeAlias = Load | Constant | Apply | Reduce


def operands_of(instruction: Instruction) -> tuple[int, ...]:
    if isinstance(instruction, Apply):
        return instruction.operands
    return (instruction.operand,) if isinstance(instruction, Reduce) else ()


class Store(NamedTuple):
    """Writes an instruction's value. `access` has stride 0 on reduced axes for a per-row one."""

    value: int
    access: Access


@dataclass(frozen=True, slots=True)
class Kernel:
    """A fused group: `body` evaluated at every position of `shape`.

    Every access has exactly `shape`, which has no axis of size 1 (so it is `()` for a single
    element). A row is one position of the axes that are not `reduced`. Per-element values read
    per-row ones only when the reduced axes are the trailing ones. Such a kernel takes several
    passes over each row.
    """

    shape: Shape
    reduced: tuple[int, ...]
    """Axes of `shape`, ascending; empty for an elementwise kernel."""
    body: tuple[Instruction, ...]
    per_row: tuple[bool, ...]
    """For each instruction, whether it has one value per row. All False with no reduction."""
    stores: tuple[Store, ...]
    ops: tuple[str, ...]
    """The public ops that it works for, for listings."""

    @property
    def accesses(self) -> list[Access]:
        """Those of the loads, in order, then those of the stores."""
        loads = [each.access for each in self.body if isinstance(each, Load)]
        return loads + [store.access for store in self.stores]

    @property
    def rereads_rows(self) -> bool:
        """Whether per-element values read per-row ones."""
        return any(
            not per_row and any(self.per_row[operand] for operand in operands_of(each))
            for each, per_row in zip(self.body, self.per_row, strict=True)
        )


@dataclass(frozen=True, slots=True)
class LibraryCall:
    """A primitive that does not fuse; see `primitives.library`. It fills all of `output`."""

    primitive: Library
    inputs: tuple[Access, ...]
    output: int
    shape: Shape
    """The output's. A result's buffer may have another shape of the same size."""
    params: Mapping[str, Any]
    ops: tuple[str, ...]


Step: TypeAlias = Kernel | LibraryCall


@dataclass(frozen=True, slots=True, eq=False)
class Plan:
    """Steps in order. The first `input_count` buffers are the job's tensors, and read-only.

    Several kernels may fill one buffer (as for `concat`), later ones overwriting earlier ones.
    """

    buffers: tuple[Buffer, ...]
    input_count: int
    steps: tuple[Step, ...]
    creates: tuple[tuple[int, ...], ...]
    """For each step, the buffers that it is the first to write."""
    frees: tuple[tuple[int, ...], ...]
    """For each step, the buffers that are dead after it. Never inputs or results."""
    results: tuple[int, ...]
    """Distinct buffers, none of them an input. No step creates an empty one."""
    result_bytes: int
    peak_bytes: int
    """The most memory alive at once, results included and inputs not."""

    @property
    def work(self) -> int:
        """Roughly how many operations on single elements it takes."""
        return sum(map(_work, self.steps))


def _work(step: Step) -> int:
    size = math.prod(step.shape)
    if isinstance(step, Kernel):
        return size * len(step.body)
    sizes = [size, *(math.prod(each.layout.shape) for each in step.inputs)]
    # For a matrix product, this root is the number of multiplications, which are cheap.
    return sum(sizes) + math.isqrt(math.prod(sizes)) // 16
