"""The exact answers of one case, and how far rounding alone can move each element of them."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from opwire_kernels.dtypes import as_dtype

from ..catalogue.records import ErrorStatistics, Expected
from ..catalogue.statistics import row_sums
from . import op_kinds
from .choices import CrowdWatch, followed_choices
from .graph import Graph, GraphStep
from .noise import Noise, chosen_axis
from .replay import Override, replay
from .roundings import HALF_TYPES, Roundings, is_discrete, unit
from .tensors import as_array, as_real, dtype_name, host_dtype

_GAIN = 6.0
"""Amplified noise finds, in a few replays, the errors that rounding makes only rarely."""
_LOW_GAIN = 1.5
"""Some later replays take this, since amplified noise understates an error that saturates."""
_LOW_GAIN_WEIGHT = 4.0
"""In the usual size of errors, each of those counts as so many of the others."""
_MARGIN = 3.0
"""An element's budget, as a multiple of its largest move."""
_GRADIENT_ROUNDINGS = 8
_ROW_SIZE = 12.0


class OutputName(NamedTuple):
    """A result, or the gradient of an input."""

    name: str
    is_gradient: bool = False


class _Moves:
    """How one output has moved, over the replays so far."""

    def __init__(self, exact: Tensor, own: Sequence[Tensor]) -> None:
        self.exact = exact
        self.own_overflows = torch.zeros_like(exact, dtype=torch.bool)
        self.own = torch.zeros_like(exact, dtype=torch.float64)
        """The specification's own error, in its own dtypes, which is one more sample."""
        self.own_slope, self.own_row_slopes = 0.0, row_sums(self.own)
        for sample in own:
            error = self._error(sample)
            self.own_overflows |= ~error.isfinite()
            along = self._along(error.nan_to_num_(0, 0, 0))
            self.own_slope = max(self.own_slope, abs(float(along.sum())))
            self.own_row_slopes = torch.maximum(self.own_row_slopes, along.abs())
            torch.maximum(self.own, error.abs_(), out=self.own)
        self.reach, self.power = torch.zeros_like(self.own), torch.zeros_like(self.own)
        self.row_slope_power, self.slope_power = row_sums(self.power), 0.0
        self.weight = 0.0
        self.totals: list[float] = []

    def add(self, noisy: Tensor, gain: float, weight: float) -> None:
        move = self._error(noisy)
        torch.maximum(self.reach, move.abs().nan_to_num_(math.inf, math.inf), out=self.reach)
        along = self._along(move.nan_to_num_(0, 0, 0).div_(gain))
        self.slope_power += weight * float(along.sum().square())
        self.row_slope_power.add_(along.square_(), alpha=weight)
        self.power.add_(move.square_(), alpha=weight)
        self.weight += weight
        self.totals.append(float(move.sum()))

    def _error(self, y: Tensor) -> Tensor:
        y = as_real(y)
        y = y.double() if y.is_floating_point() else y.to(self.exact.dtype)
        return (y.double() - self.exact.double()).masked_fill_(y == self.exact, 0)

    def _along(self, error: Tensor) -> Tensor:
        """For each row, the numerator of the slope of the errors against the exact values."""
        return torch.as_tensor(row_sums((error * self.exact).nan_to_num_(0, 0, 0)))


