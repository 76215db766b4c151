"""Runs a graph in float64, exactly or with noise."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from . import op_kinds
from .graph import Graph, GraphStep, ValueNumber, mapped, tensors_in
from .memory import is_out_of_memory
from .noise import Noise
from .recording import Untraceable
from .roundings import is_discrete, is_inexact
from .tensors import with_layout

Override = Callable[[Sequence[Any], Any], Any]
"""Takes a step's arguments and result, and gives the result to go on with."""


def replay(
    graph: Graph,
    inputs: Sequence[Tensor],
    noise: Noise | None,
    overrides: Mapping[int, Override],
    unsure: list[GraphStep],
) -> dict[Any, Tensor]:
    """The graph's outputs, with floats in float64. `overrides` are by the number of the step.

    Shapes are those of the recorded run. A step that would now select another number of elements
    selects what it did then, and is added to `unsure`.
    """
    given = {**dict(zip(graph.inputs, inputs, strict=True)), **graph.constants}
    values = {number: with_layout(x, wide(x.dtype)) for number, x in given.items()}
    if noise:
        values = {number: noise.flushed(values[number], x.dtype) for number, x in given.items()}
    for at, (step, freed) in enumerate(zip(graph.steps, graph.frees(), strict=True)):
        if step.results:
            try:
                results = _run_or_refuse(graph, step, values, noise, overrides.get(at))
            except Untraceable:
                results = _run_or_refuse(graph, step, values | graph.selectors, noise, None)
                unsure.append(step)
            values.update(zip(step.results, results, strict=True))
            del results
        for number in freed:
            del values[number]
    return {name: values[number] for name, number in graph.outputs.items()}


def _run_or_refuse(graph: Graph, step: GraphStep, *how: Any) -> list[Tensor]:
    try:
        return _run(graph, step, *how)
    except (RuntimeError, IndexError, ValueError) as error:
        if is_out_of_memory(error):
            raise
        reason = f"fails in float64: {str(error).splitlines()[0]}"
        raise Untraceable.at(step.line, step.op, reason) from None


def wide(dtype: torch.dtype) -> torch.dtype:
    if dtype.is_complex:
        return torch.complex128
    return torch.float64 if dtype.is_floating_point else dtype


def _run(
    graph: Graph,
    step: GraphStep,
    values: Mapping[int, Tensor],
    noise: Noise | None,
    override: Override | None,
) -> list[Tensor]:
    def resolved(value: Any) -> Any:
        if isinstance(value, ValueNumber):
            return values[value.number]
        return wide(value) if isinstance(value, torch.dtype) else value

    forms = [graph.forms[number] for number in step.results]
    args, kwargs = mapped(resolved, (step.args, step.kwargs))
    if step.op is torch.ops.aten.view.dtype:  # The bits are those of the function's own dtype.
        bits = args[0].to(graph.forms[step.reads[0]].dtype).view(forms[0].dtype)
        return [bits.to(wide(bits.dtype))]
    if is_inexact(forms[0].dtype) and not any(is_inexact(values[n].dtype) for n in step.reads):
        args, kwargs = _in_float64(step, args, kwargs, wide(forms[0].dtype))

    def call(args: Sequence[Any]) -> Any:
        return step.op(*args, **kwargs)

    result = noise.evaluate(step, call, args) if noise else call(args)
    results = list(tensors_in(override(args, result) if override else result))
    if step.op.is_view:
        return results
    for at, (y, form) in enumerate(zip(results, forms, strict=True)):
        if tuple(y.shape) != form.shape:
            raise ValueError("rounding decides the shape of its result")
        if is_discrete(form.dtype) and form.dtype.is_floating_point:
            y.copy_(y.to(form.dtype))
        is_new = not step.op._schema.is_mutable
        # Later views count on the strides that the function's own dtypes gave.
        if is_new and (y.stride(), y.dtype) != (form.strides, wide(form.dtype)):
            results[at] = y.new_empty_strided(*form[:2], dtype=wide(form.dtype)).copy_(y)
    return results


def _in_float64(
    step: GraphStep, args: Any, kwargs: dict[str, Any], dtype: torch.dtype
) -> tuple[Any, dict[str, Any]]:
    """An op that makes floats from integers, or from nothing, would make them in float32."""
    if any(each.name == "dtype" and each.kwarg_only for each in step.op._schema.arguments):
        return args, kwargs | {"dtype": dtype}
    if step.name in op_kinds.ARITHMETIC | op_kinds.FUNCTIONS:
        return mapped(lambda x: x.to(dtype) if isinstance(x, Tensor) else x, args), kwargs
    return args, kwargs
