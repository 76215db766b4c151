"""Which workers exist, which one a request gets, and their replacement when they die."""

import asyncio
import itertools
import logging
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from opwire_kernels.devices import parse_device
from opwire_kernels.errors import Busy, DeviceUnavailable, InvalidRequest, OpwireError
from opwire_kernels.jobs import Device, Limits

from ..logs import log
from ..settings import Settings
from .handle import WorkerHandle
from .messages import WorkerSetup

ENTRY = f"{__package__}.main:main"
_SIMULATOR = "cuda-sim"
_LONGEST_PAUSE_SECONDS = 30


@dataclass(eq=False, slots=True)
class DeviceQueue:
    """Workers that can stand in for each other, their device's names, and how many wait for one."""

    names: list[str]
    workers: list[WorkerHandle] = field(default_factory=list)
    waiting: int = 0


class _Waiter(NamedTuple):
    queue: DeviceQueue
    turn: asyncio.Future[WorkerHandle]
    ticket: int
    has_had_a_turn: bool


class WorkerPool:
    """Starts the workers, lends them to requests in turns, and replaces dead ones."""

    def __init__(self, settings: Settings, entry: str = ENTRY) -> None:
        self.workers: list[WorkerHandle] = []
        self._settings = settings
        self._entry = entry
        self._queues: dict[str, DeviceQueue] = {}
        self._idle: set[WorkerHandle] = set()
        self._waiters: deque[_Waiter] = deque()
        self._tickets = itertools.count()
        self._admitted_until: dict[WorkerHandle, int] = {}
        """By worker, the last ticket that was given out before a batch's latest turn ended."""
        self._revivals: dict[WorkerHandle, asyncio.Task[None]] = {}
        self.closed = False

    @property
    def default(self) -> Device:
        return self._queues["auto"].workers[0].device

    @property
    def devices(self) -> dict[str, Device]:
        """The devices whose worker runs or is being replaced, by name."""
        return {w.name: w.device for w in self.workers if w.has_started and not w.failure}

    @property
    def failure(self) -> str | None:
        """Why the default device cannot take requests, if it cannot."""
        return _failure(self._queues["auto"])

    @property
    def waiting(self) -> int:
        return len(self._waiters)

    async def start(self) -> None:
        """Starts the workers, or raises the reason why the default device's first cannot start."""
        _, index = parse_device(self._settings.device)
        first = self._new_worker(self._settings.device)
        ready = await first.start()
        kind = ready.device.kind
        # A replacement must get the same device, whatever `auto` would give by then.
        first.name = first.setup.device = f"cuda:{index or 0}" if kind == "cuda" else kind
        first.setup.note = ready.device.note
        names = ["cpu"] * (self._settings.cpu_workers - (kind == "cpu"))
        if kind == "cuda" and index is None:
            names += [f"cuda:{number}" for number in range(1, ready.gpus)]
        others = [self._new_worker(name, ready.device.note) for name in names]
        log(logging.INFO, "worker started", worker=first.name, pid=first.pid)
        # One broken GPU does not keep the others from serving; it is tried again like any other.
        await asyncio.gather(*map(self._try_to_start, others))
        for worker in self.workers:
            self._enlist(worker)
            self.release(worker)
        self._queues["auto"] = self._queues[kind]
        self._queues["auto"].names.append("auto")

    async def close(self) -> None:
        """Ends the workers. Requests that wait for one, or have one, are refused."""
        self.closed = True
        self._idle.clear()
        self._refuse_waiters()
        revivals = list(self._revivals.values())
        for task in revivals:
            task.cancel()
        await asyncio.gather(*revivals, return_exceptions=True)
        await asyncio.gather(*(worker.close() for worker in self.workers))

    def queue(self, name: str) -> DeviceQueue:
        """The queue for a request's device. Raises if there is none, and never falls back."""
        if queue := self._queues.get(name):
            return queue
        try:
            kind, index = parse_device(name)
        except OpwireError as error:
            raise InvalidRequest(error.message) from None
        if queue := self._queues.get(kind if index is None else f"{kind}:{index}"):
            return queue
        if kind != _SIMULATOR or self.closed:
            raise DeviceUnavailable(f"{name} is not available: {self._why_no_gpu()}")
        worker = self._new_worker(_SIMULATOR)
        self._enlist(worker)
        self._revive_soon(worker)
        return self._queues[_SIMULATOR]

    def has_idle_worker(self, queue: DeviceQueue) -> bool:
        return not self._idle.isdisjoint(queue.workers)

    async def acquire(self, queue: DeviceQueue, has_had_a_turn: bool = False) -> WorkerHandle:
        """Waits in `queue` for a worker, which the caller must `release`."""
        for worker in queue.workers:
            if worker in self._idle:
                self._idle.remove(worker)
                return worker
        if refusal := self._refusal(queue):
            raise refusal
        turn: asyncio.Future[WorkerHandle] = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter := _Waiter(queue, turn, next(self._tickets), has_had_a_turn))
        queue.waiting += 1
        for worker in queue.workers:
            worker.activity_page.want()
        try:
            return await turn
        except asyncio.CancelledError:
            if not turn.cancelled() and turn.exception() is None:
                self.release(turn.result())
            raise
        finally:
            queue.waiting -= 1
            self._waiters.remove(waiter)

    def is_wanted(self, worker: WorkerHandle) -> bool:
        return bool(self._waiters and self._waiting_for(worker))

    def release(self, worker: WorkerHandle, by_a_batch: bool = False) -> None:
        """`by_a_batch` says that the request that had it needs, or needed, more than one turn.

        After such a turn, all new requests that wait go first, and then the next batch. So a
        small call waits for one turn of one batch, and a stream of them starves nobody.
        """
        if self.closed:
            return
        if by_a_batch:
            self._admitted_until[worker] = next(self._tickets)
        if not worker.alive:
            worker.restarts += 1
            self._revive_soon(worker)
            return
        if not (waiters := self._waiters and self._waiting_for(worker)):
            self._idle.add(worker)
            return
        until = self._admitted_until.get(worker, 0)
        admitted = [each for each in waiters if not each.has_had_a_turn and each.ticket < until]
        batches = [each for each in waiters if each.has_had_a_turn]
        (admitted or batches or waiters)[0].turn.set_result(worker)

    def _waiting_for(self, worker: WorkerHandle) -> list[_Waiter]:
        return [x for x in self._waiters if not x.turn.done() and worker in x.queue.workers]

    def _new_worker(self, device: str, note: str = "") -> WorkerHandle:
        settings = self._settings
        limits = Limits(
            settings.max_response_bytes, settings.max_job_memory_bytes, settings.max_program_nodes
        )
        setup = WorkerSetup(device, note, limits, settings.max_jobs, settings.allow_kernels)
        self.workers.append(WorkerHandle(setup, self._entry, self._on_death))
        return self.workers[-1]

    def _enlist(self, worker: WorkerHandle) -> None:
        for name in {worker.name, worker.name.partition(":")[0]}:
            self._queues.setdefault(name, DeviceQueue([name])).workers.append(worker)

    def _on_death(self, worker: WorkerHandle) -> None:
        # The death of a busy worker is for its request to deal with.
        if worker in self._idle:
            log(logging.WARNING, "idle worker lost", worker=worker.name, pid=worker.pid)
            self._idle.remove(worker)
            self.release(worker)

    def _revive_soon(self, worker: WorkerHandle) -> None:
        self._revivals[worker] = asyncio.create_task(self._revive(worker))

    async def _try_to_start(self, worker: WorkerHandle) -> bool:
        try:
            await worker.start()
        except OpwireError as error:
            log(logging.ERROR, "worker cannot start", worker=worker.name, cause=error.message)
            worker.failure = error.message
            self._refuse_waiters()
            return False
        log(logging.INFO, "worker started", worker=worker.name, pid=worker.pid)
        return True

    async def _revive(self, worker: WorkerHandle) -> None:
        pause = 1
        while not await self._try_to_start(worker):
            if worker.name == _SIMULATOR and self.default.kind != _SIMULATOR:
                # Nobody needs it until the next request that names it, which will try afresh.
                del self._queues[_SIMULATOR], self._revivals[worker]
                self.workers.remove(worker)
                await worker.close()
                return
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        del self._revivals[worker]
        self.release(worker)

    def _refusal(self, queue: DeviceQueue) -> OpwireError | None:
        if self.closed:
            return shutting_down()
        failure = _failure(queue)
        return None if failure is None else DeviceUnavailable(failure)

    def _refuse_waiters(self) -> None:
        for queue, turn, *_ in self._waiters:
            if not turn.done() and (refusal := self._refusal(queue)):
                turn.set_exception(refusal)

    def _why_no_gpu(self) -> str:
        if "cuda" in self._queues:
            gpus = ", ".join(worker.name for worker in self._queues["cuda"].workers)
            return f"this server's GPUs are {gpus}"
        return self.default.note or f"the server was started with --device {self._settings.device}"


def shutting_down() -> Busy:
    return Busy("the server is shutting down (--drain-timeout); try again shortly")


def _failure(queue: DeviceQueue) -> str | None:
    failures = [worker.failure for worker in queue.workers]
    return failures[0] if all(failures) else None
