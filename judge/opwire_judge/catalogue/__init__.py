"""The independent judge: each op's maths, gradient, error budget and cases.

Nothing here shares code with the engine's ops or back ends, so it is a second opinion.
"""

from .borrowed import expect_from, expect_gradients_from
from .evaluate import complete, expect, expect_gradients
from .families import REFERENCES, lookup
from .generate import LEVELS, cases
from .records import Case, Expected, Reference

__all__ = [
    "LEVELS",
    "REFERENCES",
    "Case",
    "Expected",
    "Reference",
    "cases",
    "complete",
    "expect",
    "expect_from",
    "expect_gradients",
    "expect_gradients_from",
    "lookup",
]
