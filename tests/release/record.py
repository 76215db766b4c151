"""Records a release, so that the tests in this folder hold all later code to it.

    git worktree add ../released COMMIT
    PYTHONPATH=$(printf '%s:' ../released/{kernels,judge,server,client}) \
        python -m tests.release.record ../released

This runs the code of that checkout, and writes a folder named after its commit beside this file.
The tests find the folder by themselves. A release's records are never edited or written again.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import msgpack

import opwire
import opwire_kernels
import opwire_server
from tests.release import calls, surface, wire


def git(checkout, *arguments):
    return subprocess.check_output(["git", "-C", checkout, *arguments], text=True).strip()


def documented_imports(checkout):
    paths = git(checkout, "ls-files", "README.md", "docs", "examples", "deploy").splitlines()
    text = "\n".join((checkout / path).read_text() for path in paths)
    found = set(re.findall(r"(?<![\w/.-])(?:ow|opwire\w*)(?:[.:][A-Za-z_]\w*)+", text))
    for module, listed in re.findall(r"from (opwire\S*) import (\([^)]*\)|.*)", text):
        found |= {f"{module}.{name}" for name in re.findall(r"\w+", listed)}
    names = sorted({re.sub(r"^ow\.", "opwire.", name) for name in found})
    # The pattern also finds image tags, which describe nothing. Exported names are held already.
    exported = dict(surface.exported())
    return {n: text for n in names if n not in exported and (text := surface.imported(n))}


def sdk_calls(url):
    """For each call, what the SDK sent, what the server replied, and what the caller got."""
    found = {}
    for name in calls.CALLS | calls.BATCHES | calls.CONNECTIONS:
        with wire.mock_server(lambda request: wire.send(url, request)) as (relay, exchanges):
            found[name] = {"outcome": calls.make(name, relay), "exchanges": exchanges}
    return found


def other_requests(url):
    """Requests that the SDK does not send, each with what its reply promises."""
    token, x = {"authorization": f"Bearer {wire.TOKEN}"}, wire.pack(calls.X)
    neg = {"op": "neg", "inputs": [x]}

    def get(path, headers):
        return {"route": f"GET {path}", "headers": headers, "body": b""}

    def post(body, media_type="application/msgpack"):
        headers = token | {"content-type": media_type}
        return {"route": "POST /v1/execute", "headers": headers, "body": msgpack.packb(body)}

    failing = [neg | {"op": "sinn"}, {"op": "matmul", "inputs": [x, x]}, {"op": "neg"}]
    failing += [neg | {"inputs": [x | bad]} for bad in ({"dtype": "complex64"}, {"data": b"0"})]
    requests = {
        "malformed jobs": post({"jobs": [*failing, neg]}),
        "device after the jobs": post({"jobs": [neg], "device": "cpu"}),
        "x-msgpack": post({"jobs": [neg]}, "application/x-msgpack"),
        "vnd.msgpack": post({"jobs": [neg]}, "application/vnd.msgpack"),
        "wrong media type": post({"jobs": []}, "application/json"),
        "unknown key": post({"jobs": [], "no_such_key": 1}),
        "no request": post("text"),
    }
    for path in ("/v1/ops", "/v1/info", "/v1/execute"):
        requests[path] = get(path, token)
    for path in (
        "/v1/ops",
        "/v1/info",
        "/healthz",
        "/readyz",
        "/metrics",
        "/docs",
        "/openapi.json",
    ):
        requests[f"{path} without a token"] = get(path, {})
    return {name: [r, wire.promised(r, wire.send(url, r))] for name, r in requests.items()}


def main(checkout):
    for module in (opwire, opwire_kernels, opwire_server):
        if not Path(module.__file__).resolve().is_relative_to(checkout):
            sys.exit(f"{module.__name__} comes from {module.__file__}; set PYTHONPATH")
    if git(checkout, "status", "--porcelain"):
        sys.exit(f"{checkout} has changes that are not committed")
    folder = Path(__file__).parent / git(checkout, "rev-parse", "--short=7", "HEAD")
    folder.mkdir()
    parts = {name: dict(part()) for name, part in surface.PARTS.items()}
    parts["imports"] = documented_imports(checkout)
    (folder / "surface.json").write_text(json.dumps(parts, indent=1) + "\n")
    with wire.server() as server:
        (folder / "calls.msgpack").write_bytes(msgpack.packb(sdk_calls(server.url)))
        (folder / "requests.msgpack").write_bytes(msgpack.packb(other_requests(server.url)))
    for name in calls.FAULTS:
        calls.fault(name).failures[0].save(folder / f"{name}.opwire")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
