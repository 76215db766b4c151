"""What proxies, gateways and login portals do to a call."""

import functools
import gzip
import time
import traceback
import zlib
from types import SimpleNamespace

import pytest

from opwire.remote import session, transport
from opwire_kernels import errors
from tests.remote.mock import answer, assert_negated, negs, peak_bytes, refusal, reply

JOBS = negs(1)
MIB = 1 << 20
PAGE = b"\n<!DOCTYPE html>\n<html><head><title>Sign in</title></head></html>"


@pytest.mark.parametrize(
    ("encoding", "encode"),
    [("gzip", gzip.compress), ("Deflate", zlib.compress), ("identity, gzip", gzip.compress)],
)
def test_an_encoded_reply_is_decoded(mock, url, connect, encoding, encode):
    jobs = negs(2, 20_000)
    mock.script = [reply(200, encode(answer(jobs)), Content_Encoding=encoding)]
    outcomes = connect(url).run(jobs)
    assert_negated(jobs, outcomes)
    assert outcomes[1].outputs[0].flags.writeable
    assert outcomes[1].outputs[0].ctypes.data % 64 == 0
    assert mock.seen[0].headers["Accept-Encoding"] == "identity"


def test_an_encoded_refusal_is_decoded(mock, url, connect):
    body = refusal(401, "unauthorized").partition(b"\r\n\r\n")[2]
    mock.script = [reply(401, gzip.compress(body), Content_Encoding="gzip")]
    with pytest.raises(errors.Unauthorized, match=r"^as the server put it"):
        connect(url).run(JOBS)


@pytest.mark.parametrize("encoding", ["gzip", "br", "zstd", "rot13"])
def test_a_reply_that_cannot_be_decoded_names_its_encoding(mock, url, connect, encoding):
    mock.script = [reply(200, answer(JOBS), Content_Encoding=encoding)]
    with pytest.raises(errors.BadResponse, match=f"Content-Encoding.*{encoding}"):
        connect(url).run(JOBS)
    assert len(mock.seen) == 1


@functools.cache
def four_gibibytes_of_zeros():
    """As gzip, in which a block that follows a full flush can be repeated."""
    stream = zlib.compressobj(9, wbits=31)
    first, later = (stream.compress(bytes(MIB)) + stream.flush(zlib.Z_FULL_FLUSH) for _ in "12")
    return first + later * 4095


