"""Calls a user's code, and finds its lines among the frames of a call."""

import itertools
import os
import sys
import traceback
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

from .text import exception_text, printable

_NOT_THE_USERS = {"opwire", "opwire_judge", "opwire_kernels", "torch", "triton", "numpy"}
_NOT_THE_USERS |= sys.stdlib_module_names
_MOST_FRAMES = 16


def call_user(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Calls `function`. The frames beyond this one are not searched for the user's line."""
    return function(*args, **keywords)


def user_line(frames: Iterable[tuple[FrameType, int]]) -> str | None:
    """The first of `frames`, innermost first, that is neither a framework's nor opwire's."""
    for frame, number in frames:
        if frame.f_code is call_user.__code__:
            break
        if _is_the_users(frame):
            return printable(f"{os.path.basename(frame.f_code.co_filename)}:{number}")
    return None


def raising_line(error: BaseException) -> str | None:
    """The user's line that raised the exception, if there is one."""
    return user_line(reversed(list(traceback.walk_tb(error.__traceback__))))


def error_with_line(error: BaseException) -> str:
    line = raising_line(error)
    return exception_text(error) + (f" (at {line})" if line else "")


def user_traceback(error: BaseException) -> str:
    """The exception's innermost frames, from the first of the user's own, as Python lists them."""
    frames = list(traceback.walk_tb(error.__traceback__))
    shown = list(itertools.dropwhile(lambda each: not _is_the_users(each[0]), frames))
    return printable("".join(traceback.StackSummary.extract(shown[-_MOST_FRAMES:]).format()))


def _is_the_users(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] not in _NOT_THE_USERS
