"""Samples made from an op's others: the same calls, as a training loop would make them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from .draw import Draw, Sample
from .layouts import EXPANDED, laid_out

_LEAST_ELEMENTS = 8
_MOST_ELEMENTS = 20000
_MOST_INPUTS_EXPANDED = 5


def suits_variants(sample: Sample) -> bool:
    """Whether `sample` is small and plain, with something to repeat along each of its axes."""
    first = sample.inputs[0]
    assert first is not None
    is_plain = not sample.places_only and tuple(sample.layouts) == ("dense",)
    is_solid = first.ndim > 1 and min(first.shape) > 1
    return is_plain and is_solid and _LEAST_ELEMENTS <= first.size <= _MOST_ELEMENTS


def variants(draw: Draw, samples: Sequence[Sample], has_gradient: bool) -> Iterator[Sample]:
    """Varies the first typical one of `samples`, and one of those with the most inputs."""
    samples = [each for each in samples if each.upstream is not False or not has_gradient]
    most = max(map(_count, samples), default=0)
    fullest = [each for each in samples if _count(each) == most]
    typical = [replace(each, typical=False) for each in samples if each.typical][:1]
    for sample in (*typical, *([draw.choice(fullest)] if fullest else [])):
        sample = replace(sample, typical=False)
        yield replace(sample, label=f"{sample.label}, in reused buffers", reuses_buffers=True)
        yield from _expanded(replace(sample, reuses_buffers=False), has_gradient)
    for sample in typical:
        sample = replace(sample, reuses_buffers=False)
        yield from (laid_out(sample, each) for each in ("offset", "sliced", "swapped"))
        for scaling in ("large", "large and positive") if has_gradient else ():
            yield replace(sample, label=f"{sample.label}, {scaling} upstream", scaling=scaling)


def _count(sample: Sample) -> int:
    return min(sum(each is not None for each in sample.inputs), _MOST_INPUTS_EXPANDED)


def _expanded(sample: Sample, has_gradient: bool) -> Iterator[Sample]:
    """Gives a stride of 0 to all the inputs, to each alone, and to the upstream gradient."""
    count = len(sample.inputs)

    def only(positions: Sequence[int], layout: str, name: str) -> Sample:
        layouts = [layout if at in positions else "dense" for at in range(count + 1)]
        return replace(sample, label=f"{sample.label}, {name} {layout}", layouts=layouts)

    yield only(range(count), "expanded along the last axis", "inputs")
    if count > 1:
        yield only(range(1, count), "expanded along the second axis", "later inputs")
    for at, tensor in enumerate(sample.inputs[:_MOST_INPUTS_EXPANDED]):
        if tensor is not None:
            yield only([at], "expanded along the first axis", f"input {at}")
    for layout in EXPANDED if has_gradient else ():
        yield only([count], layout, "upstream")
