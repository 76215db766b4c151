"""Op tests in the style of Paddle's: `inputs`, `attrs` and `outputs` on a test case."""

from .bfloat16 import convert_float_to_uint16, convert_uint16_to_float
from .helpers import check_run_big_shape_test, create_op, get_numeric_gradient, skip_check_grad_ci
from .op_test import OpTest
from .wrapper import OpTestWrapper, create_test_class, get_op_support_types

__all__ = [
    "OpTest",
    "OpTestWrapper",
    "check_run_big_shape_test",
    "convert_float_to_uint16",
    "convert_uint16_to_float",
    "create_op",
    "create_test_class",
    "get_numeric_gradient",
    "get_op_support_types",
    "skip_check_grad_ci",
]
