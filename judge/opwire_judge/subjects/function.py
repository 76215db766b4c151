"""A user's function on NumPy arrays as the subject. The docs call it a candidate."""

import contextlib
import inspect
import warnings
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from opwire_kernels.dtypes import ALL_FLOATS, Array, DType
from opwire_kernels.errors import brief
from opwire_kernels.jobs import Device

from .. import catalogue
from ..checks import CasePass
from ..tensors import WatchedCopies, host_copy, overlap
from ..text import function_name
from .base import Observation, Observations

Function: TypeAlias = Callable[..., Any]


class FunctionSubject:
    """A function, and its gradients if `vjp` or its own `.vjp` gives them."""

    device: Device | None = None

    def __init__(self, function: Function, vjp: Function | None = None) -> None:
        self._function = function
        self._vjp = vjp or getattr(function, "vjp", None)
        self.has_gradients = callable(self._vjp)
        self.name = f"candidate {function_name(function)}"
        self._forwards_list: dict[DType, bool] = {}

    def run(self, passes: Sequence[CasePass]) -> list[Observations]:
        # Cases overflow and divide by zero on purpose; NumPy's warnings would only be noise.
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)
            return [self._runs(each) for each in passes]

    def _runs(self, each: CasePass) -> Observations:
        reusing: Observations = []
        if each.case.reuses_buffers:
            # This run comes first, so that whatever is cached holds other contents.
            reusing = self._observed(each, [self._used_before(each)])
            if each.backward:
                self._unjudged(CasePass(each.case), WatchedCopies(each.tensors))
        return [*self._observed(each, (WatchedCopies(each.tensors) for _ in range(2))), *reusing]

    def _used_before(self, each: CasePass) -> WatchedCopies:
        """The pass's tensors, in buffers that the function has just seen with other contents."""
        copies = WatchedCopies(each.tensors)
        copies.scramble()
        if each.backward:
            # In a model, other forward passes come between a layer's own and its backward pass.
            self._unjudged(CasePass(each.case), copies)
        self._unjudged(each, copies)
        copies.restore()
        return copies

    def _unjudged(self, each: CasePass, copies: WatchedCopies) -> None:
        """A call that only leaves state behind. If it raises, so will one that is judged."""
        with contextlib.suppress(Exception, SystemExit):
            self._call(each, copies.tensors[: len(each.tensors)])

    def _observed(self, each: CasePass, calls: Iterable[WatchedCopies]) -> Observations:
        runs: list[Observation | BaseException] = []
        earlier: list[Any] = []
        for copies in calls:
            _dirty_free_memory(earlier)
            try:
                returned = self._call(each, copies.tensors)
                results = [None if value is None else _snapshot(value) for value in returned]
            except (Exception, SystemExit) as error:
                # Without its traceback, the error does not keep the case's tensors alive.
                return [*runs, error.with_traceback(None)]
            reused = any(map(overlap, returned, earlier))
            runs.append(Observation(results, copies.first_changed(), reused))
            earlier = returned
        return runs

    def _call(self, each: CasePass, tensors: list[Array | None]) -> list[Any]:
        case, reference = each.case, catalogue.lookup(each.case.op)
        attrs = {**reference.arguments(tensors[: len(case.inputs)])[1], **case.attrs}
        if not each.backward:
            inputs = self._arguments(self._function, case.op, tensors)
            return reference.results(self._function(*inputs, **attrs))
        assert self._vjp is not None
        # A candidate's own `.vjp` takes its inputs as the candidate does.
        model = getattr(self._vjp, "__self__", None) is self._function and self._function
        inputs = self._arguments(model or self._vjp, case.op, tensors[: len(case.inputs)])
        upstream = reference.upstream(tensors[len(case.inputs) :])
        return _per_input(
            self._vjp(upstream, *inputs, **attrs), case.inputs, reference.named_inputs
        )

    def _arguments(self, function: Function, op: str, inputs: list[Any]) -> list[Any]:
        """A variadic op's tensors go as one list, unless the function takes `*inputs`."""
        if not catalogue.lookup(op).variadic:
            inputs = catalogue.lookup(op).arguments(inputs)[0]
            while inputs[-1] is None:
                inputs = inputs[:-1]
            return inputs
        dtype = inputs[0].dtype
        if dtype not in self._forwards_list:
            self._forwards_list[dtype] = _forwards_list(self._function, op, dtype)
        return (
            inputs if _takes_any_number(function) and not self._forwards_list[dtype] else [inputs]
        )


def _forwards_list(function: Function, op: str, dtype: DType) -> bool:
    """Finds out by a trial call whether `function` hands `*args` on to a function of one list."""
    if not _takes_any_number(function):
        return False
    pair = [np.ones(2, dtype), np.ones(2, dtype)]
    try:
        return bool(_snapshot(function(pair)).shape == catalogue.expect(op, pair, {}).values.shape)
    except (Exception, SystemExit):
        return False


def _takes_any_number(function: Function) -> bool:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return False
    return any(each.kind is each.VAR_POSITIONAL for each in parameters)


def _per_input(
    returned: Any, inputs: Sequence[Array | None], optional: Collection[int]
) -> list[Any]:
    """One gradient per input. The last may be left out, if `optional` or not of floats."""
    grads = list(returned) if isinstance(returned, tuple | list) else [returned]
    if len(grads) == 1 and isinstance(grads[0], tuple | list):
        grads = list(grads[0])
    needed = [tensor is not None and tensor.dtype in ALL_FLOATS for tensor in inputs]
    needed = [need and (at < len(grads) or at not in optional) for at, need in enumerate(needed)]
    if any(needed[len(grads) :]):
        raise TypeError(f"expected one gradient per input, {len(inputs)} in all, got {len(grads)}")
    return [grads[position] if need else None for position, need in enumerate(needed)]


def _snapshot(value: Any) -> Array:
    """Copies a result to the host, since the candidate may write to its buffer again."""
    array = host_copy(value)
    if array.dtype.kind in "OSU":
        raise TypeError(f"expected a tensor as the result, got {brief(value)}")
    return array


def _dirty_free_memory(results: Sequence[Any]) -> None:
    """Leaves junk where results of these sizes will be allocated next.

    An output that is never written would otherwise often hold zeros, or an earlier right answer.
    """
    sizes = [result.nbytes for result in results if isinstance(result, np.ndarray)]
    junk = [np.full(size, 0x7F, np.uint8) for size in sizes * 4]
    del junk
