"""HTTP exchanges as plain data: how to send them, serve them and compare them."""

import contextlib
import http.client
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import ml_dtypes  # noqa: F401 (NumPy learns the name "bfloat16" from it.)
import msgpack
import numpy as np

from tests.servers import running

TOKEN = "release-token"
UNEXPECTED = {"status": 500, "headers": {}, "body": b"The release sent no such request."}
HEADERS = ("content-type", "content-encoding", "authorization", "www-authenticate", "x-request-id")
# These depend on the machine, the moment or the wording, so only their types are held.
VARYING = re.compile(
    r".*\.(seconds|kernels|message|version|x-request-id|(device|cpu)\.(name|note))"
)


def server():
    """A server with limits that a small request can pass, one by flag and one by variable."""
    limit = {"OPWIRE_MAX_REQUEST_BYTES": "20000"}
    return running("--allow-kernels", "--max-jobs", 40, env=limit, token=TOKEN)


def _kept(headers):
    return {name: headers[name] for name in HEADERS if name in headers}


def send(url, request):
    with contextlib.closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=120)) as link:
        link.request(*request["route"].split(), request["body"] or None, request["headers"])
        reply = link.getresponse()
        return {"status": reply.status, "headers": _kept(reply.headers), "body": reply.read()}


@contextlib.contextmanager
def mock_server(answer):
    """A loopback server that replies with `answer(request)`. Gives its URL and its exchanges."""
    exchanges = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            route = f"{self.command} {self.path}"
            request = {"route": route, "headers": _kept(self.headers), "body": body}
            reply = answer(request)
            exchanges.append([request, reply])
            self.send_response_only(reply["status"])
            framing = {"content-length": len(reply["body"]), "connection": "close"}
            for name, value in (reply["headers"] | framing).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply["body"])

        do_GET = do_POST

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.005,)).start()
        try:
            yield f"http://127.0.0.1:{listener.server_port}", exchanges
        finally:
            listener.shutdown()


def pack(array):
    return {"dtype": array.dtype.name, "shape": list(array.shape), "data": array.tobytes()}


def decode(message):
    """A request or a reply, with its body read by its media type and without padding."""
    media_type, body = message["headers"].get("content-type", "").split(";")[0], message["body"]
    if media_type.endswith("msgpack"):
        body = msgpack.unpackb(body, object_hook=lambda m: {k: m[k] for k in m if k != "pad"})
    elif media_type == "application/json":
        body = json.loads(body)
    return message | {"body": body, "headers": message["headers"] | {"content-type": media_type}}


def promised(request, reply):
    """The part of a reply that clients may rely on. Lists that may grow become maps."""
    reply = decode(reply)
    body = reply["body"]
    match request["route"] if reply["status"] == 200 else None:
        case "GET /docs":
            body = None
        case "GET /openapi.json":
            body = {path: dict.fromkeys(verbs) for path, verbs in body["paths"].items()}
        case "GET /v1/info":
            body["devices"] = {"cpu": body["devices"]["cpu"]}
        case "GET /v1/ops":
            body = {op["name"]: _promised_of_op(op) for op in body["ops"]}
        case "GET /metrics":
            body = dict(re.findall(r"# TYPE (opwire_\w+(?<!_created)) (\w+)", body.decode()))
    return reply | {"body": body}


def _promised_of_op(op):
    prose = {key: type(op[key]).__name__ for key in ("doc", "signature")}
    attrs = {each["name"]: each | {"expects": "expects" in each} for each in op["attrs"]}
    inputs = {str(at): each for at, each in enumerate(op["inputs"])}
    return op | prose | {"attrs": attrs, "inputs": inputs, "dtypes": dict.fromkeys(op["dtypes"])}


def differences(old, new, path="reply"):
    """Where `new` does not serve a reader of `old`. It may add keys, except in a tensor."""
    if type(old) is not type(new):
        yield f"{path} was {old!r}, and is {new!r}"
    elif isinstance(old, dict) and "data" in old:
        if old | {"data": len(old["data"])} != new | {"data": len(new.get("data", ""))}:
            yield f"{path} was {old!r}, and is {new!r}"
        else:
            was, now = (np.frombuffer(t["data"], t["dtype"]).astype(float) for t in (old, new))
            # Another machine, or another sound kernel, may round a float32 result differently.
            if not np.allclose(now, was, rtol=1e-5, atol=1e-6):
                yield f"{path} held {was}, and holds {now}"
    elif isinstance(old, dict):
        for key in old if not path.endswith(".versions") else ():
            if key in new:
                yield from differences(old[key], new[key], f"{path}.{key}")
            else:
                yield f"{path}.{key} is gone"
    elif isinstance(old, list) and len(old) == len(new):
        for at, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{path}[{at}]")
    elif old != new and not VARYING.fullmatch(path):
        yield f"{path} was {old!r}, and is {new!r}"
