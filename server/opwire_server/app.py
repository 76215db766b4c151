"""The FastAPI application: every route, and the OpenAPI document."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any, NoReturn

import msgspec
from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.security import HTTPBearer
from prometheus_client.exposition import choose_encoder

from opwire_kernels import __version__, wire
from opwire_kernels.errors import Busy, MethodNotAllowed, NotFound, brief, suggestion
from opwire_kernels.ops import OPS

from .gate import Gate
from .http.exchange import EXECUTE
from .http.refusals import STATUSES
from .service import Service
from .settings import Settings
from .workers.pool import shutting_down

_BEARER = HTTPBearer(auto_error=False, scheme_name="token")


def create_app(settings: Settings | None = None) -> FastAPI:
    """The service for any ASGI host. Its lifespan starts and ends the workers.

    Deadlines on headers and bounds on connections are then the host's to keep.
    """
    return build_app(Service(settings or Settings()))


def build_app(service: Service) -> FastAPI:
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
    )
    app.add_middleware(Gate, service=service)
    app.include_router(_catalogue(service))
    app.include_router(_probes(service))
    document = _describe_execute(app.openapi())

    async def no_route(request: Request, error: Any) -> NoReturn:
        path = request.url.path
        if error.status_code == 405 or path.removeprefix(request.scope["root_path"]) == EXECUTE:
            allowed = "POST" if path.endswith(EXECUTE) else "GET"
            raise MethodNotAllowed(f"expected {allowed} for {path}, got {request.method}")
        raise NotFound(f"no route {brief(path)}{suggestion(path, document['paths'])}")

    app.add_exception_handler(404, no_route)
    app.add_exception_handler(405, no_route)
    return app


def _catalogue(service: Service) -> APIRouter:
    async def authorize(request: Request) -> None:
        service.access.check(request.headers.get("authorization", "").encode("latin-1"))

    router = APIRouter(prefix="/v1", dependencies=[Depends(_BEARER), Depends(authorize)])
    described = msgspec.json.encode({"ops": [op.describe() for op in OPS.values()]})

    @router.get("/ops")
    async def ops() -> Response:
        """Every op's signature and dtypes."""
        return Response(described, media_type="application/json")

    @router.get("/info")
    async def info() -> Response:
        """The server's version, devices and limits."""
        return Response(msgspec.json.encode(service.info()), media_type="application/json")

    return router


def _probes(service: Service) -> APIRouter:
    router = APIRouter()

    @router.get("/healthz")
    async def liveness() -> dict[str, str]:
        """200 for as long as the server answers at all."""
        return {"status": "ok"}

    @router.get("/readyz")
    async def readiness() -> dict[str, str]:
        """200 if the default device takes requests, however busy it is; otherwise 503."""
        if service.draining:
            raise shutting_down()
        if service.pool.failure is not None:
            raise Busy("the default device has no worker; see the server's log")
        return {"status": "ready"}

    @router.get("/metrics", response_class=Response)
    async def metrics(request: Request) -> Response:
        """Prometheus metrics."""
        encode, media_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(service.metrics.registry), media_type=media_type)

    return router


def _describe_execute(document: dict[str, Any]) -> dict[str, Any]:
    """Adds the route that FastAPI does not see to the document that it has cached."""

    def content(media_type: str, schema: str) -> dict[str, Any]:
        return {"content": {media_type: {"schema": {"$ref": f"#/components/schemas/{schema}"}}}}

    refusals = {
        str(status): {"description": code, **content("application/json", "Refusal")}
        for code, status in STATUSES.items()
        if status not in (404, 405)
    }
    results = "One result per job, in order. A failed job has an error in place of its outputs."
    operation = {
        "summary": "Execute",
        "description": "Runs a batch of op, program and kernel jobs.",
        "operationId": "execute",
        "security": [{_BEARER.scheme_name: []}],
        "requestBody": {"required": True, **content(wire.MEDIA_TYPE, "Request")},
        "responses": {
            "200": {"description": results, **content(wire.MEDIA_TYPE, "Response")},
            **refusals,
        },
    }
    document["paths"] = {EXECUTE: {"post": operation}, **document["paths"]}
    document["components"].setdefault("schemas", {}).update(wire.openapi_schemas())
    return document
