"""What every request passes through, whatever its route."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Collection

from starlette.types import ASGIApp, Receive, Scope, Send

from opwire_kernels.errors import Internal, OpwireError

from .http.exchange import ClientGone, Exchange
from .logs import log, logger
from .service import Service

_PROBES = frozenset(["/healthz", "/readyz", "/metrics"])
# This is nginx's status for a client that left first. It appears only in logs and metrics.
_CLIENT_GONE = 499


class ExchangeMiddleware:
    """Gives each request an `Exchange`, turns its errors into refusals, and records its outcome.

    It is plain ASGI, because Starlette's `BaseHTTPMiddleware` costs more than a small op.
    `paths` are the application's own, which are safe to use as labels in metrics.
    """

    def __init__(self, app: ASGIApp, service: Service, paths: Collection[str]) -> None:
        self._app = app
        self._service = service
        self._paths = paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        exchange = Exchange(scope, receive, send)
        # FastAPI has no HEAD for its GET routes. The host leaves the body out.
        method = "GET" if exchange.method == "HEAD" else exchange.method
        routed = {**scope, "method": method, Exchange.KEY: exchange}
        try:
            with exchange.resources:
                await self._app(routed, exchange.receive, exchange.send)
        except ClientGone:
            exchange.status = _CLIENT_GONE
            exchange.hang_up()
        except asyncio.CancelledError:
            # This is how Ray Serve tells of a client that has left.
            exchange.status = _CLIENT_GONE
            raise
        except OpwireError as error:
            await self._refuse(exchange, error)
        except Exception:
            logger.exception("defect", extra={"fields": {"request_id": exchange.request_id}})
            await self._refuse(exchange, Internal("a defect in opwire; see the server's log"))
        finally:
            seconds = time.perf_counter() - exchange.started
            route = exchange.path if exchange.path in self._paths else "other"
            self._service.metrics.record(route, exchange, seconds)
            _log_request(exchange, seconds)

    async def _refuse(self, exchange: Exchange, error: OpwireError) -> None:
        await exchange.refuse(error, linger=self._service.settings.transfer_timeout)


def _log_request(exchange: Exchange, seconds: float) -> None:
    fields: dict[str, object] = {
        "request_id": exchange.request_id,
        "client": exchange.client,
        "method": exchange.method,
        # The query is left out, since a careless client might have put its token there.
        "path": exchange.path[:200],
        "status": exchange.status,
        "seconds": round(seconds, 6),
        "bytes_in": exchange.bytes_in,
        "bytes_out": exchange.bytes_out,
    }
    if exchange.job_counts:
        outcomes: Counter[str] = Counter()
        for _, outcome, count in exchange.job_counts:
            outcomes[outcome] += count
        fields |= {"device": exchange.device, "jobs": outcomes}
    if exchange.validation:
        fields["judges"] = exchange.validation
    if exchange.error is not None:
        # Further lines may be the output of a client's code.
        fields |= {"code": exchange.error.code, "cause": exchange.error.message.partition("\n")[0]}
    log(logging.DEBUG if exchange.path in _PROBES else logging.INFO, "request", **fields)
