"""The compiler options that a user's kernel may have."""

import re
from collections.abc import Sequence

from ....errors import InvalidArgument, brief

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
_IMPLIED = ("-O2", "-O3")
LISTED = (*_LONG, "-lineinfo", "-DNAME[=VALUE]", "-UNAME", *_IMPLIED)


def check_options(options: object) -> tuple[str, ...]:
    """The options in NVRTC's spelling."""
    if isinstance(options, str | bytes) or not isinstance(options, Sequence):
        raise InvalidArgument(f"expected options as a list of strings, got {brief(options)}")
    return tuple(_canonical(option) for option in options if not _is_implied(option))


def _is_implied(option: object) -> bool:
    return isinstance(option, str) and option in _IMPLIED


def _canonical(option: object) -> str:
    if isinstance(option, str) and option.startswith("-") and len(option) <= 256:
        bare = "generate-line-info" if option == "-lineinfo" else option[1:].removeprefix("-")
        if any(re.fullmatch(pattern, bare, re.ASCII) for pattern in _LONG.values()):
            return f"--{bare}"
        if _MACRO.fullmatch(option):
            return option
    raise InvalidArgument(f"expected options among {', '.join(LISTED)}; got {brief(option)}")


def for_host_compiler(options: Sequence[str]) -> list[str]:
    """Those that mean something to the simulator, whose own headers need C++17."""
    return [
        option.replace("--std", "-std") if option == "--std=c++20" else option
        for option in options
        if option == "--std=c++20" or _MACRO.fullmatch(option)
    ]
