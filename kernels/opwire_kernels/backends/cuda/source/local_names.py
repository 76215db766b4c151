"""Finds where a function means its own variable, which hides any namesake outside it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from .declarations import Declaration
from .tokens import is_name

_NO_TYPE = {
    *("return", "else", "do", "case", "goto", "new", "delete", "throw", "sizeof", "operator"),
    *("and", "or", "not", "xor", "bitand", "bitor", "compl", "not_eq", "requires", "template"),
    *("struct", "class", "union", "enum", "typename", "typedef", "using", "namespace"),
    *("const", "volatile", "static", "extern", "inline", "constexpr", "register", "mutable"),
    *("public", "protected", "private", "virtual", "friend"),
}
_AFTER_VARIABLE = {"=", ";", ",", ")", "(", "[", "{", ":"}


@dataclass
class _Scope:
    names: set[str] = field(default_factory=set)
    declaring: bool = False
    """Whether its current statement is a declaration, which a comma may continue."""


def local_uses(texts: Sequence[str], function: Declaration) -> Iterator[int]:
    """The positions of the names that are surely its parameters or its variables."""
    scopes = [_Scope()]
    for at in range(function.start, function.end):
        text = texts[at]
        if text in ("(", "[") or (text == "{" and texts[at - 1] != ")"):
            scopes.append(_Scope())
        elif text in ("]", "}") or (text == ")" and texts[at + 1] != "{"):
            # Parentheses that a block follows share their scope with it.
            scopes = scopes[:-1] or [_Scope()]
        elif text in (";", "{"):
            scopes[-1].declaring = False
        elif is_name(text) and texts[at - 1] != "::" and text not in function.names:
            if _declares(texts, at, scopes[-1].declaring):
                scopes[-1].names.add(text)
                scopes[-1].declaring = True
            if any(text in scope.names for scope in scopes):
                yield at


def _declares(texts: Sequence[str], at: int, continued: bool) -> bool:
    before, after = texts[at - 1], texts[at + 1]
    if before == ",":
        return continued and after == "="
    is_type = is_name(before) and before not in _NO_TYPE and not before.endswith("__")
    return is_type and after in _AFTER_VARIABLE
