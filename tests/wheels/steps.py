"""Uses the packages that the arguments name, in that order, and prints what each has loaded."""

import contextlib
import ctypes
import json
import re
import sys

HEADERS = """
#include <cuda_fp16.h>
#include <cuda_bf16.h>
__global__ void widen(const __half* a, const __nv_bfloat16* b, float* y) {
    *y = __half2float(*a) + __bfloat162float(*b);
}"""


def cublas_major(library):
    major = ctypes.c_int()
    assert library.cublasGetProperty(0, ctypes.byref(major)) == 0
    return major.value


def use_cupy():
    """A user's own CuPy code comes first, and settles which libraries CuPy's bindings have."""
    import cupy

    with contextlib.suppress(ImportError):
        cupy.cuda.cublas  # noqa: B018
    return {"nvrtc": cupy.cuda.nvrtc.getVersion()[0]}


def use_torch():
    import torch

    assert (torch.ones(2, 2) @ torch.ones(2)).tolist() == [2, 2]
    built_for = int(torch.version.cuda.partition(".")[0])
    # A name that is looked up in a library is also looked for in those that it is linked to.
    linked, major = ctypes.CDLL(f"{torch.__path__[0]}/lib/libtorch_cuda.so"), ctypes.c_int()
    assert linked.nvrtcVersion(ctypes.byref(major), ctypes.byref(ctypes.c_int())) == 0
    return {"torch": built_for, "nvrtc": major.value, "cublas": cublas_major(linked)}


def use_opwire():
    from opwire_kernels.backends.cuda import cublas_calls, driver, libraries, nvrtc

    compiled = nvrtc.compile_source(HEADERS, 90, names=["widen"])
    assert compiled.cubin.startswith(b"\x7fELF")
    with open(f"{nvrtc._library()[1]}/cuda_runtime_api.h") as header:
        headers = int(re.search(r"#define CUDART_VERSION +(\d+)", header.read())[1]) // 1000
    blas = libraries.load("cublas", nvrtc.cuda_major())
    if not driver.count_gpus():
        try:
            cublas_calls.CublasCalls(blas).multiply(0)
        except cublas_calls.CublasError as error:
            assert str(error) == "CUBLAS_STATUS_NOT_INITIALIZED"
    return {
        "cupy": nvrtc.cuda_major(),
        "nvrtc": int(re.search(r"release (\d+)", compiled.ptx)[1]),
        "headers": headers,
        "cublas": cublas_major(blas),
    }


if __name__ == "__main__":
    print(json.dumps({name: globals()[f"use_{name}"]() for name in sys.argv[1:]}))
