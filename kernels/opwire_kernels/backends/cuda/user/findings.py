"""Decides which of a simulated run's findings are faults, by running again where it must."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from ....dtypes import Array
from ....errors import DeviceFault
from ..simulator.runtime import RunConditions, RunFindings
from .buffers import GuardedBuffer

# This poison makes an ordinary number in every float type, where the usual one makes a NaN.
_OTHER_POISON = 0x3C

Rerun: TypeAlias = Callable[[RunConditions], RunFindings]


class FindingJudge:
    """`rerun` leaves its results in `outputs`, and `results` are those of the first run."""

    def __init__(
        self, rerun: Rerun, outputs: Sequence[GuardedBuffer], results: Sequence[Array]
    ) -> None:
        self._rerun = rerun
        self._outputs = outputs
        self._results = results

    def faults(self, found: RunFindings) -> Iterator[tuple[str, str]]:
        """The kind and the message of each fault, found only as they are asked for."""
        if found.barrier:
            yield "barrier", found.barrier
        if found.read:
            yield "read", found.read
        if race := found.lost_update or (found.race and self._race_that_matters(found)):
            yield "race", race
        elif found.unset and (effect := self._effect(RunConditions(poison=_OTHER_POISON))[0]):
            yield "read", f"undefined value: {found.unset}; {effect}"

    def _race_that_matters(self, found: RunFindings) -> str:
        """A flip reaches only the accesses that come after a write, so both orders are tried."""
        effect, flipped = self._effect(RunConditions(flip=True))
        if not effect:
            backwards = RunConditions(reverse=True, poison=_OTHER_POISON)
            effect, flipped = self._effect(backwards, compare=not found.used_atomics)
            if found.used_atomics and not (effect or flipped.gave_up):
                # Atomics in another order may soundly give other results, so those are the base.
                base = [output.data.copy() for output in self._outputs]
                effect, flipped = self._effect(backwards._replace(flip=True), base)
            elif not found.used_atomics:
                flipped = found
        return effect and f"{flipped.race or found.race}; {effect}"

    def _effect(
        self, conditions: RunConditions, base: Sequence[Array] | None = None, compare: bool = True
    ) -> tuple[str, RunFindings]:
        """What goes differently under `conditions`, if anything does."""
        try:
            found = self._rerun(conditions)
        except DeviceFault as error:
            return f"that can lead to this: {error}", RunFindings()
        if compare and not found.gave_up:
            for output, earlier in zip(self._outputs, base or self._results, strict=True):
                if difference := output.difference(earlier):
                    return f"that changes {difference}", found
        return "", found
