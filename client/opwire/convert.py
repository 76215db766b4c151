"""Turns what users pass into tensors: arrays, lists, scalars, other frameworks' tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opwire_kernels.dtypes import BOOL, FLOAT64, INT64, NAMES, DType, as_dtype
from opwire_kernels.errors import OpwireError
from opwire_kernels.frameworks import as_array, is_cupy
from opwire_kernels.jobs import Tensor
from opwire_kernels.ops import Op
from opwire_kernels.program import MAX_RANK
from opwire_kernels.scalars import scalar_tensor


class Symbolic:
    """A tensor with a dtype and no data. It passes through conversion as it is."""

    __slots__ = ()


def is_scalar(value: object) -> bool:
    """Whether `value` is a Python number, which takes the dtype of the tensors beside it."""
    return isinstance(value, int | float) and not isinstance(value, np.generic)


def as_tensor(value: Any, dtype: DType | None = None) -> Tensor:
    """`value` as a NumPy array, not copied if it is one. CuPy arrays stay as they are.

    `dtype` is for Python scalars, which otherwise become float64, int64 or bool, as lists do.
    """
    if _is_ready(value):
        return value
    if is_scalar(value):
        return scalar_tensor(value, dtype or _scalar_dtype([value]))
    if isinstance(value, Symbolic):
        return value
    if is_cupy(value):
        as_dtype(value.dtype)
        return value
    return as_array(value)


def op_tensors(op: Op, values: Sequence[Any]) -> list[Tensor | None]:
    """An op's tensor arguments, with Python scalars rounded to the dtype of its data tensors."""
    if all(map(_is_ready, values)):
        return list(values)
    try:
        tensors = [x if x is None or is_scalar(x) else as_tensor(x) for x in values]
        data = [x for at, x in enumerate(tensors) if x is not None and at not in op.own_dtypes]
        dtype = next((x.dtype for x in data if not is_scalar(x)), None) or _scalar_dtype(data)
        for at, x in enumerate(tensors):
            if is_scalar(x):
                tensors[at] = as_tensor(x, None if at in op.own_dtypes else dtype)
            elif at in op.own_dtypes and isinstance(values[at], list | tuple) and x.size == 0:
                tensors[at] = x.astype(op.own_dtypes[at][0])  # `[]` says nothing of its dtype.
    except OpwireError as error:
        raise op.blame(error) from None
    return tensors


def _is_ready(value: Any) -> bool:
    is_array = type(value) is np.ndarray or is_cupy(value)
    return is_array and value.dtype in NAMES and value.ndim <= MAX_RANK


def _scalar_dtype(scalars: Sequence[Any]) -> DType:
    if any(isinstance(scalar, float) for scalar in scalars):
        return FLOAT64
    return BOOL if all(isinstance(scalar, bool) for scalar in scalars) else INT64
