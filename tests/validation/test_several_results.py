"""An op with several results is judged like any other. These ops exist only during a test."""

import unittest

import numpy as np
import pytest

import opwire as ow
from opwire.judging import device_subject
from opwire.testing import OpTest
from opwire_judge import catalogue, saved
from opwire_judge.catalogue.families.common import elementwise
from opwire_judge.catalogue.records import Reference
from opwire_judge.catalogue.samples.elementwise import unary
from opwire_judge.catalogue.samples.reductions import AxisSamples, for_extrema
from opwire_judge.runs import replay
from opwire_judge.subjects import FunctionSubject
from opwire_kernels.dtypes import FLOATS
from opwire_kernels.jobs import OpJob, ProgramJob
from opwire_kernels.ops import OPS, Op, functions, reductions
from opwire_kernels.ops.attributes import Flag, OptionalAxis
from opwire_kernels.primitives.base import Value
from tests.engine.conformance import assert_all_conform
from tests.validation.helpers import check, kinds, tampered

CPU = ow.place("cpu")
SIN, COS, MAX, ARGMAX = map(catalogue.lookup, ("sin", "cos", "max", "argmax"))


def sincos(x: Value) -> tuple[Value, Value]:
    return functions.sin(x), functions.cos(x)


def peak(x: Value, axis: OptionalAxis = None, keepdims: Flag = False) -> tuple[Value, Value]:
    return reductions.max_(x, axis, keepdims), reductions.argmax(x, axis, keepdims)


def _peak(precision, x, *, axis=None, keepdims=False):
    return tuple(each.forward(precision, x, axis=axis, keepdims=keepdims) for each in (MAX, ARGMAX))


def _peak_gradient(precision, g, x, **attrs):
    assert g[1] is None
    return MAX.gradient(precision, g[0], x, **attrs)


RECORDS = {
    sincos: elementwise(
        "sincos",
        FLOATS,
        lambda precision, x: (SIN.forward(precision, x), COS.forward(precision, x)),
        lambda g, x: g[0] * x.apply(np.cos) - g[1] * x.apply(np.sin),
        unary,
        has_several_results=True,
    ),
    peak: Reference(
        "peak",
        FLOATS,
        _peak,
        _peak_gradient,
        AxisSamples(for_extrema, tuples=False, empty="nobody"),
        has_several_results=True,
    ),
}


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    for definition, record in RECORDS.items():
        monkeypatch.setitem(OPS, record.name, Op(definition, FLOATS, widen=True))
        monkeypatch.setitem(catalogue.REFERENCES, record.name, record)


def my_sincos(x):
    return tuple(np.asarray(f(x.astype(np.float64)), x.dtype) for f in (np.sin, np.cos))


def my_sincos_vjp(g, x):
    wide = x.astype(np.float64)
    return [np.asarray(g[0] * np.cos(wide) - g[1] * np.sin(wide), x.dtype)]


def my_peak(x, axis=None, keepdims=False):
    return np.max(x, axis, keepdims=keepdims), np.argmax(x, axis, keepdims=keepdims)


def my_peak_vjp(g, x, axis=None, keepdims=False):
    assert g[1] is None
    top = np.max(x, axis, keepdims=True)
    ties = np.sum(x == top, axis, keepdims=True)
    return [np.where(x == top, g[0].reshape(top.shape) / ties, 0).astype(x.dtype)]


def last_peak(x, axis=None, keepdims=False):
    """Gives the last of equal maxima, where the first is right."""
    last = np.argmax(np.flip(x, axis), axis, keepdims=keepdims)
    return my_peak(x, axis, keepdims)[0], (x.size if axis is None else x.shape[axis]) - 1 - last


def forgetful_vjp(g, x):
    return my_sincos_vjp((g[0], np.zeros_like(g[1])), x)


@pytest.mark.parametrize("op", ["sincos", "peak"])
def test_a_sound_place_passes(op):
    report = ow.validate(op, place=CPU, dtypes=["bfloat16", "float32"], seed=1)
    assert report.ok and not report.counts["not run"], report
    assert all(cell.gradient.counts["passed"] for cell in report.cells)
    assert_all_conform("cpu", catalogue.cases(op, "float64", "quick", 1))


