"""`validate` on a user's function: verdicts, shrinking and the arguments it takes."""

import itertools
import pickle

import numpy as np
import pytest

import opwire as ow
from tests.validation.helpers import check, kinds, neg_ignoring_strides, relu_dropping_nan, sin_vjp


def test_a_sound_kernel_passes_and_its_gradients_count_as_not_run():
    report = check("sin", np.sin)
    assert report.ok and report.failures == []
    assert report.counts["passed"] > 10 and report.counts["not run"] > 10
    assert "only the forward pass was judged" in str(report)


def test_gradients_are_judged_with_a_vjp():
    report = check("sin", np.sin, candidate_vjp=sin_vjp)
    assert report.ok and report.counts["not run"] == 0

    def ignoring_upstream(grad_output, x):
        return np.cos(x)

    failure = check("sin", np.sin, candidate_vjp=ignoring_upstream).failures[0]
    assert (failure.stage, failure.gradient_of) == ("gradient", "x")


def test_a_vjp_attribute_is_found():
    def sine(x):
        return np.sin(x)

    sine.vjp = lambda grad_output, x: (-sin_vjp(grad_output, x)[0],)
    assert {failure.stage for failure in check("sin", sine).failures} == {"gradient"}


def test_a_failure_is_shrunk_to_its_worst_element():
    (failure,) = check("relu", relu_dropping_nan).failures
    assert (failure.op, failure.dtype, failure.kind, failure.seed) == ("relu", "float32", "nan", 1)
    assert failure.inputs["x"].size == 1 and np.isnan(failure.input["x"])
    assert failure.got == 0 and np.isnan(failure.expected)
    assert "relu_dropping_nan" in failure.device


def test_shrinking_keeps_what_the_fault_needs():
    def loses_the_tail(x):
        y = np.negative(x).reshape(-1).copy()
        y[100:] = 7
        return y.reshape(x.shape)

    sizes = [failure.inputs["x"].size for failure in check("neg", loses_the_tail).failures]
    assert 100 < min(sizes) <= 128
    strided = check("neg", neg_ignoring_strides).failures[0].inputs["x"]
    assert not strided.flags.c_contiguous and strided.size <= 8


def test_shrinking_cuts_tied_axes_together():
    def off_by_a_tenth(a, b):
        return np.asarray(np.matmul(a, b) * np.float32(1.1))

    failure = next(f for f in check("matmul", off_by_a_tenth).failures if f.kind == "value")
    assert [tensor.size for tensor in failure.inputs.values()] == [1, 1]


def in_place(x):
    y = np.array(-x)
    x[...] = 0
    return y


