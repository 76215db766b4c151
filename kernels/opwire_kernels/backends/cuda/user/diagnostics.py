"""Turns a compiler's log into a message about the user's source."""

import re

from ....errors import CompileError, suggestion
from ....jobs.launches import KernelSource
from .. import headers
from .signature import PROBE_FILE

_LOG_CHARACTERS = 6000
_ERROR = re.compile(r"^(?P<file>[^\s:(]+)[:(].*\berror\b.*", re.MULTILINE)
_KERNEL = re.compile(
    r"__global__(?:\s+(?:void|static|inline|__launch_bounds__\s*\([^()]*\)))*\s+(\w+)\s*\("
)
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"]([^>"\n]{1,100})[>"]', re.MULTILINE)
# The host's compiler lists every overload that it tried, and where in our headers each one is.
_NOISE = re.compile(
    r"^(.*: note: +(candidate|no known conversion)|.*simulator/include/.*: note:"
    r"|In file included from | +from ).*(\n +\d* \|.*)*\n?",
    re.MULTILINE,
)
# Comments and literals are matched so that the braces in them are passed over.
_BRACES = re.compile(r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'\\?.'|[{}]""", re.DOTALL)
_OURS = (PROBE_FILE, "opwire/signature.h", "opwire/exports", "__nv_name_map")


def explain(log: str, program: KernelSource, *, simulated: bool) -> str:
    first = _ERROR.search(log)
    # The compiler only misses a brace in the code that we append, and complains there.
    if first and first["file"] != headers.FILE_NAME and (line := _unclosed_brace(program.source)):
        return f"does not compile\n{headers.FILE_NAME}:{line}: error: this brace is never closed"
    if first and first["file"].startswith(_OURS):
        return f"{_about_the_name(program)}\n{first[0]}"
    lines = [f"does not compile\n{_about_the_source(log)}"]
    if absent := [name for name in _INCLUDE.findall(program.source) if name not in headers.NAMES]:
        lines.append(f"{absent[0]} is not among the headers offered: {', '.join(headers.NAMES)}")
    if simulated and re.search(r"\b(asm|__asm__)\b", program.source):
        lines.append("The simulator cannot run inline PTX.")
    if re.search(r"<<<|\bcudaMalloc\b", program.source):
        lines.append("The source must hold device code only: launch does the host's part.")
    return "\n".join(lines)


def check_is_kernel(program: KernelSource) -> None:
    """NVRTC refuses to launch a function without __global__. The host's compiler cannot tell."""
    name = _bare_name(program)
    on_device = re.search(rf"__device__\s+(inline\s+)?void\s+{name}\s*\(", program.source)
    if "__global__" not in program.source or (
        on_device and name not in _KERNEL.findall(program.source)
    ):
        raise CompileError(f"{PROBE_FILE}: error: {name} is not __global__")


def _unclosed_brace(source: str) -> int | None:
    """The line of the last opening brace that has no partner."""
    opened = []
    for token in _BRACES.finditer(source):
        if token[0] == "{":
            opened.append(token.start())
        elif token[0] == "}" and opened:
            opened.pop()
    return source.count("\n", 0, opened[-1]) + 1 if opened else None


def _bare_name(program: KernelSource) -> str:
    return program.name.partition("<")[0].rpartition("::")[2].strip()


def _about_the_name(program: KernelSource) -> str:
    defined = list(dict.fromkeys(_KERNEL.findall(program.source)))[:20]
    bare = _bare_name(program)
    if bare in defined:
        return (
            "the name does not pick out one __global__ void function: give its namespace and its "
            "template arguments, as in 'ops::scale<float, 4>', and rename it if another "
            "function, such as a maths function, has the same name"
        )
    listing = f"the source defines {', '.join(defined)}" if defined else "none was found in it"
    return f"no __global__ function has this name; {listing}{suggestion(bare, defined)}"


def _about_the_source(log: str) -> str:
    """The log up to the errors that the user's own cause in the code that we append."""
    ours = next((e for e in _ERROR.finditer(log) if e["file"].startswith(_OURS)), None)
    log = _NOISE.sub("", log[: ours.start()] if ours else log).rstrip()
    return log if len(log) <= _LOG_CHARACTERS else log[:_LOG_CHARACTERS] + "\n..."
