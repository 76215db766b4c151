"""Who may use a device when. Runners share it, but one that is timing has it to itself."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from ..workers.pool import WorkerPool


class DeviceTurns:
    """Turns are given in order of arrival."""

    def __init__(self, pool: WorkerPool, name: str) -> None:
        self.name = name
        self.runners = 0
        """How many are at work on this device."""
        self._pool = pool
        self._gate = asyncio.Lock()
        self._sharing = 0
        self._is_free = asyncio.Event()
        self._is_free.set()

    @contextlib.asynccontextmanager
    async def shared(self) -> AsyncIterator[None]:
        async with self._gate:
            self._sharing += 1
            self._is_free.clear()
        try:
            yield
        finally:
            self._sharing -= 1
            if not self._sharing:
                self._is_free.set()

    @contextlib.asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        """It also holds the device's workers, so that no job runs meanwhile."""
        async with self._gate, contextlib.AsyncExitStack() as held:
            await self._is_free.wait()
            queue = self._pool.queue(self.name)
            for _ in [worker for worker in queue.workers if not worker.failure]:
                held.callback(self._pool.release, await self._pool.acquire(queue))
            yield
