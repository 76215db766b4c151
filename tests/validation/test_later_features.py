"""A subject that lacks a later feature is told apart from one that has it, and is wrong."""

import functools

import numpy as np

import opwire as ow
from opwire_judge.reports.records import Status
from tests.reference.kernels import right
from tests.validation.helpers import check, kinds, tampered


def unsupported(report):
    return sum(cell.counts[Status.UNSUPPORTED] for cell in report.cells)


def test_a_candidate_with_the_released_arguments_still_passes():
    report = check("cumsum", lambda x, axis=-1: np.cumsum(x, axis, np.int64), "int8")
    assert report.ok and unsupported(report)
    assert any("unexpected keyword argument" in note for note in report.notes)


def test_a_candidate_that_takes_a_feature_must_take_all_its_cases():
    def kernel(x, reverse=False, **attrs):
        if reverse and x.shape[-1] > 1000:
            raise IndexError("too long")
        return right("cumsum", x, reverse=reverse, **attrs)

    assert kinds(check("cumsum", kernel, "int8")) == {"error"}


def test_a_candidate_that_ignores_a_feature_fails():
    report = check("cumsum", lambda x, axis=-1, **_: np.cumsum(x, axis, np.int64), "int8")
    assert kinds(report) == {"value"}


def test_a_dtype_that_was_named_must_pass_somewhere():
    def kernel(x):
        return {"int8": np.negative}[x.dtype.name](x)

    options = {"candidate": kernel, "level": "quick", "seed": 0}
    assert not ow.validate("neg", dtypes=["int8", "uint16"], **options).ok


def test_a_users_own_reference_need_not_know_later_arguments():
    def reference(x, axis=-1):
        return np.cumsum(x, axis, np.int64)

    assert check(
        "cumsum", lambda x, **attrs: right("cumsum", x, **attrs), "int8", reference=reference
    ).ok


def test_an_older_servers_refusals_are_not_failures_but_its_crashes_are():
    def validated(error):
        def older(job, run):
            return error if job.attrs.keys() - {"axis"} else run(job)

        return ow.validate("cumsum", place=tampered(older), dtypes=["int8"], seed=0)

    report = validated(ow.InvalidArgument("cumsum: unknown attribute"))
    assert report.ok and unsupported(report)
    assert kinds(validated(ow.Internal("it broke"))) == {"error"}


def test_the_gradient_of_an_op_that_a_server_lacks_is_unsupported_too():
    def older(job, run):
        return ow.InvalidArgument("sort: got nil") if job.grad_outputs else ow.UnknownOp("no sort")

    report = ow.validate("sort", place=tampered(older), dtypes=["float32"], level="quick")
    assert unsupported(report) and not report.failures


def test_a_mask_goes_to_a_candidate_by_name_and_its_gradient_is_optional():
    def kernel(q, k, v, *, mask):
        return ow.attention(q, k, v, mask=mask)

    def vjp(g, q, k, v, *, mask, factor=1):
        *grads, by_mask = ow.vjp("attention", q, k, v, grad_output=g, mask=mask)[1]
        return grads if factor is None else [*grads, by_mask * factor]

    def validated(factor):
        tensors = np.random.default_rng(0).standard_normal((4, 5, 5), np.float32)
        inputs = (*tensors[:3], False, None, tensors[3])
        own = functools.partial(vjp, factor=factor)
        return ow.validate(
            "attention", candidate=kernel, candidate_vjp=own, inputs=inputs, level="quick", seed=0
        )

    assert validated(None).ok and validated(1).ok
    assert {failure.gradient_of for failure in validated(2).failures} == {"mask"}
