"""Moves a request's body into an arena and its response out, with the fewest copies."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from opwire_kernels import wire

from ..arenas import Arena, ResidentWindow
from ..budgets import SMALL_BYTES, Reservation, Transfer
from .exchange import ClientGone, Exchange, body_message

_DIRECT_READ_BYTES = 32 << 10
_WRITE_BYTES = 1 << 20
# This is more than a transport holds unsent without making its writer wait.
_TAIL_BYTES = 96 << 10


class Body(NamedTuple):
    """Where a request's body lies."""

    arena: Arena
    start: int
    stop: int

    @property
    def view(self) -> memoryview:
        return self.arena.memory.view[self.start : self.stop]


async def upload(
    exchange: Exchange,
    length: int | None,
    arena: Arena,
    transfer: Transfer,
    make_room: Callable[[int], None],
) -> Body:
    """Reads the body into `arena`. `make_room` gets its size so far, and may raise to refuse it."""
    part = await exchange.read()
    start = wire.aligning_offset(part)
    window = ResidentWindow(arena, length or 0, writing=True)

    def moved(nbytes: int) -> None:
        transfer.moved(nbytes)
        window.advance(nbytes)

    while True:
        total = exchange.bytes_in
        make_room(total)
        arena.used = start + (length or total)
        arena.memory.view[start + total - len(part) : start + total] = part
        if exchange.body_read:
            return Body(arena, start, start + total)
        moved(len(part))
        if exchange.is_direct and length and length - total >= _DIRECT_READ_BYTES:
            await exchange.read_into(arena.memory.view[start + total : arena.used], moved)
            return Body(arena, start, arena.used)
        part = await exchange.read()


class ArenaResponse(Response):
    """A response whose `chunks` are sent from where a worker left them in `arena`."""

    media_type = wire.MEDIA_TYPE

    def __init__(
        self,
        exchange: Exchange,
        chunks: Sequence[wire.Chunk],
        nbytes: int,
        arena: Arena,
        reservation: Reservation,
    ) -> None:
        content = b"".join(chunks) if nbytes <= SMALL_BYTES else None
        super().__init__(content, headers={"content-length": str(nbytes)})
        self._exchange = exchange
        self._chunks = chunks
        self._nbytes = nbytes
        self._arena = arena
        self._reservation = reservation

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._exchange.connection is not None:
            self._exchange.connection.hold_head()
        if self._nbytes <= SMALL_BYTES:
            await super().__call__(scope, receive, send)
            return
        # If the transfer is cut short, the transport may still hold views of the arena.
        reusable, self._arena.reusable = self._arena.reusable, False
        with Transfer(self._reservation) as transfer:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            await self._send_chunks(send, transfer)
            # This waits until so little is unsent that all of it is from the copied tail.
            await send(body_message(b""))
        self._arena.reusable = reusable

    async def _send_chunks(self, send: Send, transfer: Transfer) -> None:
        connection, is_direct = self._exchange.connection, self._exchange.is_direct
        window = ResidentWindow(self._arena, self._nbytes, writing=False)
        turn = _WRITE_BYTES if connection is None else min(connection.turn_bytes, _WRITE_BYTES)
        pause_at = turn
        for piece in _pieces(self._chunks, turn, self._nbytes - _TAIL_BYTES):
            if self._exchange.bytes_out > pause_at:
                # A fast client never makes `send` wait, and would have the loop to itself.
                pause_at += turn
                await asyncio.sleep(0)
            await send(body_message(piece if is_direct else bytes(piece), more=True))
            transfer.moved(len(piece))
            window.advance(len(piece))
            if connection is not None and connection.is_closing:
                raise ClientGone


def _pieces(chunks: Iterable[wire.Chunk], size: int, views_until: int) -> Iterator[wire.Chunk]:
    """Cuts `chunks` into views of at most `size`, then copies all that is past `views_until`."""
    tail = []
    for chunk in chunks:
        cut = max(0, min(len(chunk), views_until))
        views_until -= len(chunk)
        for start in range(0, cut, size):
            yield chunk[start : min(start + size, cut)]
        if cut < len(chunk):
            tail.append(chunk[cut:])
    yield b"".join(tail)
