"""Memory that has no name, so nothing of it is left when the last process using it dies."""

import mmap
import os
import sys
import tempfile
import weakref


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
        start -= start % mmap.PAGESIZE
        self._mapping.madvise(mmap.MADV_DONTNEED, start, stop - start)


def _nameless_file() -> int:
    if sys.platform == "linux" and hasattr(os, "memfd_create"):
        # Unlike a file in /dev/shm, this is not held to that file system's size.
        return os.memfd_create("opwire")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
