"""How much time, memory and disk the compile of a user's kernel may take, on either device."""

import os
import re
from typing import NamedTuple

from ...errors import CompileError, InvalidArgument, Timeout, brief

_OUT_OF_MEMORY = re.compile(
    r"out of memory|memory exhausted|cannot allocate|bad_alloc|OUT_OF_MEMORY"
    r"|memory allocation fail",
    re.IGNORECASE,
)
_QUOTED_SOURCE = re.compile(r"^ .*", re.MULTILINE)


class OverLimit(CompileError):
    """A compile that was stopped. Its message is complete, unlike a compiler's log."""


class CompileLimits(NamedTuple):
    seconds: float
    memory_bytes: int
    file_bytes: int = 64 << 20
    """For each file that the compiler writes, and so for the binary."""

    def too_slow(self) -> Timeout:
        return Timeout(
            f"the compiler was still running after {self.seconds:g} s; if the kernel needs "
            "longer, raise OPWIRE_COMPILE_TIMEOUT"
        )

    def too_much_memory(self) -> OverLimit:
        return OverLimit(
            f"the compiler needed more than {self.memory_bytes >> 20} MiB of memory; if the "
            "kernel really needs more, raise OPWIRE_COMPILE_MEBIBYTES"
        )

    def too_much_disk(self) -> OverLimit:
        return OverLimit(
            f"the compiler wrote more than {self.file_bytes >> 20} MiB; pass large tables as "
            "arguments, and not as variables with initialisers"
        )


def compile_limits() -> CompileLimits:
    """The limits that the environment sets. 0 there is as good as none."""
    seconds = setting("OPWIRE_COMPILE_TIMEOUT", 120, "seconds") or 1e6
    mebibytes = setting("OPWIRE_COMPILE_MEBIBYTES", 1024, "MiB") or 1e6
    return CompileLimits(seconds, int(mebibytes * 2**20))


def setting(variable: str, default: float, unit: str) -> float | None:
    """The limit that an environment variable sets, or None for no limit."""
    text = os.environ.get(variable, "").strip() or str(default)
    try:
        value = float(text)
    except ValueError:
        value = -1
    if not value >= 0:
        raise InvalidArgument(
            f"expected {variable} in {unit}, or 0 for no limit, got {brief(text)}"
        )
    return value if 0 < value < 1e6 else None


def says_out_of_memory(log: str) -> bool:
    return bool(_OUT_OF_MEMORY.search(_QUOTED_SOURCE.sub("", log)))
