"""Spreads the tasks that judge a device over the runners."""

import asyncio
import time
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from opwire_judge.messages.requests import decoded
from opwire_judge.messages.stream import ProgressMessage, ReportMessage, UnjudgedForm
from opwire_judge.supervision import Loss
from opwire_kernels.jobs import Limits

from ..runners import messages
from ..runners.following import Deadlines, RunnerFollower, TimeLimit
from ..runners.handle import RunnerHandle
from ..runners.messages import DeviceAssignment, TaskFinished
from ..runners.turns import DeviceTurns
from ..settings import Settings
from ..workers.pool import WorkerPool
from .base import AdmittedValidation, Validator

RUNNER = "opwire_server.runners.device_runner"
# An idle runner holds memory on its GPU, and a new one takes seconds to open that.
_KEEP_SECONDS = 20


class _TaskLabel(msgspec.Struct):
    op: str = "program"
    dtype: str = ""


class _IdleRunner(NamedTuple):
    handle: RunnerHandle
    device: DeviceTurns
    since: float


class DeviceValidator(Validator):
    """Its runners run none of a client's code, so one may serve many requests."""

    def __init__(self, settings: Settings, pool: WorkerPool) -> None:
        super().__init__(settings, RUNNER)
        self._pool = pool
        self._idle: list[_IdleRunner] = []
        late = f"took more than {settings.job_timeout:g} s for one batch (--job-timeout)"
        whole = f"took more than {settings.validation_timeout:g} s (--validation-timeout)"
        self._deadlines = Deadlines(
            TimeLimit(settings.job_timeout, late),
            whole=TimeLimit(settings.validation_timeout, whole),
        )

    async def run(self, validation: AdmittedValidation) -> ReportMessage:
        total = len(validation.request.tasks)
        waiting, answers = iter(range(total)), dict[int, TaskFinished]()
        count = min(total, self.settings.runner_count)
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(count):
                    group.create_task(self._work_through(validation, waiting, answers))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        named = max(answers.values(), key=lambda answer: answer.device is not None)
        findings = [answers[at].findings for at in range(total)]
        return ReportMessage(named.subject, named.device, findings)

    def sweep(self) -> None:
        while self._idle and self._idle[0].since < time.monotonic() - _KEEP_SECONDS:
            self._idle.pop(0).handle.abandon()

    async def close(self) -> None:
        idle, self._idle = self._idle, []
        await asyncio.gather(*(each.handle.end() for each in idle))
        await super().close()

    async def _work_through(
        self,
        validation: AdmittedValidation,
        waiting: Iterator[int],
        answers: dict[int, TaskFinished],
    ) -> None:
        """It waits for a slot before each task, so that requests take turns."""
        tasks = validation.request.tasks
        for at in waiting:
            label = decoded(tasks[at], _TaskLabel)
            async with self.slot(validation) as device:
                text = f"{label.op} {label.dtype}"[:100]
                validation.show(ProgressMessage(len(answers), len(tasks), text))
                answer = await self._judged(validation, tasks[at], device)
            if isinstance(answer, Loss):
                self.record(answer, validation)
                unjudged = UnjudgedForm(f"the server's runner {answer.cause}")
                answer = TaskFinished("", None, msgspec.Raw(messages.encode(unjudged)))
            answers[at] = answer

    async def _judged(
        self, validation: AdmittedValidation, task: msgspec.Raw, device: DeviceTurns
    ) -> TaskFinished | Loss:
        settings, runner = self.settings, await self._runner_for(device)
        # No result travels, so only the limits on what a job may use apply.
        limits = Limits(1 << 62, settings.max_job_memory_bytes, settings.max_program_nodes)
        note = self._pool.queue(device.name).workers[0].setup.note
        request = msgspec.structs.replace(validation.request, tasks=[task])
        runner.send(DeviceAssignment(device.name, note, limits, request))
        follower = RunnerFollower(runner, device, self._deadlines, settings.max_response_bytes)
        try:
            answer = await follower.outcome(lambda step: None)
        except BaseException:
            await runner.end()
            raise
        if runner.is_alive:
            self._idle.append(_IdleRunner(runner, device, time.monotonic()))
        return answer

    async def _runner_for(self, device: DeviceTurns) -> RunnerHandle:
        for idle in reversed(self._idle):
            if idle.device is device and idle.handle.is_alive:
                self._idle.remove(idle)
                return idle.handle
        if self._idle and len(self._idle) + self.busy > self.settings.runner_count:
            self._idle.pop(0).handle.abandon()
        return await self.launcher.runner(self.limits())
