"""Calls a PyTorch function or module on a case, forward and backward."""

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from opwire_kernels.errors import InvalidArgument, brief

from ..examples import ExampleKey
from ..supervision import Supervisor
from ..text import function_name
from ..user_code import call_user
from ..verdicts import NoGradient
from .graph import mapped
from .tensors import buffer_of, same_buffers, with_layout

STATE = "self."
"""What the names of a module's parameters and buffers begin with, among a case's tensors."""
WRITTEN = " as written"
"""What follows an input's name where it counts among the results."""

Value = TypeVar("Value")


@dataclass(frozen=True, slots=True)
class TensorName:
    """Stands for a tensor among a case's arguments."""

    name: str


@dataclass(frozen=True, slots=True)
class FunctionCase:
    """One call. Its tensors are never handed to a user's code, only copies of them."""

    key: ExampleKey
    variation: str
    dtype: str
    arguments: dict[str, Any]
    """In order, by the specification's names for them, with a `TensorName` for each tensor."""
    tensors: dict[str, Tensor]
    written: tuple[str, ...] = ()
    """The tensors that the specification writes to. They count among its results."""
    wanted: tuple[str, ...] = ()
    """The tensors whose gradients are judged."""
    upstream: dict[str, Tensor] = field(default_factory=dict)
    """By result. If it is empty, only the forward pass is judged."""
    earlier: dict[str, Tensor] | None = None
    """What the candidate has seen in the same buffers, just before."""

    @property
    def label(self) -> str:
        return self.key.label(self.variation)


class CallRecord(NamedTuple):
    """What one call gave and did."""

    results: dict[str, Tensor]
    gradients: dict[str, Tensor | None]
    changed: list[str]
    """The inputs that it wrote to, though the specification does not."""


