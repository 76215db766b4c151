"""How many arenas a limit on address space (`ulimit -v`) leaves room for."""

import math
import mmap
import os
import resource
import sys
from collections.abc import Iterable
from pathlib import Path

from opwire_kernels.errors import InvalidArgument

# A worker that has started still has SciPy to import, threads to start and jobs to run.
_WORKING_BYTES = 512 << 20


def arenas_that_fit(arena_bytes: int, workers: Iterable[int]) -> float:
    """The server and each of `workers` map every arena. Raises if there is room for none."""
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    if limit == resource.RLIM_INFINITY or sys.platform != "linux":
        return math.inf
    own = max(map(_mapped_bytes, [os.getpid(), *workers])) + _WORKING_BYTES
    if own + arena_bytes > limit:
        raise InvalidArgument(
            f"the limit on address space (ulimit -v {limit >> 10}) leaves no room for a request: "
            f"raise it to at least {_kibibytes(own + arena_bytes)}. Each byte off "
            "--max-request-bytes or --max-response-bytes lowers that by a byte"
        )
    return (limit - own) // arena_bytes


def _mapped_bytes(process: int) -> int:
    return int(Path(f"/proc/{process}/statm").read_bytes().split()[0]) * mmap.PAGESIZE


def _kibibytes(nbytes: int) -> int:
    """Rounded up, with a margin, since what a process maps differs a little from run to run."""
    return (nbytes // (128 << 20) + 2) << 17
