"""A soak: 100,000 mixed requests at one server, every answer checked, its memory watched.

`python -m benchmarks.soak`, on Linux. Exits with 1 if memory or descriptors grew.
"""

import argparse
import contextlib
import http.client
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np

import opwire as ow
from benchmarks.harness import machine, table
from tests.servers import Server, eventually, running

CLIENTS = 4
STAGES = 10
# The first stages fill the bounded caches.
WARM_STAGES = 3
ALLOWED_GROWTH = 0.05
# Longer than the server keeps an unused arena.
SETTLE_SECONDS = 6.5
HEADERS = {"Content-Type": "application/msgpack"}


class Client:
    """One user. Each method is one request, and raises if the answer is wrong."""

    def __init__(self, url: str, seed: int) -> None:
        self.place = ow.connect(url)
        self.random = np.random.default_rng(seed)
        parts = urlsplit(url)
        self.address = (parts.hostname or "", parts.port or 0)
        self.program = ow.trace(lambda x: -ow.abs(x) * 2.0, x=ow.Spec((32, 8), "float32"))

    def run(self, count: int) -> None:
        mix: dict[Callable[[], None], float] = {
            self.small: 55,
            self.new_shape: 15,
            self.gradient: 8,
            self.traced: 5,
            self.batch: 4,
            self.large: 2,
            self.bad_job: 4,
            self.garbage: 2,
            self.no_route: 2,
            self.metrics: 1,
            self.abandoned: 2,
        }
        kinds, shares = list(mix), np.array(list(mix.values())) / 100
        for choice in self.random.choice(len(kinds), count, p=shares):
            kinds[choice]()

    def values(self, *shape: Any) -> Any:
        return self.random.standard_normal(shape, np.float32)

    def negate(self, x: Any) -> None:
        assert np.array_equal(self.place.neg(x), -x)

    def small(self) -> None:
        self.negate(self.values(32, 8))

    def new_shape(self) -> None:
        self.negate(self.values(*self.random.integers(1, 24, 3)))

    def large(self) -> None:
        self.negate(self.values(self.random.integers(1 << 14, 1 << 20)))

    def gradient(self) -> None:
        a, b, upstream = self.values(3, 16, 8)
        _, (da, db) = self.place.vjp("mul", a, b, grad_output=upstream)
        assert np.array_equal(da, upstream * b) and np.array_equal(db, upstream * a)

    def traced(self) -> None:
        x = self.values(32, 8)
        assert np.array_equal(self.place.run(self.program, {"x": x}).outputs["out"], -abs(x) * 2)

    def batch(self) -> None:
        rows = self.values(self.random.integers(2, 50), 8)
        with self.place.batch() as batch:
            pending = [batch.ceil(row) for row in rows]
        assert np.array_equal([one.result() for one in pending], np.ceil(rows))

    def bad_job(self) -> None:
        with contextlib.suppress(ow.InvalidArgument):
            self.place.add(self.values(2), self.values(self.random.integers(3, 1000)))
            raise AssertionError("shapes that do not broadcast were accepted")

    def status(self, method: str, path: str, body: bytes | None = None) -> int:
        with contextlib.closing(http.client.HTTPConnection(*self.address, timeout=60)) as link:
            link.request(method, path, body, HEADERS)
            response = link.getresponse()
            response.read()
            return response.status

    def garbage(self) -> None:
        assert self.status("POST", "/v1/execute", self.random.bytes(200)) == 400

    def no_route(self) -> None:
        assert self.status("GET", f"/{self.random.bytes(8).hex()}") == 404

    def metrics(self) -> None:
        assert self.status("GET", "/metrics") == 200

    def abandoned(self) -> None:
        head = b"POST /v1/execute HTTP/1.1\r\nContent-Type: application/msgpack\r\n"
        with socket.create_connection(self.address, timeout=60) as link:
            link.sendall(head + b"Content-Length: 1000000\r\n\r\n" + bytes(200_000))


def usage(server: Server) -> tuple[float, float, int]:
    """The resident MiB of the server and of its worker, and their open descriptors."""
    folders = [Path(f"/proc/{pid}") for pid in (server.process.pid, server.workers()["cpu"])]
    pages = [int((folder / "statm").read_text().split()[1]) for folder in folders]
    front, worker = (count * os.sysconf("SC_PAGE_SIZE") / (1 << 20) for count in pages)
    return front, worker, sum(len(os.listdir(folder / "fd")) for folder in folders)


def replace_worker(server: Server) -> None:
    old = server.workers()["cpu"]
    os.kill(old, signal.SIGKILL)
    eventually(lambda: server.workers()["cpu"] != old)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=100_000)
    share = parser.parse_args().requests // (STAGES * CLIENTS)
    samples = []
    with running() as server, ThreadPoolExecutor(CLIENTS) as threads:
        # A worker that has been replaced must be as good as the first.
        replace_worker(server)
        clients = [Client(server.url, seed) for seed in range(CLIENTS)]
        for _ in range(STAGES):
            list(threads.map(lambda client: client.run(share), clients))
            time.sleep(SETTLE_SECONDS)
            clients[0].small()
            samples.append(usage(server))
        troubles = [entry for entry in server.log() if entry["level"] == "error"]
    rows = [
        [f"{stage * share * CLIENTS:,}", f"{front:.1f}", f"{worker:.1f}", str(descriptors)]
        for stage, (front, worker, descriptors) in enumerate(samples, 1)
    ]
    print(
        f"{machine()}.\n\n{table(['requests', 'server, MiB', 'worker, MiB', 'descriptors'], rows)}"
    )
    warm, last = samples[WARM_STAGES - 1], samples[-1]
    growth = sum(last[:2]) / sum(warm[:2]) - 1
    print(f"\nMemory grew by {growth:.1%} after warming up; {len(troubles)} errors were logged.")
    return int(growth > ALLOWED_GROWTH or last[2] > 2 * warm[2] or bool(troubles))


if __name__ == "__main__":
    sys.exit(main())
