"""How a Python number joins a tensor: rounded to its dtype first."""

import math

import numpy as np

from .dtypes import ALL_FLOATS, BOOL, INT64, NAMES, RECORDS, Array, DType
from .errors import InvalidArgument
from .primitives.casting import cast


def scalar_tensor(number: bool | int | float, dtype: DType) -> Array:
    """`number` as a 0-d tensor of `dtype`. Only floats may lose anything on the way."""
    if RECORDS[dtype].has_infinity and number in (math.inf, -math.inf):
        return np.array(number, dtype)  # A cast to float8 would saturate it.
    if dtype in ALL_FLOATS:
        rounded = np.empty(1, dtype)
        with np.errstate(all="ignore"):
            cast(_widest(number), rounded)
        return rounded.reshape(())
    if isinstance(number, float):
        raise InvalidArgument(
            f"expected an integer scalar beside a tensor of {NAMES[dtype]}, got the float "
            f"{number}; use cast for arithmetic in floats"
        )
    low, high = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not low <= number <= high:
        # Python refuses to print an integer of thousands of digits.
        shown = number if number.bit_length() < 200 else as_float(number)
        raise InvalidArgument(
            f"expected a scalar from {low} to {high} for {NAMES[dtype]}, "
            f"got {shown}, which is out of range"
        )
    return np.array(number, dtype)


def as_float(number: int | float) -> float:
    """`float(number)`, but infinite where that would overflow."""
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def _widest(number: bool | int | float) -> Array:
    if isinstance(number, int) and -(2**63) <= number < 2**63:
        return np.array([number], INT64)
    return np.array([as_float(number)])
