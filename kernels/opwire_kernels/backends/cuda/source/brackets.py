"""The tokens of a unit, with the brackets paired."""

import functools
import itertools
from collections.abc import Container

from ....errors import CompileError
from .preprocessor import JoinedSource
from .tokens import is_name

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_NAMES = {"(": "parenthesis", ")": "parenthesis", "[": "bracket", "]": "bracket"}
_ANGLES = {"<": 1, ">": -1, ">>": -2}
_MOST_IN_ANGLES = 1000
_INTEGER_TYPES = {"int", "unsigned", "long", "size_t", "int32_t", "uint32_t", "int64_t", "auto"}


class PairedTokens:
    """Raises `CompileError` for a bracket that has no partner."""

    def __init__(self, joined: JoinedSource) -> None:
        self.count = len(joined.tokens)
        self.texts = [token.text for token in joined.tokens] + ["", "", ""]
        """With blanks after the end, so that looking ahead, or behind the start, is safe."""
        self._partners: dict[int, int] = {}
        opened: list[int] = []
        for at, text in enumerate(self.texts):
            if text in _CLOSERS:
                opened.append(at)
            elif text in (")", "]", "}"):
                if not opened or _CLOSERS[self.texts[opened[-1]]] != text:
                    stray = not opened or self.texts[opened[-1]] == "{"
                    raise self._unpaired(joined, at if stray else opened[-1])
                self._partners[opened.pop()] = at
        if opened:
            raise self._unpaired(joined, opened[-1])

    def _unpaired(self, joined: JoinedSource, at: int) -> CompileError:
        text = self.texts[at]
        fault = "is never closed" if text in _CLOSERS else "closes nothing"
        return CompileError(f"{joined.place(at)}: error: this {_NAMES.get(text, 'brace')} {fault}")

    def after(self, at: int) -> int:
        """The position after a token, or after the brackets that it opens."""
        return self._partners.get(at, at) + 1

    def after_angles(self, at: int) -> int:
        """The position after the template arguments that start at `at`, if any do."""
        if self.texts[at] != "<":
            return at
        # If they never close, one of the signs was a comparison, as in `enable_if_t<N < 4>`.
        return self._closing(at, set()) or self._closing(at, self._integers) or at + 1

    def _closing(self, at: int, values: Container[str]) -> int | None:
        texts, depth = self.texts, 0
        for _ in range(_MOST_IN_ANGLES):
            text, before = texts[at], texts[at - 1]
            if text in ("", ";", "}") or (text == "{" and texts[at + 1] != "}"):
                break
            if text != "<" or not depth or (is_name(before) and before not in values):
                depth += _ANGLES.get(text, 0)
            at = self.after(at)
            if depth <= 0:
                return at
        return None

    @functools.cached_property
    def _integers(self) -> set[str]:
        pairs = itertools.pairwise(self.texts)
        return {name for before, name in pairs if before in _INTEGER_TYPES}
