"""C's macros, and their expansion."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .tokens import Token, check_count, words

_DEFINITION = re.compile(r"(?:\s|\\\n)*(\w+)(?:\(([^)]*)\))?(.*)", re.DOTALL)
_REST = "__VA_ARGS__"


class Macro(NamedTuple):
    parameters: list[str] | None
    body: list[str]
    variadic: bool = False


class MacroTable(dict[str, Macro]):
    """The macros that are defined, by name."""

    def __init__(self) -> None:
        super().__init__()
        self._made = 0

    def define(self, definition: str) -> None:
        """Takes what follows `#define`. A malformed one is left for the compiler to report."""
        if not (match := _DEFINITION.fullmatch(definition)):
            return
        name, listed, body = match.groups()
        if listed is None:
            self[name] = Macro(None, words(body))
            return
        parameters = [" ".join(re.findall(r"\w+", each)) or _REST for each in listed.split(",")]
        self[name] = Macro(parameters if listed.strip() else [], words(body), "..." in listed)

    def expand(self, tokens: Iterable[Token]) -> Iterator[Token]:
        """Reads `tokens` only as far as it must, so directives among them take effect in time."""
        stream = _TokenStream(tokens)
        while token := stream.take():
            macro = None if token.text in token.hidden else self.get(token.text)
            if macro and (made := self._call(token, macro, stream)) is not None:
                self._charge(1 + sum(1 + len(each.text) // 16 for each in made))
                stream.put_back(made)
            else:
                yield token

    def _charge(self, tokens: int) -> None:
        """Bounds the work, since a few lines of macros can expand without end."""
        self._made += tokens
        check_count(self._made)

    def _call(self, name: Token, macro: Macro, stream: "_TokenStream") -> list[Token] | None:
        end, arguments = name, {}
        if macro.parameters is not None:
            if not (call := stream.take_parenthesised()):
                return None
            end, arguments = call[-1], _bind(macro, call[1:-1])
        hidden = name.hidden & end.hidden | {name.text}
        made = self._substitute(_without_options(macro.body, arguments), arguments)
        return [
            Token(each.text, name.first, end.last, each.hidden | hidden if each.hidden else hidden)
            for each in made
            if each.text
        ]

    def _substitute(self, body: list[str], arguments: dict[str, list[Token]]) -> list[Token]:
        made: list[Token] = []
        for before, word, after in zip(["", *body], body, [*body[1:], ""], strict=False):
            if word == "##" or (word == "#" and after in arguments):
                continue
            tokens = arguments.get(word, [Token(word)])
            if before == "#" and word in arguments:
                tokens = [_quoted(tokens)]
            elif "##" in (before, after):
                tokens = tokens or [Token("")]
            elif word in arguments:
                tokens = list(self.expand(tokens))
            if before == "##" and made:
                tokens = [*_pasted(made.pop(), tokens[0], word in arguments), *tokens[1:]]
            made += tokens
            check_count(len(made))
        return made


class _TokenStream:
    def __init__(self, tokens: Iterable[Token]) -> None:
        self._rest = iter(tokens)
        self._ahead: list[Token] = []
        self._unclosed = False
        """Whether a search has reached the end, so that it is not made for every later macro."""

    def take(self) -> Token | None:
        return self._ahead.pop() if self._ahead else next(self._rest, None)

    def put_back(self, tokens: list[Token]) -> None:
        self._ahead += reversed(tokens)

    def take_parenthesised(self) -> list[Token]:
        """A whole `(...)`, if one comes next."""
        if self._unclosed:
            return []
        taken, depth = [], 0
        while token := self.take():
            taken.append(token)
            depth += (token.text == "(") - (token.text == ")")
            if depth <= 0:
                break
        if len(taken) > 1 and not depth:
            return taken
        self._unclosed = depth > 0
        self.put_back(taken)
        return []


def _bind(macro: Macro, tokens: list[Token]) -> dict[str, list[Token]]:
    parameters = macro.parameters or []
    values: list[list[Token]] = [[]]
    depth = 0
    for token in tokens:
        depth += (token.text == "(") - (token.text == ")")
        in_rest = macro.variadic and len(values) == len(parameters)
        if token.text == "," and not depth and not in_rest:
            values.append([])
        else:
            values[-1].append(token)
    return {name: values[at] if at < len(values) else [] for at, name in enumerate(parameters)}


def _without_options(body: list[str], arguments: dict[str, list[Token]]) -> list[str]:
    """`body`, with each `__VA_OPT__(...)` decided."""
    if "__VA_OPT__" not in body:
        return body
    stream, decided = _TokenStream(map(Token, body)), []
    while token := stream.take():
        if token.text != "__VA_OPT__":
            decided.append(token.text)
        elif (option := stream.take_parenthesised()) and arguments.get(_REST):
            decided += [each.text for each in option[1:-1]]
    return decided


def _quoted(tokens: list[Token]) -> Token:
    text = re.sub(r"\B | \B", "", " ".join(token.text for token in tokens))
    return Token('"{}"'.format(re.sub(r'["\\]', r"\\\g<0>", text)))


def _pasted(left: Token, right: Token, is_argument: bool) -> list[Token]:
    if left.text == "," and is_argument:
        # GNU's `, ## __VA_ARGS__` has its comma only if there are arguments.
        return [left, right] if right.text else []
    return [Token(left.text + right.text)]
