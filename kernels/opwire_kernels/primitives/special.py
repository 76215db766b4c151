"""Host versions of the elementwise primitives that are not a single NumPy ufunc."""

import numpy as np

from ..dtypes import Array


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


def erf(x: Array, out: Array) -> None:
    from scipy import special  # Slow to import, and few programs need it.

    special.erf(x, out=out)
