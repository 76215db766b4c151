"""A script or a test file that calls `validate` may also define the kernel, and so has to travel.

Importing it whole would run that call again on the server. So it travels without the statement
that is running, those after it, and those that use opwire or pytest, unless the kernel needs them.
"""

import ast
import importlib.util
import io
import symtable
import sys
import tokenize
import traceback
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from .names import unnamed

_CALLERS_TOOLS = {"opwire", "pytest"}


class _Statement(NamedTuple):
    node: ast.stmt
    binds: set[str]
    uses: set[str]


def calling_files() -> dict[Path, int | None]:
    """The files on the call stack, each with the line at which its top level runs, if it does."""
    found: dict[Path, int | None] = {}
    for frame, line in traceback.walk_stack(sys._getframe()):
        file = Path(frame.f_code.co_filename).resolve()
        found[file] = line if frame.f_code.co_name == "<module>" else found.get(file)
    return found


def without_the_calls(source: bytes, running: int | None, needed: Collection[str]) -> bytes:
    """`source`, with `pass` for each statement that stays behind. Lines keep their numbers."""
    text = importlib.util.decode_source(source)
    statements = list(map(_statement, ast.parse(text).body))
    done = [x for x in statements if running is None or (x.node.end_lineno or 0) < running]
    for calling in statements[len(done) :][:1]:
        for name in sorted(calling.binds.intersection(needed)):
            raise unnamed(f"name {name}", "is set inside the statement that calls validate")
    left_out = _using_tools(done) - _behind(done, needed)
    lines = text.encode().split(b"\n")
    for at, statement in reversed(list(enumerate(statements))):
        if at in left_out or at >= len(done):
            _blank(lines, statement.node)
    encoding, _ = tokenize.detect_encoding(io.BytesIO(source).readline)
    return b"\n".join(lines).decode().encode(encoding)


def _statement(node: ast.stmt) -> _Statement:
    table = symtable.symtable(ast.unparse(node), "", "exec")
    binds = {x.get_name() for x in table.get_symbols() if x.is_assigned() or x.is_imported()}
    return _Statement(node, binds, set(_globals_used(table)))


def _globals_used(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (x.get_name() for x in table.get_symbols() if x.is_global() and x.is_referenced())
    for child in table.get_children():
        yield from _globals_used(child)


def _using_tools(statements: Sequence[_Statement]) -> set[int]:
    """The statements that import opwire or pytest, or use what such a statement has made."""
    found = {at for at, each in enumerate(statements) if _imports_a_tool(each.node)}
    while True:
        names = set[str]().union(*(statements[at].binds for at in found))
        more = {at for at, each in enumerate(statements) if each.uses & names} - found
        if not more:
            return found
        found |= more


def _imports_a_tool(node: ast.stmt) -> bool:
    if isinstance(node, ast.ImportFrom):
        return not node.level and str(node.module).partition(".")[0] in _CALLERS_TOOLS
    names = node.names if isinstance(node, ast.Import) else []
    return bool(names) and all(x.name.partition(".")[0] in _CALLERS_TOOLS for x in names)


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
