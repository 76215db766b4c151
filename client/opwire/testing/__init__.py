"""Op tests in the style of Paddle's: `inputs`, `attrs` and `outputs` on a test case."""

from .bfloat16 import convert_float_to_uint16, convert_uint16_to_float
from .op_test import OpTest
from .wrapper import OpTestWrapper, create_test_class, get_op_support_types

__all__ = [
    "OpTest",
    "OpTestWrapper",
    "convert_float_to_uint16",
    "convert_uint16_to_float",
    "create_test_class",
    "get_op_support_types",
]
