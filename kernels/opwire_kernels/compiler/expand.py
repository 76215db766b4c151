"""Programs as graphs of primitives. This is where a job's shapes and structure are checked."""

from collections.abc import Mapping, Sequence

from ..errors import InvalidArgument, OpwireError
from ..ops import lookup
from ..primitives.base import BARRIER, INPUT, Value
from ..program import Attrs, Program, Spec


def input_value(spec: Spec) -> Value:
    return Value(INPUT, (), spec.shape, spec.dtype)


def infer(op: str, specs: Sequence[Spec | None], attrs: Attrs) -> tuple[Spec, ...]:
    """The spec of each of an op's results, or the error that running it would give."""
    results = lookup(op).apply([input_value(spec) if spec else None for spec in specs], attrs)
    return tuple(Spec(result.shape, result.dtype) for result in results)


def expand(program: Program, fuse: bool) -> tuple[list[Value], Mapping[str, Value]]:
    """The leaves (inputs, then constants) and the outputs. Unfused, every op ends in a barrier."""
    constants = [Spec(constant.shape, constant.dtype) for constant in program.constants]
    leaves = [input_value(spec) for spec in [*program.inputs.values(), *constants]]
    values = list(leaves)

    def earlier(number: int) -> Value:
        if not 0 <= number < len(values):
            raise InvalidArgument(
                f"expected the number of an earlier value, below {len(values)}, got {number}"
            )
        return values[number]

    for index, node in enumerate(program.nodes):
        try:
            tensors = [None if number is None else earlier(number) for number in node.inputs]
            results = lookup(node.op).apply(tensors, node.attrs)
        except OpwireError as error:
            raise type(error)(f"{error} (node {index})") from None
        values += results if fuse else map(BARRIER, results)
    return leaves, {name: earlier(number) for name, number in program.outputs.items()}
