"""Whether a case fits in memory."""

import contextlib
from pathlib import Path

import psutil
import torch

COPIES = 12
"""The judge needs at most this many times a case's live tensors, in float64."""


_limits: list[int] = []


def limit_host_memory(nbytes: int) -> None:
    """Tells the judge that this process will be ended if it holds more."""
    _limits.append(nbytes)


def check_room(elements: int, device: torch.device) -> None:
    """Raises `MemoryError` unless a case with so many live elements fits."""
    needed, free = COPIES * 8 * elements, _free_bytes(device)
    if needed > free:
        raise MemoryError(f"it may need {needed >> 20:,} MiB, and {free >> 20:,} are free")


def _free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return int(torch.cuda.mem_get_info(device)[0] + cached)
    limits, held = list(_limits), psutil.Process().memory_info().rss
    with contextlib.suppress(OSError, ValueError):  # A container's limit, which psutil leaves out.
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_bytes()))
    return int(min([psutil.virtual_memory().available, *(limit - held for limit in limits)]))


def is_out_of_memory(error: BaseException | None) -> bool:
    """PyTorch's allocator for the CPU raises a plain RuntimeError."""
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    is_plain = isinstance(error, RuntimeError) and "can't allocate memory" in str(error)
    return is_plain or (error is not None and is_out_of_memory(error.__cause__))
