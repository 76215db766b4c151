"""Decoding requests. No input makes this slow or large out of proportion to its size."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

import msgspec
from msgspec import Meta, Raw
from msgspec.msgpack import Decoder

from ..errors import InvalidArgument, InvalidRequest, OpwireError, TooLarge, brief
from ..jobs import KINDS, Job
from ..jobs.forms import ABSENT, Name, NodeForm
from ..program import Attrs
from .forms import MALFORMED, cause
from .tensors import Buffer, array_length, map_head, pack, read_scalar, read_tensor

MAX_ATTRS_BYTES = 4096

DESCRIPTION_BYTES = 8 << 20
"""What one request may spend on attributes, nodes and lists, which all grow when decoded."""

_BYTES_PER_NODE = 256
_BYTES_PER_ENTRY = 32

# This much of each end of a request holds its two keys, a device's name and the count of jobs.
_END_BYTES = 64
_DEVICE, _JOBS = pack("device"), pack("jobs")
# A request that names a device opens in one of these two ways.
_DEVICE_FIRST, _DEVICE_LAST = map_head(2) + _DEVICE, map_head(2) + _JOBS

_Scalar: TypeAlias = bool | int | float | str | None

_KEYS: list[Any] = [(kind.key, Raw, ABSENT) for kind in KINDS]
_decode_keys: Callable[[Raw], Any] = Decoder(msgspec.defstruct("Keys", _KEYS)).decode
_DECODERS = {kind: Decoder(kind.form).decode for kind in KINDS}
_decode_nodes = Decoder(list[NodeForm]).decode
_decode_attrs = Decoder(dict[str, Raw] | None).decode
_decode_attribute = Decoder(_Scalar | tuple[_Scalar | tuple[_Scalar, ...], ...]).decode


@dataclass(frozen=True, slots=True)
class Request:
    """A request whose jobs have been counted and told apart, but not yet decoded."""

    device: str
    """`"auto"` where the request names none."""
    _jobs: Sequence[Raw]
    _max_nodes: int

    def __len__(self) -> int:
        return len(self._jobs)

    def sizes(self) -> list[int]:
        """The bytes that each job takes in the request."""
        return list(map(len, self._jobs))

    def jobs(self, start: int = 0) -> Iterator[Job | OpwireError]:
        """The jobs from `start` on, with an error in the place of each malformed one.

        They are decoded as they are asked for, so a long batch can stay in the processor's cache.
        Their tensors are read-only views of the request's buffer, or copies where misaligned.
        """
        return map(_JobReader(self._max_nodes).read, self._jobs[start:])


def decode_request(buffer: Buffer, max_jobs: int = 10_000, max_nodes: int = 10_000) -> Request:
    """Opens a request. Raises `InvalidRequest`, or `TooLarge` for more than `max_jobs` jobs."""
    try:
        envelope = _envelope_decoder(max_jobs)(buffer)
    except MALFORMED as error:
        reason = cause(error)
        if reason.startswith("Expected `array` of length"):
            message = f"expected at most {max_jobs} jobs in a request (--max-jobs), got more"
            raise TooLarge(message) from None
        message = f'expected a msgpack map such as {{"jobs": [...]}}: {reason}'
        raise InvalidRequest(message) from None
    device = "auto" if envelope.device is None else envelope.device
    return Request(device, envelope.jobs, max_nodes)


def read_device(buffer: Buffer, max_jobs: int = 10_000) -> str:
    """The device that a request names, read in constant time however long its jobs are.

    A request has no keys but `device` and `jobs`, so its device is either the first entry or the
    last. This decodes that entry without the jobs. It raises `TooLarge` if the request
    declares more than `max_jobs` jobs, and leaves every other fault to `decode_request`.

    That function also has the last word on the device: a request that repeats a key, or that
    spends more bytes than msgpack needs on its map or keys, may read as `"auto"` here.
    """
    head, tail = bytes(buffer[:_END_BYTES]), bytes(buffer[-_END_BYTES:])
    with contextlib.suppress(InvalidRequest):
        if len(buffer) > max_jobs:  # Each job takes at least one byte.
            decode_request(head, max_jobs)
    if head.startswith(_DEVICE_FIRST):
        entry = head[1 : head.find(_JOBS, len(_DEVICE_FIRST) + 1)]
    elif head.startswith(_DEVICE_LAST):
        entry = tail[tail.rfind(_DEVICE, 0, -1) :]
    else:
        return "auto"
    try:
        return decode_request(_DEVICE_LAST + pack([]) + entry).device
    except OpwireError:
        return "auto"


@functools.lru_cache(maxsize=8)
def _envelope_decoder(max_jobs: int) -> Callable[[Buffer], Any]:
    fields: list[Any] = [
        ("jobs", Annotated[list[Raw], Meta(max_length=max_jobs)]),
        ("device", Name | None, None),
    ]
    return Decoder(msgspec.defstruct("Envelope", fields, forbid_unknown_fields=True)).decode


class _JobReader:
    """Decodes jobs, keeping count of what their descriptions have cost."""

    tensor = staticmethod(read_tensor)
    scalar = staticmethod(read_scalar)

    def __init__(self, max_nodes: int) -> None:
        self._max_nodes = max_nodes
        self._allowance = max(DESCRIPTION_BYTES, _BYTES_PER_NODE * max_nodes)
        self._spent = 0

    def read(self, raw: Raw) -> Job | OpwireError:
        try:
            kind = _kind_of(raw) or KINDS[0]
            return kind.from_wire(_DECODERS[kind](raw), self)
        except MALFORMED as error:
            return InvalidArgument(f"{_title(raw)}: {cause(error)}")
        except OpwireError as error:
            return type(error)(f"{_title(raw)}: {error}")

    def count(self, entries: int, raw: Raw = ABSENT) -> None:
        self._spend(_BYTES_PER_ENTRY * entries + min(len(raw), MAX_ATTRS_BYTES))

    def attrs(self, raw: Raw) -> Attrs:
        if len(raw) > MAX_ATTRS_BYTES:
            raise InvalidArgument(
                f"expected attrs of at most {MAX_ATTRS_BYTES} bytes, got {len(raw)}"
            )
        attrs = {}
        name = None
        try:
            for name, value in ((raw and _decode_attrs(raw)) or {}).items():
                attrs[name] = _decode_attribute(value)
        except MALFORMED as error:
            key = "attrs" if name is None else f"attrs[{brief(name)}]"
            raise InvalidArgument(f"{key}: {cause(error)}") from None
        return attrs

    def nodes(self, raw: Raw) -> list[NodeForm]:
        if (count := array_length(raw)) > self._max_nodes:
            raise TooLarge(
                f"expected at most {self._max_nodes} nodes (--max-program-nodes), got {count}"
            )
        self._spend(len(raw))
        try:
            return _decode_nodes(raw)
        except MALFORMED as error:
            raise InvalidArgument(f"nodes: {cause(error)}") from None

    def _spend(self, nbytes: int) -> None:
        if self._spent + nbytes > self._allowance:
            raise TooLarge(
                f"expected at most {self._allowance} bytes of attributes, nodes and lists in a "
                "request, got more; send fewer jobs at once, or raise --max-program-nodes"
            )
        self._spent += nbytes


def _kind_of(raw: Raw) -> type[Job] | None:
    keys = _decode_keys(raw)
    for kind in KINDS:
        if getattr(keys, kind.key):
            return kind
    return None


def _title(raw: Raw) -> str:
    """What to call a malformed job in its error, as far as that can be read."""
    try:
        kind = _kind_of(raw)
        return kind.title_on_wire(getattr(_decode_keys(raw), kind.key)) if kind else "job"
    except MALFORMED:
        return "job"
