"""Gathers the files that travel: those that are named, and the local modules that they import."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from opwire_judge.imports import ImportWalk, folders_of
from opwire_judge.messages.requests import MOST_FILES
from opwire_kernels.errors import InvalidArgument, TooLarge

from .callers import Callers
from .names import CodeName


class SourceFiles:
    """They keep their places relative to each other, and to the working directory."""

    def __init__(self, names: Sequence[CodeName], extras: Iterable[object], limit: int) -> None:
        self._names, self._room, self._limit = names, limit, limit
        self._callers = Callers()
        self.by_path: dict[Path, bytes] = {}
        here, searched = Path.cwd().resolve(), set[Path]()
        usual = list(dict.fromkeys([here, *(Path(each).resolve() for each in sys.path)]))
        named = [
            x for name in names if isinstance(name.source, Path) for x in folders_of(name.source)
        ]
        further = [file for extra in extras for file in _files_in(extra)]
        for source in [*(name.source for name in names), *further]:
            # Each file is loaded with its own folders first.
            own = folders_of(source) if isinstance(source, Path) else []
            walk = ImportWalk([*own, *named, *usual], self._content)
            if isinstance(source, str):
                walk.add_module(source)
            else:
                (walk.add_file if source in further else walk.add_entry)(source)
            searched |= {each.folder for each in walk.found}
        self._searched = [
            x for x in dict.fromkeys([*named, *usual, *sorted(searched)]) if x in searched
        ]
        self._here = [here] if any(x.is_relative_to(here) for x in self.by_path) else []
        places = [*(file.parent for file in self.by_path), *self._here, *self._searched]
        self._root = Path(os.path.commonpath(places or [here]))

    @property
    def contents(self) -> dict[str, bytes]:
        return {self._relative(file): content for file, content in self.by_path.items()}

    @property
    def folder(self) -> str:
        """The working directory."""
        return self._relative((self._here or [self._root])[0])

    @property
    def search(self) -> list[str]:
        return list(map(self._relative, self._searched))

    def target(self, name: CodeName) -> str:
        """The name as text, as seen from the working directory."""
        source = name.source
        if isinstance(source, Path):
            source = Path(os.path.relpath(source, self._root / self.folder)).as_posix()
        return f"{source}:{name.attribute}" if name.attribute else source

    def _relative(self, path: Path) -> str:
        return path.relative_to(self._root).as_posix()

    def _content(self, file: Path) -> bytes:
        if file not in self.by_path:
            needed = [x.attribute.partition(".")[0] for x in self._names if x.source == file]
            self.by_path[file] = self._callers.trimmed(file, self._read(file), needed)
        return self.by_path[file]

    def _read(self, file: Path) -> bytes:
        try:
            self._room -= file.stat().st_size
            if self._room >= 0 and len(self.by_path) < MOST_FILES:
                return file.read_bytes()
        except OSError as error:
            raise InvalidArgument(f"cannot read {file}: {error.strerror}") from None
        raise TooLarge(
            f"validate: the server takes {MOST_FILES} files of {self._limit} bytes in all "
            f"(--max-source-bytes), and {file} goes past that"
        )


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
