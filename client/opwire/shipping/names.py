"""Finds the name by which a server can load what a caller gave."""

import functools
import inspect
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from opwire_judge.imports import NEVER_LOCAL, is_local
from opwire_judge.loading import is_bare_file, split_target
from opwire_judge.text import function_name
from opwire_kernels.errors import InvalidArgument


class CodeName(NamedTuple):
    """Something in a file or in a module. With no attribute, a file in KernelBench's format."""

    source: Path | str
    attribute: str = ""


def name_of(value: object, role: str) -> CodeName:
    if isinstance(value, str) or is_bare_file(value):
        source, attribute = (str(value), "") if is_bare_file(value) else split_target(str(value))
        is_file = is_bare_file(source)
        return CodeName(
            Path(source.strip()).expanduser().resolve() if is_file else source, attribute
        )
    if inspect.isfunction(value) and "<" in value.__qualname__:
        kind = "a lambda" if "<lambda>" in value.__qualname__ else "defined inside a function"
        raise unnamed(role, f"is {kind}")
    for module, attribute in _bindings(value):
        if file := own_file(module):
            return CodeName(file, attribute)
        if module.__name__ == "__main__":
            raise unnamed(role, "is in no file, as in a notebook or at a prompt")
        return CodeName(module.__name__, attribute)
    raise unnamed(role, f"({function_name(value)}) has no name at the top level of a file")


def unnamed(role: str, problem: str) -> InvalidArgument:
    return InvalidArgument(
        f"validate: code travels to a server as source files, but the {role} {problem}. Define it "
        'at the top level of a .py file, and pass that function or its name, as "file.py:name"'
    )


def _bindings(value: object) -> Iterator[tuple[ModuleType, str]]:
    """The modules that hold this very object, each with its name there, the likeliest first."""
    if inspect.ismethod(value):
        yield from ((x, f"{name}.{value.__name__}") for x, name in _bindings(value.__self__))
        return
    home = sys.modules.get(str(getattr(value, "__module__", "")))
    for name in (getattr(value, "__qualname__", ""), getattr(value, "__name__", "")):
        found = functools.reduce(lambda x, part: getattr(x, part, None), name.split("."), home)
        if home and found is value:
            yield home, name
    for module in [home, *filter(own_file, list(sys.modules.values()))]:
        for name, each in list(vars(module).items()) if module else ():
            if module and each is value:
                yield module, name


def own_file(module: object) -> Path | None:
    """The file of a module that is the user's own."""
    names = getattr(module, "__dict__", {})
    file = Path(str(names.get("__file__")))
    if not is_bare_file(file) or str(names.get("__name__")).partition(".")[0] in NEVER_LOCAL:
        return None
    return (
        file.resolve() if is_local(file) and is_local(file.resolve()) and file.is_file() else None
    )
