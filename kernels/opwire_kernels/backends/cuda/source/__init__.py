"""Takes the device code of one kernel out of a whole CUDA file, for either device."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from ....errors import CompileError, suggestion
from ....jobs.launches import KernelSource
from .. import headers
from .brackets import PairedTokens
from .declarations import DeclarationReader
from .includes import IncludeFinder
from .libraries import include_lines
from .preprocessor import Preprocessor
from .rewriting import rewritten
from .selection import KernelNeeds
from .simulated import check_qualifiers, without_assembly
from .tokens import Token, words

__all__ = ["CompileTarget", "DeviceCode", "device_code"]

# Macros with which a source configures NVIDIA's headers, and which must come before those.
_SWITCH = re.compile(r"(__)?CUDA_NO_\w+")


class CompileTarget(NamedTuple):
    """What a source's conditions may ask about the device and its compiler."""

    simulated: bool
    arch: int
    cuda: tuple[int, int]
    """CUDA's major and minor version."""

    def macros(self, standard: int) -> str:
        (major, minor), dates = self.cuda, {11: 201103, 14: 201402, 17: 201703, 20: 202002}
        values = {"__CUDACC__": 1, "__CUDA_ARCH__": 10 * self.arch, "__cplusplus": dates[standard]}
        values |= {"__CUDACC_VER_MAJOR__": major, "__CUDACC_VER_MINOR__": minor}
        values |= {"CUDART_VERSION": 1000 * major + 10 * minor}
        values |= {"CUB_VERSION": 300000 if major > 12 else 200800}
        values |= {"__GNUC__": 12, "__linux__": 1} if self.simulated else {"__CUDACC_RTC__": 1}
        return "".join(f"#define {name} {value}\n" for name, value in values.items())


class DeviceCode(NamedTuple):
    """What to compile, and what helps to explain a failure to."""

    text: str
    names: frozenset[str]
    """Every name in it, with macros expanded."""
    kernels: list[str]
    """The full names of the source's kernels that have the bare name asked for."""
    left_out: list[str]
    """The includes that were not found."""
    host_only: Mapping[str, str]
    """Names in it that only the host's side declares, and where."""


def device_code(program: KernelSource, target: CompileTarget) -> DeviceCode:
    """The kernel and all that it uses, with every line where it was. Raises `CompileError`."""
    try:
        return _extract(program, target)
    except RecursionError:
        raise CompileError("the source's macros or scopes are nested too deeply") from None


def _extract(program: KernelSource, target: CompileTarget) -> DeviceCode:
    finder = IncludeFinder(dict(program.headers))
    preprocessor = _preprocessed(program, target, finder)
    joined, macros = preprocessor.joined, preprocessor.macros
    tokens = PairedTokens(joined)
    needs = KernelNeeds(tokens.texts, DeclarationReader(tokens), bool(finder.left_out))
    name = [token.text for token in macros.expand(map(Token, words(program.name)))]
    bare = name[name.index("<") - 1 if "<" in name else -1] if name else ""
    kernels = _kernels_called(bare, needs)
    gone = needs.unneeded(bare, name)
    dropped = {at for each in gone for at in range(each.start, each.end)}
    kept = [at for at in range(tokens.count) if at not in dropped]
    # NVRTC refuses __host__ by itself, which a constexpr function may have.
    edits = {at: "" for at in kept if tokens.texts[at] == "__host__" and not target.simulated}
    if target.simulated:
        check_qualifiers(joined, tokens, kept)
        edits = without_assembly(tokens, kept)
    switches = "".join(f"#define {macro}\n" for macro in macros if _SWITCH.fullmatch(macro))
    includes = include_lines(
        finder.nvidia,
        needs.used - needs.declared,
        implied=bool(finder.left_out or finder.nvidia),
        simulated=target.simulated,
    )
    return DeviceCode(
        headers.located(switches + includes, "includes") + rewritten(joined, gone, edits),
        frozenset(needs.used),
        kernels,
        finder.left_out,
        {name: joined.place(each.start) for name, each in needs.host_only().items()},
    )


def _preprocessed(
    program: KernelSource, target: CompileTarget, finder: IncludeFinder
) -> Preprocessor:
    preprocessor = Preprocessor(finder)
    standard = max(program.options.standard, 17 * target.simulated)
    preprocessor.assume(target.macros(standard) + headers.text("standard.h"))
    preprocessor.read(program.options.macros, "options")
    preprocessor.read(program.source, headers.FILE_NAME)
    return preprocessor


def _kernels_called(bare: str, needs: KernelNeeds) -> list[str]:
    by_name = {"::".join([*each.scope, *each.names[-1:]]): each.names for each in needs.kernels}
    if found := [full for full, names in by_name.items() if bare in names]:
        return found
    listed = ", ".join(list(by_name)[:20])
    listing = f"the source defines {listed}" if listed else "none was found in it"
    hint = suggestion(bare, [full.rpartition("::")[2] for full in by_name])
    raise CompileError(f"no __global__ function has this name; {listing}{hint}")
