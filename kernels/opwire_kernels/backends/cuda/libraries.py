"""Finds NVIDIA's libraries and headers for one major version of CUDA.

An environment often has two: PyTorch brings the wheels of CUDA 13 beside the `cuda12` extra's.
CuPy loads whatever cuda-pathfinder finds, and that takes the newest, even where an older one is
loaded already. So NVRTC and cuBLAS are loaded here, by their whole names, and not through CuPy.
"""

import contextlib
import ctypes
import sys
from pathlib import Path

# Up to CUDA 12, each wheel has a folder of its own.
_CUDA12_FOLDERS = {
    "nvrtc": "cuda_nvrtc",
    "cublas": "cublas",
    "cudart": "cuda_runtime",
    "cccl": "cuda_cccl",
    "nvcc": "cuda_nvcc",
}
# What a library loads by name alone, and so would miss or take from another installation.
_COMPANIONS = {"nvrtc": "libnvrtc-builtins.so.{major}.*", "cublas": "libcublasLt.so.{major}"}


def load(name: str, major: int) -> ctypes.CDLL:
    """The library "nvrtc" or "cublas", from its wheel or else a toolkit. Raises `OSError`."""
    file = f"lib{name}.so.{major}"
    if path := _in_wheel(name, major, f"lib/{file}"):
        for companion in path.parent.glob(_COMPANIONS[name].format(major=major)):
            ctypes.CDLL(str(companion))
        return ctypes.CDLL(str(path))
    from cuda.pathfinder import load_nvidia_dynamic_lib

    # It knows where conda and toolkits keep theirs. The name then admits only the right version.
    with contextlib.suppress(RuntimeError):
        load_nvidia_dynamic_lib(name)
    return ctypes.CDLL(file)


def header_folder(name: str, major: int, header: str) -> str | None:
    """The folder to include for `header`, of the component that cuda-pathfinder calls `name`."""
    if path := _in_wheel(name, major, f"include/{header}"):
        return str(path.parents[header.count("/")])
    from cuda.pathfinder import find_nvidia_header_directory

    folder: str | None = find_nvidia_header_directory(name)
    return folder


def _in_wheel(name: str, major: int, file: str) -> Path | None:
    folder = _CUDA12_FOLDERS[name] if major == 12 else f"cu{major}"
    paths = (Path(entry, "nvidia", folder, file).absolute() for entry in sys.path)
    return next((path for path in paths if path.is_file()), None)
