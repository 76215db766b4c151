"""Sees one request's jobs through, on as many worker processes as that takes."""

import asyncio
import logging
import signal
import time

from opwire_kernels import wire
from opwire_kernels.errors import (
    Busy,
    DeviceFault,
    DeviceUnavailable,
    InvalidRequest,
    OpwireError,
    Timeout,
    WorkerCrashed,
    from_code,
)

from ..admission import SMALL_BYTES, Ledger
from ..arenas import Arena, Arenas
from ..logs import log
from ..settings import Settings
from .handle import Worker
from .messages import Activity, Faulted, Misrouted, Order, Progress, Refusal, Report
from .pool import Lane, Pool, shutting_down

# How long a worker may go on with the job of a client that has gone, before it is replaced.
_GRACE_SECONDS = 1
_READING_SECONDS = 60
# Deaths that no job can be blamed for, after which the request itself is.
_MAX_UNEXPLAINED = 3


class Batch:
    def __init__(
        self,
        settings: Settings,
        pool: Pool,
        arenas: Arenas,
        downloads: Ledger,
        arena: Arena,
        request_id: str,
    ) -> None:
        self.chunks: list[wire.Chunk] = []
        """The response so far, mostly as views of the arena."""
        self.tally: list[tuple[str, str, int]] = []
        self.device = ""
        self._settings = settings
        self._pool = pool
        self._arenas = arenas
        self._downloads = downloads
        self._arena = arena
        self._request_id = request_id
        self._order = Order(
            arena.number, arena.memory.size, (0, 0), [], arena.used, settings.max_response_bytes
        )
        self._total: int | None = None
        self._unexplained = 0

    @property
    def nbytes(self) -> int:
        return self._order.offset

    async def run(self, body: tuple[int, int], lane: Lane) -> None:
        """Fills `chunks`, or raises if the request as a whole is refused."""
        self._order.body, self._order.names = body, lane.names
        self._pool.check_queue(lane)
        while self._order.first != self._total:
            try:
                worker = await self._pool.acquire(lane)
            except DeviceUnavailable as error:
                self._give_up(error)
                return
            try:
                elsewhere = await self._run_on(worker)
            finally:
                self._pool.release(worker)
            if elsewhere is not None:
                lane = self._pool.lane(elsewhere)
                self._order.names = [elsewhere]
                self._pool.check_queue(lane)

    async def _run_on(self, worker: Worker) -> str | None:
        """Gets as far as this process can. Returns the request's device if it is another."""
        self.device = worker.name
        self._order.spare = None if self._downloads.has_room(1) else SMALL_BYTES
        self._arena.reusable = False
        worker.order(self._order, self._arena.memory, self._arenas.live)
        try:
            ending = await self._follow(worker)
            if ending is None or isinstance(ending, Faulted):
                await self._recover(worker, ending)
                return None
        except asyncio.CancelledError:
            await self._abandon(worker)
            raise
        self._arena.reusable = not (isinstance(ending, Refusal) and ending.code == Busy.code)
        if isinstance(ending, Refusal):
            crowded = ending.code == Busy.code
            raise self._downloads.full() if crowded else from_code(ending.code, ending.message)
        return ending.device if isinstance(ending, Misrouted) else None

    async def _follow(self, worker: Worker) -> Report | None:
        """The order's last report; None if the worker died or passed the deadline first."""
        timeout = self._settings.job_timeout
        since = time.monotonic()
        deadline = since + timeout
        while True:
            report = await worker.next_report(deadline)
            if isinstance(report, Progress):
                self._record(report, worker)
                if report.stats is not None:
                    return report
                since = time.monotonic()
                deadline = since + timeout
            elif report is not None or not worker.alive:
                return report
            else:
                activity, now = worker.board.read(), time.monotonic()
                running = activity.jobs and activity.first >= self._order.first
                limit = activity.started + timeout if running else since + _READING_SECONDS
                if now >= limit:
                    return None
                deadline = min(limit, now + timeout)

    def _record(self, progress: Progress, worker: Worker) -> None:
        order, view = self._order, self._arena.memory.view
        for start, stop in progress.spans:
            self.chunks.append(view[start:stop])
            order.offset += stop - start
        order.first, order.cursor, order.room = progress.done, progress.cursor, progress.room
        self._total, self._arena.used = progress.total, progress.cursor
        self.tally += progress.tally
        self._unexplained = 0
        if progress.stats is not None:
            worker.stats = progress.stats

    async def _recover(self, worker: Worker, fault: Faulted | None) -> None:
        """Ends the worker, and fails the job that it was running if that was the only one."""
        overdue = worker.board.read() if worker.alive and fault is None else None
        death = await worker.kill()
        if self._pool.closed:
            raise shutting_down()
        while (report := await worker.next_report(0)) is not None:
            if isinstance(report, Progress):
                self._record(report, worker)
        # What it was doing when it was killed may be later than what was overdue.
        activity = overdue or worker.board.read()
        error: OpwireError
        if fault is not None:
            error = DeviceFault(fault.message)
        elif overdue is not None:
            limit = f"{self._settings.job_timeout:g} s (--job-timeout)"
            error = Timeout(f"{activity.op or 'request'}: not finished after {limit}")
        else:
            hint = ", as happens when memory runs out" if death.signal == signal.SIGKILL else ""
            error = WorkerCrashed(f"{activity.op or 'request'}: the worker {death}{hint}")
        log(
            logging.WARNING,
            "worker lost",
            request_id=self._request_id,
            worker=worker.name,
            pid=worker.pid,
            code=error.code,
            cause=error.message,
            suspects=activity.jobs,
        )
        self._blame(activity, error, worker)

    def _blame(self, activity: Activity, error: OpwireError, worker: Worker) -> None:
        order = self._order
        if order.first == self._total:
            return
        if not activity.jobs or activity.first != order.first:
            self._unexplained += 1
            if self._unexplained >= _MAX_UNEXPLAINED:
                raise InvalidRequest(f"no worker survives reading this request ({error.message})")
            return
        self._total = activity.total
        if not self.chunks:
            self._append(wire.response_head(worker.device, activity.total))
        if activity.jobs > 1:
            order.alone_until = activity.first + activity.jobs
        else:
            self._fail(activity.op, error, 1)

    def _give_up(self, cause: DeviceUnavailable) -> None:
        """With no worker to be had, keeps the answers there are and fails the other jobs."""
        if self._total is None:
            raise cause
        error = WorkerCrashed(f"the worker died and could not be replaced: {cause.message}")
        self._fail("unknown", error, self._total - self._order.first)

    def _fail(self, op: str, error: OpwireError, count: int) -> None:
        self._append(b"".join(wire.encode_results([error])) * count)
        self._order.first += count
        self.tally.append((op, error.code, count))

    def _append(self, chunk: bytes) -> None:
        self.chunks.append(chunk)
        self._order.offset += len(chunk)

    async def _abandon(self, worker: Worker) -> None:
        """Stops the worker's work on this request, so that it is fit for the next."""
        worker.board.cancel()
        deadline = time.monotonic() + _GRACE_SECONDS
        finished = False
        try:
            report = await worker.next_report(deadline)
            while isinstance(report, Progress) and report.stats is None:
                report = await worker.next_report(deadline)
            finished = report is not None and not isinstance(report, Faulted)
        finally:
            if not finished:
                log(
                    logging.WARNING,
                    "worker stopped",
                    request_id=self._request_id,
                    worker=worker.name,
                    cause="its client has gone",
                )
                await worker.kill()
