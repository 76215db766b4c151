"""Retries, refusals and bad replies."""

import email.utils
import random
import re
import socket
import time
import traceback

import pytest

from opwire_kernels import errors
from opwire_kernels.jobs import OpJob
from tests.remote.mock import HangUp, answer, assert_negated, negs, refusal, reply

JOBS = negs(1)
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


@pytest.fixture
def dead_address():
    with socket.socket() as bound_but_not_listening:
        bound_but_not_listening.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound_but_not_listening.getsockname()[1]}"


def test_a_server_that_is_down_gives_one_error_with_its_url(connect, dead_address, pauses):
    url, token = f"http://someone:password-1@{dead_address}/gpu", "token-2"
    executor, state = connect(url, token=token), random.getstate()
    with pytest.raises(errors.Unreachable, match=f"http://{dead_address}/gpu.*refused") as caught:
        executor.run(JOBS)
    shown = "".join(traceback.format_exception(caught.value))
    assert shown.count("Traceback") == 1
    assert "password-1" not in shown
    assert token not in shown
    assert len(pauses) == 6
    assert pauses == sorted(pauses)
    assert 1 < sum(pauses) < 4
    assert random.getstate() == state


@pytest.mark.parametrize(
    "failure",
    [
        HangUp(),
        HangUp(reply(200, answer(JOBS))[:-5]),
        HangUp(CHUNKED + b"9\r\nabc"),
        HangUp(b"HTTP/1.1 2"),
        HangUp(b"HTTP/1.1 200 OK\r\n"),
        HangUp(b"HTTP/1.1 200 OK\r\nContent-Ty"),
        refusal(503, "busy"),
        reply(502, b"<html>"),
        reply(502, b"??", Content_Encoding="br"),
    ],
    ids=[
        "no reply",
        *(f"cut {part}" for part in ("body", "chunk", "status", "head", "header")),
        *("503", "502", "502 in brotli"),
    ],
)
def test_passing_failures_are_retried(mock, url, connect, pauses, failure):
    mock.script = [failure] * 2
    assert_negated(JOBS, connect(url, retries=2).run(JOBS))
    assert (len(mock.seen), len(pauses)) == (3, 2)


@pytest.mark.parametrize(
    ("failure", "kind"),
    [
        (HangUp(), errors.Unreachable),
        (refusal(503, "busy"), errors.Busy),
        (reply(503, b"<html>"), errors.Busy),
        (reply(502, b"<html>"), errors.Unreachable),
    ],
    ids=["no reply", "503", "a proxy's 503", "502"],
)
def test_retries_end(mock, connect, pauses, failure, kind):
    mock.script = [failure] * 9
    with pytest.raises(kind):
        connect(mock.url, retries=2).run(JOBS)
    assert len(mock.seen) == 3


def test_retry_after_is_honoured_within_reason(mock, connect, pauses):
    date = email.utils.formatdate(time.time() + 20, usegmt=True)
    asked = [2, date, 86400, "soon", "nan", -5]
    mock.script = [refusal(503, "busy", Retry_After=value) for value in asked]
    assert_negated(JOBS, connect(mock.url).run(JOBS))
    assert 2 < pauses[0] < 2.1
    assert 10 < pauses[1] < 21
    assert 30 < pauses[2] < 31
    assert all(0 < pause < 2 for pause in pauses[3:])


@pytest.mark.parametrize(
    ("status", "code"),
    [(400, "invalid_request"), (401, "unauthorized"), (404, "not_found"), (418, "newer")],
)
def test_a_refusal_is_raised_at_once_with_its_request_id(mock, connect, status, code):
    mock.script = [refusal(status, code)]
    with pytest.raises(errors.OpwireError) as caught:
        connect(mock.url).run(JOBS)
    error = caught.value
    assert type(error) is type(errors.from_code(code, ""))
    assert (error.code, str(error), error.request_id) == (code, "as the server put it", "id-7")
    assert "id-7" in "".join(traceback.format_exception(error))
    assert len(mock.seen) == 1


