"""Judges a program: each node on the inputs that the device gave it, then fused against unfused."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from opwire_kernels.dtypes import ALL_FLOATS, Array, DType
from opwire_kernels.errors import InvalidArgument, OpwireError
from opwire_kernels.jobs import Outcome, ProgramJob, Result
from opwire_kernels.program import Node

from .. import catalogue
from ..catalogue import Case, Expected
from ..catalogue.precision import widen
from ..checks import WHOLE_PROGRAM, CaseCheck, CasePass, ProgramCase
from ..compare import Mismatch
from ..op_scores import OpScores
from ..reports.records import Status
from ..subjects import DeviceSubject
from ..tensors import differences, same_bits
from ..text import printable
from ..verdicts import Verdict
from .drift import expectations
from .feeds import upstream_for
from .values import has_backward_passes, node_case, numbered_nodes

# Blaming a node takes one job for each suspect.
_MOST_SUSPECTS = 64


class ProgramJudge:
    """Judges one program on one set of feeds."""

    def __init__(self, case: ProgramCase, device: DeviceSubject, scores: OpScores) -> None:
        self._case, self._device, self._scores = case, device, scores
        self._program = program = case.program
        self._given = [*case.feeds, *program.constants]
        self._nodes = numbered_nodes(program)
        self._makers = {
            value: number for number, (_, results) in enumerate(self._nodes) for value in results
        }
        """For each value that a node makes, that node's number."""
        self._node_values = list(self._makers)
        # Fusion may reorder sums, and nothing else: all other values must keep their bits.
        self._fixed = [True] * len(self._given)
        for node, results in self._nodes:
            sources = (self._fixed[source] for source in node.sources if source is not None)
            self._fixed += [_keeps_bits(node) and all(sources)] * len(results)

    def run(self) -> None:
        jobs = [self._fetching(self._node_values, fuse) for fuse in (False, True)]
        results = self._results(self._device.execute(jobs)) if self._node_values else []
        if results is None:
            return
        unfused, fused = ([*self._given, *each.outputs] for each in results or [Result([])] * 2)
        self._scores.judge_all(self._judge_nodes(unfused, fused))
        self._judge_whole(unfused)

    def _fetching(self, values: Sequence[int], fuse: bool) -> ProgramJob:
        program = replace(self._program, outputs={f"value{value}": value for value in values})
        return ProgramJob(program, self._case.feeds, list(program.outputs), fuse=fuse)

    def _results(self, outcomes: Sequence[Outcome], backward: bool = False) -> list[Result] | None:
        """The results, or None once the first error has been recorded."""
        for outcome in outcomes:
            if not isinstance(outcome, OpwireError):
                continue
            verdict = self._scores.judge.comparison.on_error(outcome)
            if isinstance(outcome, InvalidArgument) and not self._feeds_are_valid():
                note = f"not run, the feeds do not suit the program (pass feeds=): {outcome}"
                verdict = Verdict(Status.NOT_RUN, note=note)
            self._scores.record(self._whole(backward), verdict)
            return None
        return [outcome for outcome in outcomes if isinstance(outcome, Result)]

    def _feeds_are_valid(self) -> bool:
        try:
            next(expectations(self._case, {}))
        except InvalidArgument:
            return False
        return True

    def _judge_nodes(self, unfused: list[Array], fused: list[Array]) -> Iterator[CaseCheck]:
        """Judges each node's results, and yields it as a call of its own, with its gradient."""
        for number, (node, results) in enumerate(self._nodes):
            check, verdict = self._judge_node(number, unfused, "unfused")
            involved = [*results, *(source for source in node.sources if source is not None)]
            if not all(same_bits(unfused[each], fused[each]) for each in involved):
                self._judge_node(number, fused, "fused")
            if verdict.mismatch and verdict.mismatch.kind in ("dtype", "shape"):
                # Later nodes were not given valid inputs.
                return
            # The inputs are copied, since a remote result is a view of a whole response.
            case, reference = check.run.case.mapped(np.ndarray.copy), catalogue.lookup(node.op)
            if node.grad_outputs is not None:
                continue
            if reference.gradient and any(map(_is_float, case.inputs)):
                grads = [self._upstream(unfused[value], str(value)) for value in results]
                case = replace(case, grad_output=reference.upstream(grads))
            for each in CasePass.all_of(case):
                yield replace(check, run=each, program=None)

    def _judge_node(self, number: int, values: list[Array], mode: str) -> tuple[CaseCheck, Verdict]:
        check, judge = self._node_check(number, values, mode), self._scores.judge
        results: list[Array | None] = [values[value] for value in self._nodes[number][1]]
        if check.backward:
            grads = iter(results)
            results = [next(grads) if _is_float(x) else None for x in check.run.case.inputs]
        verdict = judge.on_pass(check.run, results, judge.rules.expected(check.run) or ())
        self._scores.record(check, verdict)
        return check, verdict

    def _node_check(self, number: int, values: list[Array], mode: str) -> CaseCheck:
        case = node_case(self._program.nodes[number], values, f"{self._case.label}, {mode}")
        data = case.inputs[catalogue.lookup(case.op).data][0]
        assert data is not None
        return CaseCheck(
            CasePass(case, case.grad_output is not None),
            data.dtype,
            node=number,
            program=self._case,
        )

    def _upstream(self, output: Array, stream: str) -> Array | None:
        return upstream_for(output, self._case.seed, stream) if _is_float(output) else None

    def _judge_whole(self, unfused: list[Array]) -> None:
        """Judges the program as a user runs it, when fusion is free to leave values unstored."""
        program, feeds = self._program, self._case.feeds
        drawn = {
            name: self._upstream(unfused[value], printable(name))
            for name, value in program.outputs.items()
        }
        upstream = {name: grad for name, grad in drawn.items() if grad is not None}
        forward = ProgramJob(program, feeds, list(program.outputs))
        if results := self._results(self._device.execute([forward])):
            self._judge_outputs(results[0].outputs, unfused)
        if has_backward_passes(program):
            note = "not run: the program calls vjp, and second-order gradients have no reference"
            self._scores.record(self._whole(True), Verdict(Status.NOT_RUN, note=note))
        elif upstream and any(map(_is_float, feeds)):
            jobs = [replace(forward, grad_outputs=upstream, fuse=fuse) for fuse in (False, True)]
            if results := self._results(self._device.execute(jobs), backward=True):
                self._judge_gradients(results, upstream)

    def _judge_outputs(self, fused: Sequence[Array], unfused: list[Array]) -> None:
        outputs = list(self._program.outputs.values())
        moved = [at for at, value in enumerate(outputs) if not same_bits(fused[at], unfused[value])]
        for at in moved:
            if self._fixed[outputs[at]]:
                self._blame_fusion(outputs[at], fused[at], unfused)
                return
        verdict = Verdict(Status.PASSED)
        if moved:
            for expected in expectations(self._case, {}, self._scores.judge.rules.allow):
                around = map(_recentred, expected, (unfused[value] for value in outputs))
                verdict = self._scores.judge.comparison.on_results(fused, list(around))
                if not verdict.mismatch:
                    break
        name = list(self._program.outputs)[verdict.position or 0]
        self._record_whole(False, verdict, f"output {name!r}, fused against unfused")

    def _blame_fusion(self, output: int, fused: Array, unfused: list[Array]) -> None:
        """Records the earliest node whose bits change when the program is fused up to it."""
        suspects = [value for value in self._node_values if value < output and self._fixed[value]]
        suspects = suspects[:_MOST_SUSPECTS]
        outcomes = self._device.execute([self._fetching([value], True) for value in suspects])
        for value, outcome in zip(suspects, outcomes, strict=True):
            if isinstance(outcome, Result) and not same_bits(outcome.outputs[0], unfused[value]):
                output, fused = value, outcome.outputs[0]
                break
        number = self._makers.get(output)
        check = self._whole(False) if number is None else self._node_check(number, unfused, "fused")
        self._scores.record(check, Verdict(Status.FAILED, _changed_bits(fused, unfused[output])))

    def _judge_gradients(self, results: list[Result], upstream: Mapping[str, Array]) -> None:
        verdicts: list[Verdict] = []
        for expected in expectations(self._case, upstream, self._scores.judge.rules.allow):
            right = expected[len(self._program.outputs) :]
            verdicts = [
                self._scores.judge.comparison.on_results(each.grads or (), right)
                for each in results
            ]
            if not any(verdict.mismatch for verdict in verdicts):
                break
        for mode, verdict in zip(("unfused", "fused"), verdicts, strict=True):
            self._record_whole(True, verdict, mode)

    def _record_whole(self, backward: bool, verdict: Verdict, context: str) -> None:
        self._scores.record(self._whole(backward), verdict.prefixed(f"{context}: "))

    def _whole(self, backward: bool) -> CaseCheck:
        case = Case(WHOLE_PROGRAM, self._case.feeds, {}, None, self._case.label)
        return CaseCheck(CasePass(case, backward), _main_dtype(self._given), program=self._case)


