"""Run tensor ops, forward and gradient, here or on another machine's GPU, and validate them.

Only the names in `__all__`, here and in `opwire.testing`, are public.
"""

import importlib
from typing import TYPE_CHECKING

import opwire_kernels
from opwire_kernels.errors import (
    BadResponse,
    Busy,
    CompileError,
    DeviceFault,
    DeviceUnavailable,
    Forbidden,
    Internal,
    InvalidArgument,
    InvalidRequest,
    KernelWarning,
    MethodNotAllowed,
    NotFound,
    OpwireError,
    OutOfMemory,
    Timeout,
    TooLarge,
    Unauthorized,
    UnknownOp,
    Unreachable,
    UnsupportedDtype,
    UnsupportedMediaType,
    WorkerCrashed,
)
from opwire_kernels.jobs import Device, InOut, Out, View
from opwire_kernels.program import Program, Spec

from . import _functions
from ._functions import *  # noqa: F403
from .calls import RunResult, list_ops
from .default import AUTO as _AUTO
from .places import AsyncPlace, Place, connect, connect_async, place
from .tracing import trace

__version__ = opwire_kernels.__version__

vjp = _AUTO.vjp

if TYPE_CHECKING:
    from .testing.adapters import adapt
    from .validation import Dim, Failure, Report, ValidationFailed, assert_valid, validate
else:

    def __getattr__(name: str) -> object:
        """Imports the validator on first use, which keeps `import opwire` quick."""
        if name == "testing":
            return importlib.import_module(".testing", __name__)
        if name not in __all__:
            raise AttributeError(f"module 'opwire' has no attribute {name!r}")
        module = ".testing.adapters" if name == "adapt" else ".validation"
        return getattr(importlib.import_module(module, __name__), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "AsyncPlace",
    "BadResponse",
    "Busy",
    "CompileError",
    "Device",
    "DeviceFault",
    "DeviceUnavailable",
    "Dim",
    "Failure",
    "Forbidden",
    "InOut",
    "Internal",
    "InvalidArgument",
    "InvalidRequest",
    "KernelWarning",
    "MethodNotAllowed",
    "NotFound",
    "OpwireError",
    "Out",
    "OutOfMemory",
    "Place",
    "Program",
    "Report",
    "RunResult",
    "Spec",
    "Timeout",
    "TooLarge",
    "Unauthorized",
    "UnknownOp",
    "Unreachable",
    "UnsupportedDtype",
    "UnsupportedMediaType",
    "ValidationFailed",
    "View",
    "WorkerCrashed",
    "adapt",
    "assert_valid",
    "connect",
    "connect_async",
    "list_ops",
    "place",
    "trace",
    "validate",
    "vjp",
]
__all__ += _functions.__all__
