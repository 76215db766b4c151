"""Options and plumbing that several commands share."""

import atexit
import contextlib
import importlib.util
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

import opwire
from opwire.places import Place
from opwire_judge.text import printable
from opwire_kernels.errors import InvalidArgument

CHECK_FAILED = 1
COULD_NOT_RUN = 2

_SERVER_MODULES = (
    "fastapi",
    "uvicorn",
    "uvloop",
    "httptools",
    "pydantic_settings",
    "prometheus_client",
    "psutil",
)

Url = Annotated[
    str | None,
    typer.Option(
        "--url", metavar="URL", help="A server to use. Default: OPWIRE_URL, if it is set."
    ),
]
TokenFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Holds the server's token. Default: OPWIRE_TOKEN."),
]
DeviceName = Annotated[
    str | None,
    typer.Option("--device", metavar="DEVICE", help="auto, cpu, cuda, cuda:N or cuda-sim."),
]


def how_to_install(extra: str) -> str:
    return f'pip install "opwire[{extra}] @ git+URL", or ".[{extra}]" in a checkout'


def show(text: str) -> None:
    """The command's output. A reader that leaves early, as `head` does, changes no exit status."""
    try:
        print(text, flush=True)
    except BrokenPipeError:
        # Python flushes once more at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def say(message: str) -> None:
    """A remark beside the command's output."""
    print(f"opwire: {printable(message)}", file=sys.stderr)


def has_server() -> bool:
    return sys.platform != "win32" and all(map(importlib.util.find_spec, _SERVER_MODULES))


def why_no_server() -> str:
    if sys.platform == "win32":
        return "the server does not run on Windows; use Linux, WSL or macOS"
    return f"the server extra is not installed: {how_to_install('server')}"


def server_url(url: str | None) -> str | None:
    if url == "":
        # Most likely an unset variable in a script; running here instead would mislead.
        raise InvalidArgument("expected a server's address after --url, got nothing")
    return url or os.environ.get("OPWIRE_URL") or None


def read_token(token_file: Path | None) -> str | None:
    if token_file is None:
        return None
    content = token_file.read_bytes()
    try:
        # Windows PowerShell saves UTF-16, with a byte-order mark.
        return content.decode(json.detect_encoding(content)).strip()
    except UnicodeDecodeError:
        raise InvalidArgument(f"expected UTF-8 text as the token in {token_file}") from None


@contextlib.contextmanager
def open_place(url: str | None, device: str | None, token_file: Path | None) -> Iterator[Place]:
    """The server's place if there is a URL, and otherwise a local one."""
    if address := server_url(url):
        with opwire.connect(address, token=read_token(token_file), device=device) as place:
            yield place
    else:
        yield opwire.place(device or "auto")


def rereadable(path: Path) -> Path:
    """A pipe can be read only once, so its content is kept in a file until this process ends."""
    if not path.is_fifo():
        return path
    folder = tempfile.TemporaryDirectory(prefix="opwire-")
    atexit.register(folder.cleanup)
    copy = Path(folder.name, path.name)
    copy.write_bytes(path.read_bytes())
    return copy


def prepare_output(path: Path) -> None:
    """Fails now, not after the work is done, if `path` cannot be written. Leaves it as it is."""
    if path.is_fifo():
        return  # Its reader would take the end of this trial for the end of the output.
    path.parent.mkdir(parents=True, exist_ok=True)
    existed = os.path.lexists(path)
    path.open("ab").close()
    if not existed:
        path.unlink()
