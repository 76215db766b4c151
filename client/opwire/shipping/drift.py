"""A server imports a file afresh, so it would not see a setting that the caller has changed."""

import ast
import contextlib
import sys
from collections.abc import Mapping
from pathlib import Path

from opwire_kernels.errors import InvalidArgument

from .names import own_file


def changed_here(name: str, file: str) -> InvalidArgument:
    return InvalidArgument(
        f"validate: {name} is changed after {file} has set it, and a server, which imports that "
        "file afresh, would judge the old value; pass the value among the inputs, or as a dim"
    )


def check_constants(sources: Mapping[Path, bytes]) -> None:
    """Raises if an imported module no longer has a number or a text that its source gives it."""
    for module in list(sys.modules.values()):
        if (file := own_file(module)) and file in sources:
            with contextlib.suppress(SyntaxError, ValueError):
                for name, value in _constants(ast.parse(sources[file])).items():
                    now = vars(module).get(name, value)
                    if type(now) is not type(value) or now != value:
                        raise changed_here(name, file.name)


def _constants(tree: ast.Module) -> dict[str, object]:
    """The names that the file sets to a literal, and never sets again."""
    nodes = list(ast.walk(tree))
    stores = [x.id for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)]
    stores += [x.asname or x.name for x in nodes if isinstance(x, ast.alias)]
    found: dict[str, object] = {}
    for statement in tree.body:
        match statement:
            case ast.Assign([ast.Name(name)], ast.Constant(value)) | ast.AnnAssign(
                ast.Name(name), _, ast.Constant(value)
            ) if value is not None and stores.count(name) == 1:
                found[name] = value
    return found
