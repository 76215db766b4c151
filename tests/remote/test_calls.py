"""Calls that succeed: results, connections, threads, forks and event loops."""

import asyncio
import gc
import itertools
import os
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from opwire.remote import AsyncRemoteExecutor, RemoteExecutor, transport
from opwire_kernels import wire
from tests.remote.mock import DEVICE, HangUp, answer, assert_negated, negs, refusal, reply


def test_nothing_is_sent_until_there_is_a_job(mock, connect):
    executor = connect(mock.url)
    assert executor.run([]) == []
    executor.close()
    assert not mock.connections


@pytest.mark.parametrize("size", [0, 3, 20_000, 3_000_000])
def test_results_are_writable_aligned_disjoint_and_never_overwritten(mock, connect, size):
    executor, jobs = connect(mock.url), negs(4, size)
    outcomes = executor.run(jobs[:2]) + executor.run(jobs[2:])
    assert_negated(jobs, outcomes)
    arrays = [outcome.outputs[0] for outcome in outcomes]
    assert all(array.flags.writeable for array in arrays)
    assert not size or all(array.ctypes.data % 64 == 0 for array in arrays)
    assert not any(np.shares_memory(*pair) for pair in itertools.combinations(arrays, 2))
    assert (len(mock.seen), len(mock.connections)) == (2, 1)


def test_the_device_is_asked_for_once(mock, connect):
    executor = connect(mock.url, device="cpu")
    assert executor.device == executor.device == DEVICE
    assert mock.job_counts() == [0]
    assert wire.decode_request(mock.seen[0].body).device == "cpu"


def test_info(mock, connect):
    assert connect(mock.url).info()["limits"]["max_jobs"] == 10_000


def chunked(body):
    pieces = b"".join(b"%x;x=y\r\n%b\r\n" % (len(part), part) for part in (body[:9], body[9:]))
    return b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%b0\r\nA: b\r\n\r\n" % pieces


@pytest.mark.parametrize(
    "frame",
    [
        chunked,
        lambda body: HangUp(b"HTTP/1.0 200 OK\r\n\r\n" + body),
        lambda body: HangUp(reply(200, body, Connection="close")),
        lambda body: b"HTTP/1.1 100 Continue\r\n\r\n" + reply(200, body),
        lambda body: b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + reply(200, body),
        lambda body: reply(200, body) + reply(200, answer(negs(1, 7))),
    ],
)
def test_replies_as_proxies_frame_them(mock, connect, frame):
    executor, jobs = connect(mock.url, retries=0), negs(2, 50_000)
    mock.script = [frame(answer(jobs))]
    outcomes = executor.run(jobs)
    assert_negated(jobs, outcomes)
    assert outcomes[1].outputs[0].flags.writeable
    assert outcomes[1].outputs[0].ctypes.data % 64 == 0
    assert_negated(jobs[:1], executor.run(jobs[:1]))


@pytest.mark.parametrize("parting", [b"", refusal(408, "timeout")], ids=["silently", "with 408"])
def test_a_connection_that_expires_as_it_is_used_costs_no_retry(mock, connect, parting):
    executor, jobs = connect(mock.url, retries=0), negs(1)
    executor.run(jobs)
    mock.script = [HangUp(parting)]
    assert_negated(jobs, executor.run(jobs))
    assert len(mock.connections) == 2


def test_old_and_closed_connections_are_replaced(mock, connect, monkeypatch):
    executor, jobs = connect(mock.url), negs(1)
    executor.run(jobs)
    executor.close()
    executor.run(jobs)
    monkeypatch.setattr(transport, "IDLE_SECONDS", 0)
    assert_negated(jobs, executor.run(jobs))
    assert len(mock.connections) == 3


def test_a_closed_executor_connects_again(mock, url, connect):
    executor, jobs = connect(url, retries=0), negs(1)
    executor.run(jobs)
    executor.close()
    assert_negated(jobs, executor.run(jobs))
    assert len(mock.connections) == 2


def test_tensors_are_freed_without_the_garbage_collector(mock, url):
    executor, jobs = RemoteExecutor(url), negs(1, 2_000_000)
    gc.disable()
    try:
        (outcome,) = executor.run(jobs)
        memory = outcome.outputs[0].base
        arrays = [weakref.ref(jobs[0].inputs[0]), weakref.ref(getattr(memory, "obj", memory))]
        del jobs, outcome, memory
        assert [array() for array in arrays] == [None, None]
    finally:
        gc.enable()


def test_threads_share_an_executor_and_its_connections(mock, url):
    executor, jobs = RemoteExecutor(url), negs(300)
    with ThreadPoolExecutor(8) as threads:
        assert_negated(jobs, list(threads.map(lambda job: executor.run([job])[0], jobs)))
    assert len(mock.connections) <= 8


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_child_leaves_its_parents_connection_alone(mock, url):
    executor, jobs = RemoteExecutor(url, timeout=10), negs(2)
    executor.run(jobs)
    if not (child := os.fork()):
        try:
            assert_negated(jobs, executor.run(jobs))
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert_negated(jobs, executor.run(jobs))
    assert len(mock.connections) == 2


def test_many_tasks_share_a_few_connections_in_one_loop_after_another(mock):
    executor, jobs = AsyncRemoteExecutor(mock.url), negs(200)

    async def gather():
        return [one for (one,) in await asyncio.gather(*(executor.run([job]) for job in jobs))]

    assert_negated(jobs, asyncio.run(gather()))
    assert_negated(jobs, asyncio.run(gather()))
    assert 1 < len(mock.connections) <= 32


def test_many_tasks_share_a_few_connections_to_a_proxy(mock, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", mock.url)
    executor, jobs = AsyncRemoteExecutor("far.invalid"), negs(100)

    async def gather():
        outcomes = await asyncio.gather(*(executor.run([job]) for job in jobs))
        await executor.close()
        return [one for (one,) in outcomes]

    assert_negated(jobs, asyncio.run(gather()))
    assert 1 < len(mock.connections) <= 32


def test_ctrl_c_hangs_up_and_leaves_the_executor_usable(mock, url):
    executor, jobs = RemoteExecutor(url), negs(2)
    hung_up = threading.Event()

    def interrupt(sock):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        sock.recv(1)
        hung_up.set()

    mock.script = [interrupt]
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            executor.run(jobs[:1])
    finally:
        signal.signal(signal.SIGINT, previous)
    assert hung_up.wait(10)
    assert_negated(jobs[1:], executor.run(jobs[1:]))


@pytest.mark.parametrize("warm", [0, 1], ids=["new connection", "reused connection"])
def test_cancelling_a_call_hangs_up_and_leaves_the_executor_usable(mock, url, warm):
    executor, jobs = AsyncRemoteExecutor(url), negs(2)
    arrived, hung_up = threading.Event(), threading.Event()

    def stall(sock):
        arrived.set()
        sock.recv(1)
        hung_up.set()

    async def cancel_then_call():
        await executor.run(jobs[:warm])
        mock.script = [stall]
        task = asyncio.create_task(executor.run(jobs[:1]))
        await asyncio.to_thread(arrived.wait, 10)
        task.cancel()
        await asyncio.wait([task])
        return await executor.run(jobs[1:])

    assert_negated(jobs[1:], asyncio.run(cancel_then_call()))
    assert hung_up.wait(10)
    assert len(mock.seen) == warm + 2
