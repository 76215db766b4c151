"""Gives the verdicts on one case of a PyTorch function."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from opwire_kernels.dtypes import Array
from opwire_kernels.program import Shape

from ..allowances import CHANGED_INPUT
from ..catalogue import Expected
from ..reports.records import Status
from ..user_code import error_with_line
from ..verdicts import Comparison, NoGradient, Verdict
from .envelope import Envelope, OutputName
from .functions import WRITTEN, CallRecord, FunctionCase, TorchFunction, copies
from .graph import Graph
from .memory import check_room, is_out_of_memory
from .needs_gpu import for_want_of_a_gpu
from .recording import record
from .tensors import as_array, dtype_name

_REPLAYS = (4, 8, 16, 32)
_REPLAYS_WITH_JUMPS = (*_REPLAYS, 64)
"""A result is failed only after the last of these, unless more replays could not save it."""
_OF_ROUNDING = ("value", "systematic", "shape")
"""The kinds of fault that rounding can cause."""
_HINT = "; name inputs that need none in `fixed`, or pass grad=False"

Answers: TypeAlias = Callable[[OutputName, Tensor | None], Expected]


class OutputForm(NamedTuple):
    """The shape and the dtype's name that a result or a gradient must have."""

    shape: tuple[int, ...]
    dtype: str

    @staticmethod
    def of(x: Tensor) -> "OutputForm":
        return OutputForm(tuple(x.shape), dtype_name(x.dtype))


@dataclass(frozen=True, slots=True)
class FunctionCheck:
    """One pass of one case."""

    name: str
    case: FunctionCase
    backward: bool
    forms: Mapping[OutputName, OutputForm]
    """The outputs that it judges, in the order that a verdict's positions count."""
    has_fixed_answers: bool = True
    """False where the answers follow the candidate's own choices."""
    position_in_program = None

    @property
    def cell(self) -> tuple[str, str]:
        return self.name, self.case.dtype

    @property
    def elements(self) -> list[int]:
        return [x.numel() for x in self.case.tensors.values()]

    def lined_up(self, position: int, shape: Shape) -> Array | None:
        """A function's results need not line up with any one input."""
        return None


class Unjudgeable(Exception):
    """The case is no fair test: the specification raises on it, or has no clear, finite answer."""


