"""Comparisons, predicates, logic and selection."""

from collections.abc import Callable

import numpy as np

from opwire_kernels.dtypes import ALL, BOOL, FLOATS, ORDERED, Array, DType

from ..inexact import Inexact
from ..precision import Precision
from ..records import Estimate, Reference
from ..samples import elementwise as samples
from .common import elementwise, moved, require


def _test(name: str, function: np.ufunc, dtypes: tuple[DType, ...] = ORDERED) -> Reference:
    def forward(_: Precision, *inputs: Array) -> Estimate:
        require(len(inputs) == function.nin, f"expected {function.nin} tensors")
        return Estimate(function(*inputs), dtype=BOOL)

    family = samples.binary if function.nin == 2 else samples.unary
    return elementwise(name, dtypes, forward, None, family)


def _where(_: Precision, condition: Array, a: Array, b: Array) -> Estimate:
    require(condition.dtype == BOOL, f"expected a bool condition, got {condition.dtype}")
    return moved(np.where(condition, a, b))


def _where_partials(g: Inexact, condition: Inexact, *_: Inexact) -> list[Inexact | None]:
    return [None, g.where(condition.value, 0.0), g.where(~condition.value, 0.0)]


def _predicate(name: str, function: Callable[[Array], Array]) -> Reference:
    return elementwise(
        name, FLOATS, lambda _, x: Estimate(function(x), dtype=BOOL), None, samples.unary
    )


REFERENCES = (
    _test("equal", np.equal),
    _test("not_equal", np.not_equal),
    _test("less", np.less),
    _test("less_equal", np.less_equal),
    _test("greater", np.greater),
    _test("greater_equal", np.greater_equal),
    _test("logical_and", np.logical_and, (BOOL,)),
    _test("logical_or", np.logical_or, (BOOL,)),
    _test("logical_not", np.logical_not, (BOOL,)),
    elementwise("where", ALL, _where, _where_partials, samples.where, data=slice(1, None)),
    _predicate("isnan", np.isnan),
    _predicate("isinf", np.isinf),
    _predicate("isfinite", np.isfinite),
)
