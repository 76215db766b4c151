"""How a program's values belong to its nodes."""

from collections.abc import Sequence

from opwire_kernels.dtypes import Array
from opwire_kernels.program import Node, Program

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


def node_case(node: Node, values: Sequence[Array], label: str) -> Case:
    """The call that `node` makes, given the values before it."""
    inputs = tuple(None if source is None else values[source] for source in node.inputs)
    attrs = catalogue.lookup(node.op).without_defaults(node.attrs)
    return Case(node.op, inputs, attrs, None, label)
