"""Turns a compiler's log into a message about the user's source."""

import re

from ..nvrtc import INSTALL
from ..source import DeviceCode
from .signature import PROBE_FILE

NO_SUCH_INSTANCE = "the name does not pick out one __global__ void function"

_LOG_CHARACTERS = 6000
_ERROR = re.compile(r"^(?P<file>[^\s:(]+)[:(].*\berror\b.*", re.MULTILINE)
# The host's compiler lists every overload that it tried, and where in our headers each one is.
_NOISE = re.compile(
    r"^(.*: note: +(candidate|no known conversion)|.*simulator/include/.*: note:"
    r"|In file included from | +from ).*(\n +\d* \|.*)*\n?",
    re.MULTILINE,
)
_OURS = (PROBE_FILE, "opwire/signature.h", "opwire/exports", "__nv_name_map")

# What only a GPU runs, by the names that give it away.
_NEEDS_A_GPU = {
    "tensor cores (mma.h)": r"wmma",
    "clusters of blocks": r"this_cluster|cluster_group|__cluster\w+",
    "asynchronous copies": r"memcpy_async|__pipeline_\w+|make_pipeline|__mbarrier_\w+",
    "textures and surfaces": r"(tex|surf)[123]D\w*|cuda(Texture|Surface)Object_t",
    "shared and global address spaces": r"__cvta_\w+|__is(Shared|Global|Local|Constant)",
    "4-bit and 6-bit floats": r"__nv_\w*fp[46]\w*|__nv_fp8\w*_e8m0",
    "cuComplex.h": r"(make_)?cu(Float|Double)?Complex",
    "Thrust": r"thrust",
    "malloc": r"malloc",
    "Bessel functions": r"[jy][01n]f?|cyl_bessel_i[01]f?",
    "arithmetic with directed rounding": r"__([fd][a-z]+|u?(int|ll)2\w+)_(ieee_rn|r[zud])",
    "packed integer intrinsics": r"__v[a-z]+[24]|__vi(add|b?m)\w+|__dp2a_\w+|__fns|__h[a-z]+2_mask",
}
_LIBRARY_MEMBER = re.compile(
    r"'(?P<name>\w+)' (?:is not a member of|in namespace) '(?P<scope>(?:cub|cooperative_groups"
    r"|cg|cuda)(?:::\w+)*)'|'(?:class|struct|using) [^']*?(?P<type>(?:cub|cooperative_groups)::\w+)"
    r".* has no member named '(?P<member>\w+)'"
    r"|no (?:member|template|type) named '(?P<other>\w+)' in (?:namespace )?"
    r"'(?P<owner>(?:cub|cooperative_groups|cuda)\b[\w:]*)"
)
_USE_A_GPU = 'run this kernel on a GPU, with the device "cuda"'


def explain(log: str, code: DeviceCode, *, simulated: bool) -> str:
    first = _ERROR.search(log)
    if first and (first["file"].startswith(_OURS) or _ruled_out(log[: first.start()], code)):
        return f"{_about_the_name(code)}\n{first[0]}"
    log = _about_the_source(log)
    if simulated and (feature := _beyond_the_simulator(log, code)):
        return f"the simulator cannot run {feature}; {_USE_A_GPU}\n{first[0] if first else ''}"
    lines = [f"does not compile\n{log}"]
    quoted = set(re.findall(r"""['"](\w+)['"]""", log))
    for name in sorted(quoted & code.host_only.keys())[:5]:
        lines.append(
            f"{name}, at {code.host_only[name]}, was left out as host code: it is not marked "
            "__device__, or uses what only the host has."
        )
    if "could not open source file" in log or "cannot open source file" in log:
        lines.append(f"For NVIDIA's headers, {INSTALL}.")
    if code.left_out:
        lines.append(
            f"These includes were left out: {', '.join(code.left_out[:20])}. If the kernel needs "
            "one that is your own, pass its text in headers=."
        )
    return "\n".join(lines)


def _ruled_out(context: str, code: DeviceCode) -> bool:
    """Whether g++ is explaining why the name's template arguments do not fit this overload."""
    is_outermost = "In substitution" in context and "instantiation" not in context
    return is_outermost and len(code.overloads) > 1


def _beyond_the_simulator(log: str, code: DeviceCode) -> str | None:
    if "opwire_sim_inline_ptx" in log:
        return "inline PTX (asm)"
    if refused := re.search(r"only a GPU has ([^\"'\n]+)", log):
        return refused[1]
    # The first error decides, since a mistake before it may be the cause of the others.
    first = _ERROR.search(log)
    named = set(re.findall(r"\w+", first[0].partition("error")[2] if first else "")) & code.names
    for feature, pattern in _NEEDS_A_GPU.items():
        if signs := sorted(name for name in named if re.fullmatch(pattern, name)):
            return f"{feature}, which {signs[0]} needs"
    if first and "atomicAdd(float2*" in first[0].replace("float4", "float2"):
        return "atomics on vectors"
    if "wmma" in code.names:
        return "tensor cores (mma.h)"
    if absent := _LIBRARY_MEMBER.search(first[0] if first else ""):
        scope = absent["scope"] or absent["type"] or absent["owner"]
        return f"{scope}::{absent['name'] or absent['member'] or absent['other']}"
    return None


def _about_the_name(code: DeviceCode) -> str:
    return (
        f"{NO_SUCH_INSTANCE}; the source defines "
        f"{', '.join(code.kernels)}. Give its namespace and its template arguments, as in "
        "'ops::scale<float, 4>', and rename it if another function, such as a maths function, "
        "has the same name"
    )


def _about_the_source(log: str) -> str:
    """The log up to the errors that the user's own cause in the code that we append."""
    ours = next((e for e in _ERROR.finditer(log) if e["file"].startswith(_OURS)), None)
    log = _NOISE.sub("", log[: ours.start()] if ours else log).rstrip()
    return log if len(log) <= _LOG_CHARACTERS else log[:_LOG_CHARACTERS] + "\n..."
