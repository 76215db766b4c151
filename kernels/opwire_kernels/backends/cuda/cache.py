"""Compiled binaries, kept in memory and on disk. NVRTC and the simulator both use this.

An entry on disk is `MAGIC`, the SHA-256 of its content, then the content. The disk only ever saves
time: an entry that cannot be read, written or trusted is a miss.
"""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

MAGIC = b"opwire-kernel-1\n"
SUFFIX = ".kernel"
DISK_BYTES = 1 << 30
_BLOCK_BYTES = 4096


def digest(*parts: str) -> str:
    """A key that depends on every part, and on where each ends."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _candidates() -> Iterator[Path]:
    if chosen := os.environ.get("OPWIRE_CACHE_DIR"):
        yield Path(chosen)
    else:
        yield Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "opwire")
    # Anyone can make a folder of this name, and what we find in it, we run.
    spare = Path(tempfile.gettempdir(), f"opwire-cache-{os.getuid()}")
    spare.mkdir(mode=0o700, exist_ok=True)
    status = spare.lstat()
    if status.st_uid == os.getuid() and not status.st_mode & 0o077:
        yield spare


def cache_directory() -> Path | None:
    """The first usable of OPWIRE_CACHE_DIR or the user's cache, and a private temporary folder."""
    with contextlib.suppress(OSError):
        for candidate in _candidates():
            with contextlib.suppress(OSError):
                candidate.mkdir(mode=0o700, parents=True, exist_ok=True)
                if os.access(candidate, os.W_OK | os.X_OK):
                    return candidate
    return None


class DiskCache:
    """Bytes by key, shared between processes. The entries used longest ago go first."""

    def __init__(self, limit: int = DISK_BYTES) -> None:
        self._directory = cache_directory()
        self._limit = limit
        self._room = 0
        """How much more to write before measuring the folder again."""

    def get(self, key: str) -> bytes | None:
        if self._directory is None:
            return None
        path = self._directory / (key + SUFFIX)
        try:
            entry = path.read_bytes()
        except OSError:
            return None
        content = entry[len(MAGIC) + 32 :]
        if not entry.startswith(MAGIC + hashlib.sha256(content).digest()):
            return None
        with contextlib.suppress(OSError):
            path.touch()
        return content

    def put(self, key: str, content: bytes) -> None:
        if self._directory is None:
            return
        with contextlib.suppress(OSError):
            # A draft has the suffix too, so one left by a killed process is trimmed in time.
            handle, draft = tempfile.mkstemp(SUFFIX, dir=self._directory)
            with open(handle, "wb") as file:
                file.write(MAGIC + hashlib.sha256(content).digest() + content)
            os.replace(draft, self._directory / (key + SUFFIX))
        self._room -= len(content) + _BLOCK_BYTES
        if self._room < 0:
            self._room = self._limit // 8
            with contextlib.suppress(OSError):
                _trim(self._directory, self._limit - self._room)


def _trim(directory: Path, limit: int) -> None:
    entries = []
    for entry in list(os.scandir(directory)):
        if entry.name.endswith(SUFFIX):
            with contextlib.suppress(OSError):
                status = entry.stat()
                entries.append((status.st_mtime_ns, status.st_size + _BLOCK_BYTES, entry.path))
    for _, size, path in sorted(entries, reverse=True):
        limit -= size
        if limit < 0:
            with contextlib.suppress(OSError):
                os.unlink(path)
