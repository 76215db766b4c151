"""`opwire ops` and `opwire info`."""

import contextlib
import platform
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from typing import Any

import opwire
import opwire_kernels
from opwire.text import device_text, printable
from opwire_kernels import dtypes
from opwire_kernels.errors import DeviceUnavailable
from opwire_kernels.ops import OPS

from .common import INSTALL_SERVER, TokenFile, Url, has_server, read_token, server_url

_INSTALL_CUPY = 'a GPU needs it: pip install ".[cuda12]" in a checkout, or ".[cuda13]" for CUDA 13'
_FAMILIES = {"floats": dtypes.FLOATS, "integers": dtypes.INTEGERS, "bool": (dtypes.BOOL,)}


def ops() -> None:
    """List every op with its dtypes and signature."""
    for op in OPS.values():
        families = [name for name, members in _FAMILIES.items() if members[0] in op.dtypes]
        print(f"{op.name:<14} {', '.join(families):<23} {op.signature.removeprefix(op.name)}")
    print()
    for family in ("floats", "integers"):
        print(f"{family}: {', '.join(dtypes.NAMES[dtype] for dtype in _FAMILIES[family])}")


def info(url: Url = None, token_file: TokenFile = None) -> None:
    """Show local or remote devices, and why a GPU is not in use."""
    if address := server_url(url):
        from opwire.remote import RemoteExecutor

        with contextlib.closing(RemoteExecutor(address, token=read_token(token_file))) as server:
            facts = server.info()
    else:
        facts = _local_facts()
    print(printable("\n".join(_outline(facts))))


def _local_facts() -> dict[str, Any]:
    return {
        "opwire": opwire_kernels.__version__,
        "python": platform.python_version(),
        "auto": device_text(opwire.place("auto").device),
        "devices": {kind: _device_facts(kind) for kind in ("cpu", "cuda", "cuda-sim")},
        "cupy": "installed" if find_spec("cupy") else f"not available; {_INSTALL_CUPY}",
        "server": "installed" if has_server() else f"not available; {INSTALL_SERVER}",
    }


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
