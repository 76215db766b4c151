"""Paddle's tests carry bfloat16 as its bits in `np.uint16`."""

import numpy as np
from numpy.typing import ArrayLike

from opwire_kernels.dtypes import BFLOAT16, Array

_QUIET = np.uint16(0x0040)


def convert_float_to_uint16(values: ArrayLike, data_format: str = "NCHW") -> Array:
    """The bfloat16 bits of `values`: the upper half of their float32 form, truncated.

    Args:
        values: The numbers to convert.
        data_format: Accepted as in Paddle. The conversion is elementwise, so it has no effect.

    Example:
        >>> ow.testing.convert_float_to_uint16([1.0, -2.0])
        array([16256, 49152], dtype=uint16)
    """
    with np.errstate(over="ignore"):
        floats = np.array(values, np.float32, order="C")
    bits = (floats.view(np.uint32) >> np.uint32(16)).astype(np.uint16)
    # A NaN whose payload is all in the lower half must not turn into an infinity.
    return np.where(np.isnan(floats), bits | _QUIET, bits)


def convert_uint16_to_float(bits: ArrayLike) -> Array:
    """The float32 values that bfloat16 `bits` stand for.

    Args:
        bits: An array of `np.uint16`, or of bfloat16.

    Example:
        >>> ow.testing.convert_uint16_to_float([16256, 49152])
        array([ 1., -2.], dtype=float32)
    """
    array = np.asarray(bits)
    if array.dtype != BFLOAT16:
        array = array.astype(np.uint16).view(BFLOAT16)
    return array.astype(np.float32)
