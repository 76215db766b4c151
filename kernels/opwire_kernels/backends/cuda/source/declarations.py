"""Splits a unit into declarations, and finds what each declares, without knowing any types."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass, field

from .brackets import PairedTokens
from .tokens import is_name

ATTRIBUTES = {
    *("alignas", "__align__", "__builtin_align__", "__attribute__", "__declspec", "decltype"),
    *("__launch_bounds__", "__cluster_dims__", "__maxnreg__", "__block_size__", "noexcept"),
    *("requires", "explicit", "_Pragma", "typeof", "__typeof__"),
}
_CLASS_KEYS = {"struct", "class", "union", "enum"}
_AFTER_NAME = {"(", "[", "=", ";", ",", "{", ":", "final", "__attribute__", "__align__", "alignas"}
_FUNDAMENTAL = {"void", "bool", "char", "short", "int", "long", "float", "double", "unsigned"}


class Entity(enum.Enum):
    FUNCTION = enum.auto()
    VARIABLE = enum.auto()
    TYPE = enum.auto()
    ALIAS = enum.auto()
    USING_NAMESPACE = enum.auto()
    ASSERTION = enum.auto()
    UNUSABLE = enum.auto()
    """An explicit instantiation, or a call of a macro from a header that is left out."""


@dataclass(eq=False)
class Declaration:
    start: int
    scope: tuple[str, ...]
    """The namespaces around it."""
    entity: Entity = Entity.VARIABLE
    head_end: int = 0
    """Where its body or its initialiser starts."""
    end: int = 0
    names: list[str] = field(default_factory=list)
    owner: str = ""
    """The class or the namespace that a function's name is qualified with."""
    members: list["Declaration"] = field(default_factory=list)


