"""A test's op as a program of opwire's ops, and how it runs on a place."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from opwire.places import Place
from opwire_judge.programs.values import numbered_nodes
from opwire_kernels.dtypes import Array
from opwire_kernels.errors import InvalidArgument, OpwireError
from opwire_kernels.jobs import Job, OpJob, ProgramJob, Result
from opwire_kernels.program import Program, Spec

from .tensors import NamedTensor, is_float, require

Gradients = Sequence[Array | None]


@dataclass(frozen=True)
class OpCall:
    """`inputs` and `feeds` go with the program's inputs, and `outputs` with its outputs."""

    program: Program
    feeds: Sequence[Array]
    inputs: Sequence[NamedTensor]
    outputs: Sequence[NamedTensor]

    @staticmethod
    def of(
        program: Program,
        feeds: Sequence[Array],
        inputs: Sequence[NamedTensor],
        outputs: Sequence[NamedTensor],
    ) -> "OpCall":
        return OpCall(_pruned(program), feeds, inputs, outputs)

    @property
    def specs(self) -> list[Spec]:
        """The shape and dtype of each output."""
        results = {
            value: spec
            for node, values in numbered_nodes(self.program)
            for value, spec in zip(values, node.specs, strict=True)
        }
        known = dict(enumerate(self.program.inputs.values())) | results
        return [spec for value in self.program.outputs.values() if (spec := known[value])]

    def positions(self, names: Sequence[str]) -> list[int]:
        """Where among the feeds the tensors with these names are."""
        require(names, self.inputs, "input")
        return [at for name in names for at, x in enumerate(self.inputs) if x.is_among([name])]

    def results(self, place: Place) -> Sequence[Array]:
        if len(self.program.nodes) != 1:
            return _run(place, self._program_job()).outputs
        values = [*self.feeds, *self.program.constants, *_run(place, self._op_job()).outputs]
        return [values[value] for value in self.program.outputs.values()]

    def gradients(self, place: Place, upstream: Gradients) -> Gradients:
        """One for each feed, given one for each output."""
        names, nodes = self.program.outputs, self.program.nodes
        seeds = {name: x for name, x in zip(names, upstream, strict=True) if x is not None}
        feeds = range(len(self.feeds))
        if len(nodes) != 1 or any(nodes[0].inputs.count(at) != 1 for at in feeds):
            return _run(place, replace(self._program_job(), grad_outputs=seeds)).grads or []
        node = nodes[0]
        by_value = {names[name]: seed for name, seed in seeds.items()}
        grad_outputs = [
            by_value.get(value, np.zeros(spec.shape, spec.dtype))
            if spec and is_float(spec)
            else None
            for value, spec in enumerate(node.specs, len(feeds) + len(self.program.constants))
        ]
        grads = _run(place, replace(self._op_job(), grad_outputs=grad_outputs)).grads or []
        return [grads[node.inputs.index(at)] for at in feeds]

    def _program_job(self) -> ProgramJob:
        return ProgramJob(self.program, self.feeds, list(self.program.outputs))

    def _op_job(self) -> OpJob:
        """A program of one op runs as a user's call of that op does."""
        (node,), values = self.program.nodes, [*self.feeds, *self.program.constants]
        return OpJob(
            node.op, [None if at is None else values[at] for at in node.inputs], node.attrs
        )


def _run(place: Place, job: Job) -> Result:
    if not isinstance(place, Place):
        raise InvalidArgument(f"expected a place from `place` or `connect`, got {place!r}")
    (outcome,) = place._executor.run([job])
    if isinstance(outcome, OpwireError):
        raise outcome
    return outcome


def _pruned(program: Program) -> Program:
    """Leaves out the nodes that no output needs."""
    needed: set[int | None] = set(program.outputs.values())
    live = []
    for node, results in reversed(numbered_nodes(program)):
        if not needed.isdisjoint(results):
            needed.update(node.inputs)
            live.append((node, results))
    kept = [*range(len(program.inputs) + len(program.constants))]
    kept += [value for _, results in reversed(live) for value in results]
    numbers = {old: new for new, old in enumerate(kept)}
    nodes = tuple(
        replace(node, inputs=tuple(None if at is None else numbers[at] for at in node.inputs))
        for node, _ in reversed(live)
    )
    outputs = {name: numbers[value] for name, value in program.outputs.items()}
    return replace(program, nodes=nodes, outputs=outputs)
