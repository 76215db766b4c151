"""What runs jobs, here or on a server."""

from collections.abc import Sequence
from typing import Protocol

from .base import Job
from .results import Device, Outcome


class Executor(Protocol):
    """Runs jobs somewhere. Safe to share between threads."""

    @property
    def device(self) -> Device: ...

    def run(self, jobs: Sequence[Job]) -> list[Outcome]:
        """One outcome per job, in order. Raises only when the whole call is refused."""

    def close(self) -> None: ...


class AsyncExecutor(Protocol):
    """`Executor`, for asyncio."""

    async def device(self) -> Device: ...

    async def run(self, jobs: Sequence[Job]) -> list[Outcome]: ...

    async def close(self) -> None: ...
