"""The types of Paddle's attributes. A test may give any of them as a tensor."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, get_args

import numpy as np

from opwire_kernels import dtypes
from opwire_kernels.dtypes import DType, as_dtype
from opwire_kernels.errors import InvalidArgument, UnsupportedDtype, brief

from ..tensors import as_test_tensor, is_float, means_bfloat16

Ints: TypeAlias = Sequence[int]
Floats: TypeAlias = Sequence[float]

# The numbers of Paddle's `VarDesc.VarType`.
_NUMBERED = {
    0: "bool",
    1: "int16",
    2: "int32",
    3: "int64",
    4: "float16",
    5: "float32",
    6: "float64",
    20: "uint8",
    21: "int8",
    22: "bfloat16",
    23: "complex64",
    24: "complex128",
    32: "float8_e4m3fn",
    33: "float8_e5m2",
}
_UNSET = -1


def read_attribute(name: str, annotation: Any, value: Any) -> Any:
    """`value` as the plain Python value that `annotation` stands for."""
    options = get_args(annotation)
    expected, read = _READERS[options[0] if type(None) in options else annotation]
    try:
        return read(value)
    except (TypeError, ValueError):
        raise InvalidArgument(f"expected {name!r} as {expected}, got {brief(value)}") from None
    except UnsupportedDtype as error:
        raise UnsupportedDtype(f"{name!r}: {error}") from None


def _numbers(value: Any) -> list[Any]:
    if isinstance(value, list | tuple | range):
        return [number for item in value for number in _numbers(item)]
    if isinstance(value, int | float):
        return [value]
    if not hasattr(value, "dtype"):
        raise TypeError
    tensor = as_test_tensor(value).ravel()
    return list((tensor.astype(np.float64) if is_float(tensor) else tensor).tolist())


def _number(value: Any) -> Any:
    (number,) = _numbers(value)
    return float(number) if isinstance(number, float) else int(number)


def _flag(value: Any) -> bool:
    return bool((0, 1).index(_number(value)))


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value


def _dtype(value: Any) -> DType | None:
    """Reads a number, one of Paddle's enumerations, or what NumPy takes for a dtype."""
    if isinstance(value, int | np.integer) and not hasattr(value, "name"):
        if value != _UNSET and value not in _NUMBERED:
            raise ValueError
        return None if value == _UNSET else as_dtype(_NUMBERED[int(value)])
    if hasattr(value, "name") and not isinstance(value, np.dtype):
        # Paddle's two enumerations number the dtypes differently, so the name decides.
        value = str(value.name).lower().replace("fp", "float").replace("bf16", "bfloat16")
    return dtypes.BFLOAT16 if means_bfloat16(value) else as_dtype(value)


_READERS: dict[Any, tuple[str, Callable[[Any], Any]]] = {
    int: ("an integer", lambda value: operator.index(_number(value))),
    float: ("a number", _number),
    bool: ("a bool", _flag),
    str: ("a string", _text),
    Ints: ("a list of integers", lambda value: tuple(map(operator.index, _numbers(value)))),
    Floats: ("a list of numbers", lambda value: tuple(_numbers(value))),
    object: ("anything", lambda value: value),
    DType: ("a dtype or Paddle's number for one", _dtype),
}
