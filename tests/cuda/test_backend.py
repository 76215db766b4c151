"""How the back end uses its device: transfers, memory, failures, and arrays that it borrows."""

import math
from typing import NamedTuple

import numpy as np
import pytest

import opwire as ow
from opwire_kernels.backends.cuda import backend as backend_module
from opwire_kernels.backends.cuda import open_backend
from opwire_kernels.backends.cuda.backend import CudaBackend
from opwire_kernels.backends.cuda.device import DeviceBuffer, StickyFault
from opwire_kernels.backends.cuda.selftest import self_test
from opwire_kernels.backends.cuda.simulator import Simulator
from opwire_kernels.compiler.pipeline import plan_op, plan_program
from opwire_kernels.layout import Layout
from tests.cuda.samples import on_cuda, place

X = np.arange(256, dtype=np.float32).reshape(32, 8)


def task(backend, op, *inputs, **attrs):
    plan = plan_op(op, [ow.Spec(x.shape, x.dtype) for x in inputs], attrs)
    return backend.prepare(plan), inputs


def counted(backend, tasks):
    before = backend.stats()
    outcomes = backend.run(tasks, np.empty)
    return outcomes, {name: count - before[name] for name, count in backend.stats().items()}


def watch_memory(backend, monkeypatch):
    """The device memory in use at each launch, above what is in use now."""
    used, launch = [], backend.cuda.launch
    idle = backend.stats()["device_memory_used_bytes"]

    def watched(*args):
        used.append(backend.stats()["device_memory_used_bytes"] - idle)
        launch(*args)

    monkeypatch.setattr(backend.cuda, "launch", watched)
    return used


@on_cuda
def test_small_jobs_share_one_upload_one_download_and_one_wait(device):
    backend = open_backend(device)
    tasks = [task(backend, "neg", X + number) for number in range(300)]
    tasks += [task(backend, "take", X, np.array([3, 1])), task(backend, "neg", X[:0])]
    outcomes, change = counted(backend, tasks)
    assert [change[name] for name in ("uploads", "downloads", "synchronisations")] == [1, 1, 1]
    assert change["device_memory_used_bytes"] <= 0
    expected = [*(-(X + number) for number in range(300)), X[[3, 1]], X[:0]]
    for outcome, value in zip(outcomes, expected, strict=True):
        np.testing.assert_array_equal(outcome.outputs[0], value, strict=True)
    assert [outcome.kernels for outcome in outcomes[-3:]] == [1, 2, 0]


@on_cuda
def test_a_long_chain_needs_the_memory_of_a_few_tensors(device, monkeypatch):
    def negated(x):
        for _ in range(1001):
            x = -x
        return x

    x = np.arange(2**13, dtype=np.float32)
    program, backend = ow.trace(negated, x=x), open_backend(device)
    prepared = backend.prepare(plan_program(program, ["out"], fuse=False))
    used = watch_memory(backend, monkeypatch)
    (result,) = backend.run([(prepared, [x])], np.empty)
    np.testing.assert_array_equal(result.outputs[0], -x)
    assert result.kernels == len(used) == 1001
    assert max(used) < 5 * x.nbytes


@on_cuda
def test_a_big_batch_is_run_in_bounded_pieces(device, monkeypatch):
    monkeypatch.setattr(backend_module, "BATCH_BYTES", 2**18)
    backend = open_backend(device)
    used = watch_memory(backend, monkeypatch)
    inputs = [np.full(2**13, number, np.float32) for number in range(40)]
    outcomes = backend.run([task(backend, "neg", x) for x in inputs], np.empty)
    assert [outcome.outputs[0][-1] for outcome in outcomes] == [-number for number in range(40)]
    assert max(used) < 1.1 * 2**18


@on_cuda
@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("first", [0, 1023, 1024, 4998])
def test_the_first_bad_index_fails_its_job_alone(device, dtype, first):
    picks = np.zeros(5000, dtype)
    picks[first:] = np.iinfo(dtype).max
    picks[first] = -33
    with pytest.raises(ow.InvalidArgument) as expected:
        place("cpu").take(X, picks)
    with place(device).batch() as batch:
        bad, good = batch.vjp("take", X, picks, grad_output=np.ones((5000, 8), "f")), batch.neg(X)
    with pytest.raises(ow.InvalidArgument, match="got -33") as got:
        bad.result()
    assert str(got.value) == str(expected.value)
    np.testing.assert_array_equal(good.result(), -X)


