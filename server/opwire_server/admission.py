"""Decides whether a request is served, before any worker spends time on it.

The checks run in this order: the token, the media type, the length, room for the body, and a
place in the device's queue. A route that takes a body gets them by calling `Admission.receive`,
and then `Admission.queue_for`.
"""

import functools
from collections.abc import Sequence

from opwire_kernels.errors import Busy, InvalidRequest, TooLarge, UnsupportedMediaType, brief

from .access import TokenCheck
from .arenas import Arenas
from .budgets import SMALL_BYTES, ByteBudget, Reservation, Transfer
from .http.bodies import Body, upload
from .http.exchange import Exchange
from .settings import Settings
from .workers.pool import DeviceQueue, WorkerPool, shutting_down


class Admission:
    """The server's limits on requests, and the state that they are checked against."""

    def __init__(self, settings: Settings, pool: WorkerPool) -> None:
        self.token = TokenCheck(settings)
        self.arenas = Arenas(settings)
        self.uploads = ByteBudget(settings, "upload")
        self.downloads = ByteBudget(settings, "download")
        self._draining = False
        self._settings = settings
        self._pool = pool

    def check_token(self, exchange: Exchange) -> None:
        self.token.check(exchange.headers.get(b"authorization", b""))

    async def receive(self, exchange: Exchange, media_types: Sequence[str]) -> Body:
        """Checks the token, media type and length, and only then reads the body into an arena.

        The body keeps its arena and its room until the response has been sent.
        """
        self.check_token(exchange)
        _check_media_type(exchange.headers, media_types)
        length = _declared_length(exchange.headers)
        reservation = exchange.resources.enter_context(Reservation(self.uploads))
        make_room = functools.partial(self._make_room, reservation, length)
        make_room(length or 0)
        arena = exchange.resources.enter_context(self.arenas.lend())
        with Transfer(reservation) as transfer:
            return await upload(exchange, length, arena, transfer, make_room)

    def queue_for(self, device: str) -> DeviceQueue:
        """The queue of `device`, if it has a place. The caller must join it without a pause."""
        queue, limit = self._pool.queue(device), self._settings.max_queue
        if queue.waiting >= limit and not self._pool.has_idle_worker(queue):
            raise Busy(
                f"the device is busy and its queue of {limit} requests is full (--max-queue); "
                "try again shortly"
            )
        return queue

    def spare_response_bytes(self) -> int | None:
        """The most that a new response may hold while unread ones fill their budget, or None."""
        return None if self.downloads.has_room(1) else SMALL_BYTES

    def hold_response(self, exchange: Exchange, nbytes: int) -> Reservation:
        """Counts a finished response against its budget until it has been sent."""
        reservation = exchange.resources.enter_context(Reservation(self.downloads))
        if nbytes > SMALL_BYTES:
            reservation.set(nbytes)
        return reservation

    def start_draining(self) -> None:
        """Marks the server as stopping. The requests that it has are still served."""
        self._draining = True

    def check_ready(self) -> None:
        """Raises `Busy` if a load balancer should send its requests elsewhere."""
        if self._draining:
            raise shutting_down()
        if self._pool.failure is not None:
            raise Busy("the default device has no worker; see the server's log")

    def sweep(self) -> None:
        """Frees idle arenas. A draining server also drops the transfers that have stalled."""
        self.arenas.sweep()
        if self._draining:
            self.uploads.evict_stalled()
            self.downloads.evict_stalled()

    def _make_room(self, reservation: Reservation, declared: int | None, nbytes: int) -> None:
        """Raises unless a body may have `nbytes`. One that comes in chunks asks after each."""
        if nbytes > self._settings.max_body_bytes:
            raise TooLarge(
                f"expected at most {self._settings.max_request_bytes} bytes in a request "
                f"(--max-request-bytes), got {declared or 'more'}"
            )
        if nbytes > SMALL_BYTES:
            reservation.grow_to(nbytes)


def _check_media_type(headers: dict[bytes, bytes], media_types: Sequence[str]) -> None:
    label = headers.get(b"content-type", b"").decode("latin-1")
    if label.partition(";")[0].strip().lower() not in media_types:
        expected, got = media_types[0], brief(label) if label else "none"
        raise UnsupportedMediaType(f"expected Content-Type {expected}, got {got}")
    encoding = headers.get(b"content-encoding", b"").decode("latin-1")
    if encoding.lower() not in ("", "identity"):
        raise UnsupportedMediaType(f"expected no Content-Encoding, got {brief(encoding)}")


def _declared_length(headers: dict[bytes, bytes]) -> int | None:
    """The body's length, or None if it comes in chunks."""
    text = headers.get(b"content-length")
    if text is None or b"transfer-encoding" in headers:
        return None
    try:
        return int(text)
    except ValueError:
        raise InvalidRequest("expected a number as the Content-Length") from None
