"""Runs the programs of one launch in the interpreter, one after another."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle, interpreter_builder

from . import products
from .arithmetic import numpy_dtype
from .bounds import Bounds
from .changes import changed
from .faults import blamed
from .language import Language, translated

_PRECISIONS = ("tf32", "tf32x3", "ieee", "bf16x3", "bf16x6")


class TritonLaunch(NamedTuple):
    kernel: Any
    arguments: Mapping[str, Any]
    types: Sequence[Any]
    """As the compiler names them. An integer that is 1 is a "constexpr" to it."""
    grid: Sequence[int]
    metadata: Any = None
    """Of the compiled kernel, if there is one."""


def run(launch: TritonLaunch, note: Callable[[str], None]) -> None:
    language, bounds = Language(), Bounds(list(launch.arguments.values()))
    options = (interpreter_builder, "options", _options(launch))
    changes = itertools.chain(language.mends(), products.mends(note), bounds.mends(), [options])
    with changed(changes), np.errstate(all="ignore"):
        try:
            _run_each(language.function(launch.kernel), launch)
        except Exception as error:
            raise blamed(error, launch.metadata is not None) from None


def _run_each(function: Callable[..., Any], launch: TritonLaunch) -> None:
    values = map(_argument, launch.arguments.values(), launch.types)
    arguments = dict(zip(launch.arguments, values, strict=True))
    interpreter_builder.set_grid_dim(*launch.grid)
    width, height, depth = launch.grid
    for z, y in itertools.product(range(depth), range(height)):
        for x in range(width):
            interpreter_builder.set_grid_idx(x, y, z)
            function(**arguments)


def _options(launch: TritonLaunch) -> Any:
    """Assertions, and those on overflow among them, hold only in a kernel built with `debug`."""
    debug = bool((launch.metadata or launch.kernel).debug)
    return dataclasses.replace(
        interpreter_builder.options,
        arch="sm90",
        debug=debug,
        sanitize_overflow=debug and getattr(launch.metadata, "sanitize_overflow", True),
        allowed_dot_input_precisions=_PRECISIONS,
    )


def _argument(value: Any, name: Any) -> Any:
    """A number gets the type that it is compiled for: a Python float is a float32."""
    if isinstance(name, tuple):
        items = list(map(_argument, value, name))
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if name == "constexpr":
        return translated(value)
    if not isinstance(value, int | float):
        return interpreter._implicit_cvt(value)
    kind = tl.str_to_ty(name, None)
    return tl.tensor(TensorHandle(np.array([value]).astype(numpy_dtype(kind)), kind), kind)
