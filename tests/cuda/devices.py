"""The two CUDA devices, and a short way to launch a user's kernel on one."""

import functools

import numpy as np
import pytest

from opwire_kernels.backends.cuda import nvrtc, user
from opwire_kernels.backends.cuda.cupy_device import CupyDevice
from opwire_kernels.backends.cuda.simulator import Simulator
from opwire_kernels.backends.cuda.source import device_code, gpu_target
from opwire_kernels.backends.cuda.user import signature
from opwire_kernels.jobs import KernelJob
from opwire_kernels.jobs.launches import check_kernel_source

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


def through_nvrtc(source, name, options=(), headers=None, overload=0):
    """What NVRTC makes of a user's kernel for an H100, in this process."""
    program = check_kernel_source(source, name, options, headers)
    arch = program.options.arch or "90"
    code = device_code(
        program, gpu_target(arch, *nvrtc.version_numbers(), nvrtc.cub_version()), overload
    )
    text, names = signature.instrumented(code.text, name), [name, f"&{signature.VARIABLE}"]
    flags = [*program.options.flags, *nvrtc.FOR_USERS]
    return nvrtc.compile_source(text, arch, options=flags, names=names)
