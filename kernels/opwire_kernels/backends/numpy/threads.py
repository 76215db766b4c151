"""The threads that share a kernel's tiles. NumPy releases the GIL inside each call."""

import contextvars
import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np

from ...errors import InvalidArgument

# Past this many, threads mostly wait for the GIL between NumPy calls.
_USEFUL = 8


@functools.cache
def thread_count() -> int:
    """`OPWIRE_THREADS`, or else the cores that this process may use."""
    setting = os.environ.get("OPWIRE_THREADS", "").strip()
    if not setting:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return min(cores or 1, _USEFUL)
    if not setting.isdecimal() or int(setting) < 1:
        raise InvalidArgument(f"expected OPWIRE_THREADS to be a positive integer, got {setting!r}")
    return int(setting)


def configure_numpy() -> None:
    """Sets up NumPy for kernels, in the current thread or context."""
    np.seterr(all="ignore")  # Overflow and NaN are results here, not warnings.
    # NumPy copies a broadcast operand to fill its buffer. With a small one it reads rows in place,
    # at twice the speed.
    np.setbufsize(1024)


# Entering a copy of this context costs a tenth of what `np.errstate` does.
CONFIGURED = contextvars.Context()
CONFIGURED.run(configure_numpy)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count() - 1, "opwire", configure_numpy)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def share(count: int, work: Callable[[range], None]) -> None:
    """Calls `work` on adjacent ranges that cover `range(count)`, one per thread."""
    threads = min(thread_count(), count)
    first, *rest = (range(count * t // threads, count * (t + 1) // threads) for t in range(threads))
    futures = [_pool().submit(work, part) for part in rest]
    try:
        work(first)
    finally:
        wait(futures)
    for future in futures:
        future.result()
