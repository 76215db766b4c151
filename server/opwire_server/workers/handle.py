"""The server's handle on one worker. It outlives each process that fills that role."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Callable, Set

import msgspec

from opwire_kernels.errors import DeviceUnavailable, from_code
from opwire_kernels.isolation import Child, ChildDied, SharedMemory
from opwire_kernels.jobs import Device

from . import messages
from .messages import ActivityPage, Assignment, Ready, Refused, WorkerReport, WorkerSetup

_START_SECONDS = 120


class WorkerHandle:
    device: Device
    """It is set once the worker has started."""

    def __init__(
        self, setup: WorkerSetup, entry: str, on_death: Callable[["WorkerHandle"], None]
    ) -> None:
        self.name = setup.device
        self.setup = setup
        self.activity_page = ActivityPage()
        self.stats: dict[str, int] = {}
        self.past_stats: Counter[str] = Counter()
        """The sums over earlier processes, which keep counters from going down."""
        self.failure: str | None = None
        """Why the last attempt to start it failed, if that did fail."""
        self.has_started = self.alive = False
        self.restarts = 0
        self._entry = entry
        self._on_death = on_death
        self._loop = asyncio.get_running_loop()
        self._child: Child | None = None
        self._reports: deque[WorkerReport] = deque()
        self._wakeup: asyncio.Future[None] | None = None
        self._arenas: set[int] = set()

    @property
    def pid(self) -> int | None:
        return None if self._child is None else self._child.pid

    async def start(self) -> Ready:
        """Starts a process in the place of the last one, or raises the reason why not."""
        await self.close()
        try:
            self._child = Child(self._entry)
        except OSError as error:
            raise DeviceUnavailable(f"cannot start the {self.name} worker: {error}") from None
        self.alive = True
        self._loop.add_reader(self._child.channel.fileno(), self._read)
        self._send(self.setup, self.activity_page.memory)
        report = await self.next_report(time.monotonic() + _START_SECONDS)
        if isinstance(report, Ready):
            self.past_stats.update(self.stats)
            self.device, self.stats, self.failure = report.device, report.stats, None
            self.has_started = True
            return report
        ending = await self.kill()
        if isinstance(report, Refused):
            raise from_code(report.code, report.message)
        raise DeviceUnavailable(f"the {self.name} worker {ending} while it was starting")

    def assign(self, assignment: Assignment, memory: SharedMemory, live: Set[int]) -> None:
        """Sends `assignment`, whose arena is `memory`. `live` numbers all arenas that exist."""
        self.activity_page.clear()
        if assignment.arena in self._arenas:
            self._send(assignment)
            return
        forget = self._arenas - live
        self._arenas -= forget
        self._arenas.add(assignment.arena)
        self._send(msgspec.structs.replace(assignment, forget=list(forget)), memory)

    async def next_report(self, deadline: float) -> WorkerReport | None:
        """Waits for a report. Gives None at `deadline`, or if a dead worker has none left."""
        if not self._reports and self.alive:
            self._wakeup = self._loop.create_future()
            timer = self._loop.call_later(deadline - time.monotonic(), self._wake)
            try:
                await self._wakeup
            finally:
                timer.cancel()
        return self._reports.popleft() if self._reports else None

    async def kill(self) -> ChildDied:
        """Ends the process and says how it ended. Its last reports can still be taken."""
        child = self._child
        if child is None:
            return ChildDied(None)
        if not self.alive:
            return await asyncio.to_thread(child.cause_of_death)
        self._hang_up(child)
        await asyncio.to_thread(child.kill)
        while self._child is child and child.channel.readable() and self._collect(child):
            pass
        return ChildDied(None)

    async def close(self) -> None:
        child, self._child = self._child, None
        if child is not None:
            self._hang_up(child)
            self._reports.clear()
            self._arenas.clear()
            await asyncio.to_thread(child.close)

    def _send(self, message: WorkerSetup | Assignment, memory: SharedMemory | None = None) -> None:
        # One short message at a time always fits the socket's buffer, so this never blocks.
        if self._child is not None:
            try:
                descriptors = () if memory is None else (memory.descriptor,)
                self._child.channel.send(messages.encode(message), descriptors)
            except (EOFError, OSError):
                self._hang_up(self._child)

    def _read(self) -> None:
        assert self._child is not None
        if not self._collect(self._child):
            self._hang_up(self._child)
            self._on_death(self)
        elif self._reports:
            self._wake()

    def _collect(self, child: Child) -> bool:
        """Reads once. Gives False if the channel has closed, or a wild kernel has garbled it."""
        try:
            child.channel.read()
            while (message := child.channel.take()) is not None:
                self._reports.append(messages.decode_report(message))
        except (EOFError, msgspec.DecodeError):
            return False
        return True

    def _hang_up(self, child: Child) -> None:
        if self.alive:
            self.alive = False
            self._loop.remove_reader(child.channel.fileno())
            self._wake()

    def _wake(self) -> None:
        if self._wakeup is not None and not self._wakeup.done():
            self._wakeup.set_result(None)
