"""The httpx transport for connections that pass no proxy.

httpx's own transports copy a reply several times, in pieces of 64 KiB, and finish an upload that
the server has already refused. This one reads a reply straight into the buffer that its results
will view, and stops uploading when a reply comes.
"""

import asyncio
import contextlib
import http.client
import io
import os
import selectors
import socket
import ssl
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import httpx

from opwire_kernels.errors import BadResponse, brief
from opwire_kernels.wire import VIEW_BYTES, Chunk

from .bodies import ReplyBody

# This is well under a server's keep-alive time, so that both ends do not expire at once.
IDLE_SECONDS = 30.0
IDLE_CONNECTIONS = 64
# A request that fails later than this may have been under way on the server.
PROMPT_SECONDS = 5.0

_NO_BYTES = httpx.ByteStream(b"")
# `poll` is the cheapest way to wait once, and Windows has only `select`.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
# Each idle socket goes with the process that opened it and the time of its last use.
_IdleSockets = deque[tuple[socket.socket, int, float]]


class _Cancellation:
    """Lets another thread hang up the socket that a request is using."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._socket: socket.socket | None = None
        self._cancelled = False

    def watch(self, sock: socket.socket | None) -> None:
        with self._lock:
            if self._cancelled:
                raise ConnectionAbortedError("the call was cancelled")
            self._socket = sock

    def cancel(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            self._cancelled = True
            if self._socket:
                # `SSLSocket.shutdown` would also drop the TLS state that the other thread uses.
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)


class DirectTransport(httpx.BaseTransport):
    """Gives a response whose whole body is in its `body` extension, as a `ReplyBody`.

    It is safe in threads and across `fork`, with no lock, because a deque's ends are atomic.
    """

    def __init__(self, tls: ssl.SSLContext) -> None:
        self._tls = tls
        self._idle: _IdleSockets = deque()
        weakref.finalize(self, _close_all, self._idle)

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        try:
            if (sock := self._take_idle()) and (response := self._reuse(sock, request)):
                return response
            return self._exchange(self._connect(request), request)
        except OSError as error:
            # The system's own timeouts have an errno, and mean that the connection is dead.
            silent = isinstance(error, TimeoutError) and error.errno is None
            raise (httpx.ReadTimeout if silent else httpx.ReadError)(str(error)) from error
        except http.client.IncompleteRead:
            raise httpx.ReadError("the connection closed before the reply was complete") from None
        except http.client.HTTPException as error:
            raise httpx.RemoteProtocolError(brief(str(error))) from None

    def close(self) -> None:
        _close_all(self._idle)

    def _take_idle(self) -> socket.socket | None:
        with contextlib.suppress(IndexError):
            while True:
                sock, process, last_used = self._idle.pop()
                recent = time.monotonic() - last_used < IDLE_SECONDS
                if process == os.getpid() and recent and _is_quiet(sock):
                    return sock
                sock.close()
        return None

    def _connect(self, request: httpx.Request) -> socket.socket:
        url, secure = request.url, request.url.scheme == "https"
        host, port = url.raw_host.decode(), url.port or (443 if secure else 80)
        try:
            sock = socket.create_connection((host, port), request.extensions["timeout"]["connect"])
            _tune(sock)
            return self._tls.wrap_socket(sock, server_hostname=host) if secure else sock
        except TimeoutError as error:
            raise httpx.ConnectTimeout(str(error)) from error
        except OSError as error:
            raise httpx.ConnectError(str(error)) from error

    def _reuse(self, sock: socket.socket, request: httpx.Request) -> httpx.Response | None:
        """Gives None if the server was just closing the connection as idle, with or without a 408.

        That is no failure, so the request goes again on a new connection.
        """
        late = time.monotonic() + PROMPT_SECONDS
        try:
            response = self._exchange(sock, request)
        except http.client.RemoteDisconnected:
            if time.monotonic() > late:
                raise
            return None
        return response if response.status_code != 408 or time.monotonic() > late else None

    def _exchange(self, sock: socket.socket, request: httpx.Request) -> httpx.Response:
        cancellation = request.extensions.get("cancellation") or _Cancellation()
        try:
            cancellation.watch(sock)
            with _ResponseReader(sock) as reader:
                complete = _upload(sock, request, reader)
                sock.settimeout(request.extensions["timeout"]["read"])
                response = reader.read_response()
            cancellation.watch(None)
        except BaseException:
            # Closing after an interrupt is also what tells the server to drop the work.
            sock.close()
            raise
        if complete and not reader.will_close and len(self._idle) < IDLE_CONNECTIONS:
            self._idle.append((sock, os.getpid(), time.monotonic()))
        else:
            sock.close()
        return response


class ThreadedTransport(httpx.AsyncBaseTransport):
    """Runs a `DirectTransport` in threads, for asyncio. Cancelling a request hangs up.

    asyncio's own streams discard a refusal that is followed by a reset in the middle of an
    upload, and their connections cannot outlive an event loop.
    """

    def __init__(self, direct: DirectTransport, threads: int) -> None:
        self._direct = direct
        self._threads = ThreadPoolExecutor(threads, "opwire")

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        request.extensions["cancellation"] = cancellation = _Cancellation()
        loop = asyncio.get_running_loop()
        try:
            return await loop.run_in_executor(self._threads, self._direct.handle_request, request)
        except asyncio.CancelledError:
            cancellation.cancel()
            raise


class _WholeLines(io.BufferedReader):
    """`http.client` takes the end of a connection for the end of a line, and of the head."""

    def readline(self, size: int | None = -1, /) -> bytes:
        line = super().readline(size)
        if not line.endswith(b"\n") and len(line) != size:
            raise http.client.IncompleteRead(line)
        return line


class _ResponseReader(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket) -> None:
        super().__init__(sock)
        self.fp = _WholeLines(self.fp.detach())

    def read_response(self) -> httpx.Response:
        try:
            if not self.fp.peek(1):
                raise ConnectionResetError("the connection closed with no reply")
        except (ConnectionError, ssl.SSLEOFError) as error:
            raise http.client.RemoteDisconnected(str(error)) from error
        self.begin()
        while self.status < 200:
            # `begin` skips only the 100 among the interim replies.
            self.headers = None  # type: ignore[assignment]
            self.begin()
        headers = httpx.Headers(self.headers.items(), "latin-1")
        body = ReplyBody(self.status, headers)
        if body.unfilled is None:
            while piece := self.read1(64 << 10):
                body.add(piece)
        elif self.readinto(body.unfilled) < len(body.unfilled):
            raise http.client.IncompleteRead(b"")
        response = httpx.Response(self.status, stream=_NO_BYTES, extensions={"body": body})
        response.headers = headers
        return response

    def _read_next_chunk_size(self) -> Any:
        """Left alone, `http.client` takes a negative size, and calls other bad ones a cut reply."""
        if (start := self.fp.peek(1)[:1]) not in b"0123456789abcdefABCDEF":
            raise BadResponse(
                f"expected the size of a chunk, got {start!r}; is a chunk longer than it says?"
            )
        return super()._read_next_chunk_size()  # type: ignore[misc]


def _packets(request: httpx.Request) -> Iterator[Chunk]:
    """The request's head and body. A small request is one packet, which wakes the server once."""
    start = b"%b %b HTTP/1.1" % (request.method.encode(), request.url.raw_path)
    head = b"\r\n".join([start, *map(b": ".join, request.headers.raw), b"", b""])
    assert isinstance(request.stream, httpx.SyncByteStream)
    pieces = iter(request.stream)
    first = next(pieces, b"")
    yield from [head + first] if len(first) < VIEW_BYTES else [head, first]
    yield from pieces


