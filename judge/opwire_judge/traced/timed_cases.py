"""The cases of timed runs: an example with contents that the candidate has never seen."""

import random
import re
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


def timed_number(variation: str) -> int | None:
    """Which timed run has this name, if one has."""
    return int(found[1]) if (found := re.fullmatch(r"timed run (\d+)", variation)) else None


class TimedCases:
    """Rolls each input's elements round and scales its floats, on the device, where that is quick.

    Values keep their spread, so the work stays the same. Making it raises `Unjudgeable` if the
    specification cannot take even the rolling.
    """

    def __init__(self, cases: ExampleCases, seed: int) -> None:
        self._cases, self._seed = cases, seed
        self.example = cases.case(Variation(EXAMPLE))
        inputs = cases.inputs()
        self._rolled = [name for name, x in inputs.items() if may_be_reordered(x)]
        self._scaled = [name for name in self._rolled if is_plain_float(inputs[name].values)]
        if not self._suits(self.case(0)):
            self._scaled = []
            if not self._suits(self.case(0)):
                raise Unjudgeable

    @property
    def vary(self) -> bool:
        return bool(self._rolled)

    def case(self, number: int) -> FunctionCase:
        chance, example = random.Random(f"{self._seed} {number}"), self.example

        def changed(x: Tensor, is_scaled: bool) -> Tensor:
            # The first run has the smallest factor, and so shows whether scaling is safe.
            factor = chance.uniform(0.5, 1) if number else 0.5
            head, tail = x.flatten().tensor_split([chance.randrange(x.numel() or 1)])
            rolled = torch.cat([tail, head]).view(x.shape)
            if x.is_floating_point() and is_discrete(x.dtype):  # PyTorch cannot compute in float8.
                return refilled(x, rolled.float())
            return refilled(x, rolled * factor if is_scaled else rolled)

        tensors = {
            name: changed(example.tensors[name], name in self._scaled) for name in self._rolled
        }
        return replace(
            example,
            variation=f"timed run {number}",
            tensors=example.tensors | tensors,
            upstream={name: changed(x, True) for name, x in example.upstream.items()},
        )

    def _suits(self, case: FunctionCase) -> bool:
        """Whether the specification takes it, and is as finite on it as on the example."""
        try:
            return self._is_finite(case) or not self._is_finite(self.example)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            return False

    def _is_finite(self, case: FunctionCase) -> bool:
        results = self._cases.specification.results(case, copies(case.tensors)).values()
        return all(bool(as_real(y.detach()).double().isfinite().all()) for y in results)
