"""What every request passes through: its id, its refusal if any, its log line and its metrics."""

import asyncio
import logging
import time

from starlette.types import ASGIApp, Receive, Scope, Send

from opwire_kernels.errors import Internal, OpwireError

from .http.exchange import EXECUTE, ClientGone, Exchange
from .logs import log, logger
from .service import Service

_PROBES = frozenset(["/healthz", "/readyz", "/metrics"])
# nginx's status for a client that left first. It appears in logs and metrics only.
_CLIENT_GONE = 499


class Gate:
    """ASGI middleware. It runs jobs itself: FastAPI's routing costs more than a small op."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        exchange = Exchange(scope, receive, send)
        try:
            if exchange.path == EXECUTE and scope["method"] == "POST":
                await self._service.execute(exchange)
            else:
                # FastAPI has no HEAD for its GET routes. The host leaves the body out.
                is_head = scope["method"] == "HEAD" and exchange.path != EXECUTE
                routed = {**scope, "method": "GET"} if is_head else scope
                await self._app(routed, exchange.receive, exchange.send)
        except ClientGone:
            exchange.status = _CLIENT_GONE
            _hang_up(exchange)
        except OpwireError as error:
            await self._refuse(exchange, error)
        except Exception:
            fields = {"request_id": exchange.request_id}
            logger.exception("defect", extra={"fields": fields})
            await self._refuse(exchange, Internal("a defect in opwire; see the server's log"))
        finally:
            # The loop sends the response when this task ends, so the client need not wait.
            seconds = time.perf_counter() - exchange.started
            asyncio.get_running_loop().call_soon(self._record, exchange, seconds)

    async def _refuse(self, exchange: Exchange, error: OpwireError) -> None:
        if exchange.status:
            exchange.error = error
            _hang_up(exchange)
        else:
            await exchange.refuse(error, self._service.settings.transfer_timeout)

    def _record(self, exchange: Exchange, seconds: float) -> None:
        self._service.metrics.record(exchange, seconds)
        level = logging.DEBUG if exchange.path in _PROBES else logging.INFO
        if not logger.isEnabledFor(level):
            return
        client = exchange.scope.get("client")
        fields = {
            "request_id": exchange.request_id,
            "client": client[0] if client else None,
            "method": exchange.scope["method"],
            # Without the query, where a careless client might have put its token.
            "path": exchange.path[:200],
            "status": exchange.status,
            "seconds": round(seconds, 6),
            "bytes_in": exchange.bytes_in,
            "bytes_out": exchange.bytes_out,
        }
        if exchange.tally:
            outcomes: dict[str, int] = {}
            for _, outcome, count in exchange.tally:
                outcomes[outcome] = outcomes.get(outcome, 0) + count
            fields |= {"device": exchange.device, "jobs": outcomes}
        if exchange.error is not None:
            fields |= {"code": exchange.error.code, "cause": exchange.error.message}
        log(level, "request", **fields)


def with_shortcut(app: ASGIApp, service: Service) -> ASGIApp:
    """`app`, but with jobs going straight to the gate, past FastAPI's own middleware too."""
    gate = Gate(app, service)

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        is_job = scope["path"] == EXECUTE and scope["method"] == "POST"
        await (gate if is_job else app)(scope, receive, send)

    return route


def _hang_up(exchange: Exchange) -> None:
    if exchange.connection is not None:
        exchange.connection.abort()
