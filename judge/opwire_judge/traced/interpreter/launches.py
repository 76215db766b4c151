"""Sends the launches of Triton kernels to the interpreter, however the kernels were imported."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any
from unittest import mock

import triton
from triton.runtime import interpreter
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import InterpreterError
from triton.runtime.jit import JITFunction

from ...text import exception_text
from . import arithmetic, known_answers, libdevice
from .bounds import Bounds

_run = interpreter.InterpretedFunction.run
_interpreted = functools.lru_cache(256)(interpreter.InterpretedFunction)


class Interpreter:
    """Changes Triton only once a kernel is launched, and undoes that when `changes` closes."""

    def __init__(self, changes: contextlib.ExitStack) -> None:
        self.has_run = False
        self._changes, self._bounds = changes, Bounds()
        self._problem = ""
        self._seen: set[int] = set()

    def replace(self, owner: Any, name: str, value: Any) -> None:
        self._changes.enter_context(mock.patch.object(owner, name, value, create=True))

    def launch(self, kernel: Any, args: Any, keywords: dict[str, Any]) -> None:
        if not self.has_run:
            self.has_run = True
            try:
                self._mend()
                known_answers.check()
            except Exception as error:
                self._problem = exception_text(error)
        if self._problem:
            version = triton.__version__
            raise NotImplementedError(f"the interpreter of Triton {version}: {self._problem}")
        self._bounds.start([*args, *keywords.values()])
        try:
            return _run(_interpreted(kernel.fn), *args, **keywords)  # type: ignore[no-any-return]
        except InterpreterError as error:
            cause: BaseException = error
            while isinstance(cause, InterpreterError) and cause.__cause__:
                cause = cause.__cause__
        # The kernel's own exception has the kernel's own line.
        raise cause

    def _mend(self) -> None:
        for mends in (arithmetic.mends, libdevice.mends, self._bounds.mends):
            for owner, name, value in mends():
                self.replace(owner, name, value)
        self.replace(interpreter, "_patch_lang", self._for_each_module(interpreter._patch_lang))
        self.replace(JITFunction, "__call__", lambda f, *a, **k: _interpreted(f.fn)(*a, **k))
        # The compiler binds methods such as `x.sum()` by itself.
        for name, member in list(vars(triton.language.tensor).items()):
            if isinstance(member, JITFunction):
                self.replace(triton.language.tensor, name, functools.partialmethod(member))

    def _for_each_module(self, patch_language: Any) -> Any:
        """Triton patches its language anew for each call, and undoes only some of that."""

        def once(function: Any) -> Any:
            if id(names := function.__globals__) not in self._seen:
                self._seen.add(id(names))
                self._changes.callback(patch_language(function).restore)
                # Triton 3.6 calls `int` on an array of one element, which NumPy refuses.
                self.replace(
                    triton.language.tensor, "__index__", lambda x: int(x.handle.data.item())
                )
                imported = libdevice.imported_by_name(names)
                self._changes.callback(names.update, {name: names[name] for name in imported})
                names.update(imported)
            return interpreter._LangPatchScope()

        return once


@contextlib.contextmanager
def interpreting() -> Iterator[Interpreter]:
    with contextlib.ExitStack() as changes:
        found = Interpreter(changes)
        for kind in (JITFunction, interpreter.InterpretedFunction):
            found.replace(kind, "run", lambda f, *a, **k: found.launch(f, a, k))
        # There is nothing to time, so `autotune` takes its first configuration.
        found.replace(Autotuner, "_bench", lambda *_, **__: [0.0])
        found.replace(Autotuner, "check_disk_cache", lambda _, key, configs, tune: tune())
        yield found
