"""Compiles CUDA source, and the simulator's runtime, with the host's C++ compiler."""

import functools
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ....errors import CompileError, DeviceUnavailable
from ..cache import digest
from ..compile_limits import CompileLimits
from ..headers import FILE_NAME, located, with_headers
from .workspace import CompilerWorkspace

_HERE = Path(__file__).parent
_LINUX = sys.platform == "linux"

_COMMON = [
    *("-std=c++17", "-shared", "-fPIC", "-pipe", "-fvisibility=hidden", "-fno-exceptions"),
    *("-fno-rtti", "-fno-asynchronous-unwind-tables", "-fno-stack-protector", "-ffp-contract=off"),
    *("-fno-strict-aliasing", "-fno-math-errno", "-fwrapv", "-fsigned-char", "-Wno-narrowing"),
    f"-I{_HERE / 'include'}",
]
_RUNTIME = ["-O2"]
_KERNELS = [
    *("-nostdinc", "-fno-plt", "-Werror=vla", "-fno-threadsafe-statics", "-include", "simulator.h"),
    # include/sim_checks.h stands in for the sanitizers' libraries, so they must not be linked.
    *("-fsanitize=alignment", "-fno-sanitize-recover=all", "-nodefaultlibs"),
]
GENERATED = ["-Og"]
"""For our own kernels, which are compiled by the thousand and run on little data."""
_WATCHED = [
    *("-O1", "-fno-finite-loops", "-fstack-clash-protection", "-DOPWIRE_SIM_WATCH"),
    *(
        "-fsanitize=bounds",
        "-fsanitize-recover=bounds",
        "-ffunction-sections",
        "-fdata-sections",
        "-Werror=pointer-arith",
        "-g1",
    ),
]

if os.uname().machine == "x86_64":
    # The switch between fibers is a bare jump, which control-flow protection would refuse.
    _RUNTIME += ["-fcf-protection=none"]
if _LINUX:
    _RUNTIME += ["-Wl,-Bsymbolic"]
    _KERNELS += ['-DOPWIRE_SIM_PREFIX=""']
    # Dropping the source's other kernels leaves only this one's static shared memory.
    _WATCHED += ["-fsanitize=thread", "-Wl,--gc-sections"]
    _LIBRARIES = ["-lm", "-lc", "-lgcc"]
else:
    _RUNTIME += ["-D_XOPEN_SOURCE", "-D_DARWIN_C_SOURCE"]
    _KERNELS += ['-DOPWIRE_SIM_PREFIX="_"']
    _LIBRARIES = ["-lSystem", "-undefined", "dynamic_lookup"]

_DYNAMIC_SHARED = re.compile(
    r"\b(?P<type>(?:extern\s[^;{}#]{0,80}?\b__shared__|__shared__\s+extern)\s[^;{}#\[]{1,200}?)"
    r"\b(?P<name>\w+)\s*\[[^\];\n]*\](?P<axes>(?:\s*\[[^\];]*\])*)"
)
_STORAGE = re.compile(r"\b(?:extern|__shared__|(?:\w*align__|alignas)\s*\((?:[^()]|\([^()]*\))*\))")


