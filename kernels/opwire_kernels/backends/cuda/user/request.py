"""Checks all of a `KernelJob` that can be checked without compiling. It may come from the wire."""

import contextlib
import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ....dtypes import FLOATS, NAMES, Array, as_dtype
from ....errors import InvalidArgument, OpwireError, OutOfMemory, brief
from ....jobs import KernelJob, Out
from ....program import as_shape
from ..device import Dim3, check_launch
from .options import Options, check_options

Value: TypeAlias = Array | np.generic | Out

MAX_SHARED_BYTES = 227 * 1024
"""The most that any GPU gives a block. A smaller GPU refuses less."""
_MAX_ARGUMENTS = 512

# It is pasted into source, so it has nothing that could end a declaration or a line.
_NAME = re.compile(r"(::)?[A-Za-z_]\w*(::[A-Za-z_]\w*)* ?(<[\w :,<>*+\-.()]*>)?", re.ASCII)


class Program(NamedTuple):
    """What to compile."""

    source: str
    name: str
    options: Options = Options()


class Request(NamedTuple):
    program: Program
    grid: Dim3
    block: Dim3
    args: list[Value]
    shared_bytes: int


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


def check_job(job: KernelJob) -> Request:
    program = Program(_source(job.source), _check_name(job.name), check_options(job.options))
    grid, block = _dim3(job.grid, "grid"), _dim3(job.block, "block")
    check_launch(grid, block)
    if not _is_integer(job.shared_bytes) or not 0 <= job.shared_bytes <= MAX_SHARED_BYTES:
        raise InvalidArgument(
            f"expected shared_bytes from 0 to {MAX_SHARED_BYTES}, got {brief(job.shared_bytes)}"
        )
    if not isinstance(job.args, list | tuple) or len(job.args) > _MAX_ARGUMENTS:
        raise InvalidArgument(f"expected args as a list of at most {_MAX_ARGUMENTS} values")
    args = []
    for position, arg in enumerate(job.args):
        try:
            args.append(_value(arg))
        except OpwireError as error:
            raise type(error)(f"argument {position}: {error}") from None
    return Request(program, grid, block, args, int(job.shared_bytes))


def _source(source: object) -> str:
    if not isinstance(source, str):
        raise InvalidArgument(f"expected the source as a string, got {brief(source)}")
    if re.search("[\0\ud800-\udfff]", source):
        raise InvalidArgument("expected the source as text, with no NUL and no lone surrogate")
    # A byte order mark is only allowed first in a file, and our headers come before it.
    return source.removeprefix("\ufeff")


def _is_integer(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def _dim3(given: object, what: str) -> Dim3:
    sizes = (given,) if _is_integer(given) else given
    if not (isinstance(sizes, Sequence) and 1 <= len(sizes) <= 3 and all(map(_is_integer, sizes))):
        raise InvalidArgument(f"expected {what} as 1 to 3 integers, got {brief(given)}")
    x, y, z, *_ = (*map(int, sizes), 1, 1)
    return x, y, z


def _value(arg: object) -> Value:
    if isinstance(arg, Out):
        _check_fill(arg)
        return arg
    if isinstance(arg, np.ndarray):
        as_shape(arg.shape)
        return arg if arg.dtype in NAMES else arg.astype(as_dtype(arg.dtype))
    if isinstance(arg, np.generic) and (arg.dtype in NAMES or arg.dtype.kind == "u"):
        return arg
    hint = ""
    if isinstance(arg, int | float):
        hint = "; a Python number has no C type, so write np.int32(n), np.float32(x) or the like"
    raise InvalidArgument(f"expected an array, an Out or a NumPy scalar, got {brief(arg)}{hint}")


def _check_fill(out: Out) -> None:
    fill, dtype = out.fill, out.dtype
    if fill is None:
        return
    if not isinstance(fill, int | float):
        fits = False
    elif dtype in FLOATS:
        fits = isinstance(fill, float) or abs(fill) < 2**1023
    else:
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        fits = least <= fill <= most and fill == math.floor(fill)
    if not fits:
        raise InvalidArgument(f"expected a fill that {dtype} can hold, got {brief(fill)}")
