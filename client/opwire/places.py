"""Places: the op namespace bound to an executor, local or remote."""

import functools
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, Self, TypeAlias, TypeVar

from opwire_kernels.compiler.pipeline import plan_program
from opwire_kernels.devices import parse_device
from opwire_kernels.dtypes import Array
from opwire_kernels.errors import OpwireError
from opwire_kernels.executor import LocalExecutor
from opwire_kernels.jobs import AsyncExecutor, Device, Executor, Job, Outcome
from opwire_kernels.program import Program

from .batch import AsyncBatch, Batch, run_async
from .calls import Calls, Finish, Gradients, RunResult, fetch_names, supported_dtypes

T = TypeVar("T")
Later: TypeAlias = Coroutine[Any, Any, T]


def _value(outcome: Outcome, finish: Finish, device: Callable[[], Device]) -> Any:
    if isinstance(outcome, OpwireError):
        raise outcome
    return finish(outcome, device)


class _Questions:
    """What a place answers without running anything."""

    def supported_dtypes(self, op: str) -> list[str]:
        """The names of the dtypes that `op` takes here."""
        return supported_dtypes(op)

    def explain(
        self,
        program: Program,
        fuse: bool = True,
        fetch: Sequence[str] | None = None,
        grad_outputs: Sequence[str] | Mapping[str, Any] | None = None,
    ) -> str:
        """The fused groups of `program` and their CUDA source, as `run` would plan them.

        Only the names in `grad_outputs` matter. It needs no GPU and no compiler.
        """
        from opwire_kernels.backends import cuda

        grads = None if grad_outputs is None else fetch_names(program, list(grad_outputs))
        return cuda.explain(plan_program(program, fetch_names(program, fetch), grads, fuse))


class Place(_Questions, Calls[Array, Gradients, RunResult, tuple[Array, ...]]):
    """Somewhere to run ops. Made by `place` or `connect`, and safe to share between threads."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor

    @property
    def _takes_cupy(self) -> bool:
        return isinstance(self._executor, LocalExecutor) and self.device.kind == "cuda"

    @property
    def device(self) -> Device:
        """The device that runs this place's jobs."""
        return self._executor.device

    def batch(self) -> Batch:
        """A `with` block whose jobs run together, in one request, when it ends."""
        return Batch(self._executor, self._takes_cupy)

    def close(self) -> None:
        """Closes a remote place's connections."""
        self._executor.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        local = isinstance(self._executor, LocalExecutor)
        return f"<Place {self.device if local else repr(self._executor)}>"

    def _submit(self, finish: Finish, build: Callable[..., Job], *arguments: Any) -> Any:
        (outcome,) = self._executor.run([build(*arguments)])
        return _value(outcome, finish, lambda: self.device)


class AsyncPlace(
    _Questions, Calls[Later[Array], Later[Gradients], Later[RunResult], Later[tuple[Array, ...]]]
):
    """A remote place whose calls are awaited. Made by `connect_async`."""

    def __init__(self, executor: AsyncExecutor) -> None:
        self._executor = executor

    @property
    def device(self) -> Later[Device]:
        """`await place.device` gives the device that runs this place's jobs."""
        return self._executor.device()

    def batch(self) -> AsyncBatch:
        """An `async with` block whose jobs run together, in one request, when it ends."""
        return AsyncBatch(self._executor)

    async def close(self) -> None:
        """Closes the connections."""
        await self._executor.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _submit(self, finish: Finish, build: Callable[..., Job], *arguments: Any) -> Any:
        (outcome,), device = await run_async(self._executor, [build(*arguments)])
        return _value(outcome, finish, device)


def place(device: str = "auto") -> Place:
    """A place on this machine: `"auto"`, `"cpu"`, `"cuda"`, `"cuda:N"` or `"cuda-sim"`.

    `auto` takes a working GPU, else NumPy; `.device` says which. The others never fall back, but
    raise `DeviceUnavailable` with the cause.
    """
    parse_device(device)
    return _local_place(device)


@functools.cache
def _local_place(device: str) -> Place:
    return Place(LocalExecutor(device))


def connect(
    url: str | None = None, *, token: str | None = None, device: str | None = None, **options: Any
) -> Place:
    """A place on an opwire server. Nothing is sent until the first call.

    `url` and `token` default to `OPWIRE_URL` and `OPWIRE_TOKEN`, `device` to the server's own.
    `options` are `timeout`, `retries` and `verify`.
    """
    from .remote import RemoteExecutor

    return Place(RemoteExecutor(url, token=token, device=device, **options))


def connect_async(
    url: str | None = None, *, token: str | None = None, device: str | None = None, **options: Any
) -> AsyncPlace:
    """As `connect`, for asyncio: every call is awaited."""
    from .remote import AsyncRemoteExecutor

    return AsyncPlace(AsyncRemoteExecutor(url, token=token, device=device, **options))
