"""Turns what went wrong with a request into an error, and says whether to try again."""

import math
import re
import ssl
from typing import NamedTuple

import httpx
import msgspec

from opwire_kernels.errors import (
    BadResponse,
    Busy,
    OpwireError,
    Timeout,
    TooLarge,
    Unauthorized,
    Unreachable,
    brief,
    from_code,
)
from opwire_kernels.wire import forms

from .senders import Reply
from .transport import PROMPT_SECONDS

_RETRIED = (429, 502, 503)
# With these a proxy says that it stopped waiting for the server, which may still be at work.
_PROXY_TIMEOUTS = (504, 524, 598, 599)
# This is what a proxy in front of the server means by a status, where the body is not ours.
_BY_STATUS = {
    401: Unauthorized,
    408: Timeout,
    413: TooLarge,
    429: Busy,
    502: Unreachable,
    503: Busy,
    **dict.fromkeys(_PROXY_TIMEOUTS, Unreachable),
}
_HTML = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|!--)", re.IGNORECASE)
# httpx tells a connection that closed early from bytes that are not HTTP only in its message.
_CLOSED_EARLY = re.compile("Server disconnected|peer (unexpectedly )?closed connection")
_CLOSED_TLS = (ssl.SSLEOFError, ssl.SSLZeroReturnError, ssl.SSLSyscallError)


class FailedAttempt(NamedTuple):
    error: OpwireError
    may_retry: bool = False
    is_cut: bool = False
    """Whether the request was sent, and its answer was lost on the way."""


class CutTimes:
    """Knows a timeout that has no status of its own, by its ending two attempts equally late.

    Some proxies then send 502 or 503, or hang up. So they do when a server dies, and then
    another server may take the jobs, so one such failure is not enough to give up on.
    """

    def __init__(self, server: str) -> None:
        self._server = server
        self._earlier: list[float] = []

    def judged(self, failure: FailedAttempt, seconds: float) -> FailedAttempt:
        if not failure.is_cut or seconds < PROMPT_SECONDS:
            return failure
        if any(math.isclose(seconds, earlier, rel_tol=0.1) for earlier in self._earlier):
            return _proxy_timeout(self._server, f"the call was cut off twice after {seconds:.0f} s")
        self._earlier.append(seconds)
        return failure


class _RefusalForm(msgspec.Struct):
    error: forms.ErrorForm


def from_reply(reply: Reply, server: str, has_jobs: bool, seconds: float) -> FailedAttempt | None:
    """The failure that `reply` tells of, or None if it is an answer."""
    status = reply.status
    if status == 200:
        return _web_page(reply, server)
    if status == 407:
        return _proxy_wants_credentials(server)
    if status in _PROXY_TIMEOUTS and has_jobs:
        return _proxy_timeout(server, f"HTTP status {status} after {seconds:.0f} s")
    may_retry = status in _RETRIED + _PROXY_TIMEOUTS
    if own := _own_refusal(reply):
        return FailedAttempt(own, may_retry)
    return FailedAttempt(_foreign_refusal(reply, server), may_retry, is_cut=status in (502, 503))


def from_exception(
    error: Exception, server: str, timeout: httpx.Timeout, attempts: int
) -> FailedAttempt:
    """The failure of a request that got no whole reply."""
    if isinstance(error, BadResponse):
        return FailedAttempt(bad_response(server, error.message))
    if isinstance(error, httpx.InvalidURL):
        return FailedAttempt(bad_response(server, "it redirects to something that is no URL"))
    if isinstance(error, httpx.RemoteProtocolError) and not _CLOSED_EARLY.match(str(error)):
        return FailedAttempt(bad_response(server, f"expected HTTP: {str(error)[:200]}"))
    if isinstance(error, httpx.ReadTimeout | httpx.WriteTimeout) and timeout.read:
        # A slow job would only be slow again.
        message = f"{server} was silent for {timeout.read:g} s; see `timeout=` of connect"
        return FailedAttempt(Timeout(message))
    if isinstance(error, httpx.ProxyError) and str(error).startswith("407"):
        return _proxy_wants_credentials(server)
    reason, may_retry = _why_unreachable(error, timeout)
    tries = f" in {attempts} attempts" if attempts > 1 else ""
    is_cut = isinstance(error, httpx.ReadError | httpx.RemoteProtocolError)
    return FailedAttempt(Unreachable(f"cannot reach {server}{tries}: {reason}"), may_retry, is_cut)


