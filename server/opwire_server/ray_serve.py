"""The service as Ray Serve replicas, one GPU each. Ray places them and routes between them.

`opwire_server.ray_serve:application` is the import path for a Serve config.
"""

import asyncio
import contextlib
from typing import Any

import ray
from fastapi import FastAPI
from prometheus_client import CollectorRegistry
from ray import serve
from ray.util.metrics import Gauge
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from opwire_kernels.errors import DeviceUnavailable, InvalidArgument

from .app import build_app
from .logs import json_logs
from .service import Service
from .settings import Settings

_GPUS = {"cuda": 1, "cpu": 0, "cuda-sim": 0}
# Ray's proxy owns the sockets, so these would silently do nothing.
_RAYS_OWN = {
    "host",
    "port",
    "tls_cert",
    "tls_key",
    "max_connections",
    "header_timeout",
    "keep_alive_timeout",
    "drain_timeout",
}
# A client sends a validation as eight requests at once, which may last minutes. Four more overlap
# transfers with a running job. Other requests wait in Ray, for any replica, and get no heartbeats.
_REQUESTS_PER_REPLICA = 8 + 4
_EXPORT_SECONDS = 5


def application(args: dict[str, Any]) -> Any:
    """Builds the Ray Serve application.

    Args:
        args: Settings by name, such as `token_file`. `device` is `cuda`, `cpu` or `cuda-sim`.

    Example:
        >>> from opwire_server.ray_serve import application
        >>> type(application({"device": "cpu", "no_auth": True})).__name__
        'Application'
    """
    options = {"device": "cuda", **args}
    _check(options)
    deployment = serve.deployment(
        serve.ingress()(Replica),
        name="opwire",
        ray_actor_options={"num_cpus": 1, "num_gpus": _GPUS[options["device"]]},
        max_ongoing_requests=_REQUESTS_PER_REPLICA,
        max_queued_requests=Settings(**options).max_queue or 1,
        # Every request already gets a line of ours.
        logging_config={"enable_access_log": False},
    )
    return deployment.bind(options)


def _check(options: dict[str, Any]) -> None:
    if options["device"] not in _GPUS:
        raise InvalidArgument(
            f"expected a device among {', '.join(_GPUS)}, since Ray chooses each replica's GPU; "
            f"got {options['device']!r}"
        )
    if "token" in options:
        raise InvalidArgument(
            "Ray writes args to its logs, so give token_file instead of token, "
            "or set OPWIRE_TOKEN on the nodes"
        )
    if misplaced := sorted(_RAYS_OWN.intersection(options)):
        raise InvalidArgument(
            f"{', '.join(misplaced)}: Ray's proxy does the listening; use its http_options"
        )


def _replicas_settings(options: dict[str, Any]) -> Settings:
    """Replicas share their node's cores, so each has a runner for each CPU that Ray gave it."""
    cpus = ray.get_runtime_context().get_assigned_resources().get("CPU", 1)
    runners = Settings(**options).runners or max(int(cpus), 1)
    return Settings(**{**options, "runners": runners})


class Replica:
    """Starts its workers in the constructor, so that `serve status` shows why they could not."""

    async def __init__(self, options: dict[str, Any]) -> None:  # type: ignore[misc]
        self._running = contextlib.AsyncExitStack()
        settings = _replicas_settings(options)
        self._service = Service(settings)
        # A replica cannot see which address the proxy listens on.
        if not (self._service.admission.token.is_needed or settings.no_auth):
            raise InvalidArgument(
                "refusing to serve without a token: give token_file in args, set OPWIRE_TOKEN on "
                "the nodes, or give no_auth if only trusted clients can reach Ray's proxy"
            )
        # With none reserved, every replica could take every GPU of its node.
        if settings.device == "cuda" and not ray.get_gpu_ids():
            raise DeviceUnavailable(
                "Ray gave this replica no GPU; ray_actor_options needs num_gpus"
            )
        self._app = build_app(self._service)
        self._app.add_middleware(_WithoutRequestId)
        # This constructor starts the workers, so the lifespan must not.
        self._app.router.lifespan_context = lambda _: contextlib.nullcontext()
        self._running.enter_context(json_logs(settings.log_level))
        await self._running.enter_async_context(self._service)
        exporting = asyncio.create_task(_export(self._service.metrics.registry))
        self._running.callback(exporting.cancel)

    def __serve_build_asgi_app__(self) -> FastAPI:
        return self._app

    async def check_health(self) -> None:
        """Has Ray replace a replica that cannot restart its worker."""
        if failure := self._service.pool.failure:
            raise DeviceUnavailable(failure)

    async def __del__(self) -> None:
        await self._running.aclose()


class _WithoutRequestId:
    """Ray's proxy puts the same id on each response, and a client would read the two as one."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def filtered(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [x for x in message["headers"] if x[0] != b"x-request-id"]
            await send(message)

        await self._app(scope, receive, filtered)


async def _export(registry: CollectorRegistry) -> None:
    """Copies our metrics to Ray's, since a scrape of /metrics reaches just one replica."""
    replica = {"replica": serve.get_replica_context().replica_id.unique_id}
    gauges: dict[str, Any] = {}
    while True:
        for family in registry.collect():
            for name, labels, value, *_ in family.samples:
                if not name.startswith("opwire_") or name.endswith("_created"):
                    continue
                tags = labels | replica
                if name not in gauges:
                    gauges[name] = Gauge(name, family.documentation, tuple(tags))
                gauges[name].set(value, tags)
        await asyncio.sleep(_EXPORT_SECONDS)
