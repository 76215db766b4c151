"""The one interface below source generation and launch planning: a GPU, or the simulator.

Work is queued in order and may finish later: an error from a kernel can surface at any later
call, and at the latest at `download`. Every method may be called from any thread and raises only
`OpwireError`s.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from ...dtypes import Array, DType
from ...errors import DeviceFault
from ...grids import Dim3
from ...jobs import Device
from ...layout import Layout
from ...program import Shape

ALIGNMENT = 256
"""Every allocation and every uploaded array starts at a multiple of this many bytes."""

WARP_SIZE = 32
DEFAULT_SHARED_BYTES = 48 * 1024
"""The shared memory that every GPU gives a block, and the most that can be static."""


@dataclass(slots=True, eq=False)
class DeviceBuffer:
    """A range of device memory. It is freed, in queue order, when nothing refers to it."""

    address: int
    nbytes: int
    owner: Any

    def at(self, offset: int, nbytes: int | None = None) -> "DeviceBuffer":
        """The part that starts `offset` bytes in."""
        size = self.nbytes - offset if nbytes is None else nbytes
        return DeviceBuffer(self.address + offset, size, self.owner)


Argument: TypeAlias = DeviceBuffer | np.generic | bytes
"""A pointer, a scalar of exactly the parameter's type, or the bytes of a struct."""


class GeneratedSource(NamedTuple):
    """`text` defines `extern "C" __global__ void name(...)`. One name has one text."""

    name: str
    text: str


class LoadedKernel(NamedTuple):
    """A kernel that is ready to launch."""

    name: str
    handle: Any
    cooperative: bool = False


class Matrices(NamedTuple):
    """A batch of matrices, with distances in elements.

    Element `(i, j)` of matrix `b` is at `b * batch_stride + i * leading + j`, or with `i` and `j`
    exchanged if `transposed`. `leading` is at least the length of the adjacent axis, and a
    `batch_stride` of 0 repeats one matrix.
    """

    buffer: DeviceBuffer
    leading: int
    batch_stride: int = 0
    transposed: bool = False


class Product(NamedTuple):
    """`batch` products of (rows, inner) by (inner, columns) matrices. Every size is positive."""

    batch: int
    rows: int
    columns: int
    inner: int
    dtype: DType
    """Of the operands."""
    result: DType
    """float64 for float64. Otherwise float32, or a half type to which that is rounded once."""


class StickyFault(DeviceFault):
    """A fault after which this process can never use the GPU again."""


class CudaDevice(Protocol):
    """What `cupy_device.CupyDevice(index)` and `simulator.Simulator()` have in common."""

    info: Device
    multiplies_halves: bool
    """Whether half operands go to the tensor cores. If not, `matmul` widens them first."""

    def in_use(self) -> AbstractContextManager[object]:
        """Calls from this thread within it share the cost of making the GPU current."""

    def allocate(self, nbytes: int) -> DeviceBuffer:
        """Uninitialised memory."""

    def allocate_many(self, sizes: Sequence[int]) -> list[DeviceBuffer]:
        """Neighbours in one allocation, which `download` fetches in one copy."""

    def upload(self, arrays: Sequence[Array]) -> list[DeviceBuffer]:
        """Dense copies of host arrays with any strides. Small ones share one copy. No waiting."""

    def download(
        self, targets: Sequence[tuple[DeviceBuffer, Array]], meanwhile: Callable[[], object] = tuple
    ) -> None:
        """Fills each dense host array from the start of its buffer, and waits for that.

        `meanwhile` may queue more work, though no transfer. That work is not waited for.
        """

    def load(self, sources: Sequence[GeneratedSource], prelude: str = "") -> list[LoadedKernel]:
        """Compiles the kernels that no cache has, together, after one copy of `prelude`.

        Floating point is strict: no contraction to FMA, no flushing, exact division and roots.
        The headers of `headers.NAMES` may be included.
        """

    def launch(
        self,
        kernel: LoadedKernel,
        grid: Dim3,
        block: Dim3,
        args: Sequence[Argument],
        shared_bytes: int = 0,
    ) -> None:
        """Queues a kernel. An empty grid launches nothing."""

    def matmul(self, a: Matrices, b: Matrices, out: DeviceBuffer, product: Product) -> None:
        """Queues `out = a @ b`, with `out` dense. Never in TF32, never accumulated in half."""

    def borrow(self, tensor: object) -> tuple[DeviceBuffer, Layout | None] | None:
        """The memory of a CuPy array, without a copy; None for anything else.

        The buffer spans all its elements. A dense array needs no layout, and its buffer starts
        at the first, which may be aligned to no more than the element's size.
        """

    def export(self, buffer: DeviceBuffer, shape: Shape, dtype: DType) -> Any:
        """A dense CuPy array over `buffer`, ordered after the queued work. Only after `borrow`."""

    def stats(self) -> dict[str, int]:
        """Counters: `compile_cache_hits`, `compile_cache_misses`, `device_memory_used_bytes`,
        `device_memory_total_bytes`, `uploads`, `downloads` (copies) and `synchronisations`."""
