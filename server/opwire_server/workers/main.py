"""A worker process. It decodes a request, runs its jobs, and leaves the response in its arena."""

import dataclasses
import gc
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias, cast

from opwire_kernels import wire
from opwire_kernels.backends.cuda.device import StickyFault
from opwire_kernels.backends.cuda.driver import count_gpus, make_current
from opwire_kernels.devices import parse_device
from opwire_kernels.errors import DeviceFault, Forbidden, OpwireError
from opwire_kernels.executor import LocalExecutor
from opwire_kernels.isolation import Channel, SharedMemory
from opwire_kernels.jobs import Job, Limits, Outcome, Result

from . import messages
from .messages import (
    ActivityPage,
    Assignment,
    Crowded,
    Faulted,
    Misrouted,
    Paused,
    Progress,
    Ready,
    Refused,
    WorkerReport,
    WorkerSetup,
)
from .results import ResultWriter

# Small op jobs run in groups, which share their overhead and, on a GPU, their transfers. A group
# has one job's deadline. If it fails as a whole, its jobs run again singly.
_SMALL_JOB_BYTES = 1 << 20
_GROUP_BYTES = 64 << 20
_HOST_GROUP_JOBS = 256
# Small inputs can mean much work. A group ends at about this much, a few milliseconds' worth.
_GROUP_WORK = {"cpu": 1 << 23, "cuda-sim": 1 << 20, "cuda": 1 << 33}
_LEAST_TURN_SECONDS = 0.01
# A group makes fewer objects than this, so they are freed before a collection looks at them.
_YOUNG_OBJECTS = 10_000

_Entry: TypeAlias = Job | OpwireError


def main(
    channel: Channel, open_executor: Callable[[str, Limits], LocalExecutor] = LocalExecutor
) -> None:
    setup = messages.decode_setup(channel.receive())
    page = ActivityPage(channel.descriptors.popleft())
    # The simulator's own deadline for users' kernels would pre-empt `--job-timeout`.
    os.environ["OPWIRE_KERNEL_TIMEOUT"] = "0"
    try:
        if index := parse_device(setup.device)[1]:
            make_current(index)
        executor = open_executor(setup.device, setup.limits)
    except OpwireError as error:
        channel.send(messages.encode(Refused(error.code, error.message)))
        return
    worker = _AssignmentRunner(executor, setup, page)
    gpus = count_gpus() if executor.device.kind == "cuda" else 0
    # Modules and tables live for ever, and would otherwise be scanned during large batches.
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)
    channel.send(messages.encode(Ready(worker.device, gpus, executor.stats())))
    arenas: dict[int, SharedMemory] = {}
    while True:
        assignment = messages.decode_assignment(channel.receive())
        for number in assignment.forget or ():
            del arenas[number]
        if channel.descriptors:
            descriptor = channel.descriptors.popleft()
            arenas[assignment.arena] = SharedMemory(assignment.arena_size, descriptor)
        for report in worker.run(assignment, arenas[assignment.arena].view):
            channel.send(messages.encode(report))


