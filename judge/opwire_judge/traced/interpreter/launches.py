"""Compiles each launch of a Triton kernel for sm_90, and runs it in the interpreter."""

import contextlib
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import triton
from triton.compiler import make_backend
from triton.runtime import cache, driver
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction

from ...text import exception_text
from . import autotune, card, host, known_answers, programs
from .changes import Change, changed
from .compiler import CardCompiler, bind
from .language import Language, as_jit
from .programs import TritonLaunch


class Interpreter:
    """Takes the launches of Triton kernels, however the kernels were imported."""

    def __init__(self) -> None:
        self.has_run = False
        self.notes: list[str] = []
        """Sentences for the report."""
        self._compiler, self._problem = CardCompiler(), ""

    def launch(self, given: Any, /, *args: Any, grid: Any, warmup: bool, **keywords: Any) -> Any:
        """As `JITFunction.run`, which gives the compiled kernel."""
        self._check_known_answers()
        kernel = as_jit(given)
        if kernel is not given or triton.knobs.runtime.interpret:
            self._compiler.problem = "TRITON_INTERPRET is set"
        compiled = self._compiler.compiled(kernel, args, keywords)
        if compiled is None:
            self._go_without_compiler(given, args, keywords, warmup)
        if not warmup:
            arguments, specialization, _ = bind(kernel, args, keywords)
            sizes = card.checked_grid(grid(arguments) if callable(grid) else grid)
            if compiled is not None:
                compiled._init_handles()  # It raises for too much shared memory, or threads.
            types = [each[0] for each in specialization]
            self._run(TritonLaunch(kernel, arguments, types, sizes, compiled and compiled.metadata))
        return compiled

    def launch_compiled(self, source: Any, metadata: Any, args: Any, grid: Sequence[int]) -> None:
        """For a kernel that `warmup`, or an earlier launch, has given to the caller."""
        self._check_known_answers()
        arguments = dict(zip(source.fn.arg_names, args, strict=True))
        types = [source.signature[name] for name in arguments]
        self._run(TritonLaunch(source.fn, arguments, types, card.checked_grid(grid), metadata))

    def _run(self, launch: TritonLaunch) -> None:
        if launch.metadata:
            card.allocate_scratch(launch.metadata, max(math.prod(launch.grid), 0))
        programs.run(launch, self._note)

    def _go_without_compiler(self, kernel: Any, args: Any, keywords: Any, warmup: bool) -> None:
        why = f"Triton's compiler does not work here ({self._compiler.problem})"
        self._note(f"{why}, so a card may refuse a kernel that passes")
        if warmup:
            raise NotImplementedError(f"{why}, and `warmup` needs it")
        for hook in kernel.pre_run_hooks:
            hook(*args, **keywords)

    def _check_known_answers(self) -> None:
        if not self.has_run:
            self.has_run = True
            try:
                known_answers.check()
            except Exception as error:
                self._problem = exception_text(error)
        if self._problem:
            version = triton.__version__
            raise NotImplementedError(f"the interpreter of Triton {version}: {self._problem}")

    def _note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.append(sentence)


@contextlib.contextmanager
def interpreting() -> Iterator[Interpreter]:
    """Lets Triton kernels, and the host code around them, run on the CPU."""
    found = Interpreter()
    with contextlib.ExitStack() as stack:
        changes: list[Change] = [(driver, "_active", card.Driver(_untraced(found.launch_compiled)))]
        for kind in (JITFunction, InterpretedFunction):
            changes.append((kind, "run", _untraced(found.launch)))
        stack.enter_context(changed([*changes, *autotune.mends(stack), *host.mends()]))
        yield found


def _untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """Under `torch.compile`, Dynamo would spend minutes on tracing the interpreter itself."""

    def call(*args: Any, **keywords: Any) -> Any:
        may_trace = "torch._dynamo" in sys.modules
        return (torch.compiler.disable(function) if may_trace else function)(*args, **keywords)

    return call


def preload() -> None:
    """Does the slow part of a first launch: imports, and the hashes of the compiler's files.

    It starts no thread, and touches neither CUDA nor Triton's cache, so the process may fork.
    """
    # What fails here fails again at the first launch, and is reported then.
    with contextlib.suppress(Exception):
        Language()
        cache.triton_key()
        make_backend(card.TARGET).hash()
