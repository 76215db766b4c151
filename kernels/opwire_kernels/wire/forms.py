"""The forms of a response, and the messages for bytes that cannot be decoded."""

import re
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from ..errors import suggestion
from ..jobs.forms import FEW, MANY, Form, Name, Sizes

MEDIA_TYPE = "application/msgpack"
MEDIA_TYPES = (MEDIA_TYPE, "application/x-msgpack", "application/vnd.msgpack")

MALFORMED = (msgspec.DecodeError, RecursionError, UnicodeDecodeError)
"""The exceptions that msgspec raises for bad bytes."""


def cause(error: Exception) -> str:
    """Why decoding failed, briefly: msgspec quotes an unknown key, however long it is."""
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    text = str(error)
    if len(text) > 240:
        return f"{text[:160]}...{text[-77:]}"
    if unknown := re.search("unknown field `(.*?)`", text):
        keys = {key for form in Form.__subclasses__() for key in form.__struct_fields__}
        return text + suggestion(unknown[1], (keys | {"device", "jobs"}) - {unknown[1]})
    return text


class ResultTensorForm(Struct, gc=False):
    """A tensor, as in a request."""

    dtype: Name
    shape: Sizes
    data: memoryview


class ErrorForm(Struct, gc=False):
    """`code` is stable; `message` is for people."""

    code: Name
    message: str


class ResultForm(Struct, gc=False):
    """Either `outputs`, with `grads` if they were asked for, or `error`."""

    outputs: Annotated[list[ResultTensorForm], MANY] | None = None
    grads: Annotated[list[ResultTensorForm | None], MANY] | None = None
    kernels: Annotated[int, Meta(ge=0)] = 0
    seconds: float = 0.0
    error: ErrorForm | None = None
    warnings: Annotated[tuple[str, ...], FEW] = ()


class DeviceForm(Struct, omit_defaults=True):
    """The device that ran the jobs."""

    kind: Name
    name: Name
    versions: Annotated[dict[Name, str], Meta(max_length=1024)] = {}
    note: str = ""
