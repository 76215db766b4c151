"""NVIDIA's run-time compiler, through CuPy. It needs no driver and no GPU.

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

from ...errors import CompileError, DeviceUnavailable
from .cache import cache_directory
from .headers import with_headers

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


@functools.cache
def _library() -> tuple[Any, str]:
    """CuPy's NVRTC bindings, and the folder that holds cuda_fp16.h."""
    bindings = import_cupy().cuda.nvrtc
    try:
        from cuda.pathfinder import find_nvidia_header_directory

        bindings.getVersion()
        headers = find_nvidia_header_directory("cudart")
    except (ImportError, OSError, RuntimeError) as error:
        raise DeviceUnavailable(f"NVRTC cannot be loaded ({error}); {INSTALL}") from None
    if headers is None:
        raise DeviceUnavailable(f"the CUDA runtime's headers were not found; {INSTALL}")
    return bindings, headers


@functools.cache
def header_folders() -> tuple[str, ...]:
    """Those of the CUDA runtime, of CCCL (CUB and cuda/std), and of crt/mma.h, where installed."""
    runtime = _library()[1]
    from cuda.pathfinder import find_nvidia_header_directory

    others = filter(None, map(find_nvidia_header_directory, ("cccl", "nvcc")))
    return tuple(dict.fromkeys([runtime, *others]))


@functools.cache
def cub_version() -> int:
    """As CUB's own macro has it, or 0 without CUB."""
    for folder in header_folders():
        with contextlib.suppress(OSError):
            text = Path(folder, "cub", "version.cuh").read_text()
            return int([*re.findall(r"#define CUB_VERSION (\d+)", text), 0][0])
    return 0


def version_numbers() -> tuple[int, int]:
    major, minor = _library()[0].getVersion()
    return major, minor


def version() -> str:
    return "{}.{}".format(*version_numbers())


def check_driver(major: int) -> None:
    """CuPy takes the newest NVRTC that it finds, which may be one that PyTorch brought."""
    if (needed := _library()[0].getVersion()[0]) > major:
        raise DeviceUnavailable(
            f"NVRTC {version()} needs a driver for CUDA {needed}, and this one is for CUDA "
            f"{major}; update the driver, or use an environment with no CUDA {needed} packages"
        )


def target_for(capability: int) -> int:
    """The newest architecture that this NVRTC knows and a GPU of `capability`, such as 90, runs."""
    known = _library()[0].getSupportedArchs()
    if capability < min(known):
        raise DeviceUnavailable(
            f"NVRTC {version()} compiles for sm_{min(known)} and later, and this GPU is "
            f"sm_{capability}; the cuda12 extra supports older GPUs than cuda13"
        )
    return int(max(arch for arch in known if arch <= capability))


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
    program = bindings.createProgram(with_headers(text), "unit.cu", (), ())
    try:
        for name in names:
            bindings.addNameExpression(program, name)
        bindings.compileProgram(program, flags)
        return NvrtcOutput(
            # CuPy drops the last byte, which is a zero and part of the file.
            bindings.getCUBIN(program) + b"\0",
            bindings.getPTX(program).decode(errors="replace"),
            bindings.getProgramLog(program),
            {name: bindings.getLoweredName(program, name) for name in names},
        )
    except bindings.NVRTCError as error:
        raise CompileError(bindings.getProgramLog(program).strip() or str(error)) from None
    finally:
        bindings.destroyProgram(program)
