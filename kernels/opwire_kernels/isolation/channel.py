"""Messages and file descriptors over a Unix socket."""

import array
import select
import socket
import struct
import time
from collections import deque
from collections.abc import Sequence

LENGTH = struct.Struct("<Q")
_READ_BYTES = 1 << 16
# The most that Linux passes in one message.
_MAX_DESCRIPTORS = 253
_ANCILLARY_BYTES = socket.CMSG_SPACE(_MAX_DESCRIPTORS * array.array("i").itemsize)


class Channel:
    """One end of a connection. A closed or dead peer raises `EOFError`, in both directions."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(True)
        self._socket = connection
        self._unread = bytearray()
        self.descriptors: deque[int] = deque()
        """Those received so far, in order. The reader takes them out and owns them."""

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()

    def send(self, message: bytes, descriptors: Sequence[int] = ()) -> None:
        frame = LENGTH.pack(len(message)) + message
        try:
            if descriptors:
                frame = frame[socket.send_fds(self._socket, [frame], descriptors) :]
            if frame:
                self._socket.sendall(frame)
        except ConnectionError:
            raise EOFError from None

    def receive(self, timeout: float | None = None) -> bytes:
        """Waits for the next message, or raises `TimeoutError`."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while (message := self.take()) is None:
            if deadline is not None and not self.readable(deadline - time.monotonic()):
                raise TimeoutError
            self.read()
        return message

    def readable(self, timeout: float = 0) -> bool:
        """Whether `read` would return at once, after waiting up to `timeout` for that."""
        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        return bool(poller.poll(max(timeout, 0) * 1000))

    def read(self) -> None:
        """Reads from the socket once. For an event loop, which then calls `take`."""
        try:
            data, ancillary, _, _ = self._socket.recvmsg(_READ_BYTES, _ANCILLARY_BYTES)
        except ConnectionError:
            raise EOFError from None
        if not data:
            raise EOFError
        self._unread += data
        for _, _, numbers in ancillary:
            self.descriptors.extend(array.array("i", numbers))

    def take(self) -> bytes | None:
        """The next message, if all of it has been read."""
        if len(self._unread) < LENGTH.size:
            return None
        stop = LENGTH.size + LENGTH.unpack_from(self._unread)[0]
        if len(self._unread) < stop:
            return None
        message = bytes(self._unread[LENGTH.size : stop])
        del self._unread[:stop]
        return message
