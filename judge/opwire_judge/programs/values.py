"""How a program's values belong to its nodes."""

from collections.abc import Sequence
from dataclasses import replace

from opwire_kernels.compiler.expand import infer
from opwire_kernels.dtypes import Array
from opwire_kernels.errors import InvalidArgument
from opwire_kernels.jobs.base import spec_of
from opwire_kernels.ops import lookup
from opwire_kernels.program import Node, Program, Spec

from .. import catalogue
from ..catalogue import Case


def numbered_nodes(program: Program) -> list[tuple[Node, range]]:
    """Each node, with the numbers of the values that are its results."""
    numbered = []
    first = len(program.inputs) + len(program.constants)
    for node in program.nodes:
        numbered.append((node, range(first, first + len(node.specs))))
        first += len(node.specs)
    return numbered


def with_specs(program: Program) -> Program:
    """Gives each node the specs that tracing would, since they are not stored and do not travel."""
    specs = [*program.inputs.values(), *map(spec_of, program.constants)]

    def earlier(value: int) -> Spec:
        if not 0 <= value < len(specs):
            raise InvalidArgument("the program uses a value before it is made")
        return specs[value]

    nodes = []
    for node in program.nodes:
        sources = [None if value is None else earlier(value) for value in node.inputs]
        results = infer(node.op, sources, node.attrs)
        specs += results
        nodes.append(
            replace(node, spec=results if lookup(node.op).has_several_results else results[0])
        )
    for value in program.outputs.values():
        earlier(value)
    return replace(program, nodes=tuple(nodes))


def node_case(node: Node, values: Sequence[Array], label: str) -> Case:
    """The call that `node` makes, given the values before it."""
    inputs = tuple(None if source is None else values[source] for source in node.inputs)
    attrs = catalogue.lookup(node.op).without_defaults(node.attrs)
    return Case(node.op, inputs, attrs, None, label)
