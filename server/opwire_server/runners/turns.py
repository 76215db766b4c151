"""Who may use a device when. Runners share it, but one that is timing has it to itself."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from ..workers.pool import WorkerPool

_FIRST_PATIENCE_SECONDS = 1.0


class DeviceTurns:
    def __init__(self, pool: WorkerPool, name: str) -> None:
        self.name = name
        self.runners = 0
        """How many are at work on this device."""
        self._pool = pool
        self._gate = asyncio.Lock()
        self._sharing: set[asyncio.Future[None]] = set()
        """Each is done when its turn is over."""

    @contextlib.asynccontextmanager
    async def shared(self) -> AsyncIterator[None]:
        async with self._gate:
            self._sharing.add(turn := asyncio.get_running_loop().create_future())
        try:
            yield
        finally:
            self._sharing.remove(turn)
            turn.set_result(None)

    @contextlib.asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        """It also holds the device's workers, so that no job runs meanwhile.

        New turns are held back only for a while, since one under way may be a hang or a long build.
        The while doubles each time, so that the device does come free in the end.
        """
        patience = _FIRST_PATIENCE_SECONDS
        while True:
            async with self._gate, contextlib.AsyncExitStack() as held:
                if not (late := await self._still_sharing(patience)):
                    queue = self._pool.queue(self.name)
                    for _ in [worker for worker in queue.workers if not worker.failure]:
                        held.callback(self._pool.release, await self._pool.acquire(queue))
                    yield
                    return
            await asyncio.wait(late)
            patience *= 2

    async def _still_sharing(self, seconds: float) -> set[asyncio.Future[None]]:
        return (
            (await asyncio.wait(set(self._sharing), timeout=seconds))[1] if self._sharing else set()
        )
