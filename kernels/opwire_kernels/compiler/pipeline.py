"""The compiler's passes, in order."""

import math
from collections.abc import Collection, Sequence

from ..dtypes import is_narrow
from ..errors import InvalidArgument, brief, suggestion
from ..layout import Layout
from ..ops import lookup
from ..primitives.base import Value
from ..program import Attrs, Program, Spec
from .autodiff import gradients
from .expand import expand, input_value
from .fuse import fuse as fuse_graph
from .plan import Access, Buffer, LibraryCall, Plan, Step
from .simplify import simplify


def plan_op(
    name: str,
    specs: Sequence[Spec | None],
    attrs: Attrs,
    grad: bool = False,
    unseeded: Collection[int] = (),
) -> Plan:
    """Inputs: the tensors present, then, if `grad`, the gradient of each output not `unseeded`.

    Results: the outputs, then, if `grad`, the gradients of the float inputs.
    """
    tensors = [input_value(spec) if spec else None for spec in specs]
    outputs = lookup(name).apply(tensors, attrs)
    leaves = [tensor for tensor in tensors if tensor]
    seeded = [output for at, output in enumerate(outputs) if grad and at not in unseeded]
    return _plan(leaves, leaves if grad else [], outputs, seeded)


def plan_program(
    program: Program, fetch: Sequence[str], grads: Sequence[str] | None = None, fuse: bool = True
) -> Plan:
    """Inputs: the program's, its constants, then the gradients of the outputs named in `grads`.

    Results: the outputs fetched, then, with `grads`, the gradients of the float inputs.
    """
    leaves, outputs = expand(program, fuse)
    for name in (*fetch, *(grads or ())):
        if name not in outputs:
            raise InvalidArgument(
                f"expected an output among {brief(list(outputs), 200)}, got {brief(name)}"
                + suggestion(str(name), outputs)
            )
    inputs = [] if grads is None else leaves[: len(program.inputs)]
    return _plan(leaves, inputs, [outputs[n] for n in fetch], [outputs[n] for n in grads or ()])


def _plan(
    leaves: list[Value], wanted: list[Value], fetched: list[Value], seeded: list[Value]
) -> Plan:
    seeds = [(output, input_value(Spec(output.shape, output.dtype))) for output in seeded]
    found = [gradient for gradient in gradients(seeds, wanted) if gradient]
    leaves = leaves + [seed for _, seed in seeds]
    buffers, steps, results = fuse_graph(leaves, *simplify(fetched + found))
    return _with_lifetimes(buffers, len(leaves), steps, results)


def _touched(step: Step) -> list[int]:
    if isinstance(step, LibraryCall):
        return [*(access.buffer for access in step.inputs), step.output]
    return [access.buffer for access in step.accesses]


def _scratch_bytes(step: Step, buffers: Sequence[Buffer]) -> int:
    """An estimate of what a step needs beside its buffers, where that grows with the tensors."""
    if isinstance(step, LibraryCall):
        # NumPy, and a GPU without tensor cores, work on float32 copies of half tensors.
        tensors = [*step.inputs, Access(step.output, Layout.dense(step.shape))]
        halves = [layout for buffer, layout in tensors if is_narrow(buffers[buffer].dtype)]
        return 4 * sum(x.distinct for x in halves) if step.primitive.converts else 0
    if not step.rereads_rows:
        return 0
    widest = max(instruction.dtype.itemsize for instruction in step.body)
    return 2 * widest * math.prod(step.shape[axis] for axis in step.reduced)


def _with_lifetimes(
    buffers: list[Buffer], input_count: int, steps: list[Step], results: list[int]
) -> Plan:
    first: dict[int, int] = {}
    last: dict[int, int] = {}
    for position, step in enumerate(steps):
        for buffer in _touched(step):
            if buffer >= input_count:
                first.setdefault(buffer, position)
                last[buffer] = position
    kept = set(results)
    creates: list[list[int]] = [[] for _ in steps]
    frees: list[list[int]] = [[] for _ in steps]
    for buffer, position in first.items():
        creates[position].append(buffer)
        if buffer not in kept:
            frees[last[buffer]].append(buffer)

    def size(chosen: Sequence[int]) -> int:
        return sum(math.prod(buffers[b].shape) * buffers[b].dtype.itemsize for b in chosen)

    alive = peak = 0
    for step, created, freed in zip(steps, creates, frees, strict=True):
        alive += size(created)
        peak = max(peak, alive + _scratch_bytes(step, buffers))
        alive -= size(freed)
    return Plan(
        tuple(buffers),
        input_count,
        tuple(steps),
        tuple(map(tuple, creates)),
        tuple(map(tuple, frees)),
        tuple(results),
        size(results),
        peak,
    )
