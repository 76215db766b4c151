"""An op's cases, from one seed."""

import itertools
from collections.abc import Iterator, Sequence

from opwire_kernels.dtypes import FLOATS, Array, DType, as_dtype
from opwire_kernels.errors import InvalidArgument, UnsupportedDtype, brief
from opwire_kernels.program import Shape

from .evaluate import result_specs
from .families import lookup
from .records import Case, Reference
from .samples.draw import Draw, Sample
from .samples.layouts import relaid

LEVELS = ("quick", "standard", "thorough")

# Every family puts its most telling small samples first.
_QUICK_CASES = 4
_THOROUGH_ROUNDS = 5


def cases(op: str, dtype: object, level: str = "standard", seed: int = 0) -> Iterator[Case]:
    """Draws the same cases on every machine. Each level begins with those of the one below."""
    reference, dtype = lookup(op), as_dtype(dtype)
    if level not in LEVELS:
        raise InvalidArgument(f"expected a level among {', '.join(LEVELS)}, got {brief(level)}")
    if dtype not in reference.dtypes:
        raise UnsupportedDtype(f"{op} does not take {dtype.name}")
    rounds = range(_THOROUGH_ROUNDS if level == "thorough" else 1)
    draws = (Draw(dtype, seed, f"{op} {turn}", large=turn == 1) for turn in rounds)
    found = (_case(reference, draw, each) for draw in draws for each in reference.samples(draw))
    return itertools.islice(found, _QUICK_CASES if level == "quick" else None)


def _case(reference: Reference, draw: Draw, sample: Sample) -> Case:
    attrs = reference.without_defaults(sample.attrs)
    tensors = [*sample.inputs, *_upstreams(reference, draw, sample)]
    tensors = [
        None if tensor is None else relaid(tensor, layout)
        for tensor, layout in zip(tensors, itertools.cycle(sample.layouts), strict=False)
    ]
    inputs, grads = tensors[: len(sample.inputs)], tensors[len(sample.inputs) :]
    while inputs[-1] is None:
        inputs.pop()
    upstream = reference.upstream(grads)
    return Case(reference.name, tuple(inputs), attrs, upstream, sample.label, sample.places_only)


def _upstreams(reference: Reference, draw: Draw, sample: Sample) -> Sequence[Array | None]:
    if sample.upstream is False or reference.gradient is None or draw.dtype not in FLOATS:
        return ()
    if sample.upstream is not True and not reference.has_several_results:
        return [sample.upstream]
    return [
        _upstream(draw, sample.upstream, shape, dtype) if dtype in FLOATS else None
        for shape, dtype in result_specs(reference.name, sample.inputs, sample.attrs)
    ]


def _upstream(draw: Draw, given: Array | bool, shape: Shape, dtype: DType) -> Array:
    """The sample's own upstream gradient if it fits this result, and otherwise a random one."""
    if not isinstance(given, bool) and (given.shape, given.dtype) == (shape, dtype):
        return given
    return draw.tensor(draw.bell(shape), dtype)
