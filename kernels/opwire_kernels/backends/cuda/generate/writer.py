"""Builds a kernel's text and its arguments together, so that they cannot disagree."""

import hashlib
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import resources
from typing import NamedTuple

import numpy as np

from ....dtypes import RECORDS, DType
from ....grids import Dim3
from ....primitives.base import Number
from ..device import GeneratedSource
from .geometry import USUAL_BOUNDS, IndexTable, LaunchBounds
from .work import Launch, Pointer

PRELUDE = "\n".join(
    (resources.files(__package__) / name).read_text("utf-8")
    for name in ("scalars.cuh", "threads.cuh")
)
"""The `ow::` namespace, which every generated kernel needs before it."""

C_TYPES = {dtype: record.c_type for dtype, record in RECORDS.items()}

PARAMETER_BYTES = 4096
"""The most that all GPUs and drivers pass to a kernel."""


class _DeclaredParameter(NamedTuple):
    declaration: str
    argument: Pointer | np.generic | bytes
    table: IndexTable | None = None

    @property
    def nbytes(self) -> int:
        """With the most padding that can follow it."""
        size = len(self.argument) if isinstance(self.argument, bytes) else 8
        return size + -size % 8


class SourceWriter:
    """One kernel. Its text counts in the type `I`. Declaring a name again changes nothing."""

    def __init__(self, template: str, index: DType, bounds: LaunchBounds = USUAL_BOUNDS) -> None:
        self.index = index
        self._template = template
        self._bounds = bounds
        self._parameters: dict[str, _DeclaredParameter] = {}
        self._lines: list[str] = []
        self._depth = 1

    def reads(self, name: str, start: Pointer, dtype: DType) -> None:
        self._declare(f"const {C_TYPES[dtype]}* __restrict__", name, start)

    def writes(self, name: str, start: Pointer, dtype: DType) -> None:
        self._declare(f"{C_TYPES[dtype]}* __restrict__", name, start)

    def scalar(self, name: str, value: Number, dtype: DType) -> None:
        self._declare(C_TYPES[dtype], name, dtype.type(value))

    def counts(self, **values: int) -> None:
        """Parameters of type `I`."""
        for name, value in values.items():
            self.scalar(name, value, self.index)

    def table(self, name: str, table: IndexTable) -> None:
        c_type = f"ow::{table.template}<{C_TYPES[self.index]}, {table.rank}>"
        self._declare(c_type, name, np.array(table.values, self.index).tobytes(), table)

    def _declare(
        self,
        c_type: str,
        name: str,
        argument: Pointer | np.generic | bytes,
        table: IndexTable | None = None,
    ) -> None:
        self._parameters[name] = _DeclaredParameter(f"{c_type} {name}", argument, table)

    def line(self, *lines: str) -> None:
        self._lines += ["  " * self._depth + line for line in lines]

    def text(self, text: str) -> None:
        """Lines from an indented string."""
        self.line(*textwrap.dedent(text).strip().splitlines())

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        """Braces after `head` around the lines written inside."""
        self.line(f"{head} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def launch(self, grid: Dim3, block: Dim3) -> Launch:
        passed = list(self._parameters.values())
        opening = [f"  using I = {C_TYPES[self.index]};"]
        if sum(parameter.nbytes for parameter in passed) > PARAMETER_BYTES:
            # Dozens of operands of high rank: this kernel is compiled for its one shape.
            opening += [_definition(p.declaration, p.table) for p in passed if p.table]
            passed = [parameter for parameter in passed if not parameter.table]
        declarations = ",\n".join(f"    {parameter.declaration}" for parameter in passed)
        head = f'extern "C" __global__ void __launch_bounds__{tuple(self._bounds)}'
        rest = "\n".join([f"(\n{declarations}) {{", *opening, *self._lines, "}\n"])
        digest = hashlib.blake2b((head + rest).encode(), digest_size=8).hexdigest()
        name = f"{self._template}_{digest}"
        arguments = tuple(parameter.argument for parameter in passed)
        pointers = tuple((at, *x) for at, x in enumerate(arguments) if isinstance(x, Pointer))
        return Launch(
            GeneratedSource(name, f"{head} {name}{rest}"), grid, block, arguments, pointers
        )


def _definition(declaration: str, table: IndexTable) -> str:
    return f"  constexpr {declaration} = {{{', '.join(map(str, table.values))}}};"


def literal(value: Number, dtype: DType) -> str:
    """C++ for a number, also for those that have no plain literal, such as infinities."""
    c_type = C_TYPES[dtype]
    if repr(value) in ("0", "1", "False", "True"):
        return f"static_cast<{c_type}>({int(value)})"
    bits = int.from_bytes(dtype.type(value).tobytes(), "little")
    return f"ow::bit_cast<{c_type}>(ow::u{8 * dtype.itemsize}({bits:#x}))"
