"""All of `CudaDevice` that a GPU and the simulator can share, so that the simulator tests it."""

import abc
import contextlib
import itertools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgspec
import numpy as np

from ...cache import BoundedCache
from ...dtypes import FLOAT32, Array, DType, is_narrow
from ...errors import Internal, InvalidArgument, brief
from ...grids import Dim3, check_launch
from ...jobs import Device
from ...layout import Layout
from ...locks import fork_safe_lock
from ...program import Shape
from .cache import DiskCache, digest
from .device import Argument, DeviceBuffer, GeneratedSource, LoadedKernel, Matrices, Product
from .generate.elementwise import conversion
from .generate.geometry import VECTOR_BYTES
from .generate.writer import PRELUDE
from .headers import with_headers
from .transfers import Transfers, Wait, footprint

_KERNELS_IN_MEMORY = 8192
_KERNELS_PER_UNIT = 16
_MOST_UNITS = 16


class BaseDevice(abc.ABC):
    """Caching, packing and checking. A device supplies the abstract methods."""

    info: Device

    def __init__(self, toolchain: str, has_tensor_cores: bool) -> None:
        """`toolchain` names everything but the source that a compiled binary depends on."""
        self.multiplies_halves = has_tensor_cores and _tensor_cores_wanted()
        self._toolchain = toolchain
        self._transfers = Transfers(self)
        self._disk = DiskCache()
        self._kernels: BoundedCache[LoadedKernel] = BoundedCache(_KERNELS_IN_MEMORY)
        self._compiling = fork_safe_lock()
        self._hits = self._misses = 0

    @abc.abstractmethod
    def allocate_many(self, sizes: Sequence[int]) -> list[DeviceBuffer]: ...

    @abc.abstractmethod
    def pinned(self, nbytes: int) -> Array: ...

    @abc.abstractmethod
    def copy(self, target: int, source: int, nbytes: int, *, to_device: bool) -> None: ...

    @abc.abstractmethod
    def mark(self) -> Wait: ...

    @abc.abstractmethod
    def compile(self, text: str, names: Sequence[str]) -> bytes:
        """A binary that holds the kernels `names` of the unit `text`."""

    @abc.abstractmethod
    def open(self, binary: bytes) -> Callable[[str], Any]:
        """Loads a binary. The function returned gives the handle of one of its kernels."""

    @abc.abstractmethod
    def start(
        self,
        kernel: LoadedKernel,
        grid: Dim3,
        block: Dim3,
        args: Sequence[Argument],
        shared_bytes: int,
    ) -> None:
        """`launch`, for a grid that is valid and not empty."""

    @abc.abstractmethod
    def multiply(self, a: Matrices, b: Matrices, out: DeviceBuffer, product: Product) -> None: ...

    @abc.abstractmethod
    def memory(self) -> tuple[int, int]:
        """Bytes in use, and bytes in all."""

    def in_use(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def allocate(self, nbytes: int) -> DeviceBuffer:
        return self.allocate_many((nbytes,))[0]

    def upload(self, arrays: Sequence[Array]) -> list[DeviceBuffer]:
        return self._transfers.upload(arrays)

    def download(
        self, targets: Sequence[tuple[DeviceBuffer, Array]], meanwhile: Callable[[], object] = tuple
    ) -> None:
        for buffer, array in targets:
            if array.nbytes > buffer.nbytes or not array.flags.c_contiguous:
                raise Internal(f"cannot download {buffer.nbytes} bytes into shape {array.shape}")
        self._transfers.download(targets, meanwhile)

    def load(self, sources: Sequence[GeneratedSource], prelude: str = "") -> list[LoadedKernel]:
        kernels: list[Any] = [self._kernels.get((prelude, source)) for source in sources]
        self._hits += len(kernels) - kernels.count(None)
        if None not in kernels:
            return kernels
        found = dict(zip(sources, kernels, strict=True))
        with self._compiling:
            found |= self._load_absent([x for x in found if found[x] is None], prelude)
        return [found[source] for source in sources]

    def binary(self, parts: Sequence[str], build: Callable[[], bytes]) -> bytes:
        """What `build` gives, from the disk if it has run for the same `parts` before."""
        key = digest(self._toolchain, *parts)
        content = self._disk.get(key)
        if content is None:
            self._misses += 1
            content = build()
            self._disk.put(key, content)
        else:
            self._hits += 1
        return content

    def count_hit(self) -> None:
        """Records a compile that a cache of the caller's own made unnecessary."""
        self._hits += 1

    def launch(
        self,
        kernel: LoadedKernel,
        grid: Dim3,
        block: Dim3,
        args: Sequence[Argument],
        shared_bytes: int = 0,
    ) -> None:
        check_launch(grid, block)
        if 0 not in grid:
            self.start(kernel, grid, block, args, shared_bytes)

    def matmul(self, a: Matrices, b: Matrices, out: DeviceBuffer, product: Product) -> None:
        if is_narrow(product.dtype) and not self.multiplies_halves:
            a = self._widened(a, product, product.rows, product.inner)
            b = self._widened(b, product, product.inner, product.columns)
            product = product._replace(dtype=FLOAT32)
        if product.result in (product.dtype, FLOAT32):
            self.multiply(a, b, out, product)
            return
        count = product.batch * product.rows * product.columns
        wide = self.allocate(count * FLOAT32.itemsize)
        self.multiply(a, b, wide, product._replace(result=FLOAT32))
        self._convert(wide, FLOAT32, out, product.result, count)

    def borrow(self, tensor: object) -> tuple[DeviceBuffer, Layout | None] | None:
        return None

    def export(self, buffer: DeviceBuffer, shape: Shape, dtype: np.dtype[Any]) -> Any:
        raise Internal(f"{self.info.kind} has no arrays of its own")

    def stats(self) -> dict[str, int]:
        used, total = self.memory()
        return {
            "compile_cache_hits": self._hits,
            "compile_cache_misses": self._misses,
            "device_memory_used_bytes": used,
            "device_memory_total_bytes": total,
            **self._transfers.counts,
        }

    def _load_absent(
        self, sources: Sequence[GeneratedSource], prelude: str
    ) -> dict[GeneratedSource, LoadedKernel]:
        """On disk, a kernel's entry holds the key of the unit that it was compiled in."""
        common = digest(self._toolchain, with_headers(prelude))
        kernels: dict[GeneratedSource, LoadedKernel] = {}
        units: dict[bytes, Callable[[str], Any] | None] = {}
        for source in sources:
            # Another thread may have loaded it while this one waited.
            if kernel := self._kernels.get((prelude, source)):
                kernels[source] = kernel
            elif key := self._disk.get(digest(common, *source)):
                if key not in units:
                    binary = self._disk.get(key.hex())
                    units[key] = self.open(binary) if binary else None
                if find := units[key]:
                    kernels[source] = LoadedKernel(source.name, find(source.name))
        self._hits += len(kernels)
        if new := [source for source in sources if source not in kernels]:
            self._misses += len(new)
            for unit, binary in self._compile_units(new, prelude, common):
                find = self.open(binary)
                kernels.update(
                    {source: LoadedKernel(source.name, find(source.name)) for source in unit}
                )
        for source, kernel in kernels.items():
            self._kernels.put((prelude, source), kernel)
        return kernels

    def _compile_units(
        self, sources: Sequence[GeneratedSource], prelude: str, common: str
    ) -> list[tuple[Sequence[GeneratedSource], bytes]]:
        """One unit, or one for each core if there are enough kernels to repay their preludes."""
        count = max(min(len(sources) // _KERNELS_PER_UNIT, os.cpu_count() or 1, _MOST_UNITS), 1)
        units = [sources[first::count] for first in range(count)]
        if count == 1:
            return [(sources, self._compile_unit(sources, prelude, common))]
        with ThreadPoolExecutor(count) as pool:
            binaries = pool.map(lambda unit: self._compile_unit(unit, prelude, common), units)
            return list(zip(units, binaries, strict=True))

    def _compile_unit(self, sources: Sequence[GeneratedSource], prelude: str, common: str) -> bytes:
        text = "\n".join([prelude, *(source.text for source in sources)])
        binary = self.compile(text, [source.name for source in sources])
        key = digest(common, text)
        self._disk.put(key, binary)
        for source in sources:
            self._disk.put(digest(common, *source), bytes.fromhex(key))
        return binary

    def _widened(self, matrices: Matrices, product: Product, rows: int, columns: int) -> Matrices:
        """Widens the whole span of the matrices, so that their strides stay as they are."""
        lines, length = (columns, rows) if matrices.transposed else (rows, columns)
        count = (product.batch - 1) * matrices.batch_stride + (lines - 1) * matrices.leading
        count += length
        wide = self.allocate(count * FLOAT32.itemsize)
        self._convert(matrices.buffer, product.dtype, wide, FLOAT32, count)
        return matrices._replace(buffer=wide)

    def _convert(
        self, x: DeviceBuffer, dtype: DType, out: DeviceBuffer, result: DType, count: int
    ) -> None:
        work = conversion(dtype, result, count, x.address % VECTOR_BYTES == 0)
        (kernel,) = self.load([work.source], PRELUDE)
        self.launch(kernel, work.grid, work.block, work.arguments({0: x, 1: out}))


def _tensor_cores_wanted() -> bool:
    text = os.environ.get("OPWIRE_TENSOR_CORES", "")
    try:
        return msgspec.convert(text.strip().lower() or "1", bool, strict=False)
    except msgspec.ValidationError:
        raise InvalidArgument(
            f"expected OPWIRE_TENSOR_CORES to be 0 or 1, got {brief(text)}"
        ) from None


def offsets_of(sizes: Sequence[int]) -> list[int]:
    """Where each of `allocate_many`'s buffers starts, and then where another would."""
    return [0, *itertools.accumulate(map(footprint, sizes))]
