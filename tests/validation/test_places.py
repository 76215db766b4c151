"""`validate` on a place, which is held to stricter rules than a candidate."""

import itertools

import numpy as np
import pytest

import opwire as ow
from opwire_kernels.jobs import Device, Result
from tests.support import DEVICES
from tests.validation.helpers import kinds, tampered


def check(op, tamper, **options):
    return ow.validate(op, place=tampered(tamper), dtypes=["float32"], seed=1, **options)


@pytest.mark.parametrize("device", DEVICES)
def test_every_device_passes_and_is_named(device):
    place = ow.place(device)
    report = ow.validate(["sin", "sum"], place=place, dtypes=["bfloat16"], level="quick", seed=1)
    assert report.ok, report
    assert report.device == place.device and place.device.name in str(report)
    assert all(cell.gradient.counts["passed"] for cell in report.cells)


def test_no_names_means_every_op_that_takes_the_dtype():
    report = ow.validate(dtypes=["bool"], level="quick", seed=1)
    takers = [op for op in ow.list_ops() if "bool" in ow.place("cpu").supported_dtypes(op)]
    assert report.ok and sorted(cell.op for cell in report.cells) == sorted(takers)


def test_a_dtype_that_a_named_op_lacks_is_unsupported():
    report = ow.validate(["sin", "neg"], dtypes=["int8"], level="quick", seed=1)
    assert report.ok and [cell.status for cell in report.cells] == ["unsupported", "passed"]


def test_cases_travel_in_batches():
    place = tampered(lambda job, run: run(job))
    report = ow.validate(["neg", "abs"], place=place, level="quick", seed=1)
    assert place._executor.batches == [2 * report.counts["passed"]]


def test_a_place_must_repeat_its_bits():
    calls = itertools.count()

    def jitter(job, run):
        result, x = run(job), job.inputs[0]
        y = np.sin(x.astype(np.float64)).astype(x.dtype)
        moved = np.where(np.abs(y) > 0.5, np.nextafter(y, 0 * y), y)
        result.outputs[0] = np.array(moved if next(calls) % 2 else y)
        return result

    with np.errstate(invalid="ignore"):
        assert kinds(check("sin", jitter, level="quick")) == {"unrepeatable"}


def test_the_output_that_comes_with_gradients_is_judged_too():
    def forgets(job, run):
        result = run(job)
        if job.grad_outputs:
            result.outputs[0].fill(0)
        return result

    (failure, *_) = check("exp", forgets, level="quick").failures
    assert "in the output beside the gradients" in failure.message


def test_a_place_must_not_return_a_view_of_its_input():
    def viewing(job, run):
        if job.grad_outputs:
            return run(job)
        return Result([job.inputs[0].transpose(job.attrs.get("axes"))])

    assert kinds(check("transpose", viewing)) == {"aliased"}


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (ow.UnknownOp("an older server"), "unsupported"),
        (ow.TooLarge("over --max-response-bytes"), "not run"),
        (ow.DeviceFault("wrote past its output"), "failed"),
    ],
)
def test_a_jobs_error_decides_its_status(error, status):
    report = check("neg", lambda job, run: error, level="quick")
    assert [name for name, count in report.counts.items() if count] == [status]
    assert not report.ok and str(error) in str(report)


def test_the_simulator_is_never_presented_as_a_gpu():
    place = tampered(lambda job, run: run(job), Device("cuda-sim", "g++ 12"))
    report = ow.validate("neg", place=place, level="quick", seed=1)
    for text in (str(report), report.to_json(), report.to_junit(), report.to_html()):
        assert "cuda-sim (g++ 12), simulated" in text and "GPU" not in text
