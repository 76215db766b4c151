"""What the simulator's compiler cannot see for itself, since it knows nothing of CUDA."""

from collections.abc import Sequence

from ....errors import CompileError
from .brackets import PairedTokens
from .preprocessor import JoinedSource

_ASSEMBLY = {"asm", "__asm", "__asm__"}
_VOLATILE = {"volatile", "__volatile", "__volatile__"}


def without_assembly(tokens: PairedTokens, kept: Sequence[int]) -> dict[int, str]:
    """Edits that make each `asm` statement an error if it is reached, unless it is empty."""
    texts = tokens.texts
    edits: dict[int, str] = {}
    for at in kept:
        opening = at + 1 + (texts[at + 1] in _VOLATILE)
        if texts[at] in _ASSEMBLY and texts[opening] == "(":
            is_empty = texts[opening + 1] == '""' and not texts[opening + 2].startswith('"')
            edits |= dict.fromkeys(range(at, tokens.after(opening)), "")
            edits[at] = "(void)0" if is_empty else "opwire_sim_inline_ptx()"
    return edits


def check_qualifiers(joined: JoinedSource, tokens: PairedTokens, kept: Sequence[int]) -> None:
    """Refuses the uses of CUDA's qualifiers that NVRTC refuses."""
    for at in kept:
        check = _CHECKS.get(tokens.texts[at])
        if check and (fault := check(tokens, at)):
            raise CompileError(f"{joined.place(at)}: error: {fault}")


def _shared_fault(tokens: PairedTokens, at: int) -> str | None:
    texts, in_type = tokens.texts, False
    while texts[at] not in (";", ")", "}", ""):
        if texts[at] == "=" or (texts[at] == "{" and not in_type):
            return "a __shared__ variable cannot have an initialiser"
        in_type = texts[at] in ("struct", "union", "class") or (in_type and texts[at] != "{")
        at = tokens.after_angles(at) if texts[at] == "<" else tokens.after(at)
    return None


def _launch_fault(tokens: PairedTokens, at: int) -> str:
    return "device code cannot launch a kernel here: there is no dynamic parallelism"


_CHECKS = {"__shared__": _shared_fault, "<<<": _launch_fault}
