"""NVIDIA's run-time compiler, for CuPy's version of CUDA. It needs no driver and no GPU.

CuPy's own compile path is not used, because it always flushes subnormals to zero.
"""

import contextlib
import functools
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import DeviceUnavailable
from . import libraries
from .cache import cache_directory
from .headers import with_headers
from .nvrtc_calls import NvrtcCalls

INSTALL = (
    "install opwire's cuda12 extra, or cuda13 for a CUDA 13 driver "
    "(pip install '.[cuda12]' in its checkout)"
)
STRICT = ("--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")
"""IEEE 754 arithmetic, one rounding per operation: for our own kernels."""
FOR_USERS = ("--disable-warnings", "--device-int128")


class NvrtcOutput(NamedTuple):
    cubin: bytes
    ptx: str
    log: str
    """Warnings and, if `verbose`, each kernel's registers and spills."""
    names: dict[str, str]
    """The symbol for each C++ name that was asked for."""


def import_cupy() -> Any:
    """CuPy, whose import fails unless it can make a cache folder that we never use."""
    default = os.path.expanduser("~/.cupy/kernel_cache")
    if "CUPY_CACHE_DIR" not in os.environ and not _can_make(default):
        os.environ["CUPY_CACHE_DIR"] = str(cache_directory() or tempfile.gettempdir())
    try:
        import cupy
    except (ImportError, OSError) as error:
        absent = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        cause = "is not installed" if absent else f"cannot be imported ({str(error).strip()})"
        raise DeviceUnavailable(f"CuPy {cause}; {INSTALL}") from None
    return cupy


def _can_make(folder: str) -> bool:
    while folder and not os.path.lexists(folder):
        folder = os.path.dirname(folder)
    return os.path.isdir(folder) and os.access(folder, os.W_OK)


def cuda_major() -> int:
    """The version of CUDA that CuPy was built for, such as 12."""
    return int(import_cupy().cuda.driver.get_build_version()) // 1000


@functools.cache
def _library() -> tuple[NvrtcCalls, str]:
    """NVRTC, and the folder that holds cuda_fp16.h."""
    major = cuda_major()
    try:
        bindings = NvrtcCalls(libraries.load("nvrtc", major))
        headers = libraries.header_folder("cudart", major, "cuda_fp16.h")
    except (ImportError, OSError, RuntimeError) as error:
        raise DeviceUnavailable(f"NVRTC cannot be loaded ({error}); {INSTALL}") from None
    if headers is None:
        raise DeviceUnavailable(f"the CUDA runtime's headers were not found; {INSTALL}")
    return bindings, headers


@functools.cache
def header_folders() -> tuple[str, ...]:
    """Those of the CUDA runtime, of CCCL (CUB and cuda/std), and of crt/mma.h, where installed."""
    runtime, wanted = _library()[1], {"cccl": "cub/cub.cuh", "nvcc": "crt/mma.h"}
    others = [libraries.header_folder(name, cuda_major(), file) for name, file in wanted.items()]
    return tuple(dict.fromkeys([runtime, *filter(None, others)]))


@functools.cache
def cub_version() -> int:
    """As CUB's own macro has it, or 0 without CUB."""
    for folder in header_folders():
        with contextlib.suppress(OSError):
            text = Path(folder, "cub", "version.cuh").read_text()
            return int([*re.findall(r"#define CUB_VERSION (\d+)", text), 0][0])
    return 0


def version_numbers() -> tuple[int, int]:
    return _library()[0].version()


def version() -> str:
    return "{}.{}".format(*version_numbers())


def check_driver(major: int) -> None:
    if (needed := _library()[0].version()[0]) > major:
        raise DeviceUnavailable(
            f"NVRTC {version()} needs a driver for CUDA {needed}, and this one is for CUDA "
            f"{major}; update the driver, or install the extra that matches it (cuda12 or cuda13)"
        )


def target_for(capability: int) -> int:
    """The newest architecture that this NVRTC knows and a GPU of `capability`, such as 90, runs."""
    known = _library()[0].architectures()
    if capability < min(known):
        raise DeviceUnavailable(
            f"NVRTC {version()} compiles for sm_{min(known)} and later, and this GPU is "
            f"sm_{capability}; the cuda12 extra supports older GPUs than cuda13"
        )
    return max(arch for arch in known if arch <= capability)


def compile_source(
    text: str,
    arch: int | str,
    *,
    options: Sequence[str] = STRICT,
    names: Sequence[str] = (),
    verbose: bool = False,
) -> NvrtcOutput:
    """Compiles for `sm_<arch>`, with the headers that both devices offer. Never cached."""
    bindings = _library()[0]
    flags = [f"--gpu-architecture=sm_{arch}", *options]
    flags += [f"--include-path={folder}" for folder in header_folders()]
    # As on the simulator, a function needs no __device__.
    flags.append("--device-as-default-execution-space")
    if verbose:
        flags.append("--ptxas-options=-v")
    with bindings.compiled(with_headers(text), flags, names) as program:
        return NvrtcOutput(
            bindings.output(program, "CUBIN"),
            bindings.text(program, "PTX"),
            bindings.text(program, "ProgramLog"),
            {name: bindings.symbol(program, name) for name in names},
        )
