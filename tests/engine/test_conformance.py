"""Every op, dtype and device, eager and traced, fused or not, against the references.

By default the CUDA devices run each op in one dtype, in rotation; `make test-full` runs them all.
"""

import numpy as np
import pytest

import opwire as ow
from opwire_judge import catalogue
from opwire_kernels.ops import OPS
from tests.engine.conformance import assert_conforms, submit_eager
from tests.support import FULL

MODES = ("eager", "fused", "unfused")
SEED = 20


def matrix():
    for number, (name, op) in enumerate(sorted(OPS.items())):
        for position, dtype in enumerate(op.dtypes):
            sampled = position == number % len(op.dtypes)
            for mode in MODES:
                if FULL or sampled or mode == "eager":
                    yield name, dtype.name, "cpu", mode
                if FULL or (sampled and mode == "eager"):
                    yield pytest.param(name, dtype.name, "cuda-sim", mode, marks=pytest.mark.sim)
                    yield pytest.param(name, dtype.name, "cuda", mode, marks=pytest.mark.gpu)


def submit_traced(batch, case, fuse):
    """The inputs are fed reversed and flipped back, so there are views for fusion to fold in."""
    feed = {f"x{at}": np.flip(x) for at, x in enumerate(case.inputs) if x is not None}
    feed = {name: np.asarray(x) for name, x in feed.items()}
    names = [f"x{at}" for at in range(len(case.inputs))]

    def function(**traced):
        inputs = [ow.flip(traced[name]) if name in traced else None for name in names]
        positional, named = OPS[case.op].arguments(inputs)
        out = getattr(ow, case.op)(*positional, **named, **case.attrs)
        return {f"y{at}": y for at, y in enumerate(catalogue.per_result(out))}

    seeds = {f"y{at}": g for at, g in enumerate(case.grad_outputs) if g is not None} or None
    pending = batch.run(ow.trace(function, **feed), feed, fuse=fuse, grad_outputs=seeds)

    def result():
        run = pending.result()
        grads = [run.grads.get(name) for name in names]
        return tuple(run.outputs.values()), [
            g if g is None else np.asarray(np.flip(g)) for g in grads
        ]

    return result


@pytest.mark.parametrize(("op", "dtype", "device", "mode"), list(matrix()))
def test_op_conforms(op, dtype, device, mode):
    cases = list(catalogue.cases(op, dtype, "quick", SEED))
    assert cases
    with ow.place(device).batch() as batch:
        results = [
            submit_eager(batch, case)
            if mode == "eager"
            else submit_traced(batch, case, mode == "fused")
            for case in cases
        ]
    for case, result in zip(cases, results, strict=True):
        assert_conforms(case, *result())