@pytest.mark.parametrize(
    ("status", "layers", "text"),
    [(200, 1, f"at most {1 << 30}"), (500, 1, f"at most {MIB}"), (200, 2, "gzip, gzip")],
)
def test_an_encoding_cannot_get_a_reply_past_its_limit(mock, url, connect, status, layers, text):
    body = four_gibibytes_of_zeros()
    body = gzip.compress(body) if layers == 2 else body
    body = body if status == 200 else body[: MIB // 2]
    mock.script = [reply(status, body, Content_Encoding=", ".join(["gzip"] * layers))]
    executor = connect(url)

    def call():
        with pytest.raises(errors.BadResponse, match=text):
            executor.run(JOBS)

    assert peak_bytes(call) < 32 * MIB


@pytest.mark.parametrize("other", ["Content-Length: 3", "Transfer-Encoding: chunked"])
def test_conflicting_lengths_are_refused(mock, url, connect, other):
    body = answer(JOBS)
    size = len(body)
    if "chunked" in other:
        body = b"%x\r\n%b\r\n0\r\n\r\n" % (size, body)
    mock.script = [f"HTTP/1.1 200 OK\r\n{other}\r\nContent-Length: {size}\r\n\r\n".encode() + body]
    with pytest.raises(errors.BadResponse, match="Content-Length"):
        connect(url).run(JOBS)
    assert len(mock.seen) == 1


@pytest.mark.parametrize("mark", "/#")
def test_a_password_that_ends_the_host_early_is_neither_sent_nor_shown(mock, connect, mark):
    # The user's name and the start of the password read as the mock's host and port.
    url = f"{mock.url}{mark}secret@box"
    mock.script = [reply(404)]
    with pytest.raises(errors.OpwireError) as caught:
        connect(url).run(JOBS)
    shown = "".join(traceback.format_exception(caught.value))
    assert "secret" not in shown
    assert mock.url.rpartition(":")[2] not in str(caught.value)
    assert "%2F" in shown
    assert not mock.connections


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_proxy_that_wants_credentials_is_asked_once(mock, connect, pauses, monkeypatch, scheme):
    monkeypatch.setenv(f"{scheme.upper()}_PROXY", mock.url.replace("//", "//me:secret@"))
    mock.script = [reply(407, PAGE)] * 9
    with pytest.raises(errors.OpwireError) as caught:
        connect(f"{scheme}://far.invalid").run(JOBS)
    assert (len(mock.seen), pauses) == (1, [])
    assert type(caught.value) is errors.Unauthorized
    assert caught.match("proxy.*credentials.*407")
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(("status", "attempts"), [(403, 1), (502, 3), (504, 3)])
def test_a_refused_tunnel_is_retried_if_that_can_help(
    mock, connect, pauses, monkeypatch, status, attempts
):
    monkeypatch.setenv("HTTPS_PROXY", mock.url)
    mock.script = [reply(status)] * 9
    with pytest.raises(errors.Unreachable, match=f"proxy.*{status}"):
        connect("https://far.invalid", retries=2).run(JOBS)
    assert len(mock.seen) == attempts


def test_a_rate_limit_is_waited_for(mock, url, connect, pauses):
    mock.script = [reply(429, PAGE, Retry_After=7)]
    assert_negated(JOBS, connect(url).run(JOBS))
    assert 7 < pauses[0] < 7.1
    mock.script = [reply(429, PAGE)] * 9
    with pytest.raises(errors.Busy, match="429"):
        connect(url, retries=2).run(JOBS)
    assert len(mock.seen) == 2 + 3


@pytest.mark.parametrize("status", [504, 524, 598, 599])
def test_jobs_are_not_sent_again_after_a_proxys_timeout(mock, url, connect, pauses, status):
    mock.script = [reply(status, PAGE)]
    with pytest.raises(errors.Timeout, match=f"{status}.*may still be running.*proxy's timeout"):
        connect(url).run(JOBS)
    assert (len(mock.seen), pauses) == (1, [])


@pytest.fixture
def after(monkeypatch):
    """Makes a step of a script that seems to take `seconds`, sends `data` and hangs up."""
    clock = SimpleNamespace(monotonic=lambda: clock.now, now=0.0, time=time.time)
    monkeypatch.setattr(session, "time", clock)
    monkeypatch.setattr(transport, "time", clock)

    def step(seconds, data=b""):
        def wait(sock):
            clock.now += seconds
            sock.sendall(data)

        return wait

    return step


def closing(status):
    return reply(status, PAGE, Connection="close")


def test_the_error_says_how_long_the_proxy_waits(mock, connect, after):
    mock.script = [after(60, closing(504))]
    with pytest.raises(errors.Timeout, match="HTTP status 504 after 60 s"):
        connect(mock.url).run(JOBS)


@pytest.mark.parametrize("data", [b"", closing(502), closing(503)], ids=["hang-up", "502", "503"])
def test_a_timeout_with_no_status_of_its_own_is_known_by_its_time(
    mock, url, connect, pauses, after, data
):
    executor = connect(url)
    executor.run(JOBS)
    mock.script = [after(31, data), after(30, data)]
    with pytest.raises(errors.Timeout, match=r"twice after 30 s.*raise the proxy's timeout"):
        executor.run(JOBS)
    assert len(mock.seen) == 1 + 2


def test_a_late_408_on_a_kept_connection_is_not_sent_again(mock, connect, after):
    executor = connect(mock.url)
    executor.run(JOBS)
    mock.script = [after(300, closing(408))]
    with pytest.raises(errors.Timeout, match="408"):
        executor.run(JOBS)
    assert len(mock.seen) == 1 + 1


def test_servers_that_die_or_stop_under_long_jobs_are_no_timeout(mock, url, connect, pauses, after):
    stopping = refusal(503, "busy", Connection="close")
    mock.script = [after(40, closing(502)), after(20), after(60, stopping), after(60, stopping)]
    assert_negated(JOBS, connect(url).run(JOBS))


def test_a_request_with_no_jobs_is_sent_again_after_a_proxys_timeout(mock, connect, pauses):
    executor = connect(mock.url)
    mock.script = [reply(504, PAGE)]
    assert executor.info()["limits"]
    mock.script = [reply(504, PAGE)]
    assert executor.device.name == "mock"
    assert len(pauses) == 2


@pytest.mark.parametrize(
    "page", [reply(200, PAGE), reply(200, b"Sign in", Content_Type="Text/HTML; charset=utf-8")]
)
def test_a_login_page_is_called_one(mock, url, connect, page):
    mock.script = [page, page]
    with pytest.raises(errors.BadResponse, match=r"HTML page.*login.*Sign in"):
        connect(url).run(JOBS)
    with pytest.raises(errors.BadResponse, match=r"HTML page.*login.*Sign in"):
        connect(url).info()
    assert len(mock.seen) == 2
