"""`cuda-sim`: CUDA source, compiled for the host and run on it."""

import ctypes
import sys
import weakref
from collections.abc import Callable, Sequence

import numpy as np

from ....dtypes import Array, DType, compute_dtype
from ....errors import DeviceFault, InvalidArgument
from ....grids import Dim3
from ....jobs import Device
from ....locks import fork_safe_lock
from ..base import BaseDevice
from ..device import Argument, DeviceBuffer, LoadedKernel, Matrices, Product
from ..transfers import Wait
from . import memory, runtime
from .compiler import GENERATED, find_compiler

__all__ = ["Simulator", "as_parameter"]


class Simulator(BaseDevice):
    """Runs each call at once, in this process. A user's kernel goes to a child process instead."""

    def __init__(self) -> None:
        self.compiler = find_compiler()
        super().__init__(self.compiler.fingerprint, has_tensor_cores=True)
        self.info = Device("cuda-sim", "CUDA simulator on the CPU", {"c++": self.compiler.version})
        self.runtime_binary = self.binary(["runtime"], self.compiler.runtime)
        self._hits = self._misses = 0
        runtime.install(self.runtime_binary)
        self._allocations: weakref.WeakSet[memory.Allocation] = weakref.WeakSet()
        self._lock = fork_safe_lock()

    def allocate_many(self, sizes: Sequence[int]) -> list[DeviceBuffer]:
        allocation = memory.Allocation(sizes)
        with self._lock:
            self._allocations.add(allocation)
        return allocation.buffers()

    def pinned(self, nbytes: int) -> Array:
        return np.empty(nbytes, np.uint8)

    def copy(self, target: int, source: int, nbytes: int, *, to_device: bool) -> None:
        ctypes.memmove(target, source, nbytes)

    def mark(self) -> Wait:
        return lambda: None

    def compile(self, text: str, names: Sequence[str]) -> bytes:
        exports = {f"entry_{name}": name for name in names}
        return self.compiler.kernels(text, exports, GENERATED)

    def open(self, binary: bytes) -> Callable[[str], runtime.EntryPoint]:
        library = runtime.LoadedBinary(binary)
        return lambda name: library.entry(f"entry_{name}")

    def start(
        self,
        kernel: LoadedKernel,
        grid: Dim3,
        block: Dim3,
        args: Sequence[Argument],
        shared_bytes: int,
    ) -> None:
        guarded = {
            position: arg
            for position, arg in enumerate(args)
            if isinstance(arg, DeviceBuffer) and arg.owner is not None
        }
        for buffer in guarded.values():
            memory.arm(buffer)
        values = [as_parameter(arg) for arg in args]
        try:
            kernel.handle.run(grid, block, values, shared_bytes, runtime.RunConditions())
        except (DeviceFault, InvalidArgument) as error:
            raise type(error)(f"kernel {kernel.name}: {error}") from None
        for position, buffer in guarded.items():
            if where := memory.breach(buffer):
                raise DeviceFault(f"kernel {kernel.name} wrote {where} of argument {position}")

    def multiply(self, a: Matrices, b: Matrices, out: DeviceBuffer, product: Product) -> None:
        """NumPy's BLAS stands in for cuBLAS."""
        batch, rows, columns, inner, dtype, result = product
        working = compute_dtype(dtype)
        if result not in (dtype, working):
            raise InvalidArgument(f"matmul: cuBLAS gives no {result} from {dtype}")
        target = _view(Matrices(out, columns, rows * columns), (batch, rows, columns), result)
        left, right = (
            _view(a, (batch, rows, inner), dtype),
            _view(b, (batch, inner, columns), dtype),
        )
        with np.errstate(all="ignore"):
            target[...] = left.astype(working, copy=False) @ right.astype(working, copy=False)

    def memory(self) -> tuple[int, int]:
        with self._lock:
            return sum(allocation.nbytes for allocation in self._allocations), memory.TOTAL_BYTES


def as_parameter(arg: Argument) -> bytes:
    """The bytes that a kernel receives for `arg`."""
    if isinstance(arg, DeviceBuffer):
        return arg.address.to_bytes(ctypes.sizeof(ctypes.c_void_p), sys.byteorder)
    return arg if isinstance(arg, bytes) else np.asarray(arg).tobytes()


def _view(matrices: Matrices, shape: tuple[int, int, int], dtype: DType) -> Array:
    """Refuses what cuBLAS refuses, and what would make it read or write out of bounds."""
    buffer, leading, batch_stride, transposed = matrices
    if leading < shape[1 if transposed else 2] or min(shape) < 1 or batch_stride < 0:
        raise InvalidArgument(f"matmul: {matrices[1:]} cannot describe matrices of shape {shape}")
    steps = (batch_stride, 1, leading) if transposed else (batch_stride, leading, 1)
    raw = memoryview((ctypes.c_char * buffer.nbytes).from_address(buffer.address))
    try:
        return np.ndarray(shape, dtype, raw, strides=[step * dtype.itemsize for step in steps])
    except (TypeError, ValueError):
        raise DeviceFault(f"matmul: shape {shape} overruns its {buffer.nbytes} bytes") from None