def test_a_redirect_to_no_url_is_a_bad_response(mock, url, connect):
    mock.script = [reply(302, Location="mailto:a@b")]
    with pytest.raises(errors.BadResponse, match="redirects"):
        connect(url).run(JOBS)


def test_a_device_that_the_server_lacks(mock, connect):
    mock.script = [refusal(409, "device_unavailable", "no driver")]
    with pytest.raises(errors.DeviceUnavailable, match="no driver"):
        _ = connect(mock.url, device="cuda").device


def test_an_answer_from_another_device_is_not_taken(mock, connect):
    with pytest.raises(errors.BadResponse, match="run on cuda, got cpu"):
        connect(mock.url, device="cuda:0").run(JOBS)


def test_a_job_that_killed_a_worker_is_not_sent_again(mock, connect):
    error, result = connect(mock.url).run([OpJob("crash", [], {}), *JOBS])
    assert (type(error), str(error), error.request_id) == (errors.WorkerCrashed, "crash", "id-7")
    assert_negated(JOBS, [result])
    assert len(mock.seen) == 1


def test_a_job_that_cannot_be_encoded_fails_alone(mock, connect):
    error, result = connect(mock.url).run([OpJob("neg", [], {"a": object()}), *JOBS])
    assert type(error) is errors.InvalidArgument
    assert_negated(JOBS, [result])


def test_silence_is_a_timeout_and_is_not_retried(mock, url, connect):
    mock.script = [lambda sock: sock.recv(1)]
    with pytest.raises(errors.Timeout, match=f"{url}.* was silent for 0.3 s"):
        connect(url, timeout=0.3).run(JOBS)
    assert len(mock.connections) == 1


@pytest.mark.parametrize(
    ("raw", "text"),
    [
        (b"SSH-2.0-something\r\n", "expected HTTP"),
        (b"HTTP/1.1 fine\r\n\r\n", "expected HTTP"),
        (b"HTTP/1.1 200 OK\r\n" + b"a" * 300_000, "more than 65536 bytes"),
        (reply(200, b"<html>"), "not an opwire response"),
        (reply(200, b"fine"), "not an opwire response"),
        (reply(200, answer(negs(2))), "expected 1 results, got 2"),
        (reply(200, **{"Content-Length": "-1"}), "Content-Length"),
        (reply(200, **{"Content-Length": 2**61}), "no memory"),
        (reply(500, **{"Content-Length": 2**30}), "at most"),
        (CHUNKED.replace(b"200", b"500") + b"200000\r\n" + bytes(2 << 20), "at most"),
        (reply(500, b"Internal Server Error"), "status 500"),
        (reply(308, Location="https://elsewhere.invalid"), "https://elsewhere.invalid"),
        (CHUNKED + b"-1\r\n", "size of a chunk"),
        (CHUNKED + b"1\r\nab\r\n", "longer than it says"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_reply_names_the_server_and_the_cause(mock, connect, raw, text):
    mock.script = [raw]
    with pytest.raises(errors.BadResponse, match=f"{mock.url}.*{re.escape(text)}"):
        connect(mock.url, timeout=10).run(JOBS)
    assert len(mock.seen) == 1


def test_bytes_from_a_proxy_that_are_not_http_are_not_retried(mock, connect, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", mock.url)
    mock.script = [b"HTTP/1.1 fine\r\n\r\n"]
    with pytest.raises(errors.BadResponse, match=r"far\.invalid.*proxy.*expected HTTP"):
        connect("far.invalid").run(JOBS)
    assert len(mock.seen) == 1


def test_an_upload_that_nobody_reads_is_a_timeout(mock, url, connect):
    mock.before_body = b""
    with pytest.raises(errors.Timeout, match=r"silent for 0\.3 s"):
        connect(url, timeout=0.3).run(negs(1, 10_000_000))


def test_a_refusal_ends_an_upload_that_nobody_reads(mock, connect):
    mock.before_body = refusal(401, "unauthorized")
    with pytest.raises(errors.Unauthorized):
        connect(mock.url, timeout=30).run(negs(1, 10_000_000))
