"""The least bytes that a function must move: each input read once, and each output written once."""

from collections.abc import Mapping

from torch import Tensor

from . import op_kinds
from .envelope import OutputName
from .functions import WRITTEN, FunctionCase
from .graph import Graph, GraphStep
from .tensors import buffer_of


def least_bytes(
    graph: Graph, case: FunctionCase, outputs: Mapping[OutputName, Tensor], backward: bool
) -> int:
    """`outputs` are the specification's. Of a tensor that it updates, only the changes count."""
    readers = graph.readers()
    inputs = [*case.tensors.values(), *(case.upstream.values() if backward else ())]
    total = sum(
        min(_elements_read(graph, readers, number), buffer_of(x).numel()) * x.element_size()
        for x, number in zip(inputs, graph.inputs, strict=False)
    )
    for name, y in outputs.items():
        is_update = name.name.endswith(WRITTEN) and not name.is_gradient
        before = case.tensors[name.name.removesuffix(WRITTEN)] if is_update else None
        total += _elements_written(y, before) * y.element_size()
    return total


def _elements_written(y: Tensor, before: Tensor | None) -> int:
    if before is None or before.shape != y.shape or y.is_complex():
        return int(y.numel())
    return int((y.double() != before.double()).sum())


def _elements_read(graph: Graph, readers: Mapping[int, list[GraphStep]], number: int) -> int:
    """A slice or a lookup reads only a part of its operand."""
    size = graph.forms[number].size
    total = size * (number in graph.outputs.values())
    for step in readers[number]:
        is_first = step.reads[0] == number and number not in step.reads[1:]
        if step.op.is_view:
            total += sum(_elements_read(graph, readers, each) for each in step.results)
        elif is_first and step.name in op_kinds.LOOKUPS:
            total += graph.forms[step.results[0]].size
        elif not (is_first and step.name in op_kinds.FIRST_UNREAD):
            total += size
    return min(total, size)
