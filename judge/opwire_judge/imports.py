"""Finds the user's own modules that a file imports, by reading it and not by running it."""

import ast
import contextlib
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

NEVER_LOCAL = {"opwire", "opwire_judge", "opwire_kernels", "opwire_server", "torch", "triton"}
"""These count as installed, even in a checkout."""

_INSTALLED = {"site-packages", "dist-packages"}
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()


class FoundImport(NamedTuple):
    """A top-level module or package, and the folder in which it was found."""

    name: str
    folder: Path
    is_late: bool
    """Whether it is imported inside a function, and so only when that runs."""


def is_local(path: Path) -> bool:
    """Whether it is the user's own, and not part of Python or of an installed package."""
    return _INSTALLED.isdisjoint(path.parts) and not path.is_relative_to(_STANDARD_LIBRARY)


def module_of(file: Path) -> tuple[Path, str]:
    """The folder from which a file is imported, and its name there, which may be in a package."""
    is_package = [(x / "__init__.py").is_file() and "." not in x.name for x in file.parents]
    packages = [*is_package, False].index(False)
    # Relative imports also show packages that have no `__init__.py`.
    with contextlib.suppress(OSError):
        source = file.read_bytes() if file.suffix.lower() == ".py" else b""
        packages = max([packages, *(level for level, *_ in _imports(source))])
    root = file.parents[min(packages, len(file.parents) - 1)]
    *folders, stem = file.relative_to(root).with_suffix("").parts
    return root, ".".join([*folders, stem.replace(".", "_")])


def folders_of(file: Path) -> list[Path]:
    """Where a file's imports are looked for first, in order."""
    return list(dict.fromkeys([module_of(file)[0], file.parent, Path.cwd().resolve()]))


class ImportWalk:
    """Reads files with `read`, and then those that they import from `folders`, each once."""

    def __init__(self, folders: Sequence[Path], read: Callable[[Path], bytes]) -> None:
        self.found: set[FoundImport] = set()
        self._folders, self._read = list(filter(is_local, folders)), read
        self._seen: set[tuple[Path, bool]] = set()

    def add_entry(self, file: Path) -> None:
        """A file that is named by its path, with the packages that it is in."""
        root, module = module_of(file)
        self.add_file(file)
        if package := module.rpartition(".")[0]:
            self._add_under(root, package, False)
            self.found.add(FoundImport(package.partition(".")[0], root, False))

    def add_file(self, file: Path, is_late: bool = False) -> None:
        if (file, is_late) in self._seen:
            return
        self._seen.add((file, is_late))
        source = self._read(file)
        for level, module, is_inner in _imports(source) if file.suffix.lower() == ".py" else ():
            if level:
                folder = file.parents[min(level, len(file.parents)) - 1]
                self._add_under(folder, module, is_late or is_inner)
            else:
                self.add_module(module, is_late or is_inner)

    def add_module(self, module: str, is_late: bool = False) -> None:
        top = module.partition(".")[0]
        for folder in () if top in NEVER_LOCAL or top in sys.stdlib_module_names else self._folders:
            if self._add_under(folder, module, is_late):
                self.found.add(FoundImport(top, folder, is_late))
                return

    def _add_under(self, folder: Path, module: str, is_late: bool) -> bool:
        """Adds a module and the packages that it is in. Tells whether any of them is there."""
        parts = module.split(".")
        places = [folder.joinpath(*parts[: count + 1]) for count in range(len(parts))]
        files = [x for at in places for x in (at / "__init__.py", at.with_name(f"{at.name}.py"))]
        for file in (found := list(filter(Path.is_file, files))):
            self.add_file(file, is_late)
        return bool(found)


def _imports(source: bytes) -> Iterator[tuple[int, str, bool]]:
    """What may be a module among the imports: its leading dots, its name, and whether it is late.

    A file that cannot be parsed has none. That is reported, with its line, when it is run.
    """
    try:
        waiting: list[tuple[ast.AST, bool]] = [(ast.parse(source), False)]
    except (SyntaxError, ValueError):
        return
    for node, is_late in waiting:
        if isinstance(node, ast.Import):
            yield from ((0, each.name, is_late) for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            for each in node.names:
                yield node.level, ".".join(filter(None, [node.module, each.name])), is_late
        elif not isinstance(node, ast.expr):
            is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
            waiting += [(each, is_late or is_function) for each in ast.iter_child_nodes(node)]
