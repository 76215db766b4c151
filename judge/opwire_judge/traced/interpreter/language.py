"""Binds `triton.language` to the interpreter, for one launch at a time.

Between launches Triton is as it came, which its compiler needs.
"""

import functools
import importlib
from collections.abc import Callable, Iterator
from types import ModuleType, SimpleNamespace
from typing import Any

import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction

from . import arithmetic, faults, libdevice, reductions
from .changes import Change
from .source import rewritten
from .syntax import counted, plain


class Language:
    """The changes for one launch, and its functions as the interpreter runs them."""

    def __init__(self) -> None:
        self._functions: dict[int, tuple[Any, Callable[..., Any]]] = {}
        _replacements()  # While the functions that they replace are still in their places.

    def mends(self) -> Iterator[Change]:
        yield from shared_mends()
        for kind in (JITFunction, interpreter.InterpretedFunction):
            yield kind, "__call__", lambda f, *a, **k: self.function(f)(*a, **k)

    def function(self, given: Any) -> Callable[..., Any]:
        if id(given) not in self._functions:
            self._functions[id(given)] = given, rewritten(as_jit(given), translated)
        return self._functions[id(given)][1]


def as_jit(function: Any) -> Any:
    """With TRITON_INTERPRET set, `triton.jit` makes functions of another class."""
    return function if isinstance(function, JITFunction) else _jit(function)


@functools.lru_cache(256)
def _jit(interpreted: Any) -> Any:
    return JITFunction(interpreted.fn, **getattr(interpreted, "kwargs", {}))


def translated(value: Any) -> Any:
    """What a kernel gets for a global or a constant, such as `exp` when imported by its name."""
    value = plain(value)
    if id(value) in _replacements():
        return _replacements()[id(value)]
    if callable(value) and tl.core.is_builtin(value) and not isinstance(value, type):
        return functools.partial(value, _semantic=interpreter.interpreter_semantic)
    return value


@functools.cache
def shared_mends() -> list[Change]:
    modules = (arithmetic, faults, libdevice, reductions)
    own = [change for module in modules for change in module.mends()]
    return [*_tritons_own(), *own, *_of_the_syntax()]


@functools.cache
def _replacements() -> dict[int, Any]:
    """By the identity of the module's function that each replaces."""
    return {
        id(vars(owner)[name]): value
        for owner, name, value in shared_mends()
        if isinstance(owner, ModuleType) and callable(vars(owner).get(name))
    }


def _tritons_own() -> list[Change]:
    # Triton imports these at their first use, and they would keep the interpreter's functions.
    for name in ("compiler.code_generator", "experimental.gluon.nvidia.hopper"):
        importlib.import_module(f"triton.{name}")
    scope = interpreter._patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    made = [(owner, name, vars(owner)[name]) for owner, name, _ in scope._changes]
    scope.restore()
    return made


def _of_the_syntax() -> Iterator[Change]:
    for module in (tl, tl.core):
        yield module, "range", counted
    # Triton's own code asks `if mask` to learn whether there is one, whatever its value.
    yield tl.tensor, "__bool__", lambda _: True
    # Triton 3.6 calls `int` on an array of one element, which NumPy refuses.
    yield tl.tensor, "__index__", lambda x: int(x.handle.data.item())
    # The compiler binds methods such as `x.sum()` by itself.
    for name, member in vars(tl.tensor).items():
        if isinstance(member, JITFunction):
            yield tl.tensor, name, functools.partialmethod(member)
