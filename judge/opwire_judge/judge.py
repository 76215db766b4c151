"""Gives a verdict on each pass of a case: runs it on the subject and holds it to the reference."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from opwire_kernels import errors
from opwire_kernels.dtypes import Array

from . import catalogue
from .catalogue import Expected
from .checks import CasePass
from .compare import Mismatch, compare
from .reports.records import Status
from .subjects import Function, Observation, Observations, Subject
from .tensors import all_same
from .text import exception_text, input_name

Oracle = Callable[[CasePass], Sequence[Expected | None] | None]
"""What is expected of each result of a pass; None where it has no opinion on that pass."""


def built_in_oracle(each: CasePass) -> Sequence[Expected | None]:
    case = each.case
    if each.grad_output is None:
        return catalogue.expect_results(case.op, case.inputs, case.attrs)
    return catalogue.expect_gradients(case.op, case.inputs, case.attrs, each.grad_output)


def own_oracle(reference: Function, reference_vjp: Function | None) -> Oracle:
    """The oracle for a user's own op."""

    def oracle(each: CasePass) -> Sequence[Expected | None] | None:
        case = each.case
        call = (case.op, case.inputs, case.attrs)
        try:
            if each.grad_output is None:
                return catalogue.expect_from(reference, *call)
            if reference_vjp is None:
                return None
            return catalogue.expect_gradients_from(reference_vjp, *call, each.grad_output)
        except NotImplementedError:
            return None
        except Exception as error:
            name = "reference_vjp" if each.backward else "reference"
            raise errors.InvalidArgument(
                f"validate: {name} failed on the case {case.label!r}: {exception_text(error)}"
            ) from error

    return oracle


@dataclass(frozen=True, slots=True)
class Rules:
    """Where the right answers come from, and how leniently results are held to them."""

    allow: tuple[str, ...] = ()
    slack: float = 1.0
    oracle: Oracle = built_in_oracle
    gradients: bool = True
    """Whether the oracle knows gradients."""


@dataclass(frozen=True, slots=True)
class Verdict:
    """The outcome of one check."""

    status: Status
    mismatch: Mismatch | None = None
    position: int | None = None
    """Which result is at fault, if one is: for a backward pass, the gradient of that input."""
    note: str = ""
    hopeless: bool = False
    """Whether to give up on the op: the failure takes long, and every case would meet it."""
    compared: Sequence[tuple[int, Array, Expected]] = field(default=(), repr=False)
    """The first run's results by position, each with what it was held against."""

    def prefixed(self, context: str) -> "Verdict":
        """This verdict, with `context` in front of its fault's message."""
        if self.mismatch is None:
            return self
        return replace(
            self, mismatch=replace(self.mismatch, message=context + self.mismatch.message)
        )


