"""The bodies of requests and replies, which are copied as little as they can be."""

from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

import httpx

from opwire_kernels.errors import BadResponse, brief
from opwire_kernels.wire import Chunk

from .buffers import allocate

_REFUSAL_BYTES = 1 << 20
# This is the most that a server sends by default.
_INFLATED_BYTES = 1 << 30
# httpx's own transports copy each piece of an upload.
_UPLOAD_PIECE = 1 << 20
# httpx inflates all of a piece at once, and gzip and deflate grow it up to 1,032 times.
_ENCODED_PIECE = 4 << 10


class RequestBody(httpx.SyncByteStream, httpx.AsyncByteStream):
    """Streams views of a request's chunks, as many times as the request is sent."""

    def __init__(self, chunks: Sequence[Chunk]) -> None:
        self._chunks = chunks

    def __iter__(self) -> Iterator[Any]:
        for chunk in self._chunks:
            yield from _pieces(memoryview(chunk), _UPLOAD_PIECE)

    async def __aiter__(self) -> AsyncIterator[Any]:
        for piece in self:
            yield piece


class ReplyBody:
    """Collects a reply's body within its size limit. Raises `BadResponse`."""

    def __init__(self, status: int, headers: httpx.Headers) -> None:
        self._limit = 1 << 62 if status == 200 else _REFUSAL_BYTES
        self._encoding = _content_encoding(headers, is_needed=status == 200)
        self._unsized = bytearray()
        length = 0 if status in (204, 304) else _content_length(headers)
        self._buffer = None if length is None else allocate(_within(length, self._limit))
        self.unfilled = self._buffer
        """If the length is known, the rest of the final buffer, which a transport may read into."""

    def add(self, piece: bytes) -> None:
        if self.unfilled is None:
            _within(len(self._unsized) + len(piece), self._limit)
            self._unsized += piece
        else:
            self.unfilled[: len(piece)] = piece
            self.unfilled = self.unfilled[len(piece) :]

    def finish(self) -> memoryview:
        """The decoded body, in aligned and writable memory."""
        received = memoryview(self._unsized) if self._buffer is None else self._buffer
        if self._encoding:
            return _inflate(received, self._encoding, min(self._limit, _INFLATED_BYTES))
        if self._buffer is None:
            self._buffer = allocate(len(received))
            self._buffer[:] = received
        return self._buffer


def _content_length(headers: httpx.Headers) -> int | None:
    lengths = set(headers.get_list("content-length", split_commas=True))
    if not lengths:
        return None
    if "transfer-encoding" in headers:
        raise BadResponse("expected Content-Length or Transfer-Encoding, got both")
    length = ", ".join(sorted(lengths))
    if not (length.isascii() and length.isdecimal() and len(length) < 20):
        raise BadResponse(f"expected one number as Content-Length, got {brief(length)}")
    return int(length)


def _content_encoding(headers: httpx.Headers, is_needed: bool) -> str:
    """The one encoding to undo, if any. A refusal's status counts even if its body is unreadable.

    httpx puts no bound on what it inflates. The size of the pieces that it is given bounds one
    layer of gzip or deflate, but neither brotli, zstd nor a stack of layers.
    """
    names = headers.get_list("content-encoding", split_commas=True)
    encoding = ", ".join(name for name in map(str.lower, names) if name not in ("", "identity"))
    if encoding in ("", "gzip", "deflate"):
        return encoding
    if is_needed:
        raise BadResponse(f"expected no Content-Encoding, gzip or deflate, got {brief(encoding)}")
    return ""


def _inflate(encoded: memoryview, encoding: str, limit: int) -> memoryview:
    """Inflates twice. The first pass only counts, so a reply past its limit takes no memory."""

    def inflated() -> Iterator[bytes]:
        pieces = map(bytes, _pieces(encoded, _ENCODED_PIECE))
        headers = {"Content-Encoding": encoding}
        return httpx.Response(200, headers=headers, content=pieces).iter_bytes()

    size = 0
    try:
        for piece in inflated():
            size = _within(size + len(piece), limit)
    except httpx.DecodingError as error:
        raise BadResponse(f"cannot decode its Content-Encoding, {encoding}: {error}") from None
    buffer = rest = allocate(size)
    for piece in inflated():
        rest[: len(piece)] = piece
        rest = rest[len(piece) :]
    return buffer


def _pieces(view: memoryview, size: int) -> Iterator[memoryview]:
    return (view[start : start + size] for start in range(0, len(view), size))


def _within(size: int, limit: int) -> int:
    if size > limit:
        raise BadResponse(f"expected a reply of at most {limit} bytes, got {size} or more")
    return size