def _bind_dynamic_shared(declaration: re.Match[str]) -> str:
    """`extern __shared__ T name[]` becomes a reference to the runtime's memory.

    It is static, so that a lambda need not capture it and a jump may pass it.
    """
    element, axes = _STORAGE.sub("", declaration["type"]), declaration["axes"]
    pointer = f"{' '.join(element.split())} (*)[]{' '.join(axes.split())}"
    reference = f"static {element} (&{declaration['name']})[]{axes}"
    return f"{reference} = *({pointer})opwire_sim_dynamic_shared"


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    version: str

    @property
    def fingerprint(self) -> str:
        """Changes with anything that changes what this compiler makes of a source."""
        files = sorted([*_HERE.glob("include/*"), *_HERE.glob("native/*"), Path(__file__)])
        texts = [file.read_text() for file in files]
        return digest(*self.command, self.version, os.uname().machine, *texts)

    @property
    def watched(self) -> list[str]:
        """Flags for a user's kernel, with which it reports each memory access to the runtime."""
        # A read that is moved may come under a later test of its index, or lose its line.
        if "clang" in self.version:
            own = ["-tsan-instrument-read-before-write", "-instcombine-code-sinking=false"]
            own += ["-simplifycfg-hoist-common=false", "-simplifycfg-sink-common=false"]
            own += ["-tsan-distinguish-volatile"]
            # Before version 15 it copies a struct with a plain call of memcpy.
            wrap = ["-Wl,--wrap=memcpy"] * _LINUX
            # This part of its check of bounds can only trap, with no word of why.
            plain = [*wrap, "-fno-sanitize=local-bounds"]
            return [*_WATCHED, *plain, *(word for flag in own for word in ("-mllvm", flag))]
        own = ["--param=tsan-instrument-func-entry-exit=0", "-fno-tree-sink", "-fmax-errors=20"]
        return [*_WATCHED, *own, "--param=tsan-distinguish-volatile=1"]

    def numeric_macros(self) -> bytes:
        """The `#define` lines that come before a user's kernel and give a name to a number."""
        listing = self._build("", [*_KERNELS, *self.watched, "-dM", "-E"], None, "")
        return b"\n".join(re.findall(rb"^#define \w+ \d+L?$", listing, re.MULTILINE))

    def runtime(self) -> bytes:
        source = f'#include "{_HERE / "native" / "runtime.cpp"}"'
        try:
            return self._build(source, _RUNTIME, None, "")
        except CompileError as error:
            raise DeviceUnavailable(
                f"cuda-sim: {self.command[0]} cannot build the simulator; "
                f"set CXX to a g++ or clang++ with C++17\n{error}"
            ) from None

    def kernels(
        self,
        text: str,
        exports: Mapping[str, str],
        flags: Sequence[str],
        limits: CompileLimits | None = None,
        shown: str | None = None,
    ) -> bytes:
        """A library with an `Entry` for each symbol of `exports`, which maps it to a C++ name.

        Errors quote the lines of `shown`, if `text` has more than what its author wrote.
        """
        entries = [f"OPWIRE_SIM_EXPORT({symbol}, {name})" for symbol, name in exports.items()]
        unit = with_headers(_DYNAMIC_SHARED.sub(_bind_dynamic_shared, text))
        unit += located("\n".join(entries), "opwire/exports")
        return self._build(unit, (*_KERNELS, *flags), limits, shown or text)

    def _build(
        self, unit: str, flags: Sequence[str], limits: CompileLimits | None, shown: str
    ) -> bytes:
        command = [*self.command, *_COMMON, *flags, "-x", "c++", "-", "-o", "unit.so", *_LIBRARIES]
        try:
            with CompilerWorkspace() as workspace:
                (workspace.folder / FILE_NAME).write_bytes(shown.encode())
                workspace.run(command, unit, limits)
                return (workspace.folder / "unit.so").read_bytes()
        except OSError as error:
            raise DeviceUnavailable(f"cuda-sim cannot run its compiler: {error}") from None


def find_compiler() -> Compiler:
    """The one that CXX names, else the first of c++, g++ and clang++."""
    chosen = os.environ.get("CXX", "").strip()
    for program, *flags in [shlex.split(chosen)] if chosen else [["c++"], ["g++"], ["clang++"]]:
        if path := shutil.which(program):
            return _identify((os.path.abspath(path), *flags))
    cause = f"CXX names {chosen!r}, which was not found" if chosen else "none was found"
    raise DeviceUnavailable(
        f"cuda-sim needs a C++ compiler, and {cause}; install g++ or clang++, or set CXX"
    )


@functools.cache
def _identify(command: tuple[str, ...]) -> Compiler:
    try:
        banner = subprocess.run([*command, "--version"], capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        raise DeviceUnavailable(f"cuda-sim needs a C++ compiler that works: {error}") from None
    return Compiler(command, banner.decode(errors="replace").partition("\n")[0])
