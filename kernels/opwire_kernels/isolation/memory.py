"""Memory that has no name, so nothing of it is left when the last process using it dies."""

import contextlib
import mmap
import os
import sys
import tempfile
import weakref

_MADV_POPULATE_READ = 22


class SharedMemory:
    """`size` zeroed, page-aligned bytes. A page costs nothing until it is touched.

    Another process maps the same pages by passing a copy of `descriptor`, which it then owns.
    The memory is freed once this object and all views of it are gone, in every process.
    """

    def __init__(self, size: int, descriptor: int | None = None) -> None:
        self.size = size
        self.descriptor = _nameless_file() if descriptor is None else descriptor
        weakref.finalize(self, os.close, self.descriptor).atexit = False
        # An empty file cannot be mapped.
        self._length = max(size, 1)
        if descriptor is None:
            os.ftruncate(self.descriptor, self._length)
        self._mapping = mmap.mmap(self.descriptor, self._length)
        self.view = memoryview(self._mapping)[:size]

    def trim(self, keep: int) -> None:
        """Frees all pages past `keep` bytes, in every process. None may be using them."""
        os.ftruncate(self.descriptor, keep)
        os.ftruncate(self.descriptor, self._length)

    def let_go(self, start: int, stop: int) -> None:
        """Takes a range out of this process's resident set. Its contents stay."""
        self._advise(mmap.MADV_DONTNEED, start, stop)

    def map_now(self, start: int, stop: int) -> None:
        """Maps a range that is about to be used, several times faster than a fault a page."""
        if sys.platform == "linux":
            self._advise(_MADV_POPULATE_READ, start, stop)

    def _advise(self, advice: int, start: int, stop: int) -> None:
        start -= start % mmap.PAGESIZE
        # Only advice, which an older kernel may not know.
        with contextlib.suppress(OSError):
            self._mapping.madvise(advice, start, stop - start)


def _nameless_file() -> int:
    if sys.platform == "linux" and hasattr(os, "memfd_create"):
        # Unlike a file in /dev/shm, this is not held to that file system's size.
        return os.memfd_create("opwire")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
