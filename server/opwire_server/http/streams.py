"""A response that is a stream of msgpack messages: progress or heartbeats, and then the report."""

import asyncio
import time
from collections.abc import Callable

import msgspec
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from opwire_judge.messages.stream import (
    ErrorMessage,
    HeartbeatMessage,
    ProgressMessage,
    ReportMessage,
)
from opwire_kernels import wire
from opwire_kernels.errors import OpwireError
from opwire_kernels.wire.forms import ErrorForm

from ..budgets import Reservation, Transfer
from ..workers.pool import shutting_down
from .exchange import Exchange, body_message

_PROGRESS_SECONDS = 0.2
_HEARTBEAT_SECONDS = 1
_WRITE_BYTES = 256 << 10
# The second tells nginx not to hold messages back.
_HEADERS = [(b"content-type", wire.MEDIA_TYPE.encode()), (b"x-accel-buffering", b"no")]


class ReportStream(Response):
    """Set `work` before it is sent. It cancels that if the client leaves."""

    work: asyncio.Task[ReportMessage]

    def __init__(self, exchange: Exchange, hold: Callable[[Exchange, int], Reservation]) -> None:
        super().__init__()
        self._exchange, self._hold = exchange, hold
        self._unsent: ProgressMessage | None = None

    def show(self, progress: ProgressMessage) -> None:
        """Only the latest is kept, so a client that reads slowly holds nothing up."""
        self._unsent = progress

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
            await self._exchange.while_connected(self._until_done(send))
        finally:
            # The work refers to the request's arena, which is lent again after this.
            self.work.cancel()
            await asyncio.gather(self.work, return_exceptions=True)
        last = msgspec.msgpack.encode(self._last_message())
        with Transfer(self._hold(self._exchange, len(last))) as transfer:
            for start in range(0, len(last), _WRITE_BYTES):
                stop = start + _WRITE_BYTES
                await send(body_message(last[start:stop], more=stop < len(last)))
                transfer.moved(_WRITE_BYTES)

    async def _until_done(self, send: Send) -> None:
        sent_at = 0.0
        while not self.work.done():
            if self._unsent or time.monotonic() - sent_at >= _HEARTBEAT_SECONDS:
                message, self._unsent = self._unsent or HeartbeatMessage(), None
                await send(body_message(msgspec.msgpack.encode(message), more=True))
                sent_at = time.monotonic()
            await asyncio.wait([self.work], timeout=_PROGRESS_SECONDS)

    def _last_message(self) -> ReportMessage | ErrorMessage:
        try:
            if self.work.cancelled():
                raise shutting_down()
            return self.work.result()
        except OpwireError as error:
            self._exchange.error = error
            return ErrorMessage(ErrorForm(error.code, error.message))
