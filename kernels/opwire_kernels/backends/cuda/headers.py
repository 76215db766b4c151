"""The headers that both devices offer."""

import functools
import re
from pathlib import Path

CUDA = ("cuda_fp16.h", "cuda_bf16.h", "cuda_fp8.h")
BUILT_IN = (
    *("assert.h", "float.h", "limits.h", "math.h", "stddef.h", "stdint.h", "stdio.h"),
    *("stdlib.h", "string.h", "cassert", "cfloat", "climits", "cmath", "cstddef", "cstdint"),
    *("cstdio", "cstdlib", "cstring", "algorithm", "limits", "type_traits", "utility", "array"),
    *("cuda.h", "cuda_runtime.h", "device_launch_parameters.h", "math_constants.h"),
    *("cuda_runtime_api.h", "device_functions.h", "vector_types.h", "vector_functions.h"),
)
"""What kernels use of these is in `include/`, and is there whether they are included or not."""

NAMES = (*CUDA, *BUILT_IN)
FILE_NAME = "kernel.cu"

_BUILT_IN_INCLUDE = rf'^[ \t]*#[ \t]*include[ \t]*[<"](?:{"|".join(map(re.escape, BUILT_IN))})[>"]'
# Kernels written for bare NVRTC define these themselves, not always as we do.
_OWN_INTEGER = r"\btypedef (?:(?:signed|unsigned|char|short|int|long) +){1,4}u?int(?:8|16|32|64)_t;"
# nvcc allows this, NVRTC refuses it, and here it changes nothing.
_DEVICE_LAMBDA = r"(?<=\]) *(?:__host__ +)?__device__(?= *[({])"
_SUPERFLUOUS = re.compile(f"{_BUILT_IN_INCLUDE}|{_OWN_INTEGER}|{_DEVICE_LAMBDA}", re.MULTILINE)


@functools.cache
def text(name: str) -> str:
    """A file of `include/`."""
    return (Path(__file__).parent / "include" / name).read_text()


def read(name: str) -> str:
    """The same, marked so that a compiler's messages name it."""
    return located(text(name), f"opwire/{name}")


def located(text: str, name: str) -> str:
    """`text`, with its lines counted from 1 in a file called `name`."""
    return f'#line 1 "{name}"\n{text}\n\n'


def with_headers(text: str) -> str:
    """`text` as a whole unit called `FILE_NAME`, with its line numbers kept."""
    standard = read("standard.h") + (read("std.h") if re.search(r"\bstd\b", text) else "")
    return standard + located(_SUPERFLUOUS.sub("", text), FILE_NAME)
