"""What can be known about this process's GPUs without importing CuPy, which takes seconds."""

import ctypes
import threading

_LIBRARY = "libcuda.so.1"

_lost = threading.Event()


def survey() -> tuple[int, str]:
    """How many GPUs this process can see and, if none, why. It makes no CUDA context."""
    try:
        cuda = ctypes.CDLL(_LIBRARY)
    except OSError:
        return 0, (
            "no NVIDIA driver was found (libcuda.so.1); install the driver, "
            "or in a container pass the GPU in (docker run --gpus all) and, on GKE, "
            "set LD_LIBRARY_PATH=/usr/local/nvidia/lib64"
        )
    count = ctypes.c_int()
    if status := cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        text = ctypes.c_char_p()
        cuda.cuGetErrorString(status, ctypes.byref(text))
        cause = (text.value or b"unknown error").decode()
        return 0, (
            f"the NVIDIA driver reports: {cause} (status {status}); "
            "check nvidia-smi and CUDA_VISIBLE_DEVICES"
        )
    return count.value, "" if count.value else "the NVIDIA driver sees no GPU"


def make_current(index: int) -> None:
    """Makes a GPU this thread's own, before CuPy is used. Opening it will report any failure.

    CuPy goes back to the thread's own GPU after each call, and that makes a context there: by
    default, each worker of a server would take hundreds of megabytes of GPU 0.
    """
    if index < count_gpus():
        cuda, gpu, context = ctypes.CDLL(_LIBRARY), ctypes.c_int(), ctypes.c_void_p()
        cuda.cuDeviceGet(ctypes.byref(gpu), index)
        if not cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), gpu):
            cuda.cuCtxSetCurrent(context)


def count_gpus() -> int:
    """The GPUs that CUDA_VISIBLE_DEVICES leaves this process; 0 without a driver."""
    return survey()[0]


def mark_lost() -> None:
    _lost.set()


def is_lost() -> bool:
    """Whether a sticky error has ended this process's use of CUDA."""
    return _lost.is_set()
