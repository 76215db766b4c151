"""The sizes at which a caller's `inputs` function is tried."""

import itertools
import math
import numbers
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from opwire_kernels.errors import InvalidArgument, brief

Sizes: TypeAlias = Mapping[str, int]

_TILE_WIDTHS = (8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 65536)
_MODEL_WIDTHS = (
    *(64, 80, 96, 128, 256),  # Attention heads.
    *(768, 1024, 2048, 3072, 4096, 5120, 8192),  # Hidden states and lengths.
    *(11008, 14336, 28672),  # Feed-forward layers.
    *(32000, 50257, 128256, 151936),  # Vocabularies.
)
# By level: how many of each kind of width are drawn, the most combinations that are all tried,
# and the largest product of sizes that is made by choice.
_EFFORT = {"quick": (1, 4, 2**14), "standard": (3, 16, 2**18), "thorough": (12, 64, 2**22)}


@dataclass(frozen=True, slots=True)
class Dim:
    """A range of sizes for `validate`'s `dims`.

    Both ends are tried, with sizes around the widths of tiles and those of real models.

    Args:
        least: The smallest size.
        most: The largest size.
        multiple_of: What every size is a multiple of.

    Example:
        >>> ow.Dim(8, 16384, multiple_of=8)
        Dim(least=8, most=16384, multiple_of=8)
    """

    least: int
    most: int
    multiple_of: int = 1

    def __post_init__(self) -> None:
        given = (self.least, self.most, self.multiple_of)
        if not all(map(_is_size, given)) or not self.multiple_of or not self._allowed:
            raise InvalidArgument(
                "Dim: expected whole numbers, with a multiple of multiple_of from least to most, "
                f"got {brief(given)}"
            )

    @property
    def _allowed(self) -> range:
        return range(self.least + -self.least % self.multiple_of, self.most + 1, self.multiple_of)


Dims: TypeAlias = Mapping[str, Dim | Sequence[int]]


def checked_dims(dims: object) -> Dims:
    if dims is None:
        return {}
    if not isinstance(dims, Mapping) or not all(isinstance(name, str) for name in dims):
        raise InvalidArgument(f"validate: expected dims as sizes by name, got {brief(dims)}")
    return {name: _checked_dim(name, given) for name, given in dims.items()}


def _checked_dim(name: str, given: object) -> Dim | list[int]:
    if isinstance(given, Dim):
        return given
    sizes: list[Any] = list(given) if isinstance(given, Iterable) else [given]
    if not sizes or not all(map(_is_size, sizes)):
        raise InvalidArgument(
            f"validate: expected a list of sizes or a Dim for {name!r}, got {brief(given)}"
        )
    return list(dict.fromkeys(map(int, sizes)))


def _is_size(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= 0


def combinations(dims: Dims, level: str, seed: int) -> list[Sizes]:
    """Every size of every dim at least once, the smallest combinations first.

    A few listed sizes are tried in all their combinations. Otherwise a large size is joined with
    small ones, so that two large ones do not make a case that takes all the time.
    """
    draws, most_combinations, most_elements = _EFFORT[level]
    chance = random.Random(seed)
    values = [_drawn(dim, draws, chance) if isinstance(dim, Dim) else dim for dim in dims.values()]
    all_listed = not any(isinstance(dim, Dim) for dim in dims.values())
    if all_listed and math.prod(map(len, values)) <= most_combinations:
        found = list(itertools.product(*values))
    else:
        found = _covering(values, most_elements, chance)
    return [dict(zip(dims, sizes, strict=True)) for sizes in sorted(found, key=math.prod)]


def _drawn(dim: Dim, draws: int, chance: random.Random) -> list[int]:
    allowed, step = dim._allowed, dim.multiple_of
    above = [width // step * step + step for width in _TILE_WIDTHS]
    below = [(width - 1) // step * step for width in _TILE_WIDTHS]
    found = {allowed[0], allowed[-1]}
    for widths, count in ((above, draws), (below, -(-draws // 3)), (_MODEL_WIDTHS, draws)):
        inside = sorted({width for width in widths if width in allowed} - found)
        # One from each stretch of the range, so that small and large ones are both among them.
        cuts = [len(inside) * part // count for part in range(count + 1)]
        found |= {chance.choice(inside[a:b]) for a, b in itertools.pairwise(cuts) if a < b}
    return sorted(found)


def _covering(
    values: Sequence[Sequence[int]], most: int, chance: random.Random
) -> list[tuple[int, ...]]:
    untried = {(at, size) for at, sizes in enumerate(values) for size in sizes}
    # A size of 1 hides most faults, so it is no partner for a size that is on trial.
    modest = [min((n for n in sizes if n > 1), default=max(sizes)) for sizes in values]
    found = []
    while untried:
        first, size = max(untried, key=lambda each: each[::-1])
        chosen = [size if at == first else each for at, each in enumerate(modest)]
        for at in chance.sample(range(len(values)), len(values)):
            room = most // max(math.prod(chosen[:at] + chosen[at + 1 :]), 1)
            new = [n for n in values[at] if (at, n) in untried and 1 < n <= room]
            if at != first and new:
                chosen[at] = max(new)
        untried -= set(enumerate(chosen))
        found.append(tuple(chosen))
    return found


def smaller(dims: Dims, sizes: Sizes) -> Iterator[Sizes]:
    """The same sizes with one made smaller within its dim, the boldest cuts first."""
    for name, size in sorted(sizes.items(), key=lambda each: -each[1]):
        dim = dims[name]
        if isinstance(dim, Dim):
            allowed, step = dim._allowed, dim.multiple_of
            above = [width // step * step + step for width in _TILE_WIDTHS if width < size]
            tries = [allowed[0], *allowed[1:2], size // 8 // step * step, size // 2 // step * step]
            dim = [n for n in (*tries, *above[-2:]) if n in allowed]
        yield from ({**sizes, name: n} for n in sorted(set(dim)) if n < size)
