"""The parts of a launch of a user's kernel, and all their checks that need no compiler."""

import contextlib
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, SupportsIndex, TypeAlias

import numpy as np

from ..dtypes import ALL_FLOATS, NAMES, Array, DType, as_dtype
from ..errors import InvalidArgument, OpwireError, OutOfMemory, brief
from ..grids import Dim3, check_launch
from ..program import Shape, as_shape
from .compile_options import CompileOptions, check_options

MAX_SHARED_BYTES = 227 * 1024
"""The most that any GPU gives a block. A smaller GPU refuses less."""
_MAX_ARGUMENTS = 512

# It is pasted into source, so it has nothing that could end a declaration or a line.
_NAME = re.compile(r"(::)?[A-Za-z_]\w*(::[A-Za-z_]\w*)* ?(<[\w :,<>*+\-.()]*>)?", re.ASCII)


@dataclass(frozen=True, slots=True, init=False)
class Out:
    """An output buffer for `launch`.

    Args:
        shape: A size, or up to eight of them.
        dtype: A dtype, or its name.
        fill: What every element starts as. Without it the buffer starts poisoned, and an element
            that the kernel does not write is a fault.

    Example:
        >>> source = "__global__ void first(int* y) { y[0] = 7; }"
        >>> ow.place("cuda-sim").launch(source, "first", 1, 1, [ow.Out(3, "int32", fill=0)])
        (array([7, 0, 0], dtype=int32),)
    """

    shape: Shape
    dtype: DType
    fill: bool | int | float | None

    def __init__(
        self,
        shape: Iterable[SupportsIndex] | int,
        dtype: object,
        fill: bool | int | float | np.generic | None = None,
    ) -> None:
        sizes = (shape,) if isinstance(shape, int | np.integer) else shape
        object.__setattr__(self, "shape", as_shape(sizes))
        object.__setattr__(self, "dtype", as_dtype(dtype))
        object.__setattr__(self, "fill", fill.item() if isinstance(fill, np.generic) else fill)


KernelArgument: TypeAlias = Array | np.generic | Out


class KernelSource(NamedTuple):
    """What to compile."""

    source: str
    name: str
    options: CompileOptions = CompileOptions()


class CheckedLaunch(NamedTuple):
    """A launch whose parts have passed their checks."""

    program: KernelSource
    grid: Dim3
    block: Dim3
    args: list[KernelArgument]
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


def check_kernel_launch(
    source: object,
    name: object,
    options: object,
    grid: object,
    block: object,
    args: object,
    shared_bytes: int,
) -> CheckedLaunch:
    """The launch in plain types. Anything may come in, since it may come from the wire."""
    program = KernelSource(_source(source), _check_name(name), check_options(options))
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
            values.append(_value(arg))
        except OpwireError as error:
            raise type(error)(f"argument {position}: {error}") from None
    return CheckedLaunch(program, *sizes, values, int(shared_bytes))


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


def _value(arg: object) -> KernelArgument:
    if isinstance(arg, Out):
        _check_fill(arg)
        return arg
    if isinstance(arg, np.ndarray):
        as_shape(arg.shape)
        return arg if arg.dtype in NAMES else arg.astype(as_dtype(arg.dtype))
    if isinstance(arg, np.generic) and arg.dtype in NAMES:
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
    elif dtype in ALL_FLOATS:
        fits = isinstance(fill, float) or abs(fill) < 2**1023
    else:
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        fits = least <= fill <= most and fill == math.floor(fill)
    if not fits:
        raise InvalidArgument(f"expected a fill that {dtype} can hold, got {brief(fill)}")
