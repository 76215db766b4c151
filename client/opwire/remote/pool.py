"""Connections kept open between calls."""

import os
import time
import weakref
from collections import deque
from collections.abc import Sequence

from opwire_kernels.wire import Chunk

from .connection import Connection, Reply
from .endpoint import Endpoint
from .waiting import Waiter

IDLE_SECONDS = 30.0
"""Well under a server's keep-alive time, so that both ends do not expire at once."""

_IDLE_CONNECTIONS = 64


class Pool:
    """Safe in threads and across `fork`: it has no lock, as a deque's ends are atomic."""

    def __init__(self, endpoint: Endpoint, waiter: Waiter, timeout: float | None) -> None:
        self._endpoint = endpoint
        self._waiter = waiter
        self._timeout = timeout
        self._idle: deque[tuple[Connection, int, float]] = deque()
        """Each with the process that opened it and the time of its last use."""
        weakref.finalize(self, _close_all, self._idle)

    async def exchange(self, request: Sequence[Chunk]) -> Reply:
        if connection := self._take_idle():
            # The server may be closing it as idle just now, with or without a 408 in parting.
            # That is no failure, and costs no retry.
            try:
                if (reply := await self._use(connection, request)).status != 408:
                    return reply
            except OSError as error:
                if connection.answered or isinstance(error, TimeoutError):
                    raise
        connection = await Connection.open(self._endpoint, self._waiter, self._timeout)
        return await self._use(connection, request)

    def close(self) -> None:
        _close_all(self._idle)

    def _take_idle(self) -> Connection | None:
        while True:
            try:
                connection, process, last_used = self._idle.pop()
            except IndexError:
                return None
            recent = time.monotonic() - last_used < IDLE_SECONDS
            if process == os.getpid() and recent and connection.is_quiet():
                return connection
            connection.close()

    async def _use(self, connection: Connection, request: Sequence[Chunk]) -> Reply:
        try:
            return await connection.exchange(request)
        finally:
            # Closing after an interrupt is also what tells the server to drop the work.
            if connection.reusable and len(self._idle) < _IDLE_CONNECTIONS:
                self._idle.append((connection, os.getpid(), time.monotonic()))
            else:
                connection.close()


def _close_all(idle: deque[tuple[Connection, int, float]]) -> None:
    while True:
        try:
            idle.pop()[0].close()
        except IndexError:
            return
