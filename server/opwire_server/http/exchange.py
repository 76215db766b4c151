"""One request and its response."""

import asyncio
import contextlib
import re
import time
from collections.abc import Awaitable, Callable, Iterable

from starlette.types import Message, Receive, Scope, Send

from opwire_kernels.errors import OpwireError

from .connection import EXTENSION, Connection
from .refusals import describe, new_request_id

EXECUTE = "/v1/execute"

# A proxy's id is kept, so that one search finds the request in both logs.
_is_request_id = re.compile(rb"[\w.-]{1,64}").fullmatch

# Most requests are answered sooner than this, and never pay for a watcher.
_WATCH_AFTER_SECONDS = 0.02


class ClientGone(Exception):
    """There is nobody left to answer."""


class Exchange:
    """ASGI's `receive` and `send`, keeping what logs and metrics want to know."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.started = time.perf_counter()
        self.scope = scope
        self.path: str = scope["path"].removeprefix(scope.get("root_path", "").rstrip("/"))
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        offered = self.headers.get(b"x-request-id")
        self.request_id = (
            offered.decode() if offered and _is_request_id(offered) else new_request_id()
        )
        self.connection: Connection | None = (scope.get("extensions") or {}).get(EXTENSION)
        self.is_direct = self.connection is not None and self.connection.scheme == "http"
        """Whether the socket is ours and carries bodies as they are, so that views can be used."""
        self.status = 0
        self.bytes_in = self.bytes_out = 0
        self.body_read = False
        self.error: OpwireError | None = None
        self.device = ""
        self.tally: list[tuple[str, str, int]] = []
        self._receive = receive
        self._send = send

    async def receive(self) -> Message:
        message = await self._receive()
        self.bytes_in += len(message.get("body", b""))
        self.body_read = not message.get("more_body", False)
        return message

    async def read(self) -> bytes:
        """The next part of the body."""
        message = await self.receive()
        if message["type"] != "http.request":
            raise ClientGone
        body: bytes = message.get("body", b"")
        return body

    async def read_into(self, view: memoryview, moved: Callable[[int], None]) -> None:
        """All the rest of the body, right after a `read`, where `is_direct`."""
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
            tag = (b"x-request-id", self.request_id.encode())
            message["headers"] = [*message.get("headers", ()), tag]
        else:
            self.bytes_out += len(message.get("body", b""))
        await self._send(message)

    async def start(self, status: int, headers: Iterable[tuple[bytes, bytes]]) -> None:
        await self.send({"type": "http.response.start", "status": status, "headers": headers})

    async def write(self, body: bytes | memoryview, more: bool = False) -> None:
        await self.send({"type": "http.response.body", "body": body, "more_body": more})

    async def refuse(self, error: OpwireError, linger: float) -> None:
        """Answers with `error` at once, then discards the unread body for up to `linger` seconds.

        Many clients read only after sending everything, and closing on them would reset the
        connection and destroy the answer.
        """
        self.error = error
        status, headers, body = describe(error)
        if status == 405:
            headers.append((b"allow", b"POST" if self.path == EXECUTE else b"GET, HEAD"))
        unread = not self.body_read and (
            b"transfer-encoding" in self.headers
            or self.headers.get(b"content-length", b"0") != b"0"
        )
        if unread:
            headers.append((b"connection", b"close"))
        await self.start(status, headers)
        if not unread or status == 408:
            await self.write(body)
            return
        await self.write(body, more=True)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(linger):
                while not self.body_read:
                    await self.receive()
        await self.write(b"")

    async def while_connected(self, work: Awaitable[None]) -> None:
        """Awaits `work`, or cancels it and raises `ClientGone`. For after the body is read."""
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
