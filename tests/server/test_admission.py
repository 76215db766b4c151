"""Limits, and clients that stall."""

import contextlib
import http.client
import re
import time
from pathlib import Path

import numpy as np
import pytest

from opwire_server.settings import Settings
from tests.server import clients as c
from tests.servers import eventually

MIB = 1 << 20
EXPECT = "Expect: 100-continue"


def held(server, direction):
    return c.metric(server, "opwire_buffered_bytes", direction=direction)


def test_a_declared_length_is_refused_unread(plain):
    with c.raw(plain, c.head(2 << 30)) as connection:
        c.assert_refused(c.answer(connection), 413, "too_large", "--max-request-bytes")


@pytest.mark.parametrize("header", ["Connection: close", "Connection: keep-alive"])
def test_a_client_that_sends_everything_first_can_read_the_refusal(tight, header):
    with c.raw(tight, c.head(32 * MIB, header) + bytes(32 * MIB)) as connection:
        c.assert_refused(c.answer(connection), 413, "too_large", "--max-request-bytes")


def test_a_chunked_body_is_limited_too(tight):
    response = c.post(tight, (bytes(MIB) for _ in range(16)))
    c.assert_refused(response, 413, "too_large", "--max-request-bytes")
    eventually(lambda: held(tight, "in") == 0)


def test_the_request_limit_counts_tensors(tight):
    c.assert_serves(tight, np.ones(2 * MIB, np.float32))


def test_limits_can_be_turned_off_with_a_huge_number():
    limits = [name for name in Settings.model_fields if name.startswith("max_")]
    with c.rigged_server(**dict.fromkeys(limits, 2**63 - 1)) as server:
        c.assert_serves(server, np.ones(1 << 20, np.float32))
    with pytest.raises(ValueError, match="max_jobs"):
        Settings(max_jobs=2**63)


def test_too_many_jobs(tight):
    assert c.codes(c.results(tight, *[c.neg()] * 20)) == ["ok"] * 20
    c.assert_refused(c.post(tight, c.body(*[c.neg()] * 21)), 413, "too_large", "--max-jobs")


def test_results_are_limited_over_the_whole_request(tight):
    alone = c.job("broadcast_to", np.ones(2 * MIB, np.uint8), shape=[5, 2 * MIB])
    outcomes = c.results(tight, alone, alone, alone, c.spread(4 * MIB), c.spread(1 << 40))
    assert c.codes(outcomes) == ["ok", "ok", "too_large", "ok", "too_large"]
    assert all("--max-response-bytes" in outcomes[n]["error"]["message"] for n in (2, 4))


def test_a_failed_job_takes_none_of_the_responses_room(tight):
    out_of_range = c.job("take", np.ones((1, 2 * MIB), np.uint8), np.int32([0] * 9 + [5]))
    outcomes = c.results(tight, out_of_range, c.spread(24 * MIB), c.spread(1))
    assert c.codes(outcomes) == ["invalid_argument", "ok", "too_large"]


def test_the_limit_on_results_outlasts_a_worker(tight):
    first = c.job("broadcast_to", np.ones(2 * MIB, np.uint8), shape=[10, 2 * MIB])
    outcomes = c.results(tight, first, c.neg(rig="segfault"), c.spread(5 * MIB), c.neg())
    assert c.codes(outcomes) == ["ok", "worker_crashed", "too_large", "ok"]


def test_working_memory_and_program_limits(tight):
    few, many = np.ones((256, 1), np.float32), np.ones((2**17, 1), np.float32)
    nodes = [{"op": "neg", "inputs": [number]} for number in range(4)]
    spec = {"name": "x", "dtype": "float32", "shape": [2, 3]}
    program = {"inputs": [spec], "nodes": nodes, "outputs": {"y": 4}}
    jobs = c.job("attention", few, many, many), {"program": program, "inputs": [c.tensor(c.X)]}
    flags = "--max-job-memory-bytes", "--max-program-nodes"
    for outcome, flag in zip(c.results(tight, *jobs), flags, strict=True):
        assert outcome["error"]["code"] == "too_large" and flag in outcome["error"]["message"]


@pytest.mark.parametrize("data", [b"", b"\r\n", b"POST /v1/execute HTTP/1.1\r\nHost: te"])
def test_headers_have_a_deadline(tight, data):
    with c.raw(tight, data) as connection:
        c.assert_refused(c.answer(connection), 408, "timeout", "--header-timeout")


@pytest.mark.parametrize("end", [b"", b"\r\n\r\n"], ids=["unfinished", "whole"])
def test_headers_have_the_size_and_the_status_in_the_docs(plain, end):
    page = (Path(__file__).parents[2] / "docs/operations.md").read_text(encoding="utf-8")
    size, status = map(int, re.search(r"(\d+) KiB \| a request's headers \| (\d+)", page).groups())
    start = b"GET /healthz HTTP/1.1\r\nX-Long: " + b"a" * ((size << 10) - 100)
    with c.raw(plain, start + b"\r\n\r\n") as connection:
        assert c.answer(connection).status == 200
    with c.raw(plain, start + b"a" * 200 + end) as connection:
        c.assert_refused(c.answer(connection), status, "invalid_request", "bytes of headers")


