"""Cuts a failing case down: first its sizes, within the caller's dims, and then its values."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from ..sizes import Sizes, smaller
from ..verdicts import Verdict
from .judging import CaseJudge, FunctionCheck
from .open_example import FunctionSetup, OpenExample
from .roundings import is_discrete
from .saved import is_saved_whole
from .tensors import refilled

_MOST_TRIALS = 24
_MOST_WORK = 1.5e8
"""In elements computed. A failing trial takes all its replays, so a large case gets few."""


def shrink(
    setup: FunctionSetup, check: FunctionCheck, verdict: Verdict
) -> tuple[FunctionCheck, Verdict]:
    shrinker = _Shrinker(setup, check, verdict)
    if not verdict.hopeless:
        while any(
            map(shrinker.try_sizes, smaller(setup.pairings.dims, shrinker.check.case.key.sizes))
        ):
            pass
        # A case that is saved as its seed must keep the values that the seed gives.
        if (
            is_saved_whole(shrinker.check.case, setup)
            and verdict.mismatch
            and verdict.mismatch.index
        ):
            shrinker.simplify_values()
    return shrinker.check, shrinker.verdict


class _Shrinker:
    def __init__(self, setup: FunctionSetup, check: FunctionCheck, verdict: Verdict) -> None:
        self._setup, self.check, self.verdict = setup, check, verdict
        self._trials, self._work = 0, 0.0

    def _may_try(self, work: float = 0) -> bool:
        self._trials += 1
        return self._trials <= _MOST_TRIALS and self._work + work <= _MOST_WORK

    def try_sizes(self, sizes: Sizes) -> bool:
        case = self.check.case
        # Whatever goes wrong with a trial must not cost the failure in hand.
        with contextlib.suppress(Exception):
            if self._may_try():
                example = OpenExample(self._setup, case.key._replace(sizes=sizes))
                return self._keeps_the_fault(
                    example, example.judge(example.variation_named(case.variation))
                )
        return False

    def simplify_values(self) -> None:
        with contextlib.suppress(Exception):
            example = OpenExample(self._setup, self.check.case.key)
            free = example.cases.free_floats()
            for field, names in (
                ("upstream", list(self.check.case.upstream) * self.check.backward),
                ("tensors", free),
            ):
                for name in names:
                    any(
                        self._try_values(example, field, name, x)
                        for x in _simpler(getattr(self.check.case, field)[name])
                    )

    def _try_values(self, example: OpenExample, field: str, name: str, values: Tensor) -> bool:
        tensors = getattr(self.check.case, field)
        case = replace(
            self.check.case, **{field: tensors | {name: refilled(tensors[name], values)}}
        )
        with contextlib.suppress(Exception):
            if self._may_try(example.work):
                return self._keeps_the_fault(example, example.fair_judge(lambda: case))
        return False

    def _keeps_the_fault(self, example: OpenExample, judge: CaseJudge) -> bool:
        self._work += example.work
        check, verdict = judge.verdict(example.cases.candidate, self.check.backward)
        if is_same := verdict.fault == self.verdict.fault and _is_as_plain(verdict, self.verdict):
            self.check, self.verdict = check, verdict
        return is_same


def _is_as_plain(new: Verdict, old: Verdict) -> bool:
    """A narrow miss is no improvement on a glaring one: it might not show in a replay."""

    def excess(verdict: Verdict) -> float:
        fault = verdict.mismatch
        return fault.error / fault.budget if fault and fault.error and fault.budget else math.inf

    return not excess(new) < min(excess(old), 2)


def _simpler(x: Tensor) -> Iterator[Tensor]:
    """Ones, and then the same values with a digit or two."""
    if is_discrete(x.dtype) or x.is_complex() or not x.numel():
        return
    wide = x.double()
    yield torch.ones_like(wide)
    typical = float(wide.nan_to_num(0, 0, 0).abs().mean()) or 1.0
    step = 2.0 ** math.floor(math.log2(typical) - 1)
    yield (wide / step).round() * step
