"""Gives a verdict on each pass of a case: runs it on the subject and holds it to the reference."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from opwire_kernels import errors
from opwire_kernels.dtypes import Array

from . import catalogue
from .allowances import CHANGED_INPUT
from .catalogue import Expected
from .checks import CasePass
from .reports.records import Status
from .subjects import Function, Observation, Observations, Subject
from .tensors import all_same
from .text import exception_text, input_name
from .verdicts import Comparison, Verdict

_IN_REUSED_BUFFERS = "on a second run, in buffers that had held other values, "


class Oracle(Protocol):
    def __call__(
        self, each: CasePass, allow: Collection[str] = (), /
    ) -> Sequence[Expected | None] | None:
        """What is expected of each result of a pass, or None for no opinion on that pass."""


def built_in_oracle(each: CasePass, allow: Collection[str] = ()) -> Sequence[Expected | None]:
    case = each.case
    call = (case.op, case.inputs, case.attrs)
    if each.grad_output is None:
        return catalogue.expect_results(*call, allow, case.typical)
    return catalogue.expect_gradients(*call, each.grad_output, allow, case.typical)


def own_oracle(reference: Function, reference_vjp: Function | None) -> Oracle:
    """The oracle for a user's own op."""

    def oracle(each: CasePass, allow: Collection[str] = ()) -> Sequence[Expected | None] | None:
        case = each.case
        call = (case.op, case.inputs, case.attrs)
        try:
            if each.grad_output is None:
                return catalogue.expect_from(reference, *call, allow)
            if reference_vjp is None:
                return None
            return catalogue.expect_gradients_from(reference_vjp, *call, each.grad_output, allow)
        except NotImplementedError:
            return None
        except Exception as error:
            if case.features:
                return None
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
    wants_gradients: bool | None = None
    """False leaves the backward passes out."""

    def expected(self, each: CasePass) -> Sequence[Expected | None] | None:
        return self.oracle(each, self.allow)


@dataclass(frozen=True, slots=True)
class Judge:
    """Runs passes on a subject, and gives a verdict on each."""

    subject: Subject
    rules: Rules

    @property
    def strict(self) -> bool:
        """Whether the subject is a device, which gets none of a candidate's leeway."""
        return self.subject.device is not None

    @property
    def comparison(self) -> Comparison:
        return Comparison(self.rules.allow, self.rules.slack, self.strict)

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
        found = self.on_pass(
            forward, outputs, self.rules.expected(forward) or [None] * len(outputs)
        )
        mismatch = found.prefixed("in the output beside the gradients, ").mismatch
        return Verdict(Status.FAILED, mismatch) if mismatch else verdict

    def _on_runs(self, each: CasePass, runs: Observations) -> Verdict:
        for run in runs:
            if isinstance(run, BaseException):
                return self.comparison.on_error(run)
        first, second, *reusing = (run for run in runs if isinstance(run, Observation))
        expected = self.rules.expected(each)
        if expected is None:
            return Verdict(Status.NOT_RUN, note="the reference has no answer for this pass")
        verdict = self.on_pass(each, first.results, expected)
        if verdict.mismatch:
            return verdict
        for run in (first, second):
            if run.changed is not None and CHANGED_INPUT not in self.rules.allow:
                return verdict.failed("changed-input", _changed_text(each, run.changed))
        for run in reusing:
            if not all_same(first.results, run.results):
                later = self.on_pass(each, run.results, expected)
                if later.mismatch:
                    return later.prefixed(_IN_REUSED_BUFFERS)
        if not all_same(first.results, second.results):
            return self._on_second_run(verdict, self.on_pass(each, second.results, expected))
        if not (first.aliased or second.aliased):
            return verdict
        if self.strict:
            return verdict.failed("aliased", "a result shares memory with another tensor")
        return replace(verdict, note="two calls returned the same buffer")

    def on_pass(
        self, each: CasePass, results: Sequence[Array | None], expected: Sequence[Expected | None]
    ) -> Verdict:
        """As `on_results`, but names the wrong result where an op has several."""
        if each.backward and not self.strict:
            optional = catalogue.lookup(each.case.op).named_inputs
            left_out = {at for at, got in enumerate(results) if got is None and at in optional}
            expected = [None if at in left_out else right for at, right in enumerate(expected)]
        verdict = self.comparison.on_results(results, expected)
        several = not each.backward and len(expected) > 1 and verdict.position is not None
        return verdict.prefixed(f"in result {verdict.position}, ") if several else verdict

    def _on_second_run(self, first: Verdict, second: Verdict) -> Verdict:
        if second.mismatch:
            return second.prefixed("on a second run, ")
        if self.strict:
            message = "a second run, on dense copies of the inputs, gave other bits"
            return first.failed("unrepeatable", message)
        return replace(first, note="runs differ from each other, each within its budget")


def _changed_text(each: CasePass, position: int) -> str:
    is_input = position < len(each.case.inputs)
    name = input_name(each.case.op, position) if is_input else each.upstream_name(position)
    return f"the call changed its input {name}"
