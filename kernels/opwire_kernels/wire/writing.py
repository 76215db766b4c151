"""Encoding requests."""

import functools
from collections.abc import Iterable

from ..errors import InvalidArgument, OpwireError
from ..jobs import Job
from .tensors import Chunk, MessageWriter, opening


class RequestWriter:
    """Builds one request, job by job, so that a caller can stop at a server's limits."""

    def __init__(self, device: str | None = None) -> None:
        self.count = 0
        self._head = _request_head(device)
        self._writer = MessageWriter(len(self._head) + 4)

    @property
    def nbytes(self) -> int:
        return self._writer.offset

    def add(self, job: Job, max_bytes: float = float("inf")) -> bool:
        """Appends `job`, unless that takes a request that has other jobs past `max_bytes`.

        A job that cannot be encoded raises its own error, and leaves the request as it was.
        """
        writer = self._writer
        start = writer.offset
        try:
            writer.value(job.to_wire())
        except (OpwireError, TypeError, ValueError, OverflowError, RecursionError) as error:
            writer.rewind(start)
            kind = type(error) if isinstance(error, OpwireError) else InvalidArgument
            raise kind(f"{job.title}: {error}") from None
        if writer.offset > max_bytes and self.count:
            writer.rewind(start)
            return False
        self.count += 1
        return True

    def chunks(self) -> list[Chunk]:
        return self._writer.chunks(self._head + self.count.to_bytes(4))


def encode_request(jobs: Iterable[Job], device: str | None = None) -> list[Chunk]:
    """One request with all of `jobs`."""
    writer = RequestWriter(device)
    for job in jobs:
        writer.add(job)
    return writer.chunks()


@functools.lru_cache(maxsize=16)
def _request_head(device: str | None) -> bytes:
    """A request up to its count of jobs, which is always four bytes so that it can come last."""
    return opening({} if device is None else {"device": device}, 1) + b"\xa4jobs\xdd"
