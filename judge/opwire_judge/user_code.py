"""Calls a user's code, and finds its lines among the frames of a call."""

import os
import sys
import traceback
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

from .text import exception_text, printable

_NOT_THE_USERS = {"opwire", "opwire_judge", "opwire_kernels", "torch", "triton", "numpy"}
_NOT_THE_USERS |= sys.stdlib_module_names


def call_user(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Calls `function`. The frames beyond this one are not searched for the user's line."""
    return function(*args, **keywords)


def user_line(frames: Iterable[tuple[FrameType, int]]) -> str | None:
    """The first of `frames`, innermost first, that is neither a framework's nor opwire's."""
    for frame, number in frames:
        if frame.f_code is call_user.__code__:
            break
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _NOT_THE_USERS:
            return printable(f"{os.path.basename(frame.f_code.co_filename)}:{number}")
    return None


def error_with_line(error: BaseException) -> str:
    """The exception as text, with the user's line that raised it, if there is one."""
    line = user_line(reversed(list(traceback.walk_tb(error.__traceback__))))
    return exception_text(error) + (f" (at {line})" if line else "")
