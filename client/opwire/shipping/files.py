"""Gathers the files that travel: those that are named, and the local modules that they import."""

import ast
import contextlib
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from opwire_judge.loading import module_of
from opwire_judge.messages.requests import MOST_FILES
from opwire_kernels.errors import InvalidArgument, TooLarge

from .callers import calling_files, without_the_calls
from .names import SERVERS_OWN, CodeName, is_local


class SourceFiles:
    """They keep their places relative to each other, and to the working directory."""

    def __init__(self, names: Sequence[CodeName], extras: Iterable[object], limit: int) -> None:
        self._names, self._room, self._limit = names, limit, limit
        self._callers = calling_files()
        self._contents: dict[Path, bytes] = {}
        self._searched: list[Path] = []
        named = [x.source for x in names if isinstance(x.source, Path)]
        folders = [*(x for file in named for x in (module_of(file)[0], file.parent)), Path.cwd()]
        folders += [Path(each).resolve() for each in sys.path]
        self._folders = list(filter(is_local, dict.fromkeys(folders)))
        for name in names:
            if isinstance(name.source, Path):
                self._add_with_packages(name.source)
            else:
                self._add_module(name.source)
        for extra in extras:
            for file in _files_in(extra):
                self._add(file)
        here = Path.cwd().resolve()
        self._here = [here] if any(x.is_relative_to(here) for x in self._contents) else []
        places = [*(file.parent for file in self._contents), *self._here, *self._searched]
        self._root = Path(os.path.commonpath(places or [here]))

    @property
    def contents(self) -> dict[str, bytes]:
        return {self._relative(file): content for file, content in self._contents.items()}

    @property
    def folder(self) -> str:
        """The working directory."""
        return self._relative((self._here or [self._root])[0])

    @property
    def search(self) -> list[str]:
        return [self._relative(each) for each in self._folders if each in self._searched]

    def target(self, name: CodeName) -> str:
        """The name as text, as seen from the working directory."""
        source = name.source
        if isinstance(source, Path):
            source = Path(os.path.relpath(source, self._root / self.folder)).as_posix()
        return f"{source}:{name.attribute}" if name.attribute else source

    def _relative(self, path: Path) -> str:
        return path.relative_to(self._root).as_posix()

    def _add_with_packages(self, file: Path) -> None:
        root, _ = module_of(file)
        self._add(file)
        for folder in file.parents[: file.parents.index(root)]:
            self._add(folder / "__init__.py")

    def _add(self, file: Path) -> None:
        if file in self._contents:
            return
        self._contents[file] = content = self._read(file)
        if file.suffix.lower() != ".py":
            return
        # The server reports a file that cannot be parsed, with its line.
        with contextlib.suppress(SyntaxError, ValueError):
            if file in self._callers:
                needed = [x.attribute.partition(".")[0] for x in self._names if x.source == file]
                content = without_the_calls(content, self._callers[file], needed)
                self._contents[file] = content
            for level, module in _imports(ast.parse(content)):
                if level:
                    self._add_under(file.parents[min(level, len(file.parents)) - 1], module)
                else:
                    self._add_module(module)

    def _read(self, file: Path) -> bytes:
        try:
            self._room -= file.stat().st_size
            if self._room >= 0 and len(self._contents) < MOST_FILES:
                return file.read_bytes()
        except OSError as error:
            raise InvalidArgument(f"cannot read {file}: {error.strerror}") from None
        raise TooLarge(
            f"validate: the server takes {MOST_FILES} files of {self._limit} bytes in all "
            f"(--max-source-bytes), and {file} goes past that"
        )

    def _add_module(self, module: str) -> None:
        top = module.partition(".")[0]
        if top in SERVERS_OWN or top in sys.stdlib_module_names:
            return
        for folder in self._folders:
            if self._add_under(folder, module):
                self._searched.append(folder)
                return

    def _add_under(self, folder: Path, module: str) -> bool:
        """Adds a module and the packages that it is in. Tells whether any of them is there."""
        parts = module.split(".")
        places = [folder.joinpath(*parts[: count + 1]) for count in range(len(parts))]
        files = [x for at in places for x in (at / "__init__.py", at.with_name(f"{at.name}.py"))]
        for file in (found := list(filter(Path.is_file, files))):
            self._add(file)
        return bool(found)


def _imports(tree: ast.Module) -> Iterator[tuple[int, str]]:
    """What may be a module among the file's imports, each with its number of leading dots."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, each.name) for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            for each in node.names:
                yield node.level, f"{node.module}.{each.name}" if node.module else each.name


def _files_in(given: object) -> Iterator[Path]:
    """A file, or those in a folder, without hidden ones and Python's caches."""
    if not isinstance(given, str | os.PathLike):
        raise InvalidArgument(f"validate: expected paths as files, got {type(given).__name__}")
    path = Path(os.path.abspath(Path(str(given).strip()).expanduser()))
    if not path.is_dir():
        yield path.parent.resolve() / path.name
        return
    for folder, inner, names in os.walk(path.resolve()):
        inner[:] = sorted(x for x in inner if not x.startswith(".") and x != "__pycache__")
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith("."))
