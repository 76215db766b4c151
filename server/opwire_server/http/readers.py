"""Protocols that read a socket without TLS into buffers of our choosing, which uvicorn's cannot."""

import asyncio
from collections.abc import Callable


class ParserReader(asyncio.BufferedProtocol):
    """Stands in for `protocol` on its transport, and feeds it one `scratch` at a time."""

    def __init__(self, protocol: asyncio.Protocol, scratch: memoryview) -> None:
        self._protocol = protocol
        self._buffer = scratch

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        self._protocol.data_received(bytes(self._buffer[:nbytes]))

    def connection_lost(self, exc: Exception | None) -> None:
        self._protocol.connection_lost(exc)

    def pause_writing(self) -> None:
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._protocol.resume_writing()


class BodyReader(ParserReader):
    """Fills `view` from the socket, and shows `protocol` none of those bytes.

    It reports each read's size to `moved`, and lets other connections in after `turn_bytes()`.
    """

    def __init__(
        self,
        protocol: asyncio.Protocol,
        transport: asyncio.Transport,
        view: memoryview,
        moved: Callable[[int], None],
        turn_bytes: Callable[[], int],
    ) -> None:
        super().__init__(protocol, view)
        self.done = asyncio.get_running_loop().create_future()
        self.filled = 0
        self._transport = transport
        self._moved = moved
        self._turn_bytes = turn_bytes
        self._turn_ends = turn_bytes()

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer[self.filled : self._turn_ends]

    def buffer_updated(self, nbytes: int) -> None:
        self.filled += nbytes
        self._moved(nbytes)
        if self.filled == len(self._buffer):
            self._transport.pause_reading()
            if not self.done.done():
                self.done.set_result(None)
        elif self.filled >= self._turn_ends:
            self._turn_ends = self.filled + self._turn_bytes()
            self._transport.pause_reading()
            self.done.get_loop().call_soon(self._resume)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if not self.done.done():
            self.done.set_exception(ConnectionResetError())

    def _resume(self) -> None:
        if not self._transport.is_closing():
            self._transport.resume_reading()
