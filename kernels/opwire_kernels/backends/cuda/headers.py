"""The headers that both devices offer."""

import functools
import re
from pathlib import Path

CUDA = ("cuda_fp16.h", "cuda_bf16.h")
BUILT_IN = (
    *("assert.h", "float.h", "limits.h", "math.h", "stddef.h", "stdint.h", "stdio.h"),
    *("stdlib.h", "string.h", "cassert", "cfloat", "climits", "cmath", "cstddef", "cstdint"),
    *("cstdio", "cstdlib", "cstring", "algorithm", "limits", "type_traits"),
    *("cuda.h", "cuda_runtime.h", "device_launch_parameters.h", "math_constants.h"),
)
"""What kernels use of these is in `include/`, and is there whether they are included or not."""

NAMES = (*CUDA, *BUILT_IN)
FILE_NAME = "kernel.cu"

_BUILT_IN_INCLUDE = re.compile(
    rf'^[ \t]*#[ \t]*include[ \t]*[<"](?:{"|".join(map(re.escape, BUILT_IN))})[>"]', re.MULTILINE
)


@functools.cache
def read(name: str) -> str:
    """A file of `include/`, marked so that a compiler's messages name it."""
    return located((Path(__file__).parent / "include" / name).read_text(), f"opwire/{name}")


def located(text: str, name: str) -> str:
    """`text`, with its lines counted from 1 in a file called `name`."""
    return f'#line 1 "{name}"\n{text}\n\n'


def with_headers(text: str) -> str:
    """`text` as a whole unit called `FILE_NAME`, with its line numbers kept."""
    standard = read("standard.h") + (read("std.h") if re.search(r"\bstd\b", text) else "")
    return standard + located(_BUILT_IN_INCLUDE.sub("", text), FILE_NAME)
