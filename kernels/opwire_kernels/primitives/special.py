"""Host versions of the elementwise primitives that are not a single NumPy ufunc."""

import numpy as np

from ..dtypes import FLOAT32, Array

# log(cdf / (1 - cdf)) / x as a polynomial in x * x, highest power first: a minimax fit for the
# error of the distribution function itself, which is 3e-8 before rounding.
_HALF_LOGIT = [
    np.array(coefficient / 2, FLOAT32)
    for coefficient in (
        3.5123462e-09,
        -2.6452685e-07,
        7.9294905e-06,
        -0.000110612396,
        -6.518993e-05,
        0.07266617,
        1.5957699,
    )
]


def copy(x: Array, out: Array) -> None:
    np.copyto(out, x)


def rsqrt(x: Array, out: Array) -> None:
    np.divide(1, np.sqrt(x, out=out), out=out)


def power(a: Array, b: Array, out: Array) -> None:
    # NumPy takes a lone exponent of 0.5 for a square root, which is wrong at -inf and -0.0.
    if out.size == 1:
        out[...] = np.power(a.repeat(2), b.repeat(2))[0]
    else:
        np.power(a, b, out=out)


def where(condition: Array, a: Array, b: Array, out: Array) -> None:
    """Selects by bit masks: `np.where` branches, and is slow on unpredictable conditions."""
    bits = np.dtype(f"u{out.itemsize}")
    selected = out.view(bits)
    np.bitwise_xor(a.view(bits), b.view(bits), out=selected)
    np.multiply(selected, condition, out=selected)
    np.bitwise_xor(selected, b.view(bits), out=selected)


def rescaled(total: Array, old: Array, new: Array, out: Array) -> None:
    """Terms that were all -inf came to NaN against their own maximum, and are 0 against others."""
    factor = np.exp(old - new)
    out[...] = np.where(old == new, total, np.where(factor == 0, 0, total * factor))


def still_first(position: Array, old: Array, new: Array, out: Array) -> None:
    out[...] = np.where((old == new) | (old != old), position, np.iinfo(out.dtype).max)


def erf(x: Array, out: Array) -> None:
    from scipy import special  # Slow to import, and few programs need it.

    special.erf(x, out=out)


def erfc(x: Array, out: Array) -> None:
    from scipy import special

    special.erfc(x, out=out)
    if x.dtype != FLOAT32:
        # SciPy rounds the square in exp(-x * x), which costs hundreds of ulps in the tail.
        far = (x > 1) & (x < 28)
        tail = x[far]
        head = tail.astype(FLOAT32).astype(x.dtype)
        rest = special.erfcx(tail) * np.exp((head - tail) * (head + tail))
        out[far] = rest * np.exp(-head * head)


def normal_cdf(x: Array, out: Array) -> None:
    """In float32, SciPy's scalar loop is ten times slower than these vector passes."""
    if x.dtype != FLOAT32:
        from scipy import special

        special.ndtr(x, out=out)
        return
    square = np.square(x)
    np.multiply(square, _HALF_LOGIT[0], out=out)
    for coefficient in _HALF_LOGIT[1:-1]:
        out += coefficient
        out *= square
    out += _HALF_LOGIT[-1]
    out *= x
    np.tanh(out, out=out)
    out *= 0.5
    out += 0.5
