"""Device names, and the back ends that they open."""

import functools
import re

from .backends import Backend
from .backends.numpy.backend import NumpyBackend
from .errors import DeviceUnavailable, InvalidArgument, brief, suggestion

_KINDS = ("auto", "cpu", "cuda", "cuda-sim")


def parse_device(name: str) -> tuple[str, int | None]:
    """The kind, and the GPU's index if the name has one."""
    if name in _KINDS:
        return name, None
    if match := re.fullmatch(r"cuda:([0-9]{1,4})", str(name)):
        return "cuda", int(match[1])
    raise InvalidArgument(
        f"expected a device among 'auto', 'cpu', 'cuda', 'cuda:N' and 'cuda-sim', got {brief(name)}"
        + suggestion(str(name).lower().replace("gpu", "cuda"), _KINDS)
    )


def open_device(name: str) -> Backend:
    """The process's one back end for this device. Only `auto` falls back, and it says why."""
    kind, index = parse_device(name)
    return _open(kind, index or 0)


@functools.cache
def _open(kind: str, index: int) -> Backend:
    if kind == "cpu":
        return NumpyBackend()
    if kind == "auto":
        try:
            return _open("cuda", 0)
        except DeviceUnavailable as error:
            return NumpyBackend(note=str(error))
    from .backends import cuda  # CPU users never pay for its import.

    return cuda.open_backend("cuda" if kind == "cuda" else "cuda-sim", index)