def bad_response(server: str, reason: str) -> OpwireError:
    return BadResponse(f"bad reply from {server}: {reason}")


def with_request_id(error: OpwireError, reply: Reply) -> OpwireError:
    """Gives `error` the reply's request id, which tracebacks show and `str` leaves out."""
    if request_id := reply.headers.get("x-request-id"):
        error.request_id = request_id
        error.add_note(f"request id: {request_id}")
    return error


def _why_unreachable(error: Exception, timeout: httpx.Timeout) -> tuple[str, bool]:
    """The cause with advice, and whether another attempt could succeed."""
    if isinstance(error, httpx.ProxyError):
        # The proxy refused a tunnel, so no job has been sent. The message starts with its status.
        passing = tuple(map(str, _RETRIED + _PROXY_TIMEOUTS))
        return f"the proxy answered {str(error)[:200]}", str(error).startswith(passing)
    advice = "is `opwire serve` running there?"
    if isinstance(error, httpx.ConnectTimeout):
        return f"no connection within {timeout.connect:g} s; {advice}", True
    cause = _system_error(error) if isinstance(error, httpx.NetworkError) else None
    if isinstance(cause, ssl.SSLCertVerificationError):
        advice = "pass its authority's certificate as `verify=`, or in SSL_CERT_FILE"
    elif isinstance(cause, ssl.SSLError):
        advice = "does it serve TLS?"
    may_retry = isinstance(cause, _CLOSED_TLS) or not isinstance(cause, ssl.SSLError)
    reason = (cause and cause.strerror) or str(error) or "the connection broke"
    return f"{reason}; {advice}", may_retry


def _system_error(error: BaseException | None) -> OSError | None:
    """The error of the socket or of TLS that httpx has wrapped."""
    while error is not None and not isinstance(error, OSError):
        error = error.__cause__ or error.__context__
    return error


def _proxy_timeout(server: str, sign: str) -> FailedAttempt:
    message = (
        f"a proxy timed out waiting for {server} ({sign}). The jobs may still be running, so they "
        "were not sent again; raise the proxy's timeout, or send less at once"
    )
    return FailedAttempt(Timeout(message))


def _proxy_wants_credentials(server: str) -> FailedAttempt:
    message = (
        f"cannot reach {server}: the proxy wants credentials (HTTP status 407); put "
        "user:password@ in its URL, or avoid it with NO_PROXY"
    )
    return FailedAttempt(Unauthorized(message))


def _web_page(reply: Reply, server: str) -> FailedAttempt | None:
    labelled = reply.headers.get("content-type", "").lower().startswith("text/html")
    if not (labelled or _HTML.match(reply.body[:1024])):
        return None
    reason = (
        "it is an HTML page, not an opwire response; a login portal may be in the way, or the URL "
        f"may be another site's: {brief(_text(reply), 200)}"
    )
    return FailedAttempt(bad_response(server, reason))


def _own_refusal(reply: Reply) -> OpwireError | None:
    try:
        refusal = msgspec.json.decode(reply.body, type=_RefusalForm).error
    except forms.MALFORMED:
        return None
    return from_code(refusal.code, refusal.message)


def _foreign_refusal(reply: Reply, server: str) -> OpwireError:
    detail = reply.headers.get("location") or _text(reply)
    return _BY_STATUS.get(reply.status, BadResponse)(
        f"{server} answered with HTTP status {reply.status}, and not as an opwire server "
        f"does: {brief(detail, 200)}"
    )


def _text(reply: Reply) -> str:
    return str(reply.body[:200], errors="replace")
