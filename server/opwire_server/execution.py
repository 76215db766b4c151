"""Runs one request's jobs, on as many worker processes as that takes."""

import asyncio
import logging
import signal
import time

from opwire_kernels import wire
from opwire_kernels.errors import (
    DeviceFault,
    DeviceUnavailable,
    InvalidRequest,
    OpwireError,
    Timeout,
    WorkerCrashed,
    from_code,
)

from .http.bodies import Body
from .logs import log
from .service import Service
from .workers.handle import WorkerHandle
from .workers.messages import (
    Activity,
    Assignment,
    Crowded,
    Faulted,
    Misrouted,
    Paused,
    Progress,
    Refused,
    WorkerReport,
)
from .workers.pool import shutting_down

# A worker may go on this long with the job of a client that has gone, before it is replaced.
_GRACE_SECONDS = 1
# A worker may take this long to decode jobs, which `--job-timeout` does not cover.
_READING_SECONDS = 60
# The request is refused after this many deaths in a row that none of its jobs explains.
_MAX_UNEXPLAINED = 3


class Execution:
    """Hands a request to a worker and collects the response.

    If the worker dies or passes its deadline, the job at fault fails and the next worker goes on.
    A worker that others wait for pauses between two jobs, and the rest wait for their next turn.
    """

    def __init__(self, service: Service, body: Body, request_id: str) -> None:
        self.chunks: list[wire.Chunk] = []
        """The response so far, mostly as views of the arena."""
        self.job_counts: list[tuple[str, str, int]] = []
        self.device = ""
        self._settings = service.settings
        self._pool = service.pool
        self._admission = service.admission
        self._body = body
        self._arena = arena = body.arena
        self._request_id = request_id
        span = body.start, body.stop
        self._assignment = Assignment(arena.number, arena.memory.size, span, [], arena.used)
        self._total: int | None = None
        self._unexplained = 0
        self._has_paused = False

    @property
    def nbytes(self) -> int:
        return self._assignment.offset

    async def run(self) -> None:
        """Fills `chunks`, or raises if the request as a whole is refused."""
        device = wire.read_device(self._body.view, self._settings.max_jobs)
        queue = self._admission.queue_for(device)
        self._assignment.names = queue.names
        while self._assignment.first != self._total:
            try:
                worker = await self._pool.acquire(queue, self._has_paused)
            except DeviceUnavailable as error:
                self._give_up(error)
                return
            try:
                elsewhere = await self._run_on(worker)
            finally:
                self._pool.release(worker, self._has_paused)
            if self._has_paused and worker.alive:
                # Another GPU might be of another model, and give other bits.
                queue = self._pool.queue(worker.name)
            if elsewhere is not None:
                queue = self._admission.queue_for(elsewhere)
                self._assignment.names = [elsewhere]

    async def _run_on(self, worker: WorkerHandle) -> str | None:
        """Runs as many jobs as this process can. Returns the request's device if it is another."""
        self.device = worker.name
        if not self._has_paused:
            self._assignment.spare = self._admission.spare_response_bytes()
        self._arena.reusable = False
        worker.assign(self._assignment, self._arena.memory, self._admission.arenas.live)
        if self._pool.is_wanted(worker):
            worker.activity_page.want()
        try:
            ending = await self._follow(worker)
            if ending is None or isinstance(ending, Faulted):
                await self._recover(worker, ending)
                return None
        except asyncio.CancelledError:
            await self._abandon(worker)
            raise
        if isinstance(ending, Crowded):
            raise self._admission.downloads.full()
        self._arena.reusable = True
        self._has_paused |= isinstance(ending, Paused)
        if isinstance(ending, Refused):
            raise from_code(ending.code, ending.message)
        return ending.device if isinstance(ending, Misrouted) else None

    async def _follow(self, worker: WorkerHandle) -> WorkerReport | None:
        """Waits for the last report. Gives None if the worker dies or passes its deadline."""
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
                activity, now = worker.activity_page.read(), time.monotonic()
                running = activity.jobs and activity.first >= self._assignment.first
                limit = activity.started + timeout if running else since + _READING_SECONDS
                if now >= limit:
                    return None
                deadline = min(limit, now + timeout)

    def _record(self, progress: Progress, worker: WorkerHandle) -> None:
        assignment, view = self._assignment, self._arena.memory.view
        for start, stop in progress.spans:
            self.chunks.append(view[start:stop])
            assignment.offset += stop - start
        assignment.first, assignment.cursor = progress.done, progress.cursor
        assignment.result_bytes = progress.result_bytes
        self._total, self._arena.used = progress.total, progress.cursor
        self.job_counts += progress.job_counts
        self._unexplained = 0
        if progress.stats is not None:
            worker.stats = progress.stats

    async def _recover(self, worker: WorkerHandle, fault: Faulted | None) -> None:
        """Ends the worker, and fails the job that it was running if that was the only one."""
        overdue = worker.activity_page.read() if worker.alive and fault is None else None
        death = await worker.kill()
        if self._pool.closed:
            raise shutting_down()
        while (report := await worker.next_report(0)) is not None:
            if isinstance(report, Progress):
                self._record(report, worker)
        # By the time it was killed, it may have gone on from the jobs that were overdue.
        activity = overdue or worker.activity_page.read()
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

    def _blame(self, activity: Activity, error: OpwireError, worker: WorkerHandle) -> None:
        """Fails the job that ended the worker, or has the jobs of its group run again singly."""
        assignment = self._assignment
        if assignment.first == self._total:
            return
        if not activity.jobs or activity.first != assignment.first:
            self._unexplained += 1
            if self._unexplained >= _MAX_UNEXPLAINED:
                raise InvalidRequest(f"no worker survives reading this request ({error.message})")
            return
        self._total = activity.total
        if not self.chunks:
            self._append(wire.response_head(worker.device, activity.total))
        if activity.jobs > 1:
            assignment.alone_until = activity.first + activity.jobs
        else:
            self._fail(activity.op, error, 1)

    def _give_up(self, cause: DeviceUnavailable) -> None:
        """With no worker to be had, keeps the answers there are and fails the other jobs."""
        if self._total is None:
            raise cause
        error = WorkerCrashed(f"the worker died and could not be replaced: {cause.message}")
        self._fail("unknown", error, self._total - self._assignment.first)

    def _fail(self, op: str, error: OpwireError, count: int) -> None:
        self._append(b"".join(wire.encode_results([error])) * count)
        self._assignment.first += count
        self.job_counts.append((op, error.code, count))

    def _append(self, chunk: bytes) -> None:
        self.chunks.append(chunk)
        self._assignment.offset += len(chunk)

    async def _abandon(self, worker: WorkerHandle) -> None:
        """Stops the worker's work on this request, so that it is fit for the next."""
        worker.activity_page.cancel()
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
