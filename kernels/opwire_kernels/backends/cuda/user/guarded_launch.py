"""Runs a kernel once, and again only to learn whether a possible fault changed its results."""

from collections.abc import Sequence

import numpy as np

from ....dtypes import BOOL, Array
from ....errors import DeviceFault
from ....jobs.launches import CheckedLaunch
from ..simulator.runtime import RunConditions, RunFindings
from .buffers import GuardedBuffer, is_buffer
from .findings import FindingJudge
from .runners import StagedLaunch


class GuardedLaunch:
    def __init__(self, request: CheckedLaunch, stage: StagedLaunch) -> None:
        self._stage = stage
        self._warn = request.warn
        self._empty = not all(request.grid)
        self._buffers = [
            GuardedBuffer(position, arg, part)
            for position, (arg, part) in enumerate(zip(request.args, stage.parts, strict=True))
            if is_buffer(arg)
        ]
        self._outputs = [buffer for buffer in self._buffers if buffer.is_output]

    def run_into(self, results: Sequence[Array]) -> list[str]:
        """Fills one array for each output, and gives the warnings. Raises `DeviceFault`."""
        try:
            return [self._stage.with_lines(message) for message in self._checked_run(results)]
        except DeviceFault as error:
            raise type(error)(self._stage.with_lines(error.message)) from None

    def _checked_run(self, results: Sequence[Array]) -> list[str]:
        found = self._run(RunConditions())
        for result, output in zip(results, self._outputs, strict=True):
            result[...] = output.data
        poisoned = [output.still_poisoned(0) for output in self._outputs]
        warnings = []
        for kind, message in FindingJudge(self._run, self._outputs, results).faults(found):
            if kind not in self._warn:
                raise DeviceFault(message)
            warnings.append(message)
        if any(mask is not None for mask in poisoned):
            self._run(RunConditions(), poison=1)
            for output, mask in zip(self._outputs, poisoned, strict=True):
                output.check_written(mask)
        for result in results:
            if result.dtype == BOOL:
                np.not_equal(result.view(np.uint8), 0, out=result)
        return warnings

    def _run(self, conditions: RunConditions, poison: int = 0) -> RunFindings:
        for buffer in self._buffers:
            buffer.reset(poison)
        if self._empty:
            return RunFindings()
        lenient = {"past_barriers": "barrier" in self._warn, "past_reads": "read" in self._warn}
        try:
            found = self._stage.run(conditions._replace(**lenient, lockstep="race" in self._warn))
        except DeviceFault:
            # An overrun that went on until it faulted is best told by where it began.
            self._check_guards()
            raise
        self._check_guards()
        for buffer in self._buffers:
            buffer.check_unchanged()
        return found

    def _check_guards(self) -> None:
        for buffer in self._buffers:
            buffer.check_guards()
