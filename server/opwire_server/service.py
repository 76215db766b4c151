"""The parts of a running server, which start and stop together."""

import asyncio
from typing import Any, Self

from opwire_kernels import __version__

from .admission import Admission
from .metrics import Metrics
from .settings import Settings
from .workers.pool import ENTRY, WorkerPool

_SWEEP_SECONDS = 0.5
_PUBLISHED_LIMITS = {
    "max_request_bytes",
    "max_response_bytes",
    "max_job_memory_bytes",
    "max_jobs",
    "max_program_nodes",
    "job_timeout",
}


class Service:
    """Entering it starts the workers, or raises the reason why they cannot start."""

    def __init__(self, settings: Settings, worker_entry: str = ENTRY) -> None:
        self.settings = settings
        self.pool = WorkerPool(settings, worker_entry)
        self.admission = Admission(settings, self.pool)
        self.metrics = Metrics(self.pool, self.admission.uploads, self.admission.downloads)

    async def __aenter__(self) -> Self:
        try:
            await self.pool.start()
            self.admission.arenas.check_room(w.pid for w in self.pool.workers if w.alive and w.pid)
        except BaseException:
            await self.pool.close()
            raise
        self._sweeper = asyncio.create_task(self._sweep())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._sweeper.cancel()
        await self.pool.close()

    def info(self) -> dict[str, Any]:
        return {
            "version": __version__,
            "device": self.pool.default,
            "devices": self.pool.devices,
            "allow_kernels": self.settings.allow_kernels,
            "limits": self.settings.model_dump(include=_PUBLISHED_LIMITS),
        }

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            self.admission.sweep()
