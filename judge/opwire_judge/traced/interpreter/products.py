"""Gives `tl.dot` the precision that it has on sm_90."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from triton._C.libtriton import ir
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from opwire_kernels.dtypes import Array

from .arithmetic import wide
from .changes import Change

_IN_TF32 = (
    "tl.dot cuts float32 operands to TF32, here as on sm_90; for full precision pass "
    'input_precision="ieee", or else allow "tf32"'
)


def mends(note: Callable[[str], None]) -> Iterator[Change]:
    def dot(_: Any, a: Any, b: Any, total: Any, precision: Any, *rest: Any) -> Any:
        left, right = wide(a.data), wide(b.data)
        if a.data.dtype == np.float32 and precision == ir.INPUT_PRECISION.TF32:
            note(_IN_TF32)
            left, right = _as_tf32(left), _as_tf32(right)
        product = np.matmul(left, right, dtype=wide(total.data).dtype)
        return TensorHandle((product + total.data).astype(total.data.dtype), total.dtype.scalar)

    yield InterpreterBuilder, "create_dot", dot
    yield InterpreterBuilder, "create_dot_scaled", _scaled


def _as_tf32(x: Array) -> Array:
    """Triton hands float32 to the tensor cores as it is, and they ignore its last 13 bits."""
    cut: Array = (x.view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)
    return cut


def _scaled(*_: Any) -> Any:
    """Where Triton has it at all, it takes bfloat16 through float16."""
    raise NotImplementedError("Triton's interpreter cannot run tl.dot_scaled; use a GPU")
