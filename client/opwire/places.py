"""Places: the op namespace bound to an executor, local or remote."""

import functools
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, Self, TypeAlias, TypeVar

from opwire_kernels.compiler.pipeline import plan_program
from opwire_kernels.devices import parse_device, plain_name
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


class _Descriptions:
    """The methods of a place that run nothing."""

    def supported_dtypes(self, op: str) -> list[str]:
        """The names of the dtypes that an op takes here.

        Args:
            op: The op's name.

        Example:
            >>> ow.place("cpu").supported_dtypes("sin")
            ['float16', 'bfloat16', 'float32', 'float64']
        """
        return supported_dtypes(op)

    def explain(
        self,
        program: Program,
        fuse: bool = True,
        fetch: Sequence[str] | None = None,
        grad_outputs: Sequence[str] | Mapping[str, Any] | None = None,
    ) -> str:
        """Lists a program's fused groups and their CUDA source. It needs no GPU or compiler.

        Args:
            program: What `trace` gave.
            fuse: False keeps the ops apart.
            fetch: The names of the outputs wanted; by default all.
            grad_outputs: The names of outputs to differentiate, as a list or as a dict's keys.

        Example:
            >>> program = ow.trace(lambda x: ow.sin(x) * 2.0, x=ow.Spec((8,), "float32"))
            >>> ow.place("cpu").explain(program).count("__global__")
            1
        """
        from opwire_kernels.backends import cuda

        grads = None if grad_outputs is None else fetch_names(program, list(grad_outputs))
        return cuda.explain(plan_program(program, fetch_names(program, fetch), grads, fuse))


class Place(_Descriptions, Calls[Array, Gradients, RunResult, tuple[Array, ...]]):
    """Somewhere to run ops: a device of this machine, or one of a server.

    `place` and `connect` make one. It has a method for each op, and threads may share it.

    Example:
        >>> with ow.connect() as remote:
        ...     remote.add([1, 2], 10)
        array([11, 12])
    """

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
        """Opens a `with` block whose jobs run together, in one request, when it ends.

        Example:
            >>> with ow.place("cpu").batch() as batch:
            ...     jobs = [batch.neg([1, 2]), batch.sum([1, 2])]
            >>> [job.result() for job in jobs]
            [array([-1, -2]), array(3)]
        """
        return Batch(self._executor, self._takes_cupy)

    def close(self) -> None:
        """Closes a remote place's connections, as the end of a `with` block does.

        Example:
            >>> ow.connect().close()
        """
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
    _Descriptions, Calls[Later[Array], Later[Gradients], Later[RunResult], Later[tuple[Array, ...]]]
):
    """A remote place whose calls are awaited. `connect_async` makes one.

    Example:
        >>> import asyncio
        >>> async def main():
        ...     async with ow.connect_async() as remote:
        ...         return await remote.add([1, 2], 10)
        >>> asyncio.run(main())
        array([11, 12])
    """

    def __init__(self, executor: AsyncExecutor) -> None:
        self._executor = executor

    @property
    def device(self) -> Later[Device]:
        """`await place.device` gives the device that runs this place's jobs."""
        return self._executor.device()

    def batch(self) -> AsyncBatch:
        """Opens an `async with` block whose jobs run together, in one request, when it ends.

        Example:
            >>> import asyncio
            >>> async def main():
            ...     async with ow.connect_async() as remote, remote.batch() as batch:
            ...         job = batch.neg([1, 2])
            ...     return job.result()
            >>> asyncio.run(main())
            array([-1, -2])
        """
        return AsyncBatch(self._executor)

    async def close(self) -> None:
        """Closes the connections, as the end of an `async with` block does.

        Example:
            >>> import asyncio
            >>> asyncio.run(ow.connect_async().close())
        """
        await self._executor.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _submit(self, finish: Finish, build: Callable[..., Job], *arguments: Any) -> Any:
        (outcome,), device = await run_async(self._executor, [build(*arguments)])
        return _value(outcome, finish, device)


def place(device: str = "auto") -> Place:
    """Gives a place that runs ops on this machine.

    Args:
        device: `"auto"`, `"cpu"`, `"cuda"`, `"cuda:N"` or `"cuda-sim"`. `auto` takes a working
            GPU, else NumPy, and `.device` says which. The others never fall back, but raise
            `DeviceUnavailable` with the cause.

    Example:
        >>> ow.place("cpu").relu([-1, 2])
        array([0, 2])
    """
    parse_device(device)
    return _local_place(plain_name(device))


@functools.cache
def _local_place(device: str) -> Place:
    return Place(LocalExecutor(device))


def connect(
    url: str | None = None, *, token: str | None = None, device: str | None = None, **options: Any
) -> Place:
    """A place on an opwire server. Nothing is sent until the first call.

    Args:
        url: `host:port`, or an HTTP or HTTPS URL that may have a path prefix. The default is
            `OPWIRE_URL`.
        token: The server's token. The default is `OPWIRE_TOKEN`.
        device: The server's device to run on, such as `"cuda:1"`. By default the server chooses.
        **options: `timeout` is the seconds for which the server may be silent (600), or None for
            no limit. `retries` is the number of further attempts after a failed connection or a
            busy server (6). `verify` says whether to check an HTTPS certificate (True), or gives
            a file or directory of authorities or an `ssl.SSLContext` to check it with.

    Example:
        >>> with ow.connect(timeout=30) as remote:
        ...     remote.neg(np.array([1.0, -2.0]))
        array([-1.,  2.])
    """
    from .remote import RemoteExecutor

    return Place(RemoteExecutor(url, token=token, device=device, **options))


def connect_async(
    url: str | None = None, *, token: str | None = None, device: str | None = None, **options: Any
) -> AsyncPlace:
    """A place on an opwire server, for asyncio. Every call is awaited.

    Args:
        url: The server's address, as for `connect`.
        token: The server's token, as for `connect`.
        device: The server's device to run on, as for `connect`.
        **options: `timeout`, `retries` and `verify`, as for `connect`.

    Example:
        >>> import asyncio
        >>> async def main():
        ...     async with ow.connect_async() as remote:
        ...         return await remote.neg(np.array([1.0, -2.0]))
        >>> asyncio.run(main())
        array([-1.,  2.])
    """
    from .remote import AsyncRemoteExecutor

    return AsyncPlace(AsyncRemoteExecutor(url, token=token, device=device, **options))
