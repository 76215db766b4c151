"""Requests to one server, with retries."""

import email.utils
import random
import time
from typing import Any

import httpx
import msgspec

from opwire_kernels.errors import BadResponse, OpwireError
from opwire_kernels.wire import MEDIA_TYPE, RequestWriter, forms

from . import failures
from .bodies import RequestBody
from .options import ConnectOptions
from .senders import Reply, Sender

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 5.0
_LONGEST_RETRY_AFTER = 30.0

# The shared generator would disturb a seeded script, and make seeded clients retry in step.
_jitter = random.SystemRandom().uniform


class Session:
    """Gives a request's answer, or raises. A server keeps no state, so a retry is safe."""

    def __init__(self, options: ConnectOptions, sender: Sender) -> None:
        self._options = options
        self._sender = sender
        self._server = options.url
        if sender.is_proxied:
            self._server += " (through the environment's proxy)"
        self._execute_url = httpx.URL(f"{options.url}/v1/execute")
        self._extensions = {"timeout": options.timeout.as_dict()}

    async def get_json(self, route: str) -> dict[str, Any]:
        url, headers = self._options.url + route, self._options.headers
        request = httpx.Request("GET", url, headers=headers, extensions=self._extensions)
        reply = await self._answer(request, has_jobs=False)
        try:
            return msgspec.json.decode(reply.body, type=dict[str, Any])
        except forms.MALFORMED as error:
            reason = f"expected a JSON object from {route}: {forms.cause(error)}"
            raise self.bad_response(reason, reply) from None

    async def execute(self, jobs: RequestWriter) -> Reply:
        request = httpx.Request(
            "POST",
            self._execute_url,
            headers=self._options.headers,
            stream=RequestBody(jobs.chunks()),
            extensions=self._extensions,
        )
        request.headers["Content-Type"] = MEDIA_TYPE
        request.headers["Content-Length"] = str(jobs.nbytes)
        return await self._answer(request, has_jobs=jobs.count > 0)

    async def post(self, route: str, body: bytes) -> Reply:
        """Sends a request that sets work going, other than a batch of jobs."""
        url, headers = self._options.url + route, self._options.headers
        request = httpx.Request(
            "POST", url, headers=headers, content=body, extensions=self._extensions
        )
        request.headers["Content-Type"] = MEDIA_TYPE
        return await self._answer(request, has_jobs=True)

    def bad_response(self, reason: str, reply: Reply) -> OpwireError:
        return failures.with_request_id(failures.bad_response(self._server, reason), reply)

    async def _answer(self, request: httpx.Request, has_jobs: bool) -> Reply:
        attempts, cuts = 0, failures.CutTimes(self._server)
        while True:
            attempts += 1
            started = time.monotonic()
            try:
                reply = await self._sender.send(request)
            except (httpx.TransportError, httpx.InvalidURL, BadResponse) as error:
                timeout, wait = self._options.timeout, 0.0
                failure = failures.from_exception(error, self._server, timeout, attempts)
            else:
                seconds = time.monotonic() - started
                if not (refused := failures.from_reply(reply, self._server, has_jobs, seconds)):
                    return reply
                failure, wait = refused, _retry_after(reply)
                failures.with_request_id(failure.error, reply)
            if has_jobs:
                failure = cuts.judged(failure, time.monotonic() - started)
            if attempts > self._options.retries or not failure.may_retry:
                raise failure.error from None
            pause = min(_FIRST_PAUSE * 2 ** min(attempts - 1, 20), _LONGEST_PAUSE)
            await self._sender.sleep(wait + _jitter(pause / 2, pause))


def _retry_after(reply: Reply) -> float:
    """The seconds that the reply asks us to wait, given as a number or as a date."""
    text = reply.headers.get("retry-after", "0")
    try:
        date = email.utils.parsedate_tz(text)
        seconds = email.utils.mktime_tz(date) - time.time() if date else float(text)
    except (ValueError, OverflowError):
        return 0.0
    return min(seconds, _LONGEST_RETRY_AFTER) if seconds > 0 else 0.0
