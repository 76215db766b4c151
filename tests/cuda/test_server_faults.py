"""CUDA faults on a live server: each fails its own job, and another client loses nothing."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opwire as ow
from tests.cuda.devices import KINDS
from tests.servers import eventually, running

TOKEN = "secret"
X = np.arange(64, dtype=np.float32)

SOUND = "y[t] = 2 * x[t];"
ENDLESS = "while (((volatile const float*)x)[0] == 0) {}"
FAULTS = {
    "wild write": ("y[t + (1LL << 40)] = 1;", "illegal|crashed|far past"),
    "trap": ("__trap();", "trap|launch fail|illegal instruction"),
    "misaligned access": ("*(float4*)(y + 1) = make_float4(1, 1, 1, 1);", "misaligned"),
    "write just past the end": ("y[t] = y[t + 1] = 1;", "past the end of argument 1"),
}
"""A kernel's body, and words of its error on either device."""


def launch(place, body):
    """All the bodies are one kernel, so that they cost one compile."""
    bodies = [SOUND, ENDLESS, *(text for text, _ in FAULTS.values())]
    cases = "\n".join(f"case {number}: {{ {text} }} break;" for number, text in enumerate(bodies))
    source = f"""__global__ void k(const float* x, float* y, int choice) {{
      int t = threadIdx.x;
      switch (choice) {{ {cases} }}
    }}"""
    args = [X, ow.Out(X.shape, X.dtype), np.int32(bodies.index(body))]
    return place.launch(source, "k", grid=1, block=X.size, args=args)


@pytest.fixture(scope="module", params=KINDS)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def server(kind):
    # The simulator's own memory must be what refuses a vast job, as a GPU's is.
    flags = ("--allow-kernels", "--device", kind, "--max-job-memory-bytes", 2**50)
    with running(*flags, token=TOKEN) as started:
        yield started


@contextlib.contextmanager
def bystander(server):
    """Another client, which calls before, during and after the block. It never retries."""
    answers, done = [], threading.Event()

    def keep_calling():
        with ow.connect(server.url, token=TOKEN, retries=0, timeout=120) as place:
            while not done.wait(0.01):
                x = X + len(answers)
                np.testing.assert_array_equal(place.neg(x), -x)
                answers.append(x)

    def answered_again():
        # The first answer may be to a call that was already under way.
        enough = len(answers) + 2
        eventually(lambda: len(answers) >= enough or calling.done(), 120)

    with ThreadPoolExecutor(1) as pool:
        calling = pool.submit(keep_calling)
        try:
            answered_again()
            yield
            answered_again()
        finally:
            done.set()
        calling.result()


def error_of(server, submit):
    """What one job raises, in a request whose other jobs, and whose bystander, must be right."""
    with bystander(server), ow.connect(server.url, token=TOKEN, retries=0) as place:
        with place.batch() as batch:
            before, faulty, after = batch.neg(X), submit(batch), launch(batch, SOUND)
        np.testing.assert_array_equal(before.result(), -X)
        np.testing.assert_array_equal(after.result()[0], 2 * X)
        np.testing.assert_array_equal(launch(place, SOUND)[0], 2 * X)
    with pytest.raises(ow.OpwireError) as caught:
        faulty.result()
    return caught


@pytest.mark.parametrize(("body", "words"), FAULTS.values(), ids=FAULTS)
def test_a_faulty_kernel_fails_only_its_own_job(server, body, words):
    caught = error_of(server, lambda batch: launch(batch, body))
    assert isinstance(caught.value, ow.DeviceFault)
    caught.match(f"(?i)^kernel k: .*({words})")


def test_a_job_that_cannot_fit_fails_alone_and_costs_no_worker(server):
    def vast(x):
        return ow.cumsum(ow.broadcast_to(x, (2**30, 4, *X.shape)), 0)[-1]

    workers = server.workers()
    caught = error_of(server, lambda batch: batch.run(ow.trace(vast, x=X), {"x": X}))
    assert isinstance(caught.value, ow.OutOfMemory)
    caught.match("bytes")
    assert server.workers() == workers


def test_an_endless_kernel_fails_only_its_own_job(kind):
    # Compiling counts against the deadline, so the server must find these in the cache on disk.
    local = ow.place(kind)
    launch(local, SOUND), local.neg(X)
    seconds = {"cuda-sim": 4, "cuda": 10}[kind]
    flags = ("--allow-kernels", "--device", kind, "--job-timeout", seconds)
    with running(*flags, token=TOKEN) as server:
        caught = error_of(server, lambda batch: launch(batch, ENDLESS))
    assert isinstance(caught.value, ow.Timeout)
    caught.match(rf"not finished after {seconds} s \(--job-timeout\)")
