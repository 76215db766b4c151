"""The form of the corpus: a PyTorch function, its inputs, and kernels meant to equal it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

ALL = ("float32", "float16", "bfloat16")
HALVES = ("float16", "bfloat16")


@dataclass(frozen=True)
class Emulation:
    """A kernel, emulated in PyTorch on the CPU. It counts once for each of its dtypes."""

    name: str
    function: Callable[..., Any]
    """Called like the specification. With `gradients`, its results can be differentiated."""
    fault: str | None = None
    """What is wrong with it, in a sentence; None if it is sound."""
    dtypes: Sequence[str] = ALL


@dataclass(frozen=True)
class Specification:
    """What a kernel's author would hand to `validate`."""

    name: str
    function: Callable[..., Any]
    make: Callable[..., tuple[Any, ...]]
    """`make(dtype, **sizes)` gives the arguments, from PyTorch's global generator."""
    dims: Mapping[str, Sequence[int]]
    """The sizes to try. The first of each is the author's usual example."""
    kernels: Sequence[Emulation]
    gradients: bool = True
    fixed: Sequence[str] = field(default_factory=tuple)
    """Arguments whose values must stay as `make` gave them."""
