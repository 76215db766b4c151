"""Candidates that build something while they run, each in the way that a GPU would have it."""

import functools
import os
import sys

import torch
from torch.utils.cpp_extension import load_inline

CUDA = """
#include <ATen/cuda/CUDAContext.h>
#include <cub/block/block_reduce.cuh>
#include <cuda_bf16.h>

__global__ void twice_kernel(const float* x, float* y, int64_t count) {
    int64_t at = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;
    if (at < count) y[at] = 2 * x[at];
}

torch::Tensor twice(torch::Tensor x) {
    if (!x.is_cuda()) return x + x;
    auto y = torch::empty_like(x);
    auto stream = at::cuda::getCurrentCUDAStream();
    twice_kernel<<<(x.numel() + 255) / 256, 256, 0, stream>>>(
        x.data_ptr<float>(), y.data_ptr<float>(), x.numel());
    return y;
}
"""
CUPY = """
#include <cuda_fp16.h>
#include <cupy/complex.cuh>
extern "C" __global__ void widen(const __half* x, complex<float>* y) { *y = __half2float(*x); }
"""


def twice(x):
    return 2 * x


def make():
    return (torch.randn(3, 5),)


@functools.cache
def _extension():
    # PyTorch would ask the GPU.
    os.environ["TORCH_CUDA_ARCH_LIST"] = "9.0"
    declaration = "torch::Tensor twice(torch::Tensor x);"
    return load_inline("twice", declaration, CUDA, functions=["twice"], extra_ldflags=["-lcublas"])


def with_load_inline(x):
    return _extension().twice(x)


with_torch_compile = torch.compile(lambda x: x + x, dynamic=True, fullgraph=True)


@functools.cache
def _compile_with_cupy():
    from cupy._core.core import assemble_cupy_compiler_options
    from cupy.cuda import compiler, runtime

    assert runtime.runtimeGetVersion() // 1000 == int(torch.version.cuda.split(".")[0])
    # As RawKernel does it, but for asking the GPU.
    options = (*assemble_cupy_compiler_options(()), "-arch=sm_90")
    binary, _ = compiler._NVRTCProgram(CUPY, method="cubin").compile(options)
    assert binary.startswith(b"\x7fELF")


def with_cupy(x):
    _compile_with_cupy()
    return x + x


@functools.cache
def _build_tritons_launcher():
    from triton.backends.nvidia.driver import CudaUtils

    # The stand-in for the driver has few of its functions.
    sys.setdlopenflags(os.RTLD_LAZY)
    assert CudaUtils().load_binary


def with_tritons_launcher(x):
    """The interpreter needs none, but on a GPU Triton first builds a module of Python's from C."""
    _build_tritons_launcher()
    return x + x
