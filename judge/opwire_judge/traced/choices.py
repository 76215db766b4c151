"""The positions that `topk` and `sort` give, which rounding and ties leave open.

Where those positions are a result, the replays follow the candidate's own, once they are shown to
be a valid choice. All that depends on them is then judged as strictly as anything else.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .graph import Graph, GraphStep
from .noise import chosen_axis
from .roundings import is_inexact, unit

_KEEP_POSITIONS = frozenset(
    ["_to_copy", "view", "_unsafe_view", "alias", "detach", "clone", "squeeze", "unsqueeze"]
)
_CROWD = 8
"""Among more equal elements than this, the replays cannot be counted on to try every choice."""


@dataclass(slots=True)
class FollowedChoice:
    """Stands in for one `topk` or `sort` in a replay."""

    step: GraphStep
    result: Any
    """The graph's output that holds the positions."""
    positions: Tensor
    """The candidate's."""
    right: Tensor | None = None
    """Those of the exact replay."""
    gap: Tensor | None = None
    """In the latest replay, how far each chosen element was from the one that belongs there."""

    def __call__(self, args: Sequence[Any], result: Any) -> tuple[Tensor, Tensor]:
        x, (values, positions), axis = args[0], result, chosen_axis(self.step)
        if self.right is None:
            self.right = positions
            ordered = self.positions.sort(axis).values
            is_bad = ((ordered < 0) | (ordered >= x.shape[axis])).any(axis, keepdim=True)
            is_bad |= (ordered.diff(dim=axis) == 0).any(axis, keepdim=True)
            self.positions = torch.where(is_bad, positions, self.positions)
        chosen = x.gather(axis, self.positions)
        found = chosen
        if self.step.name == "topk" and False in self.step.args[4:]:  # Any order will do.
            found, values = chosen.sort(axis).values, values.sort(axis).values
        self.gap = torch.where(found == values, 0, found - values).double()
        return chosen, self.positions.clone()


def followed_choices(graph: Graph, results: Mapping[Any, Tensor]) -> dict[int, FollowedChoice]:
    """By the number of the step, for each choice whose positions are among `results`."""
    makers = {number: at for at, step in enumerate(graph.steps) for number in step.results}
    found = {}
    for name, number in graph.outputs.items():
        while number in makers and graph.steps[makers[number]].name in _KEEP_POSITIONS:
            number = graph.steps[makers[number]].reads[0]
        step, got = graph.steps[makers[number]] if number in makers else None, results.get(name)
        if step and _leaves_ties_open(step) and number == step.results[1] and got is not None:
            form = graph.forms[number]
            if got.numel() == form.size and form.shape and not is_inexact(got.dtype):
                found[makers[number]] = FollowedChoice(step, name, got.reshape(form.shape).long())
    return found


def _leaves_ties_open(step: GraphStep) -> bool:
    return step.name in ("topk", "sort") and not step.kwargs.get("stable")


@dataclass(slots=True)
class CrowdWatch:
    """Watches a `topk` that cannot be followed, for a crowd of equal elements at its cut."""

    step: GraphStep
    dtype: torch.dtype
    is_crowded: bool = False

    def __call__(self, args: Sequence[Any], result: Any) -> Any:
        x, axis = args[0], chosen_axis(self.step)
        if result[0].numel() and x.ndim and self.dtype.is_floating_point:
            pick = torch.amax if False in self.step.args[3:4] else torch.amin
            cut = pick(result[0], axis, keepdim=True)
            near = 2 * unit(self.dtype) * cut.abs() + torch.finfo(self.dtype).tiny
            crowd = (((x - cut).abs() <= near) | (x == cut)).sum(axis).max()
            self.is_crowded = bool(crowd > _CROWD) and result[0].shape != x.shape
        return result
