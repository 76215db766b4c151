"""A report must not say more than its checks showed, or hide a cause."""

import numpy as np
import pytest

import opwire as ow
from tests.validation.helpers import check


@pytest.mark.parametrize("most", [0, 1])
@pytest.mark.parametrize("dtypes", [None, ["float32"]])
def test_passing_only_tiny_inputs_is_no_pass(most, dtypes):
    def relu(x):
        if x.size > most:
            raise NotImplementedError
        return np.maximum(x, np.zeros_like(x))

    report = ow.validate("relu", candidate=relu, dtypes=dtypes, seed=1, allow=["signed-zero"])
    assert not report.ok and "more than one element" in report.inconclusive


def refuse(x):
    raise ValueError(f"cannot take {x.shape}" if x.flags.c_contiguous else "expected dense input")


def fussy(x):
    if not x.ndim:
        raise KeyError("scalar")
    if not x.size:
        raise KeyError("scalar")
    return -x if x.ndim == 1 and x.flags.c_contiguous else refuse(x)


def test_each_cause_of_an_exception_is_shown_once_with_its_line():
    report = check("neg", fussy)
    first, inner = fussy.__code__.co_firstlineno, refuse.__code__.co_firstlineno + 1
    found = sorted((x.message.split()[1], x.message.rpartition(":")[2]) for x in report.failures)
    assert found == [
        ("'scalar'", f"{first + 2})"),
        ("'scalar'", f"{first + 4})"),
        ("cannot", f"{inner})"),
        ("expected", f"{inner})"),
    ]
    assert all(
        "in fussy" in x.traceback and "opwire_judge" not in x.traceback for x in report.failures
    )
    assert "else refuse(x)" in str(report) and "else refuse(x)" in report.to_junit()


@pytest.mark.torch
@pytest.mark.parametrize("way", ["detached", "through NumPy"])
def test_a_forward_only_kernel_has_no_gradients_and_the_report_says_so(way):
    import torch

    def kernel(x):
        return x.detach().exp() if way == "detached" else torch.as_tensor(np.exp(x.numpy()))

    report = check("exp", ow.adapt(kernel, "torch"), level="quick")
    assert report.ok and report.cells[0].gradient.status == "not run"
    assert "only the forward pass was judged: the candidate's results have no" in str(report)
    demanded = check("exp", ow.adapt(kernel, "torch"), level="quick", grad=True)
    assert {(x.stage, x.kind) for x in demanded.failures} == {("gradient", "missing")}


@pytest.mark.torch
def test_a_kernel_that_loses_one_inputs_gradient_still_fails():
    report = check("mul", ow.adapt(lambda a, b: a * b.detach(), "torch"), level="quick")
    assert {(x.stage, x.gradient_of) for x in report.failures} == {("gradient", "b")}


@pytest.mark.torch
def test_adapt_converts_float8_and_tensors_that_go_by_name():
    x, mask = np.float32([1, 2]), np.float32([10, 20])
    masked = ow.adapt(lambda x, mask, scale: x * mask.clone() * scale, "torch")
    assert masked(x, mask=mask, scale=2).tolist() == [20, 80]
    assert [g.tolist() for g in masked.vjp(x, x, mask=mask, scale=1)] == [[10, 40], [1, 4]]
    narrow = ow.place("cpu").cast(x, "float8_e4m3fn")
    assert ow.adapt(lambda x: x.float(), "torch")(narrow).tolist() == [1, 2]
