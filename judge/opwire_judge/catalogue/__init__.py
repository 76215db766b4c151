"""The catalogue: each op's maths, gradient, error budget and cases.

Nothing here shares code with the engine's ops or back ends, so it is a second opinion.
"""

from .borrowed import expect_from, expect_gradients_from
from .evaluate import complete, expect, expect_gradients, expect_results
from .families import REFERENCES, lookup
from .generate import LEVELS, cases
from .records import Case, Expected, Reference, Upstream, map_tensors, per_result

__all__ = [
    "LEVELS",
    "REFERENCES",
    "Case",
    "Expected",
    "Reference",
    "Upstream",
    "cases",
    "complete",
    "expect",
    "expect_from",
    "expect_gradients",
    "expect_gradients_from",
    "expect_results",
    "lookup",
    "map_tensors",
    "per_result",
]
