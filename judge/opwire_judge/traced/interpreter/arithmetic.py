"""Gives the interpreter a GPU's arithmetic. As it comes, it computes on the bits of bfloat16."""

from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np
import triton.language as tl
from triton._C.libtriton import ir
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from opwire_kernels.dtypes import Array

from .changes import Change

_NARROW = {
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "fp8e4nv": np.dtype(ml_dtypes.float8_e4m3fn),
    "fp8e5": np.dtype(ml_dtypes.float8_e5m2),
}
_plain_dtype = interpreter._get_np_dtype
_plain_conversion = InterpreterBuilder.create_fp_to_fp
_plain_atomic = InterpreterBuilder.create_atomic_rmw


def mends() -> Iterator[Change]:
    yield interpreter, "_get_np_dtype", numpy_dtype
    yield InterpreterBuilder, "binary_op", _binary
    yield InterpreterBuilder, "cast_impl", _cast
    yield InterpreterBuilder, "create_fp_to_fp", _conversion
    yield InterpreterBuilder, "create_fma", _fused
    yield InterpreterBuilder, "create_umulhi", _high_half
    yield InterpreterBuilder, "create_gather", _gather
    yield InterpreterBuilder, "create_histogram", _histogram
    yield InterpreterBuilder, "get_all_ones_value", _all_ones
    yield InterpreterBuilder, "create_atomic_rmw", _atomic
    yield InterpreterBuilder, "get_bf16", _bfloat16
    # Of a NaN and a number, a GPU takes the number.
    yield InterpreterBuilder, "create_maxnumf", lambda self, x, y: self.binary_op(x, y, np.fmax)
    yield InterpreterBuilder, "create_minnumf", lambda self, x, y: self.binary_op(x, y, np.fmin)
    yield InterpreterBuilder, "create_clampf", _clamp


def numpy_dtype(kind: Any) -> np.dtype[Any]:
    name = getattr(kind.scalar, "name", "")
    found: np.dtype[Any] = np.dtype(_NARROW[name] if name in _NARROW else _plain_dtype(kind))
    return found


def wide(x: Array) -> Array:
    return x.astype(np.float32) if x.dtype in (np.float16, *_NARROW.values()) else x


def _binary(_: Any, x: Any, y: Any, op: Any) -> Any:
    """A comparison gives int1, and arithmetic on int1 wraps around."""
    if x.data.dtype == bool and op in (np.add, np.subtract):
        op = np.not_equal
    result = op(x.data, y.data)
    kind = tl.int1 if result.dtype == bool else x.dtype.scalar
    return TensorHandle(result.astype(numpy_dtype(kind), copy=False), kind)


def _fused(_: Any, x: Any, y: Any, z: Any) -> Any:
    """The product is not rounded. In float64 it is, for want of a wider type."""
    total = x.data.astype(np.float64) * y.data.astype(np.float64) + z.data.astype(np.float64)
    return TensorHandle(total.astype(z.data.dtype), z.dtype.scalar)


def _high_half(_: Any, x: Any, y: Any) -> Any:
    """Signed operands count by their bits."""
    size = x.data.itemsize
    a, b = (each.data.view(f"u{size}").astype("u8" if size < 8 else object) for each in (x, y))
    return TensorHandle((a * b >> 8 * size).astype(f"u{size}").view(x.data.dtype), x.dtype.scalar)


def _gather(_: Any, x: Any, indices: Any, axis: int) -> Any:
    """An index out of range gives NaN, or -1, as a stray read does."""
    is_stray = (indices.data < 0) | (indices.data >= x.data.shape[axis])
    found = np.take_along_axis(x.data, np.where(is_stray, 0, indices.data), axis)
    found[is_stray] = _all_ones(_, x.dtype).data[0]
    return TensorHandle(found, x.dtype.scalar)


def _histogram(_: Any, x: Any, bins: int, mask: Any) -> Any:
    counts = (x.data >= 0) & (x.data < bins) & (True if mask is None else mask.data)
    found = np.bincount(x.data[counts].astype(np.int64), minlength=bins)
    return TensorHandle(found.astype(np.int32), tl.int32)


def _all_ones(_: Any, kind: Any) -> Any:
    dtype = numpy_dtype(kind)
    ones = np.full(dtype.itemsize, 1 if dtype == np.bool_ else 0xFF, np.uint8)
    return TensorHandle(ones.view(dtype), kind.scalar)


def _bfloat16(builder: Any, value: float) -> Any:
    return _cast(builder, builder.get_fp32(value), tl.bfloat16)


def _clamp(builder: Any, x: Any, least: Any, most: Any, nans: Any) -> Any:
    keeps_nan = nans != ir.PROPAGATE_NAN.NONE
    larger, smaller = (np.maximum, np.minimum) if keeps_nan else (np.fmax, np.fmin)
    return builder.binary_op(builder.binary_op(x, least, larger), most, smaller)


def _cast(_: Any, x: Any, kind: Any) -> Any:
    values, dtype = wide(x.data), numpy_dtype(kind)
    if kind.scalar.is_fp8():  # A GPU's conversion saturates.
        most = float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]
        values = np.clip(values, -most, most)
    elif values.dtype.kind == "f" and dtype.kind in "iu":
        values = _saturated(values, np.dtype(f"{dtype.kind}{max(dtype.itemsize, 2)}"))
    return TensorHandle(values.astype(dtype), kind.scalar)


def _saturated(values: Array, dtype: np.dtype[Any]) -> Array:
    """As PTX's `cvt`, which gives 0 for NaN. Triton gets to 8 bits by way of 16."""
    ends, exact = np.iinfo(dtype), np.nan_to_num(values.astype(np.float64))
    is_over = exact >= float(ends.max)
    found: Array = np.where(is_over, 0, np.maximum(exact, float(ends.min))).astype(dtype)
    found[is_over] = ends.max
    return found


def _conversion(builder: Any, x: Any, kind: Any, rounding: Any) -> Any:
    is_foreign = any(each.is_fp8() and each.name not in _NARROW for each in (x.dtype, kind.scalar))
    if is_foreign or rounding == ir.ROUNDING_MODE.RTZ:
        return _plain_conversion(builder, x, kind, rounding)
    return _cast(builder, x, kind)


def _atomic(builder: Any, op: Any, pointers: Any, x: Any, mask: Any, *order: Any) -> Any:
    if x.dtype != tl.bfloat16:
        return _plain_atomic(builder, op, pointers, x, mask, *order)
    if op != ir.ATOMIC_OP.FADD:
        raise NotImplementedError("of the atomics in bfloat16, the interpreter has only addition")
    before, always = np.zeros_like(x.data), TensorHandle(np.ones(1, bool), tl.int1)
    for at in map(tuple, np.argwhere(mask.data)):  # One by one, since addresses may repeat.
        address = TensorHandle(pointers.data[at].reshape(1), pointers.dtype)
        before[at] = (old := builder.create_masked_load(address, always, None).data)[0]
        builder.create_masked_store(address, TensorHandle(old + x.data[at], x.dtype), always)
    return TensorHandle(before, x.dtype)
