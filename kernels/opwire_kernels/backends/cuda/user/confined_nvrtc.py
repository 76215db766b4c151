"""NVRTC in a child process, where its time and memory can be bounded."""

import os
import re
import resource
from collections.abc import Sequence
from pathlib import Path

from ....errors import CompileError
from ....isolation import ChildDied, Sandbox
from .. import nvrtc
from ..compile_limits import CompileLimits, OverLimit, says_out_of_memory

_sandbox = Sandbox()


def compile_source(
    text: str, arch: int | str, options: Sequence[str], names: Sequence[str], limits: CompileLimits
) -> nvrtc.NvrtcOutput:
    arguments = text, arch, options, names, limits
    try:
        _sandbox.call(f"{__name__}:_load")
        compiled: nvrtc.NvrtcOutput = _sandbox.call(
            f"{__name__}:_compile", *arguments, timeout=limits.seconds
        )
    except TimeoutError:
        raise limits.too_slow() from None
    except ChildDied as death:
        # NVRTC aborts at most of the places where it can run out of memory.
        raise OverLimit(f"NVRTC {death}, most likely as {limits.too_much_memory()}") from None
    except (CompileError, MemoryError) as error:
        if isinstance(error, CompileError) and not says_out_of_memory(str(error)):
            raise
        # It may not have freed what it took.
        _sandbox.close()
        raise limits.too_much_memory() from None
    return compiled


def _load() -> None:
    # NVRTC would otherwise start the driver for a cache of its own.
    os.environ.update(CUDA_VISIBLE_DEVICES="", CUDA_CACHE_DISABLE="1")
    nvrtc.version()


def _compile(
    text: str, arch: int | str, options: Sequence[str], names: Sequence[str], limits: CompileLimits
) -> nvrtc.NvrtcOutput:
    before = resource.getrlimit(resource.RLIMIT_DATA)
    most = _data_bytes() + limits.memory_bytes
    if before[0] == resource.RLIM_INFINITY or most < before[0]:
        resource.setrlimit(resource.RLIMIT_DATA, (most, before[1]))
    try:
        compiled = nvrtc.compile_source(text, arch, options=options, names=names)
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
    if max(len(compiled.cubin), len(compiled.ptx)) > limits.file_bytes:
        raise limits.too_much_disk()
    return compiled


def _data_bytes() -> int:
    """What counts against the limit already, most of which is CuPy's."""
    found = re.search(r"VmData:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return int(found[1]) << 10 if found else 0
