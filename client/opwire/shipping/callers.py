"""A script or a test file that calls `validate` may also define the kernel, and so has to travel.

Importing it whole would run that call again on the server. So it travels without the statement
that is running, those after it, and those that use opwire or pytest, unless the kernel needs them.
"""

import ast
import contextlib
import importlib.util
import io
import symtable
import sys
import tokenize
import traceback
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from opwire_judge.imports import NEVER_LOCAL, is_local

from .drift import changed_here
from .names import unnamed

_CALLERS_TOOLS = frozenset(["opwire", "pytest"])


class _Statement(NamedTuple):
    node: ast.stmt
    binds: set[str]
    uses: set[str]
    changes: set[str]
    """The global names that it, or a function in it, may give another value or another item."""


class Callers:
    """The user's files on the call stack."""

    def __init__(self) -> None:
        self._running: dict[Path, int | None] = {}
        """Each has the line at which its top level runs, if it does."""
        self._tools = set(_CALLERS_TOOLS)
        for frame, line in traceback.walk_stack(sys._getframe()):
            name = str(frame.f_globals.get("__name__"))
            file = Path(frame.f_code.co_filename).resolve()
            if is_local(file) and name.partition(".")[0] not in NEVER_LOCAL and file.is_file():
                is_top = frame.f_code.co_name == "<module>"
                self._running[file] = line if is_top else self._running.get(file)
                # A helper that calls `validate` is as good as opwire itself.
                self._tools.add(name)

    def trimmed(self, file: Path, source: bytes, needed: Collection[str]) -> bytes:
        # The server reports a file that cannot be parsed, with its line.
        with contextlib.suppress(SyntaxError, ValueError):
            if file in self._running:
                return without_the_calls(source, self._running[file], needed, self._tools)
        return source


def without_the_calls(
    source: bytes,
    running: int | None,
    needed: Collection[str],
    tools: Collection[str] = _CALLERS_TOOLS,
) -> bytes:
    """`source`, with `pass` for each statement that stays behind. Lines keep their numbers."""
    text = importlib.util.decode_source(source)
    statements = list(map(_statement, ast.parse(text).body))
    done = [x for x in statements if running is None or (x.node.end_lineno or 0) < running]
    calling = statements[len(done) :][:1]
    for name in sorted(name for each in calling for name in each.binds.intersection(needed)):
        raise unnamed(f"name {name}", "is set inside the statement that calls validate")
    kept = _behind(done, needed)
    left_out = _using_tools(done, tools) - kept
    used = set(needed).union(*(done[at].uses for at in kept))
    for statement in [*calling, *(done[at] for at in left_out)]:
        for name in sorted(statement.changes & used):
            raise changed_here(name, "its file")
    lines = text.encode().split(b"\n")
    for at, statement in reversed(list(enumerate(statements))):
        if at in left_out or at >= len(done):
            _blank(lines, statement.node)
    encoding, _ = tokenize.detect_encoding(io.BytesIO(source).readline)
    return b"\n".join(lines).decode().encode(encoding)


def _statement(node: ast.stmt) -> _Statement:
    table = symtable.symtable(ast.unparse(node), "", "exec")
    binds = {x.get_name() for x in table.get_symbols() if x.is_assigned() or x.is_imported()}
    uses, changes = set(_globals_used(table)), set(binds)
    for each in ast.walk(node):
        if isinstance(each, ast.Global):
            changes.update(each.names)
        elif isinstance(each, ast.Attribute | ast.Subscript) and isinstance(each.ctx, ast.Store):
            changes |= uses & {getattr(each.value, "id", "")}
    return _Statement(node, binds, uses, changes)


def _globals_used(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (x.get_name() for x in table.get_symbols() if x.is_global() and x.is_referenced())
    for child in table.get_children():
        yield from _globals_used(child)


def _using_tools(statements: Sequence[_Statement], tools: Collection[str]) -> set[int]:
    """The statements that import one of the tools, or use what such a statement has made."""
    found = {at for at, each in enumerate(statements) if _imports_a_tool(each.node, tools)}
    while True:
        names = set[str]().union(*(statements[at].binds for at in found))
        more = {at for at, each in enumerate(statements) if each.uses & names} - found
        if not more:
            return found
        found |= more


def _imports_a_tool(node: ast.stmt, tools: Collection[str]) -> bool:
    if not isinstance(node, ast.Import | ast.ImportFrom):
        return False
    package = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
    modules = [f"{package}{each.name}." for each in node.names]
    return all(module.startswith(tuple(f"{tool}." for tool in tools)) for module in modules)


def _behind(statements: Sequence[_Statement], needed: Collection[str]) -> set[int]:
    """The statements that make the `needed` names, and those that these need in turn."""
    names, found = set(needed), set[int]()
    while more := {at for at, each in enumerate(statements) if each.binds & names} - found:
        found |= more
        names = names.union(*(statements[at].uses for at in more))
    return found


def _blank(lines: list[bytes], node: ast.stmt) -> None:
    first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))) - 1
    last = (node.end_lineno or 0) - 1
    kept = lines[first][: node.col_offset] + b"pass" + lines[last][node.end_col_offset :]
    lines[first : last + 1] = [b""] * (last - first) + [kept]
