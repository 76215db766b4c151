"""`validate` on a program: node by node, then fused against unfused."""

from dataclasses import replace

import numpy as np
import pytest

import opwire as ow
from opwire.judging import device_subject
from opwire_judge import saved
from opwire_judge.runs import replay
from opwire_kernels.jobs import OpJob, ProgramJob
from tests.support import DEVICES
from tests.validation.helpers import kinds, tampered


def chain(dtype="float32"):
    def net(x, bias):
        return {"y": ow.ceil(-ow.sin(ow.bias_add(x, bias)) * 3.0), "z": ow.tanh(x)}

    return ow.trace(net, x=ow.Spec((32, 8), dtype), bias=ow.Spec((8,), dtype))


def classifier(dtype="float32"):
    def net(table, tokens, weight, labels):
        hidden = ow.layer_norm(ow.take(table, ow.reshape(tokens, (12,))))
        logits = ow.relu(hidden) @ weight
        return {"loss": ow.cross_entropy(logits, labels), "steps": ow.floor(ow.softmax(logits) * 9)}

    return ow.trace(
        net,
        table=ow.Spec((5, 16), dtype),
        tokens=ow.Spec((3, 4), "int32"),
        weight=ow.Spec((16, 3), dtype),
        labels=ow.Spec((12,), "int64"),
    )


def with_cos_for_sin(job):
    if isinstance(job, OpJob):
        return OpJob("cos", job.inputs, job.attrs, job.grad_outputs) if job.op == "sin" else job
    nodes = [replace(node, op="cos") if node.op == "sin" else node for node in job.program.nodes]
    return replace(job, program=replace(job.program, nodes=tuple(nodes)))


@pytest.mark.parametrize("device", DEVICES)
def test_a_sound_place_passes(device):
    report = ow.validate(chain("float16"), place=ow.place(device), level="quick", seed=1)
    assert report.ok, report
    assert {cell.op for cell in report.cells} >= {"bias_add", "sin", "ceil", "program"}


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
def test_indices_and_labels_are_valid_and_steps_cause_no_alarm(dtype):
    report = ow.validate(classifier(dtype), seed=3)
    assert report.ok and report.counts["not run"] == 0, report


def test_the_wrong_node_is_named_and_those_after_it_are_not():
    place = tampered(lambda job, run: run(with_cos_for_sin(job)))
    report = ow.validate(chain(), place=place, seed=1)
    first = report.failures[0]
    assert (first.node, first.op, first.inputs["x"].size) == (1, "sin", 1)
    assert "node %1: sin" in str(report) and "%1: float32[32, 8] = sin" in str(chain())
    assert {failure.node for failure in report.failures} <= {1, None}


def test_a_node_that_is_wrong_only_when_fused_is_saved_with_its_program(tmp_path):
    def fused_only(job, run):
        return run(with_cos_for_sin(job) if isinstance(job, ProgramJob) and job.fuse else job)

    place = tampered(fused_only)
    first = ow.validate(chain(), place=place, seed=1).failures[0]
    assert first.node == 1 and first.case.endswith(", fused")
    again = saved.load(first.save(tmp_path / "case"))
    assert replay(again, device_subject(place)).failures[0].node == 1
    assert replay(again, device_subject("cpu")).ok


def test_fusion_must_not_change_one_bit_of_elementwise_work():
    def drifts_when_unstored(job, run):
        result = run(job)
        if isinstance(job, ProgramJob) and job.fuse and len(job.fetch) == 1:
            (value,) = job.program.outputs.values()
            if value >= 2:
                result.outputs[0].view(np.uint32)[0] ^= 1
        return result

    program = ow.trace(lambda x: ow.exp(ow.sin(ow.tanh(x))), x=ow.Spec((9,), "float32"))
    (failure,) = ow.validate(
        program, place=tampered(drifts_when_unstored), level="quick", seed=1
    ).failures
    assert (failure.kind, failure.node, failure.op, failure.index) == ("fusion", 1, "sin", (0,))


@pytest.mark.parametrize(("factor", "ok"), [(1 + 2e-7, True), (1.01, False)])
@pytest.mark.parametrize("part", ["outputs", "grads"])
def test_fused_reductions_and_gradients_have_a_budget(part, factor, ok):
    program = ow.trace(lambda x: ow.softmax(x * x), x=ow.Spec((4, 33), "float32"))

    def scaled(job, run):
        result = run(job)
        if isinstance(job, ProgramJob) and job.fuse and job.program.outputs == program.outputs:
            for tensor in getattr(result, part) or ():
                tensor *= np.float32(factor)
        return result

    report = ow.validate(program, place=tampered(scaled), seed=2, level="quick")
    assert report.ok == ok, report
    if not ok:
        (failure,) = report.failures
        assert (failure.op, failure.gradient_of) == ("program", "x" if part == "grads" else None)


def test_feeds_of_ones_own():
    program = ow.trace(
        lambda x, at: ow.take(x, at + 100), x=ow.Spec((3,), "float32"), at=ow.Spec((2,), "int64")
    )
    drawn = ow.validate(program, seed=1)
    assert not drawn.ok and kinds(drawn) == set() and "pass feeds=" in str(drawn)
    feeds = {"x": np.float32([1, 2, 3]), "at": [-100, -98]}
    assert (
        ow.validate(program, feeds=feeds, seed=1).ok
        and ow.validate(program, feeds=[feeds] * 2, seed=1).ok
    )
    with pytest.raises(ow.InvalidArgument, match=r"feeds for \['x', 'at'\]"):
        ow.validate(program, feeds={"x": feeds["x"]}, seed=1)
    with pytest.raises(ow.InvalidArgument, match=r"'x' as float32\[3\], got float64\[3\]"):
        ow.validate(program, feeds=feeds | {"x": np.ones(3)}, seed=1)


def test_a_python_scalar_feeds_a_program_as_it_does_in_a_run():
    program = ow.trace(lambda rate: rate * rate, rate=ow.Spec((), "float16"))
    report = ow.validate(program, feeds={"rate": 0.1}, seed=1)
    assert not report.failures and report.counts["passed"] == 6
    assert report.inconclusive == "no case of more than one element passed"


def test_a_program_with_no_nodes():
    assert ow.validate(ow.trace(lambda x: x, x=ow.Spec((2,), "float32")), level="quick", seed=1).ok
