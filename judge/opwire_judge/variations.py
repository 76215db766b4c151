"""Harder cases, derived from a caller's example.

Each variation changes values and keeps shapes. It also keeps what the example shows of an input's
meaning: a mask stays a mask, rows of probabilities still add up to 1, and offsets stay sorted.
"""

import enum
import functools
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from opwire_kernels.dtypes import Array

EXAMPLE = "the example"
LAYOUTS = ("transposed", "strided", "offset", "expanded")

_MOST_INPUTS_ALONE = 6
# By level: the work that one dtype's derived cases may take, in elements computed, and the least
# and the most of those cases.
_EFFORT = {"quick": (5e7, 2, 3), "standard": (2e8, 8, 400), "thorough": (8e9, 40, 4000)}


class InputUse(enum.Enum):
    """What the function does with an input, which decides how its values may change."""

    FIXED = enum.auto()
    VALUES = enum.auto()
    """Any number is valid: floats, and integers that only become floats."""
    LABELS = enum.auto()
    """Integers that are looked up or compared."""
    BOUNDARIES = enum.auto()
    """Integers that mark where stretches begin or end."""
    PLACES = enum.auto()
    """Integers that say where to write, so that none may repeat."""


class ExampleInput(NamedTuple):
    """One tensor of an example."""

    values: Array
    """In float64, or as integers or bools."""
    use: InputUse
    limit: int | None = None
    """For indices, the size that they must stay below."""


Change: TypeAlias = Callable[[Array, np.random.Generator], Array]


def _usual(y: Array, random: np.random.Generator) -> Array:
    return np.asarray(random.standard_normal(y.shape))


@dataclass(frozen=True, slots=True)
class Variation:
    """One way to derive a case. Its name is the case's label."""

    name: str
    floats: Change | None = None
    only: Collection[str] | None = None
    """The float inputs that change; by default all do."""
    negated: str | None = None
    """One of those inputs, whose new values also change their sign."""
    integers: Callable[[ExampleInput, np.random.Generator], Array] | None = None
    masks: Change | None = None
    upstream: Change = _usual
    """Makes a result's upstream gradient from that result."""
    layout: str | None = None
    reuses_buffers: bool = False
    """Whether the candidate first sees the example, in the buffers that then hold this case."""

    def generator(self, seed: int) -> np.random.Generator:
        return np.random.default_rng([seed, zlib.crc32(self.name.encode())])

    def changes(
        self, inputs: Mapping[str, ExampleInput], random: np.random.Generator
    ) -> dict[str, Array]:
        """The new values of the inputs that change."""
        found = {name: self._changed(name, each, random) for name, each in inputs.items()}
        return {name: values for name, values in found.items() if values is not None}

    def _changed(self, name: str, given: ExampleInput, random: np.random.Generator) -> Array | None:
        x = given.values
        if given.use is InputUse.FIXED or not x.size or self.name == EXAMPLE:
            return None
        if _is_mask(x):
            return self.masks and self.masks(x, random)
        if x.dtype.kind != "f":
            return self.integers and _like_example(self.integers(given, random), given, random)
        varied = _unlike_a_constant(x, random)
        if self.floats and (self.only is None or name in self.only):
            with np.errstate(all="ignore"):
                varied = np.asarray(self.floats(varied, random))
                varied = _keeping_probabilities(-varied if name == self.negated else varied, x)
        return None if varied is x else varied


def variations(inputs: Mapping[str, ExampleInput], layouts: bool) -> list[Variation]:
    """Those that apply to these inputs, the most telling first."""
    free = {name: x.values for name, x in inputs.items() if x.use is not InputUse.FIXED}
    masks = [name for name, x in free.items() if _is_mask(x)]
    floats = [name for name, x in free.items() if x.dtype.kind == "f" and name not in masks]
    kinds: list[Iterator[Variation]] = [_of_all_inputs()]
    kinds += [_of_the_first(floats[0])] if floats else []
    kinds += [_of_integers()] if len(floats) + len(masks) < len(free) else []
    kinds += [_of_masks()] if masks else []
    kinds += [_of_the_others({name: free[name] for name in floats[:_MOST_INPUTS_ALONE]})]
    kinds += [(Variation(f"{each} inputs", layout=each) for each in LAYOUTS)] if layouts else []
    found = []
    while taken := [each for kind in kinds if (each := next(kind, None))]:
        found += taken
    return found