class _AssignmentRunner:
    """Runs a request's jobs in groups, and reports after each group."""

    def __init__(self, executor: LocalExecutor, setup: WorkerSetup, page: ActivityPage) -> None:
        self.device = dataclasses.replace(executor.device, note=executor.device.note or setup.note)
        self._executor = executor
        self._setup = setup
        self._page = page
        self._on_gpu = self.device.kind == "cuda"
        self._group_jobs = setup.max_jobs if self._on_gpu else _HOST_GROUP_JOBS
        self._group_work = _GROUP_WORK[self.device.kind]

    def run(self, assignment: Assignment, arena: memoryview) -> Iterator[WorkerReport]:
        self._page.post()
        started, (start, stop) = time.thread_time(), assignment.body
        try:
            request = wire.decode_request(
                arena[start:stop].toreadonly(),
                self._setup.max_jobs,
                self._setup.limits.program_nodes,
            )
        except OpwireError as error:
            yield Refused(error.code, error.message)
            return
        if request.device in assignment.names:
            results = ResultWriter(arena, assignment)
            # Each turn reads the request again, which must stay a small part of it.
            turn = max(_LEAST_TURN_SECONDS, 8 * (time.thread_time() - started))
            yield from self._run_groups(request, assignment, results, time.monotonic() + turn)
        else:
            yield Misrouted(request.device)

    def _run_groups(
        self, request: wire.Request, assignment: Assignment, results: ResultWriter, until: float
    ) -> Iterator[WorkerReport]:
        """After the time `until`, it gives way to a request that waits."""
        done, total = assignment.first, len(request)
        head = wire.response_head(self.device, total)
        groups = self._groups(request, assignment)
        group = next(groups)
        while True:
            if self._page.cancelled:
                yield Refused("timeout", "the client has gone")
                return
            self._page.post(done, len(group), total, _label(group[0]) if group else "")
            outcomes = self._outcomes(group, results)
            failures = [outcome for outcome in outcomes if type(outcome) is not Result]
            if failures and (ending := self._ending(group[0], failures, results)):
                yield ending
                return
            done += len(outcomes)
            # The small ops of a group are not worth timing one by one.
            spans = results.encode(head, outcomes, timed=len(outcomes) == 1)
            stats = self._executor.stats() if done == total else None
            counts = _count_jobs(group, outcomes)
            yield Progress(done, total, spans, results.cursor, results.result_bytes, counts, stats)
            if done == total:
                return
            if self._page.is_wanted and time.monotonic() > until:
                yield Paused()
                return
            group = group[len(outcomes) :] or next(groups)

    def _groups(self, request: wire.Request, assignment: Assignment) -> Iterator[list[_Entry]]:
        """Groups the jobs left to run. A request with no jobs has one empty group."""
        jobs, sizes = request.jobs(assignment.first), request.sizes()[assignment.first :]
        suspects = assignment.alone_until - assignment.first
        group: list[_Entry] = []
        free = _GROUP_BYTES
        for index, (job, size) in enumerate(zip(jobs, sizes, strict=True)):
            joins = isinstance(job, OpwireError) or (job.joins_groups and not job.runs_user_code)
            if size > _SMALL_JOB_BYTES or not joins or index < suspects:
                size = _GROUP_BYTES + 1
            if group and (size > free or len(group) == self._group_jobs):
                yield group
                group, free = [], _GROUP_BYTES
            group.append(job)
            free -= size
        yield group

    def _outcomes(self, group: list[_Entry], results: ResultWriter) -> Sequence[Outcome]:
        if group and _runs_user_code(group[0]) and not self._setup.allow_kernels:
            reason = "this server does not run clients' kernels; its operator can allow that"
            return [Forbidden(f"{_label(group[0])}: {reason} with --allow-kernels")]
        valid = [job for job in group if not isinstance(job, OpwireError)]
        outcomes = self._executor.run(
            valid, results.allocate, results.result_bytes, self._group_work
        )
        if len(valid) == len(group):
            return outcomes
        rest = iter(outcomes)
        merged = [job if isinstance(job, OpwireError) else next(rest, None) for job in group]
        # The executor may have stopped early.
        return cast(list[Outcome], merged[: [*merged, None].index(None)])

    def _ending(
        self, first: _Entry, failures: Sequence[Outcome], results: ResultWriter
    ) -> WorkerReport | None:
        """The report that ends the assignment early, if one of `failures` calls for that."""
        if self._on_gpu:
            # After a fault, nothing that this CUDA context computes can be trusted. A user's kernel
            # that only misuses its own buffers is common and harmless, so the worker goes on.
            fatal = StickyFault if _runs_user_code(first) else DeviceFault
            for failure in failures:
                if isinstance(failure, fatal):
                    return Faulted(failure.message.encode(errors="replace").decode())
        return Crowded() if results.crowded else None


def _label(job: _Entry) -> str:
    """A name for metrics and messages. It is from a fixed set, whatever the client sent."""
    return "malformed" if isinstance(job, OpwireError) else job.label


def _runs_user_code(job: _Entry) -> bool:
    return not isinstance(job, OpwireError) and job.runs_user_code


def _count_jobs(group: list[_Entry], outcomes: Sequence[Outcome]) -> list[tuple[str, str, int]]:
    codes = ["ok" if isinstance(outcome, Result) else outcome.code for outcome in outcomes]
    counts = Counter(zip(map(_label, group), codes, strict=False))
    return [(op, code, count) for (op, code), count in counts.items()]