@pytest.mark.parametrize(
    ("op", "function", "vjp"),
    [("sincos", my_sincos, my_sincos_vjp), ("peak", my_peak, my_peak_vjp)],
)
def test_a_sound_candidate_passes(op, function, vjp):
    report = check(op, function, candidate_vjp=vjp)
    assert report.ok and report.cells[0].gradient.counts["passed"], report


def test_a_wrong_second_result_is_named_and_shrunk():
    failure = check("sincos", lambda x: (my_sincos(x)[0], np.abs(my_sincos(x)[1]))).failures[0]
    assert failure.message.startswith("in result 1, the value is wrong")
    assert failure.inputs["x"].size == 1 and failure.got == pytest.approx(-failure.expected)


def test_a_wrong_integer_result_is_saved_and_replayed(tmp_path):
    (failure,) = check("peak", last_peak).failures
    assert failure.message.startswith("in result 1, ") and failure.inputs["x"].size <= 4
    again = saved.load(failure.save(tmp_path / "case"))
    assert kinds(replay(again, FunctionSubject(last_peak))) == {"value"}
    assert replay(again, FunctionSubject(my_peak)).ok


@pytest.mark.parametrize(
    ("op", "function", "wrong", "right", "tensors"),
    [
        ("sincos", my_sincos, forgetful_vjp, my_sincos_vjp, ["grad_output[0]", "grad_output[1]"]),
        ("peak", my_peak, lambda g, x, **_: [np.zeros_like(x)], my_peak_vjp, ["grad_output[0]"]),
    ],
)
def test_a_wrong_gradient_is_shrunk_saved_and_replayed(
    op, function, wrong, right, tensors, tmp_path
):
    failure = check(op, function, candidate_vjp=wrong, level="quick").failures[0]
    assert (failure.gradient_of, list(failure.inputs)) == ("x", ["x", *tensors])
    assert {tensor.size for tensor in failure.inputs.values()} == {1}
    again = saved.load(failure.save(tmp_path / "case"))
    assert not replay(again, FunctionSubject(function, wrong)).ok
    assert replay(again, FunctionSubject(function, right)).ok
    assert replay(again, device_subject(CPU)).ok


@pytest.mark.parametrize(
    ("function", "kind", "message"),
    [
        (np.sin, "error", "expected a tuple of results"),
        (lambda x: my_sincos(x)[:1], "missing", "expected 2 results, got 1"),
        (lambda x: (my_sincos(x)[0], None), "missing", "in result 1, expected a tensor, got None"),
    ],
)
def test_a_candidate_that_lacks_a_result_is_told_so(function, kind, message):
    (failure,) = check("sincos", function, level="quick").failures
    assert failure.kind == kind and message in failure.message


def test_writing_to_the_second_upstream_gradient_is_seen():
    def scribbles(g, x):
        gradients = my_sincos_vjp(g, x)
        g[1][...] = 7
        return gradients

    (failure,) = check("sincos", my_sincos, candidate_vjp=scribbles, level="quick").failures
    assert failure.message == "the call changed its input grad_output[1]"


def test_each_output_beside_the_gradients_is_judged():
    def forgets(job, run):
        result = run(job)
        if job.grad_outputs:
            result.outputs[1].fill(0)
        return result

    report = ow.validate(
        "sincos", place=tampered(forgets), dtypes=["float32"], seed=1, level="quick"
    )
    assert "in the output beside the gradients, in result 1" in report.failures[0].message


def test_a_reference_of_ones_own(tmp_path):
    def swapped(x):
        return my_sincos(x)[::-1]

    def swapped_vjp(g, x):
        return my_sincos_vjp(g[::-1], x)

    own = {"reference": swapped, "reference_vjp": swapped_vjp, "level": "quick"}
    report = check("sincos", swapped, candidate_vjp=swapped_vjp, **own)
    assert report.ok and report.cells[0].gradient.counts["passed"], report
    assert check("peak", last_peak, reference=last_peak, level="quick").ok
    failures = check("sincos", my_sincos, candidate_vjp=my_sincos_vjp, **own).failures
    assert {failure.stage for failure in failures} == {"forward", "gradient"}
    assert replay(saved.load(failures[0].save(tmp_path / "case")), FunctionSubject(swapped)).ok
    with pytest.raises(ow.InvalidArgument, match="expected 2 results, got 1"):
        check("sincos", swapped, reference=lambda x: (x,))


