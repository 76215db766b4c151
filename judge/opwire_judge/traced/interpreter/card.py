"""The limits of an sm_90 card, and what stands in for its driver, so that Triton compiles."""

import functools
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from triton.backends.compiler import GPUTarget
from triton.runtime import _allocation, driver

DEVICE = -1
"""Triton keeps compiled kernels by their device's number, and no real device has this one."""
PROCESSORS, REGISTERS, THREADS, WARP, SHARED_BYTES = 132, 65_536, 1024, 32, 232_448
TARGET = GPUTarget("cuda", 90, WARP)
_MOST_PROGRAMS = (2**31 - 1, 65_535, 65_535)
_REGISTER_COUNT = re.compile(rb"\x04\x2f\x08\x00.{4}(.)\x00{3}", re.DOTALL)
"""The attribute EIATTR_REGCOUNT of a cubin."""


class Driver:
    """Answers as Triton's CUDA driver does. A compiled kernel's launch goes to `run`."""

    def __init__(self, run: Callable[[Any, Any, Sequence[Any], Sequence[int]], None]) -> None:
        self.run, self.utils = run, self

    def get_current_target(self) -> Any:
        return TARGET

    def get_current_device(self) -> int:
        return DEVICE

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cpu")

    def get_device_capability(self, device: object = None) -> tuple[int, int]:
        return 9, 0

    def get_device_properties(self, device: object) -> dict[str, int]:
        return {
            "max_shared_mem": SHARED_BYTES,
            "max_num_regs": REGISTERS,
            "multiprocessor_count": PROCESSORS,
            "warpSize": WARP,
        }

    def load_binary(self, name: str, cubin: bytes, *_: object) -> tuple[None, None, int, int, int]:
        """No module and no function, then the registers, the spills and the most threads."""
        found = _REGISTER_COUNT.search(cubin)
        registers = max(found[1][0] if found else 0, 1)
        allotted = -(-registers // 8) * 8
        return None, None, registers, 0, min(THREADS, REGISTERS // (allotted * WARP) * WARP)

    def launcher_cls(self, source: Any, metadata: Any) -> Callable[..., None]:
        return functools.partial(_launch, source, metadata)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise NoCard(f"with no GPU, Triton's driver has no {name}; use a GPU")


class NoCard(NotImplementedError, AttributeError):
    """Unsupported where it is needed, and absent to `hasattr`."""


def _launch(source: Any, metadata: Any, *given: Any) -> None:
    """After the grid come a stream, a function, two records and two hooks."""
    driver.active.run(source, metadata, given[9:], given[:3])


def checked_grid(grid: Sequence[Any]) -> tuple[int, ...]:
    """The three sizes of a grid that CUDA would launch. Triton skips an empty one."""
    sizes = tuple(map(operator.index, [grid[0], *grid[1:3], 1, 1][:3]))
    if 0 not in sizes:
        for axis, (size, most) in enumerate(zip(sizes, _MOST_PROGRAMS, strict=True)):
            if size > most:
                raise ValueError(
                    f"CUDA refuses the grid {tuple(grid)}: axis {axis} holds at most {most:,}"
                )
    return sizes


def allocate_scratch(metadata: Any, programs: int) -> None:
    """A kernel that makes descriptors needs the allocator of `triton.set_allocator`."""
    if size := metadata.global_scratch_size * metadata.num_ctas * programs:
        _allocation._allocator.get()(size, metadata.global_scratch_align, 0)