class TorchFunction:
    """A specification or a candidate. A module runs on copies of its state, never on its own."""

    def __init__(self, function: Callable[..., Any], name: str | None = None) -> None:
        self._function = function
        self.supervisor = Supervisor()
        """A candidate's watches its calls."""
        self._module = function if isinstance(function, torch.nn.Module) else None
        self.name = name or function_name(getattr(function, "_orig_mod", function))
        if isinstance(function, torch.jit.ScriptModule):
            raise InvalidArgument(
                "validate: a TorchScript module cannot be given other parameters; pass the module "
                "that it was made from, which may call scripted functions"
            )
        found = (
            [*self._module.named_parameters(), *self._module.named_buffers()]
            if self._module is not None
            else []
        )
        # `torch.compile` wraps a module, and puts this in front of its names.
        self._state = {STATE + name.replace("_orig_mod.", ""): (name, x) for name, x in found}
        self._own_state = aliases(self.state)
        self._attributes = {
            f"{path}.{name}".lstrip("."): x
            for path, part in (() if self._module is None else self._module.named_modules())
            for name, x in vars(part).items()
            if isinstance(x, Tensor)
        }

    @property
    def state(self) -> dict[str, Tensor]:
        """A module's parameters and buffers."""
        return {name: x for name, (_, x) in self._state.items()}

    def use_state(self, state: Mapping[str, Tensor]) -> None:
        """Sets the values of the parameters and buffers that a case does not bring."""
        self._own_state = dict(state)

    def named_arguments(self, arguments: tuple[Any, ...]) -> dict[str, Any]:
        try:
            signature = inspect.signature(getattr(self._module, "forward", self._function))
        except ValueError:  # A built-in has no signature.
            signature = inspect.Signature()
        kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
        names = [each.name for each in signature.parameters.values() if each.kind in kinds]
        names += [f"arg{at}" for at in range(len(names), len(arguments))]
        return dict(zip(names, arguments, strict=False))

    def results(self, case: FunctionCase, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Calls it on `tensors` themselves. Those that the case says are written come last."""
        return self.using(case, tensors, lambda call: call()) | written_results(case, tensors)

    def using(
        self,
        case: FunctionCase,
        tensors: dict[str, Tensor],
        body: Callable[[Callable[[], dict[str, Tensor]]], Value],
    ) -> Value:
        """Runs `body` on a function that makes the call, once all else is ready for that."""
        args = mapped(
            lambda x: tensors[x.name] if isinstance(x, TensorName) else x,
            tuple(case.arguments.values()),
        )

        def call() -> dict[str, Tensor]:
            returned = leaves("result", call_user(self._function, *args))
            return {name: _as_result(x) for name, x in returned if x is not None}

        with torch.enable_grad(), _always_compiled():
            return body(call) if self._module is None else self._with_state(tensors, body, call)

    def _with_state(self, tensors: dict[str, Tensor], *work: Any) -> Any:
        state = {
            own: tensors[name] if name in tensors else self._own_state[name].clone()
            for name, (own, _) in self._state.items()
        }
        # Tensors that it keeps as plain attributes are its own, and start afresh in each call.
        state |= {name: x.detach().clone() for name, x in self._attributes.items()}
        state = {f"module.{name}": x for name, x in state.items()}
        value = torch.func.functional_call(_ModuleHolder(self._module), state, work)
        # A module may also replace a buffer, instead of writing to it.
        for name in self._state.keys() & tensors.keys():
            tensors[name] = state[f"module.{self._state[name][0]}"]
        return value

    def differentiated(
        self, case: FunctionCase, tensors: dict[str, Tensor]
    ) -> tuple[dict[str, Tensor], list[str]]:
        """The results with the wanted tensors as leaves, and which of them have gradients."""
        passed = requiring_gradients(case, tensors)
        untouched = [None, *(x.grad_fn for x in passed.values())]
        results = self.results(case, passed)
        return results, [name for name, y in results.items() if y.grad_fn not in untouched]

    def with_gradients(
        self,
        case: FunctionCase,
        tensors: dict[str, Tensor],
        upstream: Mapping[str, Tensor],
        between: Callable[[], object] = tuple,
    ) -> tuple[dict[str, Tensor], dict[str, Tensor | None]]:
        """The results, and the gradients. `between` runs after the forward pass."""
        results, differentiable = self.differentiated(case, tensors)
        for name in upstream.keys() - differentiable:
            raise NoGradient(f"{name} has no gradient")
        kept = {name: y.detach().clone() for name, y in results.items()}
        between()
        outputs, inputs = [results[name] for name in upstream], [tensors[x] for x in case.wanted]
        # On a GPU the backward pass would otherwise run on another thread, unseen by a recording.
        with torch.autograd.set_multithreading_enabled(False):
            found = call_user(
                torch.autograd.grad, outputs, inputs, list(upstream.values()), allow_unused=True
            )
        return kept, dict(zip(case.wanted, found, strict=True))

    def observed(
        self, case: FunctionCase, backward: bool, result_bytes: Sequence[int] | None = None
    ) -> CallRecord:
        """Runs a case on private copies.

        A candidate comes with its `result_bytes`. Its results' memory then holds junk, and other
        calls come before and between, if the case has any.
        """
        earlier = None if result_bytes is None else case.earlier
        tensors, upstream = (
            copies(earlier or case.tensors),
            copies(case.upstream if backward else {}),
        )
        if earlier:
            self._warm_up(case, aliases(tensors), bool(upstream))
            for name, x in tensors.items():
                buffer_of(x).copy_(buffer_of(case.tensors[name]))

        def between() -> None:
            if earlier:
                self.differentiated(case, copies(earlier))
            dirty_free_memory(result_bytes or (), device)

        device = next(iter(tensors.values())).device
        dirty_free_memory(result_bytes or (), device)
        results, gradients = self._run(case, aliases(tensors), upstream, between)
        return CallRecord(results, gradients, changed_inputs(case, tensors, upstream))

    def _warm_up(self, case: FunctionCase, tensors: dict[str, Tensor], backward: bool) -> None:
        """A call whose results are of no account. Their shapes may differ from the case's."""
        if not backward:
            self.results(case, tensors)
            return
        results, differentiable = self.differentiated(case, tensors)
        if outputs := [results[name] for name in differentiable if name in case.upstream]:
            inputs, ones = [tensors[x] for x in case.wanted], list(map(torch.ones_like, outputs))
            call_user(torch.autograd.grad, outputs, inputs, ones, allow_unused=True)

    def _run(
        self,
        case: FunctionCase,
        tensors: dict[str, Tensor],
        upstream: dict[str, Tensor],
        between: Callable[[], object],
    ) -> tuple[dict[str, Tensor], dict[str, Tensor | None]]:
        if not upstream:
            return {name: y.detach().clone() for name, y in self.results(case, tensors).items()}, {}
        results, found = self.with_gradients(case, tensors, upstream, between)
        return results, {name: g if g is None else g.detach().clone() for name, g in found.items()}


class _ModuleHolder(torch.nn.Module):  # type: ignore[misc]
    """Has `functional_call` put a module's state in place for longer than one forward pass."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, body: Callable[[Any], Value], call: Any) -> Value:
        return body(call)


def requiring_gradients(case: FunctionCase, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Makes the wanted `tensors` leaves, and gives what to pass in their place."""
    passed = tensors | {name: tensors[name].requires_grad_() for name in case.wanted}
    with torch.enable_grad():
        # Autograd refuses a write to a leaf.
        return passed | {name: passed[name].clone() for name in case.written if name in case.wanted}


def written_results(case: FunctionCase, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name + WRITTEN: tensors[name] for name in case.written}


def changed_inputs(
    case: FunctionCase, tensors: Mapping[str, Tensor], upstream: Mapping[str, Tensor]
) -> list[str]:
    """Which of these copies of the case's tensors a call has written to, though it should not."""
    kept = [name for name in tensors if name not in case.written]
    return [name for name in kept if not same_buffers(tensors[name], case.tensors[name])] + [
        upstream_name(name)
        for name, x in upstream.items()
        if not same_buffers(x, case.upstream[name])
    ]


def _always_compiled() -> contextlib.AbstractContextManager[Any]:
    """After a few dtypes and shapes, `torch.compile` would run the plain function instead."""
    if "torch._dynamo" not in sys.modules:
        return contextlib.nullcontext()
    limits = dict.fromkeys(["recompile_limit", "accumulated_recompile_limit"], 2**20)
    return torch._dynamo.config.patch(limits)  # type: ignore[no-any-return]


def dirty_free_memory(sizes: Sequence[int], device: torch.device) -> None:
    """An element that is never written would otherwise often hold zero, or a right answer."""
    junk = [torch.full((size,), 0xFF, dtype=torch.uint8, device=device) for size in [*sizes] * 2]
    del junk


def copies(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: with_layout(x) for name, x in tensors.items()}


def aliases(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: x.detach() for name, x in tensors.items()}


def upstream_name(result: str) -> str:
    return (
        result.replace("result", "grad_output", 1)
        if result.startswith("result")
        else f"the gradient of {result}"
    )


def leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Each leaf of nested tuples, lists and dicts, named as Python would index it."""
    if isinstance(value, Mapping | tuple | list):
        for key, each in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from leaves(f"{name}[{key!r}]", each)
    else:
        yield name, value


def _as_result(value: object) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if isinstance(value, int):
        return torch.tensor(value)
    raise TypeError(f"expected tensors as results, got {brief(value)}")
