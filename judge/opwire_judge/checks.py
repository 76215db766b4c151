"""The units of a validation's work."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from opwire_kernels.dtypes import NAMES, Array, DType
from opwire_kernels.program import Program, Shape

from . import catalogue
from .catalogue import Case, Upstream

WHOLE_PROGRAM = "program"
"""Stands in for an op's name in checks of a program as a whole."""


class CasePass(NamedTuple):
    """The forward or the backward pass of a case."""

    case: Case
    backward: bool = False

    @staticmethod
    def all_of(case: Case) -> list["CasePass"]:
        return (
            [CasePass(case)] if case.grad_output is None else [CasePass(case), CasePass(case, True)]
        )

    @property
    def grad_output(self) -> Upstream | None:
        return self.case.grad_output if self.backward else None

    @property
    def tensors(self) -> list[Array | None]:
        """The inputs, then for a backward pass the upstream gradient of each result."""
        return [*self.case.inputs, *(self.case.grad_outputs if self.backward else ())]

    @property
    def is_elementwise(self) -> bool:
        reference = catalogue.REFERENCES.get(self.case.op)  # A whole program has no record.
        return reference is not None and reference.elementwise

    def upstream_name(self, position: int) -> str:
        """What messages call the upstream gradient at this position in `tensors`."""
        several = isinstance(self.case.grad_output, tuple)
        return f"grad_output[{position - len(self.case.inputs)}]" if several else "grad_output"


@dataclass(frozen=True, slots=True)
class ProgramCase:
    """A program with one set of feeds."""

    program: Program
    feeds: tuple[Array, ...]
    """In the order of the program's inputs."""
    label: str
    seed: int
    """For the upstream gradients."""


@dataclass(frozen=True, slots=True)
class CaseCheck:
    """One pass of one case, and where it belongs in the report."""

    run: CasePass
    dtype: DType
    node: int | None = None
    program: ProgramCase | None = None
    """Set where the result came from running this program, not from a call of its own."""

    @property
    def cell(self) -> tuple[str, str]:
        return self.run.case.op, NAMES[self.dtype]

    @property
    def backward(self) -> bool:
        return self.run.backward

    @property
    def elements(self) -> list[int]:
        return [tensor.size for tensor in self.run.tensors if tensor is not None]

    @property
    def position_in_program(self) -> tuple[float, bool] | None:
        if self.node is None and self.program is None:
            return None
        return np.inf if self.node is None else self.node, self.program is not None

    def lined_up(self, position: int, shape: Shape) -> Array | None:
        case = self.run.case
        if self.backward:
            return case.inputs[position]
        if not self.run.is_elementwise:
            return None
        first = case.inputs[catalogue.lookup(case.op).data][0]
        return None if first is None else np.broadcast_to(first, shape)
