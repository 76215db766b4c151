"""What reads the socket of a connection without TLS. uvicorn's protocol cannot choose buffers."""

import asyncio
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from uvicorn.protocols.http.flow_control import HIGH_WATER_LIMIT

if TYPE_CHECKING:
    from .connection import Connection

# What goes through the parser is copied four times, into fresh pages if it is much. Just past
# uvicorn's limit it stops reading, and the application can take the rest of a body directly.
# All connections share this, since the loop parses each read before it makes the next.
_SCRATCH = memoryview(bytearray(HIGH_WATER_LIMIT + (8 << 10)))


class Reader(asyncio.BufferedProtocol):
    """Feeds a connection's parser, a little at a time."""

    def __init__(self, connection: "Connection") -> None:
        self._connection = connection

    def get_buffer(self, sizehint: int) -> memoryview:
        return _SCRATCH

    def buffer_updated(self, nbytes: int) -> None:
        self._connection.data_received(bytes(_SCRATCH[:nbytes]))

    def connection_lost(self, exc: Exception | None) -> None:
        self._connection.connection_lost(exc)

    def pause_writing(self) -> None:
        self._connection.pause_writing()

    def resume_writing(self) -> None:
        self._connection.resume_writing()


class BodyReader(Reader):
    """Fills `view` from the socket, past the parser."""

    def __init__(
        self, connection: "Connection", view: memoryview, moved: Callable[[int], None]
    ) -> None:
        super().__init__(connection)
        self.done = connection.loop.create_future()
        self.filled = 0
        self._view = view
        self._moved = moved
        self._turn_ends = connection.turn_bytes

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._view[self.filled : self._turn_ends]

    def buffer_updated(self, nbytes: int) -> None:
        self._connection.active_at = time.monotonic()
        self.filled += nbytes
        self._moved(nbytes)
        transport = self._connection.transport
        if self.filled == len(self._view):
            transport.pause_reading()
            if not self.done.done():
                self.done.set_result(None)
        elif self.filled >= self._turn_ends:
            self._turn_ends = self.filled + self._connection.turn_bytes
            transport.pause_reading()
            self._connection.loop.call_soon(self._resume)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if not self.done.done():
            self.done.set_exception(ConnectionResetError())

    def _resume(self) -> None:
        if not self._connection.transport.is_closing():
            self._connection.transport.resume_reading()
