"""What the server tells a launcher, a keeper and a runner, and what they answer."""

from typing import TypeAlias

import msgspec
from msgspec import Raw

from opwire_judge.messages.requests import ValidationRequest
from opwire_judge.messages.stream import ProgressMessage
from opwire_judge.supervision import Resumption
from opwire_kernels.jobs import Device, Limits


class _RunnerMessage(msgspec.Struct, array_like=True, tag=True):
    pass


class RunnerLimits(_RunnerMessage):
    """Asks a launcher for a runner. The keeper's socket and the runner's come with it."""

    memory_bytes: int
    file_bytes: int
    output_bytes: int
    builds: str | None = None
    """A folder of cached builds, which counts among the runner's files."""


class EndRunner(_RunnerMessage):
    """Tells a keeper to end its runner. Closing its socket does so too."""

    wants_cause: bool
    """Whether to wait a moment for the runner's traceback, or for the status of its exit."""


class RunnerEnding(_RunnerMessage):
    """A keeper's only message. The runner, its children and its folder are gone by then."""

    cause: str
    is_out_of_memory: bool = False
    is_out_of_disk: bool = False
    traceback: str = ""
    output: str = ""


class DeviceAssignment(_RunnerMessage):
    """One task for a runner that judges a device. It may get others afterwards."""

    device: str
    note: str
    limits: Limits
    request: ValidationRequest


class FunctionAssignment(_RunnerMessage):
    """The only work that a runner of a client's code ever gets."""

    device: str
    request: ValidationRequest
    resumption: Resumption | None


class RunnerReady(_RunnerMessage):
    """The runner waits for its assignment."""


class StepBegins(_RunnerMessage):
    """The runner waits for an empty message, which says that it is its turn on the device."""

    alone: bool = False
    progress: ProgressMessage | None = None
    state: bytes | None = None


class CandidateRuns(_RunnerMessage):
    """The candidate has been called, or has returned."""

    is_running: bool


class CannotGoOn(_RunnerMessage):
    """The runner must be replaced, as after a fault of the GPU."""

    cause: str
    traceback: str = ""


class TaskFinished(_RunnerMessage):
    subject: str
    device: Device | None
    findings: Raw


class TaskRefused(_RunnerMessage):
    code: str
    message: str


RunnerReport: TypeAlias = (
    RunnerReady | StepBegins | CandidateRuns | CannotGoOn | TaskFinished | TaskRefused
)

encode = msgspec.msgpack.Encoder().encode
decode = msgspec.msgpack.decode
decode_report = msgspec.msgpack.Decoder(RunnerReport).decode
