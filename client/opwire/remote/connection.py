"""One HTTP/1.1 connection.

HTTP libraries hand a body over in pieces of their own, and spend longer on a small call than
the server does. This sends tensors from where they lie and reads a reply straight into the
buffer that its results will view.
"""

import contextlib
import errno
import os
import re
import socket
import ssl
from collections.abc import Sequence
from typing import Any, NamedTuple

from opwire_kernels.errors import BadResponse, brief
from opwire_kernels.wire import Chunk

from .buffers import allocate
from .endpoint import Endpoint
from .waiting import Waiter

CONNECT_SECONDS = 5.0

_LINE_BYTES = 64 << 10
_REFUSAL_BYTES = 1 << 20
_SEND_BYTES = 4 << 20
_NOT_YET = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_STATUS_LINE = re.compile(r"HTTP/1\.([01]) (\d{3})\b", re.ASCII)
_CHUNK_SIZE = re.compile(rb"([0-9a-fA-F]{1,15})\s*(;|$)")


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    """By lower-case name."""
    body: memoryview
    """Aligned and writable, and not used again while any view of it lives."""


class Connection:
    """Failures of the network raise `OSError`; a reply that is not HTTP, `BadResponse`."""

    def __init__(self, sock: socket.socket, waiter: Waiter, timeout: float | None) -> None:
        self._socket = sock
        self._waiter = waiter
        self._timeout = timeout
        self._unread = b""
        self.reusable = False
        """Whether the last exchange ended cleanly and the server will take another."""
        self.answered = False
        """Whether any of a reply to the last request has come."""

    @classmethod
    async def open(cls, endpoint: Endpoint, waiter: Waiter, timeout: float | None) -> "Connection":
        patience = min(timeout or CONNECT_SECONDS, CONNECT_SECONDS)
        try:
            connection = cls(await _connect(endpoint, waiter, patience), waiter, patience)
            try:
                await connection._secure(endpoint)
            except BaseException:
                connection.close()
                raise
        except TimeoutError:
            raise ConnectionError(f"no connection within {patience:g} s") from None
        connection._timeout = timeout
        return connection

    def close(self) -> None:
        self._socket.close()

    def is_quiet(self) -> bool:
        """Whether it is still open, with no stray bytes that could pass for the next reply."""
        try:
            self._take()
        except OSError:
            return False
        return not self._unread

    async def _secure(self, endpoint: Endpoint) -> None:
        if endpoint.tunnel:
            await self._send([endpoint.tunnel])
            status, _ = await self._read_head()
            if status != 200:
                raise ConnectionError(f"the proxy answered {status}")
        if not endpoint.tls:
            return
        self._socket = secured = endpoint.tls.wrap_socket(
            self._socket, server_hostname=endpoint.host, do_handshake_on_connect=False
        )
        while True:
            try:
                return secured.do_handshake()
            except ssl.SSLWantReadError:
                await self._waiter.ready(secured, self._timeout, read=True)
            except ssl.SSLWantWriteError:
                await self._waiter.ready(secured, self._timeout, write=True)

    async def exchange(self, request: Sequence[Chunk]) -> Reply:
        """Send a request, head included, and read its reply."""
        self.answered = self.reusable = False
        try:
            complete = await self._send(request)
        except (ConnectionError, ssl.SSLError):
            # A server that refuses a request may hang up before its end, but has said why.
            complete = False
        status, headers = await self._read_head()
        body = await self._read_body(status, headers)
        closing = "close" in headers.get("connection", "").lower()
        self.reusable = complete and not closing
        return Reply(status, headers, body)

    async def _send(self, chunks: Sequence[Chunk]) -> bool:
        """Whether all was sent: it stops when a reply comes early."""
        for chunk in chunks:
            rest = memoryview(chunk)
            while True:
                with contextlib.suppress(*_NOT_YET):
                    rest = rest[self._socket.send(rest[:_SEND_BYTES]) :]
                if not rest:
                    break
                await self._waiter.ready(self._socket, self._timeout, read=True, write=True)
                self._take()
                if self._unread and not b"HTTP/1.1 1".startswith(self._unread[:10]):
                    return False
        return True

    async def _readable(self) -> None:
        # Even when bytes are known to have come, so that a long download shares an event loop.
        if not (isinstance(self._socket, ssl.SSLSocket) and self._socket.pending()):
            await self._waiter.ready(self._socket, self._timeout, read=True)

    def _take(self) -> None:
        """Add what has come, if anything, to the unread bytes."""
        try:
            data = self._socket.recv(_LINE_BYTES)
        except _NOT_YET:
            return
        if not data:
            raise _HungUp
        if len(self._unread) > _LINE_BYTES:
            raise BadResponse(f"expected HTTP, got {brief(self._unread)} and no end of line")
        self._unread += data
        self.answered = True

    async def _read_until(self, end: bytes, start: bytes = b"") -> bytes:
        while end not in self._unread:
            if not start.startswith(self._unread[: len(start)]):
                raise BadResponse(f"expected HTTP, got {brief(self._unread)}")
            await self._readable()
            self._take()
        text, _, self._unread = self._unread.partition(end)
        return text

    async def _read_exactly(self, size: int) -> memoryview:
        buffer = allocate(size)
        filled = min(size, len(self._unread))
        buffer[:filled], self._unread = self._unread[:filled], self._unread[filled:]
        while filled < size:
            await self._readable()
            try:
                count = self._socket.recv_into(buffer[filled:])
            except _NOT_YET:
                continue
            if not count:
                raise _HungUp
            filled += count
        return buffer

    async def _read_head(self) -> tuple[int, dict[str, str]]:
        status = 100
        while status < 200:
            head = await self._read_until(b"\r\n\r\n", start=b"HTTP/1.")
            first, *lines = head.decode("latin-1").split("\r\n")
            if not (match := _STATUS_LINE.match(first)):
                raise BadResponse(f"expected HTTP, got {brief(first)}")
            status = int(match[2])
        headers = {"connection": "close"} if match and match[1] == "0" else {}
        for line in lines:
            name, _, value = line.partition(":")
            headers[name.lower()] = value.strip()
        return status, headers

    async def _read_body(self, status: int, headers: dict[str, str]) -> memoryview:
        limit = 1 << 62 if status == 200 else _REFUSAL_BYTES
        length = "0" if status in (204, 304) else headers.get("content-length")
        if "chunked" in headers.get("transfer-encoding", "").lower():
            return await self._read_chunked(limit)
        if length is None:
            headers["connection"] = "close"
            return await self._read_to_end(limit)
        if not (length.isdecimal() and len(length) < 20):
            raise BadResponse(f"expected a number as Content-Length, got {brief(length)}")
        return await self._read_exactly(_within(int(length), limit))

    async def _read_chunked(self, limit: int) -> memoryview:
        body = bytearray()
        while True:
            line = await self._read_until(b"\r\n")
            if not (match := _CHUNK_SIZE.match(line)):
                raise BadResponse(f"expected the size of a chunk, got {brief(line)}")
            if not (size := int(match[1], 16)):
                break
            _within(len(body) + size, limit)
            body += await self._read_exactly(size)
            if await self._read_until(b"\r\n"):
                raise BadResponse("a chunk of the reply is longer than it says")
        while await self._read_until(b"\r\n"):
            pass  # Trailers.
        return _aligned(body)

    async def _read_to_end(self, limit: int) -> memoryview:
        body = bytearray()
        with contextlib.suppress(_HungUp):
            while True:
                body += self._unread
                self._unread = b""
                _within(len(body), limit)
                await self._readable()
                self._take()
        return _aligned(body)