class Envelope:
    """Starts with the exact replay. Noisy ones are added for as long as a verdict needs them."""

    def __init__(
        self,
        graph: Graph,
        inputs: Sequence[Tensor],
        own: Sequence[Mapping[OutputName, Tensor]],
        candidate: Mapping[OutputName, Tensor],
        allow: Collection[str],
        seed: int,
    ) -> None:
        self._graph, self._inputs, self.replays = graph, inputs, 0
        self.roundings = Roundings.of(graph)
        self.unsure: list[GraphStep] = []
        """The steps at which rounding has decided how many elements are selected."""
        self._followed = followed_choices(graph, candidate)
        watched = {
            at: CrowdWatch(step, graph.forms[step.reads[0]].dtype)
            for at, step in enumerate(graph.steps)
            if step.name == "topk" and at not in self._followed
        }
        self._overrides: dict[int, Override] = {**self._followed}
        exact = replay(graph, inputs, None, {**self._overrides, **watched}, self.unsure)
        self.is_crowded = any(watch.is_crowded for watch in watched.values())
        self._gaps = {
            x.result: (x, _Moves(x.gap, ())) for x in self._followed.values() if x.gap is not None
        }
        # The specification's own results are no sample where it has chosen otherwise.
        own = [x for x in own if all(torch.equal(x[name], candidate[name]) for name in self._gaps)]
        self._chose_alike = bool(own)
        self._moves = {
            name: _Moves(as_real(exact.pop(name)), [x[name] for x in own if name in x])
            for name in list(exact)
        }
        self._noise = Noise(graph, self.roundings, allow, seed, inputs[0].device)
        self._has_choices = any(step.name in op_kinds.CHOICES for step in graph.steps)

    @property
    def choices(self) -> list[OutputName]:
        """The results whose positions the replays follow."""
        return list(self._gaps)

    def dtype(self, name: OutputName) -> torch.dtype:
        return self._graph.forms[self._graph.outputs[name]].dtype

    def exact(self, name: OutputName) -> Tensor:
        return self._moves[name].exact

    def extend(self, replays: int) -> None:
        """Runs noisy replays until there have been so many."""
        for number in range(self.replays, replays):
            is_low = number >= 8 and number % 3 == 0
            gain, weight = (_LOW_GAIN, _LOW_GAIN_WEIGHT) if is_low else (_GAIN, 1.0)
            self._noise.gain = gain
            noisy = replay(self._graph, self._inputs, self._noise, self._overrides, self.unsure)
            for name, moves in self._moves.items():
                moves.add(noisy.pop(name), gain, weight)
            for choice, moves in self._gaps.values():
                assert choice.gap is not None
                moves.add(choice.gap, gain, weight)
            self.replays += 1

    def expected(self, name: OutputName, got: Tensor | None) -> Expected:
        """What `got`, which has the right shape and dtype if it is there, is held to."""
        moves, dtype = self._moves[name], self.dtype(name)
        exact, reach = moves.exact, torch.maximum(moves.reach, 2 * moves.own)
        # Where the specification overflows on the way to a finite answer, a kernel may too.
        unspecified = moves.own_overflows & (
            True if got is None else ~as_real(got).double().isfinite()
        )
        unspecified |= reach.isinf() & exact.isfinite()
        found = None
        if name in self._gaps:
            exact, reach = self._valid_positions(name).view(exact.shape), reach.zero_()
        elif is_discrete(dtype) and self._has_choices and dtype.itemsize > 1:
            unspecified |= reach > 0  # The distance between two positions means nothing.
        elif not is_discrete(dtype):
            if name.is_gradient:
                unspecified |= ~(exact.abs() <= torch.finfo(dtype).max)
            floor = self._floor(name, reach)
            found = self._statistics(moves, floor, dtype)
            reach = reach.add_(floor).mul_(_MARGIN)
        no = np.broadcast_to(False, exact.shape)
        return Expected(
            values=as_array(exact if exact.is_floating_point() else exact.to(host_dtype(dtype))),
            dtype=as_dtype(dtype_name(host_dtype(dtype))),
            budget=as_array(reach.nan_to_num_(0, 0, 0)),
            leeway=np.broadcast_to(0.0, exact.shape),
            exact=False,
            unspecified=as_array(unspecified),
            places_only=no,
            signed_zero=no,
            signed_zero_on_places=no,
            statistics=found,
        )

    def _valid_positions(self, name: OutputName) -> Tensor:
        """The candidate's positions where rounding can explain them, and else the exact ones."""
        choice, moves = self._gaps[name]
        assert choice.right is not None
        is_valid = (moves.exact.abs() <= moves.reach) | moves.exact.isnan() | self._chose_alike
        if choice.step.name == "topk" and False in choice.step.args[4:]:
            is_valid = is_valid.all(chosen_axis(choice.step), keepdim=True)
        return torch.where(is_valid, choice.positions, choice.right)

    def _floor(self, name: OutputName, reach: Tensor) -> Tensor:
        """One more rounding of each element that is rounded at all."""
        size, dtype = self.exact(name).abs().nan_to_num_(0, 0, 0), self.dtype(name)
        typical = float(size.square().mean().sqrt()) if size.numel() else 0.0
        floor = size.add_(torch.finfo(dtype).tiny).mul_(unit(dtype)).mul_(reach > 0)
        if name.is_gradient:  # A gradient's other formulas cancel where this one does not.
            floor += _GRADIENT_ROUNDINGS * min(unit(dtype), unit(torch.float32)) * typical
        return floor

    def _statistics(self, moves: _Moves, floor: Tensor, dtype: torch.dtype) -> ErrorStatistics:
        variance = torch.maximum(moves.power / moves.weight, moves.own.square().div_(2))
        spread = variance.addcmul_(floor, floor, value=1 / 3).sqrt_().nan_to_num_(0, 0, 0)
        size = moves.exact.abs().nan_to_num_(0, 0, 0)
        usual, weight = row_sums(size * spread), row_sums(size.square_())
        # A constant that a kernel keeps in a half type moves every element alike, by up to one
        # rounding. In float32 the errors of maths libraries and of long sums lean one way too.
        half = dtype if dtype in HALF_TYPES else self.roundings.half
        rounding, lean = (unit(half), 0.75) if half else (16 * min(unit(dtype), 2.0**-24), 2.5)
        slope = math.inf  # Values whose squares underflow have none.
        if total := float(weight.sum()):
            slope = max(1.5 * rounding, lean * float(usual.sum()) / total)
            slope += (5 * math.sqrt(moves.slope_power / moves.weight) + moves.own_slope) / total
        rows = (usual * (2 * lean) / weight).clamp_(min=4 * rounding)
        rows += (8 * (moves.row_slope_power / moves.weight).sqrt() + moves.own_row_slopes) / weight
        mean, scatter = np.mean(moves.totals), np.std(moves.totals)
        # Noise as large as the result has saturated, and no longer shows the size of errors.
        spread.masked_fill_(moves.reach > math.sqrt(total / max(size.numel(), 1)), 0)
        # One jump moves a whole row, too seldom for the replays to show how often.
        jumps = self.roundings.has_jumps
        return ErrorStatistics(
            spread=as_array(spread),
            independent=float(np.square(mean / scatter)) if scatter else math.inf,
            slope=slope,
            row_slopes=as_array(rows),
            row_size=4 * _ROW_SIZE if jumps else _ROW_SIZE,
        )
