"""The request for a validation."""

import re
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct

from opwire_kernels.errors import InvalidArgument, InvalidRequest, brief
from opwire_kernels.wire import forms
from opwire_kernels.wire.tensors import NIL

Form = TypeVar("Form")

MOST_TASKS = 10_000
MOST_FILES = 2_000
_LONGEST_NAME_BYTES = 255

_Text = Annotated[str, Meta(max_length=2048)]
_Texts = Annotated[list[_Text], Meta(max_length=MOST_FILES)]


class RangeForm(Struct):
    """A `Dim`."""

    least: int
    most: int
    multiple_of: int = 1


class FunctionTask(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A candidate and its PyTorch specification. Running it runs a client's code."""

    files: Annotated[dict[_Text, bytes], Meta(max_length=MOST_FILES)]
    """By path inside the runner's folder."""
    candidate: _Text
    """Like the next two: `file.py`, `file.py:name` or `module:name`."""
    specification: _Text | None = None
    inputs: _Text | None = None
    examples: Raw = msgspec.field(default_factory=lambda: Raw(NIL))
    """In place of `inputs`, a list of tuples of arguments; or nil."""
    training: dict[_Text, dict[_Text, bool]] = {}
    """For a "specification" or a "candidate" that is a module, the mode of each module in it."""
    folder: _Text = "."
    """The working directory, from which the files above are named."""
    search: _Texts = []
    """The folders in which modules are looked for."""
    dims: Annotated[dict[_Text, RangeForm | list[int]], Meta(max_length=64)] = {}
    dtypes: _Texts | None = None
    fixed: _Texts = []
    layouts: bool = False
    time: bool = False
    replay: bytes | None = None
    """A failure file, to run again in place of a whole validation."""


class ValidationRequest(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """It has either `tasks`, which judge the device, or a `function`."""

    seed: int
    level: _Text = "standard"
    device: _Text = "auto"
    allow: _Texts = []
    slack: float = 1.0
    grad: bool | None = None
    tasks: Annotated[list[Raw], Meta(max_length=MOST_TASKS)] = []
    function: FunctionTask | None = None


def decoded(data: bytes | memoryview | Raw, form: type[Form]) -> Form:
    """Raises `InvalidRequest` unless a client's bytes have this form."""
    try:
        return msgspec.msgpack.decode(data, type=form)
    except forms.MALFORMED as error:
        raise InvalidRequest(f"expected a validation request: {forms.cause(error)}") from None


def check_names(task: FunctionTask) -> None:
    """Raises unless every file and folder lies inside the runner's folder, and none clashes."""
    folders = [name for name in (task.folder, *task.search) if name != "."]
    for name in (*task.files, *folders):
        parts = name.split("/")
        is_long = any(len(part.encode()) > _LONGEST_NAME_BYTES for part in parts)
        if is_long or {"", ".", ".."}.intersection(parts) or re.search(r"[\0\\]", name):
            raise InvalidArgument(
                "validate: expected a file's name as a relative path, with / between its parts "
                f"and none of them . or .., got {brief(name)}"
            )
        above = ("/".join(parts[:count]) for count in range(1, len(parts) + (name in folders)))
        for clash in task.files.keys() & above:
            raise InvalidArgument(f"validate: {brief(clash)} is named as a file and as a folder")