def next_turn(
    available: list[Variation], taken: int, work: float, examples: int, level: str
) -> list[Variation]:
    """The variations for one of so many examples, if each costs `work`.

    Where the examples cannot each take all, they take turns: earlier ones have `taken` so many.
    The number follows from sizes and never from a clock, so a seed gives the same cases anywhere.
    """
    total, least, most = _EFFORT[level]
    affordable = min(total / max(work, 1), most) / examples
    count = min(len(available), max(int(affordable), -(-least // examples)))
    return [available[(taken + at) % len(available)] for at in range(count)]


def _of_all_inputs() -> Iterator[Variation]:
    yield Variation(
        "new contents in the same buffers",
        _redrawn,
        integers=lambda given, random: _shuffled(given.values, random),
        masks=_shuffled,
        upstream=_along_the_result,
        reuses_buffers=True,
    )
    yield Variation("all small", _times(2.0**-9))
    yield Variation("all of one sign", lambda x, _: np.abs(x), upstream=_positive)
    yield Variation("all large", _times(4), upstream=_along_the_result)
    yield Variation("loud ends", _loud_ends, upstream=lambda y, r: _loud_ends(_usual(y, r), r))
    yield Variation("large upstream gradients", upstream=lambda y, r: _usual(y, r) * 256)
    yield Variation("ties", _few_levels)
    yield Variation("small upstream gradients", upstream=lambda y, r: _usual(y, r) / 256)


def _of_the_first(name: str) -> Iterator[Variation]:
    vary = functools.partial(Variation, only=[name])
    yield vary(f"{name} × 64", _times(64))
    yield vary(f"{name} + 30", lambda x, _: x + 30)
    yield vary(f"{name} - 6", lambda x, _: x - 6)
    yield vary(f"zero rows in {name}", _zero_rows)
    yield vary(f"{name} × 8", _times(8), upstream=_along_the_result)
    yield vary(f"{name} / 512", _times(2.0**-9))
    yield vary(f"{name} - 48", lambda x, _: x - 48)
    yield vary(f"{name} below a finite mask", lambda x, _: -(2**14) * (1 + np.abs(x) / 2))
    yield vary(f"outliers in {name}", _outliers)
    yield vary(f"{name} centred", lambda x, _: x - x[np.isfinite(x)].mean())
    yield vary(f"{name} / 16", _times(2.0**-4), upstream=_along_the_result)
    yield vary(f"rows of many scales in {name}", _rows_of_many_scales)
    yield vary(f"{name} large and negative", lambda x, _: -128 - 64 * np.abs(x))
    yield vary(f"{name} × 256", _times(256))
    yield vary(f"{name} all zero", lambda x, _: np.zeros_like(x))


def _of_the_others(floats: Mapping[str, Array]) -> Iterator[Variation]:
    names = list(floats)
    # An input of one sign, such as a scale or a decay, may have to keep it.
    signed = [name for name, x in floats.items() if (x < 0).any() and (x > 0).any()]
    yield from (Variation(f"{name} × 16", _times(16), [name]) for name in names[1:])
    if len(pair := names[:2]) > 1:  # Their products overflow a half type.
        yield Variation(f"{pair[0]} and {pair[1]} × 64", _times(64), pair)
        if pair[1] in signed:  # All their products lie far below zero, and below a finite mask.
            label = f"{pair[0]} and {pair[1]} large and opposed"
            yield Variation(label, lambda x, _: np.abs(x) * 128, pair, negated=pair[1])
    yield from (Variation(f"{name} / 256", _times(2.0**-8), [name]) for name in names[1:])
    later = [name for name in names[1:] if name in signed]
    yield from (Variation(f"{name} - 2", lambda x, _: x - 2, [name]) for name in later)
    yield from (Variation(f"{name} × 64", _times(64), [name]) for name in later)


def _of_integers() -> Iterator[Variation]:
    yield Variation("larger integers", integers=_raised(9), upstream=_along_the_result)
    yield Variation("many of the least integer", integers=_many_least, upstream=_positive)
    yield Variation("integers at both ends", integers=_both_ends)
    yield Variation("much larger integers", integers=_raised(997))


def _of_masks() -> Iterator[Variation]:
    yield Variation("random masks", masks=lambda x, r: np.where(_coin(x, r), *_both(x)))
    yield Variation("masks that start off", masks=lambda x, _: np.where(_late(x), *_both(x)[::-1]))
    yield Variation("masks that start on", masks=lambda x, _: np.where(_late(x), *_both(x)))


def _times(factor: float) -> Change:
    return lambda x, _: x * factor


def _coin(x: Array, random: np.random.Generator, chance: float = 0.5) -> Array:
    return np.asarray(random.random(x.shape) < chance)


def _shuffled(x: Array, random: np.random.Generator) -> Array:
    return random.permutation(x.ravel()).reshape(x.shape)


def _redrawn(x: Array, random: np.random.Generator) -> Array:
    """Shrunk rather than grown, so that values stay inside the example's range."""
    return _shuffled(x, random) * random.uniform(0.7, 1, x.shape)


def _by_row(x: Array) -> Array:
    """One element for each row. A vector's rows are its elements."""
    return x[..., :1] if x.ndim > 1 else x


def _zero_rows(x: Array, random: np.random.Generator) -> Array:
    """Scattered rows, and the first half, so that whole blocks and sequences are zero too."""
    chosen = _coin(_by_row(x), random, 0.2)
    chosen.flat[: (chosen.size + 1) // 2] = True
    return np.where(chosen, 0.0, x)


def _rows_of_many_scales(x: Array, random: np.random.Generator) -> Array:
    return np.asarray(x * 2.0 ** random.integers(-10, 5, _by_row(x).shape))


def _outliers(x: Array, random: np.random.Generator) -> Array:
    return np.where(_coin(x, random, 0.01), x * 100, x)


def _loud_ends(x: Array, _: np.random.Generator) -> Array:
    """The last element along each axis, which a dropped tail would lose."""
    is_end = np.zeros(x.shape, bool)
    for axis in range(x.ndim):
        np.moveaxis(is_end, axis, 0)[-1:] |= x.shape[axis] > 4
    return np.where(is_end, x * 8, x)


def _few_levels(x: Array, _: np.random.Generator) -> Array:
    step = 2.0 ** np.floor(np.log2(np.abs(x[np.isfinite(x)]).mean() or 1))
    return np.asarray(np.rint(x / step) * step)


def _positive(y: Array, random: np.random.Generator) -> Array:
    return np.asarray(random.uniform(0.5, 1.5, y.shape))


def _along_the_result(y: Array, random: np.random.Generator) -> Array:
    """Random gradients average away the terms of a backward pass that are sums. These do not."""
    y = np.nan_to_num(y, posinf=0, neginf=0)
    size = np.sqrt(np.mean(y * y)) if y.any() else 1
    return np.asarray(np.clip(y / size, -4, 4) + 0.5 + _usual(y, random) / 2)


def _unlike_a_constant(x: Array, random: np.random.Generator) -> Array:
    """Fresh parameters are all ones or zeros, and a kernel that ignores them would pass."""
    if x.size < 2 or not np.isfinite(x.flat[0]) or (x != x.flat[0]).any() or _are_probabilities(x):
        return x
    drawn = random.uniform(0.5, 1.5, x.shape)
    return np.asarray(x * drawn if x.flat[0] else (drawn - 0.5) / 2)


def is_plain_float(x: Array) -> bool:
    """Whether these are floats with no structure to keep."""
    return x.dtype.kind == "f" and x.size > 0 and not _is_mask(x) and not _are_probabilities(x)


def may_be_reordered(given: ExampleInput) -> bool:
    """Whether any order of its elements is as valid as the example's."""
    x = given.values
    if given.use not in (InputUse.VALUES, InputUse.LABELS) or not x.size or _is_mask(x):
        return False
    return is_plain_float(x) if x.dtype.kind == "f" else x.ndim > 0 and not _is_sorted(x)


def _is_sorted(x: Array) -> bool:
    return x.shape[-1] > 2 and bool((x[..., 1:] >= x[..., :-1]).all())


def _are_probabilities(x: Array) -> bool:
    return x.ndim > 0 and x.shape[-1] > 1 and x.min() >= 0 and np.allclose(x.sum(-1), 1, atol=0.01)


def _keeping_probabilities(new: Array, old: Array) -> Array:
    if not _are_probabilities(old):
        return new
    total = np.abs(new).sum(-1, keepdims=True)
    return np.where(total > 0, np.abs(new) / total, old)


def _is_mask(x: Array) -> bool:
    """Bools, and tensors of just 0 and 1, or of 0 and a large negative number."""
    if x.dtype == bool or not x.size:
        return bool(x.dtype == bool)
    low, high = x.min(), x.max()
    is_pair = (low, high) == (0, 1) or (high == 0 and low <= -1e4)
    return bool(is_pair and ((x == low) | (x == high)).all())


def _both(x: Array) -> tuple[Array, Array]:
    return (np.array(False), np.array(True)) if x.dtype == bool else (x.min(), x.max())


def _late(x: Array) -> Array:
    """All but the first two thirds of each row."""
    width = x.shape[-1] if x.ndim else 1
    return np.broadcast_to((np.arange(width) >= width * 2 // 3).reshape(x.shape[-1:]), x.shape)


def _many_least(given: ExampleInput, random: np.random.Generator) -> Array:
    x = given.values
    return np.where(_coin(x, random, 0.6), x.min(), x)


def _both_ends(given: ExampleInput, random: np.random.Generator) -> Array:
    x = given.values
    ends = (0, given.limit - 1) if given.limit else (x.min(), x.max())
    if given.use is InputUse.VALUES and x.min() >= 0:  # Codes may take all values of their bits.
        ends = 0, 2 ** int(x.max()).bit_length() - 1
    return np.where(_coin(x, random, 0.6), np.where(_coin(x, random), *ends), x)


def _raised(factor: int) -> Callable[..., Array]:
    def change(given: ExampleInput, random: np.random.Generator) -> Array:
        x = given.values
        if given.limit:  # Negative ones stay, since they mark what to ignore.
            lowest = given.limit - max(given.limit * 4 // factor, 1)
            return np.where(x < 0, x, random.integers(lowest, given.limit, x.shape))
        grows = given.use is InputUse.VALUES and x.itemsize >= 4
        return x * factor + 1 if grows and np.abs(x).max() < 2**20 else _shuffled(x, random)

    return change


def _like_example(new: Array, given: ExampleInput, random: np.random.Generator) -> Array:
    old = given.values
    if old.ndim and _is_sorted(old):
        new = np.sort(new, axis=-1)
        if given.use is InputUse.BOUNDARIES:
            new = np.clip(new, old[..., :1], old[..., -1:])
            new[..., 0], new[..., -1] = old[..., 0], old[..., -1]
        if given.use is not InputUse.PLACES:
            return new.astype(old.dtype)
    is_permutation = old.size > 3 and np.array_equal(np.sort(old, None), np.arange(old.size))
    if is_permutation or given.use is InputUse.PLACES:
        return _shuffled(old, random)
    return np.asarray(new).astype(old.dtype)
