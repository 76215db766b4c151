"""The cases of one example: the example itself, and the harder ones derived from it."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from opwire_kernels.errors import InvalidArgument

from ..examples import ExampleKey, check_fixed
from ..user_code import error_with_line
from ..variations import EXAMPLE, ExampleInput, InputUse, Variation, is_plain_float
from .functions import (
    STATE,
    FunctionCase,
    TensorName,
    TorchFunction,
    copies,
    leaves,
)
from .graph import Graph, mapped
from .memory import check_room, is_out_of_memory
from .pairing import Pairing, seeded
from .roundings import is_discrete, is_inexact
from .tensors import (
    as_wide_array,
    dtype_name,
    from_numpy,
    refilled,
    relaid,
    same_buffers,
    with_layout,
)
from .uses import integer_use

_FORWARD_ONLY = "only the forward pass was judged: "
_REFUSALS = (RuntimeError, BufferError, AssertionError, ValueError)
"""How PyTorch, DLPack and a kernel's own checks refuse tensors that require gradients."""


@dataclass(frozen=True, slots=True)
class CaseOptions:
    """What a caller says about the cases."""

    seed: int
    device: torch.device
    fixed: Collection[str] = ()
    layouts: bool = False
    grad: bool | None = None


class ExampleCases:
    """Makes the cases of one example. The specification runs on it here, to learn its ways."""

    def __init__(self, pairing: Pairing, key: ExampleKey, options: CaseOptions) -> None:
        assert pairing.specification
        self.specification, self.candidate = pairing.specification, pairing.candidate
        self._pairing, self._options = pairing, options
        self.notes: dict[str, str] = {}
        """By topic."""
        self._fixed: set[str] = set()
        case = self._example(key)
        try:
            case = replace(case, written=self._written(case))
            self._seeded = self._seeded_results(case)
        except Exception as error:
            if is_out_of_memory(error) or isinstance(error, InvalidArgument):
                raise
            raise specification_failed(case.label, case.dtype, error) from error
        self._base = case
        self._uses: dict[str, tuple[InputUse, int | None]] = {}

    @property
    def dtype(self) -> str:
        return self._base.dtype

    def _drawn(self, key: ExampleKey, seed: int) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """An example's arguments, and its tensors by name, as the caller made them."""
        with seeded(seed):
            given = self._pairing.examples.arguments(key, key.dtype and getattr(torch, key.dtype))
        named = mapped(from_numpy, self.specification.named_arguments(given))
        found = (leaf for name, each in named.items() for leaf in leaves(name, each))
        tensors = {path: x for path, x in found if isinstance(x, Tensor)}
        paths = iter(tensors)
        return mapped(
            lambda x: TensorName(next(paths)) if isinstance(x, Tensor) else x, named
        ), tensors

    def _on_device(self, key: ExampleKey, given: Mapping[str, Tensor]) -> dict[str, Tensor]:
        casts = key.dtype and not self._pairing.examples.makes_dtypes
        return _placed(
            given, getattr(torch, str(key.dtype)) if casts else None, self._options.device
        )

    def _example(self, key: ExampleKey) -> FunctionCase:
        (arguments, given), shared = self._drawn(key, self._options.seed), self._shared_state()
        fixed, every = self._options.fixed, given | shared
        check_fixed(fixed, [*arguments, *(name.removeprefix(STATE) for name in shared)])
        if not every:
            raise InvalidArgument("validate: expected at least one tensor among the inputs")
        check_room(sum(x.numel() for x in every.values()), self._options.device)
        self._fixed = {x for x in every if x.removeprefix(STATE).partition("[")[0] in fixed}
        state = place_state(self._pairing, key, self._options.device)
        tensors = self._on_device(key, given) | {name: state[name] for name in shared}
        # Arguments that require gradients name the ones wanted. If none does, all are.
        marked = any(x.requires_grad for x in given.values())
        wanted = tuple(
            name
            for name, x in every.items()
            if x.requires_grad or (name in given and not marked)
            if name not in self._fixed and not is_discrete(x.dtype)
        )
        dtype = _dtype_in_use(key.dtype, [*tensors.values(), *state.values()], arguments)
        return FunctionCase(key, EXAMPLE, dtype, arguments, tensors, wanted=wanted)

    def _shared_state(self) -> dict[str, Tensor]:
        """The parameters and buffers that the candidate has too, under the same name and shape."""
        ours, theirs = self.specification.state, self.candidate.state
        shared = {n: x for n, x in ours.items() if n in theirs and theirs[n].shape == x.shape}
        if private := [name.removeprefix(STATE) for name in ours if name not in shared]:
            self.notes["state"] = (
                f"the candidate has nothing named {', '.join(private[:3])}"
                f"{' and more' * (len(private) > 3)}, so those stay fixed, with no gradient"
            )
        return shared

    def _written(self, case: FunctionCase) -> tuple[str, ...]:
        before = copies(case.tensors)
        after, versions = dict(before), {name: x._version for name, x in before.items()}
        results = self.specification.results(case, after)
        written = tuple(
            name
            for name, x in after.items()
            if x is not before[name]
            or x._version != versions[name]
            or not same_buffers(x, case.tensors[name])
        )
        if not results and not written:
            raise InvalidArgument(
                "validate: the specification returns no tensor, and writes to none"
            )
        return written

    def _seeded_results(self, case: FunctionCase) -> list[str]:
        """The results that get an upstream gradient."""
        grad = self._options.grad
        if grad is False:
            return []
        try:
            ours, reached = _with_gradients(self.specification, case)
        except RuntimeError:
            if grad or self._offered(case, case.wanted):
                raise
            return []
        if grad and not ours:
            raise InvalidArgument("validate: grad is True, but the specification has no gradients")
        offered = self._offered(case, reached[:1]) if ours and not grad else None
        if offered is None:
            return ours
        if not offered:
            reason = "the candidate's results have no gradients"
            self.notes.setdefault("gradients", _FORWARD_ONLY + reason)
        elif lacking := [name for name in ours if name not in offered]:
            self.notes["gradients"] = (
                f"the candidate's {', '.join(lacking)} has no gradient; grad=True demands one"
            )
        return [name for name in ours if name in offered]

    def _offered(self, case: FunctionCase, inputs: Collection[str]) -> list[str] | None:
        """The candidate's results that have gradients, if they reach any of `inputs`.

        A forward-only kernel with a layer after it has gradients, but none for its first input.
        None means that it broke, which the verdict will show.
        """
        try:
            with self.candidate.supervisor.watching():
                names, reached = _with_gradients(self.candidate, case)
        except _REFUSALS as error:
            cause = error_with_line(error).splitlines()[0]
            self.notes["gradients"] = f"{_FORWARD_ONLY}asked for gradients, it raised {cause}"
            return []
        except (Exception, SystemExit):
            return None
        return names if set(reached).intersection(inputs) else []

    def learn(self, graph: Graph) -> None:
        """Takes from the example's graph how its integers are used."""
        for (name, x), number in zip(self._base.tensors.items(), graph.inputs, strict=False):
            if not is_inexact(x.dtype) and x.dtype != torch.bool:
                self._uses[name] = integer_use(graph, number)

    def inputs(self) -> dict[str, ExampleInput]:
        return {
            name: ExampleInput(as_wide_array(x), *self._use(name))
            for name, x in self._base.tensors.items()
        }

    def free_floats(self) -> list[str]:
        """The inputs that may take any value."""
        inputs = self.inputs().items()
        return [
            name for name, x in inputs if x.use is not InputUse.FIXED and is_plain_float(x.values)
        ]

    def _use(self, name: str) -> tuple[InputUse, int | None]:
        x = self._base.tensors[name]
        # A module's tables are part of what it is. Its fresh statistics, all alike, are not.
        is_buffer = name.startswith(STATE) and name not in self._base.wanted
        is_table = is_buffer and not (x.is_floating_point() and (x == x.flatten()[:1]).all())
        if name in self._fixed or x.is_complex() or is_table:
            return InputUse.FIXED, None
        return self._uses.get(name, (InputUse.VALUES, None))

    def case(self, variation: Variation) -> FunctionCase:
        """Raises whatever the specification raises on it."""
        base, random = self._base, variation.generator(self._options.seed)
        changes = variation.changes(self.inputs(), random)
        tensors = base.tensors | {
            name: refilled(base.tensors[name], x) for name, x in changes.items()
        }
        if variation.reuses_buffers:
            tensors |= self._drawn_again()
        if layout := variation.layout:
            tensors |= {
                name: relaid(x, layout)
                for name, x in tensors.items()
                if self._may_take(name, layout)
            }
        earlier = base.tensors if variation.reuses_buffers else None
        case = replace(base, variation=variation.name, tensors=tensors, earlier=earlier)
        if not self._seeded:
            return case
        results = self.specification.results(case, copies(tensors))
        upstream = {
            name: _upstream(results[name].detach(), variation, random) for name in self._seeded
        }
        return replace(case, upstream=upstream)

    def _drawn_again(self) -> dict[str, Tensor]:
        """What the caller's function draws anew from another seed. Even fixed inputs may change."""
        base = self._base
        arguments, given = self._drawn(base.key, self._options.seed + 1)
        new = self._on_device(base.key, given)
        forms = [
            [(x[n].shape, x[n].stride(), x[n].dtype) for n in new if n in x]
            for x in (new, base.tensors)
        ]
        if repr(arguments) != repr(base.arguments) or forms[0] != forms[1]:
            return {}
        return {name: x for name, x in new.items() if not same_buffers(x, base.tensors[name])}

    def _may_take(self, name: str, layout: str) -> bool:
        """An expanded tensor repeats its first row, which not every input can bear."""
        is_free = self._use(name)[0] in (InputUse.VALUES, InputUse.LABELS)
        can_repeat = is_free and name not in self._base.written
        return not name.startswith(STATE) and (layout != "expanded" or can_repeat)


