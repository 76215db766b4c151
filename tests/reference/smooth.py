"""Calls at which an op has derivatives of every order, for tests by finite differences."""

import numpy as np

from opwire_judge import catalogue
from opwire_judge.catalogue.generate import _case
from opwire_judge.catalogue.samples.draw import Draw
from opwire_kernels.dtypes import FLOAT64

LOWEST = dict.fromkeys(("log", "log2", "sqrt", "rsqrt", "pow", "batch_norm"), 0) | {"acosh": 1}
"""For an op that does not take every number, what its inputs must stay above."""


def smooth_calls(op):
    """The op's small cases, with values that stay clear of kinks and poles."""
    draw = Draw(FLOAT64, 0, op)

    def smooth(x):
        if x is None or x.dtype != FLOAT64:
            return x
        sizes = draw.uniform(x.shape, 0.2, 0.9)
        return np.asarray(sizes + LOWEST[op] if op in LOWEST else sizes * draw.signs(x.shape))

    # Only the small samples are made into cases, since that is what takes the time.
    record = catalogue.lookup(op)
    for sample in record.samples(draw):
        if all(each is None or each.size <= 600 for each in sample.inputs):
            case = _case(record, draw, sample)
            if {g.dtype for g in case.grad_outputs if g is not None} == {FLOAT64}:
                yield list(map(smooth, case.inputs)), case
