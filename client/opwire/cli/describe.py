"""`opwire ops` and `opwire info`."""

import contextlib
import platform
import sys
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

import opwire
import opwire_kernels
from opwire_judge.text import device_text, printable
from opwire_kernels import dtypes
from opwire_kernels.errors import BadResponse, DeviceUnavailable
from opwire_kernels.ops import OPS

from .common import (
    TokenFile,
    Url,
    has_server,
    how_to_install,
    read_token,
    server_url,
    show,
    why_no_server,
)

if TYPE_CHECKING:
    from opwire.remote import RemoteExecutor

_INSTALL_CUPY = f"a GPU needs it: {how_to_install('cuda12')}; for CUDA 13 the extra is cuda13"
_FAMILIES = {
    "floats": [dtypes.NAMES[dtype] for dtype in dtypes.FLOATS],
    "integers": [dtypes.NAMES[dtype] for dtype in dtypes.INTEGERS],
    "bool": ["bool"],
    "float8": [dtypes.NAMES[dtype] for dtype in dtypes.FLOAT8S],
}


class _Listed(msgspec.Struct):
    name: str
    signature: str
    dtypes: list[str]


def ops(url: Url = None, token_file: TokenFile = None) -> None:
    """List every op with its dtypes and signature."""
    described: object
    if address := server_url(url):
        with _server(address, token_file) as server:
            described = server.ops().get("ops")
    else:
        described = [op.describe() for op in OPS.values()]
    try:
        lines = list(map(_op_line, msgspec.convert(described, list[_Listed])))
    except msgspec.ValidationError as error:
        raise BadResponse(f"expected a list of ops from /v1/ops: {error}") from None
    legend = [f"{family}: {', '.join(_FAMILIES[family])}" for family in ("floats", "integers")]
    show(printable("\n".join([*lines, "", *legend])))


def info(url: Url = None, token_file: TokenFile = None) -> None:
    """Show local or remote devices, and why a GPU is not in use."""
    if address := server_url(url):
        with _server(address, token_file) as server:
            facts = server.info()
    else:
        facts = _local_facts()
    show(printable("\n".join(_outline(facts))))


def _server(address: str, token_file: Path | None) -> "contextlib.closing[RemoteExecutor]":
    from opwire.remote import RemoteExecutor

    return contextlib.closing(RemoteExecutor(address, token=read_token(token_file)))


def _op_line(op: _Listed) -> str:
    families = [name for name, members in _FAMILIES.items() if members[0] in op.dtypes]
    return f"{op.name:<14} {', '.join(families):<31} {op.signature.removeprefix(op.name)}"


def _local_facts() -> dict[str, Any]:
    return {
        "opwire": opwire_kernels.__version__,
        "python": platform.python_version(),
        "auto": device_text(opwire.place("auto").device),
        "devices": {kind: _device_facts(kind) for kind in ("cpu", "cuda", "cuda-sim")},
        "cupy": _cupy_facts(),
        "server": "installed" if has_server() else f"not available; {why_no_server()}",
    }


def _cupy_facts() -> str:
    if sys.platform == "win32":
        return "not used on Windows"
    return "installed" if find_spec("cupy") else f"not available; {_INSTALL_CUPY}"


def _device_facts(kind: str) -> Mapping[str, str] | str:
    try:
        device = opwire.place(kind).device
    except DeviceUnavailable as error:
        return f"not available: {error}"
    return {"device": device_text(device), **device.versions}


def _outline(facts: Mapping[str, Any] | list[Any]) -> Iterator[str]:
    """Nested facts as indented lines. It knows no key, so a newer server's show up too."""
    for key, value in facts.items() if isinstance(facts, Mapping) else enumerate(facts):
        nested = isinstance(value, list) and any(isinstance(item, Mapping) for item in value)
        if isinstance(value, Mapping) or nested:
            yield f"{key}:"
            yield from (f"  {line}" for line in _outline(value))
        elif isinstance(value, list):
            yield f"{key}: {', '.join(map(str, value))}"
        elif value not in (None, ""):
            yield f"{key}: {value}"
