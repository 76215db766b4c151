"""Elementwise primitives: NumPy call, CUDA expression and gradient, side by side.

Apart from `cast` and `copy` they never see half types, which ops widen first. Only `where` also
sees float8.
"""

import math
from collections.abc import Callable

import numpy as np

from . import casting, special
from .base import Elementwise, Rule, Value, no_gradient


def _function(
    name: str, numpy: Callable[..., object], gradient: Callable[[Value, Value, Value], Value]
) -> Elementwise:
    """A maths function of one float that has the same name in CUDA."""
    return Elementwise(
        name, numpy, f"{name}({{0}})", exact=False, vjp=lambda g, y, x: (gradient(g, y, x),)
    )


def _share_ties(wins: Callable[[Value, Value], Value]) -> Rule:
    def rule(g: Value, y: Value, a: Value, b: Value) -> tuple[Value, Value]:
        share = WHERE(EQUAL(a, b), g * 0.5, g)
        return WHERE(wins(b, a), 0, share), WHERE(wins(a, b), 0, share)

    return rule


def _pow_vjp(g: Value, y: Value, a: Value, b: Value) -> tuple[Value, Value]:
    # The masks remove 0 * inf where the function is constant along that operand.
    return (
        WHERE(EQUAL(b, 0), 0, g * (b * POW(a, b - 1))),
        WHERE(EQUAL(a, 0) & (b >= 0), 0, g * (y * LOG(a))),
    )


def _atan2_vjp(g: Value, y: Value, a: Value, b: Value) -> tuple[Value, Value]:
    # Scaling keeps the squares from overflowing or vanishing.
    scale = MAXIMUM(ABS(a), ABS(b))
    a, b = a / scale, b / scale
    factor = g / (a * a + b * b)
    origin = EQUAL(scale, 0)
    return WHERE(origin, 0, factor * b / scale), WHERE(origin, 0, -factor * a / scale)


COPY = Elementwise("copy", special.copy, "{0}")
CAST = Elementwise(
    "cast", casting.cast, "ow::cast<{T}>({0})", vjp=lambda g, y, x: (g.astype(x.dtype),)
)
WHERE: Elementwise = Elementwise(
    "where",
    special.where,
    "({0} ? {1} : {2})",
    vjp=lambda g, y, condition, a, b: (None, WHERE(condition, g, 0), WHERE(condition, 0, g)),
)

# Arithmetic on floats and integers. Integers wrap, which is why CUDA goes through the prelude.
NEG = Elementwise("neg", np.negative, "ow::neg({0})", vjp=lambda g, y, x: (-g,))
SIGN = Elementwise("sign", np.sign, "ow::sign({0})", vjp=no_gradient)
ABS = Elementwise("abs", np.abs, "ow::abs({0})", vjp=lambda g, y, x: (g * SIGN(x),))
ADD = Elementwise("add", np.add, "ow::add({0}, {1})", vjp=lambda g, y, a, b: (g, g))
SUB = Elementwise("sub", np.subtract, "ow::sub({0}, {1})", vjp=lambda g, y, a, b: (g, -g))
MUL = Elementwise("mul", np.multiply, "ow::mul({0}, {1})", vjp=lambda g, y, a, b: (g * b, g * a))
FLOOR_DIVIDE = Elementwise(
    "floor_divide", np.floor_divide, "ow::floor_divide({0}, {1})", exact=False, vjp=no_gradient
)
REMAINDER = Elementwise(
    "remainder",
    np.remainder,
    "ow::remainder({0}, {1})",
    exact=False,
    vjp=lambda g, y, a, b: (g, -g * FLOOR_DIVIDE(a, b)),
)
# Both pass NaN on, and give the second operand on a tie, as NumPy does on x86.
MAXIMUM = Elementwise(
    "maximum", np.maximum, "ow::maximum({0}, {1})", vjp=_share_ties(lambda a, b: a > b)
)
MINIMUM = Elementwise(
    "minimum", np.minimum, "ow::minimum({0}, {1})", vjp=_share_ties(lambda a, b: a < b)
)