class CaseJudge:
    """Records the specification on one case, and holds the candidate to it."""

    def __init__(
        self, specification: TorchFunction, case: FunctionCase, comparison: Comparison, seed: int
    ) -> None:
        self._case, self._comparison, self._seed = case, comparison, seed
        self._name = specification.name
        passes = (False, True) if case.upstream else (False,)
        with _without_tf32():
            self._own = [outputs_of(specification.observed(case, each), case) for each in passes]
            self.graph = _graph(specification, case)
        self._forms = {name: OutputForm.of(x) for name, x in self._own[-1].items()}
        self._inputs = [*case.tensors.values(), *case.upstream.values()]
        check_room(self.graph.live_elements(), self._inputs[0].device)
        self._choices = self._own[0]
        self.envelope = self._new_envelope()

    def _new_envelope(self) -> Envelope:
        allow = self._comparison.allow
        return Envelope(self.graph, self._inputs, self._own, self._choices, allow, self._seed)

    def check_is_fair(self, may_be_infinite: bool) -> None:
        """Raises `Unjudgeable` unless each result is finite in its dtype, whatever is chosen."""
        for name in self._forms:
            exact, dtype = self.envelope.exact(name), self.envelope.dtype(name)
            if not name.is_gradient and exact.is_floating_point():
                fits = exact.abs() <= torch.finfo(dtype).max
                if not (fits | exact.isinf() & may_be_infinite).all():
                    raise Unjudgeable
        if self.envelope.is_crowded:
            raise Unjudgeable

    def has_infinite_results(self) -> bool:
        return any(self.envelope.exact(x).isinf().any() for x in self._forms if not x.is_gradient)

    def check(self, backward: bool) -> FunctionCheck:
        forms = {
            name: form for name, form in self._forms.items() if backward or not name.is_gradient
        }
        return FunctionCheck(self._name, self._case, backward, forms, not self.envelope.choices)

    def verdict(self, candidate: TorchFunction, backward: bool) -> tuple[FunctionCheck, Verdict]:
        check = self.check(backward)
        call = observe(candidate, check, self._comparison)
        verdict = call if isinstance(call, Verdict) else self.on_call(call, check)
        return check, replace(verdict, output=candidate.supervisor.output())

    def on_call(self, call: CallRecord, check: FunctionCheck) -> Verdict:
        self._follow(outputs_of(call, self._case))
        has_jumps = self.envelope.roundings.has_jumps
        for replays in _REPLAYS_WITH_JUMPS if has_jumps else _REPLAYS:
            if replays >= self.envelope.replays:
                self.envelope.extend(replays)
                verdict = judged(call, check, self.envelope.expected, self._comparison)
                if _is_settled(verdict, replays // (1 + has_jumps)):
                    break
        is_numeric = verdict.mismatch and verdict.mismatch.kind in _OF_ROUNDING
        return self._with_doubts(verdict) if is_numeric else verdict

    def _with_doubts(self, failed: Verdict) -> Verdict:
        """Takes account of the roundings whose effects the replays cannot follow."""
        for step in self.envelope.unsure[:1]:
            note = (
                f"the candidate differs where rounding decides what {step.op} selects, at "
                f"{step.line}; judge the selection apart, and pass it to the rest as an input"
            )
            return Verdict(Status.NOT_RUN, note=note, is_undecided=True)
        rounded = self.envelope.roundings.rounds_to
        for step in self.graph.steps:
            if step.name == "_local_scalar_dense" and step.reads[0] in rounded:
                note = f"a rounded number leaves its tensor at {step.line}, and so counts as exact"
                return replace(failed, note=f"{note}; keep it in a tensor")
        return failed

    def answers(self, check: FunctionCheck) -> list[Expected]:
        """After all the replays, so that they are as fair to any kernel as to this one."""
        has_jumps = self.envelope.roundings.has_jumps
        self.envelope.extend((_REPLAYS_WITH_JUMPS if has_jumps else _REPLAYS)[-1])
        return [self.envelope.expected(name, None) for name in check.forms]

    def _follow(self, outputs: Mapping[OutputName, Tensor]) -> None:
        """Starts the replays again if the candidate's `topk` or `sort` has chosen otherwise."""
        chosen = {name: outputs.get(name) for name in self.envelope.choices}
        fitting = {
            n: x for n, x in chosen.items() if x is not None and OutputForm.of(x) == self._forms[n]
        }
        if not all(torch.equal(x, self._choices[name]) for name, x in fitting.items()):
            self._choices = self._choices | fitting
            del self.envelope
            self.envelope = self._new_envelope()


def observe(
    candidate: TorchFunction, check: FunctionCheck, comparison: Comparison
) -> CallRecord | Verdict:
    """What the candidate does, or the verdict if it raises."""
    sizes = [math.prod(x.shape) * getattr(torch, x.dtype).itemsize for x in check.forms.values()]
    try:
        with candidate.supervisor.watching():
            return candidate.observed(check.case, check.backward, sizes)
    except NoGradient as error:
        return Verdict(Status.FAILED).failed("missing", str(error))
    except (Exception, SystemExit) as error:
        return verdict_on_error(error, check.case, comparison)


def verdict_on_error(error: BaseException, case: FunctionCase, comparison: Comparison) -> Verdict:
    if is_out_of_memory(error):
        # It may ask for far too much, or others may have taken what was free.
        cause = error_with_line(error).partition("\n")[0]
        note = f'on "{case.label}", the candidate ran out of memory: {cause}'
        return Verdict(Status.NOT_RUN, note=note, is_undecided=True)
    on_the_cpu = all(x.is_cpu for x in case.tensors.values())
    if on_the_cpu and (advice := for_want_of_a_gpu(error)):
        return Verdict(Status.UNSUPPORTED, note=advice)
    return comparison.on_error(error)


def judged(
    call: CallRecord, check: FunctionCheck, answers: Answers, comparison: Comparison
) -> Verdict:
    outputs, names = outputs_of(call, check.case), list(check.forms)
    if fault := _wrong_form(outputs, check):
        position, kind, message = fault
        return replace(Verdict(Status.FAILED).failed(kind, message), position=position)
    got = [as_array(outputs[name]) for name in names]
    verdict = comparison.on_results(got, [answers(name, outputs[name]) for name in names])
    if verdict.position is not None:
        name = names[verdict.position]
        if name.is_gradient and call.gradients[name.name] is None:
            return verdict.failed("missing", f"the gradient is None{_HINT}")
        where = f"in {name.name}{' beside the gradients' * check.backward}, "
        is_alone = name.is_gradient or (name.name == "result" and not check.backward)
        return verdict if is_alone else verdict.prefixed(where)
    if call.changed and CHANGED_INPUT not in comparison.allow:
        text = f'the call changed its input {call.changed[0]} (allow "{CHANGED_INPUT}" to accept)'
        return verdict.failed("changed-input", text)
    return verdict


def _wrong_form(
    outputs: Mapping[OutputName, Tensor], check: FunctionCheck
) -> tuple[int | None, str, str] | None:
    def returned(names: Mapping[OutputName, object]) -> list[str]:
        return [x.name for x in names if not x.is_gradient and not x.name.endswith(WRITTEN)]

    wanted, given = returned(check.forms), returned(outputs)
    # What a function returns beside its writes is of no account if the specification returns none.
    if wanted and set(wanted) != set(given):
        return None, "missing", f"expected {', '.join(wanted)}, got {', '.join(given) or 'None'}"
    for position, (name, right) in enumerate(check.forms.items()):
        for kind, found, due in zip(
            ("shape", "dtype"), OutputForm.of(outputs[name]), right, strict=True
        ):
            if found != due:
                return position, kind, f"expected {name.name} to have {kind} {due}, got {found}"
    return None


def outputs_of(call: CallRecord, case: FunctionCase) -> dict[OutputName, Tensor]:
    """A gradient of None counts as zeros."""
    outputs = {OutputName(name): y for name, y in call.results.items()}
    for name, gradient in call.gradients.items():
        outputs[OutputName(name, True)] = (
            torch.zeros_like(case.tensors[name]) if gradient is None else gradient.to_dense()
        )
    return outputs


def _is_settled(verdict: Verdict, replays: int) -> bool:
    fault = verdict.mismatch
    if fault is None or fault.index is None:
        return True
    if fault.kind == "systematic":  # Only the later replays show the size of errors that saturate.
        return False
    is_far = not (fault.error or 0) <= 8 * (fault.budget or 0)
    return replays >= 8 and is_far and fault.count > fault.total / 20


def _graph(specification: TorchFunction, case: FunctionCase) -> Graph:
    tensors, upstream = copies(case.tensors), copies(case.upstream)

    def run() -> dict[OutputName, Tensor]:
        if not upstream:
            return outputs_of(CallRecord(specification.results(case, dict(tensors)), {}, []), case)
        return outputs_of(
            CallRecord(*specification.with_gradients(case, tensors, upstream), []), case
        )

    graph = record(run, [*tensors.values(), *upstream.values()])
    graph.upstream = graph.inputs[len(tensors) :]
    return graph


@contextlib.contextmanager
def _without_tf32() -> Iterator[None]:
    """cuDNN takes TF32 by default, and the specification's own error would then excuse it."""
    backends = [torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn]
    before = [each.fp32_precision for each in backends]
    try:
        for each in backends:
            each.fp32_precision = "ieee"
        yield
    finally:
        for each, precision in zip(backends, before, strict=True):
            each.fp32_precision = precision
