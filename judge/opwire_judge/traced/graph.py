"""A recorded run of a PyTorch function: ATen ops on numbered values."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch


@dataclass(frozen=True, slots=True)
class ValueNumber:
    """Stands for a tensor among a step's arguments."""

    number: int


class ValueForm(NamedTuple):
    """What a value was like when the function ran in its own dtypes."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True, slots=True)
class GraphStep:
    """One call of an ATen op."""

    op: Any
    name: str
    """The op's name, with no namespace, overload or trailing underscore."""
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    reads: tuple[int, ...]
    results: tuple[int, ...]
    """The numbers of the tensors that it returns, in order."""
    line: str
    """Where in the user's code it comes from."""


@dataclass(slots=True)
class Graph:
    """Values are numbered as they appear. An op that works in place gives a value a new number."""

    forms: list[ValueForm] = field(default_factory=list)
    inputs: list[int] = field(default_factory=list)
    upstream: list[int] = field(default_factory=list)
    """The inputs that are upstream gradients."""
    constants: dict[int, torch.Tensor] = field(default_factory=dict)
    selectors: dict[int, torch.Tensor] = field(default_factory=dict)
    """The integers and bools that may have decided a shape, as they were in the recorded run."""
    steps: list[GraphStep] = field(default_factory=list)
    outputs: dict[Any, int] = field(default_factory=dict)

    def frees(self) -> list[list[int]]:
        """For each step, the values that nothing needs after it."""
        last = {number: at for at, step in enumerate(self.steps) for number in step.results}
        last |= {number: at for at, step in enumerate(self.steps) for number in step.reads}
        freed: list[list[int]] = [[] for _ in self.steps]
        for number in last.keys() - self.outputs.values():
            freed[last[number]].append(number)
        return freed

    def readers(self) -> dict[int, list[GraphStep]]:
        found: dict[int, list[GraphStep]] = {number: [] for number in range(len(self.forms))}
        for step in self.steps:
            for number in step.reads:
                found[number].append(step)
        return found

    def live_elements(self) -> int:
        """The most elements that are needed at one time. A view counts as its base."""
        base = list(range(len(self.forms)))
        last = dict.fromkeys([*self.inputs, *self.constants], len(self.steps))
        for at, step in enumerate(self.steps):
            for number in step.results if step.op.is_view else ():
                base[number] = base[step.reads[0]]
            for number in (*step.reads, *step.results):
                last[base[number]] = max(at, last.get(base[number], 0))
        last |= {base[number]: len(self.steps) for number in self.outputs.values()}
        changes = [0] * (len(self.steps) + 2)
        born = {number: at for at, step in enumerate(self.steps) for number in step.results}
        for number, end in last.items():
            changes[born.get(number, 0)] += self.forms[number].size
            changes[end + 1] -= self.forms[number].size
        alive = 0
        return max((alive := alive + change) for change in changes)


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """`value`, with `function` applied to each leaf of its tuples, lists and dicts."""
    if isinstance(value, dict):
        return {key: mapped(function, each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        each = [mapped(function, each) for each in value]
        return each if isinstance(value, list) else getattr(value, "_make", tuple)(each)
    return function(value)


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    """The tensors among an op's arguments or results."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for each in value:
            yield from tensors_in(each)
