"""What the server and a worker tell each other. Tensors stay in the arena."""

import struct
import time
from typing import NamedTuple, TypeAlias

import msgspec

from opwire_kernels.isolation import SharedMemory
from opwire_kernels.jobs import Device, Limits


class _Message(msgspec.Struct, array_like=True, tag=True, gc=False):
    pass


class WorkerSetup(_Message):
    """The first message to a worker. The descriptor of its `ActivityPage` comes with it."""

    device: str
    note: str
    """Why `auto` took no GPU, as the worker that found this out put it."""
    limits: Limits
    max_jobs: int
    allow_kernels: bool


class Assignment(_Message):
    """Tells a worker to run the request in an arena, or what a dead worker has left of it.

    If the arena is new to the worker, its descriptor comes with the message.
    """

    arena: int
    arena_size: int
    body: tuple[int, int]
    names: list[str]
    """The device names for which this worker is the right one."""
    cursor: int
    """Where the free part of the arena starts."""
    result_bytes: int = 0
    """The size of the result tensors so far, which counts against `--max-response-bytes`."""
    spare: int | None = None
    """The most that the worker may allocate, if unread responses have filled their budget."""
    first: int = 0
    """The first job that has no result yet."""
    alone_until: int = 0
    """Jobs before this one were in a group that failed as a whole, so they run singly."""
    offset: int = 0
    """The length of the response so far."""
    forget: list[int] | None = None
    """The numbers of arenas that no longer exist, which the worker should unmap."""


class Ready(_Message):
    """The worker has opened its device."""

    device: Device
    gpus: int
    stats: dict[str, int]


class Refused(_Message):
    """The worker cannot start, or the request as a whole cannot run."""

    code: str
    message: str


class Crowded(_Message):
    """The results need more than the assignment's `spare` bytes."""


class Paused(_Message):
    """The worker has stopped between two jobs, so that another request can have its turn."""


class Misrouted(_Message):
    """The request turned out to name another device."""

    device: str


class Progress(_Message):
    """More of the response is in the arena."""

    done: int
    total: int
    spans: list[tuple[int, int]]
    cursor: int
    result_bytes: int
    job_counts: list[tuple[str, str, int]]
    """Each entry is an op, an outcome, and the number of jobs in `spans` that had both."""
    stats: dict[str, int] | None
    """The executor's counters, which only the last message about an assignment has."""


class Faulted(_Message):
    """The GPU faulted in the jobs on the `ActivityPage`, so this process must be replaced."""

    message: str


WorkerReport: TypeAlias = Ready | Refused | Crowded | Paused | Misrouted | Progress | Faulted

encode = msgspec.msgpack.Encoder().encode
decode_setup = msgspec.msgpack.Decoder(WorkerSetup).decode
decode_assignment = msgspec.msgpack.Decoder(Assignment).decode
decode_report = msgspec.msgpack.Decoder(WorkerReport).decode


class Activity(NamedTuple):
    """What a worker is doing. With no `jobs` it is reading the request."""

    started: float
    """A time on the monotonic clock, which processes share, or 0 before the worker has begun."""
    first: int
    jobs: int
    total: int
    op: str


class ActivityPage:
    """Shared memory in which a worker posts what it is doing, to be read if it hangs or dies."""

    _ACTIVITY = struct.Struct("dqqq32p")
    _CANCELLED = _ACTIVITY.size
    _WANTED = _CANCELLED + 1
    _BLANK = bytes(_WANTED + 1)

    def __init__(self, descriptor: int | None = None) -> None:
        self.memory = SharedMemory(len(self._BLANK), descriptor)
        self._view = self.memory.view

    def clear(self) -> None:
        self._view[:] = self._BLANK

    def post(self, first: int = 0, jobs: int = 0, total: int = 0, op: str = "") -> None:
        # Packing in place would first blank the page, for a reader to see.
        activity = self._ACTIVITY.pack(time.monotonic(), first, jobs, total, op.encode())
        self._view[: len(activity)] = activity

    def read(self) -> Activity:
        started, first, jobs, total, op = self._ACTIVITY.unpack_from(self._view)
        return Activity(started, first, jobs, total, op.decode(errors="replace"))

    def cancel(self) -> None:
        self._view[self._CANCELLED] = 1

    def want(self) -> None:
        """Tells the worker that another request waits for it."""
        self._view[self._WANTED] = 1

    @property
    def is_wanted(self) -> bool:
        return bool(self._view[self._WANTED])

    @property
    def cancelled(self) -> bool:
        return bool(self._view[self._CANCELLED])
