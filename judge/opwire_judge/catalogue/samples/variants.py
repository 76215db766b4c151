"""Samples made from an op's others: the same calls, as a training loop would make them."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from opwire_kernels.dtypes import FLOAT16, Array, DType

from .draw import Draw, Sample
from .layouts import EXPANDED, laid_out

SCALINGS = {
    "large": (2.0**14, 2.0**20),
    "large and positive": (2.0**11, 2.0**17),
    "small": (2.0**-7, 2.0**-30),
}
"""The factors on an upstream gradient, for float16 and for the dtypes of a wider range.

The first is the most that float16 holds, and the second leaves room for a product of three.
"""

_LEAST_ELEMENTS = 8
_MOST_ELEMENTS = 5000
_MOST_TYPICAL_ELEMENTS = 32000
_MOST_INPUTS_EXPANDED = 5
_MOST_KINDS = 2


def scaled_upstream(values: Array, scaling: str, dtype: DType) -> Array:
    """`values` as loss scaling leaves them, or a mean over many tokens."""
    factor = SCALINGS[scaling][dtype != FLOAT16]
    return (abs(values) if scaling.endswith("positive") else values) * factor


def suits_variants(sample: Sample) -> bool:
    """Whether `sample` is small and plain, with something to repeat along each of its axes."""
    first = _first(sample)
    is_plain = not sample.places_only and tuple(sample.layouts) == ("dense",)
    is_solid = first.ndim > 1 and min(first.shape) > 1
    most = _MOST_TYPICAL_ELEMENTS if sample.typical else _MOST_ELEMENTS
    return is_plain and is_solid and _LEAST_ELEMENTS <= first.size <= most


def variants(draw: Draw, samples: Sequence[Sample], has_gradient: bool) -> Iterator[Sample]:
    """Varies each kind of typical call, the widest one, and a call with the most inputs."""
    samples = [each for each in samples if each.upstream is not False or not has_gradient]
    typical = [replace(each, typical=False) for each in samples if each.typical]
    kinds = [next(each for each in typical if _kind(each) == kind) for kind in _kinds(typical)]
    for sample in kinds:
        yield from _trained(sample, has_gradient)
        yield from _expanded(sample, has_gradient)
        yield laid_out(sample, "swapped")
        yield from _one_transposed(sample, has_gradient)
    widest = max(typical, key=lambda each: _first(each).shape[-1], default=None)
    if widest and not any(widest is each for each in kinds):
        yield from _trained(widest, has_gradient)
        yield laid_out(widest, "expanded")
    others = [each for each in samples if not each.typical]
    most = max(map(_count, others), default=0)
    if others:
        fullest = draw.choice([each for each in others if _count(each) == most])
        yield _in_reused_buffers(fullest)
        yield from _expanded(fullest, has_gradient)


def _trained(sample: Sample, has_gradient: bool) -> Iterator[Sample]:
    yield _in_reused_buffers(sample)
    yield from (laid_out(sample, each) for each in ("offset", "sliced"))
    for scaling in SCALINGS if has_gradient else ():
        yield replace(sample, label=f"{sample.label}, {scaling} upstream", scaling=scaling)


def _in_reused_buffers(sample: Sample) -> Sample:
    return replace(sample, label=f"{sample.label}, in reused buffers", reuses_buffers=True)


def _first(sample: Sample) -> Array:
    first = sample.inputs[0]
    assert first is not None
    return first


def _kinds(samples: Sequence[Sample]) -> list[str]:
    return list(dict.fromkeys(map(_kind, samples)))[:_MOST_KINDS]


def _kind(sample: Sample) -> str:
    """Calls that differ in their attributes or ranks are likely to take different paths."""
    return str((sample.attrs, [each.ndim for each in sample.inputs if each is not None]))


def _count(sample: Sample) -> int:
    return min(sum(each is not None for each in sample.inputs), _MOST_INPUTS_EXPANDED)


def _only(sample: Sample, positions: Sequence[int], layout: str, name: str) -> Sample:
    """Lays out the tensors at `positions`. The upstream gradient comes after the inputs."""
    layouts = [layout if at in positions else "dense" for at in range(len(sample.inputs) + 1)]
    return replace(sample, label=f"{sample.label}, {name} {layout}", layouts=layouts)


def _one_transposed(sample: Sample, has_gradient: bool) -> Iterator[Sample]:
    """Each tensor fills its memory, so a kernel may take them all for one flat layout."""
    for at, tensor in enumerate(sample.inputs[:_MOST_INPUTS_EXPANDED]):
        if tensor is not None and tensor.ndim > 1:
            yield _only(sample, [at], "transposed", f"input {at}")
    if has_gradient:
        yield _only(sample, [len(sample.inputs)], "transposed", "upstream")


def _expanded(sample: Sample, has_gradient: bool) -> Iterator[Sample]:
    """Gives a stride of 0 to all the inputs, to each alone, and to the upstream gradient."""
    count, only = len(sample.inputs), functools.partial(_only, sample)
    yield only(range(count), "expanded along the last axis", "inputs")
    if count > 1:
        yield only(range(1, count), "expanded along the second axis", "later inputs")
    for at, tensor in enumerate(sample.inputs[:_MOST_INPUTS_EXPANDED]):
        if tensor is not None:
            yield only([at], "expanded along the first axis", f"input {at}")
    for layout in EXPANDED if has_gradient else ():
        yield only([count], layout, "upstream")
