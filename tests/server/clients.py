"""Clients made of stock msgpack, httpx and sockets, so that no test here depends on the SDK."""

import contextlib
import http.client
import json
import os
import socket
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import msgpack
import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from tests.server import rigged
from tests.servers import running

MSGPACK = {"Content-Type": "application/msgpack"}
X = np.arange(6, dtype=np.float32).reshape(2, 3)
# A server's processes import from `tests`, and from wherever this process finds opwire.
SEARCH_PATH = os.pathsep.join(
    filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")])
)
HTTP = httpx.Client(trust_env=False, timeout=60, limits=httpx.Limits(max_connections=None))


def rigged_server(**settings):
    """A server whose workers obey `rig`, with these settings or plain variables."""
    env = {k if k.isupper() else f"OPWIRE_{k.upper()}": str(v) for k, v in settings.items()}
    return running(env={"PYTHONPATH": SEARCH_PATH, **env}, command=rigged.COMMAND)


def tensor(array):
    return {"dtype": array.dtype.name, "shape": array.shape, "data": array.tobytes()}


def array(form):
    return np.frombuffer(form["data"], form["dtype"]).reshape(form["shape"])


def job(op, *inputs, **attrs):
    return {"op": op, "inputs": [tensor(x) for x in inputs], "attrs": attrs}


def neg(x=X, **attrs):
    return job("neg", x, **attrs)


def spread(nbytes):
    """A tiny job with a result of `nbytes` sevens."""
    return job("broadcast_to", np.uint8([7]), shape=[nbytes])


def body(*jobs, **fields):
    return msgpack.packb({**fields, "jobs": jobs})


def post(server, content, headers=MSGPACK):
    return HTTP.post(f"{server.url}/v1/execute", content=content, headers=headers)


def get(server, path, **options):
    return HTTP.get(server.url + path, **options)


def execute(server, *jobs, **fields):
    response = post(server, body(*jobs, **fields))
    assert response.status_code == 200, response.text
    return msgpack.unpackb(response.content)


def results(server, *jobs, **fields):
    return execute(server, *jobs, **fields)["results"]


def codes(outcomes):
    return [outcome.get("error", {"code": "ok"})["code"] for outcome in outcomes]


def assert_negated(outcome, x=X):
    np.testing.assert_array_equal(array(outcome["outputs"][0]), -x, strict=True)


def assert_serves(server, x=X):
    (outcome,) = results(server, neg(x))
    assert_negated(outcome, x)


def assert_refused(response, status, code, *words):
    """`response` is httpx's or http.client's."""
    if isinstance(response, httpx.Response):
        got, content = response.status_code, response.content
    else:
        got, content = response.status, response.read()
    error = json.loads(content)["error"]
    assert (got, error["code"]) == (status, code), error
    assert all(word in error["message"] for word in words), error
    assert response.headers["content-type"] == "application/json"
    assert response.headers["x-request-id"]
    assert ("retry-after" in response.headers) == (status == 503)


def metric(server, name, **labels):
    """The sum of the samples that have these labels."""
    families = text_string_to_metric_families(get(server, "/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


def head(length, *more):
    lines = ["POST /v1/execute HTTP/1.1", "Host: test", "Content-Type: application/msgpack"]
    return "\r\n".join([*lines, f"Content-Length: {length}", *more, "", ""]).encode()


@contextlib.contextmanager
def raw(server, data=b""):
    """A socket that has sent `data`. Its small buffer makes a reader that pauses stall."""
    address = urlsplit(server.url)
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 17)
        connection.settimeout(60)
        connection.connect((address.hostname, address.port))
        connection.sendall(data)
        yield connection


def sent(server, *jobs):
    """A socket that has sent a whole request."""
    content = body(*jobs)
    return raw(server, head(len(content)) + content)


def answer(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response


def read_results(connection):
    return msgpack.unpackb(answer(connection).read())["results"]
