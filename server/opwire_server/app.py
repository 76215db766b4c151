"""Assembles the FastAPI application from its routes and its middleware."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any, NoReturn

from fastapi import FastAPI, Request
from starlette.routing import Route

from opwire_kernels import __version__
from opwire_kernels.errors import MethodNotAllowed, NotFound, brief, suggestion

from . import routes
from .http.exchange import Exchange
from .middleware import ExchangeMiddleware
from .service import Service
from .settings import Settings


def create_app(settings: Settings | None = None) -> FastAPI:
    """Makes the server as an application for any ASGI host.

    The application's lifespan starts and ends the workers. Deadlines on headers, bounds on
    connections and TLS are left to the host.

    Args:
        settings: The server's settings. By default they come from the environment.

    Example:
        >>> from fastapi.testclient import TestClient
        >>> from opwire_server import Settings, create_app
        >>> with TestClient(create_app(Settings(device="cpu"))) as client:
        ...     client.get("/readyz").json()
        {'status': 'ready'}
    """
    return build_app(Service(settings or Settings()))


def build_app(service: Service, **options: Any) -> FastAPI:
    """The application for `service`. `options` are further arguments of `FastAPI`."""

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with service:
            yield

    app = FastAPI(
        title="opwire",
        version=__version__,
        summary="Runs tensor ops, forward and gradient, on this machine's devices.",
        lifespan=lifespan,
        redirect_slashes=False,
        redoc_url=None,
        swagger_ui_oauth2_redirect_url=None,
        **options,
    )
    routes.add_api(app, service)
    routes.add_probes(app, service)
    paths = frozenset(route.path for route in app.routes if isinstance(route, Route))
    app.add_middleware(ExchangeMiddleware, service=service, paths=paths)

    async def no_route(request: Request, _: Exception) -> NoReturn:
        path = request.url.path
        raise NotFound(f"no route {brief(path)}{suggestion(path, sorted(paths))}")

    app.add_exception_handler(404, no_route)
    app.add_exception_handler(405, _wrong_method)
    return app


async def _wrong_method(request: Request, error: Any) -> NoReturn:
    exchange = Exchange.of(request)
    allowed = "GET, HEAD" if "GET" in error.headers["Allow"] else error.headers["Allow"]
    exchange.response_headers.append((b"allow", allowed.encode()))
    expected = allowed.partition(",")[0]
    raise MethodNotAllowed(f"expected {expected} for {request.url.path}, got {exchange.method}")
