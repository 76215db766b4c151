"""Shared memory for requests: each has one arena, with its body first and its results after.

Arenas are sparse files big enough for any request. They are reused for a moment, because a
large transfer spends most of its time in page faults when its pages are new.
"""

import asyncio
import itertools
import os
import time

from opwire_kernels.errors import Busy
from opwire_kernels.isolation import SharedMemory

from .settings import Settings
from .workers.results import RESERVE_BYTES

_KEEP_SECONDS = 2
_TRIFLE_BYTES = 1 << 20


class Arena:
    __slots__ = ("memory", "needed_at", "number", "reusable", "touched", "used")

    def __init__(self, number: int, size: int) -> None:
        self.number = number
        self.memory = SharedMemory(size)
        self.used = 0
        """How far the present request has written."""
        self.touched = 0
        """How far any request has."""
        self.needed_at = 0.0
        """When a request last used most of that."""
        self.reusable = True
        """False while a worker or a socket may still refer to it."""


class Arenas:
    def __init__(self, settings: Settings) -> None:
        # A limit set absurdly high, to turn it off, must not exhaust the address space.
        physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        limits = (settings.max_body_bytes, settings.max_response_bytes)
        self._size = sum(min(limit, physical) for limit in limits) + 2 * RESERVE_BYTES
        self._keep_bytes = settings.max_buffered_bytes
        self._numbers = itertools.count()
        self._idle: list[Arena] = []
        self.live: set[int] = set()
        """The numbers of the arenas that exist."""
        self.touched = 0

    def take(self) -> Arena:
        if self._idle:
            return self._idle.pop()
        try:
            arena = Arena(next(self._numbers), self._size)
        except OSError as error:
            raise Busy(f"the server cannot make room for a request: {error.strerror}") from None
        self.live.add(arena.number)
        return arena

    def give_back(self, arena: Arena) -> None:
        now = time.monotonic()
        if arena.used > arena.touched:
            self.touched += arena.used - arena.touched
            arena.touched = arena.used
        if arena.touched <= max(2 * arena.used, _TRIFLE_BYTES):
            arena.needed_at = now
        arena.used = 0
        wanted = now - arena.needed_at < _KEEP_SECONDS and self.touched <= self._keep_bytes
        if arena.reusable and wanted:
            self._idle.append(arena)
        else:
            self._discard(arena)

    def sweep(self) -> None:
        """Frees the arenas that nobody has needed lately."""
        oldest = time.monotonic() - _KEEP_SECONDS
        for arena in [arena for arena in self._idle if arena.needed_at < oldest]:
            self._idle.remove(arena)
            self._discard(arena)

    def _discard(self, arena: Arena) -> None:
        self.live.remove(arena.number)
        self.touched -= arena.touched
        # Workers keep their mappings until they are next told, so empty it for them too.
        # Freeing a gibibyte takes longer than a health check may.
        asyncio.get_running_loop().run_in_executor(None, arena.memory.trim, 0)
