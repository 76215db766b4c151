"""Runs a user's own kernel, and reports what it did wrong.

A client imports `request` alone, on any system, so the devices are not imported until a launch.
"""

from ....jobs import Allocate, KernelJob, Result
from ..device import CudaDevice
from .request import errors_of

__all__ = ["launch"]


def launch(device: CudaDevice, job: KernelJob, allocate: Allocate) -> Result:
    """One output for each `Out`, or an error that starts with the kernel's name."""
    from .launching import run

    with errors_of(job.name):
        return run(device, job, allocate)
