"""The value of the condition of an `#if`."""

import operator
import re
from collections.abc import Callable

from .macros import MacroTable
from .tokens import Token, is_name, words

_LEVELS: list[dict[str, Callable[[int, int], int]]] = [
    {"||": lambda a, b: bool(a or b)},
    {"&&": lambda a, b: bool(a and b)},
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge},
    {"<<": lambda a, b: a << b % 64, ">>": lambda a, b: a >> b % 64},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": lambda a, b: b and a // b, "%": lambda a, b: b and a % b},
]
_BINARY = {sign: (level, f) for level, signs in enumerate(_LEVELS) for sign, f in signs.items()}
_UNARY: dict[str, Callable[[int], int]] = {
    "!": operator.not_,
    "-": operator.neg,
    "+": operator.pos,
    "~": operator.invert,
}
_SPELT_OUT = {"and": "&&", "or": "||", "not": "!", "true": "1"}
_DEFINED = re.compile(r"\bdefined (?:\( (\w+) \)|(\w+))")


def holds(condition: str, macros: MacroTable) -> bool:
    """False also for a malformed condition, which the compiler will report."""

    def decided(texts: list[str]) -> list[str]:
        return words(_DEFINED.sub(lambda m: str(int((m[1] or m[2]) in macros)), " ".join(texts)))

    expanded = [token.text for token in macros.expand(map(Token, decided(words(condition))))]
    rest = ["", *(_SPELT_OUT.get(word, word) for word in reversed(decided(expanded)))]
    try:
        return bool(_choice(rest))
    except (ValueError, IndexError):
        return False


def _choice(rest: list[str]) -> int:
    """Takes an expression from the end of `rest`, which holds the words in reverse."""
    value = _binary(rest, 0)
    if rest[-1] != "?":
        return value
    _, yes, _, no = rest.pop(), _choice(rest), rest.pop(), _choice(rest)
    return yes if value else no


def _binary(rest: list[str], least_level: int) -> int:
    value = _operand(rest)
    while rest[-1] in _BINARY and _BINARY[rest[-1]][0] >= least_level:
        level, apply = _BINARY[rest.pop()]
        value = (apply(value, _binary(rest, level + 1)) + 2**64) % 2**65 - 2**64
    return value


def _operand(rest: list[str]) -> int:
    word = rest.pop()
    if word in _UNARY:
        return _UNARY[word](_operand(rest))
    if word == "(":
        value, _ = _choice(rest), rest.pop()
        return value
    if is_name(word):
        # An unknown name is 0, and so is a question to the compiler such as __has_builtin(x).
        if rest[-1] == "(":
            while rest.pop() != ")":
                pass
        return 0
    if len(word) == 3 and word[0] == "'":
        return ord(word[1])
    digits = word.replace("'", "").rstrip("uUlL")
    return int(digits, 8 if digits.isdigit() and digits[0] == "0" else 0)
