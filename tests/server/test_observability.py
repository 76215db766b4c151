"""Metrics, logs and request ids."""

import json
import subprocess

import pytest

from tests.server import clients as c
from tests.servers import SERVE, Server, clean_environment, eventually


def logged(server, response):
    request_id = response.headers["x-request-id"]
    return eventually(lambda: [e for e in server.log() if e.get("request_id") == request_id])


def test_a_request_is_logged_under_its_id(plain):
    content = c.body(c.neg(), c.job("sine", c.X))
    response = c.post(plain, content)
    (entry,) = logged(plain, response)
    expected = {
        "event": "request",
        "path": "/v1/execute",
        "status": 200,
        "device": "cpu",
        "jobs": {"ok": 1, "unknown_op": 1},
        "bytes_in": len(content),
        "bytes_out": len(response.content),
    }
    assert expected.items() <= entry.items()


def test_a_refusal_is_logged_with_its_cause(plain):
    (entry,) = logged(plain, c.get(plain, '/no%0Aroute"'))
    assert (entry["status"], entry["code"], entry["path"]) == (404, "not_found", '/no\nroute"')


def test_a_crash_is_logged_under_its_requests_id(rigged):
    entry = logged(rigged, c.post(rigged, c.body(c.neg(rig="segfault"))))[0]
    assert (entry["event"], entry["code"]) == ("worker lost", "worker_crashed")


@pytest.mark.parametrize(("offered", "kept"), [("a1-b2", True), ("a b", False), ("a" * 65, False)])
def test_a_proxys_id_is_kept_if_it_is_plain(plain, offered, kept):
    response = c.get(plain, "/healthz", headers={"X-Request-Id": offered})
    assert (response.headers["x-request-id"] == offered) == kept


def test_metrics_count_what_happened(plain):
    series = [
        ("opwire_requests_total", {"route": "/v1/execute", "status": "200"}, 1),
        ("opwire_request_duration_seconds_count", {"route": "/v1/execute"}, 1),
        ("opwire_jobs_total", {"device": "cpu", "op": "neg", "outcome": "ok"}, 2),
        ("opwire_jobs_total", {"op": "unknown", "outcome": "unknown_op"}, 1),
        ("opwire_plan_cache_hits_total", {"device": "cpu"}, 2),
    ]
    c.assert_serves(plain)
    before = [c.metric(plain, name, **labels) for name, labels, _ in series]
    c.execute(plain, c.neg(), c.job("zebra", c.X), c.neg())
    after = [c.metric(plain, name, **labels) for name, labels, _ in series]
    assert [new - old for old, new in zip(before, after, strict=True)] == [n for *_, n in series]
    assert c.metric(plain, "opwire_workers", device="cpu") == 1


def test_counters_survive_a_new_worker(rigged):
    c.assert_serves(rigged)
    before = c.metric(rigged, "opwire_plan_cache_misses_total")
    c.execute(rigged, c.neg(rig="segfault"))
    c.assert_serves(rigged)
    assert c.metric(rigged, "opwire_plan_cache_misses_total") == before + 1


def test_clients_cannot_make_labels(plain):
    c.get(plain, "/zebra")
    c.post(plain, c.body(c.neg(), device="zebra"))
    c.execute(plain, c.job("zebra", c.X), {"op": "zebra"})
    assert "zebra" not in c.get(plain, "/metrics").text


def test_a_log_that_nobody_reads_stops_nothing():
    flags = ["--port", "0", "--device", "cpu"]
    with subprocess.Popen([*SERVE, *flags], stderr=subprocess.PIPE, env=clean_environment()) as p:
        try:
            line = next(line for line in p.stderr if b'"listening"' in line)
            server = Server(p, None, json.loads(line)["url"])
            for _ in range(300):
                assert c.get(server, "/" + "x" * 200).status_code == 404
            c.assert_serves(server)
            p.terminate()
            assert p.wait(30) == 0
        finally:
            p.kill()
