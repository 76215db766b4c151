"""Splits any number of jobs into requests that a server accepts."""

import contextlib
from collections import deque
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec

from opwire_kernels.devices import parse_device, plain_name
from opwire_kernels.errors import BadResponse, OpwireError, TooLarge
from opwire_kernels.jobs import Device, Job, Outcome, Result
from opwire_kernels.wire import RequestWriter, decode_response

from .failures import with_request_id
from .session import Session


class _RequestLimits(msgspec.Struct, frozen=True):
    """A server's defaults are assumed until it refuses a request, so no call has to ask first."""

    max_jobs: Annotated[int, msgspec.Meta(ge=1)] = 10_000
    max_request_bytes: Annotated[int, msgspec.Meta(ge=1)] = 1 << 30


class JobClient:
    """Runs jobs on one server, and remembers its device and its limits."""

    def __init__(self, session: Session, device: str | None) -> None:
        self._session = session
        self.limits = _RequestLimits()
        self._kind = "auto" if device is None else parse_device(device)[0]
        self._requested = None if device is None else plain_name(device)
        self._device: Device | None = None

    async def device(self) -> Device:
        """The device that answered last. If none has yet, a request with no jobs asks for it."""
        return self._device or (await self.execute(self.new_request(), []))[0]

    async def info(self) -> dict[str, Any]:
        return await self._session.get_json("/v1/info")

    async def ops(self) -> dict[str, Any]:
        return await self._session.get_json("/v1/ops")

    async def run(self, jobs: Sequence[Job]) -> list[Outcome]:
        return await _SplitRun(self, jobs).finish()

    def new_request(self) -> RequestWriter:
        return RequestWriter(self._requested)

    async def learn_limits(self) -> None:
        # If the server does not tell its limits, halving finds a size that passes.
        with contextlib.suppress(OpwireError, msgspec.ValidationError):
            self.limits = msgspec.convert((await self.info()).get("limits"), _RequestLimits)

    async def execute(
        self, request: RequestWriter, jobs: Sequence[Job]
    ) -> tuple[Device, list[Outcome]]:
        reply = await self._session.execute(request)
        try:
            device, outcomes = decode_response(reply.body, jobs)
            if self._kind not in ("auto", device.kind):
                raise BadResponse(f"expected the jobs to run on {self._kind}, got {device}")
        except BadResponse as error:
            raise self._session.bad_response(error.message, reply) from None
        self._device = device
        for outcome in outcomes:
            if not isinstance(outcome, Result):
                with_request_id(outcome, reply)
        return device, outcomes


class _SplitRun:
    """Tracks which jobs of one `run` still wait, and how many to send at once."""

    def __init__(self, client: JobClient, jobs: Sequence[Job]) -> None:
        self._client = client
        self._jobs = jobs
        self._waiting = deque(range(len(jobs)))
        self._outcomes: list[Any] = [None] * len(jobs)
        self._max_jobs = len(jobs)
        self._max_bytes = float("inf")

    async def finish(self) -> list[Outcome]:
        answered = False
        while self._waiting:
            request, indices = self._next_request()
            if not indices:
                break
            try:
                _, outcomes = await self._client.execute(request, [self._jobs[i] for i in indices])
            except TooLarge as refusal:
                await self._shrink(request, indices, refusal)
            except OpwireError as refusal:
                if not answered:
                    raise
                # Raising would lose the results that have come.
                for index in (*indices, *self._waiting):
                    self._outcomes[index] = refusal
                break
            else:
                answered = True
                self._settle(indices, outcomes)
        return self._outcomes

    def _next_request(self) -> tuple[RequestWriter, list[int]]:
        """A request with as many waiting jobs as fit, and which they are."""
        limits, jobs, waiting = self._client.limits, self._jobs, self._waiting
        max_jobs = min(limits.max_jobs, self._max_jobs)
        max_bytes = min(limits.max_request_bytes, self._max_bytes)
        request = self._client.new_request()
        indices: list[int] = []
        while waiting and request.count < max_jobs:
            index = waiting.popleft()
            try:
                if not request.add(jobs[index], max_bytes):
                    waiting.appendleft(index)
                    break
                indices.append(index)
            except OpwireError as error:
                self._outcomes[index] = error
        return request, indices

    async def _shrink(self, request: RequestWriter, indices: list[int], refusal: TooLarge) -> None:
        """Handles a 413. A lone job has failed, but several go again in smaller requests."""
        if len(indices) == 1:
            self._outcomes[indices[0]] = refusal
            return
        self._waiting.extendleft(reversed(indices))
        await self._client.learn_limits()
        limits = self._client.limits
        if request.count <= limits.max_jobs and request.nbytes <= limits.max_request_bytes:
            # The request broke no limit that the server tells of, so the limit may be a proxy's.
            self._max_bytes = request.nbytes // 2

    def _settle(self, indices: list[int], outcomes: list[Outcome]) -> None:
        """Keeps the outcomes, but sends again the jobs that others may have crowded out.

        Only the server knows how large a result is. A job is too large in itself once it fails
        in a request where no job took any room.
        """
        crowded = []
        for index, outcome in zip(indices, outcomes, strict=True):
            self._outcomes[index] = outcome
            if type(outcome) is TooLarge:
                crowded.append(index)
        if fitted := len(indices) - len(crowded):
            self._waiting.extendleft(reversed(crowded))
        # Sending about twice what fitted keeps a long batch from uploading its tail many times.
        self._max_jobs = 2 * (
            fitted if fitted and crowded else min(self._max_jobs, len(self._jobs))
        )
