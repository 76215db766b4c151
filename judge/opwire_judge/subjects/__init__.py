"""What is under test: a place or a user's function. Each runs every pass of a case twice."""

import inspect
import itertools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np

from opwire.places import Place
from opwire_kernels.dtypes import FLOATS, Array, DType
from opwire_kernels.errors import OpwireError, brief
from opwire_kernels.jobs import Device, Job, OpJob, Outcome
from opwire_kernels.ops import lookup

from ..checks import Pass
from ..tensors import Loan, dense, host_copy
from ..text import device_text, function_name

Function: TypeAlias = Callable[..., Any]


@dataclass(frozen=True, slots=True)
class Run:
    """What one call gave."""

    results: Sequence[Array | None]
    """The output, or one gradient per input."""
    changed: int | None = None
    """The first of the pass's tensors that the call wrote to."""
    aliased: bool = False
    """Whether a result shares memory that it should not."""
    output: Array | None = None
    """The op's output, which a place gives with its gradients too."""


Runs: TypeAlias = Sequence[Run | BaseException]


class Subject(Protocol):
    name: str
    device: Device | None
    """None for a candidate. Places are held to stricter rules."""
    has_gradients: bool

    def run(self, passes: Sequence[Pass]) -> list[Runs]:
        """For each pass, what its calls gave or raised."""


class PlaceSubject:
    has_gradients = True

    def __init__(self, place: Place) -> None:
        self._place = place
        self.device: Device | None = place.device
        self.name = device_text(place.device)

    def execute(self, jobs: Sequence[Job]) -> list[Outcome]:
        return self._place._executor.run(jobs) if jobs else []

    def run(self, passes: Sequence[Pass]) -> list[Runs]:
        # The second run gets dense inputs: a place gives the same bits whatever the strides.
        calls = [
            (each, Loan(tensors))
            for each in passes
            for tensors in (each.tensors, map(dense, each.tensors))
        ]
        outcomes = self.execute([_job(*call) for call in calls])
        runs = [_place_run(*call, outcome) for call, outcome in zip(calls, outcomes, strict=True)]
        return [runs[start : start + 2] for start in range(0, len(runs), 2)]


def _job(each: Pass, loan: Loan) -> OpJob:
    count = len(each.case.inputs)
    return OpJob(each.case.op, loan.tensors[:count], each.case.attrs, loan.tensors[count:] or None)


def _place_run(each: Pass, loan: Loan, outcome: Outcome) -> Run | BaseException:
    if isinstance(outcome, OpwireError):
        return outcome
    results = [*outcome.outputs, *(outcome.grads or ())]
    pairs = [*itertools.combinations(results, 2), *itertools.product(results, loan.tensors)]
    judged = results[1:] if each.backward else results
    aliased = any(itertools.starmap(_overlap, pairs))
    return Run(judged, loan.first_changed(), aliased, results[0])


def _overlap(first: object, second: object) -> bool:
    arrays = isinstance(first, np.ndarray) and isinstance(second, np.ndarray)
    return arrays and np.may_share_memory(first, second)


class CandidateSubject:
    device: Device | None = None

    def __init__(self, function: Function, vjp: Function | None = None) -> None:
        self._function = function
        self._vjp = vjp or getattr(function, "vjp", None)
        self.has_gradients = callable(self._vjp)
        self.name = f"candidate {function_name(function)}"
        self._forwards_list: dict[DType, bool] = {}

    def run(self, passes: Sequence[Pass]) -> list[Runs]:
        # Cases overflow and divide by zero on purpose; NumPy's warnings would only be noise.
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)
            return [self._twice(each) for each in passes]

    def _twice(self, each: Pass) -> Runs:
        runs: list[Run | BaseException] = []
        earlier: list[Any] = []
        for _ in range(2):
            loan = Loan(each.tensors)
            _dirty_free_memory(earlier)
            try:
                returned = self._call(each, loan.tensors)
                results = [None if value is None else _snapshot(value) for value in returned]
            except (Exception, SystemExit) as error:
                # Without its traceback, the error does not keep the case's tensors alive.
                return [*runs, error.with_traceback(None)]
            reused = any(map(_overlap, returned, earlier))
            runs.append(Run(results, loan.first_changed(), reused))
            earlier = returned
        return runs

    def _call(self, each: Pass, tensors: list[Array | None]) -> list[Any]:
        case = each.case
        if not each.backward:
            inputs = self._arguments(self._function, case.op, tensors)
            return [self._function(*inputs, **case.attrs)]
        assert self._vjp is not None
        # A candidate's own `.vjp` takes its inputs as the candidate does.
        model = getattr(self._vjp, "__self__", None) is self._function and self._function
        inputs = self._arguments(model or self._vjp, case.op, tensors[:-1])
        return _per_input(self._vjp(tensors[-1], *inputs, **case.attrs), case.inputs)

    def _arguments(self, function: Function, op: str, inputs: list[Any]) -> list[Any]:
        """`concat`'s tensors go as one list, unless the function takes `*inputs` one by one."""
        if not lookup(op).variadic:
            while inputs[-1] is None:
                inputs = inputs[:-1]
            return inputs
        dtype = inputs[0].dtype
        if dtype not in self._forwards_list:
            self._forwards_list[dtype] = _forwards_list(self._function, dtype)
        return (
            inputs if _takes_any_number(function) and not self._forwards_list[dtype] else [inputs]
        )


def _forwards_list(concat: Function, dtype: DType) -> bool:
    """Whether `concat` hands its `*args` on to a function of one list. No signature shows that."""
    if not _takes_any_number(concat):
        return False
    try:
        return bool(_snapshot(concat([np.ones(2, dtype), np.ones(2, dtype)])).shape == (4,))
    except (Exception, SystemExit):
        return False


def _takes_any_number(function: Function) -> bool:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return False
    return any(each.kind is each.VAR_POSITIONAL for each in parameters)


def _per_input(returned: Any, inputs: Sequence[Array | None]) -> list[Any]:
    """One gradient per input. Those after the last floating-point input may be left out."""
    grads = list(returned) if isinstance(returned, tuple | list) else [returned]
    if len(grads) == 1 and isinstance(grads[0], tuple | list):
        grads = list(grads[0])
    needed = [tensor is not None and tensor.dtype in FLOATS for tensor in inputs]
    if any(needed[len(grads) :]):
        raise TypeError(f"expected one gradient per input, {len(inputs)} in all, got {len(grads)}")
    return [grads[position] if need else None for position, need in enumerate(needed)]


def _snapshot(value: Any) -> Array:
    """A copy on the host: the candidate may write to the same buffer again."""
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
