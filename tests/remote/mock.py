"""A scriptable stand-in for a server, on loopback. Left alone, it negates tensors."""

import asyncio
import contextlib
import http.client
import json
import socket
import socketserver
import threading
import tracemalloc
from dataclasses import dataclass

import numpy as np

from opwire.remote import AsyncRemoteExecutor
from opwire_kernels import wire
from opwire_kernels.errors import TooLarge, UnknownOp, WorkerCrashed
from opwire_kernels.jobs import Device, OpJob, Result

DEVICE = Device("cpu", "mock")


def negs(count, size=4):
    return [OpJob("neg", [np.arange(size, dtype="f4") + index], {}) for index in range(count)]


def assert_negated(jobs, outcomes):
    for job, outcome in zip(jobs, outcomes, strict=True):
        np.testing.assert_array_equal(outcome.outputs[0], -job.inputs[0], strict=True)


def reply(status, body=b"", **headers):
    fields = {"Content-Length": len(body), "X-Request-Id": "id-7"} | headers
    lines = [f"{name.replace('_', '-')}: {value}\r\n" for name, value in fields.items()]
    return f"HTTP/1.1 {status} Whatever\r\n{''.join(lines)}\r\n".encode() + body


def refusal(status, code, message="as the server put it", **headers):
    body = json.dumps({"error": {"code": code, "message": message}}).encode()
    return reply(status, body, **headers)


def answer(jobs):
    return b"".join(wire.encode_response(DEVICE, [Result([-job.inputs[0]]) for job in jobs]))


def peak_bytes(call):
    """The most memory that Python and NumPy held at once for `call()`."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@dataclass
class Seen:
    method: str
    target: str
    headers: object
    body: bytes = b""


@dataclass
class HangUp:
    """A step of a script: send this much, then close."""

    after: bytes = b""


class Mock(socketserver.ThreadingTCPServer):
    """`script` holds the raw replies to the next requests; a callable gets the socket."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.script, self.seen, self.connections = [], [], []
        self.max_jobs, self.max_request_bytes, self.max_response_bytes = 10_000, 1 << 30, 1 << 30
        self.tells_limits = True
        self.tls = None
        self.is_proxy = False
        self.before_body = None
        """Bytes to send after a request's head, and then to read no more."""
        self.stopped = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.002,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stopped.set()
        self.shutdown()
        self.server_close()

    def job_counts(self):
        return [len(wire.decode_request(seen.body, 10**6)) for seen in self.seen if seen.body]

    def respond(self, seen):
        if seen.method == "GET":
            limits = {"max_jobs": self.max_jobs, "max_request_bytes": self.max_request_bytes}
            return reply(200, json.dumps({"limits": limits} if self.tells_limits else {}).encode())
        try:
            jobs = wire.decode_request(seen.body, self.max_jobs).jobs()
        except TooLarge as error:
            return refusal(413, error.code, str(error))
        outcomes, room = [], self.max_response_bytes
        for job in jobs:
            if job.op != "neg":
                outcomes.append((WorkerCrashed if job.op == "crash" else UnknownOp)(job.op))
            elif job.inputs[0].nbytes > room:
                outcomes.append(TooLarge("see --max-response-bytes"))
            else:
                room -= job.inputs[0].nbytes
                outcomes.append(Result([-job.inputs[0]]))
        return reply(200, b"".join(wire.encode_response(DEVICE, outcomes)))


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        self.server.connections.append(self.client_address)
        with contextlib.suppress(OSError):
            # Otherwise a refusal can still be unsent when closing resets the connection.
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self.server.is_proxy:
                with self.request.makefile("rb") as stream:
                    self.read_head(stream)
                self.request.sendall(b"HTTP/1.0 200 Connection established\r\n\r\n")
            tls = self.server.tls
            sock = tls.wrap_socket(self.request, server_side=True) if tls else self.request
            with sock, sock.makefile("rb") as stream:
                while (seen := self.read_head(stream)) and self.serve(sock, stream, seen):
                    pass

    def read_head(self, stream):
        if not (line := stream.readline()):
            return None
        seen = Seen(*line.decode().split()[:2], http.client.parse_headers(stream))
        self.server.seen.append(seen)
        return seen

    def serve(self, sock, stream, seen):
        if self.server.before_body is not None:
            sock.sendall(self.server.before_body)
            return not self.server.stopped.wait()
        length = int(seen.headers.get("Content-Length", 0))
        if length > self.server.max_request_bytes:
            sock.sendall(refusal(413, "too_large", "see --max-request-bytes"))
            return False
        seen.body = stream.read(length)
        step = self.server.script.pop(0) if self.server.script else self.server.respond(seen)
        if callable(step):
            return step(sock)
        sock.sendall(step.after if isinstance(step, HangUp) else step)
        return not isinstance(step, HangUp)


class Awaited:
    """An asyncio executor behind the blocking interface, with a new event loop for each call."""

    def __init__(self, *arguments, **options):
        self._executor = AsyncRemoteExecutor(*arguments, **options)

    @property
    def device(self):
        return asyncio.run(self._executor.device())

    def __getattr__(self, name):
        return lambda *arguments: asyncio.run(getattr(self._executor, name)(*arguments))
