"""The two CUDA devices, and a short way to launch a user's kernel on one."""

import functools

import numpy as np
import pytest

from opwire_kernels.backends.cuda import user
from opwire_kernels.backends.cuda.cupy_device import CupyDevice
from opwire_kernels.backends.cuda.simulator import Simulator
from opwire_kernels.jobs import KernelJob

KINDS = [
    pytest.param("cuda-sim", marks=pytest.mark.sim),
    pytest.param("cuda", marks=pytest.mark.gpu),
]
on_both = pytest.mark.parametrize("kind", KINDS)


def new_device(kind):
    return {"cuda-sim": Simulator, "cuda": CupyDevice}[kind]()


shared_device = functools.cache(new_device)


def launch(kind, source, name, grid, block, args, **keywords):
    job = KernelJob(source, name, grid, block, args, **keywords)
    return user.launch(shared_device(kind), job, np.empty).outputs
