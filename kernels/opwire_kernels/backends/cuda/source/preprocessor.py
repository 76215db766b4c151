"""Joins a source and its headers into one text, and finds the tokens that a compiler will see.

The text keeps every macro and condition, so the compiler has the last word on them.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from ....errors import CompileError
from .conditions import holds
from .includes import IncludeFinder
from .macros import MacroTable
from .tokens import Token, check_count, lexemes, words

_DIRECTIVE = re.compile(r"[ \t]*#[ \t]*(\w*)(.*)", re.DOTALL)
_HEADER = r'\s*[<"]([^>"\n]+)[>"]'
_HAS_INCLUDE = re.compile(rf"\b__has_include\s*\({_HEADER}\s*\)")
_MAX_DEPTH = 100


@dataclass
class JoinedSource:
    pieces: list[str] = field(default_factory=list)
    """The text, lexeme by lexeme."""
    places: list[tuple[str, int]] = field(default_factory=list)
    """The file and the line of each piece."""
    tokens: list[Token] = field(default_factory=list)

    def place(self, position: int) -> str:
        """Where a token was written, as `file:line`."""
        return "{}:{}".format(*self.places[self.tokens[position].first])


@dataclass
class _Branch:
    active: bool
    settled: bool
    """Whether no later branch of this `#if` can be the one."""


class Preprocessor:
    """Reads files one after another, as parts of one unit."""

    def __init__(self, finder: IncludeFinder) -> None:
        self.macros = MacroTable()
        self.joined = JoinedSource()
        self._finder = finder
        self._once: set[str] = set()
        self._lexemes: dict[str, list[tuple[str | None, str]]] = {}

    def assume(self, text: str) -> None:
        """Learns the macros of text that the compiler gets in another way."""
        joined, self.joined = self.joined, JoinedSource()
        self.read(text, "")
        self.joined = joined

    def read(self, text: str, file: str) -> None:
        self.joined.tokens += self.macros.expand(self._tokens(text, file, 0))

    def _tokens(self, text: str, file: str, depth: int) -> Iterator[Token]:
        branches, line = [_Branch(True, True)], 1
        if text not in self._lexemes:
            self._lexemes[text] = lexemes(text)
        check_count((len(self.joined.pieces) + len(self._lexemes[text])) // 2)
        self._add(f'\n#line 1 "{file}"\n', file, line)
        for kind, lexeme in self._lexemes[text]:
            at = self._add(lexeme, file, line)
            line += lexeme.count("\n")
            if kind == "token" and branches[-1].active:
                yield Token(lexeme, at, at)
            elif kind == "directive" and (header := self._obey(at, branches)):
                if depth == _MAX_DEPTH:
                    raise CompileError(f"{file}:{line}: error: includes are nested too deeply")
                yield from self._tokens(self._finder.text(header), header, depth + 1)
                self._add(f'\n#line {line} "{file}"\n', file, line)
        self._add("\n\n", file, line)

    def _add(self, piece: str, file: str, line: int) -> int:
        self.joined.pieces.append(piece)
        places = self.joined.places
        places.append(places[-1] if places and places[-1] == (file, line) else (file, line))
        return len(self.joined.pieces) - 1

    def _obey(self, at: int, branches: list[_Branch]) -> str | None:
        """Carries out a directive, and gives the header to read next, if there is one."""
        pieces, (file, _) = self.joined.pieces, self.joined.places[at]
        pieces[at] = _HAS_INCLUDE.sub(lambda m: str(int(self._finder.has(m[1], file))), pieces[at])
        name, rest = _DIRECTIVE.findall(pieces[at])[0]
        if name.startswith(("if", "el", "endif")):
            self._branch(name, rest, branches)
        elif not branches[-1].active:
            pass
        elif name == "define":
            self.macros.define(rest)
        elif name == "undef":
            self.macros.pop("".join(words(rest)), None)
        elif name == "pragma" and words(rest) == ["once"]:
            self._once.add(file)
            pieces[at] = blanked(pieces[at])
        elif name == "include" and (included := self._included(rest)):
            pieces[at] = blanked(pieces[at])
            header = self._finder.find(included, file)
            for definition in self._finder.definitions(included):
                self.macros.define(definition)
            return None if header in self._once else header
        return None

    def _included(self, rest: str) -> str | None:
        if not re.match(_HEADER, rest):
            rest = "".join(token.text for token in self.macros.expand(map(Token, words(rest))))
        match = re.match(_HEADER, rest)
        return match[1] if match else None

    def _branch(self, name: str, condition: str, branches: list[_Branch]) -> None:
        if name.startswith("if"):
            branches.append(_Branch(False, not branches[-1].active))
        if len(branches) == 1:
            return
        branch = branches[-1]
        if name == "endif":
            branches.pop()
            return
        if name.endswith("def"):
            condition = f"{'!' * name.endswith('ndef')}defined {condition}"
        branch.active = not branch.settled and (name == "else" or holds(condition, self.macros))
        branch.settled |= branch.active


def blanked(piece: str) -> str:
    """What takes the place of a piece that is left out, so that lines keep their numbers."""
    return " " + "\n" * piece.count("\n")