class DeclarationReader:
    """Reads the declarations of all namespaces. The lines that open and close those are in none."""

    def __init__(self, tokens: PairedTokens) -> None:
        self._tokens, self._texts = tokens, tokens.texts
        self.namespaces: set[str] = set()
        self.declarations = list(self._scope(0, tokens.count, ()))

    def _scope(self, at: int, end: int, scope: tuple[str, ...]) -> Iterator[Declaration]:
        texts = self._texts
        while at < end:
            if texts[at] in ("public", "private", "protected") and texts[at + 1] == ":":
                at += 2
            elif (brace := self._opens_scope(at)) is not None:
                names = [x for x in texts[at:brace] if is_name(x)][1 + (texts[at] == "inline") :]
                self.namespaces.update(names)
                at = self._tokens.after(brace)
                yield from self._scope(brace + 1, at - 1, (*scope, *names))
            else:
                declaration = self._declaration(at, end, scope)
                at = declaration.end
                yield declaration

    def _opens_scope(self, at: int) -> int | None:
        """The brace of the namespace or the `extern "C"` block that starts here."""
        texts = self._texts
        if texts[at] == "extern" and texts[at + 1].startswith('"'):
            return at + 2 if texts[at + 2] == "{" else None
        if texts[at + (texts[at] == "inline")] != "namespace":
            return None
        while texts[at] not in ("{", "=", ";", "}", ""):
            at = self._tokens.after(at)
        return at if texts[at] == "{" else None

    def _declaration(self, start: int, limit: int, scope: tuple[str, ...]) -> Declaration:
        found = Declaration(start, scope)
        first, second = self._texts[start : start + 2]
        if cut := self._lone_macro_end(start):
            found.entity, found.head_end, found.end = Entity.UNUSABLE, cut, cut
            return found
        found.end = min(self._read(found, limit), limit)
        found.head_end = found.head_end or found.end
        if first == "static_assert":
            found.entity, found.names = Entity.ASSERTION, []
        elif (first, second) == ("using", "namespace"):
            found.entity, found.names = Entity.USING_NAMESPACE, []
        elif (first == "template" and second != "<") or (first, second) == ("extern", "template"):
            found.entity, found.names = Entity.UNUSABLE, []
        return found

    def _lone_macro_end(self, at: int) -> int | None:
        """The end of an unknown macro that stands between declarations with no semicolon."""
        texts = self._texts
        if not (is_name(texts[at]) and texts[at].isupper()):
            return None
        if texts[at + 1] != "(":
            starts_another = texts[at + 1] in ("template", "namespace", "using", "typedef")
            return at + 1 if starts_another or texts[at + 1] in _CLASS_KEYS else None
        end = self._tokens.after(at + 1)
        return end if is_name(texts[end]) and texts[end] != "noexcept" else None

    def _read(self, found: Declaration, limit: int) -> int:
        """Fills in what is declared, and gives the position after the declaration."""
        texts, at, key = self._texts, found.start, ""
        while at < limit and texts[at] != ";":
            text, following = texts[at], self._tokens.after(at)
            if text in ("typedef", "using", "namespace"):
                found.entity = Entity.ALIAS
            elif text in _CLASS_KEYS:
                key = key or text
            elif text in ATTRIBUTES and texts[following] == "(":
                following = self._tokens.after(following)
            elif text == "operator" and found.entity is not Entity.ALIAS:
                found.names.append(text)
                return self._function_end(found, self._skip(following + 1, "(", limit), limit)
            elif is_name(text):
                following = self._name(found, at)
                if found.entity is Entity.FUNCTION:
                    return self._function_end(found, following, limit)
            elif text == "(" and texts[at + 1] in ("*", "&"):
                found.names += filter(is_name, texts[at:following])
            elif text == "=":
                found.head_end = found.head_end or at
                following = self._skip(at, ",", limit)
            elif text == ":" and key:
                following = self._skip(at, "{", limit)
            elif text == "{" and key:
                self._type_body(found, key, at)
                key = ""
            at = following
        if key and found.entity is Entity.VARIABLE and texts[at - 2] in _CLASS_KEYS:
            found.entity = Entity.TYPE
        return at + 1

    def _name(self, found: Declaration, at: int) -> int:
        """Notes the name at `at` if it is being declared, and gives the position after it."""
        texts = self._texts
        following = self._tokens.after_angles(at + 1)
        is_pointer = texts[following] == "(" and texts[following + 1] in ("*", "&")
        is_attribute = texts[following : following + 2] == ["[", "["]
        if texts[following] == "::":
            found.owner = texts[at]
        elif texts[following] not in _AFTER_NAME or texts[following] in ATTRIBUTES:
            found.owner = ""
            if texts[following] in ATTRIBUTES and self._ends_declarator(following):
                found.names.append(texts[at])
        elif not (is_pointer or is_attribute or texts[at] in _FUNDAMENTAL):
            found.names.append(texts[at])
            if texts[following] == "(" and found.entity is not Entity.ALIAS:
                is_value = texts[following + 1][:1] in "0123456789.-\"'"
                found.entity = Entity.VARIABLE if is_value else Entity.FUNCTION
        return following

    def _ends_declarator(self, attribute: int) -> bool:
        return self._texts[self._tokens.after(attribute + 1)] in (";", "=", ",")

    def _skip(self, at: int, stop: str, limit: int) -> int:
        """The position of the next `stop` or semicolon that is in no brackets."""
        while at < limit and self._texts[at] not in (stop, ";"):
            is_template = stop == "," and self._texts[at] == "<" and is_name(self._texts[at - 1])
            at = self._tokens.after_angles(at) if is_template else self._tokens.after(at)
        return at

    def _function_end(self, found: Declaration, parameters: int, limit: int) -> int:
        texts, at = self._texts, parameters
        found.entity = Entity.FUNCTION
        while (at := self._skip(at, "{", limit)) < limit and texts[at] == "{":
            found.head_end = found.head_end or at
            at = self._tokens.after(at)
            # Other braces hold a member's initial value, or are part of a type.
            if texts[at] not in (",", "{", ">", ">>", "catch"):
                return at + (texts[at] == ";")
        return at + 1

    def _type_body(self, found: Declaration, key: str, brace: int) -> None:
        texts, end = self._texts, self._tokens.after(brace) - 1
        found.entity, found.head_end = Entity.TYPE, brace
        if key != "enum":
            found.members = list(self._scope(brace + 1, end, found.scope))
        elif {"class", "struct"}.isdisjoint(texts[found.start : brace]):
            found.names += [texts[at] for at in range(brace, end) if texts[at - 1] in ("{", ",")]