@on_cuda
def test_running_out_of_device_memory_fails_one_job(device):
    def vast(x):
        return ow.cumsum(ow.broadcast_to(x, (2**30, 32, 8)), 0)[-1]

    with place(device).batch() as batch:
        jobs = [batch.neg(X), batch.run(ow.trace(vast, x=X), {"x": X}), batch.abs(X)]
    with pytest.raises(ow.OutOfMemory):
        jobs[1].result()
    np.testing.assert_array_equal(jobs[0].result(), -jobs[2].result())


@on_cuda
@pytest.mark.parametrize(
    ("refusal", "kind"), [(ow.TooLarge("no room"), ow.TooLarge), (MemoryError(), ow.OutOfMemory)]
)
def test_a_refused_result_fails_one_job(device, refusal, kind):
    def allocate(shape, dtype):
        if shape == (2, 8):
            raise refusal
        return np.empty(shape, dtype)

    backend = open_backend(device)
    refused, result = backend.run([task(backend, "neg", x) for x in (X[:2], X)], allocate)
    assert isinstance(refused, kind)
    np.testing.assert_array_equal(result.outputs[0], -X)


@pytest.mark.sim
def test_nothing_is_tried_again_after_a_sticky_fault(monkeypatch):
    backend, launches = open_backend("cuda-sim"), []

    def launch(*args):
        launches.append(args)
        raise StickyFault("illegal address")

    monkeypatch.setattr(backend.cuda, "launch", launch)
    outcomes = backend.run([task(backend, "neg", X)] * 4, np.empty)
    assert [type(outcome) for outcome in outcomes] == [StickyFault] * 4
    assert len(launches) == 1


@on_cuda
def test_the_self_test_passes_and_catches_a_wrong_answer(device, monkeypatch):
    backend = open_backend(device)
    self_test(backend)
    matmul = backend.cuda.matmul
    monkeypatch.setattr(
        backend.cuda,
        "matmul",
        lambda a, b, *rest: matmul(a, b._replace(leading=16, transposed=True), *rest),
    )
    with pytest.raises(
        ow.DeviceUnavailable, match="self-test at matmul in float32: it gave a wrong"
    ):
        self_test(backend)


@pytest.mark.sim
def test_tensor_cores_that_fail_the_self_test_are_left_out(monkeypatch):
    backend = open_backend("cuda-sim")
    multiply, operands = backend.cuda.multiply, []

    def forgetful(a, b, out, product):
        operands.append(product.dtype.name)
        multiply(a, b, out, product._replace(inner=product.inner - (product.dtype.itemsize == 2)))

    monkeypatch.setattr(backend.cuda, "multiply", forgetful)
    self_test(backend)
    assert "tensor cores are off" in backend.device.note
    assert "matmul in float16: it gave a wrong answer" in backend.device.note
    x = np.ones((3, 3), "bfloat16")
    (result,) = backend.run([task(backend, "matmul", x, x)], np.empty)
    assert (result.outputs[0] == 3).all() and operands[-1] == "float32"


@pytest.mark.gpu
def test_this_cards_tensor_cores_pass_the_self_test():
    assert open_backend("cuda").device.note == ""


@pytest.mark.sim
@pytest.mark.parametrize(
    ("text", "used"), [("", True), ("1", True), ("0", False), (" 0\r\n", False), ("False", False)]
)
def test_tensor_cores_are_used_unless_turned_off(monkeypatch, text, used):
    monkeypatch.setenv("OPWIRE_TENSOR_CORES", text)
    assert Simulator().multiplies_halves == used


@pytest.mark.sim
def test_an_unclear_switch_for_tensor_cores_is_refused(monkeypatch):
    monkeypatch.setenv("OPWIRE_TENSOR_CORES", "maybe")
    with pytest.raises(ow.InvalidArgument, match="OPWIRE_TENSOR_CORES to be 0 or 1, got 'maybe'"):
        Simulator()


class Resident(NamedTuple):
    """Stands in for a CuPy array: a NumPy view of the simulator's memory."""

    view: np.ndarray
    buffer: DeviceBuffer
    shape: tuple
    dtype: np.dtype


