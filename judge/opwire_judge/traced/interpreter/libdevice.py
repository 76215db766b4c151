"""CUDA's maths library, which the interpreter lacks, from NumPy and SciPy."""

import functools
import inspect
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import special
from triton.language.extra import libdevice as portable
from triton.language.extra.cuda import libdevice as cuda
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle, interpreter_semantic

from .arithmetic import numpy_dtype
from .changes import Change

_SAME_NAME = """
    exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh sqrt cbrt hypot floor ceil trunc
    rint abs fabs fmod copysign isnan isinf signbit asin acos atan atan2 asinh acosh atanh pow
"""
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _SAME_NAME.split()},
    **{name: getattr(special, name) for name in ("erf", "erfc", "erfcx", "erfinv", "erfcinv")},
    **dict.fromkeys(["nearbyint", "llrint", "float2int", "float2ll"], np.rint),
    **dict.fromkeys(["round", "llround"], lambda x: np.trunc(x + np.copysign(0.5, x))),
    **dict.fromkeys(["divide", "fdiv"], np.divide),
    **dict.fromkeys(["fadd", "dadd"], np.add),
    **dict.fromkeys(["fsub", "dsub"], np.subtract),
    **dict.fromkeys(["fmul", "dmul"], np.multiply),
    **dict.fromkeys(["ldexp", "scalbn"], lambda x, y: np.ldexp(x, y.astype(np.int32))),
    "float_as_int": lambda x: x.astype(np.float32).view(np.int32),
    "int_as_float": lambda x: x.astype(np.int32).view(np.float32),
    "exp10": special.exp10,
    "lgamma": special.gammaln,
    "tgamma": special.gamma,
    "normcdf": special.ndtr,
    "normcdfinv": special.ndtri,
    "finite": np.isfinite,
    "powi": np.power,
    "fsqrt": np.sqrt,
    "frcp": np.reciprocal,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "saturate": lambda x: np.clip(np.nan_to_num(x), 0, 1),
    "fma": lambda x, y, z: x * y + z,
}
_BOUND = {
    name: functools.partial(function, _semantic=interpreter_semantic)
    for name, function in inspect.getmembers(cuda, inspect.isfunction)
}


def mends() -> Iterator[Change]:
    """The portable module's functions are empty: a compiler swaps in those of its back end."""
    yield InterpreterBuilder, "create_extern_elementwise", _call
    for module in (portable, cuda):
        yield from ((module, name, _BOUND[name]) for name in _BOUND.keys() & vars(module))


def _call(_: Any, library: str, path: str, symbol: str, args: Any, kind: Any, pure: bool) -> Any:
    """A symbol such as `__nv_fast_expf` is a name, with marks for its speed, type and rounding."""
    name = re.sub("^__nv_(fast_f(?=divide)|fast_)?|_rn$", "", symbol)
    function = _FUNCTIONS.get(name) or _FUNCTIONS.get(re.sub("[fd]$", "", name))
    if function is None:
        raise NotImplementedError(f"Triton's interpreter cannot call {symbol}; use a GPU")
    result = function(*(each.data.astype(np.float64) for each in args))
    return TensorHandle(np.asarray(result).astype(numpy_dtype(kind)), kind.scalar)
