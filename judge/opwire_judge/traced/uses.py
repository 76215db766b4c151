"""What a graph does with its integer inputs, which tells what other values they could have."""

from collections.abc import Iterator, Mapping

from ..variations import InputUse
from . import op_kinds
from .graph import Graph, GraphStep, ValueNumber
from .roundings import is_inexact

_COUNTING = frozenset(["cumsum", "repeat_interleave", "_local_scalar_dense"])
_BY_CAUTION = (InputUse.FIXED, InputUse.PLACES, InputUse.BOUNDARIES, InputUse.LABELS)


def integer_use(graph: Graph, number: int) -> tuple[InputUse, int | None]:
    """The most cautious of an input's uses, and the size below which it is a valid index."""
    found = list(_uses(graph, graph.readers(), number))
    uses, limits = {use for use, _ in found}, [limit for _, limit in found if limit is not None]
    # An input that no op reads has left the graph as Python numbers.
    use = next(
        (each for each in _BY_CAUTION if each in uses), InputUse.VALUES if uses else InputUse.FIXED
    )
    return use, min(limits) if use is InputUse.LABELS and limits else None


def _uses(
    graph: Graph, readers: Mapping[int, list[GraphStep]], start: int
) -> Iterator[tuple[InputUse, int | None]]:
    """A limit of 0 stands for an index that was computed from the input, and so is unknown."""
    waiting, seen = [(start, True)], set[tuple[int, bool]]()
    while waiting:
        number, unchanged = waiting.pop()
        for step in readers[number]:
            dtypes = [graph.forms[each].dtype for each in step.results]
            if step.name in _COUNTING:
                yield InputUse.FIXED, None
            elif (limit := _indexed_size(graph, step, number)) is not None:
                overwrites = step.name in op_kinds.OVERWRITES and True not in step.args[3:4]
                yield InputUse.PLACES if overwrites else InputUse.LABELS, limit * unchanged
            elif step.name in op_kinds.COMPARISONS:
                yield InputUse.BOUNDARIES if len(step.reads) > 1 else InputUse.LABELS, None
            elif step.name in ("eq", "ne"):
                yield InputUse.LABELS, None
            elif any(map(is_inexact, dtypes)):
                yield InputUse.VALUES, None
            else:
                moves = step.op.is_view or step.name in op_kinds.EXACT | op_kinds.CASTS
                later = {(each, unchanged and moves) for each in step.results} - seen
                seen |= later
                waiting += later


def _indexed_size(graph: Graph, step: GraphStep, number: int) -> int | None:
    """The size of the axis that this value indexes in this step, if it does."""
    if step.name not in op_kinds.INDEXING or step.reads[0] == number:
        return None
    shape, second = graph.forms[step.reads[0]].shape or (1,), step.args[1]
    if isinstance(second, list | tuple):  # One index, or none, for each of the first axes.
        axes = [axis for axis, each in enumerate(second) if each == ValueNumber(number)]
        return min((shape[axis] for axis in axes), default=None)
    if isinstance(second, int):
        return shape[second] if step.args[2] == ValueNumber(number) else None
    return shape[0]
