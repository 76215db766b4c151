"""What an executor takes and gives. Local and remote executors share these types."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, SupportsIndex, TypeAlias

import numpy as np
from msgspec import Struct

from .dtypes import Array, DType, as_dtype
from .errors import OpwireError
from .program import Attrs, Program, Shape, as_shape

Tensor: TypeAlias = Any
"""A NumPy array of one of the ten dtypes, in native byte order and with any strides.

On a local `cuda` place it may be a CuPy array.
"""


# A batch makes thousands of these and of results. Neither can be part of a cycle, and hiding them
# from the garbage collector spares it full passes over the user's heap.
class OpJob(Struct, gc=False):
    """One op. With `grad_outputs` (one tensor), its gradients too, one per entry of `inputs`."""

    op: str
    inputs: Sequence[Tensor | None]
    attrs: Attrs
    grad_outputs: Sequence[Tensor] | None = None


@dataclass(slots=True)
class ProgramJob:
    """A program. Outputs come in the order of `fetch`, gradients in that of the inputs."""

    program: Program
    inputs: Sequence[Tensor]
    """In the order of `program.inputs`."""
    fetch: Sequence[str]
    grad_outputs: Mapping[str, Tensor] | None = None
    fuse: bool = True


@dataclass(frozen=True, slots=True, init=False)
class Out:
    """An output buffer for `launch`. It starts poisoned, or holds `fill` if that is given."""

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


@dataclass(slots=True)
class KernelJob:
    """A user's CUDA kernel. The result has one output per `Out` among `args`."""

    source: str
    name: str
    grid: Sequence[int]
    block: Sequence[int]
    args: Sequence[Tensor | np.generic | Out]
    """Arrays are input buffers; NumPy scalars are passed by value."""
    shared_bytes: int = 0
    options: Sequence[str] = ()


Job: TypeAlias = OpJob | ProgramJob | KernelJob


def title(job: Job) -> str:
    """What messages and metrics call a job."""
    if isinstance(job, OpJob):
        return job.op
    return "program" if isinstance(job, ProgramJob) else "launch"


class Result(Struct, gc=False):
    """A finished job. Its tensors are dense and writable, and alias nothing."""

    outputs: Sequence[Tensor]
    grads: list[Tensor | None] | None = None
    kernels: int = 0
    seconds: float = 0.0


Outcome: TypeAlias = Result | OpwireError

Allocate: TypeAlias = Callable[[Shape, DType], Array]
"""Gives uninitialised, dense, aligned host memory for one tensor of a result."""


@dataclass(frozen=True, slots=True)
class Device:
    """The device behind a place."""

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
    """What a server lets one call of `run` use. Local places have no limits."""

    response_bytes: int
    """All result tensors together (`--max-response-bytes`)."""
    job_memory_bytes: int
    """Peak working memory of one job, where that is host memory (`--max-job-memory-bytes`)."""
    program_nodes: int
    """Nodes of one program (`--max-program-nodes`)."""


class Executor(Protocol):
    """Runs jobs somewhere. Safe to share between threads."""

    @property
    def device(self) -> Device: ...

    def run(self, jobs: Sequence[Job]) -> list[Outcome]:
        """One outcome per job, in order. Raises only when the whole call is refused."""

    def close(self) -> None: ...


class AsyncExecutor(Protocol):
    """`Executor`, for asyncio."""

    async def device(self) -> Device: ...

    async def run(self, jobs: Sequence[Job]) -> list[Outcome]: ...

    async def close(self) -> None: ...