def place_state(pairing: Pairing, key: ExampleKey, device: torch.device) -> dict[str, Tensor]:
    """Gives both modules their state in the example's dtype, and returns the specification's."""
    dtype, state = getattr(torch, key.dtype) if key.dtype else None, {}
    for function in filter(None, (pairing.candidate, pairing.specification)):
        function.use_state(state := _placed(function.state, dtype, device))
    return state


def _placed(
    tensors: Mapping[str, Tensor], dtype: torch.dtype | None, device: torch.device
) -> dict[str, Tensor]:
    """Copies on the device. `dtype` replaces the main one, and leaves any other as it is."""
    main = _main_dtype(tensors.values()) if tensors else None
    return {
        name: with_layout(
            x, dtype if x.dtype == main and not is_discrete(x.dtype) else None, device
        )
        for name, x in tensors.items()
    }


def specification_failed(label: str, dtype: str, error: BaseException) -> InvalidArgument:
    return InvalidArgument(
        f"validate: the specification fails on {label}, in {dtype}: {error_with_line(error)}"
    )


def _upstream(y: Tensor, variation: Variation, random: np.random.Generator) -> Tensor:
    values = torch.as_tensor(np.asarray(variation.upstream(as_wide_array(y), random)))
    dense = torch.empty(y.shape, dtype=y.dtype, device=y.device)
    dense = refilled(dense, torch.view_as_complex(values) if y.is_complex() else values)
    return relaid(dense, variation.layout) if variation.layout else dense


