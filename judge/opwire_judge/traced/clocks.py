"""What measures a call, on a CPU and on a GPU.

A clock keeps its own references to the functions that it needs, so that a candidate which is
imported later cannot replace them.
"""

import time
from collections.abc import Callable
from typing import Protocol, TypeVar

import torch

Value = TypeVar("Value")

# Writing this much also keeps the GPU busy while the host prepares the launch that is timed.
_LEAST_FLUSH_BYTES = 256 << 20


class Clock(Protocol):
    def measure(self, work: Callable[[], Value]) -> tuple[Value, float]:
        """What `work` gives, and its seconds. The whole device is idle afterwards."""

    def left_running(self, work: Callable[[], Value]) -> tuple[Value, float]:
        """What `work` gives, and the seconds for which any part of the device went on after it."""


class HostClock:
    def __init__(self) -> None:
        self._now = time.perf_counter

    def measure(self, work: Callable[[], Value]) -> tuple[Value, float]:
        start = self._now()
        return work(), self._now() - start

    def left_running(self, work: Callable[[], Value]) -> tuple[Value, float]:
        return work(), 0.0


class CudaClock:
    """Events on the current stream, after the L2 cache has been flushed."""

    def __init__(self, device: torch.device) -> None:
        event, self._device = torch.cuda.Event, device
        self._record, self._elapsed = event.record, event.elapsed_time
        self._wait, self._now = torch.cuda.synchronize, time.perf_counter
        self._stream = torch.cuda.current_stream(device)
        self._start, self._stop = (event(enable_timing=True) for _ in range(2))
        size = max(2 * torch.cuda.get_device_properties(device).L2_cache_size, _LEAST_FLUSH_BYTES)
        self._flush = torch.empty(size // 4, dtype=torch.int32, device=device).zero_

    def measure(self, work: Callable[[], Value]) -> tuple[Value, float]:
        self._wait(self._device)
        self._flush()
        self._record(self._start, self._stream)
        value = work()
        self._record(self._stop, self._stream)
        self._wait(self._device)
        return value, self._elapsed(self._start, self._stop) / 1e3

    def left_running(self, work: Callable[[], Value]) -> tuple[Value, float]:
        self._flush()
        self._wait(self._device)
        value = work()
        busy = self._seconds_to_wait()
        return value, busy - self._seconds_to_wait()

    def _seconds_to_wait(self) -> float:
        start = self._now()
        self._wait(self._device)
        return self._now() - start


def clock_for(device: torch.device) -> Clock:
    return CudaClock(device) if device.type == "cuda" else HostClock()
