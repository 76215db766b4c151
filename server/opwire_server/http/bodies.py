"""Moves a request's body into an arena and its response out, with the fewest copies."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence

from opwire_kernels import wire
from opwire_kernels.errors import InvalidRequest, TooLarge

from ..admission import SMALL_BYTES, Charge
from ..arenas import Arena, Window
from ..settings import Settings
from .exchange import ClientGone, Exchange

_DIRECT_READ_BYTES = 32 << 10
_WRITE_BYTES = 1 << 20
# More than a transport holds unsent without making its writer wait.
_TAIL_BYTES = 96 << 10
_BIG_DATA = b"\xa4data\xc6"
_CONTENT_TYPE = (b"content-type", wire.MEDIA_TYPE.encode())


def declared_length(exchange: Exchange, settings: Settings) -> int | None:
    """The body's length, checked against the limit; None if it comes in chunks."""
    text = exchange.headers.get(b"content-length")
    if text is None or b"transfer-encoding" in exchange.headers:
        return None
    try:
        length = int(text)
    except ValueError:
        raise InvalidRequest("expected a number as the Content-Length") from None
    if length > settings.max_body_bytes:
        raise _too_large(settings, str(length))
    return length


def _too_large(settings: Settings, got: str) -> TooLarge:
    return TooLarge(
        f"expected at most {settings.max_request_bytes} bytes in a request "
        f"(--max-request-bytes), got {got}"
    )


async def upload(
    exchange: Exchange,
    length: int | None,
    arena: Arena,
    settings: Settings,
    charge: Charge,
) -> tuple[int, int]:
    """Reads the body into `arena`, and returns where it starts and stops."""
    connection = exchange.connection
    if length and length <= SMALL_BYTES and connection is not None and connection.has_whole_body:
        # The usual small request: nothing to wait for, so no deadline to keep.
        arena.memory.view[:length] = await exchange.read()
        arena.used = length
        return 0, length
    async with charge.transfer() as transfer:
        part = await exchange.read()
        start = _aligning_offset(part)
        window = Window(arena, length or 0, writing=True)

        def moved(nbytes: int) -> None:
            transfer.moved(nbytes)
            window.advance(nbytes)

        while True:
            total = exchange.bytes_in
            if total > settings.max_body_bytes:
                raise _too_large(settings, "more")
            if total > SMALL_BYTES:
                charge.reserve(total)
            arena.used = start + (length or total)
            arena.memory.view[start + total - len(part) : start + total] = part
            if exchange.body_read:
                return start, start + total
            moved(len(part))
            if exchange.is_direct and length and length - total >= _DIRECT_READ_BYTES:
                await exchange.read_into(arena.memory.view[start + total : arena.used], moved)
                return start, arena.used
            part = await exchange.read()


def _aligning_offset(opening: bytes) -> int:
    """Where to start a body so that its first big tensor needs no copy, even if it has no pad."""
    found = opening.find(_BIG_DATA, 0, 1024)
    return 0 if found < 0 else -(found + len(_BIG_DATA) + 4) % wire.ALIGNMENT


async def download(
    exchange: Exchange, chunks: Sequence[wire.Chunk], nbytes: int, arena: Arena, charge: Charge
) -> None:
    """Sends `chunks`. If this returns, nothing refers to their memory any more."""
    headers = (_CONTENT_TYPE, (b"content-length", b"%d" % nbytes))
    connection = exchange.connection
    if connection is not None:
        connection.hold_head()
    if nbytes <= SMALL_BYTES:
        await exchange.start(200, headers)
        await exchange.write(b"".join(chunks))
        return
    charge.set(nbytes)
    window = Window(arena, nbytes, writing=False)
    turn = _WRITE_BYTES if connection is None else min(connection.turn_bytes, _WRITE_BYTES)
    async with charge.transfer() as transfer:
        await exchange.start(200, headers)
        pause_at = turn
        for piece in _pieces(chunks, turn, nbytes - _TAIL_BYTES):
            if exchange.bytes_out > pause_at:
                # A fast reader never makes `write` wait, and would have the loop to itself.
                pause_at += turn
                await asyncio.sleep(0)
            await exchange.write(piece if exchange.is_direct else bytes(piece), more=True)
            transfer.moved(len(piece))
            window.advance(len(piece))
            if connection is not None and connection.transport.is_closing():
                raise ClientGone
        # This waits until so little is unsent that all of it is from the copied tail.
        await exchange.write(b"")


def _pieces(chunks: Iterable[wire.Chunk], size: int, views_until: int) -> Iterator[wire.Chunk]:
    """`chunks` cut to `size`, ending with a copy of all past `views_until`."""
    tail = []
    for chunk in chunks:
        cut = max(0, min(len(chunk), views_until))
        views_until -= len(chunk)
        for start in range(0, cut, size):
            yield chunk[start : min(start + size, cut)]
        if cut < len(chunk):
            tail.append(chunk[cut:])
    yield b"".join(tail)
