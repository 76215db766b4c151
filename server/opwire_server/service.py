"""The running service, and the course of `POST /v1/execute` through it."""

import asyncio
import contextlib
import re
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
_MAP_OF_TWO = b"\x82"
_DEVICE_ENTRY = rb"\xa6device[\xa0-\xbf]([\w:-]{1,31})"
_DEVICE_FIRST = re.compile(_MAP_OF_TWO + _DEVICE_ENTRY + rb"\xa4jobs")
_DEVICE_LAST = re.compile(_DEVICE_ENTRY + rb"\Z")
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
        content = arena.memory.view[body[0] : body[1]]
        if len(content) > self.settings.max_jobs:
            # The count usually shows this early, and its refusal need not wait for a worker.
            with contextlib.suppress(InvalidRequest):
                wire.decode_request(content[:_OPENING_BYTES], self.settings.max_jobs)
        lane = self.pool.lane(_likely_device(content))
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


def _likely_device(body: memoryview) -> str:
    """The request's device, from either end of it. A worker corrects a wrong guess.

    To be sure means walking the whole body, which the event loop has no time for.
    """
    if body[:1] != _MAP_OF_TWO:
        return "auto"
    found = _DEVICE_FIRST.match(body) or _DEVICE_LAST.search(body[-_OPENING_BYTES:])
    return found[1].decode() if found else "auto"
