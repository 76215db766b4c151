"""What the two kinds of validation have in common: a launcher, and a bounded number of runners."""

import asyncio
import contextlib
import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from opwire_judge.messages.requests import ValidationRequest
from opwire_judge.messages.stream import ProgressMessage, ReportMessage
from opwire_judge.supervision import Loss
from opwire_kernels.errors import Busy

from ..logs import log
from ..runners.handle import LauncherHandle
from ..runners.messages import RunnerLimits
from ..runners.turns import DeviceTurns
from ..settings import Settings


class AdmittedValidation(NamedTuple):
    request: ValidationRequest
    request_id: str
    devices: Sequence[DeviceTurns]
    """Any of these will do."""
    show: Callable[[ProgressMessage], None]


class Validator(ABC):
    """Runs the requests of one kind."""

    def __init__(self, settings: Settings, runner_module: str) -> None:
        self.settings = settings
        self.launcher = LauncherHandle(runner_module)
        self.busy = 0
        """How many runners are at work."""
        self.losses = dict.fromkeys(("crash", "timeout", "memory"), 0)
        self._admitted = 0
        self._slots = asyncio.Semaphore(settings.runner_count)

    @abstractmethod
    async def run(self, validation: AdmittedValidation) -> ReportMessage: ...

    @property
    def waiting_requests(self) -> int:
        return max(self._admitted - self.settings.runner_count, 0)

    @contextlib.contextmanager
    def place_in_queue(self) -> Iterator[None]:
        """Raises `Busy` if there is none."""
        if self._admitted >= self.settings.runner_count + self.settings.max_queue:
            raise Busy(
                f"the runners are busy and their queue of {self.settings.max_queue} requests is "
                "full (--runners, --max-queue); try again shortly"
            )
        self._admitted += 1
        try:
            yield
        finally:
            self._admitted -= 1

    @contextlib.asynccontextmanager
    async def slot(self, validation: AdmittedValidation) -> AsyncIterator[DeviceTurns]:
        """Waits until another runner may work, and gives the device that has the fewest."""
        async with self._slots:
            device = min(validation.devices, key=lambda each: each.runners)
            self.busy, device.runners = self.busy + 1, device.runners + 1
            try:
                yield device
            finally:
                self.busy, device.runners = self.busy - 1, device.runners - 1

    def limits(self, builds: Path | None = None) -> RunnerLimits:
        settings = self.settings
        return RunnerLimits(
            settings.max_runner_memory_bytes,
            settings.max_runner_file_bytes,
            settings.max_output_bytes,
            str(builds) if builds else None,
        )

    def record(self, loss: Loss, validation: AdmittedValidation) -> None:
        cause = "timeout" if loss.is_hang else "memory" if loss.is_out_of_memory else "crash"
        self.losses[cause] += 1
        log(logging.WARNING, "runner lost", request_id=validation.request_id, cause=cause)

    async def close(self) -> None:
        await asyncio.to_thread(self.launcher.close)
