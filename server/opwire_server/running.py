"""Runs the service on uvicorn, from the choice of a port to the end of the drain."""

import asyncio
import contextlib
import functools
import gc
import logging
import pickle
import resource
import signal
import socket
import ssl
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, cast

import uvicorn
import uvloop

from opwire_kernels import __version__
from opwire_kernels.errors import InvalidArgument, OpwireError
from opwire_kernels.isolation import Channel

from .app import build_app
from .gate import with_shortcut
from .http.connection import Connection
from .logs import json_logs, log
from .service import Service
from .settings import Settings

# A connection, and the two descriptors of its request's arena.
_DESCRIPTORS_PER_CONNECTION = 3


def serve(settings: Settings) -> None:
    """Serves until SIGTERM or SIGINT. Raises an `OpwireError` if the server cannot start."""
    run(Service(settings))


def serve_parent(channel: Channel) -> None:
    """The child's side of `private.background`."""

    def answer(value: str | OpwireError) -> None:
        channel.send(pickle.dumps(value))

    try:
        run(Service(pickle.loads(channel.receive())), answer)
    except OpwireError as error:
        answer(error)


def run(service: Service, announce: Callable[[str], None] | None = None) -> None:
    settings = service.settings
    config = _configure(service)
    _allow_descriptors(_DESCRIPTORS_PER_CONNECTION * settings.max_connections + 256)

    async def main() -> None:
        async with service:
            # A full collection over all that start-up made would stall the loop.
            gc.freeze()
            await _Server(config, service, announce).serve([listener])

    with _bind(settings) as listener, json_logs(settings.log_level):
        uvloop.run(main())
        log(logging.INFO, "stopped")


class _Server(uvicorn.Server):
    def __init__(
        self, config: uvicorn.Config, service: Service, announce: Callable[[str], None] | None
    ) -> None:
        super().__init__(config)
        self._service = service
        self._announce = announce

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        assert sockets
        settings, device = self._service.settings, self._service.pool.default
        with _listening_errors(settings):
            await super().startup(sockets)
        host, port = sockets[0].getsockname()[:2]
        scheme = "https" if self.config.is_ssl else "http"
        url = f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"
        log(
            logging.INFO,
            "listening",
            url=url,
            version=__version__,
            device=str(device),
            note=device.note,
            needs_token=self._service.access.needs_token,
            allow_kernels=settings.allow_kernels,
        )
        if self._announce is not None:
            self._announce(url)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # uvicorn would raise the signal again at the end, but a drained server exits with 0.
        self.force_exit = self.should_exit and sig == signal.SIGINT
        self.should_exit = self._service.draining = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        log(logging.INFO, "draining", requests=len(self.server_state.tasks))
        drained = asyncio.create_task(super().shutdown(sockets))
        deadline = asyncio.get_running_loop().time() + self._service.settings.drain_timeout
        while not (drained.done() or self.force_exit or drained.get_loop().time() > deadline):
            await asyncio.wait([drained], timeout=0.1)
        # Requests that are left get a 503, and a moment for it to go out.
        await self._service.pool.close()
        await asyncio.wait([drained], timeout=0.5)
        for connection in list(self.server_state.connections):
            cast(Connection, connection).abort()
        await asyncio.wait([drained, *self.server_state.tasks], timeout=1)


def _configure(service: Service) -> uvicorn.Config:
    settings = service.settings
    if settings.tls_key is not None and settings.tls_cert is None:
        raise InvalidArgument("--tls-key needs --tls-cert")
    config = uvicorn.Config(
        with_shortcut(build_app(service), service),
        http=cast(Any, functools.partial(Connection, settings)),
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=settings.keep_alive_timeout,
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
    )
    try:
        config.load()
    except (OSError, ssl.SSLError) as error:
        files = f"--tls-cert {settings.tls_cert} and --tls-key {settings.tls_key}"
        raise InvalidArgument(f"cannot use {files}: {error}") from None
    return config


@contextlib.contextmanager
def _listening_errors(settings: Settings) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        place = f"--host {settings.host} --port {settings.port}"
        cause = getattr(error, "strerror", None) or error
        raise InvalidArgument(f"cannot listen on {place}: {cause}") from None


@contextlib.contextmanager
def _bind(settings: Settings) -> Iterator[socket.socket]:
    """Claims the port before the workers start. Connections are refused until they have."""
    with contextlib.ExitStack() as stack:
        with _listening_errors(settings):
            found = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
            # IPv4 where a name has both kinds of address, since every client tries that.
            family, kind, protocol, _, address = min(found, key=lambda entry: entry[0])
            listener = stack.enter_context(socket.socket(family, kind, protocol))
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(address)
        yield listener


def _allow_descriptors(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = count if hard == resource.RLIM_INFINITY else min(count, hard)
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