def program():
    def net(x, table):
        sine, cosine = CPU.call("sincos", x * 2.0)
        top, where = CPU.call("peak", ow.softmax(cosine), axis=1)
        unused, shifted = CPU.call("sincos", top)
        del unused
        return {"y": ow.take(table, where) * shifted, "sine": sine, "where": where}

    return ow.trace(net, x=ow.Spec((4, 6), "float32"), table=ow.Spec((6,), "float32"))


def test_a_program_passes():
    report = ow.validate(program(), place=CPU, seed=1)
    assert report.ok and not report.counts["not run"], report
    judged = {cell.op for cell in report.cells if cell.gradient.counts["passed"]}
    assert judged >= {"sincos", "peak", "take", "program"}


def test_a_node_with_a_wrong_second_result_is_named_and_saved_with_its_program(tmp_path):
    def wrong_when_fused(job, run):
        result = run(job)
        if isinstance(job, ProgramJob) and job.fuse and "value8" in job.fetch:
            where = result.outputs[job.fetch.index("value8")]
            where[...] = (where + 1) % 6
        return result

    place = tampered(wrong_when_fused)
    first = ow.validate(program(), place=place, seed=1, level="quick").failures[0]
    assert (first.node, first.op) == (3, "peak") and first.message.startswith("in result 1, ")
    again = saved.load(first.save(tmp_path / "case"))
    assert replay(again, device_subject(place)).failures[0].node == 3
    assert replay(again, device_subject(CPU)).ok


def test_a_programs_gradient_must_take_in_every_result():
    def drops_the_second(job, run):
        if isinstance(job, ProgramJob) and job.grad_outputs:
            job = ProgramJob(job.program, job.inputs, job.fetch, {"0": job.grad_outputs["0"]})
        return run(job)

    both = ow.trace(
        lambda x: dict(zip("01", CPU.call("sincos", x), strict=True)), x=ow.Spec((5,), "float32")
    )
    assert ow.validate(both, place=CPU, seed=1, level="quick").ok
    report = ow.validate(both, place=tampered(drops_the_second), seed=1, level="quick")
    assert [(each.op, each.gradient_of) for each in report.failures] == [("program", "x")]


X = np.float32([[0.5, 2, -1], [3, 1, 0.25]])


def op_test(op, outputs, **attrs):
    test = OpTest()
    test.op_type, test.inputs, test.outputs, test.attrs = op, {"X": X}, outputs, attrs
    test.place = CPU
    return test


def test_an_op_test_checks_each_output():
    op_test("peak", {"Out": X.max(1), "Indices": X.argmax(1)}, axis=1).check_output()
    wrong = op_test("peak", {"Out": X.max(1), "Indices": X.argmin(1)}, axis=1)
    with pytest.raises(unittest.TestCase.failureException, match="output 'Indices'"):
        wrong.check_output()
    wrong.check_output(no_check_set=["Indices"])
    with pytest.raises(ow.InvalidArgument, match=r"expected 2 outputs, got \['Out'\]"):
        op_test("peak", {"Out": X.max(1)}, axis=1).check_output()


def test_an_op_test_differentiates_the_named_outputs():
    op_test("peak", {"Out": X.max(1), "Indices": X.argmax(1)}, axis=1).check_grad(["X"], "Out")
    test = op_test("sincos", {"Sin": np.sin(X), "Cos": np.cos(X)})
    test.check_grad(["X"], ["Sin", "Cos"])
    test.check_grad(["X"], "Cos", user_defined_grads=[-np.sin(X) / 6])
    test.check_grad(["X"], ["Sin", "Cos"], user_defined_grads=[(np.cos(X) - np.sin(X)) / 12])
    given = {"user_defined_grad_outputs": [X, 0 * X], "user_defined_grads": [-X * np.sin(X)]}
    test.check_grad(["X"], ["Cos", "Sin"], **given)
    with pytest.raises(unittest.TestCase.failureException, match="gradient of 'X'"):
        test.check_grad(["X"], ["Sin", "Cos"], **given)

    def ignores_the_second(job, run):
        seeds = job.grad_outputs and [job.grad_outputs[0], 0 * job.grad_outputs[1]]
        return run(OpJob(job.op, job.inputs, job.attrs, seeds))

    with pytest.raises(unittest.TestCase.failureException, match="against opwire's reference"):
        test.check_grad_with_place(tampered(ignores_the_second), ["X"], ["Sin", "Cos"])
