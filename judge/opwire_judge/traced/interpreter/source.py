"""Rewrites a kernel's Python so that it means what it means to Triton's compiler.

The compiler reads `a and b`, `not a`, `max(a, b)`, `assert` and a loop's counter as operations on
tensors. Python would run them by its own rules, and often with no error.
"""

import ast
import functools
import itertools
import re
from collections.abc import Callable
from types import CodeType
from typing import Any

from . import syntax

_SYNTAX = "_opwire_syntax"
_BUILTINS: dict[str, Any] = {
    _SYNTAX: syntax,
    "range": syntax.counted,
    "min": syntax.extremum(min, "minimum"),
    "max": syntax.extremum(max, "maximum"),
}


def first_line(function: Any) -> int:
    """The line of its `def`, at which its `src` begins."""
    is_def = [line.lstrip().startswith("def ") for line in function.raw_src]
    return int(function.starting_line_number + is_def.index(True))


def rewritten(function: Any, translated: Callable[[Any], Any]) -> Callable[..., Any]:
    """It runs in a copy of its module's names, each of them `translated`."""
    code = _code(function.src, function.fn.__code__.co_filename, first_line(function))
    scope, used = function.get_capture_scope(), _names(code)
    names = _BUILTINS | {name: translated(scope[name]) for name in used if name in scope}
    names |= {"__name__": function.__module__}
    exec(code, names, defined := dict[str, Any]())
    (found,) = defined.values()
    found.__defaults__ = tuple(map(translated, function.fn.__defaults__ or ()))
    found.__kwdefaults__ = function.fn.__kwdefaults__
    return found  # type: ignore[no-any-return]


@functools.lru_cache(1024)
def _code(source: str, file: str, line: int) -> CodeType:
    tree = ast.fix_missing_locations(_Rewriter().visit(ast.parse(source)))
    return compile(ast.increment_lineno(tree, line - 1), file, "exec")


def _names(code: CodeType) -> list[str]:
    inner = [each for each in code.co_consts if isinstance(each, CodeType)]
    return [*code.co_names, *itertools.chain.from_iterable(map(_names, inner))]


class _Rewriter(ast.NodeTransformer):
    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        """Annotations and defaults were evaluated once, among names that may since have gone."""
        given = node.args
        for each in [*given.posonlyargs, *given.args, *given.kwonlyargs]:
            each.annotation = None
        node.returns, given.defaults, given.kw_defaults = None, [], [None] * len(given.kwonlyargs)
        return self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        node.value = _call(syntax.assigned, self.visit(node.value))
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        if node.value:
            is_constant = "constexpr" in ast.unparse(node.annotation)
            node.value = _call(
                syntax.plain if is_constant else syntax.assigned, self.visit(node.value)
            )
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        old = ast.parse(ast.unparse(node.target), mode="eval").body
        for each in ast.walk(old):
            ast.copy_location(each, node)
        value = ast.copy_location(ast.BinOp(old, node.op, node.value), node)
        return self.visit(ast.copy_location(ast.Assign([node.target], value), node))

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        """A constexpr on the left would wrap the tensor that comes of it."""
        node.left, node.right = (
            _call(syntax.plain, self.visit(x)) for x in (node.left, node.right)
        )
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        sides = [_call(syntax.plain, self.visit(each)) for each in [node.left, *node.comparators]]
        pairs = [ast.Compare(sides[at], [op], [sides[at + 1]]) for at, op in enumerate(node.ops)]
        return ast.copy_location(_lazily(syntax.both, pairs) if pairs[1:] else pairs[0], node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        join = syntax.both if isinstance(node.op, ast.And) else syntax.either
        return ast.copy_location(_lazily(join, list(map(self.visit, node.values))), node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _call(syntax.negated, node.operand) if isinstance(node.op, ast.Not) else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        return _call(syntax.value_of, node.value) if node.attr == "value" else node

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        call = _call(syntax.asserted, self.visit(node.test), node.msg or ast.Constant(""))
        return ast.copy_location(ast.Expr(call), node)

    def visit_If(self, node: ast.If | ast.IfExp | ast.While) -> ast.AST:
        self.generic_visit(node)
        node.test = _call(syntax.truth, node.test)
        return node

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        return self.visit_If(node)

    def visit_While(self, node: ast.While) -> ast.AST:
        watches_memory = re.search("atomic_|volatile", ast.unparse(node))
        self.visit_If(node)
        if not watches_memory:
            return node
        leave = ast.If(ast.UnaryOp(ast.Not(), node.test), [ast.Break()], [])
        turn, turns = ast.Name("_opwire_turn", ast.Store()), _call(syntax.turns_of_waiting)
        return ast.copy_location(ast.For(turn, turns, [leave, *node.body], []), node)


def _call(function: Callable[..., Any], *args: ast.expr) -> ast.expr:
    name = ast.Attribute(ast.Name(_SYNTAX, ast.Load()), function.__name__, ast.Load())
    call = ast.Call(name, list(args), [])
    return ast.copy_location(call, args[0]) if args else call


def _lazily(function: Callable[..., Any], operands: list[Any]) -> ast.expr:
    nothing = ast.arguments([], [], None, [], [], None, [])
    return _call(function, *(ast.Lambda(nothing, each) for each in operands))
