"""Shared memory for requests: each has one arena, with its body first and its results after.

Arenas are sparse files big enough for any request. They are reused for a moment, because a
large transfer spends most of its time in page faults when its pages are new.
"""

import asyncio
import contextlib
import itertools
import math
import os
import time
from collections.abc import Iterable, Iterator

from opwire_kernels.errors import Busy, InvalidArgument
from opwire_kernels.isolation import SharedMemory

from .address_space import arenas_that_fit
from .settings import Settings
from .workers.results import RESERVE_BYTES

_KEEP_SECONDS = 5
_NEGLIGIBLE_BYTES = 1 << 20
_HUGE_BYTES = 128 << 20
_WINDOW_BYTES = 4 << 20


class Arena:
    """The shared memory of one request at a time."""

    __slots__ = ("memory", "needed_at", "number", "reusable", "touched", "used")

    def __init__(self, number: int, size: int) -> None:
        self.number = number
        self.memory = SharedMemory(size)
        self.used = 0
        """How far the present request has written."""
        self.touched = 0
        """How far any request has written, and so how much memory it holds."""
        self.needed_at = 0.0
        """When a request last used at least half of that memory."""
        self.reusable = True
        """It is false while a worker or a socket may still refer to the memory."""


class ResidentWindow:
    """Keeps the server's own mapping of a huge transfer to the part that is moving.

    The worker maps all of it, and whatever adds up resident sets, as memory monitors do, would
    count it twice. Smaller transfers stay mapped, which is faster.
    """

    def __init__(self, arena: Arena, nbytes: int, writing: bool) -> None:
        self._arena = arena
        self._huge = nbytes >= _HUGE_BYTES
        self._writing = writing
        self._position = self._edge = 0

    def advance(self, nbytes: int) -> None:
        self._position += nbytes
        if not self._huge or self._position < self._edge:
            return
        self._edge = self._position + _WINDOW_BYTES
        memory = self._arena.memory
        if self._writing:
            memory.let_go(max(self._position - 2 * _WINDOW_BYTES, 0), self._position)
            memory.map_now(self._position, min(self._edge + _WINDOW_BYTES, self._arena.used))
        else:
            # A response's parts lie in any order, so the whole arena is let go.
            memory.let_go(0, self._arena.used)
            self._edge += 2 * _WINDOW_BYTES


class Arenas:
    """Lends arenas to requests, and keeps those that come back for a few seconds."""

    def __init__(self, settings: Settings) -> None:
        # A limit set absurdly high, to turn it off, must not exhaust the address space.
        physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        limits = (settings.max_body_bytes, settings.max_response_bytes)
        self._size = sum(min(limit, physical) for limit in limits) + 2 * RESERVE_BYTES
        self._keep_bytes = settings.max_buffered_bytes
        self._most = math.inf
        self._numbers = itertools.count()
        self._idle: list[Arena] = []
        self.live: set[int] = set()
        """The numbers of the arenas that exist."""
        self.touched = 0

    def check_room(self, workers: Iterable[int]) -> None:
        """Raises if this process's limits, or those of the running `workers`, allow no request."""
        self._most = arenas_that_fit(self._size, workers)
        try:
            SharedMemory(self._size)
        except OSError as error:
            raise InvalidArgument(
                f"cannot map the {self._size} bytes of shared memory that a request may need: "
                f"{error.strerror}; check ulimit -f, -n and -v, or lower --max-request-bytes and "
                "--max-response-bytes"
            ) from None

    @contextlib.contextmanager
    def lend(self) -> Iterator[Arena]:
        arena = self._take()
        try:
            yield arena
        finally:
            self._give_back(arena)

    def _take(self) -> Arena:
        if self._idle:
            return self._idle.pop()
        if len(self.live) >= self._most:
            raise Busy(
                f"the server's limit on address space (ulimit -v) has room for {self._most} "
                "request(s) at once; try again shortly"
            )
        try:
            arena = Arena(next(self._numbers), self._size)
        except OSError as error:
            raise Busy(f"the server cannot make room for a request: {error.strerror}") from None
        self.live.add(arena.number)
        return arena

    def _give_back(self, arena: Arena) -> None:
        now = time.monotonic()
        if arena.used > arena.touched:
            self.touched += arena.used - arena.touched
            arena.touched = arena.used
        if arena.touched <= max(2 * arena.used, _NEGLIGIBLE_BYTES):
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
