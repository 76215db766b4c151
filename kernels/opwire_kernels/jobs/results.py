"""What a job gives, and the device and limits under which it runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from msgspec import Struct

from ..dtypes import Array, DType
from ..errors import OpwireError
from ..program import Shape

Tensor: TypeAlias = Any
"""A NumPy array of one of opwire's dtypes, in native byte order and with any strides.

On a local `cuda` place it may be a CuPy array.
"""


# A batch makes thousands of these. Hiding them from the garbage collector spares it full passes
# over the user's heap, and none can be part of a cycle.
class Result(Struct, gc=False):
    """A finished job. Its tensors are dense and writable, and alias nothing."""

    outputs: Sequence[Tensor]
    grads: list[Tensor | None] | None = None
    kernels: int = 0
    seconds: float = 0.0
    warnings: Sequence[str] = ()
    """The faults of a kernel that its launch asked to be only warned of."""


Outcome: TypeAlias = Result | OpwireError

Allocate: TypeAlias = Callable[[Shape, DType], Array]
"""Gives uninitialised, dense, aligned host memory for one tensor of a result."""


@dataclass(frozen=True, slots=True)
class Device:
    """The device behind a place.

    Example:
        >>> ow.place("cpu").device.kind
        'cpu'
    """

    kind: str
    """`"cpu"`, `"cuda"` or `"cuda-sim"`."""
    name: str
    versions: Mapping[str, str] = field(default_factory=dict, hash=False)
    note: str = ""
    """Why `auto` did not take a GPU, or why a GPU takes a slower path; empty otherwise."""

    def __str__(self) -> str:
        return f"{self.kind} ({self.name})"


@dataclass(frozen=True, slots=True)
class Limits:
    """What a server lets one request use. Local places have no limits."""

    response_bytes: int
    """All result tensors together (`--max-response-bytes`)."""
    job_memory_bytes: int
    """Peak working memory of one job, where that is host memory (`--max-job-memory-bytes`)."""
    program_nodes: int
    """Nodes of one program (`--max-program-nodes`)."""
