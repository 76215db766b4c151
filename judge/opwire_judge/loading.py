"""Loads what a caller names as text: `module:name`, `file.py:name`, or a whole file."""

import ast
import functools
import hashlib
import importlib
import itertools
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from opwire_kernels.errors import InvalidArgument, brief, suggestion

from .imports import FoundImport, ImportWalk, folders_of, is_local, module_of
from .user_code import call_user, error_with_line


def is_bare_file(target: object) -> bool:
    return isinstance(target, str | os.PathLike) and str(target).strip().lower().endswith(".py")


def names_code(target: object) -> bool:
    """Whether it is a file, or something in a file or a module, and not an op's name."""
    return is_bare_file(target) or (isinstance(target, str) and ":" in target)


def split_target(target: str) -> tuple[str, str]:
    source, _, attribute = (part.strip() for part in target.rpartition(":"))
    if not source or not attribute:
        raise InvalidArgument(f"expected module:function, got {brief(target)}")
    return source, attribute


def load_named(target: str) -> Any:
    """What `module:name` names. The module may be given as a file's path."""
    source, attribute = split_target(target)
    if not is_bare_file(source):
        _search_first(Path.cwd())
    module = load_with_sizes(source, {}) if is_bare_file(source) else _imported(source)
    try:
        return functools.reduce(getattr, attribute.split("."), module)
    except AttributeError:
        name = Path(source).stem if is_bare_file(source) else source
        hint = suggestion(attribute, dir(module))
        raise InvalidArgument(f"module {name!r} has no {attribute!r}{hint}") from None


def _imported(name: str) -> ModuleType:
    try:
        return call_user(importlib.import_module, name)  # type: ignore[no-any-return]
    except (Exception, SystemExit) as error:
        raise InvalidArgument(f"cannot import {name!r}: {error_with_line(error)}") from None


def _search_first(folder: Path) -> None:
    sys.path[:] = [str(folder), *(each for each in sys.path if each != str(folder))]


def imports_of(file: Path) -> set[FoundImport]:
    """The modules that a file imports from its own folders, directly or not."""
    walk = ImportWalk(folders_of(file), lambda each: _read(str(each))[1])
    walk.add_entry(file)
    return walk.found


def check_apart(first: object, second: object) -> None:
    """Raises if two files could each get the other's module of some name."""
    files = [_file_of(each) for each in (first, second)]
    if files[0] and files[1] and files[0].parent != files[1].parent:
        for one, other in itertools.product(imports_of(files[0]), imports_of(files[1])):
            is_late = one.is_late or other.is_late
            if is_late and one.name == other.name and one.folder != other.folder:
                raise InvalidArgument(
                    f"validate: {files[0].name} and {files[1].name} each have a module "
                    f"{one.name!r} of their own, which is imported inside a function; "
                    "import it at the top"
                )


def _file_of(target: object) -> Path | None:
    if not names_code(target):
        return None
    source = str(target) if is_bare_file(target) else split_target(str(target))[0]
    return _read(source)[0] if is_bare_file(source) else None


def _prefer_own_modules(file: Path) -> None:
    """Python would give the file whichever module of a name was imported first, from anywhere."""
    for folder in reversed(folders_of(file)):
        _search_first(folder)
    importlib.invalidate_caches()
    for name, folder, _ in imports_of(file):
        known = sys.modules.get(name)
        places = [getattr(known, "__file__", None), *getattr(known, "__path__", ())]
        paths = [Path(each).resolve() for each in places if isinstance(each, str)]
        own = {(folder / each).resolve() for each in (name, f"{name}.py")}
        if paths and own.isdisjoint(paths) and all(map(is_local, paths)):
            for each in [x for x in sys.modules if x.partition(".")[0] == name]:
                del sys.modules[each]


def assigned_names(path: str) -> set[str]:
    """The variables that a file sets at its top level."""
    return {name for statement in _parsed(*_read(path)).body for name in _assigned(statement)}


def load_with_sizes(path: str, sizes: Mapping[str, int]) -> ModuleType:
    """Runs a file as a module, with `sizes` in place of the values that it gives those names.

    The same text with the same sizes is run only once.
    """
    file, text = _read(path)
    tree, body, used = _parsed(file, text), [], dict[str, int]()
    for statement in tree.body:
        replaced = {name: sizes[name] for name in _assigned(statement) if name in sizes}
        body += [statement, *ast.parse(";".join(f"{n}={v}" for n, v in replaced.items())).body]
        used |= replaced
    tree.body = body
    version = hashlib.sha256(repr((str(file), text, sorted(used.items()))).encode()).hexdigest()
    # Under its own name where that is free, so that files which import it get this very module.
    _, own = module_of(file)
    _prefer_own_modules(file)
    if package := own.rpartition(".")[0]:
        # It may import this very file, and names from it.
        _imported(package)
    for name in (own, f"{own}_{version[:12]}")[bool(used) :]:
        known = sys.modules.get(name)
        if known is None:
            return _executed(name, file, tree, version)
        if (
            getattr(known, "__file__", None) == str(file)
            and vars(known).setdefault("__opwire__", version) == version
        ):
            return known
    raise AssertionError("the second name is this version's alone")


def _executed(name: str, file: Path, tree: ast.Module, version: str) -> ModuleType:
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(__file__=str(file), __package__=name.rpartition(".")[0], __opwire__=version)
    try:
        call_user(exec, compile(tree, file, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        raise InvalidArgument(f"cannot import {file.stem!r}: {error_with_line(error)}") from None
    return module


def _read(path: str) -> tuple[Path, bytes]:
    file = Path(path.strip()).expanduser().resolve()
    try:
        return file, file.read_bytes()
    except OSError as error:
        raise InvalidArgument(f"cannot read {path.strip()}: {error.strerror}") from None


def _parsed(file: Path, text: bytes) -> ast.Module:
    try:
        return ast.parse(text, file)
    except (SyntaxError, ValueError) as error:
        raise InvalidArgument(f"cannot import {file.stem!r}: {error_with_line(error)}") from None


def _assigned(statement: ast.stmt) -> set[str]:
    if not isinstance(statement, ast.Assign | ast.AnnAssign):
        return set()
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return {node.id for node in names if isinstance(node.ctx, ast.Store)}
