"""Bounds on the bytes that clients may make the server hold, and on how long they may stall."""

import asyncio
from typing import Self, cast

from opwire_kernels.errors import Busy, Timeout

from .settings import Settings

SMALL_BYTES = 64 << 10
"""Bodies up to this size count against no budget, since `--max-connections` bounds their total."""

# A transfer is alive while it moves this much at a time, so a trickle counts as a stall.
_STEP_BYTES = 256 << 10

PATIENCE_SECONDS = 2
"""How long a transfer may stall while others need its room."""


class ByteBudget:
    """Counts the bytes of all uploads, or of all downloads, against `--max-buffered-bytes`."""

    def __init__(self, settings: Settings, direction: str) -> None:
        self.held = 0
        self._limit = settings.max_buffered_bytes
        self.timeout = settings.transfer_timeout
        self.direction = direction
        self.transfers: set[Transfer] = set()

    def has_room(self, nbytes: int, own: int = 0) -> bool:
        """Whether `nbytes` more fit, if need be in the place of transfers that have stalled.

        A caller whose `own` bytes are all that is held always fits.
        """
        if self.held + nbytes > self._limit:
            self.evict_stalled()
        return self.held + nbytes <= self._limit or self.held == own

    def evict_stalled(self) -> None:
        for transfer in list(self.transfers):
            if transfer.stalled_seconds() > PATIENCE_SECONDS:
                self.transfers.remove(transfer)
                transfer.evict()

    def full(self) -> Busy:
        return Busy(
            f"the server holds {self.held} bytes of {self.direction}s, and its limit is "
            f"{self._limit} (--max-buffered-bytes); try again shortly"
        )


class Reservation:
    """The bytes that one request holds in a budget. Leaving its block gives them back."""

    def __init__(self, budget: ByteBudget) -> None:
        self.budget = budget
        self.nbytes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.set(0)

    def grow_to(self, nbytes: int) -> None:
        """Holds at least `nbytes`, or raises `Busy` if the budget has no room for that."""
        if nbytes > self.nbytes:
            if not self.budget.has_room(nbytes - self.nbytes, self.nbytes):
                raise self.budget.full()
            self.set(nbytes)

    def set(self, nbytes: int) -> None:
        self.budget.held += nbytes - self.nbytes
        self.nbytes = nbytes


class Transfer:
    """A block that uploads or downloads. It raises `Timeout` if it stops reporting `moved`."""

    def __init__(self, reservation: Reservation) -> None:
        self._reservation = reservation
        self._budget = reservation.budget
        self._task = cast("asyncio.Task[None]", asyncio.current_task())
        self._loop = self._task.get_loop()
        self._moved_at = self._loop.time()
        self._since_step = 0
        self._interruption: str | None = None

    def __enter__(self) -> Self:
        self._budget.transfers.add(self)
        self._timer = self._loop.call_later(self._budget.timeout, self._check)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._budget.transfers.discard(self)
        self._timer.cancel()
        if self._interruption and not self._task.uncancel() and kind is asyncio.CancelledError:
            raise Timeout(f"the {self._budget.direction} stalled {self._interruption}") from None

    def moved(self, nbytes: int) -> None:
        self._since_step += nbytes
        if self._since_step >= _STEP_BYTES:
            self._since_step = 0
            self._moved_at = self._loop.time()

    def stalled_seconds(self) -> float:
        return self._loop.time() - self._moved_at

    def evict(self) -> None:
        self._reservation.set(0)
        self._interrupt("while others needed its room (--max-buffered-bytes)")

    def _check(self) -> None:
        """Runs when the time could be up, which is cheaper than moving a timer at every step."""
        if (left := self._budget.timeout - self.stalled_seconds()) > 0:
            self._timer = self._loop.call_later(left, self._check)
        else:
            self._interrupt(f"for {self._budget.timeout:g} s (--transfer-timeout)")

    def _interrupt(self, how: str) -> None:
        # A transfer may evict itself, and could then leave its block before it saw the cancel.
        self._timer.cancel()
        self._timer = self._loop.call_later(0, self._cancel, how)

    def _cancel(self, how: str) -> None:
        if self._interruption is None:
            self._interruption = how
            self._task.cancel()
