"""Runs a user's own kernel, and reports what it did wrong."""

from ....jobs import Allocate, KernelJob, Result
from ....jobs.launches import errors_of
from ..device import CudaDevice
from .launching import run

__all__ = ["launch"]


def launch(device: CudaDevice, job: KernelJob, allocate: Allocate) -> Result:
    """One output for each `Out`, or an error that starts with the kernel's name."""
    with errors_of(job.name):
        return run(device, job, allocate)
