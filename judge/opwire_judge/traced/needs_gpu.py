"""Recognises the errors that host code raises only because its tensors are not on a GPU."""

import ast
import copy
import linecache
import re
import traceback
from types import FrameType
from typing import Any

import torch

from ..text import exception_text
from ..user_code import user_line

_FROM_LIBRARIES = re.compile(
    r"(Py)?Torch (not compiled with|was compiled without) CUDA"
    r"|Found no NVIDIA driver|No CUDA GPUs are available"
    r"|\b0 active drivers|Expected a (cuda|non cpu) device|CUDA_HOME environment variable"
    r"|dummy base class|torch\.cuda\.\w+ requires CUDA|without ATen_cuda library"
    r"|not linked with support for cuda|module 'torch\._C' has no attribute '_cuda_"
    r"|from the 'CUDA' backend|[Cc]annot access accelerator device|pin_memory=True requires"
    r"|NVTX functions not installed"
)
_FROM_EXTENSIONS = re.compile(
    r"must be (a |on )?(the )?(CUDA|GPU)( tensor| device)?\b(?! and)|Expected [\w.()]*is_cuda\(\)"
)
_ABOUT_THE_DEVICE = re.compile(
    r"\.is_(cuda|cpu)\b|\bcuda\.(is_available|device_count)\b"
    r"|\.(device|type)\b.*'(cuda|cpu)|'(cuda|cpu).*\.(device|type)\b"
)


def for_want_of_a_gpu(error: BaseException) -> str | None:
    """The note for the report, or None if a GPU would not have spared the candidate this error."""
    places = list(traceback.walk_tb(error.__traceback__))
    guard = _guard(*places[-1]) if places else None
    if guard and _is_only_about_the_device(*guard, places[-1][0]):
        advice = "run it on a GPU, or let this check accept the CPU"
    elif _FROM_LIBRARIES.search(_message(error)):
        advice = "run it on a GPU, or take the device from an input, as in device=x.device"
    elif places and not guard and _is_refused_elsewhere(error, *places[-1]):
        advice = "run it on a GPU"
    else:
        return None
    where = f" (at {line})" if (line := user_line(reversed(places))) else ""
    return f"unsupported: it needs a GPU: {_message(error)}{where}; {advice}"


def _message(error: BaseException) -> str:
    return exception_text(error).splitlines()[0]


def _is_refused_elsewhere(error: BaseException, frame: FrameType, line: int) -> bool:
    """By a compiled extension's check, or for the version of CUDA that this PyTorch lacks."""
    if isinstance(error, RuntimeError):
        return bool(_FROM_EXTENSIONS.search(_message(error)))
    reads_version = "version.cuda" in linecache.getline(frame.f_code.co_filename, line)
    return reads_version and torch.version.cuda is None and "NoneType" in _message(error)


def _guard(frame: FrameType, line: int) -> tuple[ast.expr, bool] | None:
    """The test of the `assert` there, or of the `if` around the `raise`, and its due value."""
    try:
        tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals)))
    except (SyntaxError, ValueError):
        return None

    def is_here(node: ast.AST, kind: type[ast.stmt]) -> bool:
        return isinstance(node, kind) and node.lineno <= line <= (node.end_lineno or 0)

    for node in ast.walk(tree):
        if isinstance(node, ast.Assert) and is_here(node, ast.Assert):
            return node.test, True
        if isinstance(node, ast.If):
            for branch, due in ((node.body, False), (node.orelse, True)):
                if any(is_here(each, ast.Raise) for each in branch):
                    return node.test, due
    return None


def _is_only_about_the_device(test: ast.expr, due: bool, frame: FrameType) -> bool:
    """Whether the test has its due value once each of its questions about a device is granted."""
    names = frame.f_globals | dict(frame.f_locals)
    try:
        granted = _granted(copy.deepcopy(test), due, names)
        return ast.dump(granted) != ast.dump(test) and bool(_value(granted, names)) is due
    except Exception:
        return False


def _granted(test: ast.expr, due: bool, names: dict[str, Any]) -> ast.expr:
    match test:
        case ast.UnaryOp(ast.Not()):
            test.operand = _granted(test.operand, not due, names)
        case ast.BoolOp():
            test.values = [_granted(each, due, names) for each in test.values]
        case ast.Call(ast.Name("all" | "any"), [ast.GeneratorExp() | ast.ListComp() as each]):
            each.elt = _granted(each.elt, due, names)
        case _ if _ABOUT_THE_DEVICE.search(ast.unparse(test)) or _names_a_gpu(test, names):
            return ast.Constant(due)
    return test


def _names_a_gpu(test: ast.expr, names: dict[str, Any]) -> bool:
    """As `x.device == DEVICE` and `kind == "cuda"` may."""
    sides = [test.left, *test.comparators] if isinstance(test, ast.Compare) else []
    values = [names.get(each.id) for each in sides if isinstance(each, ast.Name)]
    kinds = {str(each).partition(":")[0] for each in values if isinstance(each, torch.device | str)}
    text = ast.unparse(test)
    return ("cuda" in kinds and ".device" in text) or ("cpu" in kinds and "'cuda" in text)


def _value(test: ast.expr, names: dict[str, Any]) -> Any:
    return eval(compile(ast.fix_missing_locations(ast.Expression(test)), "<test>", "eval"), names)