# Floats only.
DIV = Elementwise("div", np.divide, "({0} / {1})", vjp=lambda g, y, a, b: (g / b, -g * (y / b)))
CEIL = Elementwise("ceil", np.ceil, "ceil({0})", vjp=no_gradient)
FLOOR = Elementwise("floor", np.floor, "floor({0})", vjp=no_gradient)
ROUND = Elementwise("round", np.rint, "rint({0})", vjp=no_gradient)
TRUNC = Elementwise("trunc", np.trunc, "trunc({0})", vjp=no_gradient)
POW = Elementwise("pow", special.power, "pow({0}, {1})", exact=False, vjp=_pow_vjp)
ATAN2 = Elementwise("atan2", np.arctan2, "atan2({0}, {1})", exact=False, vjp=_atan2_vjp)
SIN: Elementwise = _function("sin", np.sin, lambda g, y, x: g * COS(x))
COS: Elementwise = _function("cos", np.cos, lambda g, y, x: -g * SIN(x))
TAN = _function("tan", np.tan, lambda g, y, x: g * (1 + y * y))
ASIN = _function("asin", np.arcsin, lambda g, y, x: g / SQRT((1 - x) * (1 + x)))
ACOS = _function("acos", np.arccos, lambda g, y, x: -g / SQRT((1 - x) * (1 + x)))
ATAN = _function("atan", np.arctan, lambda g, y, x: g / (1 + x * x))
SINH: Elementwise = _function("sinh", np.sinh, lambda g, y, x: g * COSH(x))
COSH: Elementwise = _function("cosh", np.cosh, lambda g, y, x: g * SINH(x))
ASINH = _function("asinh", np.arcsinh, lambda g, y, x: g * RSQRT(1 + x * x))
ACOSH = _function("acosh", np.arccosh, lambda g, y, x: g / (SQRT(x - 1) * SQRT(x + 1)))
ATANH = _function("atanh", np.arctanh, lambda g, y, x: g / ((1 - x) * (1 + x)))
TANH = _function("tanh", np.tanh, lambda g, y, x: g * (1 - y * y))
EXP = _function("exp", np.exp, lambda g, y, x: g * y)
EXPM1 = _function("expm1", np.expm1, lambda g, y, x: g * EXP(x))
LOG = _function("log", np.log, lambda g, y, x: g / x)
LOG1P = _function("log1p", np.log1p, lambda g, y, x: g / (1 + x))
LOG2 = _function("log2", np.log2, lambda g, y, x: g * math.log2(math.e) / x)
SQRT: Elementwise = _function("sqrt", np.sqrt, lambda g, y, x: g / (2 * y))
RSQRT: Elementwise = _function("rsqrt", special.rsqrt, lambda g, y, x: -0.5 * g * (y * y * y))
ERF = _function("erf", special.erf, lambda g, y, x: g * (2 / math.sqrt(math.pi) * EXP(-x * x)))
ERFC = _function("erfc", special.erfc, lambda g, y, x: g * (-2 / math.sqrt(math.pi) * EXP(-x * x)))
NORMAL_CDF = Elementwise(
    "normal_cdf",
    special.normal_cdf,
    "({T}(0.5) + {T}(0.5) * erf({0} * {T}(0.7071067811865476)))",
    exact=False,
    vjp=lambda g, y, x: (g * (EXP(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))),),
)

# Integers only. A shift by a negative count, or by the width or more, moves every bit out.
BIT_AND = Elementwise("bit_and", np.bitwise_and, "static_cast<{T}>({0} & {1})")
BIT_OR = Elementwise("bit_or", np.bitwise_or, "static_cast<{T}>({0} | {1})")
BIT_XOR = Elementwise("bit_xor", np.bitwise_xor, "static_cast<{T}>({0} ^ {1})")
BIT_NOT = Elementwise("bit_not", np.invert, "static_cast<{T}>(~{0})")
SHIFT_LEFT = Elementwise("shift_left", np.left_shift, "ow::shift_left({0}, {1})")
SHIFT_RIGHT = Elementwise("shift_right", np.right_shift, "ow::shift_right({0}, {1})")

# Comparisons, on any dtype, and logic, on bools.
EQUAL = Elementwise("equal", np.equal, "({0} == {1})", predicate=True)
NOT_EQUAL = Elementwise("not_equal", np.not_equal, "({0} != {1})", predicate=True)
LESS = Elementwise("less", np.less, "({0} < {1})", predicate=True)
LESS_EQUAL = Elementwise("less_equal", np.less_equal, "({0} <= {1})", predicate=True)
AND = Elementwise("and", np.logical_and, "({0} && {1})")
OR = Elementwise("or", np.logical_or, "({0} || {1})")
NOT = Elementwise("not", np.logical_not, "(!{0})")
