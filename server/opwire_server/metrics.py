"""Prometheus metrics. No label ever holds text that a client chose."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from .budgets import ByteBudget
from .http.exchange import Exchange
from .validation.base import Validator
from .workers.pool import WorkerPool

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 300)

# A worker reports these with each finished request, if its device has them.
_WORKER_COUNTERS = {
    "plan_cache_hits": "Jobs whose plan was cached.",
    "plan_cache_misses": "Jobs that had to be planned.",
    "compile_cache_hits": "Kernels found compiled.",
    "compile_cache_misses": "Kernels that had to be compiled.",
}
_WORKER_GAUGES = {
    "device_memory_used_bytes": "Device memory in use after the last request.",
    "device_memory_total_bytes": "All of the device's memory.",
}


class Metrics(Collector):
    def __init__(
        self,
        pool: WorkerPool,
        validators: Mapping[str, Validator],
        uploads: ByteBudget,
        downloads: ByteBudget,
    ) -> None:
        self.registry = CollectorRegistry()
        self._pool, self._validators = pool, validators
        self._budgets = {"in": uploads, "out": downloads}
        self._requests = self._series(Counter, "requests", "Requests.", "route", "status")
        self._jobs = self._series(Counter, "jobs", "Jobs answered.", "device", "op", "outcome")
        self._validations = self._series(Counter, "validations", "Validations.", "kind", "outcome")
        self._bytes = self._series(Counter, "body_bytes", "Bytes of bodies.", "direction")
        self._seconds = self._series(
            functools.partial(Histogram, buckets=_SECONDS),
            "request_duration_seconds",
            "From a request's headers to the end of its response.",
            "route",
        )
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def _series(self, kind: Any, name: str, description: str, *labels: str) -> Any:
        """Registers a metric, and returns a cached function from label values to their series."""
        metric = kind(f"opwire_{name}", description, labels, registry=self.registry)
        return functools.cache(metric.labels)

    def record(self, route: str, exchange: Exchange, seconds: float) -> None:
        self._requests(route, exchange.status).inc()
        self._seconds(route).observe(seconds)
        self._bytes("in").inc(exchange.bytes_in)
        self._bytes("out").inc(exchange.bytes_out)
        for op, outcome, count in exchange.job_counts:
            self._jobs(exchange.device, op, outcome).inc(count)
        if exchange.validation:
            outcome = "ok" if exchange.status == 200 else "abandoned"
            self._validations(exchange.validation, getattr(exchange.error, "code", outcome)).inc()

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily(
            "opwire_queue_depth", "Requests waiting for a worker.", self._pool.waiting
        )
        held = GaugeMetricFamily(
            "opwire_buffered_bytes", "Bytes under --max-buffered-bytes.", labels=["direction"]
        )
        for direction, budget in self._budgets.items():
            held.add_metric([direction], budget.held)
        yield held
        yield self._by_device(GaugeMetricFamily, "workers", "Worker processes alive.")
        yield self._by_device(CounterMetricFamily, "worker_restarts", "Workers replaced.")
        for name, description in _WORKER_COUNTERS.items():
            yield self._by_device(CounterMetricFamily, name, description)
        for name, description in _WORKER_GAUGES.items():
            yield self._by_device(GaugeMetricFamily, name, description)
        yield from self._of_runners()

    def _of_runners(self) -> Iterator[Metric]:
        busy = GaugeMetricFamily("opwire_runners_busy", "Runners at work.", labels=["kind"])
        waiting = GaugeMetricFamily(
            "opwire_validation_queue_depth", "Validations beyond --runners.", labels=["kind"]
        )
        lost = CounterMetricFamily(
            "opwire_runners_lost", "Runners that ended early.", labels=["kind", "cause"]
        )
        for kind, validator in self._validators.items():
            busy.add_metric([kind], validator.busy)
            waiting.add_metric([kind], validator.waiting_requests)
            for cause, count in validator.losses.items():
                lost.add_metric([kind, cause], count)
        yield from (busy, waiting, lost)

    def _by_device(
        self, kind: type[GaugeMetricFamily | CounterMetricFamily], name: str, description: str
    ) -> Metric:
        totals: dict[str, int] = {}
        for worker in self._pool.workers:
            figures = worker.stats | {"workers": worker.alive, "worker_restarts": worker.restarts}
            past = worker.past_stats[name] if name in _WORKER_COUNTERS else 0
            totals[worker.name] = totals.get(worker.name, 0) + figures.get(name, 0) + past
        family = kind(f"opwire_{name}", description, labels=["device"])
        for device, total in totals.items():
            family.add_metric([device], total)
        return family
