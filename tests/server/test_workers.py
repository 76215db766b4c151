"""Whatever happens to a worker fails at most the job that caused it."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import msgpack
import numpy as np
import pytest

from tests.server import clients as c
from tests.servers import eventually, is_running

LARGE = np.arange(1 << 19, dtype=np.float32)


def restarts(server):
    return c.metric(server, "opwire_worker_restarts_total")


@pytest.mark.parametrize(("rig", "word"), [("segfault", "SIGSEGV"), ("oom", "memory")])
def test_a_crash_fails_its_job_alone(rigged, rig, word):
    outcomes = c.results(rigged, c.neg(LARGE), c.neg(), c.neg(rig=rig), c.neg(), c.neg(LARGE))
    assert c.codes(outcomes) == ["ok", "ok", "worker_crashed", "ok", "ok"]
    message = outcomes[2]["error"]["message"]
    assert message.startswith("neg: ") and word in message
    for index, x in [(0, LARGE), (1, c.X), (3, c.X), (4, LARGE)]:
        c.assert_negated(outcomes[index], x)


def test_a_worker_killed_mid_batch_with_others_waiting(rigged, tmp_path):
    c.assert_serves(rigged)
    began = tmp_path / "began"
    victim = c.neg(LARGE, rig="hang", touch=str(began))
    with c.sent(rigged, victim, c.neg()) as batch:
        eventually(began.exists)
        with c.sent(rigged, c.neg(LARGE)) as other:
            eventually(lambda: c.metric(rigged, "opwire_queue_depth") == 1)
            assert c.get(rigged, "/healthz").status_code == 200
            os.kill(int(began.read_text()), signal.SIGKILL)
            c.assert_negated(c.read_results(other)[0], LARGE)
        assert c.codes(c.read_results(batch)) == ["worker_crashed", "ok"]


def test_a_worker_that_dies_idle_costs_no_job(rigged):
    c.assert_serves(rigged)
    before = restarts(rigged)
    eventually(lambda: len(rigged.log("worker started")) == before + 1)
    os.kill(rigged.workers()["cpu"], signal.SIGKILL)
    c.assert_serves(rigged)
    assert restarts(rigged) == before + 1


def test_the_deadline_fails_the_endless_job_alone(tight):
    outcomes = c.results(tight, c.neg(), c.neg(rig="hang"), c.neg())
    assert c.codes(outcomes) == ["ok", "timeout", "ok"]
    assert "--job-timeout" in outcomes[1]["error"]["message"]


def test_the_deadline_is_for_a_job_not_a_batch(tight):
    assert c.codes(c.results(tight, *[c.neg(rig="sleep", seconds=0.3)] * 4)) == ["ok"] * 4


def test_work_for_a_client_that_has_gone_is_dropped(rigged, tmp_path):
    began, queued, later = (tmp_path / name for name in ("began", "queued", "later"))
    jobs = c.neg(LARGE, rig="hang", touch=str(began)), c.neg(rig="sleep", touch=str(later))
    with c.sent(rigged, *jobs):
        eventually(began.exists)
        with c.sent(rigged, c.neg(rig="sleep", touch=str(queued))):
            eventually(lambda: c.metric(rigged, "opwire_queue_depth") == 1)
        eventually(lambda: c.metric(rigged, "opwire_queue_depth") == 0)
    c.assert_serves(rigged)
    assert not queued.exists() and not later.exists()


def test_work_is_dropped_for_a_client_that_pipelined_too(rigged, tmp_path):
    began = tmp_path / "began"
    bodies = c.body(c.neg(rig="hang", touch=str(began))), c.body(c.neg())
    with c.raw(rigged, b"".join(c.head(len(body)) + body for body in bodies)):
        eventually(began.exists)
    c.assert_serves(rigged)


def test_an_interrupted_worker_prints_no_traceback(rigged):
    c.assert_serves(rigged)
    pid = eventually(lambda: is_running(pid := rigged.workers()["cpu"]) and pid)
    os.kill(pid, signal.SIGINT)
    eventually(lambda: not is_running(pid))
    c.assert_serves(rigged)
    assert "KeyboardInterrupt" not in rigged.output.read_text()


def test_a_departed_clients_batch_stops_between_jobs(rigged, tmp_path):
    c.assert_serves(rigged)
    before = restarts(rigged)
    marks = [tmp_path / str(number) for number in range(30)]
    with c.sent(rigged, *(c.neg(LARGE, rig="sleep", seconds=0.1, touch=str(m)) for m in marks)):
        eventually(marks[0].exists)
    c.assert_serves(rigged)
    assert not marks[-1].exists()
    assert restarts(rigged) == before


def test_a_full_queue_is_refused(rigged, tmp_path):
    began = tmp_path / "began"
    with ThreadPoolExecutor(3) as threads:
        with c.sent(rigged, c.neg(rig="hang", touch=str(began))):
            eventually(began.exists)
            waiting = [threads.submit(c.assert_serves, rigged) for _ in range(3)]
            eventually(lambda: c.metric(rigged, "opwire_queue_depth") == 3)
            c.assert_refused(c.post(rigged, c.body(c.neg())), 503, "busy", "--max-queue")
            assert c.get(rigged, "/readyz").status_code == 200
            c.assert_refused(c.post(rigged, c.body(*[{}] * 10_001)), 413, "too_large", "--max-jobs")
        for future in waiting:
            future.result()


@pytest.fixture(scope="module")
def pretend_gpus(tmp_path_factory):
    unplugged = tmp_path_factory.mktemp("gpus") / "unplugged"
    with c.rigged_server(device="cuda", RIGGED_UNPLUGGED=unplugged) as server:
        yield server, unplugged


def test_each_gpu_has_a_worker_and_so_has_the_cpu(pretend_gpus, tmp_path):
    server, _ = pretend_gpus
    assert set(c.get(server, "/v1/info").json()["devices"]) == {"cuda:0", "cuda:1", "cpu"}
    assert c.execute(server, device="cpu")["device"]["kind"] == "cpu"
    last = c.post(server, msgpack.packb({"jobs": [], "device": "cuda:1"}))
    assert msgpack.unpackb(last.content)["device"]["name"] == "pretend cuda:1"
    for name, cause in [("cuda:2", "fell off the bus"), ("cuda:3", "cuda:0, cuda:1")]:
        c.assert_refused(c.post(server, c.body(device=name)), 409, "device_unavailable", cause)
    began = tmp_path / "began"
    with c.sent(server, c.neg(rig="hang", touch=str(began))):
        eventually(began.exists)
        assert c.execute(server, c.neg())["device"]["name"] == "pretend cuda:1"


@pytest.mark.parametrize("order", [1, -1], ids=["device first", "device last"])
def test_a_request_does_not_wait_for_another_device(pretend_gpus, tmp_path, order):
    server, _ = pretend_gpus
    marks = tmp_path / "one", tmp_path / "two"
    content = msgpack.packb(dict([("device", "cpu"), ("jobs", [c.neg()])][::order]))
    with (
        c.sent(server, c.neg(rig="hang", touch=str(marks[0]))),
        c.sent(server, c.neg(rig="hang", touch=str(marks[1]))),
    ):
        eventually(lambda: all(mark.exists() for mark in marks))
        assert msgpack.unpackb(c.post(server, content).content)["device"]["kind"] == "cpu"


def test_a_worker_passes_on_a_request_whose_device_the_server_could_not_read(pretend_gpus):
    server, _ = pretend_gpus
    wide_map = b"\xde\x00\x02" + msgpack.packb({"jobs": [c.neg()], "device": "cpu"})[1:]
    reply = msgpack.unpackb(c.post(server, wide_map).content)
    assert reply["device"]["kind"] == "cpu"
    c.assert_negated(reply["results"][0])


def test_a_sticky_error_is_traced_to_its_job(pretend_gpus):
    server, _ = pretend_gpus
    outcomes = c.results(server, c.neg(), c.neg(rig="sticky"), c.neg(), device="cuda:1")
    assert c.codes(outcomes) == ["ok", "device_fault", "ok"]
    c.assert_negated(outcomes[2])


def test_a_lost_device_is_reported_until_it_is_back(pretend_gpus):
    server, unplugged = pretend_gpus
    for device in ("cuda:0", "cuda:1"):
        c.execute(server, device=device)
    unplugged.touch()
    jobs = [c.neg(LARGE), c.neg(LARGE, rig="sticky"), c.neg(LARGE, rig="sticky"), c.neg()]
    assert c.codes(c.results(server, *jobs)) == ["ok", *["device_fault"] * 2, "worker_crashed"]
    c.assert_refused(c.post(server, c.body()), 409, "device_unavailable", "fell off the bus")
    c.assert_refused(c.get(server, "/readyz"), 503, "busy")
    assert c.get(server, "/healthz").status_code == 200
    unplugged.unlink()
    eventually(lambda: c.get(server, "/readyz").status_code == 200)
    c.assert_serves(server)
