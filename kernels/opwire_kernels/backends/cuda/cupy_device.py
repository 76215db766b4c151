"""A real GPU, through CuPy's thin bindings. Nothing here uses CuPy's own kernels.

Work goes on the calling thread's current CuPy stream and memory comes from CuPy's allocator, so
it is ordered with the caller's own CuPy work exactly as a CuPy function would be.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Array, DType, compute_dtype
from ...errors import (
    DeviceFault,
    DeviceUnavailable,
    InvalidArgument,
    OpwireError,
    OutOfMemory,
    TooLarge,
)
from ...grids import Dim3
from ...jobs import Device
from ...layout import Layout
from ...program import Shape
from . import driver, libraries, nvrtc
from .base import BaseDevice, offsets_of
from .cublas_calls import CublasCalls, CublasError
from .device import (
    DEFAULT_SHARED_BYTES,
    Argument,
    DeviceBuffer,
    LoadedKernel,
    Matrices,
    Product,
    StickyFault,
)
from .transfers import Wait, footprint

# Statuses, which the runtime and the driver number alike.
_STICKY = {214, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911}
_UNAVAILABLE = {3, 34, 35, 36, 46, 100, 101, 209, 221, 222, 802, 803, 804}
_BAD_LAUNCH = {1, 9, 701}
_GRID_NOT_RESIDENT = 720
_NO_MEMORY = 2
_CUBLAS_NO_MEMORY = 3

_SHARED_SIZE_BYTES, _MAX_DYNAMIC_SHARED_SIZE_BYTES = 1, 8
_DATA_TYPES = {FLOAT32: 0, FLOAT64: 1, FLOAT16: 2, BFLOAT16: 14}
_COMPUTE_32F, _COMPUTE_64F, _GEMM_DEFAULT = 68, 70, -1
_PLAIN = {np.int32, np.int64, np.float32, np.float64}
"""Scalars that CuPy passes as they are, and five times as fast as an array."""
_ONE_AND_ZERO = {dtype: np.array([1, 0], dtype) for dtype in (FLOAT32, FLOAT64)}


class _InUse(threading.local):
    """Within it a GPU is the thread's current one, and CuPy's errors become ours. It nests."""

    def __init__(self, cupy: Any, index: int, translated: Callable[[Any], OpwireError]) -> None:
        self._cuda, self._index, self._translated = cupy.cuda, index, translated
        self._depth = 0
        self._switch: Any = None

    def __enter__(self) -> None:
        if not self._depth:
            if driver.is_lost():
                raise StickyFault(
                    "an earlier fault has ended this process's use of the GPU; restart it"
                )
            try:
                self._switch = self._cuda.Device(self._index)
                self._switch.__enter__()
            except RuntimeError as error:
                raise self._ours(error) or error from None
        self._depth += 1

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._depth -= 1
        if not self._depth:
            try:
                self._switch.__exit__(None, None, None)
            except RuntimeError as late:
                error = error or late
        if error and (ours := self._ours(error)):
            raise ours from None

    def _ours(self, error: BaseException) -> OpwireError | None:
        if isinstance(error, OpwireError):
            return None
        if isinstance(error, MemoryError):
            return OutOfMemory(f"cuda:{self._index}: {error}")
        known = isinstance(error, RuntimeError) and hasattr(error, "status")
        return self._translated(error) if known else None


class CupyDevice(BaseDevice):
    """The GPU that CUDA numbers `index`."""

    def __init__(self, index: int = 0) -> None:
        count, cause = driver.survey()
        if not 0 <= index < count:
            raise DeviceUnavailable(cause or f"there is no cuda:{index} among {count} GPU(s)")
        self._cupy = nvrtc.import_cupy()
        self._runtime = self._cupy.cuda.runtime
        self._index = index
        self._calling = _InUse(self._cupy, index, self._translated)
        try:
            with self._calling:
                self._properties = self._runtime.getDeviceProperties(index)
                # Makes the context, so that a full or exclusive GPU is refused now.
                self._runtime.memGetInfo()
                cuda = self._runtime.driverGetVersion()
        except OpwireError as error:
            raise DeviceUnavailable(f"cuda:{index} cannot be used: {error}") from None
        nvrtc.check_driver(cuda // 1000)
        self._capability = 10 * self._properties["major"] + self._properties["minor"]
        self.arch = nvrtc.target_for(self._capability)
        versions = {
            "cupy": self._cupy.__version__,
            "nvrtc": nvrtc.version(),
            "driver": f"{cuda // 1000}.{cuda % 1000 // 10}",
            "arch": f"sm_{self._capability}",
        }
        self.info = Device("cuda", self._properties["name"].decode(), versions)
        self._blas_lock = threading.Lock()
        super().__init__(repr((versions, nvrtc.STRICT)), has_tensor_cores=self.arch >= 80)

    def allocate(self, nbytes: int) -> DeviceBuffer:
        if nbytes > self._properties["totalGlobalMem"]:
            raise OutOfMemory(f"{nbytes:,} bytes are more than the {self.info.name} has")
        with self._calling:
            owner = self._cupy.cuda.alloc(footprint(nbytes))
        return DeviceBuffer(owner.ptr, nbytes, owner)

    def allocate_many(self, sizes: Sequence[int]) -> list[DeviceBuffer]:
        *offsets, total = offsets_of(sizes)
        whole = self.allocate(total)
        start, owner = whole.address, whole.owner
        return [
            DeviceBuffer(start + at, size, owner) for at, size in zip(offsets, sizes, strict=True)
        ]

    def pinned(self, nbytes: int) -> Array:
        with self._calling:
            return np.frombuffer(self._cupy.cuda.alloc_pinned_memory(nbytes), np.uint8, nbytes)

    def copy(self, target: int, source: int, nbytes: int, *, to_device: bool) -> None:
        runtime = self._runtime
        kind = runtime.memcpyHostToDevice if to_device else runtime.memcpyDeviceToHost
        with self._calling:
            stream = self._cupy.cuda.get_current_stream()
            runtime.memcpyAsync(target, source, nbytes, kind, stream.ptr)

    def mark(self) -> Wait:
        with self._calling:
            event = self._cupy.cuda.Event(disable_timing=True)
            event.record()

        def wait() -> None:
            with self._calling:
                event.synchronize()

        return wait

    def compile(self, text: str, names: Sequence[str]) -> bytes:
        return self.image(nvrtc.compile_source(text, self.arch))

    def image(self, compiled: nvrtc.NvrtcOutput) -> bytes:
        """What to load: the driver compiles PTX for a GPU that is newer than our NVRTC."""
        return compiled.cubin if self.arch == self._capability else compiled.ptx.encode()

    def open(self, binary: bytes) -> Callable[[str], Any]:
        with self._calling:
            module = self._cupy.cuda.Module()
            module.load(binary)

        def find(name: str) -> Any:
            with self._calling:
                return module.get_function(name)

        return find

    def start(
        self,
        kernel: LoadedKernel,
        grid: Dim3,
        block: Dim3,
        args: Sequence[Argument],
        shared_bytes: int,
    ) -> None:
        with self._calling:
            if shared_bytes:
                self._grant_shared_memory(kernel.handle.ptr, shared_bytes)
            stream = self._cupy.cuda.get_current_stream()
            values = [
                np.uint64(x.address) if type(x) is DeviceBuffer else _by_value(x) for x in args
            ]
            kernel.handle(grid, block, values, shared_bytes, stream, kernel.cooperative)

    def multiply(self, a: Matrices, b: Matrices, out: DeviceBuffer, product: Product) -> None:
        """cuBLAS is column-major, so it is asked for the transpose: b's times a's."""
        batch, rows, columns, inner, dtype, result = product
        if max(batch, rows, columns, inner, a.leading, b.leading) >= 2**31:
            raise TooLarge(f"matmul: cuBLAS takes sizes below 2**31, got {product[:4]}")
        working = compute_dtype(dtype)
        one = _ONE_AND_ZERO[working].ctypes.data
        with self._blas_lock, self._calling:
            self._blas.multiply(
                self._cupy.cuda.get_current_stream().ptr,
                *(int(b.transposed), int(a.transposed), columns, rows, inner),
                one,
                *(b.buffer.address, _DATA_TYPES[dtype], b.leading, b.batch_stride),
                *(a.buffer.address, _DATA_TYPES[dtype], a.leading, a.batch_stride),
                one + working.itemsize,
                *(out.address, _DATA_TYPES[result], columns, rows * columns),
                *(batch, _COMPUTE_64F if dtype == FLOAT64 else _COMPUTE_32F, _GEMM_DEFAULT),
            )

    def memory(self) -> tuple[int, int]:
        used = 0
        with contextlib.suppress(StickyFault), self._calling:
            used = self._cupy.get_default_memory_pool().used_bytes()
        return used, self._properties["totalGlobalMem"]

    def borrow(self, tensor: object) -> tuple[DeviceBuffer, Layout | None] | None:
        if not isinstance(tensor, self._cupy.ndarray):
            return None
        data, size = tensor.data, tensor.itemsize
        if not tensor.size:
            return DeviceBuffer(data.ptr, 0, data), None
        if data.device_id != self._index:
            raise InvalidArgument(
                f"expected a CuPy array on cuda:{self._index}, got one on cuda:{data.device_id}"
            )
        if tensor.flags.c_contiguous and data.ptr % size == 0:
            return DeviceBuffer(data.ptr, tensor.nbytes, data), None
        if any(value % size for value in (data.ptr, *tensor.strides)):
            raise InvalidArgument("expected a CuPy array whose elements are aligned; copy it")
        strides = tuple(stride // size for stride in tensor.strides)
        reaches = [(n - 1) * stride for n, stride in zip(tensor.shape, strides, strict=True)]
        before = -sum(reach for reach in reaches if reach < 0)
        span = DeviceBuffer(data.ptr - before * size, (sum(map(abs, reaches)) + 1) * size, data)
        return span, Layout(tensor.shape, strides, before)

    def export(self, buffer: DeviceBuffer, shape: Shape, dtype: DType) -> Any:
        pointer = buffer.owner + (buffer.address - buffer.owner.ptr)
        return self._cupy.ndarray(shape, dtype, pointer)

    def _grant_shared_memory(self, function: int, dynamic: int) -> None:
        """A kernel must opt in to more than the default."""
        api = self._cupy.cuda.driver
        static = api.funcGetAttribute(_SHARED_SIZE_BYTES, function)
        if static + dynamic > DEFAULT_SHARED_BYTES:
            most = self._properties["sharedMemPerBlockOptin"] - static
            if dynamic > most:
                raise InvalidArgument(f"expected shared_bytes of at most {most}, got {dynamic}")
            api.funcSetAttribute(function, _MAX_DYNAMIC_SHARED_SIZE_BYTES, most)

    @functools.cached_property
    def _blas(self) -> CublasCalls:
        try:
            return CublasCalls(libraries.load("cublas", nvrtc.cuda_major()))
        except (ImportError, OSError) as error:
            raise DeviceUnavailable(f"cuBLAS cannot be loaded ({error}); {nvrtc.INSTALL}") from None

    def in_use(self) -> "_InUse":
        return self._calling

    def _translated(self, error: Any) -> OpwireError:
        if isinstance(error, CublasError):
            if error.status == _CUBLAS_NO_MEMORY:
                return self._out_of_memory(f"cuBLAS: {error}")
            # cuBLAS also fails when an earlier kernel has; only the runtime can say if one did.
            with self._calling:
                self._runtime.deviceSynchronize()
            return DeviceFault(f"cuBLAS: {error}")
        if error.status in _STICKY:
            driver.mark_lost()
            return StickyFault(f"{error}; this process cannot use the GPU again")
        if error.status in _UNAVAILABLE:
            return DeviceUnavailable(
                f"{error}; check nvidia-smi: the cuda12 extra needs a driver for CUDA 12 or later, "
                "and cuda13 one for CUDA 13"
            )
        if error.status in _BAD_LAUNCH:
            return InvalidArgument(f"{error}; a smaller block or less shared memory may fit")
        if error.status == _GRID_NOT_RESIDENT:
            return InvalidArgument(
                f"{error}; a grid with a barrier must fit on the GPU all at once"
            )
        if error.status == _NO_MEMORY:
            return self._out_of_memory(str(error))
        return DeviceFault(str(error))

    def _out_of_memory(self, message: str) -> OutOfMemory:
        """CUDA itself found no room. Idle memory in the pool must not fail the next job too."""
        with contextlib.suppress(RuntimeError), self._cupy.cuda.Device(self._index):
            self._cupy.get_default_memory_pool().free_all_blocks()
        return OutOfMemory(message)


def _by_value(arg: object) -> object:
    """CuPy passes the bytes of a one-element array as they are, whatever its dtype."""
    if type(arg) in _PLAIN:
        return arg
    return _struct(arg) if isinstance(arg, bytes) else np.asarray(arg)


@functools.lru_cache(1024)
def _struct(content: bytes) -> Array:
    return np.frombuffer(content, f"V{len(content)}")
