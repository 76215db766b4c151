"""Sends one request through httpx, by blocking this thread or by yielding to asyncio."""

import asyncio
import os
import time
from collections.abc import Coroutine
from typing import Any, NamedTuple, Protocol, TypeVar, cast

import httpx

from opwire_kernels.errors import InvalidArgument

from .bodies import ReplyBody
from .options import ConnectOptions
from .transport import IDLE_CONNECTIONS, IDLE_SECONDS, DirectTransport, ThreadedTransport

_CALLS_IN_FLIGHT = 32

_Value = TypeVar("_Value")
_Client = TypeVar("_Client", httpx.Client, httpx.AsyncClient)


class Reply(NamedTuple):
    status: int
    headers: httpx.Headers
    body: memoryview
    """It is aligned and writable, and is not used again while any view of it lives."""


class Sender(Protocol):
    """All that a blocking call and an asyncio call do differently."""

    is_proxied: bool

    async def send(self, request: httpx.Request) -> Reply:
        """Raises httpx's exceptions, or `BadResponse` for a body that cannot be taken."""

    async def sleep(self, seconds: float) -> None: ...


def run_blocking(coroutine: Coroutine[Any, Any, _Value]) -> _Value:
    """Runs a coroutine that waits only through a `BlockingSender`, and so needs no event loop."""
    try:
        coroutine.send(None)
    except StopIteration as finished:
        return cast(_Value, finished.value)
    raise AssertionError("a blocking call tried to yield to an event loop")


class BlockingSender:
    """Has one `httpx.Client` for each process, since a child must not use its parent's sockets."""

    def __init__(self, options: ConnectOptions) -> None:
        self._options = options
        self._direct = DirectTransport(options.tls)
        self._open()
        self.is_proxied = self._transport is not self._direct

    async def send(self, request: httpx.Request) -> Reply:
        if self._process != os.getpid():
            self._open()
        response = self._client.send(request, stream=True)
        try:
            if (body := response.extensions.get("body")) is None:
                body = ReplyBody(response.status_code, response.headers)
                for piece in response.iter_raw():
                    body.add(piece)
        finally:
            response.close()
        return _reply(response, body)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def close(self) -> None:
        # A closed client would refuse the next call, but a closed transport connects again.
        if self._process == os.getpid():
            self._transport.close()

    def _open(self) -> None:
        self._client, self._transport = new_client(httpx.Client, self._options, self._direct)
        self._process = os.getpid()


class _LoopClient(NamedTuple):
    client: httpx.AsyncClient
    transport: httpx.AsyncBaseTransport
    turns: asyncio.Semaphore


class AsyncSender:
    """Has one `httpx.AsyncClient` for each event loop, since it can serve only one."""

    def __init__(self, options: ConnectOptions) -> None:
        self._options = options
        self._direct = DirectTransport(options.tls)
        self._clients: dict[asyncio.AbstractEventLoop, _LoopClient] = {}
        self.is_proxied = not isinstance(self._open().transport, ThreadedTransport)
        if self.is_proxied:
            _import_ahead()

    async def send(self, request: httpx.Request) -> Reply:
        response = await self._current().client.send(request, stream=True)
        try:
            if (body := response.extensions.get("body")) is None:
                body = ReplyBody(response.status_code, response.headers)
                async for piece in response.aiter_raw():
                    body.add(piece)
        finally:
            await response.aclose()
        return _reply(response, body)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def close(self) -> None:
        self._direct.close()
        if current := self._clients.pop(asyncio.get_running_loop(), None):
            await current.transport.aclose()

    def turn(self) -> asyncio.Semaphore:
        """Keeps a `gather` of thousands of calls from opening a connection for each."""
        return self._current().turns

    def _current(self) -> _LoopClient:
        loop = asyncio.get_running_loop()
        if loop not in self._clients:
            for closed in [other for other in list(self._clients) if other.is_closed()]:
                self._clients.pop(closed, None)
            self._clients[loop] = self._open()
        return self._clients[loop]

    def _open(self) -> _LoopClient:
        direct = ThreadedTransport(self._direct, _CALLS_IN_FLIGHT)
        client, transport = new_client(httpx.AsyncClient, self._options, direct)
        return _LoopClient(client, transport, asyncio.Semaphore(_CALLS_IN_FLIGHT))


def new_client(
    kind: type[_Client], options: ConnectOptions, direct: Any = None
) -> tuple[_Client, Any]:
    """A client, and the transport that it picks for the server: `direct`, its own or a proxy's."""
    try:
        client = kind(
            auth=options.auth,
            verify=options.tls,
            # A proxy's loopback is not ours.
            trust_env=not options.is_loopback,
            limits=httpx.Limits(
                max_keepalive_connections=IDLE_CONNECTIONS, keepalive_expiry=IDLE_SECONDS
            ),
        )
    except (httpx.InvalidURL, ValueError, ImportError) as error:
        # httpx quotes parts of a URL that it cannot use, which may be parts of a password.
        forms = "expected URLs like http://host:port, and in NO_PROXY no IPv6 range or brackets"
        reason = error if isinstance(error, ImportError) else forms
        raise InvalidArgument(
            f"cannot use HTTP_PROXY, HTTPS_PROXY, ALL_PROXY or NO_PROXY as they are set: {reason}"
        ) from None
    # No cookie is ever sent, and looking for them takes a fifth of a small call's time here.
    client.cookies.extract_cookies = lambda response: None  # type: ignore[method-assign]
    # These two names are private, but `transport=` would turn off the environment's proxies.
    client._transport = direct or client._transport
    return client, client._transport_for_url(httpx.URL(options.url))


def _import_ahead() -> None:
    """Imports what httpx would in the middle of a call, where a fork would copy a held lock."""
    import anyio.from_thread
    import sniffio  # noqa: F401

    with anyio.from_thread.start_blocking_portal():
        pass


def _reply(response: httpx.Response, body: ReplyBody) -> Reply:
    # A response and its stream refer to each other, which would keep the tensors of the request
    # and of the reply in memory until the garbage collector runs.
    del response.stream
    return Reply(response.status_code, response.headers, body.finish())
