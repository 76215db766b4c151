"""Tells a kernel's own faults at run time from the interpreter's limits."""

import functools
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from triton.runtime.interpreter import InterpreterBuilder, TensorDescHandle

from ...text import exception_text
from .changes import Change


class KernelFault(Exception):
    """The kernel does what is an error, or undefined, on a card too."""


def mends() -> Iterator[Change]:
    """Where an `assert` of the interpreter's holds the kernel to a rule of the card's."""
    for owner, name, rule in [
        (InterpreterBuilder, "create_assert", "a device assertion fails"),
        (InterpreterBuilder, "create_assume", "what tl.assume is told is false"),
        (TensorDescHandle, "validate", "a descriptor is not valid"),
        (TensorDescHandle, "materialize_pointers", "a descriptor's access is not valid"),
    ]:
        yield owner, name, _as_fault(getattr(owner, name), rule)


def _as_fault(function: Callable[..., Any], rule: str) -> Callable[..., Any]:
    @functools.wraps(function)
    def checked(*args: Any) -> Any:
        try:
            return function(*args)
        except AssertionError as error:
            raise KernelFault(f"{rule}: {error}".rstrip(": ")) from None

    return checked


def blamed(error: Exception, is_compiled: bool) -> Exception:
    """What to raise for an exception out of an interpreted kernel."""
    if isinstance(error, KernelFault | NotImplementedError | MemoryError):
        return error
    if not is_compiled and _breaks_the_language(error):
        return error
    reason = " ".join(exception_text(error).split())
    limit = NotImplementedError(f"Triton's interpreter cannot run this ({reason}); use a GPU")
    return limit.with_traceback(error.__traceback__)


def _breaks_the_language(error: Exception) -> bool:
    """Whether the checks that the interpreter shares with the compiler raised it."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    module = frame.f_globals.get("__name__")
    is_check = module in ("triton.language.semantic", "triton.language.math", "triton._utils")
    return is_check or isinstance(error, NameError)
