"""Runs a kernel once, and again only to learn whether a possible fault changed its results."""

from collections.abc import Sequence

import numpy as np

from ....dtypes import BOOL, Array
from ....errors import DeviceFault
from ....jobs import Out
from ....jobs.launches import CheckedLaunch
from ..simulator.runtime import PossibleFaults, RunConditions
from .buffers import GuardedBuffer
from .runners import StagedLaunch

_USUAL = RunConditions()
# This poison makes an ordinary number in every float type, where the usual one makes a NaN.
_REPOISONED = RunConditions(poison=0x3C)
_REVERSED = RunConditions(reverse=True, poison=0x3C)


class GuardedLaunch:
    def __init__(self, request: CheckedLaunch, stage: StagedLaunch) -> None:
        self._stage = stage
        self._empty = not all(request.grid)
        self._buffers = [
            GuardedBuffer(position, arg, part)
            for position, (arg, part) in enumerate(zip(request.args, stage.parts, strict=True))
            if not isinstance(arg, np.generic)
        ]
        self._outputs = [buffer for buffer in self._buffers if isinstance(buffer.arg, Out)]

    def run_into(self, results: Sequence[Array]) -> None:
        """Fills one array for each `Out`, or raises `DeviceFault`."""
        possible = self._run(_USUAL)
        for result, output in zip(results, self._outputs, strict=True):
            result[...] = output.data
        poisoned = [output.still_poisoned(0) for output in self._outputs]
        if possible.race:
            self._expect_same(results, _REVERSED, f"missing barrier, a race: {possible.race}")
        elif possible.unset:
            self._expect_same(results, _REPOISONED, f"undefined value: {possible.unset}")
        if any(mask is not None for mask in poisoned):
            self._run(_USUAL, poison=1)
            for output, mask in zip(self._outputs, poisoned, strict=True):
                output.check_written(mask)
        for result in results:
            if result.dtype == BOOL:
                np.not_equal(result.view(np.uint8), 0, out=result)

    def _expect_same(self, results: Sequence[Array], conditions: RunConditions, cause: str) -> None:
        self._run(conditions)
        for output, result in zip(self._outputs, results, strict=True):
            output.check_same(result, cause)

    def _run(self, conditions: RunConditions, poison: int = 0) -> PossibleFaults:
        for buffer in self._buffers:
            buffer.reset(poison)
        if self._empty:
            return PossibleFaults("", "")
        try:
            possible = self._stage.run(conditions)
        except DeviceFault:
            # An overrun that went on until it faulted is best told by where it began.
            self._check_guards()
            raise
        self._check_guards()
        for buffer in self._buffers:
            buffer.check_unchanged()
        return possible

    def _check_guards(self) -> None:
        for buffer in self._buffers:
            buffer.check_guards()
