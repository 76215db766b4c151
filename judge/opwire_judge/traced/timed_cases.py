"""The cases of timed runs: an example with contents that the candidate has never seen."""

import random
import re
from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from ..variations import EXAMPLE, Variation, is_plain_float, may_be_reordered
from .cases import ExampleCases
from .functions import FunctionCase, copies
from .judging import Unjudgeable
from .memory import is_out_of_memory
from .roundings import is_discrete
from .tensors import as_real, refilled

_TRIALS = 6


def timed_number(variation: str) -> int | None:
    """Which timed run has this name, if one has."""
    return int(found[1]) if (found := re.fullmatch(r"timed run (\d+)", variation)) else None


class TimedCases:
    """Rolls each input's elements round and scales its floats, on the device, where that is quick.

    Values keep their spread, so the work stays the same. It does only one of the two if the
    specification cannot take both, and making it raises `Unjudgeable` if that can take neither.
    """

    def __init__(self, cases: ExampleCases, seed: int) -> None:
        self._cases, self._seed = cases, seed
        self.example = cases.case(Variation(EXAMPLE))
        self._has_finite_results = _are_finite(self._results(self.example))
        inputs = cases.inputs()
        movable = [name for name, x in inputs.items() if may_be_reordered(x)]
        floats = [name for name in movable if is_plain_float(inputs[name].values)]
        for rolled, scaled in ((movable, floats), (movable, []), ([], floats)):
            self._rolled, self._scaled = rolled, scaled
            if all(map(self._suits, range(_TRIALS))):
                return
        raise Unjudgeable

    @property
    def vary(self) -> bool:
        return bool(self._rolled or self._scaled)

    def case(self, number: int) -> FunctionCase:
        chance, example = random.Random(f"{self._seed} {number}"), self.example

        def changed(x: Tensor, is_rolled: bool, is_scaled: bool) -> Tensor:
            # The first run has the smallest factor, and so shows whether scaling is safe.
            factor = chance.uniform(0.5, 1) if number else 0.5
            head, tail = x.flatten().tensor_split([chance.randrange(x.numel() or 1) * is_rolled])
            rolled = torch.cat([tail, head]).view(x.shape)
            if x.is_floating_point() and is_discrete(x.dtype):  # PyTorch cannot compute in float8.
                return refilled(x, rolled.float())
            return refilled(x, rolled * factor if is_scaled else rolled)

        tensors = {
            name: changed(x, name in self._rolled, name in self._scaled)
            for name, x in example.tensors.items()
            if name in (*self._rolled, *self._scaled)
        }
        return replace(
            example,
            variation=f"timed run {number}",
            tensors=example.tensors | tensors,
            upstream={name: changed(x, True, True) for name, x in example.upstream.items()},
        )

    def is_as_finite(self, results: Mapping[str, Tensor]) -> bool:
        """Whether these results of the specification's are as finite as the example's."""
        return _are_finite(results) or not self._has_finite_results

    def _suits(self, number: int) -> bool:
        try:
            return self.is_as_finite(self._results(self.case(number)))
        except Exception as error:
            if is_out_of_memory(error):
                raise
            return False

    def _results(self, case: FunctionCase) -> dict[str, Tensor]:
        return self._cases.specification.results(case, copies(case.tensors))


def _are_finite(results: Mapping[str, Tensor]) -> bool:
    return all(bool(as_real(y.detach()).double().isfinite().all()) for y in results.values())
