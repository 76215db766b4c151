"""A runner that judges a device, one task after another. It runs none of a client's code."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path

import msgspec

from opwire_judge.messages.findings import encode_findings
from opwire_judge.messages.requests import decoded
from opwire_judge.messages.stream import UnjudgedForm
from opwire_judge.options import JudgeOptions
from opwire_judge.runs import judge_tasks
from opwire_judge.subjects import DeviceSubject
from opwire_judge.tasks import JudgingTask
from opwire_kernels.backends.cuda.driver import make_current
from opwire_kernels.devices import parse_device
from opwire_kernels.errors import (
    DeviceFault,
    InvalidRequest,
    OpwireError,
    UnknownOp,
    UnsupportedDtype,
)
from opwire_kernels.executor import LocalExecutor
from opwire_kernels.isolation import Channel
from opwire_kernels.jobs import Device, Job, Limits, Outcome

from . import messages
from .messages import (
    CannotGoOn,
    DeviceAssignment,
    RunnerLimits,
    RunnerReady,
    RunnerReport,
    StepBegins,
    TaskFinished,
    TaskRefused,
)


class _ContextLost(BaseException):
    """After a fault, nothing that this CUDA context computes can be trusted."""


class _TurnTakingExecutor:
    """Waits for its turn on the device before each batch."""

    def __init__(self, channel: Channel, name: str, note: str, limits: Limits) -> None:
        if index := parse_device(name)[1]:
            make_current(index)
        self._channel, self._executor = channel, LocalExecutor(name, limits)
        found = self._executor.device
        self.device: Device = dataclasses.replace(found, note=found.note or note)

    def run(self, jobs: Sequence[Job]) -> list[Outcome]:
        self._channel.send(messages.encode(StepBegins()))
        self._channel.receive()
        outcomes = self._executor.run(jobs)
        for outcome in outcomes if self.device.kind == "cuda" else ():
            if isinstance(outcome, DeviceFault):
                raise _ContextLost(outcome.message)
        return outcomes

    def close(self) -> None:
        self._executor.close()


def preload() -> None:
    """This module's own imports are all that it needs."""


def main(channel: Channel, limits: RunnerLimits, folder: Path) -> None:
    open_executor = functools.cache(functools.partial(_TurnTakingExecutor, channel))
    report: RunnerReport = RunnerReady()
    while True:
        channel.send(messages.encode(report))
        work = messages.decode(channel.receive(), type=DeviceAssignment)
        try:
            subject = DeviceSubject(open_executor(work.device, work.note, work.limits))
            report = TaskFinished(subject.name, subject.device, _findings(subject, work))
        except _ContextLost as fault:
            report = CannotGoOn(f"met a fault of the GPU: {fault}")
        except OpwireError as error:
            report = TaskRefused(error.code, error.message)


def _findings(subject: DeviceSubject, work: DeviceAssignment) -> msgspec.Raw:
    options = JudgeOptions.requested(work.request)
    task = decoded(work.request.tasks[0], JudgingTask)  # type: ignore[arg-type, var-annotated]
    try:
        return encode_findings(judge_tasks(subject, [task], options))
    except (UnknownOp, UnsupportedDtype) as error:
        # A later release may have more of both.
        return msgspec.Raw(messages.encode(UnjudgedForm(f"the server refused it: {error}")))
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise InvalidRequest(f"cannot judge the task {task.label!r}: {error!r}") from None
