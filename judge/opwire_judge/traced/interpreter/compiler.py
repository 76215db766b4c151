"""Compiles kernels for sm_90, to find what a card would refuse."""

import ast
import contextlib
import copy
import functools
import io
import warnings
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any, NoReturn

import torch
import triton
from triton.compiler.errors import CompilationError
from triton.runtime.errors import PTXASError
from triton.runtime.jit import JITCallable, JITFunction

from ...text import exception_text
from . import card, known_answers
from .changes import changed
from .source import first_line

_run, _parse = JITFunction.run, JITCallable.parse


class CardCompiler:
    """Triton keeps each specialization that compiles, and this keeps each that does not."""

    def __init__(self) -> None:
        self.problem = ""
        """Why some kernel could not be put to the compiler."""
        self._refusals: dict[object, Exception] = {}
        self._by_source: dict[str, Any] = {}

    def compiled(self, kernel: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        """Raises what a card's launch would raise. It gives None if the compiler cannot work."""
        _, specialization, options = bind(kernel, args, keywords)
        key = (kernel.fn, tuple(specialization), str(options))
        if key not in self._refusals and not self.problem:
            try:
                return self._compile(kernel, args, keywords)
            except Exception as error:
                self.problem = _reason(error) if _is_the_machines(error) else self._own_problem
                if not self.problem:
                    self._refusals[key] = error
        if key in self._refusals:
            self._refuse(kernel, self._refusals[key])
        return None

    def _compile(self, kernel: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        def parse(function: Any) -> Any:
            self._by_source[function.src] = function
            return _parse(function)

        # Triton lets a kernel read a module only if its class is the plain one.
        changes = [(JITCallable, "parse", parse), (torch, "__class__", ModuleType)]
        # Where `ptxas` refuses a kernel, Triton prints all of its PTX.
        with changed(changes), warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore")
            return _run(kernel, *args, grid=None, warmup=True, **keywords)

    @functools.cached_property
    def _own_problem(self) -> str:
        """A refusal counts only if a kernel that is known to be sound compiles, past any cache."""
        try:
            with triton.knobs.compilation.scope():
                triton.knobs.compilation.always_compile = True
                self._compile(JITFunction(known_answers.total), [torch.empty(64, device="cpu")], {})
        except Exception as error:
            return _reason(error)
        return ""

    def _refuse(self, kernel: Any, error: Exception) -> NoReturn:
        """Triton's own message is an excerpt of the source, with the reason among its causes."""
        chain: list[Any] = []
        cause: BaseException | None = error
        while isinstance(cause, CompilationError):
            chain, cause = [cause, *chain], cause.__cause__
        if not chain:
            raise error.with_traceback(None)
        brief: Any = copy.copy(error)
        reason = chain[0].error_message or (exception_text(cause) if cause else "a check fails")
        brief.message = f"{kernel.__name__} does not compile for sm_90: {reason}"
        for each in chain:
            function = self._by_source.get(each.src)
            if function and function.__module__.partition(".")[0] != "triton":
                _raise_at(function, getattr(each.node, "lineno", 1), brief)
        raise brief


def bind(kernel: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """The arguments by name, the type and the specialization of each, and the other keywords."""
    try:
        return kernel.device_caches[card.DEVICE][-1](*args, **keywords)
    except TypeError as error:  # Triton's generated code would pass for the user's line.
        raise error.with_traceback(None) from None


def _is_the_machines(error: Exception) -> bool:
    """A full or unwritable folder, a lack of memory, or a signal that ended `ptxas`."""
    was_ended = isinstance(error, PTXASError) and "error code -" in str(error)
    return was_ended or isinstance(error, OSError | MemoryError)


def _reason(error: Exception) -> str:
    return exception_text(error).splitlines()[0]


def _raise_at(function: Any, line: int, error: Exception) -> None:
    """Raises from a frame at that line of a kernel, as if the kernel had run so far."""
    tree = ast.increment_lineno(ast.parse("raise error"), first_line(function) + line - 2)
    code = compile(tree, function.fn.__code__.co_filename, "exec")
    exec(code.replace(co_name=function.__name__), {"__name__": function.__module__, "error": error})