@pytest.mark.parametrize(
    ("kernel", "kind"),
    [
        (lambda x: -x.astype(np.float64), "dtype"),
        (lambda x: np.atleast_1d(-x), "shape"),
        (lambda x: np.zeros_like(x) - x, "signed-zero"),
        (in_place, "changed-input"),
        (lambda x: None, "missing"),
        (lambda x: "text", "error"),
        (lambda x: 1 // 0, "error"),
        (lambda x: exit(3), "error"),
    ],
)
def test_kinds_of_fault(kernel, kind):
    assert kinds(check("neg", kernel)) == {kind}


def test_a_wrong_second_run_fails():
    calls = itertools.count()
    report = check("abs", lambda x: np.abs(x) + np.float32(next(calls) % 2))
    assert all("on a second run" in failure.message for failure in report.failures)
    assert not report.ok


def test_runs_that_differ_within_budget_pass_with_a_note():
    calls = itertools.count()

    def jittery(x):
        y = np.sin(x.astype(np.float64)).astype(x.dtype)
        return np.where(np.abs(y) > 0.5, np.nextafter(y, 0 * y), y) if next(calls) % 2 else y

    report = check("sin", jittery)
    assert report.ok and any("runs differ" in note for note in report.notes)


def test_a_reused_output_buffer_is_judged_as_it_was_when_returned():
    buffers = {}

    def reusing(x):
        return np.negative(x, out=buffers.setdefault(x.shape, np.empty(x.shape, x.dtype)))

    report = check("neg", reusing)
    assert report.ok and any("same buffer" in note for note in report.notes)


def test_an_output_that_is_never_written_fails():
    def skips_empty_products(a, b):
        product = np.asarray(np.matmul(a, b))
        return np.empty_like(product) if a.shape[-1] == 0 else product

    assert not check("matmul", skips_empty_products).ok


def test_unsupported_is_neither_passed_nor_failed():
    def only_float32(x):
        if x.dtype != np.float32:
            raise NotImplementedError("float32 only")
        return -x

    report = ow.validate("neg", candidate=only_float32, dtypes=["float32", "int8"], seed=1)
    assert [cell.status for cell in report.cells] == ["passed", "unsupported"]
    assert not report.ok and report.inconclusive.endswith("passed in int8"), "it was asked for"
    assert ow.validate("neg", candidate=only_float32, level="quick", seed=1).ok
    nothing = check("neg", only_float32, "float16", candidate_vjp=lambda grad, x: -grad)
    assert not nothing.ok and not nothing and nothing.failures == []
    with pytest.raises(ow.ValidationFailed, match="NO CASE RAN"):
        ow.assert_valid("neg", candidate=only_float32, dtypes="int8", seed=1)


def test_a_kernel_that_hangs_is_tried_once():
    calls = []

    def hangs(x):
        calls.append(x)
        raise ow.Timeout("no answer")

    report = check("neg", hangs, "int32")
    assert len(calls) == report.counts["failed"] == 1 and report.counts["not run"] > 10


def test_allow_and_slack():
    assert check("neg", lambda x: np.zeros_like(x) - x, allow=["signed-zero"]).ok

    def rough(x):
        return (np.tanh(x.astype(np.float64)) * (1 + 3e-6)).astype(x.dtype)

    assert not check("tanh", rough).ok and check("tanh", rough, slack=50).ok


def test_attributes_at_their_default_are_left_out():
    seen = []

    def spy(x, **attrs):
        seen.append(attrs)
        return ow.place("cpu").gelu(x, **attrs)

    assert check("gelu", spy).ok
    assert {tuple(attrs.items()) for attrs in seen} == {(), (("approximate", "tanh"),)}


@pytest.mark.parametrize(
    "kernel",
    [lambda xs, axis=0: np.concatenate(xs, axis), lambda *xs, axis=0: np.concatenate(xs, axis)],
)
def test_concat_takes_a_list_or_several_arguments(kernel):
    assert check("concat", kernel).ok


def test_a_wrapper_that_forwards_its_arguments_gets_concats_list():
    def forward(*args, **attrs):
        return ow.concat(*args, **attrs)

    def backward(grad_output, *args, **attrs):
        return ow.vjp("concat", *args, grad_output=grad_output, **attrs)[1]

    report = check("concat", forward, candidate_vjp=backward, level="quick")
    assert report.ok and report.counts["not run"] == 0, report


def test_the_callers_numpy_error_state_is_neither_obeyed_nor_changed():
    with np.errstate(all="raise"):
        assert check("neg", np.negative, "float64", level="quick").ok
        assert "value" in kinds(check("exp", np.expm1, "float64", level="quick"))
        assert set(np.geterr().values()) == {"raise"}


def test_an_exception_that_cannot_be_printed_fails_its_case():
    class Garbled(Exception):
        def __str__(self):
            return self.never_set

    def kernel(x):
        raise Garbled

    assert check("neg", kernel, level="quick").failures[0].message.startswith("Garbled")


def test_cases_that_the_reference_does_not_cover_are_not_run():
    def vectors_only(x):
        if x.ndim != 1:
            raise NotImplementedError
        return mish(x)

    report = check("silu", mish, reference=vectors_only, level="quick")
    assert report.ok and report.cells[0].forward.counts["not run"] > 0
    assert not check("silu", np.sin, reference=vectors_only, level="quick").ok


def mish(x):
    return x * np.tanh(np.logaddexp(np.zeros_like(x), x))


def test_an_op_of_ones_own():
    report = check("silu", mish, reference=mish, candidate_vjp=lambda grad, x: grad)
    assert report.ok and "gradients need a reference_vjp" in str(report)
    assert not check("silu", ow.place("cpu").silu, reference=mish, level="quick").ok
    gradients = {"reference_vjp": sin_vjp, "candidate_vjp": np.add}
    wrong = check("silu", np.sin, reference=np.sin, level="quick", **gradients)
    assert {failure.stage for failure in wrong.failures} == {"gradient"}
    with pytest.raises(ow.InvalidArgument, match=r"reference failed.*ZeroDivisionError"):
        check("silu", mish, reference=lambda x: 1 // 0)
    with pytest.raises(ow.InvalidArgument, match=r"reference failed.*got None"):
        check("silu", mish, reference=lambda x: None)


def test_the_seed_is_fresh_recorded_and_decides_the_cases():
    def inputs(seed):
        seen = []
        report = ow.validate(
            "neg", candidate=lambda x: seen.append(x.tobytes()) or -x, dtypes="float32", seed=seed
        )
        return report.seed, seen

    (seed, first), (other_seed, other) = inputs(None), inputs(None)
    assert seed != other_seed and first != other
    assert inputs(seed) == (seed, first)


def test_assert_valid_raises_with_the_summary():
    assert ow.assert_valid("neg", candidate=np.negative, level="quick", seed=1).ok
    with pytest.raises(ow.ValidationFailed, match=r"relu, float16, forward: nan") as caught:
        ow.assert_valid("relu", candidate=relu_dropping_nan, dtypes=[np.float16], seed=1)
    assert isinstance(caught.value, AssertionError) and isinstance(caught.value, ow.OpwireError)
    assert str(pickle.loads(pickle.dumps(caught.value)).report) == str(caught.value)


@pytest.mark.parametrize(
    ("ops", "options", "text"),
    [
        ("sinn", {}, "did you mean 'sin'"),
        (3, {}, "op names"),
        (np.sin, {}, "needs a candidate"),
        ("sin", {"dtypes": ["float31"]}, "did you mean 'float32'"),
        ("sin", {"level": "quik"}, "did you mean 'quick'"),
        ("sin", {"allow": ["signed_zero"]}, "did you mean 'signed-zero'"),
        ("sin", {"slack": 0}, "slack"),
        ("sin", {"slack": float("nan")}, "slack"),
        ("sin", {"seed": -1}, "seed"),
        ("sin", {"seed": 1.5}, "seed"),
        ("sin", {"place": 3}, "expected a place"),
        ("sin", {"candidate": "sin"}, "expected a function"),
        ("sin", {"candidate_vjp": sin_vjp}, "needs a candidate"),
        ("sin", {"candidate": np.sin, "place": "cpu"}, "got both"),
        ("sin", {"feeds": {}}, "for a program"),
        (None, {"candidate": np.sin}, "name the op"),
    ],
)
def test_bad_arguments_name_the_cause(ops, options, text):
    with pytest.raises(ow.OpwireError, match=text):
        ow.validate(ops, **{"seed": 1} | options)
