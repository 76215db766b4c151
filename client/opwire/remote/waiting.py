"""The two ways to wait: by blocking this thread, or by yielding to asyncio."""

import asyncio
import select
import socket
import time
from collections.abc import Coroutine
from typing import Any, Protocol, TypeVar, cast

_Value = TypeVar("_Value")


class Waiter(Protocol):
    async def ready(
        self, sock: socket.socket, timeout: float | None, *, read: bool = False, write: bool = False
    ) -> None:
        """Return once `sock` can be read or written, as asked. Raises `TimeoutError`."""

    async def sleep(self, seconds: float) -> None: ...

    async def resolve(self, host: str, port: int) -> list[Any]:
        """What `socket.getaddrinfo` gives for TCP."""


def run_blocking(coroutine: Coroutine[Any, Any, _Value]) -> _Value:
    """Run a coroutine that waits only through `Blocking`, and so needs no event loop."""
    try:
        coroutine.send(None)
    except StopIteration as finished:
        return cast(_Value, finished.value)
    raise AssertionError("a blocking call tried to yield to an event loop")


def _block(sock: socket.socket, timeout: float | None, read: bool, write: bool) -> None:
    # `select` fails on descriptors past 1023, and Windows has nothing else.
    if hasattr(select, "poll"):
        poller = select.poll()
        poller.register(sock, read * select.POLLIN | write * select.POLLOUT)
        ready = bool(poller.poll(None if timeout is None else timeout * 1000))
    else:
        ready = any(select.select([sock] * read, [sock] * write, [sock], timeout))
    if not ready:
        raise TimeoutError("timed out")


class Blocking:
    async def ready(
        self, sock: socket.socket, timeout: float | None, *, read: bool = False, write: bool = False
    ) -> None:
        _block(sock, timeout, read, write)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def resolve(self, host: str, port: int) -> list[Any]:
        return socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)


class Yielding:
    """Waits on the running loop and leaves nothing on it, so a connection can outlive a loop."""

    async def ready(
        self, sock: socket.socket, timeout: float | None, *, read: bool = False, write: bool = False
    ) -> None:
        loop, descriptor = asyncio.get_running_loop(), sock.fileno()
        woken = asyncio.Event()
        try:
            if read:
                loop.add_reader(descriptor, woken.set)
            if write:
                loop.add_writer(descriptor, woken.set)
        except NotImplementedError:
            # Windows' default loop does not watch sockets.
            await asyncio.to_thread(_block, sock, timeout, read, write)
            return
        try:
            async with asyncio.timeout(timeout):
                await woken.wait()
        finally:
            loop.remove_reader(descriptor)
            loop.remove_writer(descriptor)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def resolve(self, host: str, port: int) -> list[Any]:
        loop = asyncio.get_running_loop()
        return await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
