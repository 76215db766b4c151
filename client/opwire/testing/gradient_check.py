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

from .closeness import Oracle, Tensors, beyond, size_of
from .op_call import OpCall
from .output_check import off_reference, over_budget, unlike
from .reference import ReferenceRun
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


def gradient_oracles(call: OpCall, upstream: Tensors) -> list[Oracle]:
    """One for each feed. They share one run of the references."""
    original, first = [*call.feeds, *upstream], []

    def answers(tensors: Tensors, lenient: bool) -> Sequence[Expected | None]:
        feeds = [each for each in tensors[: len(call.feeds)] if each is not None]
        return ReferenceRun(call.program, feeds, lenient).gradients(tensors[len(feeds) :])

    def oracle(position: int) -> Oracle:
        def answer(tensors: Tensors, lenient: bool) -> Expected:
            is_first = tensors is original and not lenient
            if is_first and not first:
                first.extend(answers(tensors, lenient))
            right: Expected | None = (first if is_first else answers(tensors, lenient))[position]
            assert right is not None
            return right

        return Oracle(answer, original, call.program)

    return list(map(oracle, range(len(call.feeds))))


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
        oracles = gradient_oracles(self.call, upstream)
        for at, given in self.checked:
            if fault := self._fault(grads[at], given, oracles[at], is_paddles):
                yield at, fault

    @np.errstate(all="ignore")
    def _fault(
        self, got: Array | None, given: Array | None, oracle: Oracle, is_paddles: bool
    ) -> str | None:
        if got is None:
            return "there is none, since the input is not floating point"
        if fault := unlike(got, (oracle.right.values if given is None else given).shape):
            return fault
        if not self.tolerance.is_explicit:
            return self._by_budget(got, given, oracle)
        wanted = oracle.right.values if given is None else given
        allowed = self.tolerance.allowed(size_of(wanted), got.dtype)
        if given is not None:
            fault = beyond(got, given, allowed)
        else:
            # The test chose its tolerance for Paddle's upstream gradient, and not for ours.
            slack = 0.0 if is_paddles else oracle.right.budget
            fault = off_reference(got, oracle.right, allowed + slack)
        if not fault and self._is_gross(got, wanted, oracle):
            return self._by_budget(got, given, oracle)
        return fault

    def _by_budget(self, got: Array, given: Array | None, oracle: Oracle) -> str | None:
        if (fault := over_budget(got, oracle.right)) or given is None:
            return fault
        allowed = self.tolerance.relative_error(got.dtype) * size_of(given).max(initial=0.0)
        return oracle.fault_of_test(got, given, np.asarray(allowed))

    def _is_gross(self, got: Array, wanted: Array, oracle: Oracle) -> bool:
        """Whether only Paddle's absolute tolerance for small gradients has let `got` pass."""
        error = np.linalg.norm(size_of(widen(got) - widen(wanted)).ravel())
        size = max(np.linalg.norm(size_of(each).ravel()) for each in (got, wanted))
        share = max(self.tolerance.relative_error(got.dtype), self.tolerance.rtol or 0.0)
        asked = (self.tolerance.atol or 0.0) * np.sqrt(got.size) + max(share, _GROSS_ERROR) * size
        # Where the true gradient is zero, all that either side holds is noise.
        return bool(error > asked and (size_of(oracle.right.values) > oracle.right.budget).any())
