"""Device names, and the back ends that they open."""

import functools
import re

from .backends import Backend
from .backends.numpy.backend import NumpyBackend
from .errors import DeviceUnavailable, InvalidArgument, brief, suggestion

_KINDS = ("auto", "cpu", "cuda", "cuda-sim")


def plain_name(name: object) -> str:
    """A device's name as the wire and the logs spell it."""
    return str(name).strip().lower()


def parse_device(name: str) -> tuple[str, int | None]:
    """The kind, and the GPU's index if the name has one. Letter case and spaces do not matter."""
    if (plain := plain_name(name)) in _KINDS:
        return plain, None
    if match := re.fullmatch(r"cuda:([0-9]{1,4})", plain):
        return "cuda", int(match[1])
    raise InvalidArgument(
        f"expected a device among 'auto', 'cpu', 'cuda', 'cuda:N' and 'cuda-sim', got {brief(name)}"
        + suggestion(plain.replace("gpu", "cuda"), _KINDS)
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
