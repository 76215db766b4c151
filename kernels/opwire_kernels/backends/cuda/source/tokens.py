"""Cuts C++ text into lexemes, and names the tokens that are left when macros are expanded."""

import itertools
import re
from typing import NamedTuple

from ....errors import CompileError

MAX_TOKENS = 2_000_000

# No pattern can fail after it has read far, so the time is linear in the text.
_COMMENT = r"//(?:\\\n|[^\n])*+|/\*.*?(?:\*/|\Z)"
_LITERAL = r""""(?:\\.|[^"\\\n])*+"?|'(?:\\.|[^'\\\n])*+'?"""
_WORD = r"\.?\d(?:[eEpP][+-]|'\w|[\w.])*+|[\w$]++"
_TOKEN = (
    rf'(?:u8|[uUL])?R"(?P<fence>[^\s()\\]{{0,16}})\(.*?(?:\)(?P=fence)"|\Z)|{_LITERAL}|{_WORD}'
    r"|<<<|\.\.\.|::|->|\#\#|\+\+|--|&&|\|\||(?:<<|>>|[-+*/%&|^!=<>])=?|."
)
_DIRECTIVE = rf"^[ \t]*+\#(?:\\\n|{_COMMENT}|{_LITERAL}|{_WORD}|[^\n])*+"
_GAP = rf"\n|[^\S\n]++|\\\n|{_COMMENT}"
_LEXEME = re.compile(
    f"(?P<directive>{_DIRECTIVE})|(?P<gap>{_GAP})|(?P<token>{_TOKEN})", re.DOTALL | re.MULTILINE
)


class Token(NamedTuple):
    """A token of the program. One that a macro made spans the macro's whole use."""

    text: str
    first: int = 0
    """The first of the lexemes that it came from."""
    last: int = 0
    hidden: frozenset[str] = frozenset()
    """The macros that made it, which it must not call again."""


def lexemes(text: str) -> list[tuple[str | None, str]]:
    """All of `text`, in pieces: each is a `directive`, a `gap` or a `token`."""
    matches = itertools.islice(_LEXEME.finditer(text), 2 * MAX_TOKENS + 1)
    found = [(match.lastgroup, match[0]) for match in matches]
    check_count(len(found) // 2)
    return found


def words(text: str) -> list[str]:
    """The tokens of part of a line."""
    return [lexeme for kind, lexeme in lexemes(f";{text}") if kind == "token"][1:]


def is_name(text: str) -> bool:
    return text.isidentifier()


def check_count(tokens: int) -> None:
    if tokens >= MAX_TOKENS:
        raise CompileError(
            f"the source is too large: with its headers and macros, it has over {MAX_TOKENS:,} "
            "tokens"
        )
