"""Sends validations, whose replies are streams of messages."""

import threading
from collections.abc import Callable
from typing import Any

import httpx
import msgpack
import msgspec

from opwire_judge.messages.requests import ValidationRequest
from opwire_judge.messages.stream import ProgressMessage, ReportMessage
from opwire_judge.stored import encoded
from opwire_kernels.errors import BadResponse, Busy, Unreachable
from opwire_kernels.wire import MEDIA_TYPE, forms

from .bodies import ReplyBody
from .options import ConnectOptions
from .senders import Reply, new_client, run_blocking
from .session import Session

_LARGEST_MESSAGE = 2**31 - 1


class StreamClosed(Exception):
    """The caller has left, so nobody waits for this validation."""


class ValidationStreams:
    """The connections of one validation. Threads may share it, and closing it ends their calls."""

    def __init__(self, options: ConnectOptions) -> None:
        self._options = options
        self.client, transport = new_client(httpx.Client, options)
        self.is_proxied = transport is not self.client._transport
        self.is_closed = threading.Event()

    def validate(
        self, request: ValidationRequest, show: Callable[[ProgressMessage], None]
    ) -> ReportMessage:
        session = Session(self._options, sender := _StreamSender(self, show))
        try:
            reply = run_blocking(session.post("/v1/validate", encoded(request)))
        except Unreachable as error:
            lost = "the server stopped, or its connection broke, during the validation; "
            raise Unreachable(lost * sender.has_begun + error.message) from None
        try:
            return msgspec.msgpack.decode(reply.body, type=ReportMessage)
        except forms.MALFORMED as error:
            raise session.bad_response(f"expected a report: {forms.cause(error)}", reply) from None

    def close(self) -> None:
        self.is_closed.set()
        self.client.close()


class _StreamSender:
    """A `Sender` whose reply is a stream's last message. An error there is given as a refusal."""

    def __init__(self, streams: ValidationStreams, show: Callable[[ProgressMessage], None]) -> None:
        self._streams, self._show = streams, show
        self.is_proxied = streams.is_proxied
        self.has_begun = False

    async def send(self, request: httpx.Request) -> Reply:
        self._check_is_wanted()
        response = self._streams.client.send(request, stream=True)
        try:
            if response.status_code == 200 and response.headers.get("content-type") == MEDIA_TYPE:
                self.has_begun = True
                return self._last_message(response)
            body = ReplyBody(response.status_code, response.headers)
            for piece in response.iter_raw():
                body.add(piece)
            return Reply(response.status_code, response.headers, body.finish())
        finally:
            response.close()

    async def sleep(self, seconds: float) -> None:
        self._streams.is_closed.wait(seconds)

    def _last_message(self, response: httpx.Response) -> Reply:
        messages = msgpack.Unpacker(max_buffer_size=_LARGEST_MESSAGE)
        try:
            for piece in response.iter_bytes():
                self._check_is_wanted()
                messages.feed(piece)
                for message in messages:
                    if reply := self._taken(message, response.headers):
                        return reply
        except (ValueError, TypeError, KeyError, msgpack.UnpackException, httpx.DecodingError):
            raise BadResponse("expected a stream of msgpack messages") from None
        raise httpx.ReadError("the connection closed before the report came")

    def _taken(self, message: dict[str, Any], headers: httpx.Headers) -> Reply | None:
        """A later release may send other types of message, which are skipped like heartbeats."""
        if message["type"] == "progress":
            self._show(msgspec.convert(message, ProgressMessage))
        elif message["type"] == "report":
            return Reply(200, headers, memoryview(msgspec.msgpack.encode(message)))
        elif message["type"] == "error":
            status = 503 if message["error"]["code"] == Busy.code else 500
            return Reply(status, headers, memoryview(msgspec.json.encode(message)))
        return None

    def _check_is_wanted(self) -> None:
        if self._streams.is_closed.is_set():
            raise StreamClosed
