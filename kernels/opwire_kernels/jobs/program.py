"""The job that runs a traced program."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

from msgspec import Raw

from ..compiler.pipeline import plan_program
from ..compiler.plan import Plan
from ..dtypes import NAMES
from ..errors import InvalidArgument, TooLarge
from ..program import Node, Program, Spec
from .base import PlannedJob, check_tensor
from .forms import MANY, Form, FormReader, Name, Plain, Sizes, TensorForm, read_each
from .results import Limits, Tensor


class ProgramInputForm(Form):
    """A tensor that a program is fed."""

    name: Name
    dtype: Name
    shape: Sizes


class ProgramForm(Form):
    """Values are numbered from 0: the inputs, then the constants, then each node's results."""

    inputs: Annotated[list[ProgramInputForm], MANY]
    nodes: Raw
    outputs: Annotated[dict[Name, int], MANY]
    constants: Annotated[tuple[TensorForm, ...], MANY] = ()


class ProgramJobForm(Form):
    """A program with its feed. `fetch` defaults to every output."""

    program: ProgramForm
    inputs: Annotated[list[TensorForm], MANY]
    fetch: Annotated[list[Name], MANY] | None = None
    grad_outputs: Annotated[dict[Name, TensorForm], MANY] | None = None
    fuse: bool = True


@dataclass(slots=True)
class ProgramJob(PlannedJob):
    """A program. Outputs come in the order of `fetch`, gradients in that of the inputs."""

    program: Program
    inputs: Sequence[Tensor]
    """In the order of `program.inputs`."""
    fetch: Sequence[str]
    grad_outputs: Mapping[str, Tensor] | None = None
    fuse: bool = True

    key = kind_name = "program"
    form = ProgramJobForm

    @property
    def output_count(self) -> int:
        return len(self.fetch)

    @property
    def gradient_count(self) -> int | None:
        return None if self.grad_outputs is None else len(self.inputs)

    @property
    def signature_weight(self) -> int:
        return len(self.program._structure) // 256  # It holds the text, dead nodes and all.

    def check(self, limits: Limits) -> None:
        if (count := len(self.program.nodes)) > limits.program_nodes:
            raise TooLarge(
                f"expected a program of at most {limits.program_nodes} nodes "
                f"(--max-program-nodes), got {count}"
            )

    def signature(self) -> tuple[list[Hashable], Sequence[Tensor]]:
        seeds = self.grad_outputs
        parts: list[Hashable] = [self.fuse, self.program._structure, tuple(self.fetch)]
        parts += len(self.inputs), None if seeds is None else tuple(seeds)
        return parts, [*self.inputs, *self.program.constants, *(seeds or {}).values()]

    def plan(self) -> Plan:
        program, seeds = self.program, self.grad_outputs
        if len(self.inputs) != len(program.inputs):
            raise InvalidArgument(f"expected {len(program.inputs)} inputs, got {len(self.inputs)}")
        for (name, spec), tensor in zip(program.inputs.items(), self.inputs, strict=True):
            check_tensor(f"input {name!r}", tensor, spec)
        plan = plan_program(program, self.fetch, None if seeds is None else list(seeds), self.fuse)
        first_seed = len(program.inputs) + len(program.constants)
        for number, (name, tensor) in enumerate((seeds or {}).items(), first_seed):
            check_tensor(f"grad_outputs[{name!r}]", tensor, Spec(*plan.buffers[number]))
        return plan

    def to_wire(self) -> dict[str, Any]:
        fields = {
            "fetch": Plain(self.fetch),
            "fuse": bool(self.fuse),
            "program": _program_to_wire(self.program),
            "inputs": list(self.inputs),
        }
        seeds = self.grad_outputs
        return fields if seeds is None else fields | {"grad_outputs": dict(seeds)}

    @classmethod
    def from_wire(cls, form: ProgramJobForm, reader: FormReader) -> Self:
        seeds = form.grad_outputs
        reader.count(sum(map(len, (form.inputs, form.fetch or (), seeds or ()))))
        program = _program_from_wire(form.program, reader)
        gradients = None
        if seeds is not None:
            tensors = read_each("grad_outputs", reader.tensor, seeds.values())
            gradients = dict(zip(seeds, tensors, strict=True))
        inputs = read_each("inputs", reader.tensor, form.inputs)
        fetch = list(program.outputs) if form.fetch is None else form.fetch
        return cls(program, inputs, fetch, gradients, form.fuse)


def _node_to_wire(node: Node) -> dict[str, Any]:
    fields: dict[str, Any] = {"op": node.op, "inputs": node.inputs}
    if node.attrs:
        fields["attrs"] = node.attrs
    if node.grad_outputs is not None:
        fields["grad_outputs"] = node.grad_outputs
    return fields


def _program_to_wire(program: Program) -> dict[str, Any]:
    inputs = [
        {"name": name, "dtype": NAMES[spec.dtype], "shape": spec.shape}
        for name, spec in program.inputs.items()
    ]
    nodes = list(map(_node_to_wire, program.nodes))
    plain = {"inputs": Plain(inputs), "nodes": Plain(nodes), "outputs": Plain(program.outputs)}
    return {**plain, "constants": list(program.constants)}


def _program_from_wire(form: ProgramForm, reader: FormReader) -> Program:
    forms = reader.nodes(form.nodes)
    reader.count(len(form.inputs) + len(form.constants) + len(form.outputs))
    inputs = dict(read_each("inputs", lambda x: (x.name, Spec(x.shape, x.dtype)), form.inputs))
    if len(inputs) < len(form.inputs):
        raise InvalidArgument("expected inputs with different names, got one name twice")
    constants = read_each("constants", reader.tensor, form.constants)
    nodes = read_each(
        "nodes", lambda x: Node(x.op, x.inputs, reader.attrs(x.attrs), None, x.grad_outputs), forms
    )
    return Program(inputs, tuple(constants), tuple(nodes), form.outputs)
