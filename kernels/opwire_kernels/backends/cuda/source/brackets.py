"""The tokens of a unit, with the brackets paired."""

from ....errors import CompileError
from .preprocessor import JoinedSource

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_NAMES = {"(": "parenthesis", ")": "parenthesis", "[": "bracket", "]": "bracket"}
_ANGLES = {"<": 1, ">": -1, ">>": -2}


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
        depth, end = 0, at + 1
        for _ in range(1000):
            text = self.texts[at]
            if text in ("", ";", "}") or (text == "{" and self.texts[at + 1] != "}"):
                break
            depth += _ANGLES.get(text, 0)
            at = self.after(at)
            if depth <= 0:
                return at
            if text in (">", ">>"):
                end = at
        # One of the signs was a comparison.
        return end
