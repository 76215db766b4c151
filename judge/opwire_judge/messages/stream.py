"""The messages of a validation's response. The last is a report or an error."""

from msgspec import Raw, Struct

from opwire_kernels.jobs import Device
from opwire_kernels.wire.forms import ErrorForm


class HeartbeatMessage(Struct, tag="heartbeat"):
    """Nothing is new, and the server is still there."""


class ProgressMessage(Struct, tag="progress"):
    """How much is done, in tasks or in examples, and what is under way."""

    done: float
    total: int
    text: str


class ReportMessage(Struct, tag="report"):
    """What ran, and the findings of each task, in order."""

    subject: str
    device: Device | None
    findings: list[Raw]


class ErrorMessage(Struct, tag="error"):
    """The validation could not be finished."""

    error: ErrorForm


STREAM_MESSAGES = HeartbeatMessage, ProgressMessage, ReportMessage, ErrorMessage


class UnjudgedForm(Struct):
    """Stands in for the findings of a task that the server could not judge, and says why."""

    unjudged: str
