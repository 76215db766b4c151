"""Gives the interpreter a GPU's arithmetic. As it comes, it computes on the bits of bfloat16."""

from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np
import triton.language as tl
from triton._C.libtriton import ir
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, ReduceOps, ScanOps, TensorHandle

from opwire_kernels.dtypes import Array

_NARROW = {
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "fp8e4nv": np.dtype(ml_dtypes.float8_e4m3fn),
    "fp8e5": np.dtype(ml_dtypes.float8_e5m2),
}
_plain_dtype, _plain_argument = interpreter._get_np_dtype, interpreter._implicit_cvt
_plain_conversion = InterpreterBuilder.create_fp_to_fp
_plain_atomic = InterpreterBuilder.create_atomic_rmw


def mends() -> Iterator[tuple[Any, str, Any]]:
    """Each is an owner, the name of its attribute, and the value to give it."""
    yield interpreter, "_get_np_dtype", numpy_dtype
    yield interpreter, "_implicit_cvt", _argument
    yield InterpreterBuilder, "cast_impl", _cast
    yield InterpreterBuilder, "create_fp_to_fp", _conversion
    yield InterpreterBuilder, "create_dot", _dot
    yield InterpreterBuilder, "create_atomic_rmw", _atomic
    yield InterpreterBuilder, "get_bf16", _bfloat16
    # Of a NaN and a number, a GPU takes the number.
    yield InterpreterBuilder, "create_maxnumf", lambda self, x, y: self.binary_op(x, y, np.fmax)
    yield InterpreterBuilder, "create_minnumf", lambda self, x, y: self.binary_op(x, y, np.fmin)
    yield InterpreterBuilder, "create_clampf", _clamp
    yield ReduceOps, "sum", _sum
    yield ScanOps, "cumsum", _cumsum


def numpy_dtype(kind: Any) -> np.dtype[Any]:
    name = getattr(kind.scalar, "name", "")
    found: np.dtype[Any] = np.dtype(_NARROW[name] if name in _NARROW else _plain_dtype(kind))
    return found


def _wide(x: Array) -> Array:
    return x.astype(np.float32) if x.dtype in (np.float16, *_NARROW.values()) else x


def _argument(value: Any) -> Any:
    """A compiled kernel gets a Python float as a float32, which widens what it meets."""
    if isinstance(value, float):
        return tl.tensor(TensorHandle(np.array([value], np.float32), tl.float32), tl.float32)
    if isinstance(value, bool):
        return tl.tensor(TensorHandle(np.array([value]), tl.int1), tl.int1)
    return _plain_argument(value)


def _bfloat16(builder: Any, value: float) -> Any:
    return _cast(builder, builder.get_fp32(value), tl.bfloat16)


def _clamp(builder: Any, x: Any, least: Any, most: Any, nans: Any) -> Any:
    keeps_nan = nans != ir.PROPAGATE_NAN.NONE
    larger, smaller = (np.maximum, np.minimum) if keeps_nan else (np.fmax, np.fmin)
    return builder.binary_op(builder.binary_op(x, least, larger), most, smaller)


def _cast(_: Any, x: Any, kind: Any) -> Any:
    values, dtype = _wide(x.data), numpy_dtype(kind)
    if kind.scalar.is_fp8():  # A GPU's conversion saturates.
        most = float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]
        values = np.clip(values, -most, most)
    return TensorHandle(values.astype(dtype), kind.scalar)


def _conversion(builder: Any, x: Any, kind: Any, rounding: Any) -> Any:
    is_foreign = any(each.is_fp8() and each.name not in _NARROW for each in (x.dtype, kind.scalar))
    if is_foreign or rounding == ir.ROUNDING_MODE.RTZ:
        return _plain_conversion(builder, x, kind, rounding)
    return _cast(builder, x, kind)


def _dot(_: Any, a: Any, b: Any, total: Any, *precision: Any) -> Any:
    product = np.matmul(_wide(a.data), _wide(b.data), dtype=_wide(total.data).dtype)
    return TensorHandle((product + total.data).astype(total.data.dtype), total.dtype.scalar)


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


def _sum(self: Any, x: Any) -> Any:
    """NumPy would add a half type's elements one by one, where a GPU adds them in a tree."""
    total = np.sum(_wide(x.handle.data), self.axis, keepdims=self.keep_dims)
    return self.to_tensor(total, x.dtype)


def _cumsum(self: Any, x: Any) -> Any:
    return [self.to_tensor(np.cumsum(_wide(x.handle.data), self.axis), x.dtype)]
