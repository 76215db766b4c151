"""The departures from strict arithmetic that a caller may accept, through `allow`."""

SIGNED_ZERO = "signed-zero"
FLUSH_SUBNORMALS = "flush-subnormals"
TF32 = "tf32"
FAST_MATH = "fast-math"
CHANGED_INPUT = "changed-input"

ALLOWANCES = (SIGNED_ZERO, FLUSH_SUBNORMALS, TF32, FAST_MATH, CHANGED_INPUT)

TF32_GAP = 2.0**-10
"""The relative error of a TF32 operand. It may be cut, not rounded, and so lose a whole step."""

FAST_MATH_ERRORS = {
    **dict.fromkeys(["sin", "cos"], (0.0, 2.0**-21.1)),
    **dict.fromkeys(["log", "log2", "log10"], (0.0, 2.0**-21.4)),
    "tan": (2.0**-20, 2.0**-21.1),
    "pow": (2.0**-19, 0.0),
    "tanh": (2.0**-11, 0.0),
}
"""By function, the relative and the absolute error of CUDA's fast intrinsic.

Each of them, and the exponential, also rounds its operand once or twice.
"""
