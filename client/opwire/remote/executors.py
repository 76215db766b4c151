"""The blocking and the asyncio executor, which differ only in their sender."""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from opwire_kernels.jobs import Device, Job, Outcome

from .batching import JobClient
from .options import ConnectOptions, Verify
from .senders import AsyncSender, BlockingSender, run_blocking
from .session import Session

_Sender = TypeVar("_Sender", BlockingSender, AsyncSender)


class _RemoteBase(Generic[_Sender]):
    _sender_type: type[_Sender]

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        device: str | None = None,
        timeout: float | None = 600.0,
        retries: int = 6,
        verify: Verify = True,
    ) -> None:
        """Takes the arguments of `connect`. Nothing is sent until the first call."""
        self._open(ConnectOptions(url, token, timeout, retries, verify), device)

    def _open(self, options: ConnectOptions, device: str | None) -> None:
        self._settings = options.arguments, device
        self.options, self.device_name = options, device or "auto"
        self.url = options.url
        """The server's URL, without credentials."""
        self._sender: _Sender = self._sender_type(options)
        self._client = JobClient(Session(options, self._sender), device)

    def __getstate__(self) -> tuple[Any, ...]:
        """A copy, or another process, gets the settings and makes its own connections."""
        return self._settings

    def __setstate__(self, settings: tuple[Any, ...]) -> None:
        arguments, device = settings
        self._open(ConnectOptions(*arguments), device)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.url!r})"


class RemoteExecutor(_RemoteBase[BlockingSender]):
    """Runs jobs on a server. It is safe to share between threads, and to use after `fork`."""

    _sender_type = BlockingSender

    @property
    def device(self) -> Device:
        """The device that the jobs run on. Raises `DeviceUnavailable` if the server lacks it."""
        return run_blocking(self._client.device())

    def run(self, jobs: Sequence[Job]) -> list[Outcome]:
        """One outcome per job, in as many requests as the server's limits call for."""
        return run_blocking(self._client.run(jobs))

    def info(self) -> dict[str, Any]:
        """The server's version, devices and limits."""
        return run_blocking(self._client.info())

    def ops(self) -> dict[str, Any]:
        """The server's description of its ops."""
        return run_blocking(self._client.ops())

    def close(self) -> None:
        """Closes the connections. A later call opens a new one."""
        self._sender.close()


class AsyncRemoteExecutor(_RemoteBase[AsyncSender]):
    """`RemoteExecutor`, for asyncio. Cancelling a call drops its work on the server."""

    _sender_type = AsyncSender

    async def device(self) -> Device:
        return await self._client.device()

    async def run(self, jobs: Sequence[Job]) -> list[Outcome]:
        async with self._sender.turn():
            return await self._client.run(jobs)

    async def info(self) -> dict[str, Any]:
        return await self._client.info()

    async def close(self) -> None:
        await self._sender.close()
