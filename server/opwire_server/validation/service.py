"""Admits validations, and keeps track of those that run."""

import asyncio
from collections.abc import Callable

from opwire_judge.messages.requests import FunctionTask, ValidationRequest, check_names, decoded
from opwire_judge.messages.stream import ProgressMessage, ReportMessage
from opwire_kernels.errors import InvalidRequest, TooLarge

from ..http.exchange import Exchange
from ..runners.turns import DeviceTurns
from ..settings import Settings
from ..workers.pool import WorkerPool, shutting_down
from .abilities import DEVICES, PYTORCH, Abilities
from .base import AdmittedValidation, Validator
from .devices import DeviceValidator
from .functions import FunctionValidator


class Validations:
    def __init__(self, settings: Settings, pool: WorkerPool) -> None:
        self.abilities = Abilities(settings)
        self._devices = DeviceValidator(settings, pool)
        self.validators: dict[str, Validator] = {
            DEVICES: self._devices,
            PYTORCH: FunctionValidator(settings),
        }
        self._settings, self._pool = settings, pool
        self._turns: dict[str, DeviceTurns] = {}
        self._running: set[asyncio.Task[ReportMessage]] = set()
        self._is_closed = False

    def prepare(self) -> None:
        """Has PyTorch imported ahead of need, which takes seconds."""
        if self.abilities.can_judge(PYTORCH):
            self.validators[PYTORCH].launcher.start()

    def start(
        self, exchange: Exchange, body: memoryview, show: Callable[[ProgressMessage], None]
    ) -> asyncio.Task[ReportMessage]:
        """Raises unless the request may run. A server that stops cancels the task."""
        request = decoded(body, ValidationRequest)
        if bool(request.tasks) == (request.function is not None):
            raise InvalidRequest("expected a validation with either `tasks` or a `function`")
        kind = PYTORCH if request.function else DEVICES
        self.abilities.check(kind)
        if request.function:
            self._check_files(request.function)
        if self._is_closed:
            raise shutting_down()
        validation = AdmittedValidation(request, exchange.request_id, self._choices(request), show)
        exchange.resources.enter_context(self.validators[kind].place_in_queue())
        exchange.validation = kind
        task = asyncio.create_task(self.validators[kind].run(validation))
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return task

    def sweep(self) -> None:
        self._devices.sweep()

    async def close(self) -> None:
        """Ends the runners. The requests that had one, or waited for one, are refused."""
        self._is_closed = True
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)
        await asyncio.gather(*(each.close() for each in self.validators.values()))

    def _choices(self, request: ValidationRequest) -> list[DeviceTurns]:
        """The devices that the request may run on. Raises if there is none."""
        name = request.device
        # PyTorch does not run on the simulator.
        if request.function and name == "auto" and self._pool.default.kind == "cuda-sim":
            name = "cpu"
        workers = self._pool.queue(name).workers
        names = dict.fromkeys(x.name for x in [x for x in workers if not x.failure] or workers)
        return [self._turns.setdefault(name, DeviceTurns(self._pool, name)) for name in names]

    def _check_files(self, task: FunctionTask) -> None:
        limit, size = self._settings.max_source_bytes, sum(map(len, task.files.values()))
        if size > limit:
            raise TooLarge(
                f"expected at most {limit} bytes of files (--max-source-bytes), got {size}"
            )
        check_names(task)
