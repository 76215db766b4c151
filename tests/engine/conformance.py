"""Holds a place's results to the references' budgets."""

import opwire as ow
from opwire_judge import catalogue
from opwire_judge.compare import compare
from opwire_kernels.executor import LocalExecutor
from opwire_kernels.ops import OPS


def made_case(op, *inputs, grad_output=None, label="", **attrs):
    return catalogue.Case(op, inputs, attrs, grad_output, label)


def submit_eager(batch, case):
    inputs, named = OPS[case.op].arguments(case.inputs)
    attrs = {**named, **case.attrs}
    if case.grad_output is None:
        pending = batch.call(case.op, *inputs, **attrs)
        return lambda: (pending.result(), ())
    return batch.vjp(case.op, *inputs, grad_output=case.grad_output, **attrs).result


def assert_conforms(case, output, grads):
    wanted = catalogue.expect_results(case.op, case.inputs, case.attrs)
    checks = [("output", *pair) for pair in zip(catalogue.per_result(output), wanted, strict=True)]
    if case.grad_output is not None:
        wanted = catalogue.expect_gradients(case.op, case.inputs, case.attrs, case.grad_output)
        pairs = enumerate(zip(grads, wanted, strict=True))
        checks += [(f"gradient {number}", *pair) for number, pair in pairs]
    for what, got, expected in checks:
        assert (got is None) == (expected is None), f"{case.label}, {what}"
        mismatch = expected and compare(got, expected, strict=True)
        assert not mismatch, f"{case.op}, {case.label} {case.attrs}, {what}: {mismatch.message}"


def assert_all_conform(device, cases):
    """In one batch, with no plan cached from before: a test may have changed how they are made."""
    cases = list(cases)
    assert cases
    with ow.Place(LocalExecutor(device)).batch() as batch:
        results = [submit_eager(batch, case) for case in cases]
    for case, result in zip(cases, results, strict=True):
        assert_conforms(case, *result())
