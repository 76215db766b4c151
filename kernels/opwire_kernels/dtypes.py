"""The ten dtypes, their names and their families."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from .errors import UnsupportedDtype, brief, suggestion

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
INT8: DType = np.dtype(np.int8)
INT16: DType = np.dtype(np.int16)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
UINT8: DType = np.dtype(np.uint8)
BOOL: DType = np.dtype(np.bool_)

HALVES = (FLOAT16, BFLOAT16)
FLOATS = (*HALVES, FLOAT32, FLOAT64)
INTEGERS = (INT8, INT16, INT32, INT64, UINT8)
NUMBERS = FLOATS + INTEGERS
ALL = (*NUMBERS, BOOL)

# Tables, because `str(dtype)` and `dtype.name` cost microseconds.
NAMES: dict[DType, str] = {dtype: dtype.name for dtype in ALL}
BY_NAME: dict[str, DType] = {name: dtype for dtype, name in NAMES.items()}


def as_dtype(value: object) -> DType:
    """The dtype for a name, a NumPy dtype of either byte order, or a scalar type."""
    if isinstance(value, np.dtype) and value in NAMES:
        return BY_NAME[NAMES[value]]
    name = np.dtype(value).name if isinstance(value, np.dtype | type) else value
    if isinstance(name, str) and name in BY_NAME:
        return BY_NAME[name]
    hint = suggestion(value, BY_NAME) if isinstance(value, str) else ""
    raise UnsupportedDtype(f"expected a dtype among {', '.join(BY_NAME)}, got {brief(name)}{hint}")


def compute_dtype(dtype: DType) -> DType:
    """The dtype in which arithmetic on `dtype` is done: half types widen to float32."""
    return FLOAT32 if dtype in HALVES else dtype
