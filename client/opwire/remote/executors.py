"""The blocking and the asyncio face of one client."""

import asyncio
from collections.abc import Sequence
from typing import Any

from opwire_kernels.jobs import Device, Job, Outcome

from .batching import Client
from .endpoint import Endpoint, Verify
from .session import Session
from .waiting import Blocking, Waiter, Yielding, run_blocking

_CALLS_IN_FLIGHT = 32


class _Remote:
    _waiter: type[Waiter]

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
        """Nothing is sent until the first call.

        Args:
            url: `host:port`, or a URL that may have a path prefix. By default, `OPWIRE_URL`.
            token: By default, `OPWIRE_TOKEN`.
            device: By default, the server's own choice.
            timeout: Seconds for which the server may be silent, or None for no limit.
            retries: Further attempts after a failed connection, or a 502, 503 or 504.
            verify: For HTTPS: whether to check the certificate, the file or directory of the
                authorities to check it against, or an `ssl.SSLContext`.
        """
        session = Session(Endpoint(url, token, verify), self._waiter(), timeout, retries)
        self._client = Client(session, device)

    @property
    def url(self) -> str:
        """The server's URL, without credentials."""
        return self._client.session.endpoint.url

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.url!r})"


class RemoteExecutor(_Remote):
    """Runs jobs on a server. Safe to share between threads, and to use after `fork`."""

    _waiter = Blocking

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
        """Close the idle connections. A later call opens a new one."""
        self._client.session.close()


class AsyncRemoteExecutor(_Remote):
    """`RemoteExecutor`, for asyncio. Cancelling a call drops its work on the server."""

    _waiter = Yielding
    _turns: tuple[asyncio.AbstractEventLoop, asyncio.Semaphore] | None = None

    async def device(self) -> Device:
        return await self._client.device()

    async def run(self, jobs: Sequence[Job]) -> list[Outcome]:
        async with self._turn():
            return await self._client.run(jobs)

    async def info(self) -> dict[str, Any]:
        return await self._client.info()

    async def close(self) -> None:
        self._client.session.close()

    def _turn(self) -> asyncio.Semaphore:
        """Keeps a `gather` of thousands of calls from opening a connection for each."""
        loop, turns = asyncio.get_running_loop(), self._turns
        if turns is None or turns[0] is not loop:
            self._turns = turns = loop, asyncio.Semaphore(_CALLS_IN_FLIGHT)
        return turns[1]
