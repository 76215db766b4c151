import json
import subprocess
import sys
import textwrap
from pathlib import Path

import msgpack

import opwire as ow
from tests.server.clients import HTTP, MSGPACK
from tests.servers import clean_environment

TOKEN = "a-token-for-judging"
HEADERS = MSGPACK | {"Authorization": f"Bearer {TOKEN}"}


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(textwrap.dedent(text).lstrip("\n"))


def judge(server, source=None, **options):
    """Judges `forward` in `source` against the project's `double`."""
    if source:
        write("kernel.py", source)
    usual = {"candidate": "kernel.py:forward", "inputs": "spec.py:make", "dtypes": ["float32"]}
    options = usual | {"level": "quick", "seed": 1, "grad": False} | options
    return ow.validate("spec.py:double", place=server.place, **options)


def comparable(report):
    """All that a report says, in two of its forms, apart from how long it took."""
    page = report.to_html().replace(f"{report.seconds:.1f} s<br>", "")
    return json.loads(report.to_json()) | {"seconds": 0}, page


def post(server, **request):
    content = msgpack.packb({"seed": 1, "level": "quick"} | request)
    return HTTP.post(f"{server.url}/v1/validate", content=content, headers=HEADERS)


def stream(server, source):
    """Opens the response to a candidate, with no SDK."""
    files = {"spec.py": Path("spec.py").read_bytes(), "k.py": textwrap.dedent(source).encode()}
    function = {"files": files, "candidate": "k.py:forward", "specification": "spec.py:double"}
    request = {"seed": 1, "level": "quick", "function": function | {"inputs": "spec.py:make"}}
    url, content = f"{server.url}/v1/validate", msgpack.packb(request)
    return HTTP.stream("POST", url, content=content, headers=HEADERS)


def messages(pieces):
    unpacker = msgpack.Unpacker()
    for piece in pieces:
        unpacker.feed(piece)
        yield from unpacker


def python(server, *arguments, **variables):
    """Runs Python as a user of this server would."""
    env = clean_environment(OPWIRE_URL=server.url, OPWIRE_TOKEN=TOKEN, **variables)
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