@pytest.mark.parametrize(("length", "sent"), [(100, 10), (4 * MIB, 0), (4 * MIB, MIB)])
def test_a_stalled_upload_has_a_deadline(tight, length, sent):
    with c.raw(tight, c.head(length) + bytes(sent)) as connection:
        c.assert_serves(tight)
        c.assert_refused(c.answer(connection), 408, "timeout", "--transfer-timeout")
    eventually(lambda: held(tight, "in") == 0)


def test_a_slow_upload_that_keeps_moving_is_served(tight):
    x = np.arange(MIB, dtype=np.float32)
    content = c.body(c.neg(x))
    with c.raw(tight, c.head(len(content))) as connection:
        for start in range(0, len(content), MIB // 2):
            connection.sendall(content[start : start + MIB // 2])
            time.sleep(0.15)
        c.assert_negated(c.read_results(connection)[0], x)


def test_an_abandoned_upload_frees_its_room(plain):
    with c.raw(plain, c.head(8 * MIB) + bytes(MIB)):
        eventually(lambda: held(plain, "in") == 8 * MIB)
    eventually(lambda: held(plain, "in") == 0)


def test_a_stalled_download_has_a_deadline(tight):
    with c.sent(tight, c.spread(24 * MIB)) as connection:
        response = c.answer(connection)
        eventually(lambda: held(tight, "out") == 0)
        with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
            response.read()


def test_a_slow_readers_result_is_not_overwritten(plain):
    x = np.random.default_rng(0).random(2 * MIB, np.float32)
    with c.sent(plain, c.neg(x)) as connection:
        response, parts = c.answer(connection), []
        while part := response.read(MIB // 2):
            parts.append(part)
            c.assert_serves(plain, np.zeros_like(x))
    assert (-x).tobytes() in b"".join(parts)


@pytest.fixture(scope="module")
def crowded():
    with c.rigged_server(
        max_buffered_bytes=16 * MIB, max_connections=12, transfer_timeout=60
    ) as server:
        yield server


def test_stalled_uploads_give_way(crowded):
    large = c.body(c.neg(np.ones(MIB, np.float32)))
    with c.raw(crowded, c.head(16 * MIB)) as stalled:
        eventually(lambda: held(crowded, "in") == 16 * MIB)
        with c.raw(crowded, c.head(len(large))) as unread:
            c.assert_refused(c.answer(unread), 503, "busy", "--max-buffered-bytes")
        c.assert_serves(crowded)
        eventually(lambda: time.sleep(0.2) or c.post(crowded, large).status_code == 200)
        c.assert_refused(c.answer(stalled), 408, "timeout", "--max-buffered-bytes")


def test_unread_responses_are_bounded_and_give_way(crowded):
    large = c.body(c.spread(MIB))
    with c.sent(crowded, c.spread(32 * MIB)):
        eventually(lambda: held(crowded, "out"))
        c.assert_refused(c.post(crowded, large), 503, "busy", "--max-buffered-bytes")
        c.assert_serves(crowded)
        eventually(lambda: time.sleep(0.2) or c.post(crowded, large).status_code == 200)
        eventually(lambda: held(crowded, "out") == 0)


def test_silent_connections_give_way(crowded):
    with contextlib.ExitStack() as stack:
        silent = [stack.enter_context(c.raw(crowded)) for _ in range(30)]
        with c.sent(crowded, c.neg()) as connection:
            c.assert_negated(c.read_results(connection)[0])
        assert silent[0].recv(1) == b""


def test_connections_with_work_are_bounded(crowded):
    with contextlib.ExitStack() as stack:
        for _ in range(12):
            content = c.body(c.neg(rig="hang"))
            working = stack.enter_context(c.raw(crowded, c.head(len(content), EXPECT) + content))
            assert working.recv(100).startswith(b"HTTP/1.1 100")
        with c.raw(crowded) as refused:
            c.assert_refused(c.answer(refused), 503, "busy", "--max-connections")


def test_stalled_connections_give_way(crowded):
    def admitted(data):
        time.sleep(0.05)
        with contextlib.suppress(ConnectionError):
            return stack.enter_context(c.raw(crowded, data)).recv(12)[9:] in (b"100", b"200")

    with contextlib.ExitStack() as stack:
        for _ in range(12):
            eventually(lambda: admitted(c.head(100, EXPECT)))
        eventually(lambda: admitted(b"GET /healthz HTTP/1.1\r\n\r\n"), seconds=15)
