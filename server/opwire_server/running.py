"""Runs the service on uvicorn, from the choice of a port to the end of the drain."""

import contextlib
import gc
import logging
import pickle
import resource
import socket
from collections.abc import Callable, Iterator

import uvloop

from opwire_kernels import __version__
from opwire_kernels.errors import InvalidArgument, OpwireError
from opwire_kernels.isolation import Channel

from .app import build_app
from .http.uvicorn_internals import DrainingServer
from .logs import json_logs, log
from .service import Service
from .settings import Settings

# A connection takes one descriptor, and its request's arena takes two.
_DESCRIPTORS_PER_CONNECTION = 3


def serve(settings: Settings) -> None:
    """Runs a server in this process until SIGTERM or SIGINT, as `opwire serve` does.

    It raises an `OpwireError` that says why, if the server cannot start.

    Args:
        settings: The server's settings.

    Example:
        >>> from opwire_server import Settings, serve
        >>> serve(Settings(allow_kernels=True, token=None))
        Traceback (most recent call last):
        opwire_kernels.errors.InvalidArgument: --allow-kernels lets clients run any code here...
    """
    run(Service(settings))


def serve_parent(channel: Channel) -> None:
    """Runs in the child process of `private.background`."""

    def answer(value: str | OpwireError) -> None:
        channel.send(pickle.dumps(value))

    try:
        run(Service(pickle.loads(channel.receive())), answer)
    except OpwireError as error:
        answer(error)


def run(service: Service, announce: Callable[[str], None] = lambda url: None) -> None:
    """Serves until a signal comes. `announce` gets the URL once connections are accepted."""
    settings = service.settings
    server = _make_server(service, lambda: announce(_log_listening(service, listener)))
    _allow_descriptors(_DESCRIPTORS_PER_CONNECTION * settings.max_connections + 256)

    async def main() -> None:
        async with service:
            # A full collection over all that start-up made would stall the loop.
            gc.freeze()
            with _listening_errors(settings):
                listener.listen()
            await server.serve([listener])

    with _bind(settings) as listener, json_logs(settings.log_level):
        uvloop.run(main())
        log(logging.INFO, "stopped")


def _make_server(service: Service, on_listening: Callable[[], None]) -> DrainingServer:
    settings = service.settings
    # This process sets up no OpenTelemetry, which FastAPI would otherwise look for on each call.
    app = build_app(service, telemetry={"tracing": False, "metrics": False, "logs": False})
    if settings.tls_key is not None and settings.tls_cert is None:
        raise InvalidArgument("--tls-key needs --tls-cert")
    try:
        return DrainingServer(
            app,
            settings,
            on_listening=on_listening,
            on_signal=service.admission.start_draining,
            end_requests=service.end_requests,
        )
    except OSError as error:
        files = f"--tls-cert {settings.tls_cert} and --tls-key {settings.tls_key}"
        raise InvalidArgument(f"cannot use {files}: {error}") from None


def _log_listening(service: Service, listener: socket.socket) -> str:
    """Logs that the server is ready, and returns its URL."""
    settings, device = service.settings, service.pool.default
    host, port = listener.getsockname()[:2]
    scheme = "http" if settings.tls_cert is None else "https"
    url = f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"
    log(
        logging.INFO,
        "listening",
        url=url,
        version=__version__,
        device=str(device),
        note=device.note,
        needs_token=service.admission.token.is_needed,
        allow_kernels=settings.allow_kernels,
    )
    return url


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
            # Where a name has both kinds of address, take IPv4, which every client tries.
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
