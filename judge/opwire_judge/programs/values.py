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
        sources = [None if value is None else earlier(value) for value in node.sources]
        count, is_backward = len(node.inputs), node.grad_outputs is not None
        results = infer(
            node.op, sources[:count], node.attrs, sources[count:] if is_backward else None
        )
        specs += results
        several = is_backward or lookup(node.op).has_several_results
        nodes.append(replace(node, spec=results if several else results[0]))
    for value in program.outputs.values():
        earlier(value)
    return replace(program, nodes=tuple(nodes))


def node_case(node: Node, values: Sequence[Array], label: str) -> Case:
    """The call that `node` makes, given the values before it."""
    tensors = tuple(None if source is None else values[source] for source in node.sources)
    reference, count = catalogue.lookup(node.op), len(node.inputs)
    attrs, upstream = reference.without_defaults(node.attrs), reference.upstream(tensors[count:])
    return Case(node.op, tensors[:count], attrs, upstream, label)


def has_backward_passes(program: Program) -> bool:
    """If so, its own gradients are of second order, for which the catalogue has no answers."""
    return any(node.grad_outputs is not None for node in program.nodes)
