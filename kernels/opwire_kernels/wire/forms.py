"""The messages, as types that msgspec checks while it decodes.

Every list has a bound, which msgspec tests before it builds the list: a byte of msgpack can
otherwise cost seventy of memory. What has no natural bound stays `Raw` until it is measured.
"""

import re
from typing import Annotated, TypeAlias, cast

import msgspec
from msgspec import Meta, Raw, Struct

from ..errors import suggestion

MEDIA_TYPE = "application/msgpack"
MEDIA_TYPES = frozenset({MEDIA_TYPE, "application/x-msgpack", "application/vnd.msgpack"})

# Wider than anything the engine accepts, so that its own messages are the ones people see.
_FEW = Meta(max_length=64)
_MANY = Meta(max_length=100_000)

Name: TypeAlias = Annotated[str, Meta(max_length=4096)]
Sizes: TypeAlias = Annotated[tuple[int, ...], _FEW]
Scalar: TypeAlias = bool | int | float | str | None
Attribute: TypeAlias = Scalar | tuple[Scalar | tuple[Scalar, ...], ...]

# As empty as `Raw()`, which msgspec cannot put in a schema.
ABSENT = cast(Raw, b"")

MALFORMED = (msgspec.DecodeError, RecursionError, UnicodeDecodeError)
"""All that msgspec raises for bad bytes."""


def cause(error: Exception) -> str:
    """Why decoding failed, briefly: msgspec quotes an unknown key, however long it is."""
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    text = str(error)
    if len(text) > 240:
        return f"{text[:160]}...{text[-77:]}"
    if unknown := re.search("unknown field `(.*?)`", text):
        keys = {key for form in _Strict.__subclasses__() for key in form.__struct_fields__}
        return text + suggestion(unknown[1], (keys | {"device", "jobs"}) - {unknown[1]})
    return text


class _Strict(Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    pass


class Tensor(_Strict):
    """`data` is little-endian and in C order. `pad` is ignored; it serves to align `data`."""

    dtype: Name
    shape: Sizes
    data: memoryview
    pad: Raw = ABSENT


class OpJob(_Strict):
    """One op, and its gradients if `grad_outputs` is given."""

    op: Name
    inputs: Annotated[list[Tensor | None], _MANY]
    attrs: Raw = ABSENT
    grad_outputs: Annotated[list[Tensor], _FEW] | None = None


class ProgramInput(_Strict):
    """A tensor that a program is fed."""

    name: Name
    dtype: Name
    shape: Sizes


class Node(_Strict):
    """One op of a program. `inputs` are the numbers of earlier values."""

    op: Name
    inputs: Annotated[tuple[int | None, ...], _MANY]
    attrs: Raw = ABSENT


class Program(_Strict):
    """Values are numbered from 0: the inputs, then the constants, then one per node."""

    inputs: Annotated[list[ProgramInput], _MANY]
    nodes: Raw
    outputs: Annotated[dict[Name, int], _MANY]
    constants: Annotated[tuple[Tensor, ...], _MANY] = ()


class ProgramJob(_Strict):
    """A program with its feed. `fetch` defaults to every output."""

    program: Program
    inputs: Annotated[list[Tensor], _MANY]
    fetch: Annotated[list[Name], _MANY] | None = None
    grad_outputs: Annotated[dict[Name, Tensor], _MANY] | None = None
    fuse: bool = True


class Out(_Strict):
    """An output buffer of a kernel: poisoned, or holding `fill`."""

    dtype: Name
    shape: Sizes
    fill: bool | int | float | None = None


class Argument(_Strict):
    """One of: an input buffer, a 0-d tensor passed by value, an output buffer."""

    input: Tensor | None = None
    value: Tensor | None = None
    out: Out | None = None


class KernelJob(_Strict):
    """A launch of the kernel named `kernel` in the CUDA C++ `source`."""

    kernel: Name
    source: Annotated[str, Meta(max_length=16 << 20)]
    grid: Sizes
    block: Sizes
    args: Annotated[list[Argument], Meta(max_length=4096)]
    shared_bytes: int = 0
    options: Annotated[tuple[Name, ...], _FEW] = ()


class ResultTensor(Struct, gc=False):
    """A tensor, as in a request."""

    dtype: Name
    shape: Sizes
    data: memoryview


class Error(Struct, gc=False):
    """`code` is stable; `message` is for people."""

    code: Name
    message: str


class Result(Struct, gc=False):
    """Either `outputs`, with `grads` if they were asked for, or `error`."""

    outputs: Annotated[list[ResultTensor], _MANY] | None = None
    grads: Annotated[list[ResultTensor | None], _MANY] | None = None
    kernels: Annotated[int, Meta(ge=0)] = 0
    seconds: float = 0.0
    error: Error | None = None


class Device(Struct, omit_defaults=True):
    """The device that ran the jobs."""

    kind: Name
    name: Name
    versions: Annotated[dict[Name, str], Meta(max_length=1024)] = {}
    note: str = ""
