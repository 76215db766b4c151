"""Programs as graphs of primitives. This is where a job's shapes and structure are checked."""

from collections.abc import Mapping, Sequence

from ..dtypes import ALL_FLOATS
from ..errors import InvalidArgument, OpwireError
from ..ops import lookup
from ..primitives.base import BARRIER, INPUT, Value, alias
from ..program import Attrs, Program, Spec
from .autodiff import gradients

Tensors = Sequence[Value | None]


def input_value(spec: Spec) -> Value:
    return Value(INPUT, (), spec.shape, spec.dtype)


def infer(
    op: str, specs: Sequence[Spec | None], attrs: Attrs, seeds: Sequence[Spec | None] | None = None
) -> tuple[Spec, ...]:
    """The spec of each of a node's results, or the error that running it would give."""

    def values(given: Sequence[Spec | None]) -> Tensors:
        return [input_value(spec) if spec else None for spec in given]

    results = _results(op, values(specs), attrs, None if seeds is None else values(seeds))
    return tuple(Spec(result.shape, result.dtype) for result in results)


def _results(op: str, tensors: Tensors, attrs: Attrs, seeds: Tensors | None) -> list[Value]:
    """An op's results or, given their gradients, those of its float inputs."""
    if seeds is None:
        return lookup(op).apply(tensors, attrs)
    # One tensor may be several of the inputs, and each has a gradient of its own.
    inputs = [x and alias(x) for x in tensors]
    pairs = _seeded(op, lookup(op).apply(inputs, attrs), seeds)
    return [each for each in gradients(pairs, filter(None, inputs)) if each]


def _seeded(op: str, outputs: Sequence[Value], seeds: Tensors) -> list[tuple[Value, Value]]:
    if len(seeds) != len(outputs):
        raise InvalidArgument(f"{op}: expected {len(outputs)} of grad_outputs, got {len(seeds)}")
    for output, seed in zip(outputs, seeds, strict=True):
        wanted, given = Spec(output.shape, output.dtype), seed and Spec(seed.shape, seed.dtype)
        if given != wanted and (seed or output.dtype in ALL_FLOATS):
            raise InvalidArgument(
                f"{op}: expected grad_output, like the output, as {wanted}, got {given}"
            )
    return [(output, seed) for output, seed in zip(outputs, seeds, strict=True) if seed]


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

    def tensors(numbers: Sequence[int | None]) -> Tensors:
        return [None if number is None else earlier(number) for number in numbers]

    for index, node in enumerate(program.nodes):
        try:
            seeds = None if node.grad_outputs is None else tensors(node.grad_outputs)
            results = _results(node.op, tensors(node.inputs), node.attrs, seeds)
        except OpwireError as error:
            raise type(error)(f"{error} (node {index})") from None
        values += results if fuse else map(BARRIER, results)
    return leaves, {name: earlier(number) for name, number in program.outputs.items()}
