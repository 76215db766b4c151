"""What a source's conditions may ask about the device and its compiler."""

from collections.abc import Mapping
from typing import NamedTuple

_DATES = {11: 201103, 14: 201402, 17: 201703, 20: 202002}


class CompileTarget(NamedTuple):
    macros: Mapping[str, object]
    """Those that the compiler defines by itself."""
    cub_version: int
    simulated: bool = False

    def definitions(self, standard: int) -> str:
        date = _DATES[max(standard, 17) if self.simulated else standard]
        macros = {**self.macros, "__cplusplus": date}
        return "".join(f"#define {name} {value}\n" for name, value in macros.items())


def gpu_target(arch: str, major: int, minor: int, cub_version: int) -> CompileTarget:
    """NVRTC of one version, for an architecture such as `90` or `90a`."""
    number = arch.rstrip("af")
    macros = {
        **dict.fromkeys(["__CUDACC__", "__CUDACC_RTC__", "__LP64__"], 1),
        **dict.fromkeys(["__CUDA_ARCH__", "__CUDA_ARCH_LIST__"], 10 * int(number)),
        "__CUDACC_VER_MAJOR__": major,
        "__CUDACC_VER_MINOR__": minor,
        "CUDART_VERSION": 1000 * major + 10 * minor,
    }
    if arch != number:
        macros["__CUDA_ARCH_FAMILY_SPECIFIC__"] = 10 * int(number)
    if arch.endswith("a"):
        macros |= {
            "__CUDA_ARCH_SPECIFIC__": 10 * int(number),
            f"__CUDA_ARCH_FEAT_SM{number}_ALL": 1,
        }
    return CompileTarget(macros, cub_version)
