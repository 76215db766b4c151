"""Takes the device code of one kernel out of a whole CUDA file, for either device."""

import itertools
import re
from collections.abc import Mapping
from typing import NamedTuple

from ....errors import CompileError
from ....jobs.launches import KernelSource
from .. import headers
from .brackets import PairedTokens
from .declarations import Declaration, DeclarationReader
from .includes import IncludeFinder
from .kernel_choice import KernelChoice
from .libraries import BUILD_MACROS, include_lines
from .preprocessor import JoinedSource, Preprocessor
from .rewriting import rewritten
from .selection import KernelNeeds
from .simulated import simulator_edits
from .target import CompileTarget, gpu_target
from .tokens import Token, is_name, words

__all__ = ["CompileTarget", "DeviceCode", "device_code", "gpu_target"]

# Macros with which a source configures NVIDIA's headers, and which must come before those.
_SWITCH = re.compile(r"(__)?CUDA_NO_\w+")


class DeviceCode(NamedTuple):
    """What to compile, and what helps to explain a failure to."""

    text: str
    names: frozenset[str]
    """Every name in it, with macros expanded."""
    kernels: list[str]
    """The full names of the source's kernels that have the bare name asked for."""
    overloads: list[str]
    """Where each kernel that the name may mean is defined. The text has one of them."""
    left_out: list[str]
    """The includes that were not found."""
    host_only: Mapping[str, str]
    """Names in it that only the host's side declares, and where."""


def device_code(program: KernelSource, target: CompileTarget, overload: int = 0) -> DeviceCode:
    """The kernel and all that it uses, with every line where it was. Raises `CompileError`."""
    try:
        return _extract(program, target, overload)
    except RecursionError:
        raise CompileError("the source's macros or scopes are nested too deeply") from None


def _extract(program: KernelSource, target: CompileTarget, overload: int) -> DeviceCode:
    finder = IncludeFinder(dict(program.headers), target.cub_version)
    preprocessor = _preprocessed(program, target, finder)
    joined, macros = preprocessor.joined, preprocessor.macros
    tokens = PairedTokens(joined)
    reader = DeclarationReader(tokens)
    needs = KernelNeeds(tokens.texts, reader, bool(finder.left_out))
    name = [token.text for token in macros.expand(map(Token, words(program.name)))]
    _check_semicolons(joined, tokens, reader.declarations)
    choice = KernelChoice(needs.kernels, name, tokens.texts)
    gone = needs.unneeded(choice.declarations(overload), name)
    includes = _includes(finder, preprocessor, needs.used - needs.declared, target)
    text = rewritten(joined, gone, _edits(joined, tokens, reader.declarations, gone, target))
    return DeviceCode(
        headers.located(includes, "includes") + text,
        frozenset(needs.used),
        choice.full_names,
        [joined.place(each.start) for each in choice.overloads],
        finder.left_out,
        {name: joined.place(each.start) for name, each in needs.host_only().items()},
    )


def _preprocessed(
    program: KernelSource, target: CompileTarget, finder: IncludeFinder
) -> Preprocessor:
    preprocessor = Preprocessor(finder)
    preprocessor.assume(target.definitions(program.options.standard) + headers.text("standard.h"))
    preprocessor.assume(BUILD_MACROS)
    preprocessor.read(program.options.macros, "options")
    preprocessor.read(program.source, headers.FILE_NAME)
    return preprocessor


def _check_semicolons(joined: JoinedSource, tokens: PairedTokens, outer: list[Declaration]) -> None:
    """A declaration that lacks its semicolon would take the kernel after it along."""
    for each in outer:
        at = each.head_end
        while at < each.end:
            if tokens.texts[at] == "__global__":
                raise CompileError(f"{joined.place(at)}: error: expected a ';' before this kernel")
            at = tokens.after(at)


def _includes(
    finder: IncludeFinder, preprocessor: Preprocessor, used: set[str], target: CompileTarget
) -> str:
    switches = [f"#define {name}\n" for name in preprocessor.macros if _SWITCH.fullmatch(name)]
    implied = bool(finder.left_out or finder.nvidia)
    lines = include_lines(finder.nvidia, used, target, implied=implied)
    return "".join(switches) + lines + BUILD_MACROS


def _edits(
    joined: JoinedSource,
    tokens: PairedTokens,
    outer: list[Declaration],
    gone: list[Declaration],
    target: CompileTarget,
) -> dict[int, str]:
    dropped = {at for each in gone for at in range(each.start, each.end)}
    kept = [at for at in range(tokens.count) if at not in dropped]
    texts = tokens.texts
    edits = {at: "" for at in kept if texts[at] == "register" or _repeats_inline(texts, at)}
    if target.simulated:
        staying = [each for each in outer if each.start not in dropped]
        return edits | simulator_edits(joined, tokens, kept, staying)
    # NVRTC refuses __host__ by itself, which a constexpr function may have.
    return edits | {at: "" for at in kept if texts[at] == "__host__"}


def _repeats_inline(texts: list[str], at: int) -> bool:
    """Whether this is an `inline` beside a `__forceinline__`, which has one within it."""
    if texts[at] not in ("inline", "__inline__", "__inline"):
        return False
    sides = (reversed(texts[max(at - 8, 0) : at]), texts[at : at + 8])
    return any("__forceinline__" in itertools.takewhile(is_name, side) for side in sides)
