"""Every route. FastAPI derives the OpenAPI document from what is declared here."""

from collections.abc import Callable, Collection, Coroutine
from typing import Any

import msgspec
from fastapi import Depends, FastAPI, Request, Response
from fastapi.requests import HTTPConnection
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from prometheus_client.exposition import choose_encoder

from opwire_judge.messages.requests import ValidationRequest
from opwire_judge.messages.stream import STREAM_MESSAGES
from opwire_kernels import wire
from opwire_kernels.ops import OPS

from .admission import Admission
from .execution import Execution
from .http.bodies import ArenaResponse
from .http.exchange import Exchange
from .http.refusals import STATUSES
from .http.streams import ReportStream
from .service import Service

_SCHEME = "token"


class _BearerToken(HTTPBearer):
    """A dependency that has admission check the token, and shows the scheme in the document."""

    def __init__(self, admission: Admission) -> None:
        super().__init__(scheme_name=_SCHEME)
        self._admission = admission

    async def __call__(self, request: HTTPConnection) -> None:
        self._admission.check_token(Exchange.of(request))


class _RequestOnlyRoute(APIRoute):
    """A route whose endpoint takes the request and returns a response, with no dependencies.

    FastAPI's usual handler looks for parameters and dependencies, which adds about 8% to a small
    call. Such an endpoint has its token checked by `Admission.receive`.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        assert not self.dependencies, "this route would not run its dependencies"
        return self.endpoint


def add_api(app: FastAPI, service: Service) -> None:
    """Adds the routes that need the token."""
    admission = service.admission
    needs_token = [Depends(_BearerToken(admission))]
    described = msgspec.json.encode({"ops": [op.describe() for op in OPS.values()]})

    schemas = wire.openapi_schemas()

    async def execute(request: Request) -> Response:
        """Runs a batch of op, program and kernel jobs."""
        exchange = Exchange.of(request)
        body = await admission.receive(exchange, wire.MEDIA_TYPES)
        execution = Execution(service, body, exchange.request_id)
        await exchange.while_connected(execution.run())
        exchange.device, exchange.job_counts = execution.device, execution.job_counts
        reservation = admission.hold_response(exchange, execution.nbytes)
        return ArenaResponse(exchange, execution.chunks, execution.nbytes, body.arena, reservation)

    app.router.add_api_route(
        "/v1/execute",
        execute,
        methods=["POST"],
        operation_id="execute",
        response_class=Response,
        route_class_override=_RequestOnlyRoute,
        **_messages(schemas),
    )

    @app.post(
        "/v1/validate", operation_id="validate", response_class=Response, **_validations(schemas)
    )
    async def validate(request: Request) -> Response:
        """Judges a device, or a candidate against its PyTorch specification, on this machine."""
        exchange = Exchange.of(request)
        body = await admission.receive(exchange, wire.MEDIA_TYPES)
        stream = ReportStream(exchange, admission.hold_response)
        stream.work = service.validations.start(exchange, body.view, stream.show)
        return stream

    @app.get("/v1/ops", dependencies=needs_token)
    async def ops() -> Response:
        """Every op's signature and dtypes."""
        return Response(described, media_type="application/json")

    @app.get("/v1/info", dependencies=needs_token)
    async def info() -> Response:
        """The server's version, devices and limits."""
        return Response(msgspec.json.encode(service.info()), media_type="application/json")


def add_probes(app: FastAPI, service: Service) -> None:
    """Adds the routes for load balancers and monitors, which need no token."""

    @app.get("/healthz")
    async def liveness() -> dict[str, str]:
        """Answers 200 for as long as the server answers at all."""
        return {"status": "ok"}

    @app.get("/readyz")
    async def readiness() -> dict[str, str]:
        """Answers 200 if the default device takes requests, however busy it is, or else 503."""
        service.admission.check_ready()
        return {"status": "ready"}

    @app.get("/metrics", response_class=Response)
    async def metrics(request: Request) -> Response:
        """Prometheus metrics."""
        encode, media_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(service.metrics.registry), media_type=media_type)


def _messages(schemas: dict[str, Any]) -> dict[str, Any]:
    """Declares the bodies of `/v1/execute`, which FastAPI cannot infer since they are msgpack."""
    results = "One result per job, in order. A failed job has an error in place of its outputs."
    return _bodies(
        schemas["Request"], schemas["Response"], schemas["Refusal"], results, never=(403, 404, 405)
    )


def _validations(schemas: dict[str, Any]) -> dict[str, Any]:
    messages = "Messages, one after another: progress or heartbeats, then the report or an error."
    stream = {"oneOf": list(map(wire.schema_of, STREAM_MESSAGES))}
    return _bodies(
        wire.schema_of(ValidationRequest), stream, schemas["Refusal"], messages, never=(404, 405)
    )


def _bodies(
    request: Any, response: Any, refusal: Any, meaning: str, never: Collection[int]
) -> dict[str, Any]:
    def content(media_type: str, schema: Any) -> dict[str, Any]:
        return {"content": {media_type: {"schema": schema}}}

    refused = content("application/json", refusal)
    responses = {200: {"description": meaning, **content(wire.MEDIA_TYPE, response)}}
    for code, status in STATUSES.items():
        if status not in never:
            responses.setdefault(status, {"description": code, **refused})
    body = {"required": True, **content(wire.MEDIA_TYPE, request)}
    extra = {"requestBody": body, "security": [{_SCHEME: []}]}
    return {"responses": responses, "openapi_extra": extra}
