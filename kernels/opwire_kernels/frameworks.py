"""Turns other frameworks' tensors, and nested lists, into NumPy arrays."""

import functools
import sys
from typing import Any

import numpy as np

from .dtypes import BFLOAT16, Array, as_dtype
from .errors import InvalidArgument, OpwireError, brief
from .program import as_shape


def is_cupy(value: object) -> bool:
    return _is_from_cupy(type(value))  # type: ignore[arg-type]


@functools.lru_cache(64)
def _is_from_cupy(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "cupy"


def as_array(value: Any) -> Array:
    """`value` as a NumPy array of a rank and a dtype that ops take, not copied if it is one."""
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise InvalidArgument("expected a tensor, got a masked array; fill it first")
    try:
        array = to_numpy(value)
    except OpwireError:
        raise
    except Exception as error:
        raise InvalidArgument(f"expected a tensor, got {brief(value)}: {error}") from None
    if array.dtype.kind in "OSU" and not isinstance(value, np.ndarray):
        raise InvalidArgument(
            f"expected an array, a number or nested lists of numbers that fit int64 or float64, "
            f"got {brief(value)}"
        )
    as_shape(array.shape)
    return array.astype(as_dtype(array.dtype), copy=False)


def to_numpy(value: Any) -> Array:
    """A CPU tensor of any framework as a NumPy array, which may share its memory.

    No framework is imported here: each is known by the module of its tensor type.
    """
    modules = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    if "torch" in modules:
        if value.device.type != "cpu":
            raise InvalidArgument(f"expected a CPU tensor, got one on {value.device}; call .cpu()")
        value = value.detach().resolve_neg()
    if modules.isdisjoint(("torch", "paddle", "mindspore")):
        return np.asarray(value)
    name = str(value.dtype).lower().rpartition(".")[2]
    if name.startswith("float8"):
        dtype = as_dtype(name)
        if "torch" in modules:
            return np.asarray(value.view(sys.modules["torch"].uint8).numpy()).view(dtype)
        return np.asarray(value.astype("float32").numpy()).astype(dtype)
    if "bfloat16" not in name:
        return np.asarray(value.numpy())
    # None of the three hands NumPy a bfloat16 array. PyTorch and Paddle hand over its bits.
    if "mindspore" in modules:
        return np.asarray(value.float().numpy()).astype(BFLOAT16)
    bits = value.view(sys.modules["torch"].int16) if "torch" in modules else value
    return np.asarray(bits.numpy()).view(BFLOAT16)
