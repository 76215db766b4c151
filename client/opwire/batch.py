"""Batches: jobs that travel together and fail alone."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, NoReturn, Self, TypeVar

import msgspec
from numpy import ndarray

from opwire_kernels.dtypes import Array
from opwire_kernels.errors import InvalidArgument, OpwireError
from opwire_kernels.frameworks import is_cupy
from opwire_kernels.jobs import AsyncExecutor, Device, Executor, Job, Outcome

from .calls import Calls, Finish, Gradients, RunResult

T = TypeVar("T")


# A Struct, since a long batch makes many and its constructor is native.
class Pending(msgspec.Struct, Generic[T], eq=False):
    """A job of a batch. Its result is there once the `with` block has ended."""

    _finish: Finish
    _error: BaseException | None = None
    _value: T | None = None

    def __repr__(self) -> str:
        return "<job of a batch>"

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise InvalidArgument(
            "expected a tensor, got a batch's job; call .result() on it once the batch has run, "
            "or chain ops with trace"
        )

    def result(self) -> T:
        """The job's value. Raises the job's own exception if it failed."""
        if self._error is not None:
            raise self._error
        if self._value is None:
            raise InvalidArgument(
                "this job has not run: a batch runs when its `with` block ends without an error"
            )
        return self._value


class _Queue(
    Calls[Pending[Array], Pending[Gradients], Pending[RunResult], Pending[tuple[Array, ...]]]
):
    def __init__(self, takes_cupy: bool = False) -> None:
        self._on_gpu = takes_cupy
        self._jobs: list[Job] = []
        self._pending: list[Pending[Any]] = []
        self._open = False

    @property
    def _takes_cupy(self) -> bool:
        return self._on_gpu

    def _submit(self, finish: Finish, build: Callable[..., Job], *arguments: Any) -> Any:
        if not self._open:
            raise InvalidArgument("a batch takes jobs only inside its `with` block")
        pending: Pending[Any] = Pending(finish)
        try:
            self._jobs.append(build(*arguments))
            self._pending.append(pending)
        except OpwireError as error:
            pending._error = error
        return pending

    def _concrete(self, tensors: list[Any]) -> list[Any]:
        """Copies what could change before the batch runs, such as a buffer that a loop reuses."""
        for at, x in enumerate(tensors):
            if type(x) is ndarray:
                if x.flags.writeable:
                    tensors[at] = x.copy()
            elif is_cupy(*super()._concrete([x])):
                tensors[at] = x.copy()
        return tensors

    def _close(self) -> tuple[list[Job], list[Pending[Any]]]:
        taken = self._jobs, self._pending
        self._jobs, self._pending, self._open = [], [], False
        return taken


def _deliver(
    pending: Sequence[Pending[Any]], outcomes: Sequence[Outcome], device: Callable[[], Any]
) -> None:
    for each, outcome in zip(pending, outcomes, strict=True):
        if isinstance(outcome, OpwireError):
            each._error = outcome
        else:
            each._value = each._finish(outcome, device)


class Batch(_Queue):
    """Has a place's methods, but each gives a `Pending`. The jobs run when the block ends.

    A job sees its arrays as they were at the call: all but read-only ones are copied.
    """

    def __init__(self, executor: Executor, takes_cupy: bool) -> None:
        super().__init__(takes_cupy)
        self._executor = executor

    def __enter__(self) -> Self:
        self._open = True
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        jobs, pending = self._close()
        if jobs and kind is None:
            try:
                _deliver(pending, self._executor.run(jobs), lambda: self._executor.device)
            except OpwireError as error:
                _deliver(pending, [error] * len(jobs), lambda: None)
                raise


class AsyncBatch(_Queue):
    """`Batch`, for `async with`."""

    def __init__(self, executor: AsyncExecutor) -> None:
        super().__init__()
        self._executor = executor

    async def __aenter__(self) -> Self:
        self._open = True
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        jobs, pending = self._close()
        if jobs and kind is None:
            try:
                _deliver(pending, *await run_async(self._executor, jobs))
            except OpwireError as error:
                _deliver(pending, [error] * len(jobs), lambda: None)
                raise


async def run_async(
    executor: AsyncExecutor, jobs: Sequence[Job]
) -> tuple[list[Outcome], Callable[[], Any]]:
    """The outcomes, and the device that answered, for results that ask for it."""
    outcomes = await executor.run(jobs)
    device: Device | None = None
    if not all(isinstance(outcome, OpwireError) for outcome in outcomes):
        device = await executor.device()
    return outcomes, lambda: device
