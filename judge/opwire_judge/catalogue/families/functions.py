"""The functions of a maths library."""

import math
from collections.abc import Callable

import numpy as np
from scipy import special

from opwire_kernels.dtypes import FLOATS, Array

from ..inexact import Inexact
from ..precision import LIBRARY_ULPS, Precision
from ..records import Estimate, Reference
from ..samples.elementwise import binary, power, unary
from ..shortcuts import fast_function, fast_power, fast_quotient
from .common import elementwise

# CUDA publishes up to 8 ulps for pow.
_POW_ULPS = 9
# CUDA publishes 5 ulps for erfc, and the C library that gives its true value here has 5 as well.
_ERFC_ULPS = 10


def _library(
    name: str,
    function: Callable[[Array], Array],
    partial: Callable[[Inexact, Inexact], Inexact],
    ulps: int = LIBRARY_ULPS,
) -> Reference:
    def forward(precision: Precision, x: Array) -> Estimate:
        y = function(x)
        # IEEE 754 fixes the zeros that come from a zero, a one or an infinity.
        fixed = (y == 0) & ((x == 0) | (x == 1) | np.isinf(x))
        budget, leeway = precision.ulps(ulps, y), precision.last_bit(y)
        fast = fast_function(precision, name, x, y)
        return Estimate(y, budget * ~fixed + fast, leeway * ~fixed, signed_zero=fixed & (fast == 0))

    def any_formula(g: Inexact, x: Inexact) -> Inexact:
        """Leaves room for two more library calls, which a formula like `1 / cosh(x)**2` makes."""
        usual = partial(g, x)
        return usual.loosened(np.abs(usual.value) * (2 * g.precision.wide.function))

    return elementwise(name, FLOATS, forward, any_formula, unary)


def _sqrt(precision: Precision, x: Array) -> Estimate:
    """Correctly rounded on a place. Vector libraries give up the last bit."""
    y = np.sqrt(x)
    leeway = np.where(y == 0, 0.0, precision.ulps(1, y))
    return Estimate(y, fast_quotient(precision, y), leeway, signed_zero=True)


def _rsqrt(precision: Precision, x: Array) -> Estimate:
    y = 1 / np.sqrt(x)
    return Estimate(y, precision.ulps(LIBRARY_ULPS, y), precision.stored(y), signed_zero=True)


def _rsqrt_partial(g: Inexact, x: Inexact) -> Inexact:
    y = 1.0 / x.apply(np.sqrt)
    return (g * -0.5 * (y * y * y)).void_beyond(y.value**3)


def _reciprocal(precision: Precision, x: Array) -> Estimate:
    y = 1 / x
    return Estimate(y, fast_quotient(precision, y, x), signed_zero=True)


def _reciprocal_partial(g: Inexact, x: Inexact) -> Inexact:
    y = 1.0 / x
    return (-g * (y * y)).void_beyond(x.value**2)


def _tan_partial(g: Inexact, x: Inexact) -> Inexact:
    y = x.apply(np.tan)
    return g * (1.0 + y * y)


def _tanh_partial(g: Inexact, x: Inexact) -> Inexact:
    y = x.apply(np.tanh)
    return g * (1.0 - y * y)


def _erf_partial(g: Inexact, x: Inexact) -> Inexact:
    # The formula has saturated beyond these bounds, so its budget must stop growing too.
    x = x.clip(-40, 40)
    return g * ((-x * x).apply(np.exp) * (2 / math.sqrt(math.pi)))


def _erfc(x: Array) -> Array:
    """SciPy's is hundreds of ulps off in the tail, so there the C library's is taken."""
    y, far = np.array(special.erfc(x)), (x > 1) & (x < 28)
    distinct, back = np.unique(x[far], return_inverse=True)
    y[far] = np.array([math.erfc(each) for each in distinct.tolist()])[back]
    return y


def _acosh_partial(g: Inexact, x: Inexact) -> Inexact:
    return (g * (1.0 / (x * x - 1.0).apply(np.sqrt))).void(x.value < 1)


def _pow(precision: Precision, a: Array, b: Array) -> Estimate:
    # NumPy's and PyTorch's `pow` take a root for an exponent of 1/2, which differs at -0 and -inf.
    y = np.float_power(a, b)
    as_root = (np.abs(b) == 0.5) & np.signbit(a) & ((a == 0) | np.isinf(a))
    budget, leeway = precision.ulps(_POW_ULPS, y), precision.last_bit(y)
    fast = fast_power(precision, a, b, y)
    return Estimate(
        y,
        budget + fast,
        leeway,
        unspecified=~np.isfinite(fast),
        places_only=as_root,
        signed_zero=True,
    )


