"""The corpus's entries, and the decorators that make them.

A kernel is written once for every dtype: half inputs reach it widened to float32, and its results
are rounded back, as in a CUDA kernel. One marked `raw` gets the caller's own arrays instead.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .parts import HALVES


class Trap(Exception):
    """Stands for a hardware trap: here, raising is the kernel's fault and not the emulation's."""


@dataclass(frozen=True)
class Kernel:
    name: str
    family: str
    op: str
    dtype: str
    is_sound: bool
    note: str
    """The fault, or how a sound kernel departs from the textbook."""
    forward: Callable
    vjp: Callable | None
    attrs: dict
    """What the kernel's author would pass in a test of their own."""


CORPUS: list[Kernel] = []


def _enter(is_sound, op, dtypes, note, *, gradient_of=None, raw=False, **attrs):
    """Enters the function once per dtype; with `gradient_of`, as the vjp of that sound forward."""

    def decorate(function):
        for dtype in dtypes.split():
            entered = function if raw else _widened(function, np.dtype(dtype))
            passes = (entered, None)
            if gradient_of is not None:
                passes = (_widened(gradient_of, np.dtype(dtype)), entered)
            name, family = f"{function.__name__}[{dtype}]", function.__module__.rpartition(".")[2]
            CORPUS.append(Kernel(name, family, op, dtype, is_sound, note, *passes, attrs))
        return function

    return decorate


sound = functools.partial(_enter, True)
wrong = functools.partial(_enter, False)


def _widened(function, dtype):
    def widen(tensor):
        if isinstance(tensor, list | tuple):
            return [widen(each) for each in tensor]
        if tensor is None:
            return None
        return tensor.astype(np.float32 if tensor.dtype in HALVES else tensor.dtype, order="C")

    def narrow(result):
        if isinstance(result, tuple):
            return tuple(map(narrow, result))
        if result is None:
            return None
        result = np.asarray(result)
        return result.astype(dtype) if result.dtype.kind == "f" else result

    @functools.wraps(function)
    def kernel(*tensors, **attrs):
        result = narrow(function(*map(widen, tensors), **attrs))
        # A gradient kernel may return gradients for optional inputs that were not given.
        return result[: len(tensors) - 1] if isinstance(result, tuple) else result

    return kernel
