"""The `#include` lines for NVIDIA's headers, or for what the simulator has in their place."""

import itertools
import re
from collections.abc import Collection, Sequence

from .target import CompileTarget

_TYPES = {
    "cuda_fp16.h": re.compile(r"(__)?(nv_)?half2?(_raw)?|__\w*half\w*"),
    "cuda_bf16.h": re.compile(r"(__)?nv_bfloat16\w*|__\w*bfloat16\w*"),
    "cuda_fp8.h": re.compile(r"__nv_\w*fp8\w*"),
}
# NVRTC cannot compile all of cub/cub.cuh, which also has the host's algorithms.
_CUB = [
    *(f"cub/block/block_{name}.cuh" for name in ("reduce", "scan", "load", "store", "exchange")),
    *(f"cub/block/block_{name}.cuh" for name in ("radix_sort", "merge_sort", "discontinuity")),
    *(f"cub/block/block_{name}.cuh" for name in ("histogram", "shuffle", "adjacent_difference")),
    *(f"cub/warp/warp_{name}.cuh" for name in ("reduce", "scan", "load", "store", "merge_sort")),
]
# By namespace: how its headers start, those to take if the source names none, and the simulator's.
_LIBRARIES = {
    "cooperative_groups": (
        "cooperative_groups",
        ["cooperative_groups.h", "cooperative_groups/reduce.h"],
        "sim_groups.h",
    ),
    "cub": ("cub/", _CUB, "sim_cub.h"),
    "cuda": ("cuda/", [], "sim_cuda_std.h"),
    "thrust": ("thrust/", [], ""),
    "nvcuda": ("mma.h", ["mma.h"], ""),
}
# These wait for a kernel that this one overlaps, or release one. Here no launches overlap.
_IDLE = ("cudaGridDependencySynchronize", "cudaTriggerProgrammaticLaunchCompletion")
# Sources for bare NVRTC define these in their own ways, so each is given only where it is missed.
_ALIASES = {
    "ulong": "unsigned long",
    "u_char": "unsigned char",
    "intmax_t": "int64_t",
    "uintmax_t": "uint64_t",
    **{f"u_int{bits}_t": f"uint{bits}_t" for bits in (8, 16, 32, 64)},
    **{
        f"{sign}int_{kind}{bits}_t": f"{sign}int{bits}_t"
        for sign, kind, bits in itertools.product(("", "u"), ("fast", "least"), (8, 16, 32, 64))
    },
}
BUILD_MACROS = "".join(
    f"#ifndef {name}\n#define {name} 1\n#endif\n" for name in ("__NVCC__", "__linux__", "__unix__")
)
"""What files test for to learn that nvcc builds them. NVIDIA's own headers must not see these."""


def include_lines(
    named: Sequence[str], used: Collection[str], target: CompileTarget, *, implied: bool
) -> str:
    """For a kernel that uses the names `used`, in a source that includes the headers `named`.

    With `implied`, the source has other includes, which may have brought any of these with them.
    A library that the kernel does not use is passed over, since it takes seconds to compile.
    """
    starts = tuple(start for start, _, _ in _LIBRARIES.values())
    chosen = [name for name in named if not name.startswith(starts)]
    if implied:
        chosen += [name for name, sign in _TYPES.items() if any(map(sign.fullmatch, used))]
    if target.simulated:
        chosen = [name for name in chosen if name in _TYPES]
    for namespace, (start, usual, stand_in) in _LIBRARIES.items():
        own = [name for name in named if name.startswith(start)]
        if namespace in used and (own or implied):
            if not own or "cub/cub.cuh" in own:
                own = [*usual, *(name for name in own if name != "cub/cub.cuh")]
            chosen += [stand_in] if target.simulated else own
    lines = [f"#include <{name}>\n" for name in dict.fromkeys(chosen) if name]
    if "cub" not in used and any(name.startswith("cub/") for name in named):
        lines.append(f"#define CUB_VERSION {target.cub_version}\n")
    lines += [f"typedef {kind} {name};\n" for name, kind in _ALIASES.items() if name in used]
    return "".join(lines + [f"#define {name}() ((void)0)\n" for name in _IDLE if name in used])
