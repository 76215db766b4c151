"""What the simulator's compiler cannot see for itself, since it knows nothing of CUDA."""

import re
from collections.abc import Sequence

from ....errors import CompileError
from .brackets import PairedTokens
from .declarations import ATTRIBUTES, Declaration, Entity
from .preprocessor import JoinedSource
from .tokens import is_name

_OF_THE_HOST = re.compile(
    r"__builtin_(popcount|clz|ctz|ffs|parity|bswap|sqrt|prefetch)\w*|_Float16|__fp16"
)
_ASSEMBLY = {"asm", "__asm", "__asm__"}
_VOLATILE = {"volatile", "__volatile", "__volatile__"}


def simulator_edits(
    joined: JoinedSource, tokens: PairedTokens, kept: Sequence[int], outer: Sequence[Declaration]
) -> dict[int, str]:
    """New text for tokens. `kept` are the positions that stay, and `outer` the declarations."""
    _refuse_as_nvrtc(joined, tokens, kept)
    _refuse_local_constants(joined, tokens.texts, outer)
    edits = _with_free_addresses(tokens, kept) | _with_constant_starts(tokens, outer)
    return edits | _without_assembly(tokens, kept)


def _with_free_addresses(tokens: PairedTokens, kept: Sequence[int]) -> dict[int, str]:
    """Edits that spare `p = &a[i];` the check of `i`, since the thread may never use `p`."""
    texts = tokens.texts
    edits: dict[int, str] = {}
    for at in kept:
        if texts[at - 2 : at] == ["=", "&"] and is_name(texts[at]) and texts[at + 1] == "[":
            last = at + 1
            while texts[tokens.after(last)] == "[":
                last = tokens.after(last)
            edits |= {at: f"opwire_sim_unbounded({texts[at]}", last: ")["}
    return edits


def _without_assembly(tokens: PairedTokens, kept: Sequence[int]) -> dict[int, str]:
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


def _with_constant_starts(tokens: PairedTokens, kept: Sequence[Declaration]) -> dict[int, str]:
    """Edits that refuse a device's variable whose first value would take code to compute."""
    texts = tokens.texts
    edits: dict[int, str] = {}
    for each in kept:
        if each.entity is Entity.VARIABLE and texts[each.head_end] == "=":
            head = range(each.start, each.head_end)
            marks = [at for at in head if texts[at] in ("__device__", "__constant__")]
            if "constexpr" not in texts[head.start : head.stop]:
                edits.update(dict.fromkeys(marks[:1], "OPWIRE_SIM_CONSTANT_START"))
    return edits


def _refuse_as_nvrtc(joined: JoinedSource, tokens: PairedTokens, kept: Sequence[int]) -> None:
    """Refuses what NVRTC refuses and the host's compiler would take."""
    for at in kept:
        if fault := _fault(tokens, at):
            raise CompileError(f"does not compile\n{joined.place(at)}: error: {fault}")


def _fault(tokens: PairedTokens, at: int) -> str | None:
    texts, text = tokens.texts, tokens.texts[at]
    if text == "__shared__" and _has_initialiser(tokens, at):
        return "a __shared__ variable cannot have an initialiser"
    if text == "<<<":
        return "device code cannot launch a kernel here: there is no dynamic parallelism"
    if text == "(" and texts[at + 1] == "{" and texts[tokens.after(at + 1) - 2] == ";":
        return "NVRTC has no statement expressions"
    if _OF_THE_HOST.fullmatch(text):
        return f"NVRTC has no {text}"
    return None


def _refuse_local_constants(
    joined: JoinedSource, texts: Sequence[str], kept: Sequence[Declaration]
) -> None:
    for function in (each for each in kept if each.entity is Entity.FUNCTION):
        for at in range(function.head_end, function.end):
            lasting = not {"static", "extern"}.isdisjoint(texts[at - 2 : at + 3])
            if texts[at] == "__constant__" and not lasting:
                raise CompileError(
                    f"does not compile\n{joined.place(at)}: error: a __constant__ variable in a "
                    "function must be static"
                )


def _has_initialiser(tokens: PairedTokens, at: int) -> bool:
    texts, in_type = tokens.texts, False
    while texts[at] not in (";", ")", "}", ""):
        called = is_name(texts[at - 1]) and texts[at - 1] not in ATTRIBUTES
        if texts[at] == "=" or (texts[at] == "{" and not in_type):
            return True
        if texts[at] == "(" and called and texts[at + 1][:1].isdigit():
            return True
        in_type = texts[at] in ("struct", "union", "class") or (in_type and texts[at] != "{")
        at = tokens.after_angles(at) if texts[at] == "<" else tokens.after(at)
    return False
