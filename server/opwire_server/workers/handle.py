"""The server's handle on one worker, through all the processes that take its place."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Callable, Set

import msgspec

from opwire_kernels.errors import DeviceUnavailable, from_code
from opwire_kernels.isolation import Child, ChildDied, SharedMemory
from opwire_kernels.jobs import Device

from . import messages
from .messages import Board, Order, Ready, Refusal, Report, Setup

_START_SECONDS = 120


class Worker:
    device: Device
    """Known once it has started."""

    def __init__(self, setup: Setup, entry: str, on_death: Callable[["Worker"], None]) -> None:
        self.name = setup.device
        self.setup = setup
        self.board = Board()
        self.stats: dict[str, int] = {}
        self.past_stats: Counter[str] = Counter()
        """Summed over the processes before this one, so that counters never go down."""
        self.failure: str | None = None
        """Why it could not be started, until it can."""
        self.has_started = self.alive = False
        self.restarts = 0
        self._entry = entry
        self._on_death = on_death
        self._loop = asyncio.get_running_loop()
        self._child: Child | None = None
        self._reports: deque[Report] = deque()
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
        self._send(self.setup, self.board.memory)
        report = await self.next_report(time.monotonic() + _START_SECONDS)
        if isinstance(report, Ready):
            self.past_stats.update(self.stats)
            self.device, self.stats, self.failure = report.device, report.stats, None
            self.has_started = True
            return report
        ending = await self.kill()
        if isinstance(report, Refusal):
            raise from_code(report.code, report.message)
        raise DeviceUnavailable(f"the {self.name} worker {ending} while it was starting")

    def order(self, order: Order, memory: SharedMemory, live: Set[int]) -> None:
        """Sends `order`, whose arena is `memory`, one of those numbered in `live`."""
        self.board.clear()
        if order.arena in self._arenas:
            self._send(order)
            return
        forget = self._arenas - live
        self._arenas -= forget
        self._arenas.add(order.arena)
        self._send(msgspec.structs.replace(order, forget=list(forget)), memory)

    async def next_report(self, deadline: float) -> Report | None:
        """None once the worker is dead and has no more to say, or at `deadline`."""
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

    def _send(self, message: Setup | Order, memory: SharedMemory | None = None) -> None:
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
        """Reads once. False at the end, or if a wild kernel has made the worker talk nonsense."""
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
