"""What Paddle's tolerances allow. Each gives the absolute error allowed at each element."""

from typing import NamedTuple

import numpy as np

from opwire_kernels.dtypes import ALL_FLOATS, BFLOAT16, FLOAT16, FLOAT64, Array, DType

DEFAULT_ATOL = 1e-5
"""That of `check_output`. For `check_output_with_place` it is 0."""

_RTOL = 1e-5
_LEAST_RTOL = {BFLOAT16: 1e-2, FLOAT16: 1e-3}
_LEAST_ATOL_BETWEEN_BFLOAT16S = 0.03

_GRADIENT_ERROR = 5e-3
_FLOAT64_GRADIENT_ERROR = 1e-7
_SMALL_GRADIENT = 1e-3
_LEAST_BFLOAT16_GRADIENT_ATOL = 1e-2


class OutputTolerance(NamedTuple):
    """What a test asked of its outputs. None stands for an argument that it left out."""

    atol: float | None
    rtol: float | None
    equal_nan: bool | None
    default_atol: float

    @property
    def is_explicit(self) -> bool:
        return self.atol is not None or self.rtol is not None

    @property
    def admits_nan(self) -> bool:
        return not self.is_explicit if self.equal_nan is None else bool(self.equal_nan)

    def allowed(self, size: Array, dtype: DType, expected_dtype: DType) -> Array:
        """`size` is that of the expected values, and `dtype` that of the result."""
        is_float = dtype in ALL_FLOATS
        rtol = is_float * _RTOL if self.rtol is None else self.rtol
        atol = self.default_atol if self.atol is None else self.atol
        if not self.is_explicit:
            # The default must not excuse everything in a result that is tiny throughout.
            return np.asarray(atol * min(size.max(initial=0.0), 1.0) + rtol * size)
        if dtype == expected_dtype == BFLOAT16:
            atol = max(atol, _LEAST_ATOL_BETWEEN_BFLOAT16S)
        return atol + max(rtol, _LEAST_RTOL.get(dtype, 0.0)) * size


class GradientTolerance(NamedTuple):
    """What a test asked of its gradients. None stands for an argument that it left out."""

    atol: float | None
    rtol: float | None
    max_relative_error: float | None
    loose_in_float64: bool

    @property
    def is_explicit(self) -> bool:
        return (self.atol, self.rtol, self.max_relative_error) != (None, None, None)

    def allowed(self, size: Array, dtype: DType) -> Array:
        """`size` is that of the expected gradient. The tolerances given are added together."""
        atol, rtol, error = self.atol or 0.0, self.rtol or 0.0, self.relative_error(dtype)
        if dtype == BFLOAT16:
            return max(atol, _LEAST_BFLOAT16_GRADIENT_ATOL) + (rtol + error) * size
        if self._is_strict(dtype):
            steps = [size < 1e-10, size <= 1e-8, size <= 1e-6]
            scale = np.select(steps, [np.float64(1e-3), size * 1e4, size * 1e2], size)
        else:
            scale = np.where(size < _SMALL_GRADIENT, 1.0, size)
        return np.asarray(atol + rtol * size + error * scale)

    def relative_error(self, dtype: DType) -> float:
        """`rtol` is not Paddle's argument, so it brings no default with it."""
        default = _GRADIENT_ERROR if self.rtol is None else 0.0
        error = default if self.max_relative_error is None else self.max_relative_error
        if self._is_strict(dtype):
            return min(error, _FLOAT64_GRADIENT_ERROR)
        return max(error, _LEAST_RTOL.get(dtype, 0.0))

    def _is_strict(self, dtype: DType) -> bool:
        return dtype == FLOAT64 and not self.loose_in_float64
