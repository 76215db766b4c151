"""uvicorn's connection, with the deadlines and bounds it lacks and a direct path for big bodies."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import (
    STATUS_LINE,
    HttpToolsProtocol,
    RequestResponseCycle,
)

from opwire_kernels.errors import Busy, InvalidRequest, OpwireError, Timeout

from ..admission import PATIENCE_SECONDS
from ..logs import log
from ..settings import Settings
from .readers import BodyReader, Reader
from .refusals import describe, new_request_id

EXTENSION = "opwire.connection"
"""The key under which a request's scope holds its `Connection`. Other hosts give none."""

_NOT_HTTP = "expected an HTTP/1.1 request, got bytes that are not one"
_MAX_HEADER_BYTES = 64 << 10
# A fast client keeps its socket ready, and the loop would serve nobody else meanwhile.
# All connections share this much in one turn of the loop.
_TURN_BYTES = 4 << 20
_LEAST_SHARE_BYTES = 128 << 10


class Connection(HttpToolsProtocol):
    def __init__(self, settings: Settings, **uvicorn: Any) -> None:
        super().__init__(**uvicorn)
        self._settings = settings
        self._header_timer: asyncio.TimerHandle | None = None
        self._write_timer: asyncio.TimerHandle | None = None
        self._header_bytes = 0
        self._unanswered: deque[RequestResponseCycle] = deque()
        """More than one if the client pipelines. uvicorn tells only the last of a disconnect."""
        self.active_at = time.monotonic()

    @property
    def idle(self) -> bool:
        """Whether no request is being served. One may be arriving."""
        return self.cycle is None or self.cycle.response_complete

    @property
    def has_whole_body(self) -> bool:
        return not self.cycle.more_body

    @property
    def turn_bytes(self) -> int:
        """How much it may move before the others get their turn."""
        return max(_TURN_BYTES // max(len(self.connections), 1), _LEAST_SHARE_BYTES)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if self.scheme == "http":
            transport.set_protocol(Reader(self))
        self._await_headers()
        if len(self.connections) > self._settings.max_connections:
            self._make_room()

    def connection_lost(self, exc: Exception | None) -> None:
        for timer in (self._header_timer, self._write_timer):
            if timer is not None:
                timer.cancel()
        self._abandon_requests()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self.active_at = time.monotonic()
        self._header_bytes += len(data)
        self._unset_keepalive_if_required()
        self._parse(data)
        if self._header_bytes > _MAX_HEADER_BYTES:
            self._refuse(InvalidRequest(f"expected at most {_MAX_HEADER_BYTES} bytes of headers"))
        elif self._header_timer is None and self.idle:
            self._await_headers()

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        self._header_bytes = 0
        if self._header_timer is not None:
            self._header_timer.cancel()
            self._header_timer = None
        self.scope["extensions"] = cast(Any, {EXTENSION: self})
        super().on_headers_complete()
        self._unanswered.append(self.cycle)

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def on_response_complete(self) -> None:
        self.active_at = time.monotonic()
        self._unanswered.popleft()
        super().on_response_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self.active_at = time.monotonic()
        # A little later than the application's own deadline, which says what happened.
        self._write_timer = self.loop.call_later(self._settings.transfer_timeout + 1, self.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._write_timer is not None:
            self._write_timer.cancel()

    def timeout_keep_alive_handler(self) -> None:
        # Closing would wait for ever for a client that has left the last bytes unread.
        if self.transport.get_write_buffer_size():
            self.abort()
        super().timeout_keep_alive_handler()

    def abort(self) -> None:
        """Drops the connection at once, with whatever has not been sent."""
        self.connections.discard(self)
        self._abandon_requests()
        self.transport.abort()

    def hold_head(self) -> None:
        """Keeps the response's head until its body starts, so that the client wakes once."""
        if self._unanswered:
            cycle = self._unanswered[0]
            cycle.transport = cast(Any, _HeadHolder(cycle))

    async def read_into(self, view: memoryview, moved: Callable[[int], None]) -> None:
        """Fills `view` with all the rest of the body, straight from the socket.

        Nothing may have been awaited since the last `receive`. Raises `ConnectionError`.
        """
        if self.transport.is_closing():
            raise ConnectionResetError
        reader = BodyReader(self, view, moved)
        self.transport.set_protocol(reader)
        self.flow.resume_reading()
        try:
            await reader.done
        finally:
            if not self.transport.is_closing():
                self.transport.set_protocol(Reader(self))
                self.transport.resume_reading()
                self._skip_parser(len(view) - reader.filled)

    def _parse(self, data: bytes) -> None:
        while data:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as offer:
                data = self._decline_upgrade(data[offer.args[0] :])
            except httptools.HttpParserError:
                self._refuse(InvalidRequest(_NOT_HTTP))
                return

    def _decline_upgrade(self, rest: bytes) -> bytes:
        """The request again without its offer, after which the parser takes no body.

        Java's client and `curl --http2` offer HTTP/2 like this, and go on if it is ignored.
        """
        method, version = self.parser.get_method(), self.parser.get_http_version()
        if method == b"CONNECT":
            self._refuse(InvalidRequest("expected a request for a route, got CONNECT"))
            return b""
        self.parser = httptools.HttpRequestParser(self)
        lines = [b"%s: %s\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        start = b"%s %s HTTP/%s\r\n" % (method, self.url, version.encode())
        return b"".join([start, *lines, b"\r\n", rest])

    def _abandon_requests(self) -> None:
        for cycle in self._unanswered:
            cycle.disconnected = True
            cycle.message_event.set()

    def _skip_parser(self, unread: int) -> None:
        """Replaces the parser, which still waits for the bytes that went past it."""
        if unread:
            self.parser = cast(Any, _Discarder())
            self.cycle.keep_alive = False
        else:
            self.parser = httptools.HttpRequestParser(self)
        self.cycle.more_body = False

    def _await_headers(self) -> None:
        timeout = self._settings.header_timeout
        error = Timeout(f"expected a request's headers within {timeout:g} s (--header-timeout)")
        self._header_timer = self.loop.call_later(timeout, self._refuse, error)

    def _is_expendable(self) -> bool:
        """Whether it is idle, is sending a body that was refused, or has stalled."""
        if self.idle or (self.cycle.more_body and self.cycle.response_started):
            return True
        awaits_client = self.cycle.more_body or self.flow.write_paused
        return awaits_client and time.monotonic() - self.active_at > PATIENCE_SECONDS

    def _make_room(self) -> None:
        others = [c for c in self.connections if isinstance(c, Connection) and c is not self]
        if spare := [connection for connection in others if connection._is_expendable()]:
            min(spare, key=lambda connection: connection.active_at).abort()
            return
        limit = self._settings.max_connections
        self._refuse(Busy(f"all {limit} connections are in use (--max-connections); try again"))

    def _refuse(self, error: OpwireError) -> None:
        """Answers in the application's place, unless that has begun to, and closes."""
        if self.transport.is_closing():
            return
        if not (self._unanswered and self._unanswered[0].response_started):
            request_id = new_request_id()
            status, headers, body = describe(error)
            headers += [(b"x-request-id", request_id.encode()), (b"connection", b"close")]
            lines = [b"%s: %s\r\n" % header for header in headers]
            self.transport.write(b"".join([STATUS_LINE[status], *lines, b"\r\n", body]))
            log(logging.INFO, "connection refused", request_id=request_id, cause=error.message)
        self._abandon_requests()
        self.transport.close()


class _HeadHolder:
    """Stands in for a response's transport for two writes, and makes them one."""

    def __init__(self, cycle: RequestResponseCycle) -> None:
        self._cycle = cycle
        self._transport = cycle.transport
        self._head = b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._head:
            self._head = data
            return
        self._cycle.transport = self._transport
        self._transport.writelines((self._head, data))


class _Discarder:
    def feed_data(self, data: bytes) -> None:
        pass
