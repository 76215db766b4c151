"""Writes a joined source out again, with some tokens changed and every line in its place."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from .declarations import Declaration
from .preprocessor import JoinedSource, blanked
from .tokens import Token

_LASTING_DIRECTIVE = re.compile(r"\s*#(?!\s*pragma\s+(?!pack|push_macro|pop_macro))")


def rewritten(joined: JoinedSource, gone: Iterable[Declaration], edits: Mapping[int, str]) -> str:
    """The text without the declarations `gone`. `edits` has new text for tokens, by position."""
    pieces, tokens, changes = list(joined.pieces), joined.tokens, dict(edits)
    for declaration in gone:
        changes |= dict.fromkeys(range(declaration.start, declaration.end), "")
        for at in range(tokens[declaration.start].first, tokens[declaration.end - 1].last):
            # With what a condition hides, in case the compiler decides that one otherwise.
            if not _LASTING_DIRECTIVE.match(pieces[at]):
                pieces[at] = blanked(pieces[at])
    for group in _written_together(tokens):
        if any(at in changes for at in group):
            span = range(tokens[group.start].first, max(tokens[at].last for at in group) + 1)
            _replace(pieces, span, [changes.get(at, tokens[at].text) for at in group])
    return "".join(pieces)


def _written_together(tokens: Sequence[Token]) -> Iterator[range]:
    """Each token by itself, but those from one use of a macro together."""
    start, reach = 0, -1
    for at, token in enumerate(tokens):
        if token.first > reach and at:
            yield range(start, at)
            start = at
        reach = max(reach, token.last)
    yield range(start, len(tokens))


def _replace(pieces: list[str], span: range, texts: Iterable[str]) -> None:
    for at in span:
        # A directive may stand among a macro's arguments.
        if not pieces[at].lstrip().startswith("#") and not pieces[at].isspace():
            pieces[at] = blanked(pieces[at])
    pieces[span.start] = " ".join(filter(None, texts)) + pieces[span.start]
