"""What fuses, what is freed, and how planning scales."""

import sys
import tracemalloc

import numpy as np
import pytest

import opwire as ow
from opwire_kernels.cache import BoundedCache
from opwire_kernels.compiler.pipeline import plan_program
from opwire_kernels.executor import LocalExecutor
from opwire_kernels.jobs import OpJob
from tests.support import DEVICES

ROW_OPS = ["softmax", "log_softmax", "logsumexp", "layer_norm", "rms_norm"]
CPU = ow.place("cpu")


def steps(function, grads=None, dtype="float32", **shapes):
    program = ow.trace(function, **{name: ow.Spec(shape, dtype) for name, shape in shapes.items()})
    return len(plan_program(program, ["out"], grads).steps)


def chain(length, shape=(4,)):
    def function(x):
        for step in range(length):
            x = ow.sin(x) if step % 2 else -x
        return x

    return ow.trace(function, x=ow.Spec(shape, "float32"))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("op", ROW_OPS)
def test_a_row_op_with_work_before_and_after_is_one_launch(device, op):
    axis = {"axis": -1} if op == "logsumexp" else {}
    with ow.place(device).batch() as batch:
        runs = []
        for width in (3, 515, 70_000):
            feed = {"x": np.ones((2, width), "float16"), "b": np.ones(width, "float16")}
            program = ow.trace(lambda x, b: -getattr(ow, op)(x * 2.0 + b, **axis) + 1.0, **feed)
            runs.append(batch.run(program, feed))
    assert [run.result().kernels for run in runs] == [1, 1, 1]


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, b: ow.sin(x.T),
        lambda x, b: ow.reshape(x.T, (-1,)) * 2.0,
        lambda x, b: ow.reshape(ow.sin(x), (2, 2, 6)) + b,
        lambda x, b: ow.broadcast_to(b, (4, 6)) * x[::-1],
        lambda x, b: ow.softmax(ow.reshape(x, (6, 4)).T[1:, ::2]),
        lambda x, b: ow.sum(ow.exp(x.T), axis=0) + 1.0,
        lambda x, b: ow.layer_norm(x + x, b, b) + x,
        lambda x, b: ow.rms_norm(x, 1.0 + b),
    ],
)
def test_views_and_small_operands_fold_into_one_kernel(function, dtype):
    assert steps(function, dtype=dtype, x=(4, 6), b=(6,)) == 1


def test_backward_passes_fuse():
    assert steps(lambda x: ow.tanh(-ow.sin(x) * 3.0), ["out"], x=(4, 6)) == 1
    assert steps(lambda x: ow.softmax(x * 2.0), ["out"], x=(4, 6)) == 1
    # One row kernel, then one that sums over the rows for the weight and the bias.
    assert steps(lambda x, w, b: ow.layer_norm(x, w, b), ["out"], x=(4, 6), w=(6,), b=(6,)) == 2


def test_a_long_unfused_chain_needs_the_memory_of_a_few_tensors():
    x = np.ones(50_000, "float32")
    program = chain(1000, x.shape)
    assert CPU.run(program, {"x": x}, fuse=False).kernels == 1000
    assert plan_program(program, ["out"], fuse=False).peak_bytes == 2 * x.nbytes
    tracemalloc.start()
    try:
        CPU.run(program, {"x": x}, fuse=False)
        assert tracemalloc.get_traced_memory()[1] < 4 * x.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("fuse", [True, False])
def test_ten_thousand_nodes_need_no_recursion(fuse):
    x = np.full(4, 0.5, "float32")
    result = CPU.run(chain(10_000), {"x": x}, fuse=fuse, grad_outputs={"out": np.ones_like(x)})
    value, slope = 0.5, 1.0
    for _ in range(5000):
        value, slope = np.sin(-value), -slope * np.cos(value)
    np.testing.assert_allclose(result.outputs["out"], value, rtol=1e-3)
    np.testing.assert_allclose(result.grads["x"], slope, rtol=1e-3)


@pytest.mark.parametrize("fuse", [True, False])
def test_planning_work_grows_in_line_with_the_nodes(fuse):
    def calls(length):
        count = 0

        def tally(*_):
            nonlocal count
            count += 1

        sys.setprofile(tally)
        try:
            plan_program(chain(length), ["out"], ["out"], fuse)
        finally:
            sys.setprofile(None)
        return count

    # Both are longer than one kernel may be, so that they do the same kinds of work.
    assert calls(3000) < 5.5 * calls(600)


def test_plans_are_cached_by_shape_and_exact_attributes():
    executor, x = LocalExecutor("cpu"), np.ones(2)
    jobs = [OpJob("pad", [x], {"widths": [[1, 0]], "value": value}) for value in (0.0, -0.0, 0.0)]
    assert [np.signbit(r.outputs[0][0]) for r in executor.run(jobs)] == [False, True, False]
    assert executor.stats() == {"plan_cache_hits": 1, "plan_cache_misses": 2}


def test_the_cache_drops_the_least_recently_used():
    cache = BoundedCache(capacity=5)
    cache.put("a", 1, weight=2)
    cache.put("b", 2, weight=2)
    cache.get("a")
    cache.put("c", 3, weight=2)
    assert [cache.get(key) for key in "abc"] == [1, None, 3]
