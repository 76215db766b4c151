"""The other end of a child's `Channel`, for an event loop."""

import asyncio
import socket

from .channel import LENGTH


class AsyncChannel:
    """Like a `Channel`, it raises `EOFError` for a peer that is closed or dead."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    @staticmethod
    async def over(connection: socket.socket) -> "AsyncChannel":
        return AsyncChannel(*await asyncio.open_unix_connection(sock=connection))

    def send(self, message: bytes) -> None:
        """Queues a message. If the peer has gone, the next `receive` shows that."""
        if not self._writer.is_closing():
            self._writer.writelines([LENGTH.pack(len(message)), message])

    async def receive(self, most_bytes: int) -> bytes:
        """The next message. Raises `OverflowError` for one that is longer than `most_bytes`."""
        try:
            (length,) = LENGTH.unpack(await self._reader.readexactly(LENGTH.size))
            if length > most_bytes:
                raise OverflowError(length)
            return await self._reader.readexactly(length)
        except ConnectionError:
            raise EOFError from None

    @property
    def has_ended(self) -> bool:
        return self._reader.at_eof()

    def close(self) -> None:
        self._writer.transport.abort()
