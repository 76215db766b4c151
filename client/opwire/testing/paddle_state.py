"""What Paddle's tests read from their base class, beside its checks."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from opwire_kernels.dtypes import Array
from opwire_kernels.ops import OPS

from .paddle_ops import PADDLE_OPS
from .switches import DATA_TYPES
from .tensors import named_tensors


class _AbsentUntilSet:
    """Paddle's tests ask `hasattr(self, "attrs")` to learn whether they have attributes.

    A test of an op that has opwire's own name may count on reading None instead.
    """

    def __get__(self, test: object, _: type) -> Any:
        if getattr(test, "op_type", None) in PADDLE_OPS.keys() - OPS.keys():
            raise AttributeError(f"{type(test).__name__} has not set self.attrs")


class PaddleState:
    """The switches are off, and opwire reads none of them."""

    inputs: Mapping[str, Any]
    attrs: Any = _AbsentUntilSet()
    dtype: Any = None
    check_prim = check_prim_pir = check_pir_onednn = False
    use_mkldnn = use_onednn = False

    @staticmethod
    def np_dtype_to_base_dtype(array: Array) -> Array:
        """Gives `array` back. Paddle's tests pass their inputs through it.

        Args:
            array: Any array.

        Example:
            >>> ow.testing.OpTest.np_dtype_to_base_dtype(np.ones(2))
            array([1., 1.])
        """
        return array

    np_dtype_to_fluid_dtype = np_dtype_to_base_dtype

    def is_bfloat16_op(self) -> bool:
        """Whether `self.dtype` is `np.uint16`, or the test asks oneDNN for bfloat16.

        Example:
            >>> test = ow.testing.OpTest()
            >>> test.dtype = np.uint16
            >>> test.is_bfloat16_op()
            True
        """
        return self._asks_for(np.uint16, "uint16", "bfloat16")

    def is_float16_op(self) -> bool:
        """Whether `self.dtype` is float16, or the test asks oneDNN for it.

        Example:
            >>> test = ow.testing.OpTest()
            >>> test.dtype = "float16"
            >>> test.is_float16_op()
            True
        """
        return self._asks_for(np.float16, "float16")

    def _asks_for(self, *spellings: object) -> bool:
        attrs = getattr(self, "attrs", None) or {}
        own = [getattr(self, name, None) for name in ("dtype", "output_dtype", *DATA_TYPES)]
        return any(each in spellings for each in [*own, *map(attrs.get, DATA_TYPES)])

    def _check_grad_helper(self) -> None:
        """Sets `dtype`, if the test has not, to that of its first input."""
        if self.dtype is None:
            self.dtype = np.asarray(named_tensors(self.inputs, "inputs")[0].value).dtype
