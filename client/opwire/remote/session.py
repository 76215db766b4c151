"""Requests to one server, with retries, and its refusals as exceptions."""

import email.utils
import random
import ssl
import time
from collections.abc import Sequence
from typing import Any

import msgspec

from opwire_kernels.errors import (
    BadResponse,
    Busy,
    InvalidArgument,
    OpwireError,
    Timeout,
    TooLarge,
    Unauthorized,
    Unreachable,
    brief,
    from_code,
)
from opwire_kernels.wire import VIEW_BYTES, Chunk, forms

from .connection import Reply
from .endpoint import Endpoint
from .pool import Pool
from .waiting import Waiter

FIRST_PAUSE = 0.05
LONGEST_PAUSE = 5.0
LONGEST_RETRY_AFTER = 30.0

_RETRIED = (502, 503, 504)
# What a proxy in front of the server means by a status, where the body is not one of ours.
_BY_STATUS = {
    401: Unauthorized,
    408: Timeout,
    413: TooLarge,
    502: Unreachable,
    503: Busy,
    504: Unreachable,
}
# Not the shared generator: that would disturb a seeded script, and seeded clients would retry
# in step.
_jitter = random.SystemRandom().uniform


class _Refusal(msgspec.Struct):
    error: forms.ErrorForm


class Session:
    """Any request may be sent twice, since a server keeps nothing between them."""

    def __init__(
        self, endpoint: Endpoint, waiter: Waiter, timeout: float | None, retries: int
    ) -> None:
        if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
            raise InvalidArgument(f"expected a timeout above 0 s or None, got {brief(timeout)}")
        if not isinstance(retries, int) or retries < 0:
            raise InvalidArgument(f"expected 0 or more retries, got {brief(retries)}")
        self.endpoint = endpoint
        self._waiter = waiter
        # `poll` takes its milliseconds in 32 bits.
        self._timeout = None if timeout is None or timeout > 2e6 else timeout
        self._retries = retries
        self._pool = Pool(endpoint, waiter, self._timeout)

    def close(self) -> None:
        self._pool.close()

    async def get_json(self, route: str) -> dict[str, Any]:
        reply = await self._request([self.endpoint.head(route, None)])
        try:
            return msgspec.json.decode(reply.body, type=dict[str, Any])
        except forms.MALFORMED as error:
            reason = f"expected a JSON object from {route}: {forms.cause(error)}"
            raise self.bad_response(reason, reply) from None

    async def post(self, route: str, body: Sequence[Chunk], length: int) -> Reply:
        """The reply, if it is a 200; anything else raises."""
        head = self.endpoint.head(route, length)
        if len(body[0]) < VIEW_BYTES:
            # A small call is one packet, and wakes the server once.
            return await self._request([head + body[0], *body[1:]])
        return await self._request([head, *body])

    def bad_response(self, reason: str, reply: Reply | None = None) -> OpwireError:
        error = BadResponse(f"bad reply from {self.endpoint.label}: {reason}")
        return identified(error, reply) if reply else error

    async def _request(self, request: Sequence[Chunk]) -> Reply:
        attempts = 0
        while True:
            attempts += 1
            last = attempts > self._retries
            try:
                reply = await self._pool.exchange(request)
            except BadResponse as error:
                raise self.bad_response(error.message) from None
            except OSError as error:
                if last or not _may_pass(error):
                    raise self._failure(error, attempts) from None
                at_least = 0.0
            else:
                if reply.status == 200:
                    return reply
                if last or reply.status not in _RETRIED:
                    raise identified(self._refusal(reply), reply)
                at_least = _retry_after(reply)
            pause = min(FIRST_PAUSE * 2 ** min(attempts - 1, 20), LONGEST_PAUSE)
            await self._waiter.sleep(at_least + _jitter(pause / 2, pause))

    def _failure(self, error: OSError, attempts: int) -> OpwireError:
        where = self.endpoint.label
        if _is_our_timeout(error):
            return Timeout(f"{where} was silent for {self._timeout:g} s; see `timeout=` of connect")
        if isinstance(error, ssl.SSLCertVerificationError):
            advice = "pass its authority's certificate as `verify=`, or in SSL_CERT_FILE"
        elif isinstance(error, ssl.SSLError):
            advice = "does it serve TLS?"
        else:
            advice = "is `opwire serve` running there?"
        tries = f" in {attempts} attempts" if attempts > 1 else ""
        return Unreachable(f"cannot reach {where}{tries}: {error.strerror or error}; {advice}")

    def _refusal(self, reply: Reply) -> OpwireError:
        try:
            refusal = msgspec.json.decode(reply.body, type=_Refusal).error
        except forms.MALFORMED:
            pass
        else:
            return from_code(refusal.code, refusal.message)
        detail = reply.headers.get("location") or str(reply.body[:200], errors="replace")
        kind = _BY_STATUS.get(reply.status, BadResponse)
        return kind(
            f"{self.endpoint.label} answered with HTTP status {reply.status}, and not as an opwire "
            f"server does: {brief(detail, 200)}"
        )


def identified(error: OpwireError, reply: Reply) -> OpwireError:
    """`error` with the reply's request id, which tracebacks show and `str` leaves out."""
    if request_id := reply.headers.get("x-request-id"):
        error.request_id = request_id
        error.add_note(f"request id: {request_id}")
    return error


def _is_our_timeout(error: OSError) -> bool:
    """The system's own timeouts have an errno, and mean that the connection is dead."""
    return isinstance(error, TimeoutError) and error.errno is None


def _may_pass(error: OSError) -> bool:
    """Whether trying again could help. A slow job would only be slow again."""
    if isinstance(error, ssl.SSLError):
        return isinstance(error, ssl.SSLEOFError | ssl.SSLZeroReturnError | ssl.SSLSyscallError)
    return not _is_our_timeout(error)


def _retry_after(reply: Reply) -> float:
    """The seconds that the reply asks us to wait, given as a number or as a date."""
    text = reply.headers.get("retry-after", "0")
    try:
        date = email.utils.parsedate_tz(text)
        seconds = email.utils.mktime_tz(date) - time.time() if date else float(text)
    except (ValueError, OverflowError):
        return 0.0
    return min(seconds, LONGEST_RETRY_AFTER) if seconds > 0 else 0.0