def _main_dtype(tensors: Iterable[Tensor]) -> torch.dtype:
    """That of the first float tensor, if there is one."""
    return min((x.dtype for x in tensors), key=is_discrete)


def _dtype_in_use(asked: str | None, tensors: list[Tensor], arguments: Mapping[str, Any]) -> str:
    """A case counts for the dtype that was asked for only if the example has taken that up."""
    used = {x.dtype for x in tensors}
    used |= {x for _, x in leaves("", arguments) if isinstance(x, torch.dtype)}
    if asked and (getattr(torch, asked) in used or all(map(is_discrete, used))):
        return asked
    return dtype_name(_main_dtype(tensors))


def _with_gradients(function: TorchFunction, case: FunctionCase) -> tuple[list[str], list[str]]:
    """The results that have gradients, and the inputs to which autograd's graph leads from them."""
    tensors = copies(case.tensors)
    results, names = function.differentiated(case, tensors)
    waiting: list[Any] = [results[name].grad_fn for name in names]
    seen = set(waiting)
    while waiting:
        node = waiting.pop()
        # What `copy_` overwrites gets a gradient of zeros, which shows no backward pass.
        edges = node.next_functions[node.name() == "torch::autograd::CopyBackwards" :]
        later = {each for each, _ in edges if each is not None} - seen
        seen |= later
        waiting += later
    ends = {id(node.variable) for node in seen if hasattr(node, "variable")}
    return names, [name for name in case.wanted if id(tensors[name]) in ends]
