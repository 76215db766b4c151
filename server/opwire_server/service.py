"""The parts of a running server, which start and stop together."""

import asyncio
from typing import Any, Self

from opwire_kernels import __version__

from .admission import Admission
from .metrics import Metrics
from .settings import Settings
from .validation.service import Validations
from .workers.pool import ENTRY, WorkerPool

_SWEEP_SECONDS = 0.5
_PUBLISHED_LIMITS = {
    "max_request_bytes",
    "max_response_bytes",
    "max_job_memory_bytes",
    "max_jobs",
    "max_program_nodes",
    "job_timeout",
    "max_source_bytes",
    "max_runner_memory_bytes",
    "max_runner_file_bytes",
    "max_output_bytes",
    "case_timeout",
    "validation_timeout",
}


class Service:
    """Entering it starts the workers, or raises the reason why they cannot start."""

    def __init__(self, settings: Settings, worker_entry: str = ENTRY) -> None:
        self.settings = settings
        self.pool = WorkerPool(settings, worker_entry)
        self.admission = Admission(settings, self.pool)
        self.validations = Validations(settings, self.pool)
        budgets = self.admission.uploads, self.admission.downloads
        self.metrics = Metrics(self.pool, self.validations.validators, *budgets)

    async def __aenter__(self) -> Self:
        try:
            self.validations.prepare()
            await self.pool.start()
            self.admission.arenas.check_room(w.pid for w in self.pool.workers if w.alive and w.pid)
        except BaseException:
            await self.end_requests()
            raise
        self._sweeper = asyncio.create_task(self._sweep())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._sweeper.cancel()
        await self.end_requests()

    async def end_requests(self) -> None:
        """Ends the runners and the workers. Requests that are left are refused."""
        await self.validations.close()
        await self.pool.close()

    def info(self) -> dict[str, Any]:
        return {
            "version": __version__,
            "device": self.pool.default,
            "devices": self.pool.devices,
            "allow_kernels": self.settings.allow_kernels,
            "limits": self.settings.model_dump(include=_PUBLISHED_LIMITS),
            **self.validations.abilities.info(),
        }

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            self.admission.sweep()
            self.validations.sweep()
