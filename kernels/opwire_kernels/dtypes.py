"""The dtypes: one record for each, and the names and families that follow from those."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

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
UINT16: DType = np.dtype(np.uint16)
UINT32: DType = np.dtype(np.uint32)
UINT64: DType = np.dtype(np.uint64)
BOOL: DType = np.dtype(np.bool_)
FLOAT8_E4M3FN: DType = np.dtype(ml_dtypes.float8_e4m3fn)
FLOAT8_E5M2: DType = np.dtype(ml_dtypes.float8_e5m2)


@dataclass(frozen=True, slots=True)
class DTypeRecord:
    """All that opwire knows about one dtype."""

    dtype: DType
    kind: Literal["float", "float8", "integer", "bool"]
    compute: DType
    """The dtype in which arithmetic on it is done."""
    c_type: str
    """Its name in generated CUDA source."""
    has_infinity: bool = False

    @property
    def bits(self) -> int:
        return 8 * self.dtype.itemsize


RECORDS = {
    record.dtype: record
    for record in (
        DTypeRecord(FLOAT16, "float", FLOAT32, "ow::float16", has_infinity=True),
        DTypeRecord(BFLOAT16, "float", FLOAT32, "ow::bfloat16", has_infinity=True),
        DTypeRecord(FLOAT32, "float", FLOAT32, "float", has_infinity=True),
        DTypeRecord(FLOAT64, "float", FLOAT64, "double", has_infinity=True),
        DTypeRecord(INT8, "integer", INT8, "signed char"),
        DTypeRecord(INT16, "integer", INT16, "short"),
        DTypeRecord(INT32, "integer", INT32, "int"),
        DTypeRecord(INT64, "integer", INT64, "long long"),
        DTypeRecord(UINT8, "integer", UINT8, "unsigned char"),
        DTypeRecord(UINT16, "integer", UINT16, "unsigned short"),
        DTypeRecord(UINT32, "integer", UINT32, "unsigned int"),
        DTypeRecord(UINT64, "integer", UINT64, "unsigned long long"),
        DTypeRecord(BOOL, "bool", BOOL, "bool"),
        DTypeRecord(FLOAT8_E4M3FN, "float8", FLOAT32, "ow::float8_e4m3fn"),
        DTypeRecord(FLOAT8_E5M2, "float8", FLOAT32, "ow::float8_e5m2", has_infinity=True),
    )
}

ALL = tuple(RECORDS)
FLOATS = tuple(dtype for dtype in ALL if RECORDS[dtype].kind == "float")
"""The floats that ops compute on."""
FLOAT8S = tuple(dtype for dtype in ALL if RECORDS[dtype].kind == "float8")
"""These are only cast and moved."""
ALL_FLOATS = FLOATS + FLOAT8S
"""The dtypes that are rounded, can be NaN, and have gradients."""
INTEGERS = tuple(dtype for dtype in ALL if RECORDS[dtype].kind == "integer")
NUMBERS = FLOATS + INTEGERS
ORDERED = (*NUMBERS, BOOL)
"""The dtypes that can be compared."""

# Tables, because `str(dtype)` and `dtype.name` cost microseconds.
NAMES: dict[DType, str] = {dtype: dtype.name for dtype in ALL}
BY_NAME: dict[str, DType] = {name: dtype for dtype, name in NAMES.items()}


def as_dtype(value: object) -> DType:
    """The dtype for a name, a NumPy dtype of either byte order, or a framework's dtype."""
    if isinstance(value, np.dtype) and value in NAMES:
        return BY_NAME[NAMES[value]]
    name = np.dtype(value).name if isinstance(value, np.dtype | type) else value
    if type(value).__module__ == "torch":
        name = str(value).removeprefix("torch.")
    if isinstance(name, str) and (plain := name.strip().lower()) in BY_NAME:
        return BY_NAME[plain]
    hint = suggestion(value, BY_NAME) if isinstance(value, str) else ""
    raise UnsupportedDtype(f"expected a dtype among {', '.join(BY_NAME)}, got {brief(name)}{hint}")


def compute_dtype(dtype: DType) -> DType:
    """The dtype in which arithmetic on `dtype` is done: half types and float8 widen to float32."""
    return RECORDS[dtype].compute


def is_narrow(dtype: DType) -> bool:
    """Whether `dtype` only stores values, which are widened for arithmetic, as half types are."""
    return dtype in RECORDS and RECORDS[dtype].compute != dtype


def is_half(dtype: DType) -> bool:
    """Whether `dtype` is float16 or bfloat16."""
    return is_narrow(dtype) and dtype.itemsize == 2
