"""The GPU benchmark's tensors and memory. On the simulator, NumPy stands in for CuPy."""

import gc
import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import opwire as ow
from benchmarks.gpu_work import Tensor

PERIOD = 1_000_003
"""A big tensor repeats this many random numbers. It is prime, so neighbouring rows differ."""


class Device:
    """A place, its arrays, and PyTorch where that can share them."""

    def __init__(self, name: str) -> None:
        self.place = ow.place(name)
        self.on_gpu = self.place.device.kind == "cuda"
        self.arrays: Any = importlib.import_module("cupy" if self.on_gpu else "numpy")
        self.torch = _torch(self.on_gpu)
        self.memory_errors: tuple[type[Exception], ...] = (MemoryError, ow.OutOfMemory)
        if self.torch:
            self.memory_errors += (self.torch.cuda.OutOfMemoryError,)

    def make(self, tensor: Tensor, seed: int) -> Any:
        """The numbers are drawn on the host, since CuPy's would need cuRAND, and go as bytes."""
        random, size = np.random.default_rng(seed), math.prod(tensor.shape)
        if tensor.below:
            values = random.integers(tensor.below, size=min(size, PERIOD))
        else:
            values = random.standard_normal(min(size, PERIOD), np.float32)
        host = (np.abs(values) + 1 if tensor.positive else values).astype(tensor.dtype)
        raw = self.arrays.tile(self.arrays.asarray(host.view(np.uint8)), -(-size // host.size))
        return raw[: size * host.itemsize].view(host.dtype).reshape(tensor.shape)

    def for_torch(self, array: Any) -> Any:
        """The same memory, as a PyTorch tensor."""
        raw = self.torch.from_dlpack(array.reshape(-1).view(np.uint8))
        return raw.view(getattr(self.torch, array.dtype.name)).reshape(array.shape)

    def to_host(self, tensor: Any) -> np.ndarray:
        if isinstance(tensor, np.ndarray):
            return tensor
        if self.torch and self.torch.is_tensor(tensor):
            return tensor.detach().double().cpu().numpy()
        return tensor.reshape(-1).view(np.uint8).get().view(tensor.dtype).reshape(tensor.shape)

    def copied(self, array: Any) -> Any:
        """By the driver's own copy: CuPy's `copy` is an elementwise kernel, and slower."""
        if not self.on_gpu:
            return array.copy()
        copy = self.arrays.empty_like(array)
        copy.data.copy_from_device_async(array.data, array.nbytes)
        return copy

    def wait(self) -> None:
        if self.on_gpu:
            self.arrays.cuda.runtime.deviceSynchronize()

    def release(self) -> None:
        """Hands idle memory back, since neither library can use what the other has cached."""
        if self.on_gpu:
            gc.collect()
            self.arrays.get_default_memory_pool().free_all_blocks()
            if self.torch:
                self.torch.cuda.empty_cache()

    def cupy_peak(self, call: Callable[[], object]) -> int | None:
        """The most bytes that `call` holds of CuPy's pool at once, its results included."""
        return pool_peak(self.arrays, call) if self.on_gpu else None

    def torch_peak(self, call: Callable[[], object]) -> int | None:
        """The same of PyTorch's."""
        if not self.on_gpu:
            return None
        self.torch.cuda.reset_peak_memory_stats()
        before = self.torch.cuda.memory_allocated()
        call()
        return self.torch.cuda.max_memory_allocated() - before


def pool_peak(cupy: Any, call: Callable[[], object]) -> int:
    held: dict[int, int] = {}
    totals = [0]

    class Watch(cupy.cuda.MemoryHook):
        name = "peak"

        def malloc_postprocess(self, **block: int) -> None:
            held[block["mem_ptr"]] = block["mem_size"]
            totals.append(sum(held.values()))

        def free_postprocess(self, **block: int) -> None:
            held.pop(block["mem_ptr"], None)

    with Watch():
        call()
    return max(totals)


def _torch(on_gpu: bool) -> Any:
    try:
        torch = importlib.import_module("torch")
    except (ImportError, OSError) as error:
        print(f"Skipped PyTorch: {error}.\n")
        return None
    if on_gpu and not torch.cuda.is_available():
        print("Skipped PyTorch: this build cannot use the GPU.\n")
        return None
    # By default its float32 convolutions round their operands to 10 bits.
    torch.backends.cudnn.allow_tf32 = False
    return torch