class _HungUp(ConnectionError):
    def __str__(self) -> str:
        return "the connection closed before the reply was complete"


def _within(size: int, limit: int) -> int:
    if size > limit:
        raise BadResponse(f"expected a reply of at most {limit} bytes, got {size}")
    return size


def _aligned(data: bytearray) -> memoryview:
    buffer = allocate(len(data))
    buffer[:] = data
    return buffer


async def _connect(endpoint: Endpoint, waiter: Waiter, timeout: float) -> socket.socket:
    *others, last = await waiter.resolve(*endpoint.address)
    for address in others:
        with contextlib.suppress(OSError):
            return await _connect_to(address, waiter, timeout)
    return await _connect_to(last, waiter, timeout)


async def _connect_to(address: Any, waiter: Waiter, timeout: float) -> socket.socket:
    sock = socket.socket(*address[:3])
    try:
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        _keep_alive(sock)
        status = sock.connect_ex(address[4])
        if status in (errno.EINPROGRESS, errno.EWOULDBLOCK):
            await waiter.ready(sock, timeout, write=True)
            status = sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if status:
            raise OSError(status, os.strerror(status))
    except BaseException:
        sock.close()
        raise
    return sock


def _keep_alive(sock: socket.socket) -> None:
    """A long job is silent. Probes keep NAT tables open for it, and notice a vanished host."""
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in (("TCP_KEEPIDLE", 30), ("TCP_KEEPINTVL", 10), ("TCP_KEEPCNT", 3)):
        if hasattr(socket, name):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
