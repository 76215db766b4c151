"""Follows a runner through one assignment: gives it its turns, and holds it to its deadlines."""

import asyncio
import contextlib
import math
from collections.abc import Callable
from typing import NamedTuple

from opwire_judge.supervision import Loss
from opwire_kernels.errors import from_code

from .handle import RunnerHandle
from .messages import CandidateRuns, CannotGoOn, StepBegins, TaskFinished, TaskRefused
from .turns import DeviceTurns


class TimeLimit(NamedTuple):
    seconds: float
    cause: str
    """What is said of a runner that passes it."""


NO_LIMIT = TimeLimit(math.inf, "")


class Deadlines(NamedTuple):
    """Waiting for a turn counts only against `whole`."""

    step: TimeLimit
    candidate: TimeLimit = NO_LIMIT
    whole: TimeLimit = NO_LIMIT


class RunnerFollower:
    def __init__(
        self, runner: RunnerHandle, turns: DeviceTurns, deadlines: Deadlines, most_bytes: int
    ) -> None:
        self._runner, self._turns, self._most_bytes = runner, turns, most_bytes
        self._deadlines, self._now = deadlines, asyncio.get_running_loop().time
        self._due = {deadlines.whole: self._now() + deadlines.whole.seconds}

    async def outcome(self, on_step: Callable[[StepBegins], None]) -> TaskFinished | Loss:
        """Raises what the runner refuses with. After a loss, the runner has been ended."""
        async with contextlib.AsyncExitStack() as turn:
            await self._take_turn(turn, alone=False)
            while True:
                limit = min(self._due, key=self._due.__getitem__)
                try:
                    async with asyncio.timeout_at(self._due[limit]):
                        report = await self._runner.receive(self._most_bytes)
                except TimeoutError:
                    return await self._lost(late=limit)
                except EOFError:
                    return await self._lost()
                match report:
                    case TaskFinished():
                        return report
                    case TaskRefused(code, message):
                        raise from_code(code, message)
                    case CannotGoOn():
                        return await self._lost(fault=report)
                    case CandidateRuns(is_running):
                        self._set(self._deadlines.candidate, is_running)
                    case StepBegins(alone):
                        on_step(report)
                        await self._take_turn(turn, alone)
                        self._runner.send()

    async def _take_turn(self, turn: contextlib.AsyncExitStack, alone: bool) -> None:
        await turn.aclose()
        await turn.enter_async_context(self._turns.alone() if alone else self._turns.shared())
        self._set(self._deadlines.step, True)

    def _set(self, limit: TimeLimit, is_on: bool) -> None:
        if is_on:
            self._due[limit] = self._now() + limit.seconds
        else:
            self._due.pop(limit, None)

    async def _lost(self, late: TimeLimit | None = None, fault: CannotGoOn | None = None) -> Loss:
        ending, deadlines = await self._runner.end(wants_cause=fault is None), self._deadlines
        in_candidate = deadlines.candidate is not NO_LIMIT and deadlines.candidate in self._due
        # Files are measured a moment after they are written, and the judge writes none.
        in_candidate |= ending.is_out_of_disk
        return Loss(
            cause=(late or fault or ending).cause,
            in_candidate=in_candidate and late in (None, deadlines.candidate),
            is_hang=late is not None,
            is_out_of_memory=ending.is_out_of_memory,
            is_final=late is deadlines.whole,
            traceback=(fault or ending).traceback,
            output=ending.output,
        )
