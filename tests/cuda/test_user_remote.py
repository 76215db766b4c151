"""`place.launch`, locally and through a real server: same results, same errors."""

import numpy as np
import pytest

import opwire as ow
from tests.cuda.devices import KINDS
from tests.cuda.user_corpus import SAMPLES
from tests.servers import running

RELU = """
__global__ void relu(const float* x, float* y, long long n) {
  long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
  if (i < n) y[i] = x[i] < 0 ? 0 : x[i];
}"""
X = np.float32([-1, 2, -3])


def relu(place, x=X, source=RELU, extra=0):
    args = [x, ow.Out(x.shape, x.dtype), np.int64(x.size + extra)]
    return place.launch(source, "relu", grid=((x.size + 255) // 256,), block=(256,), args=args)


@pytest.fixture(scope="module", params=KINDS)
def server(request):
    with running("--allow-kernels", "--device", request.param, token="secret") as started:
        yield started


@pytest.fixture(scope="module")
def places(server):
    with ow.connect(server.url, token="secret") as remote:
        yield ow.place(remote.device.kind), remote


@pytest.mark.parametrize("name", ["tiled matmul", "pairs of halves", "histogram"])
def test_results_are_the_same(places, name):
    sample = SAMPLES[name]
    local, remote = (place.launch(*sample[:5], **sample.keywords) for place in places)
    assert len(remote) == len(sample.expected)
    for here, there in zip(local, remote, strict=True):
        assert (here.dtype, here.shape, here.tobytes()) == (
            there.dtype,
            there.shape,
            there.tobytes(),
        )


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        ({"source": RELU.replace("x[i] <", "z[i] <")}, ow.CompileError),
        ({"x": X.astype(np.float64)}, ow.InvalidArgument),
        ({"extra": 1}, ow.DeviceFault),
        ({"extra": -1}, ow.DeviceFault),
    ],
)
def test_errors_are_the_same_and_cost_no_worker(server, places, mistake, error):
    relu(places[1])
    workers, messages = server.workers(), set()
    for place in places:
        with pytest.raises(error) as caught:
            relu(place, **mistake)
        messages.add(caught.value.message)
    assert len(messages) == 1
    relu(places[1])
    assert server.workers() == workers


@pytest.mark.parametrize(
    "mistake",
    [
        {"source": 3},
        {"name": None},
        {"grid": (1.5,)},
        {"options": [None]},
        {"args": [3]},
        {"args": [np.complex64(1)]},
        {"args": [ow.Out(1, "float32", fill="a")]},
    ],
)
def test_ill_typed_launches_fail_alike(places, mistake):
    call = {"source": RELU, "name": "relu", "grid": 1, "block": np.int64(1), "args": []} | mistake
    messages = set()
    for place in places:
        with pytest.raises(ow.InvalidArgument, match=r"expected .*, got") as caught:
            place.launch(**call)
        messages.add(caught.value.message)
    assert len(messages) == 1


def test_a_crash_fails_only_its_own_job(places):
    local, remote = places
    crash = RELU.replace("x[i] < 0", "*(volatile float*)(n - 3) < 0")
    # A crash ends a process's use of a real GPU, and this process has more tests to run.
    for place in [remote, local] if local.device.kind == "cuda-sim" else [remote]:
        with place.batch() as batch:
            before, crashed, after = relu(batch), relu(batch, source=crash), relu(batch)
        with pytest.raises(ow.DeviceFault):
            crashed.result()
        assert before.result()[0].tolist() == after.result()[0].tolist() == [0, 2, 0]


def test_a_kernel_is_validated(places):
    for place in places:
        ow.assert_valid(
            "relu",
            candidate=lambda x, at=place: relu(at, x)[0],
            dtypes=["float32"],
            level="quick",
            seed=1,
        )
