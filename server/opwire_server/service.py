"""The running service, and the course of `POST /v1/execute` through it."""

import asyncio
import contextlib
from typing import Any, Self

from opwire_kernels import __version__, wire
from opwire_kernels.errors import InvalidRequest, UnsupportedMediaType, brief

from .access import Access
from .admission import SMALL_BYTES, Charge, Ledger
from .arenas import Arena, Arenas
from .http import bodies
from .http.exchange import Exchange
from .metrics import Metrics
from .settings import Settings
from .workers.batch import Batch
from .workers.pool import ENTRY, Pool

_MEDIA_TYPES = {name.encode() for name in wire.MEDIA_TYPES}
_DEVICE_FIRST = b"\x82\xa6device"
_OPENING_BYTES = 64
_SWEEP_SECONDS = 0.5
_LIMITS = {
    "max_request_bytes",
    "max_response_bytes",
    "max_job_memory_bytes",
    "max_jobs",
    "max_program_nodes",
    "job_timeout",
}


class Service:
    """Entering it starts the workers, or raises the reason why they cannot start."""

    def __init__(self, settings: Settings, worker_entry: str = ENTRY) -> None:
        self.settings = settings
        self.access = Access(settings)
        self.pool = Pool(settings, worker_entry)
        self.draining = False
        self._arenas = Arenas(settings)
        self._uploads = Ledger(settings.max_buffered_bytes, settings.transfer_timeout, "upload")
        self._downloads = Ledger(settings.max_buffered_bytes, settings.transfer_timeout, "download")
        self.metrics = Metrics(self.pool, self._uploads, self._downloads)

    async def __aenter__(self) -> Self:
        try:
            await self.pool.start()
        except BaseException:
            await self.pool.close()
            raise
        self._sweeper = asyncio.create_task(self._sweep())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._sweeper.cancel()
        await self.pool.close()

    def info(self) -> dict[str, Any]:
        return {
            "version": __version__,
            "device": self.pool.default,
            "devices": self.pool.devices,
            "allow_kernels": self.settings.allow_kernels,
            "limits": self.settings.model_dump(include=_LIMITS),
        }

    async def execute(self, exchange: Exchange) -> None:
        """Answers the request, or raises. All that can be refused unread is."""
        self.access.check(exchange.headers.get(b"authorization", b""))
        _check_media_type(exchange.headers)
        length = bodies.declared_length(exchange, self.settings)
        inbound, outbound = Charge(self._uploads), Charge(self._downloads)
        if length is not None and length > SMALL_BYTES:
            inbound.reserve(length)
        try:
            with self._arenas.lend() as arena:
                body = await bodies.upload(exchange, length, arena, self.settings, inbound)
                batch = await self._run(exchange, arena, body)
                reusable, arena.reusable = arena.reusable, False
                await bodies.download(exchange, batch.chunks, batch.nbytes, arena, outbound)
                arena.reusable = reusable
        finally:
            inbound.set(0)
            outbound.set(0)

    async def _run(self, exchange: Exchange, arena: Arena, body: tuple[int, int]) -> Batch:
        start, stop = body
        opening = bytes(arena.memory.view[start : min(stop, start + _OPENING_BYTES)])
        if stop - start > self.settings.max_jobs:
            # The count usually shows this early, and its refusal need not wait for a worker.
            with contextlib.suppress(InvalidRequest):
                wire.decode_request(opening, self.settings.max_jobs)
        lane = self.pool.lane(_likely_device(opening))
        batch = Batch(
            self.settings, self.pool, self._arenas, self._downloads, arena, exchange.request_id
        )
        await exchange.while_connected(batch.run(body, lane))
        exchange.device, exchange.tally = batch.device, batch.tally
        return batch

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            self._arenas.sweep()
            if self.draining:
                self._uploads.evict_stalled()
                self._downloads.evict_stalled()


def _check_media_type(headers: dict[bytes, bytes]) -> None:
    label = headers.get(b"content-type", b"")
    if label not in _MEDIA_TYPES and label.partition(b";")[0].strip().lower() not in _MEDIA_TYPES:
        got = brief(label.decode("latin-1")) if label else "none"
        raise UnsupportedMediaType(f"expected Content-Type {wire.MEDIA_TYPE}, got {got}")
    encoding = headers.get(b"content-encoding")
    if encoding and encoding.lower() != b"identity":
        got = brief(encoding.decode("latin-1"))
        raise UnsupportedMediaType(f"expected no Content-Encoding, got {got}")


def _likely_device(opening: bytes) -> str:
    """The request's device if it comes first, else the default. A worker corrects a wrong guess.

    Finding it further on means walking the whole body, which the event loop has no time for.
    """
    rest = opening.removeprefix(_DEVICE_FIRST)
    if rest != opening and rest and 0xA0 <= rest[0] < 0xC0:
        return rest[1 : 1 + rest[0] - 0xA0].decode(errors="replace")
    return "auto"
