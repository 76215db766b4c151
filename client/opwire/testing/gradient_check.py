"""Judges the gradients of a test's op."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opwire.places import Place
from opwire_judge.catalogue import Expected
from opwire_judge.catalogue.precision import narrow, widen
from opwire_judge.programs.feeds import upstream_for
from opwire_kernels.dtypes import Array
from opwire_kernels.errors import InvalidArgument
from opwire_kernels.program import Spec

from .closeness import beyond, off_reference, over_budget, size_of, unlike
from .op_call import OpCall
from .oracle import CallOracle
from .reference import Tensors
from .tensors import as_test_tensor, is_float
from .tolerance import GradientTolerance

# An error of this share of a whole gradient is no rounding, however small the gradient is.
_GROSS_ERROR = 0.5


def upstream_of_mean(specs: Sequence[Spec]) -> Tensors:
    """The upstream gradients of Paddle's loss: the mean of the float outputs' means."""
    count = sum(map(is_float, specs))
    ones = [np.ones(spec.shape) for spec in specs]
    return [
        narrow(each / (max(each.size, 1) * count), spec.dtype) if is_float(spec) else None
        for each, spec in zip(ones, specs, strict=True)
    ]


def random_upstream(specs: Sequence[Spec]) -> Tensors:
    return [
        upstream_for(np.empty(spec.shape, spec.dtype), seed=at) if is_float(spec) else None
        for at, spec in enumerate(specs)
    ]


def given_upstream(call: OpCall, names: Sequence[str], given: Any) -> Tensors:
    """`given` has one gradient for each float output, in the order of `names`."""
    givens, specs = given if isinstance(given, list | tuple) else [given], call.specs
    named = [at for name in names for at, x in enumerate(call.outputs) if x.is_among([name])]
    floats = [at for at in named if is_float(specs[at])]
    if len(givens) < len(floats):
        raise InvalidArgument(
            f"expected {len(floats)} user_defined_grad_outputs, got {len(givens)}"
        )
    seeds = {at: widen(as_test_tensor(each)) for at, each in zip(floats, givens, strict=False)}
    return [narrow(seeds[at], x.dtype) if at in seeds else None for at, x in enumerate(specs)]


@dataclass(frozen=True)
class GradientCheck:
    """The gradients of some of a call's inputs, on one place."""

    call: OpCall
    place: Place
    tolerance: GradientTolerance
    checked: Sequence[tuple[int, Array | None]]
    """The position of each input to check, and the gradient that the test gave for it."""

    def faults(self, upstream: Tensors | None) -> Iterator[tuple[int, str]]:
        """Each position whose gradient is wrong, and why. `upstream` is the test's, if any."""
        if upstream is not None:
            yield from self._faults(upstream, True)
            return
        has_givens = any(given is not None for _, given in self.checked)
        if has_givens or self.tolerance.is_explicit:
            yield from self._faults(upstream_of_mean(self.call.specs), True)
        if not has_givens:
            # A constant upstream gradient hides much: that of softmax would be zero.
            yield from self._faults(random_upstream(self.call.specs), False)

    def _faults(self, upstream: Tensors, is_paddles: bool) -> Iterator[tuple[int, str]]:
        grads = self.call.gradients(self.place, upstream)
        oracle = CallOracle(self.call, upstream)
        for at, given in self.checked:
            if (got := grads[at]) is None:
                yield at, "there is none, since the input is not floating point"
            elif fault := self._fault(oracle, at, got, given, is_paddles):
                yield at, fault

    @np.errstate(all="ignore")
    def _fault(
        self, oracle: CallOracle, at: int, got: Array, given: Array | None, is_paddles: bool
    ) -> str | None:
        right = oracle.right(at)
        wanted = right.values if given is None else given
        if fault := unlike(got, wanted.shape):
            return fault
        if self.tolerance.is_explicit:
            allowed = self.tolerance.allowed(size_of(wanted), got.dtype)
            if given is not None:
                fault = beyond(got, given, allowed)
            else:
                # The test chose its tolerance for Paddle's upstream gradient, and not for ours.
                fault = off_reference(got, right, allowed + (0.0 if is_paddles else right.budget))
            if fault or not self._is_gross(got, wanted, right):
                return fault
        if (fault := over_budget(got, right)) or given is None:
            return fault
        allowed = self.tolerance.relative_error(got.dtype) * size_of(given).max(initial=0.0)
        return oracle.fault_of_test(at, got, given, np.asarray(allowed))

    def _is_gross(self, got: Array, wanted: Array, right: Expected) -> bool:
        """Whether only Paddle's absolute tolerance for small gradients has let `got` pass."""
        error = np.linalg.norm(size_of(widen(got) - widen(wanted)).ravel())
        size = max(np.linalg.norm(size_of(each).ravel()) for each in (got, wanted))
        share = max(self.tolerance.relative_error(got.dtype), self.tolerance.rtol or 0.0)
        asked = (self.tolerance.atol or 0.0) * np.sqrt(got.size) + max(share, _GROSS_ERROR) * size
        # Where the true gradient is zero, all that either side holds is noise.
        return bool(error > asked and (size_of(right.values) > right.budget).any())
