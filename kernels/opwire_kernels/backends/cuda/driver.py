"""What can be known about this process's GPUs without importing CuPy, which takes seconds."""

import ctypes
import threading

_lost = threading.Event()


def survey() -> tuple[int, str]:
    """How many GPUs this process can see and, if none, why. It makes no CUDA context."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0, (
            "no NVIDIA driver was found (libcuda.so.1); install the driver, "
            "or in a container pass the GPU in (docker run --gpus all)"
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


def count_gpus() -> int:
    """The GPUs that CUDA_VISIBLE_DEVICES leaves this process; 0 without a driver."""
    return survey()[0]


def mark_lost() -> None:
    _lost.set()


def is_lost() -> bool:
    """Whether a sticky error has ended this process's use of CUDA."""
    return _lost.is_set()
