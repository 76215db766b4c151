"""The CUDA back end, for a GPU or for the simulator.

Nothing is imported until it is needed: the server counts GPUs through `driver` alone.
"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from ...errors import DeviceUnavailable

if TYPE_CHECKING:
    from ...compiler.plan import Plan
    from .backend import CudaBackend


def open_backend(kind: str, index: int = 0) -> CudaBackend:
    """The back end for "cuda" or "cuda-sim". Raises `DeviceUnavailable`, with the cause."""
    if sys.platform == "win32":
        raise DeviceUnavailable(f"{kind} does not run on Windows; use a server, or WSL")
    from .backend import CudaBackend

    if kind == "cuda-sim":
        from .simulator import Simulator

        return CudaBackend(Simulator())

    from .cupy_device import CupyDevice

    device = CupyDevice(index)

    from .selftest import self_test

    backend = CudaBackend(device)
    self_test(backend)
    return backend


def explain(plan: Plan) -> str:
    """The plan's groups, their launch shapes and their source. It needs no compiler and no GPU."""
    from .listing import listing
    from .schedule import schedule

    return listing(schedule(plan))
