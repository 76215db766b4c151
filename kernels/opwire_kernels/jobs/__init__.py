"""What an executor takes and gives. Local and remote executors share these types.

Each kind of job has a module here, and is listed in `KINDS`. Nothing else tells kinds apart.
"""

from .arguments import InOut, Out, View
from .base import DirectJob, Job, PlannedJob
from .execution import AsyncExecutor, Executor
from .kernel import KernelJob
from .op import OpJob
from .program import ProgramJob
from .results import Allocate, Device, Limits, Outcome, Result, Tensor

KINDS: tuple[type[Job], ...] = (OpJob, ProgramJob, KernelJob)
"""A job on the wire is of the first kind whose key it has."""

__all__ = [
    "KINDS",
    "Allocate",
    "AsyncExecutor",
    "Device",
    "DirectJob",
    "Executor",
    "InOut",
    "Job",
    "KernelJob",
    "Limits",
    "OpJob",
    "Out",
    "Outcome",
    "PlannedJob",
    "ProgramJob",
    "Result",
    "Tensor",
    "View",
]
