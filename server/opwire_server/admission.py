"""Bounds on the bytes that clients may make the server hold, and on how long they may stall."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from opwire_kernels.errors import Busy, Timeout

SMALL_BYTES = 64 << 10
"""Bodies up to this size are not charged: `--max-connections` bounds their total."""

# A transfer is alive while it moves this much at a time, so a trickle counts as a stall.
_STEP_BYTES = 256 << 10

PATIENCE_SECONDS = 2
"""How long a transfer may stall while others need its room."""


class Ledger:
    """The bytes held in one direction."""

    def __init__(self, limit: int, timeout: float, direction: str) -> None:
        self.held = 0
        self._limit = limit
        self._timeout = timeout
        self._direction = direction
        self._transfers: set[Transfer] = set()

    def has_room(self, nbytes: int, own: int = 0) -> bool:
        """Whether `nbytes` more fit, if need be in the place of transfers that have stalled.

        A caller that is alone, with its `own` bytes, always fits.
        """
        if self.held + nbytes > self._limit:
            self.evict_stalled()
        return self.held + nbytes <= self._limit or self.held == own

    def evict_stalled(self) -> None:
        for transfer in list(self._transfers):
            if transfer.stalled_seconds() > PATIENCE_SECONDS:
                self._transfers.remove(transfer)
                transfer.evict()

    def full(self) -> Busy:
        return Busy(
            f"the server holds {self.held} bytes of {self._direction}s, and its limit is "
            f"{self._limit} (--max-buffered-bytes); try again shortly"
        )

    @contextlib.asynccontextmanager
    async def transfer(self, charge: "Charge") -> AsyncIterator["Transfer"]:
        """Raises `Timeout` if the block stops reporting that bytes have `moved`."""
        try:
            async with asyncio.timeout(None) as deadline:
                transfer = Transfer(deadline, self._timeout, charge)
                self._transfers.add(transfer)
                try:
                    yield transfer
                finally:
                    self._transfers.discard(transfer)
                    transfer.end()
        except TimeoutError:
            how_long = (
                "while others needed its room (--max-buffered-bytes)"
                if transfer.evicted
                else f"for {self._timeout:g} s (--transfer-timeout)"
            )
            raise Timeout(f"the {self._direction} stalled {how_long}") from None


class Charge:
    """One request's entry in a ledger."""

    __slots__ = ("_ledger", "nbytes")

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.nbytes = 0

    def transfer(self) -> contextlib.AbstractAsyncContextManager["Transfer"]:
        return self._ledger.transfer(self)

    def reserve(self, nbytes: int) -> None:
        """Raises the charge to `nbytes`, or raises `Busy`."""
        if nbytes > self.nbytes:
            if not self._ledger.has_room(nbytes - self.nbytes, self.nbytes):
                raise self._ledger.full()
            self.set(nbytes)

    def set(self, nbytes: int) -> None:
        self._ledger.held += nbytes - self.nbytes
        self.nbytes = nbytes


class Transfer:
    """An upload or a download in progress."""

    def __init__(self, deadline: asyncio.Timeout, timeout: float, charge: Charge) -> None:
        self.evicted = False
        self._deadline = deadline
        self._timeout = timeout
        self._charge = charge
        self._loop = asyncio.get_running_loop()
        self._moved_at = self._loop.time()
        self._since_step = 0
        self._timer = self._loop.call_later(timeout, self._check)

    def moved(self, nbytes: int) -> None:
        self._since_step += nbytes
        if self._since_step >= _STEP_BYTES:
            self._since_step = 0
            self._moved_at = self._loop.time()

    def stalled_seconds(self) -> float:
        return self._loop.time() - self._moved_at

    def evict(self) -> None:
        self.evicted = True
        self._charge.set(0)
        self._interrupt()

    def end(self) -> None:
        self._timer.cancel()

    def _check(self) -> None:
        """Looking when the time could be up is cheaper than moving a timer at every step."""
        if (left := self._timeout - self.stalled_seconds()) > 0:
            self._timer = self._loop.call_later(left, self._check)
        else:
            self._interrupt()

    def _interrupt(self) -> None:
        if not self._deadline.expired():
            self._deadline.reschedule(0)