class LendingSimulator(Simulator):
    def lend(self, base, pick):
        (buffer,) = self.upload([base])
        view = pick(base)
        start = buffer.at(view.ctypes.data - base.ctypes.data)
        return Resident(view, start, view.shape, view.dtype)

    def borrow(self, tensor):
        strides = tuple(stride // tensor.dtype.itemsize for stride in tensor.view.strides)
        before = -sum((n - 1) * min(step, 0) for n, step in zip(tensor.shape, strides, strict=True))
        span = tensor.buffer.at(-before * tensor.dtype.itemsize)
        return span, Layout(tensor.shape, strides, before)

    def export(self, buffer, shape, dtype):
        array = np.empty(shape, dtype)
        self.download([(buffer, array)])
        return Resident(array, buffer, shape, dtype)


VIEWS = {
    "dense": (lambda x: x[:2048].reshape(32, 64), 0),
    "unaligned": (lambda x: x[1:2049].reshape(32, 64), 0),
    "transposed": (lambda x: x[:2048].reshape(64, 32).T, 1),
    "backwards": (lambda x: x.reshape(64, 64)[::-2, ::-1], 1),
}
BORROWERS = [
    ("softmax", (), {}),
    ("sum", (), {"axis": 0}),
    ("sum", (), {}),
    ("add", (np.ones(64, np.float32),), {}),
    ("take", (np.array([5, 0, 5]),), {}),
    ("pad", (), {"widths": [(1, 0), (2, 6)]}),
    ("cumsum", (), {}),
]
BASE = np.random.default_rng(0).standard_normal(4096).astype(np.float32)


@pytest.mark.sim
@pytest.mark.parametrize(("pick", "copies"), VIEWS.values(), ids=VIEWS)
def test_borrowed_inputs_give_the_same_bits_and_only_strided_ones_are_copied(pick, copies):
    backend = CudaBackend(LendingSimulator())
    lent = backend.cuda.lend(BASE, pick)
    tasks = [
        task(backend, op, x, *others, **attrs)
        for op, others, attrs in BORROWERS
        for x in (lent, pick(BASE))
    ]
    outcomes = backend.run(tasks, np.empty)
    for resident, host in zip(outcomes[::2], outcomes[1::2], strict=True):
        assert resident.outputs[0].view.tobytes() == host.outputs[0].tobytes()
        assert resident.kernels == host.kernels + copies


@pytest.mark.sim
def test_a_job_on_the_device_waits_for_its_index_check_and_no_more(monkeypatch):
    backend, events = CudaBackend(LendingSimulator()), []
    lent = backend.cuda.lend(BASE, VIEWS["dense"][0])
    picks = [backend.cuda.lend(np.array([5, last]), lambda x: x) for last in (0, 32)]
    launch = backend.cuda.launch

    def launched(kernel, *rest):
        events.append(kernel.name.rpartition("_")[0])
        launch(kernel, *rest)

    def mark():
        events.append("mark")
        return lambda: events.append("wait")

    monkeypatch.setattr(backend.cuda, "launch", launched)
    monkeypatch.setattr(backend.cuda, "mark", mark)
    (result,) = backend.run([task(backend, "take", lent, picks[0])], np.empty)
    assert events[:4] == ["check_index", "mark", "gather", "wait"]
    np.testing.assert_array_equal(result.outputs[0].view, lent.view[[5, 0]])
    bad, good, last = backend.run(
        [task(backend, "take", lent, picks[n]) for n in (1, 0, 1)], np.empty
    )
    assert "got 32" in bad.message == last.message
    np.testing.assert_array_equal(good.outputs[0].view, lent.view[[5, 0]])


@pytest.mark.gpu
@pytest.mark.parametrize("pick", [pick for pick, _ in VIEWS.values()], ids=VIEWS)
def test_cupy_arrays_in_give_cupy_arrays_out(pick):
    import cupy

    for op, others, attrs in BORROWERS:
        got = place("cuda").call(op, pick(cupy.asarray(BASE)), *others, **attrs)
        assert isinstance(got, cupy.ndarray)
        expected = place("cuda").call(op, pick(BASE), *others, **attrs)
        assert got.get().tobytes() == expected.tobytes()


@pytest.mark.gpu
def test_a_softmax_of_more_than_2_to_the_31_elements():
    import cupy

    shape = (2**19 + 8, 4096)
    cupy.get_default_memory_pool().free_all_blocks()
    if cupy.cuda.runtime.memGetInfo()[0] < 2.2 * 2 * math.prod(shape):
        pytest.skip("needs 9 GiB of free GPU memory")
    gpu = place("cuda")
    rows = np.random.default_rng(0).standard_normal((8, 4096)).astype(np.float16)
    x = gpu.broadcast_to(cupy.asarray(rows), (shape[0] // 8, *rows.shape)).reshape(shape)
    y = gpu.softmax(x)
    del x
    np.testing.assert_array_equal(y[-8:].get(), gpu.softmax(rows))
    np.testing.assert_allclose(gpu.sum(y, 1).get(), 1, atol=2e-3)
