"""What a runner writes: its output, its folder, and the builds that are kept for the next one."""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from opwire_kernels.backends.cuda.cache import cache_directory, digest

FILES = "files"
"""The part of a runner's folder that holds its client's files."""

_BLOCK_BYTES = 4096


class CapturedText:
    """A nameless file that processes append to, of which only the end is of interest."""

    def __init__(self, descriptor: int, most_bytes: int) -> None:
        self.descriptor, self._most = descriptor, most_bytes

    @staticmethod
    def new(most_bytes: int) -> "CapturedText":
        with tempfile.TemporaryFile() as file:
            fcntl.fcntl(file, fcntl.F_SETFL, os.O_APPEND)
            return CapturedText(os.dup(file.fileno()), most_bytes)

    def read(self) -> str:
        size = os.fstat(self.descriptor).st_size
        hidden = max(size - self._most, 0)
        text = os.pread(self.descriptor, size - hidden, hidden).decode(errors="replace")
        return "[earlier output is cut: --max-output-bytes]\n" * bool(hidden) + text

    def clear(self) -> None:
        os.ftruncate(self.descriptor, 0)

    def trim(self) -> None:
        """Keeps a flood off the disk, with a byte to spare so that `read` still sees the cut."""
        if (hidden := os.fstat(self.descriptor).st_size - self._most - 1) > 1 << 20:
            end = os.pread(self.descriptor, self._most + 1, hidden)
            self.clear()
            os.write(self.descriptor, end)


def folder_bytes(folder: Path) -> int:
    """The disk space in use. Even an empty file or folder counts as a block."""
    total = 0
    for parent, folders, files in os.walk(folder):
        for name in (*folders, *files):
            with contextlib.suppress(OSError):
                total += max(os.lstat(f"{parent}/{name}").st_blocks * 512, _BLOCK_BYTES)
    return total


@contextlib.contextmanager
def builds_for(candidate: str) -> Iterator[Path | None]:
    """Lends the folder of this candidate's builds, unless another runner has it.

    PyTorch builds an extension in a folder of the extension's name, so two runners that shared a
    cache could each load the other's.
    """
    with contextlib.ExitStack() as stack:
        folder = None
        if cache := cache_directory():
            with contextlib.suppress(OSError):
                (entry := cache / "builds" / digest(candidate)[:32]).mkdir(
                    parents=True, exist_ok=True
                )
                stack.enter_context(_locked(entry))
                os.utime(entry)
                folder = entry
        yield folder


def trim_builds(most_bytes: int, most_of_one: int) -> None:
    """Removes the builds that were used longest ago, and any that have grown too large."""
    cache, entries = cache_directory(), []
    for entry in (cache / "builds").glob("*") if cache else ():
        with contextlib.suppress(OSError):
            entries.append((entry.stat().st_mtime_ns, folder_bytes(entry) + _BLOCK_BYTES, entry))
    for _, size, entry in sorted(entries, reverse=True):
        if size <= min(most_bytes, most_of_one):
            most_bytes -= size
            continue
        with contextlib.suppress(OSError), _locked(entry):
            shutil.rmtree(entry)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Raises `OSError` if another holds the folder, or has just removed it."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not os.path.samestat(os.fstat(descriptor), folder.stat()):
            raise FileNotFoundError(folder)
        yield
    finally:
        os.close(descriptor)