def _upload(sock: socket.socket, request: httpx.Request, reader: _ResponseReader) -> bool:
    """Sends the request until a reply comes or the server hangs up. Tells whether all was sent."""
    timeout = request.extensions["timeout"]["write"]
    events = selectors.EVENT_READ | selectors.EVENT_WRITE
    sock.setblocking(False)
    # A server that hangs up on a refused upload has said why, and its reply can still be read.
    with contextlib.suppress(ConnectionError, ssl.SSLError):
        for packet in _packets(request):
            rest = memoryview(packet)
            while rest:
                with contextlib.suppress(*_WOULD_BLOCK):
                    rest = rest[sock.send(rest) :]
                    continue
                if _wait(sock, events, timeout) & selectors.EVENT_READ:
                    # TLS has messages of its own, which leave nothing to read.
                    with contextlib.suppress(*_WOULD_BLOCK):
                        if not reader.fp.peek(1).startswith(b"HTTP/1.1 1"):
                            return False
                        events = selectors.EVENT_WRITE
        return True
    return False


def _wait(sock: socket.socket, events: int, timeout: float | None) -> int:
    with _Selector() as selector:
        selector.register(sock, events)
        for _, ready in selector.select(timeout):
            return ready
    raise TimeoutError("timed out")


def _is_quiet(sock: socket.socket) -> bool:
    """Whether it is still open, with no stray bytes that could pass for the next reply."""
    try:
        sock.setblocking(False)
        sock.recv(1)
    except OSError as error:
        return isinstance(error, _WOULD_BLOCK)
    return False


def _tune(sock: socket.socket) -> None:
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # A long job is silent. Probes keep NAT tables open for it, and notice a vanished host.
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in (("TCP_KEEPIDLE", 30), ("TCP_KEEPINTVL", 10), ("TCP_KEEPCNT", 3)):
        if hasattr(socket, name):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def _close_all(idle: _IdleSockets) -> None:
    with contextlib.suppress(IndexError):
        while True:
            idle.pop()[0].close()
