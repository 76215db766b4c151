"""What the server and a worker tell each other. Tensors stay in the arena."""

import struct
import time
from typing import NamedTuple, TypeAlias

import msgspec

from opwire_kernels.isolation import SharedMemory
from opwire_kernels.jobs import Device, Limits


class _Message(msgspec.Struct, array_like=True, tag=True, gc=False):
    pass


class Setup(_Message):
    """The first message to a worker. The descriptor of its `Board` comes with it."""

    device: str
    note: str
    """Why `auto` took no GPU, as the worker that found this out put it."""
    limits: Limits
    max_jobs: int
    allow_kernels: bool


class Order(_Message):
    """Run the request in an arena. If the arena is new to the worker, its descriptor comes too."""

    arena: int
    arena_size: int
    body: tuple[int, int]
    names: list[str]
    """The device names for which this worker is the right one."""
    cursor: int
    """Where the free part of the arena starts."""
    room: int
    """Bytes of result tensors left under `--max-response-bytes`."""
    spare: int | None = None
    """Bytes that may be added to the responses being held, if that is short."""
    first: int = 0
    alone_until: int = 0
    """Jobs before this one are suspects, and run singly."""
    offset: int = 0
    """The length of the response so far."""
    forget: list[int] | None = None
    """Arenas that no longer exist."""


class Ready(_Message):
    device: Device
    gpus: int
    stats: dict[str, int]


class Refusal(_Message):
    """The worker cannot start, or the request as a whole cannot run."""

    code: str
    message: str


class Misrouted(_Message):
    """The request turned out to name another device."""

    device: str


class Progress(_Message):
    """More of the response is in the arena."""

    done: int
    total: int
    spans: list[tuple[int, int]]
    cursor: int
    room: int
    tally: list[tuple[str, str, int]]
    """Op, outcome and count of the jobs in `spans`."""
    stats: dict[str, int] | None
    """Set on the last message about an order."""


class Faulted(_Message):
    """The GPU faulted in the jobs on the board, so this process must be replaced."""

    message: str


Report: TypeAlias = Ready | Refusal | Misrouted | Progress | Faulted

encode = msgspec.msgpack.Encoder().encode
decode_setup = msgspec.msgpack.Decoder(Setup).decode
decode_order = msgspec.msgpack.Decoder(Order).decode
decode_report = msgspec.msgpack.Decoder(Report).decode


class Activity(NamedTuple):
    """What a worker is doing. With no `jobs` it is reading the request."""

    started: float
    """On the monotonic clock, which processes share; 0 until it picks the order up."""
    first: int
    jobs: int
    total: int
    op: str


class Board:
    """A page that a worker keeps up to date, so that it can be read when it hangs or has died."""

    _ACTIVITY = struct.Struct("dqqq32p")
    _CANCELLED = _ACTIVITY.size
    _BLANK = bytes(_CANCELLED + 1)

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

    @property
    def cancelled(self) -> bool:
        return bool(self._view[self._CANCELLED])