def _keeps_bits(node: Node) -> bool:
    reference = catalogue.lookup(node.op)
    return node.grad_outputs is None and (reference.elementwise or reference.keeps_bits)


def _is_float(tensor: Array | None) -> bool:
    return tensor is not None and tensor.dtype in ALL_FLOATS


def _main_dtype(tensors: Sequence[Array]) -> DType:
    return next(filter(_is_float, tensors), tensors[0]).dtype


def _recentred(expected: Expected | None, unfused: Array) -> Expected | None:
    """The same budgets around the unfused result; doubled, since either side may stray."""
    return expected and replace(expected, values=widen(unfused), budget=2 * expected.budget)


def _changed_bits(fused: Array, unfused: Array) -> Mismatch:
    if (fused.shape, fused.dtype) != (unfused.shape, unfused.dtype):
        return Mismatch("fusion", f"fused, the result is {fused.dtype.name}{list(fused.shape)}")
    wrong = differences(fused, unfused)
    index = tuple(int(at) for at in np.unravel_index(np.argmax(wrong), wrong.shape))
    got, right, count = widen(fused)[index].item(), widen(unfused)[index].item(), int(wrong.sum())
    message = (
        f"fusion changed the result: got {got!r} fused and {right!r} unfused at {list(index)} "
        f"({count} of {wrong.size} elements differ)"
    )
    return Mismatch("fusion", message, index, got, right, abs(got - right), 0.0, count, wrong.size)
