"""An op's cases, from one seed."""

import itertools
from collections.abc import Iterator, Sequence

from opwire_kernels.dtypes import ALL_FLOATS, Array, DType, as_dtype
from opwire_kernels.errors import InvalidArgument, UnsupportedDtype, brief
from opwire_kernels.program import Shape

from .evaluate import result_specs
from .families import lookup
from .families.common import later_dtype
from .precision import widen
from .records import Case, Reference
from .samples.draw import Draw, Sample
from .samples.layouts import relaid
from .samples.variants import scaled_upstream, suits_variants, variants

LEVELS = ("quick", "standard", "thorough")

# Every family puts its most telling small samples first.
_QUICK_CASES = 4
_THOROUGH_ROUNDS = 5


def cases(
    op: str, dtype: object, level: str = "standard", seed: int = 0, *, real_sizes: bool = True
) -> Iterator[Case]:
    """Draws the same cases on every machine. Each level begins with those of the one below.

    `real_sizes=False` leaves out the sizes of real models, which take most of the time.
    """
    reference, dtype = lookup(op), as_dtype(dtype)
    if level not in LEVELS:
        raise InvalidArgument(f"expected a level among {', '.join(LEVELS)}, got {brief(level)}")
    if dtype not in reference.dtypes:
        raise UnsupportedDtype(f"{op} does not take {dtype.name}")
    rounds = range(_THOROUGH_ROUNDS if level == "thorough" else 1)
    draws = (Draw(dtype, seed, f"{op} {turn}", turn == 1, real_sizes) for turn in rounds)
    found = (_case(reference, draw, each) for draw in draws for each in _samples(reference, draw))
    return itertools.islice(found, _QUICK_CASES if level == "quick" else None)


def _samples(reference: Reference, draw: Draw) -> Iterator[Sample]:
    """The op's own samples, and then variants of some of them."""
    plain = []
    for sample in reference.samples(draw):
        plain += [sample] * suits_variants(sample)
        yield sample
    yield from variants(draw, plain, reference.gradient is not None and draw.is_float)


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
    flags = (sample.places_only, sample.typical, sample.reuses_buffers)
    features = frozenset(reference.features(*inputs, **attrs)) | later_dtype(draw.dtype)
    return Case(reference.name, tuple(inputs), attrs, upstream, sample.label, *flags, features)


def _upstreams(reference: Reference, draw: Draw, sample: Sample) -> Sequence[Array | None]:
    if sample.upstream is False or reference.gradient is None or draw.dtype not in ALL_FLOATS:
        return ()
    if sample.upstream is not True and not reference.has_several_results:
        return [_scaled(draw, sample, sample.upstream)]
    return [
        _upstream(draw, sample, shape, dtype) if dtype in ALL_FLOATS else None
        for shape, dtype in result_specs(reference.name, sample.inputs, sample.attrs)
    ]


def _upstream(draw: Draw, sample: Sample, shape: Shape, dtype: DType) -> Array:
    """The sample's own upstream gradient if it fits this result, and otherwise a random one."""
    given = sample.upstream
    if not isinstance(given, bool) and (given.shape, given.dtype) == (shape, dtype):
        return _scaled(draw, sample, given)
    return _scaled(draw, sample, draw.tensor(draw.bell(shape), dtype))


def _scaled(draw: Draw, sample: Sample, upstream: Array) -> Array:
    if not sample.scaling:
        return upstream
    values = scaled_upstream(widen(upstream), sample.scaling, upstream.dtype)
    return draw.tensor(values, upstream.dtype)
