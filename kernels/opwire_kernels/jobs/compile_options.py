"""The compiler options that a user's kernel may have."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ..errors import InvalidArgument, brief

# Each listed spelling, and the pattern of those accepted, once the leading dashes are gone.
_LONG = {
    "--use_fast_math": r"use_fast_math",
    "--fmad=true|false": r"fmad=(true|false)",
    "--ftz=true|false": r"ftz=(true|false)",
    "--prec-div=true|false": r"prec-div=(true|false)",
    "--prec-sqrt=true|false": r"prec-sqrt=(true|false)",
    "--std=c++11|14|17|20": r"std=c\+\+(11|14|17|20)",
    "--maxrregcount=N": r"maxrregcount=[1-9]\d{0,2}",
    "--extra-device-vectorization": r"extra-device-vectorization",
    "--restrict": r"restrict",
    "--generate-line-info": r"generate-line-info",
}
_MACRO = re.compile(r"-D[A-Za-z_]\w*(=[\w.+\-*/() ,<>:]*)?|-U[A-Za-z_]\w*", re.ASCII)
_ARCH = re.compile(r"--?(?:arch|gpu-architecture)=sm_([1-9]\d{1,2}[af]?)", re.ASCII)
_IMPLIED = ("-O2", "-O3")
LISTED = (*_LONG, "-lineinfo", "-arch=sm_N[a|f]", "-DNAME[=VALUE]", "-UNAME", *_IMPLIED)


class CompileOptions(NamedTuple):
    flags: tuple[str, ...] = ()
    """In NVRTC's spelling."""
    macros: str = ""
    """As source. On a command line, -DT=float would rewrite our own headers too."""
    arch: str = ""
    """The architecture that was asked for, such as `90a`, if any."""

    @property
    def standard(self) -> int:
        """The year of the C++ standard."""
        return int(next((f for f in reversed(self.flags) if f.startswith("--std")), "17")[-2:])

    @property
    def host_flags(self) -> list[str]:
        """For the simulator, whose own headers need at least C++17."""
        return ["-std=c++20"] if self.standard == 20 else []


def check_options(options: object) -> CompileOptions:
    if isinstance(options, str | bytes) or not isinstance(options, Sequence):
        raise InvalidArgument(f"expected options as a list of strings, got {brief(options)}")
    flags, macros, arch = [], [], ""
    for option in options:
        text = option if isinstance(option, str) and len(option) <= 256 else ""
        if _MACRO.fullmatch(text):
            name, given, value = text[2:].partition("=")
            macros.append(f"#undef {name}")
            if text.startswith("-D"):
                macros.append(f"#define {name} {value if given else 1}")
        elif flag := _long_form(text):
            flags.append(flag)
        elif chosen := _ARCH.fullmatch(text):
            arch = chosen[1]
        elif text not in _IMPLIED:
            raise InvalidArgument(
                f"expected options among {', '.join(LISTED)}, got {brief(option)}"
            )
    return CompileOptions(tuple(flags), "\n".join(macros), arch)


def _long_form(option: str) -> str | None:
    bare = "generate-line-info" if option == "-lineinfo" else option[1:].removeprefix("-")
    listed = any(re.fullmatch(pattern, bare, re.ASCII) for pattern in _LONG.values())
    return f"--{bare}" if listed and option.startswith("-") else None
