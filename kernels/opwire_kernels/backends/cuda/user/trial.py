"""Runs a kernel once, and again only to settle a doubt about the first run."""

from collections.abc import Sequence

import numpy as np

from ....dtypes import BOOL, Array
from ....errors import DeviceFault
from ....jobs import Out
from ....jobs.launches import CheckedLaunch
from ..simulator.runtime import Doubts, Schedule
from .buffers import Guarded
from .runners import Stage

_USUAL = Schedule()
# This poison makes an ordinary number in every float type, where the usual one makes a NaN.
_REPOISONED = Schedule(poison=0x3C)
_REVERSED = Schedule(reverse=True, poison=0x3C)


class Trial:
    def __init__(self, request: CheckedLaunch, stage: Stage) -> None:
        self._stage = stage
        self._empty = not all(request.grid)
        self._buffers = [
            Guarded(position, arg, part)
            for position, (arg, part) in enumerate(zip(request.args, stage.parts, strict=True))
            if not isinstance(arg, np.generic)
        ]
        self._outputs = [buffer for buffer in self._buffers if isinstance(buffer.arg, Out)]

    def run_into(self, results: Sequence[Array]) -> None:
        """Fills one array for each `Out`, or raises `DeviceFault`."""
        doubts = self._run(_USUAL)
        for result, output in zip(results, self._outputs, strict=True):
            result[...] = output.data
        poisoned = [output.still_poisoned(0) for output in self._outputs]
        if doubts.race:
            self._expect_same(results, _REVERSED, f"missing barrier, a race: {doubts.race}")
        elif doubts.unset:
            self._expect_same(results, _REPOISONED, f"undefined value: {doubts.unset}")
        if any(mask is not None for mask in poisoned):
            self._run(_USUAL, poison=1)
            for output, mask in zip(self._outputs, poisoned, strict=True):
                output.check_written(mask)
        for result in results:
            if result.dtype == BOOL:
                np.not_equal(result.view(np.uint8), 0, out=result)

    def _expect_same(self, results: Sequence[Array], schedule: Schedule, cause: str) -> None:
        self._run(schedule)
        for output, result in zip(self._outputs, results, strict=True):
            output.check_same(result, cause)

    def _run(self, schedule: Schedule, poison: int = 0) -> Doubts:
        for buffer in self._buffers:
            buffer.reset(poison)
        if self._empty:
            return Doubts("", "")
        try:
            doubts = self._stage.run(schedule)
        except DeviceFault:
            # An overrun that went on until it faulted is best told by where it began.
            self._check_guards()
            raise
        self._check_guards()
        for buffer in self._buffers:
            buffer.check_unchanged()
        return doubts

    def _check_guards(self) -> None:
        for buffer in self._buffers:
            buffer.check_guards()