@dataclass(frozen=True, slots=True)
class Judge:
    """Runs passes on a subject, and gives a verdict on each."""

    subject: Subject
    rules: Rules

    @property
    def strict(self) -> bool:
        """Whether the subject is a device, which gets none of a candidate's leeway."""
        return self.subject.device is not None

    def obstacle(self, each: CasePass) -> str | None:
        """Why this pass cannot be judged, if it cannot."""
        if each.backward and not self.subject.has_gradients:
            return "only the forward pass was judged: the candidate has no vjp for its gradients"
        if each.backward and not self.rules.gradients:
            return "only the forward pass was judged: gradients need a reference_vjp"
        return None

    def verdicts(self, passes: Sequence[CasePass]) -> Iterator[Verdict]:
        last_outputs: Sequence[Array] = ()
        previous: CasePass | None = None
        for each, runs in zip(passes, self.subject.run(passes), strict=True):
            verdict = self._on_runs(each, runs)
            outputs = runs[0].outputs if isinstance(runs[0], Observation) else ()
            if each.backward and outputs and verdict.status is Status.PASSED:
                judged = previous and previous.case is each.case and all_same(outputs, last_outputs)
                verdict = verdict if judged else self._on_outputs_beside(each, outputs, verdict)
            previous, last_outputs = each, outputs
            yield verdict

    def _on_outputs_beside(
        self, each: CasePass, outputs: Sequence[Array], verdict: Verdict
    ) -> Verdict:
        """Judges the outputs that came with the gradients, since another plan computed them."""
        forward = CasePass(each.case)
        found = self.on_pass(forward, outputs, self.rules.oracle(forward) or [None] * len(outputs))
        mismatch = found.prefixed("in the output beside the gradients, ").mismatch
        return Verdict(Status.FAILED, mismatch) if mismatch else verdict

    def _on_runs(self, each: CasePass, runs: Observations) -> Verdict:
        for run in runs:
            if isinstance(run, BaseException):
                return self.on_error(run)
        first, second = (run for run in runs if isinstance(run, Observation))
        expected = self.rules.oracle(each)
        if expected is None:
            return Verdict(Status.NOT_RUN, note="the reference has no answer for this pass")
        verdict = self.on_pass(each, first.results, expected)
        if verdict.mismatch:
            return verdict
        for run in (first, second):
            if run.changed is not None:
                return _failed(verdict, "changed-input", _changed_text(each, run.changed))
        if not all_same(first.results, second.results):
            return self._on_second_run(verdict, self.on_pass(each, second.results, expected))
        if not (first.aliased or second.aliased):
            return verdict
        if self.strict:
            return _failed(verdict, "aliased", "a result shares memory with another tensor")
        return replace(verdict, note="two calls returned the same buffer")

    def on_pass(
        self, each: CasePass, results: Sequence[Array | None], expected: Sequence[Expected | None]
    ) -> Verdict:
        """As `on_results`, but names the wrong result where an op has several."""
        verdict = self.on_results(results, expected)
        several = not each.backward and len(expected) > 1 and verdict.position is not None
        return verdict.prefixed(f"in result {verdict.position}, ") if several else verdict

    def on_results(
        self, results: Sequence[Array | None], expected: Sequence[Expected | None]
    ) -> Verdict:
        compared: list[tuple[int, Array, Expected]] = []
        passed = Verdict(Status.PASSED, compared=compared)
        if len(results) != len(expected):
            message = f"expected {len(expected)} results, got {len(results)}"
            return _failed(passed, "missing", message)
        for position, (got, right) in enumerate(zip(results, expected, strict=True)):
            if right is None:
                continue
            if got is None:
                mismatch: Mismatch | None = Mismatch("missing", "expected a tensor, got None")
            else:
                compared.append((position, got, right))
                allow, slack = self.rules.allow, self.rules.slack
                mismatch = compare(got, right, strict=self.strict, allow=allow, slack=slack)
            if mismatch:
                return replace(passed, status=Status.FAILED, mismatch=mismatch, position=position)
        return passed

    def on_error(self, error: BaseException) -> Verdict:
        text = exception_text(error)
        unsupported = (errors.UnknownOp, errors.UnsupportedDtype)
        if isinstance(error, unsupported if self.strict else NotImplementedError):
            return Verdict(Status.UNSUPPORTED, note=f"unsupported: {text.splitlines()[0]}")
        if self.strict and isinstance(error, errors.TooLarge | errors.OutOfMemory | errors.Busy):
            return Verdict(Status.NOT_RUN, note=f"not run: {text}")
        hopeless = isinstance(error, errors.Timeout | errors.CompileError | errors.Unreachable)
        return Verdict(Status.FAILED, Mismatch("error", text), hopeless=hopeless)

    def _on_second_run(self, first: Verdict, second: Verdict) -> Verdict:
        if second.mismatch:
            return second.prefixed("on a second run, ")
        if self.strict:
            message = "a second run, on dense copies of the inputs, gave other bits"
            return _failed(first, "unrepeatable", message)
        return replace(first, note="runs differ from each other, each within its budget")


def _failed(verdict: Verdict, kind: str, message: str) -> Verdict:
    return replace(verdict, status=Status.FAILED, mismatch=Mismatch(kind, message))


def _changed_text(each: CasePass, position: int) -> str:
    is_input = position < len(each.case.inputs)
    name = input_name(each.case.op, position) if is_input else each.upstream_name(position)
    return f"the call changed its input {name}"
