"""The parts of a launch of a user's kernel, and all their checks that need no compiler."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..errors import (
    DeviceUnavailable,
    Forbidden,
    InvalidArgument,
    OpwireError,
    OutOfMemory,
    brief,
    suggestion,
)
from ..grids import Dim3, check_launch
from .arguments import KernelArgument, check_argument
from .compile_options import CompileOptions, check_options

MAX_SHARED_BYTES = 227 * 1024
"""The most that any GPU gives a block. A smaller GPU refuses less."""
MAX_HEADERS = 1024
WARNABLE = ("race", "barrier", "read")
"""The kinds of fault that a launch may ask to be only warned of."""
CANNOT_LAUNCH = "which cannot run CUDA source"
"""How the refusal of a device that runs no kernels ends, in every release."""
_MAX_ARGUMENTS = 512

# It is pasted into source, so it has nothing that could end a declaration or a line.
_NAME = re.compile(r"(::)?[A-Za-z_]\w*(::[A-Za-z_]\w*)* ?(<[\w :,<>*+\-.()]*>)?", re.ASCII)
# It is pasted into a string literal, and stands first in a compiler's messages.
_HEADER_NAME = re.compile(r"[\w./+-]{1,255}", re.ASCII)


class KernelSource(NamedTuple):
    """What to compile."""

    source: str
    name: str
    options: CompileOptions = CompileOptions()
    headers: tuple[tuple[str, str], ...] = ()
    """The name and the text of each of the user's own."""


class CheckedLaunch(NamedTuple):
    """A launch whose parts have passed their checks."""

    program: KernelSource
    grid: Dim3
    block: Dim3
    args: list[KernelArgument]
    shared_bytes: int
    warn: frozenset[str] = frozenset()


def cannot_launch(error: BaseException) -> bool:
    """Whether `error` says that the place would refuse any kernel."""
    refused = isinstance(error, InvalidArgument) and error.message.endswith(CANNOT_LAUNCH)
    return refused or isinstance(error, Forbidden | DeviceUnavailable)


@contextlib.contextmanager
def errors_of(name: str) -> Iterator[None]:
    """Checks a kernel's name, and starts the message of each error raised within with it."""
    _check_name(name)
    try:
        yield
    except OpwireError as error:
        raise type(error)(f"kernel {name}: {error}") from None
    except MemoryError:
        raise OutOfMemory(f"kernel {name}: the host has no memory for its buffers") from None


def _check_name(name: object) -> str:
    if not (
        isinstance(name, str)
        and len(name) <= 1024
        and _NAME.fullmatch(name)
        and name.count("(") == name.count(")")
    ):
        raise InvalidArgument(
            f"expected a kernel's C++ name, such as 'relu' or 'ops::scale<float, 4>', "
            f"got {brief(name)}"
        )
    return name


def check_kernel_source(
    source: object, name: object, options: object, headers: object
) -> KernelSource:
    """What to compile, in plain types. Anything may come in, since it may come from the wire."""
    text = _text(source, "the source")
    return KernelSource(text, _check_name(name), check_options(options), _headers(headers))


def check_kernel_launch(
    program: KernelSource,
    grid: object,
    block: object,
    args: object,
    shared_bytes: int,
    warn: object,
) -> CheckedLaunch:
    """The same for the rest of a launch."""
    sizes = _dim3(grid, "grid"), _dim3(block, "block")
    check_launch(*sizes)
    if not _is_integer(shared_bytes) or not 0 <= shared_bytes <= MAX_SHARED_BYTES:
        raise InvalidArgument(
            f"expected shared_bytes from 0 to {MAX_SHARED_BYTES}, got {brief(shared_bytes)}"
        )
    if not isinstance(args, list | tuple) or len(args) > _MAX_ARGUMENTS:
        raise InvalidArgument(f"expected args as a list of at most {_MAX_ARGUMENTS} values")
    values = []
    for position, arg in enumerate(args):
        try:
            values.append(check_argument(arg))
        except OpwireError as error:
            raise type(error)(f"argument {position}: {error}") from None
    return CheckedLaunch(program, *sizes, values, int(shared_bytes), _warn(warn))


def _text(text: object, what: str) -> str:
    if not isinstance(text, str):
        raise InvalidArgument(f"expected {what} as a string, got {brief(text)}")
    if re.search("[\0\ud800-\udfff]", text):
        raise InvalidArgument(f"expected {what} as text, with no NUL and no lone surrogate")
    # A byte order mark is only allowed first in a file, and our headers come before it.
    return re.sub("\r\n?", "\n", text.removeprefix("\ufeff"))


def _headers(headers: object) -> tuple[tuple[str, str], ...]:
    if headers is None:
        return ()
    if not isinstance(headers, Mapping) or len(headers) > MAX_HEADERS:
        raise InvalidArgument(
            f"expected headers as a dict of at most {MAX_HEADERS} texts by name, "
            f"got {brief(headers)}"
        )
    for name in headers:
        if not (isinstance(name, str) and _HEADER_NAME.fullmatch(name)):
            raise InvalidArgument(
                f"expected the names of headers to be paths such as 'ops/common.cuh', "
                f"got {brief(name)}"
            )
    return tuple((name, _text(text, f"headers[{name!r}]")) for name, text in headers.items())


def _warn(warn: object) -> frozenset[str]:
    if not isinstance(warn, list | tuple | set | frozenset):
        raise InvalidArgument(f"expected warn as a list of names, got {brief(warn)}")
    for name in warn:
        if not (isinstance(name, str) and name in WARNABLE):
            raise InvalidArgument(
                f"expected warn to have names among {', '.join(WARNABLE)}, got {brief(name)}"
                + suggestion(str(name), WARNABLE)
            )
    return frozenset(warn)


def _is_integer(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def _dim3(given: object, what: str) -> Dim3:
    sizes = (given,) if _is_integer(given) else given
    if not (isinstance(sizes, Sequence) and 1 <= len(sizes) <= 3 and all(map(_is_integer, sizes))):
        raise InvalidArgument(f"expected {what} as 1 to 3 integers, got {brief(given)}")
    x, y, z, *_ = (*map(int, sizes), 1, 1)
    return x, y, z