def _pow_partials(g: Inexact, a: Inexact, b: Inexact) -> list[Inexact]:
    def power(exponent: Inexact) -> Inexact:
        y = a.apply(lambda base: np.float_power(base, exponent.value))
        growth = np.expm1(np.abs(np.log(np.abs(a.value))) * exponent.error)
        y = y.loosened(np.where(a.value == 0, 0.0, np.abs(y.value) * growth))
        y = y.loosened(fast_power(g.precision, a.value, exponent.value, y.value))
        return y.void(np.abs(y.value) + y.error > g.precision.largest)

    y, lowered = power(b), power(b - 1.0)
    # A negative base needs a whole exponent, whose parity `b - 1` may not keep.
    lost_parity = (a.value < 0) & (np.abs(b.value) * g.precision.step > 0.5)
    by_base = (g * (b * lowered)).void(lost_parity)
    by_base = by_base.loosened(np.abs(lowered.value) * g.precision.tiny)
    by_exponent = g * (y * a.apply(np.log))
    return [
        by_base.where(b.value != 0, 0.0),
        by_exponent.where((a.value != 0) | (b.value < 0), 0.0),
    ]


def _atan2(precision: Precision, a: Array, b: Array) -> Estimate:
    y = np.arctan2(a, b)
    return Estimate(y, precision.ulps(LIBRARY_ULPS, y), precision.last_bit(y), signed_zero=True)


def _atan2_partials(g: Inexact, a: Inexact, b: Inexact) -> list[Inexact]:
    scale = 1.0 / (a * a + b * b)
    return [(g * each * scale).loosened(np.abs(g.value) * g.precision.tiny) for each in (b, -a)]


REFERENCES = (
    elementwise("pow", FLOATS, _pow, _pow_partials, power),
    elementwise("atan2", FLOATS, _atan2, _atan2_partials, binary),
    _library("sin", np.sin, lambda g, x: g * x.apply(np.cos)),
    _library("cos", np.cos, lambda g, x: -g * x.apply(np.sin)),
    _library("tan", np.tan, _tan_partial),
    _library("asin", np.arcsin, lambda g, x: g / (1.0 - x * x).apply(np.sqrt)),
    _library("acos", np.arccos, lambda g, x: -g / (1.0 - x * x).apply(np.sqrt)),
    _library("atan", np.arctan, lambda g, x: g * (1.0 / (1.0 + x * x))),
    _library("sinh", np.sinh, lambda g, x: g * x.apply(np.cosh)),
    _library("cosh", np.cosh, lambda g, x: g * x.apply(np.sinh)),
    # The rational approximation that several frameworks share is some 6 ulps off.
    _library("tanh", np.tanh, _tanh_partial, ulps=8),
    _library("exp", np.exp, lambda g, x: g * x.apply(np.exp)),
    _library("expm1", np.expm1, lambda g, x: g * (x.apply(np.expm1) + 1.0)),
    _library("log", np.log, lambda g, x: (g * (1.0 / x)).void(x.value < 0)),
    _library("log1p", np.log1p, lambda g, x: (g * (1.0 / (x + 1.0))).void(x.value < -1)),
    _library("log2", np.log2, lambda g, x: (g * (1.0 / (x * math.log(2)))).void(x.value < 0)),
    _library("erf", special.erf, _erf_partial),
    _library("erfc", _erfc, lambda g, x: -_erf_partial(g, x), ulps=_ERFC_ULPS),
    _library("asinh", np.arcsinh, lambda g, x: g * (1.0 / (x * x + 1.0).apply(np.sqrt))),
    _library("acosh", np.arccosh, _acosh_partial),
    _library("atanh", np.arctanh, lambda g, x: (g * (1.0 / (1.0 - x * x))).void(abs(x.value) > 1)),
    elementwise("sqrt", FLOATS, _sqrt, lambda g, x: g * 0.5 / x.apply(np.sqrt), unary),
    elementwise("rsqrt", FLOATS, _rsqrt, _rsqrt_partial, unary),
    elementwise("reciprocal", FLOATS, _reciprocal, _reciprocal_partial, unary),
)
