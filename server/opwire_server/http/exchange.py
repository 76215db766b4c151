"""One request and its response."""

import asyncio
import contextlib
import re
import time
from collections.abc import Awaitable, Callable

from starlette.requests import HTTPConnection
from starlette.types import Message, Receive, Scope, Send

from opwire_kernels.errors import OpwireError

from .extension import EXTENSION, HostConnection
from .refusals import describe, new_request_id

# A proxy's id is kept, so that one search finds the request in both logs.
_is_request_id = re.compile(rb"[\w.-]{1,64}").fullmatch

# Most requests are answered sooner than this, and need no task to watch for a disconnect.
_WATCH_AFTER_SECONDS = 0.02


class ClientGone(Exception):
    """There is nobody left to answer."""


def body_message(body: bytes | memoryview, more: bool = False) -> Message:
    return {"type": "http.response.body", "body": body, "more_body": more}


class Exchange:
    """Wraps ASGI's `receive` and `send`, and keeps what the log and the metrics need to know."""

    KEY = "opwire.exchange"
    """The key under which the middleware puts it in the request's scope."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.started = time.perf_counter()
        self.method: str = scope["method"]
        self.path: str = scope["path"].removeprefix(scope.get("root_path", "").rstrip("/"))
        self.client: str | None = scope["client"][0] if scope.get("client") else None
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        offered = self.headers.get(b"x-request-id", b"")
        self.request_id = offered.decode() if _is_request_id(offered) else new_request_id()
        self.response_headers = [(b"x-request-id", self.request_id.encode())]
        """These are added to the response, whether it is an answer or a refusal."""
        self.connection: HostConnection | None = (scope.get("extensions") or {}).get(EXTENSION)
        self.is_direct = self.connection is not None and self.connection.is_plain
        """Whether bodies can move between the socket and an arena without a copy."""
        self.resources = contextlib.ExitStack()
        """What the request holds until its response is sent, or until it is refused."""
        self.status = 0
        self.bytes_in = self.bytes_out = 0
        self.body_read = False
        self.error: OpwireError | None = None
        self.device = ""
        self.validation = ""
        """What the request has the server judge, if it is an admitted validation."""
        self.job_counts: list[tuple[str, str, int]] = []
        """Each entry is an op, an outcome, and the number of jobs that had both."""
        self._receive = receive
        self._send = send

    @classmethod
    def of(cls, request: HTTPConnection) -> "Exchange":
        exchange: Exchange = request.scope[cls.KEY]
        return exchange

    async def receive(self) -> Message:
        message = await self._receive()
        self.bytes_in += len(message.get("body", b""))
        self.body_read = not message.get("more_body", False)
        return message

    async def read(self) -> bytes:
        """Gives the next part of the body, or raises `ClientGone`."""
        message = await self.receive()
        if message["type"] != "http.request":
            raise ClientGone
        body: bytes = message.get("body", b"")
        return body

    async def read_into(self, view: memoryview, moved: Callable[[int], None]) -> None:
        """Reads the rest of the body. It needs `is_direct`, and must follow a `read` at once."""
        assert self.connection is not None
        try:
            await self.connection.read_into(view, moved)
        except ConnectionError:
            raise ClientGone from None
        self.bytes_in += len(view)
        self.body_read = True

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message.get("headers", ()), *self.response_headers]
        else:
            self.bytes_out += len(message.get("body", b""))
        await self._send(message)

    def hang_up(self) -> None:
        """Drops the connection. Another host does so itself when a response is left unfinished."""
        if self.connection is not None:
            self.connection.abort()

    async def refuse(self, error: OpwireError, linger: float) -> None:
        """Answers with `error` at once, then discards the unread body for up to `linger` seconds.

        Many clients read only after sending everything, and closing on them would reset the
        connection and destroy the answer. If a response has already begun, this hangs up instead.
        """
        self.error = error
        if self.status:
            self.hang_up()
            return
        status, headers, body = describe(error)
        unread = not self.body_read and (
            b"transfer-encoding" in self.headers
            or self.headers.get(b"content-length", b"0") != b"0"
        )
        if unread:
            headers.append((b"connection", b"close"))
        await self.send({"type": "http.response.start", "status": status, "headers": headers})
        lingers = unread and status != 408
        await self.send(body_message(body, more=lingers))
        if lingers:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(linger):
                    while not self.body_read:
                        await self.receive()
            await self.send(body_message(b""))

    async def while_connected(self, work: Awaitable[None]) -> None:
        """Awaits `work`, or cancels it and raises `ClientGone`. The body must have been read."""
        task = asyncio.current_task()
        assert task is not None
        watchers: list[asyncio.Task[None]] = []

        async def watch() -> None:
            while (await self._receive())["type"] != "http.disconnect":
                pass
            task.cancel()

        timer = task.get_loop().call_later(
            _WATCH_AFTER_SECONDS, lambda: watchers.append(asyncio.create_task(watch()))
        )
        try:
            await work
        except asyncio.CancelledError:
            if watchers and watchers[0].done() and not task.uncancel():
                raise ClientGone from None
            raise
        finally:
            timer.cancel()
            for watcher in watchers:
                watcher.cancel()
